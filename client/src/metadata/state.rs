//! The cluster as last seen, and the bookkeeping of requests for more.

use std::{collections::BTreeMap, ops::Deref};

use ottla_protocol::{TopicPartition, messages::MetadataResponse};
use tokio::time::Instant;

use super::{Broker, Cluster, Leader, NodeId, Wanted};

/// Numbers metadata requests, so that a caller can wait for one that was sent after it asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RefreshId(u64);

/// A broker's answer to a refresh.
#[derive(Debug)]
pub struct Refreshed {
    pub id: RefreshId,
    pub wanted: Wanted,
    pub reply: MetadataResponse,
    pub version: i16,
    pub at: Instant,
}

/// It dereferences to the [`Cluster`].
#[derive(Debug, Default)]
pub struct Metadata {
    cluster: Cluster,
    requested: RefreshId,
    started: RefreshId,
    finished: RefreshId,
    finished_at: Option<Instant>,
    /// The request is for something new, and not a retry, so it is not paced.
    urgent: bool,
    /// Topics to ask about beside the client's own, and how many callers need each.
    interests: BTreeMap<String, usize>,
    wake: bool,
}

impl Deref for Metadata {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Metadata {
    /// Whether something has changed that a waiter may care about, since this was last called.
    #[inline]
    pub fn take_wake(&mut self) -> bool {
        std::mem::take(&mut self.wake)
    }

    /// Asks for a refresh after a failure. Repeated requests are spaced by `retry.backoff.ms`.
    ///
    /// A refresh that is already under way does not count, since its answer may be too old.
    pub fn request_refresh(&mut self) -> RefreshId {
        let next = RefreshId(self.started.0 + 1);
        self.wake |= self.requested < next;
        self.requested = next;
        next
    }

    /// Asks for a refresh without a pause, for something that has not been asked before.
    pub fn request_refresh_now(&mut self) -> RefreshId {
        (self.urgent, self.wake) = (true, true);
        self.request_refresh()
    }

    pub fn has_refreshed(&self, id: RefreshId) -> bool {
        self.finished >= id
    }

    pub fn last_refresh(&self) -> RefreshId {
        self.finished
    }

    pub fn refreshed_at(&self) -> Option<Instant> {
        self.finished_at
    }

    pub(super) fn refresh_is_wanted(&self) -> bool {
        !self.has_refreshed(self.requested)
    }

    pub(super) fn refresh_is_urgent(&self) -> bool {
        self.urgent
    }

    /// Keeps `topic` in the metadata until the matching [`remove_interest`](Self::remove_interest).
    pub fn add_interest(&mut self, topic: &str) {
        *self.interests.entry(topic.to_owned()).or_default() += 1;
    }

    pub fn remove_interest(&mut self, topic: &str) {
        if let Some(count) = self.interests.get_mut(topic) {
            *count -= 1;
            if *count == 0 {
                self.interests.remove(topic);
            }
        }
    }

    /// Numbers the request that is about to be sent, and adds the interests to what it asks for.
    pub fn begin_refresh(&mut self, mut wanted: Wanted) -> (RefreshId, Wanted) {
        self.started.0 += 1;
        self.urgent = false;
        wanted.names.extend(self.interests.keys().cloned());
        (self.started, wanted)
    }

    /// Takes the answer in. If it leaves a topic suspect, another refresh is requested.
    pub fn finish_refresh(&mut self, refreshed: Refreshed) {
        let Refreshed { id, wanted, reply, version, at } = refreshed;
        self.cluster.update(reply, version, &wanted, at);
        (self.finished, self.finished_at, self.wake) = (id, Some(at), true);
        if self.cluster.is_suspect() {
            self.request_refresh();
        }
    }

    /// Takes a newer leader from a broker's refusal (KIP-951). Replies with an older one then lag.
    pub fn note_leader(&mut self, name: &TopicPartition, leader: Leader) {
        self.cluster.note_leader(name, leader);
    }

    /// Takes the address that comes with such a leader.
    pub fn note_broker(&mut self, node: NodeId, broker: Broker) {
        self.cluster.note_broker(node, broker);
    }
}
