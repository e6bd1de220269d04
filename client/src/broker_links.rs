//! Connections to brokers by node id, for requests that are answered at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{Arc, Mutex},
};

use ottla_protocol::Request;
use tokio::task::AbortHandle;

use crate::{
    Error,
    metadata::{Metadata, MetadataStore, NodeId, RefreshId},
    net::{Link, lock},
};

type Links = Mutex<BTreeMap<NodeId, Arc<tokio::sync::Mutex<Link>>>>;

/// One connection to each broker that has been asked, for as long as the cluster lists it.
///
/// Callers take turns on it, so only spawned tasks may call: a future of
/// the application's can be suspended for long.
pub struct BrokerLinks<S> {
    store: Arc<S>,
    purpose: &'static str,
    links: Arc<Links>,
    /// Runs [`drop_departed`].
    task: AbortHandle,
}

impl<S: MetadataStore> BrokerLinks<S> {
    /// `purpose` names the connections in traces. Must be called within a tokio runtime.
    pub fn new(store: &Arc<S>, purpose: &'static str) -> Self {
        let links = Arc::default();
        let task =
            tokio::spawn(drop_departed(Arc::clone(store), Arc::clone(&links))).abort_handle();
        Self { store: Arc::clone(store), purpose, links, task }
    }

    /// One attempt at a request, in its highest version.
    pub async fn call<R: Request>(&self, node: NodeId, request: &R) -> Result<R::Response, Error> {
        let new = || Arc::new(Link::new(self.store.dialer(), self.purpose).into());
        let link = Arc::clone(lock(&self.links).entry(node).or_insert_with(new));
        let mut link = link.lock().await;
        let address = self.store.with_metadata(|metadata| metadata.dial(node))?;
        link.call(&address, request).await
    }
}

impl<S> Drop for BrokerLinks<S> {
    fn drop(&mut self) {
        self.task.abort();
        lock(&self.links).clear();
    }
}

/// After each refresh, drops the links to brokers that have left the cluster.
async fn drop_departed(store: Arc<impl MetadataStore>, links: Arc<Links>) -> Infallible {
    let mut seen = RefreshId::default();
    loop {
        let listed: BTreeSet<_>;
        let news = |metadata: &Metadata| {
            let id = metadata.last_refresh();
            (id > seen).then(|| (id, metadata.brokers().keys().copied().collect()))
        };
        (seen, listed) = store.until_metadata(news).await;
        lock(&links).retain(|node, _| listed.contains(node));
    }
}
