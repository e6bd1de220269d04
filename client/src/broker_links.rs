//! Connections to brokers by node id, for requests that are answered at once.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use ottla_protocol::Request;

use crate::{
    Error,
    metadata::{MetadataStore, NodeId},
    net::{Link, lock},
};

/// One connection to each broker that has been asked. Callers take turns on it, so only spawned
/// tasks may call: a future of the application's can be suspended for long.
pub struct BrokerLinks<S> {
    store: Arc<S>,
    purpose: &'static str,
    links: Mutex<BTreeMap<NodeId, Arc<tokio::sync::Mutex<Link>>>>,
}

impl<S: MetadataStore> BrokerLinks<S> {
    /// `purpose` names the connections in traces.
    pub fn new(store: &Arc<S>, purpose: &'static str) -> Self {
        Self { store: Arc::clone(store), purpose, links: Mutex::default() }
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
