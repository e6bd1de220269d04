//! What is known about the cluster, and keeping it fresh.
//!
//! [`Metadata`] is plain state: it has no lock, does no I/O and traces nothing. A client keeps it
//! under a lock of its own, and lends it through [`MetadataStore`] to the [`Refresher`], to
//! coordinators and to offset requests. [`MetadataCache`] is a ready store.

mod broker;
mod cache;
mod cluster;
mod refresher;
mod state;
#[cfg(test)]
mod tests;
mod topic;

pub use self::{
    broker::{Broker, Leader, NodeId},
    cache::{Interest, MetadataCache, RefreshTask},
    cluster::{Cluster, Wanted, confirm_missing},
    refresher::{Refresher, bootstrap},
    state::{Metadata, RefreshId, Refreshed},
    topic::{PartitionInfo, Topic, TopicIdentity},
};
use crate::{Error, Failure, net::Dialer};

/// A client's [`Metadata`], behind that client's lock.
pub trait MetadataStore: Send + Sync + 'static {
    /// The client's own error type, in which requests made through the store fail.
    type Error: From<Error> + Send + Sync + 'static;

    fn dialer(&self) -> &Dialer;

    /// Runs `visit` under the lock. If [`Metadata::take_wake`] then says so, the callers of
    /// [`until_metadata`](Self::until_metadata) must be woken.
    fn with_metadata<T>(&self, visit: impl FnOnce(&mut Metadata) -> T) -> T;

    /// Waits until `check` gives a value.
    fn until_metadata<T: Send>(
        &self,
        check: impl FnMut(&Metadata) -> Option<T> + Send,
    ) -> impl Future<Output = T> + Send;

    /// Calls [`Metadata::begin_refresh`] with the topics that the client uses.
    fn begin_refresh(&self) -> (RefreshId, Wanted);

    /// Calls [`Metadata::finish_refresh`], and acts on the news under the same lock.
    fn finish_refresh(&self, refreshed: Refreshed);

    /// No broker has answered this time. The refresher tries again by itself.
    fn refresh_failed(&self, failure: Failure);
}
