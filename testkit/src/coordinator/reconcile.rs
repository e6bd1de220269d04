//! How one KIP-848 member moves towards its target: first it gives up, then it gains.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{TopicId, messages::TopicPartitions};

pub(super) type Slot = (TopicId, i32);

pub(super) fn slots(topics: &[TopicPartitions]) -> BTreeSet<Slot> {
    let each = topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)));
    each.collect()
}

/// A member's epoch and partitions, each with the epoch in which it got it.
#[derive(Clone, Default)]
pub(super) struct Holding {
    pub(super) epoch: i32,
    previous_epoch: i32,
    pub(super) assigned: BTreeMap<Slot, i32>,
    pub(super) revoking: BTreeMap<Slot, i32>,
    /// Part of its target is still another member's.
    is_waiting: bool,
}

impl Holding {
    pub(super) fn held(&self) -> impl Iterator<Item = &Slot> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub(super) fn held_since(&self, slot: &Slot) -> Option<i32> {
        self.assigned.get(slot).or_else(|| self.revoking.get(slot)).copied()
    }

    pub(super) fn is_settled(&self, group_epoch: i32) -> bool {
        self.epoch == group_epoch && self.revoking.is_empty() && !self.is_waiting
    }

    /// Whether a heartbeat's epoch is valid. The previous epoch is too, if the member claims only
    /// partitions that it still has: it has then merely missed the response with the new one.
    pub(super) fn accepts(&self, epoch: i32, owned: Option<&BTreeSet<Slot>>) -> bool {
        let is_subset = |owned: &BTreeSet<_>| owned.iter().all(|it| self.assigned.contains_key(it));
        epoch == self.epoch
            || (epoch < self.epoch && epoch == self.previous_epoch && owned.is_some_and(is_subset))
    }

    /// A static member has stopped: it has let go of what it was revoking, and keeps the rest for
    /// its next process, whatever epoch that commits with.
    pub(super) fn suspend(&mut self, epoch: i32) {
        (self.epoch, self.previous_epoch) = (epoch, 0);
        self.revoking.clear();
        self.assigned.values_mut().for_each(|since| *since = 0);
    }

    /// Takes one step. `owned` is what the member says that it has, if it said.
    pub(super) fn advance(
        &mut self,
        (target, group_epoch): (&BTreeSet<Slot>, i32),
        owned: Option<&BTreeSet<Slot>>,
        taken: &BTreeSet<Slot>,
    ) {
        let may_own = |slot: &Slot| owned.is_none_or(|owned| owned.contains(slot));
        if self.revoking.keys().any(may_own) {
            return;
        }
        self.previous_epoch = self.epoch;
        self.revoking = self.assigned.extract_if(.., |slot, _| !target.contains(slot)).collect();
        if self.revoking.keys().any(may_own) {
            return;
        }
        self.revoking.clear();
        self.epoch = group_epoch;
        for slot in target.difference(taken) {
            self.assigned.entry(*slot).or_insert(group_epoch);
        }
        self.is_waiting = self.assigned.len() < target.len();
    }

    pub(super) fn assignment(&self) -> Vec<TopicPartitions> {
        let slots: Vec<_> = self.assigned.keys().collect();
        let topic = |run: &[&Slot]| TopicPartitions {
            topic_id: run[0].0,
            partitions: run.iter().map(|(_, index)| *index).collect(),
            ..Default::default()
        };
        slots.chunk_by(|a, b| a.0 == b.0).map(topic).collect()
    }
}
