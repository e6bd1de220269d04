use std::{fmt, sync::Arc};

use ottla_protocol::TopicPartition;

use crate::{
    Commit, Member,
    coordinator::{GroupState, Membership},
    state::{Shared, State},
};

/// One consumer group of a cluster, under either protocol. Made by
/// [`Cluster::group`](crate::Cluster::group).
///
/// It also has the members and the coordinator of a [`ShareGroup`](crate::ShareGroup), whose epochs
/// work like those of a KIP-848 group.
#[derive(Clone)]
pub struct Group {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: String,
}

impl Group {
    /// The committed offset of a partition.
    pub fn committed(&self, topic: &str, partition: i32) -> Option<i64> {
        let partition = TopicPartition::new(topic, partition);
        self.look(|group| group.offsets.get(&partition).map(|commit| commit.offset))
    }

    /// Every commit that was accepted, oldest first.
    pub fn commits(&self) -> Vec<Commit> {
        self.look(|group| group.history.clone())
    }

    /// Stores an offset as an operator's tool would, but even while the group has members.
    pub fn set_committed(&self, topic: &str, partition: i32, offset: i64) {
        let commit = Commit::from_outside(TopicPartition::new(topic, partition), offset);
        self.change(|group| group.store(commit));
    }

    /// The members, in order of id.
    pub fn members(&self) -> Vec<Member> {
        self.look(|group| match &group.membership {
            Membership::Absent => Vec::new(),
            Membership::Classic(group) => group.describe(),
            Membership::Consumer(group) => group.describe(),
            Membership::Share(group) => group.describe(),
        })
    }

    /// A classic group's generation, or a KIP-848 group's epoch. 0 before anyone has joined.
    pub fn generation(&self) -> i32 {
        self.look(|group| match &group.membership {
            Membership::Absent => 0,
            Membership::Classic(group) => group.generation(),
            Membership::Consumer(group) => group.epoch(),
            Membership::Share(group) => group.epoch(),
        })
    }

    /// The member that assigns in a classic group.
    pub fn leader(&self) -> Option<String> {
        self.look(|group| group.classic().ok()?.leader().map(str::to_owned))
    }

    /// The assignor that the members have elected.
    pub fn assignor(&self) -> Option<String> {
        self.look(|group| match &group.membership {
            Membership::Absent => None,
            Membership::Classic(group) => group.protocol().map(str::to_owned),
            Membership::Consumer(group) => Some(group.assignor().name().to_owned()),
            Membership::Share(_) => Some("simple".to_owned()),
        })
    }

    /// Whether it has members and no rebalance is under way. A cooperative classic group is also
    /// stable for a moment between its two rounds.
    pub fn is_stable(&self) -> bool {
        self.look(|group| match &group.membership {
            Membership::Absent => false,
            Membership::Classic(group) => group.is_stable(),
            Membership::Consumer(group) => group.is_stable(),
            Membership::Share(group) => group.is_stable(),
        })
    }

    /// Starts a rebalance though nothing has changed. A KIP-848 group just moves to a new epoch.
    pub fn rebalance(&self) {
        self.change(|group| match &mut group.membership {
            Membership::Absent => {}
            Membership::Classic(group) => group.rebalance(),
            Membership::Consumer(group) => group.rebalance(),
            Membership::Share(group) => group.rebalance(),
        });
    }

    /// Removes a member as if its session had run out, and returns whether it was there.
    pub fn evict(&self, member_id: &str) -> bool {
        self.change(|group| match &mut group.membership {
            Membership::Absent => false,
            Membership::Classic(group) => group.evict(member_id),
            Membership::Consumer(group) => group.evict(member_id),
            Membership::Share(group) => group.evict(member_id),
        })
    }

    /// The broker that coordinates it, unless none is running.
    pub fn coordinator(&self) -> Option<i32> {
        self.look(|group| group.coordinator)
    }

    /// Hands it to a running broker. As in Kafka, sessions start afresh, and a classic group in the
    /// middle of a rebalance falls back to its last complete generation.
    #[track_caller]
    pub fn move_coordinator(&self, broker: i32) {
        assert!(self.shared.state().nodes.is_running(broker), "broker {broker} is not running");
        self.change(|group| group.move_to(Some(broker)));
    }

    /// Answers `GROUP_AUTHORIZATION_FAILED` to everything about it.
    pub fn deny(&self) {
        self.change(|group| group.denied = true);
    }

    /// Undoes [`deny`](Self::deny).
    pub fn allow(&self) {
        self.change(|group| group.denied = false);
    }

    fn look<T>(&self, look: impl FnOnce(&mut GroupState) -> T) -> T {
        let State { groups, nodes, .. } = &mut *self.shared.state();
        look(groups.entry(&self.id, nodes))
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut GroupState) -> T) -> T {
        self.shared.update(|state| change(state.groups.entry(&self.id, &state.nodes)))
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.id).finish()
    }
}
