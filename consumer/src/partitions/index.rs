//! Lists of the partitions that some task must look at, so that no task scans the whole table.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ottla_client::metadata::NodeId;
use ottla_protocol::TopicPartition;

use super::{
    buffer::Memory,
    lease::Lease,
    ledger::Ledger,
    ledgers::Ledgers,
    partition::{Partition, Version},
    progress::Progress,
};
use crate::state::Wake;

type Rule = fn(&Partition) -> bool;

/// Whether a partition belongs in a list is a function of the partition alone, and
/// [`update`](Self::update) is the only way to change the lists.
#[derive(Debug, Default)]
pub(super) struct Index {
    /// Their positions need a look-up.
    resolving: BTreeSet<TopicPartition>,
    /// A revoke or lost callback is owed for them, or runs.
    leaving: BTreeSet<TopicPartition>,
    /// They are draining or committing.
    releasing: BTreeSet<TopicPartition>,
    /// They are active, at a position that must be committed without waiting for the timer.
    unsaved: BTreeSet<TopicPartition>,
}

impl Index {
    fn lists(&mut self) -> [(&mut BTreeSet<TopicPartition>, Rule); 4] {
        [
            (&mut self.resolving, |it| it.lookup().is_some()),
            (&mut self.leaving, |it| it.ownership.needs_callback()),
            (&mut self.releasing, |it| it.ownership.is_releasing()),
            (&mut self.unsaved, |it| {
                it.ownership.is_active() && it.progress().is_some_and(Progress::is_unsaved)
            }),
        ]
    }

    /// `None` stands for a partition that was removed.
    pub(super) fn update(&mut self, name: &TopicPartition, partition: Option<&Partition>) {
        for (list, belongs) in self.lists() {
            match partition.is_some_and(belongs) {
                true => list.insert(name.clone()),
                false => list.remove(name),
            };
        }
    }

    /// Panics unless each list has exactly the partitions that belong in it.
    pub(super) fn check_invariants(&mut self, partitions: &BTreeMap<TopicPartition, Partition>) {
        for (list, belongs) in self.lists() {
            let mut listed = list.iter();
            for (name, partition) in partitions {
                assert!(!belongs(partition) || listed.next() == Some(name), "{name} is misfiled");
            }
            assert_eq!(listed.next(), None, "a list is out of date");
        }
    }

    pub(super) fn resolving(&self) -> &BTreeSet<TopicPartition> {
        &self.resolving
    }

    #[inline]
    pub(super) fn leaving(&self) -> &BTreeSet<TopicPartition> {
        &self.leaving
    }

    pub(super) fn releasing(&self) -> &BTreeSet<TopicPartition> {
        &self.releasing
    }

    pub(super) fn unsaved(&self) -> &BTreeSet<TopicPartition> {
        &self.unsaved
    }
}

/// Everything in the table but its rows, so that a move can borrow this and one row at once.
#[derive(Debug)]
pub(super) struct Bookkeeping {
    pub(super) index: Index,
    /// Partitions that may have something to hand out, in the order that their data came.
    pub(super) queue: VecDeque<TopicPartition>,
    /// By broker, the partitions that its fetch task must look at again.
    pub(super) changed: BTreeMap<NodeId, BTreeSet<TopicPartition>>,
    /// Brokers that partitions were routed to, and whose fetch task may not have started yet.
    pub(super) new_sources: BTreeSet<NodeId>,
    pub(super) ledgers: Ledgers,
    pub(super) memory: Memory,
    pub(super) last_version: Version,
    /// Rises with every change to what is fetched from where that is not listed in `changed`.
    pub(super) layout: u64,
    /// Rises when a lease is revoked, expires or is paused, and when a partition becomes active.
    pub(super) lease_changes: u64,
    /// Polls tell when a partition reaches the end of its log.
    pub(super) reports_ends: bool,
    pub(super) offset_resets: u64,
    pub(super) wake: Wake,
}

impl Bookkeeping {
    pub(super) fn new(ledgers: Ledgers) -> Self {
        Self {
            index: Index::default(),
            queue: VecDeque::new(),
            changed: BTreeMap::new(),
            new_sources: BTreeSet::new(),
            ledgers,
            memory: Memory::default(),
            last_version: Version::default(),
            layout: 0,
            lease_changes: 0,
            reports_ends: false,
            offset_resets: 0,
            wake: Wake::default(),
        }
    }

    pub(super) fn layout_changed(&mut self) {
        self.layout += 1;
        self.wake.fetchers = true;
    }

    /// Only how much the partition needs has changed, so no other partition is looked at.
    pub(super) fn need_changed(&mut self, name: &TopicPartition, partition: &Partition) {
        if let Some(source) = partition.source() {
            self.changed.entry(source).or_default().insert(name.clone());
            self.wake.fetchers = true;
        }
    }

    /// Changes the leases that a partition has given out.
    pub(super) fn update_leases(&mut self, partition: &Partition, change: impl Fn(&Lease)) {
        let of_acks = self.ledgers.get(partition.lease()).map(Ledger::lease);
        of_acks.into_iter().chain(&partition.task).for_each(|lease| change(lease));
        self.lease_changes += 1;
        self.wake.control = true;
    }

    /// Puts a partition in the delivery queue, unless it is there.
    pub(super) fn enqueue(&mut self, name: &TopicPartition, partition: &mut Partition) {
        if !std::mem::replace(&mut partition.queued, true) {
            self.queue.push_back(name.clone());
        }
        self.wake.poll = true;
        self.wake.decoders = true;
    }
}
