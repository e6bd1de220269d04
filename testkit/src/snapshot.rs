//! What a test can see of a group.

use ottla_protocol::TopicPartition;
use tokio::time::Instant;

/// An offset that a group has stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// The partition.
    pub partition: TopicPartition,
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch sent with it, or -1.
    pub leader_epoch: i32,
    /// The text sent with it.
    pub metadata: String,
    /// The member that sent it; empty from outside the group.
    pub member_id: String,
    /// That member's generation or epoch; -1 from outside the group.
    pub generation: i32,
    /// The sender's client id; empty if the test stored it.
    pub client_id: String,
    /// When it was stored.
    pub at: Instant,
}

impl Commit {
    pub(crate) fn from_outside(partition: TopicPartition, offset: i64) -> Self {
        let (metadata, member_id, client_id) = Default::default();
        let (leader_epoch, generation, at) = (-1, -1, Instant::now());
        Self { partition, offset, leader_epoch, metadata, member_id, generation, client_id, at }
    }
}

/// A member of a group, as the coordinator sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its member id.
    pub id: String,
    /// Its `group.instance.id`, if it is static.
    pub instance_id: Option<String>,
    /// Its client id.
    pub client_id: String,
    /// The topics that it subscribes to, in order, with those that a KIP-848 member's regular
    /// expression matches.
    pub topics: Vec<String>,
    /// In a classic group, what the leader last gave it. In a KIP-848 group, what it owns, including
    /// what it has yet to give up. In order.
    pub assignment: Vec<TopicPartition>,
    /// The classic group's generation, or the KIP-848 member's epoch.
    pub generation: i32,
}
