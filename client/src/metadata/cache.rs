//! A [`MetadataStore`] for a client that does not keep metadata inside a state of its own.

use std::sync::{Arc, Mutex};

use tokio::{sync::Notify, task::AbortHandle};
use tracing::Instrument;

use super::{Metadata, MetadataStore, RefreshId, Refreshed, Wanted, bootstrap};
use crate::{
    Cause, Error, Failure,
    config::Settings,
    net::{Dialer, lock},
    unwind,
};

/// The metadata of the topics that callers [follow](Self::follow).
pub struct MetadataCache {
    dialer: Dialer,
    inner: Mutex<Inner>,
    changed: Notify,
}

#[derive(Default)]
struct Inner {
    metadata: Metadata,
    /// Why the last refresh failed, if it did.
    failure: Option<Failure>,
}

/// Keeps a [`MetadataCache`] fresh until it is dropped.
pub struct RefreshTask(AbortHandle);

impl Drop for RefreshTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl MetadataCache {
    /// Reaches the cluster as [`bootstrap`] does, and starts the refresher.
    pub async fn connect(settings: Settings) -> Result<(Arc<Self>, RefreshTask), Error> {
        let dialer = Dialer::new(Arc::new(settings))?;
        let cache = Arc::new(Self { dialer, inner: Mutex::default(), changed: Notify::new() });
        let (refresher, owner) = (bootstrap(&cache).await?, Arc::clone(&cache));
        let task = async move {
            let Err(panic) = unwind::catch_async(refresher.run()).await;
            let error = Error::Internal { task: "metadata", cause: Cause::new(panic) };
            owner.refresh_failed(Failure::Persistent(error));
        };
        Ok((cache, RefreshTask(tokio::spawn(task.in_current_span()).abort_handle())))
    }

    /// Keeps `topics` in the metadata, from the next refresh, for as long as the result lives.
    pub fn follow(self: &Arc<Self>, topics: Vec<String>) -> Interest<Self> {
        Interest::new(self, topics)
    }

    /// Waits for the answer to a request that is sent after this call, or for a persistent failure.
    ///
    /// It has no deadline. A caller that gives up finds the reason in [`failure`](Self::failure).
    pub async fn refresh(&self) -> Result<(), Error> {
        let id = self.with_metadata(Metadata::request_refresh_now);
        self.until(|inner| match &inner.failure {
            _ if inner.metadata.has_refreshed(id) => Some(Ok(())),
            Some(Failure::Persistent(error)) => Some(Err(error.clone())),
            _ => None,
        })
        .await
    }

    /// Why the last refresh failed, if it did.
    pub fn failure(&self) -> Option<Failure> {
        lock(&self.inner).failure.clone()
    }

    async fn until<T>(&self, mut check: impl FnMut(&Inner) -> Option<T>) -> T {
        loop {
            // Made before the check, so that it sees every change after it.
            let changed = self.changed.notified();
            if let Some(value) = check(&lock(&self.inner)) {
                return value;
            }
            changed.await;
        }
    }
}

impl MetadataStore for MetadataCache {
    type Error = Error;

    fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    fn with_metadata<T>(&self, visit: impl FnOnce(&mut Metadata) -> T) -> T {
        let mut inner = lock(&self.inner);
        let (value, wake) = (visit(&mut inner.metadata), inner.metadata.take_wake());
        drop(inner);
        if wake {
            self.changed.notify_waiters();
        }
        value
    }

    async fn until_metadata<T: Send>(
        &self,
        mut check: impl FnMut(&Metadata) -> Option<T> + Send,
    ) -> T {
        self.until(|inner| check(&inner.metadata)).await
    }

    fn begin_refresh(&self) -> (RefreshId, Wanted) {
        self.with_metadata(|metadata| metadata.begin_refresh(Wanted::default()))
    }

    fn finish_refresh(&self, refreshed: Refreshed) {
        lock(&self.inner).failure = None;
        self.with_metadata(|metadata| metadata.finish_refresh(refreshed));
    }

    fn refresh_failed(&self, failure: Failure) {
        lock(&self.inner).failure = Some(failure);
        self.changed.notify_waiters();
    }
}

/// Keeps topics in a store's metadata for as long as it lives.
pub struct Interest<S: MetadataStore> {
    store: Arc<S>,
    topics: Vec<String>,
}

impl<S: MetadataStore> Interest<S> {
    pub fn new(store: &Arc<S>, topics: Vec<String>) -> Self {
        store.with_metadata(|metadata| topics.iter().for_each(|name| metadata.add_interest(name)));
        Self { store: Arc::clone(store), topics }
    }

    pub fn topics(&self) -> &[String] {
        &self.topics
    }
}

impl<S: MetadataStore> Drop for Interest<S> {
    fn drop(&mut self) {
        let Self { store, topics } = self;
        store.with_metadata(|metadata| topics.iter().for_each(|it| metadata.remove_interest(it)));
    }
}
