//! Which topic a partition belongs to, and which broker it is fetched from.

use ottla_client::metadata::{Leader, NodeId, RefreshId, TopicIdentity};
use tokio::time::Instant;

/// A follower that the leader has named as the replica to read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Follower {
    pub(super) node: NodeId,
    /// When the leader is asked again.
    pub(super) until: Instant,
    /// The fetch offset when the follower was named.
    pub(super) first_offset: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Route {
    /// The partition waits for this refresh of the metadata. Older metadata may describe an earlier
    /// topic of the same name, since a consumer does not notice the recreation of a topic that it
    /// is not reading. Nothing is looked up or fetched until then.
    Unverified(RefreshId),
    /// Every offset that the partition has refers to this `topic`.
    Known { topic: TopicIdentity, leader: Leader, follower: Option<Follower> },
}

impl Route {
    pub(super) fn topic(&self) -> Option<TopicIdentity> {
        match self {
            Self::Unverified(_) => None,
            Self::Known { topic, .. } => Some(*topic),
        }
    }

    pub(super) fn leader(&self) -> Leader {
        match self {
            Self::Unverified(_) => Leader::default(),
            Self::Known { leader, .. } => *leader,
        }
    }

    pub(super) fn follower(&self) -> Option<Follower> {
        match self {
            Self::Unverified(_) => None,
            Self::Known { follower, .. } => *follower,
        }
    }

    /// Returns the follower that this replaces.
    pub(super) fn set_follower(&mut self, next: Option<Follower>) -> Option<Follower> {
        match self {
            Self::Unverified(_) => None,
            Self::Known { follower, .. } => std::mem::replace(follower, next),
        }
    }

    pub(super) fn source(&self) -> Option<NodeId> {
        self.follower().map(|follower| follower.node).or(self.leader().node)
    }
}
