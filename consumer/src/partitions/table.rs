//! The table itself: adding and removing partitions, and questions about many of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_assignor::Partitions;
use ottla_client::metadata::{NodeId, RefreshId};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    buffer::Charge,
    entry::Entry,
    index::Bookkeeping,
    lease::Lease,
    ledger::{Ledger, Usage},
    ledgers::Ledgers,
    ownership::Stage,
    partition::{End, Partition},
    position::Position,
    progress::Round,
};
use crate::{
    CommitOffset, PartitionStats,
    commit::Finished,
    error::{Error, Faults, Source},
    state::Wake,
};

#[derive(Debug)]
pub(crate) struct PartitionTable {
    pub(super) partitions: BTreeMap<TopicPartition, Partition>,
    pub(super) books: Bookkeeping,
    /// Records that are not tracked by an ack are done once their round has ended.
    pub(super) round: Round,
    /// Counted only in debug builds.
    unlocks: usize,
}

impl PartitionTable {
    /// `unacked_limit` bounds the tracked records that are handed out and not finished.
    pub(crate) fn new(unacked_limit: Usage) -> Self {
        let books = Bookkeeping::new(Ledgers::new(unacked_limit));
        Self { partitions: BTreeMap::new(), books, round: Round::default(), unlocks: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.partitions.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub(crate) fn get(&self, name: &TopicPartition) -> Option<&Partition> {
        self.partitions.get(name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&TopicPartition, &Partition)> {
        self.partitions.iter()
    }

    pub(crate) fn names(&self) -> Partitions {
        self.names_where(|_| true)
    }

    pub(crate) fn names_where(&self, test: impl Fn(&Partition) -> bool) -> Partitions {
        self.iter().filter(|(_, partition)| test(partition)).map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn has_topic(&self, topic: &str) -> bool {
        let mut from = self.partitions.range(TopicPartition::new(topic, i32::MIN)..);
        from.next().is_some_and(|(name, _)| name.topic() == topic)
    }

    /// The partitions that the application has.
    pub(crate) fn assignment(&self) -> Partitions {
        self.names_where(|partition| partition.ownership.is_assigned())
    }

    pub(crate) fn check_assigned<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<(), Error> {
        let assigned = |name| self.get(name).is_some_and(|it| it.ownership.is_assigned());
        let stranger = names.into_iter().find(|name| !assigned(*name));
        stranger.map_or(Ok(()), |name| Err(Error::not_assigned(name)))
    }

    /// Partitions whose positions need a look-up.
    pub(crate) fn resolving(&self) -> &BTreeSet<TopicPartition> {
        self.books.index.resolving()
    }

    /// Partitions that a revoke or lost callback is owed for, or runs for.
    #[inline]
    pub(crate) fn leaving(&self) -> &BTreeSet<TopicPartition> {
        self.books.index.leaving()
    }

    /// Partitions that are draining or committing.
    pub(crate) fn releasing(&self) -> &BTreeSet<TopicPartition> {
        self.books.index.releasing()
    }

    /// Active partitions whose positions must be committed without waiting for the timer.
    pub(crate) fn unsaved(&self) -> &BTreeSet<TopicPartition> {
        self.books.index.unsaved()
    }

    pub(crate) fn entry<'a>(
        &'a mut self,
        name: &'a TopicPartition,
        faults: &'a mut Faults,
    ) -> Option<Entry<'a>> {
        let partition = self.partitions.get_mut(name)?;
        Some(Entry { name, partition, books: &mut self.books, faults })
    }

    /// Changes those of `names` that are in the table.
    pub(crate) fn update<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
        faults: &mut Faults,
        mut change: impl FnMut(&mut Entry<'_>),
    ) {
        for name in names {
            self.entry(name, faults).iter_mut().for_each(&mut change);
        }
    }

    pub(crate) fn update_all(
        &mut self,
        faults: &mut Faults,
        mut change: impl FnMut(&TopicPartition, &mut Entry<'_>),
    ) {
        for (name, partition) in &mut self.partitions {
            change(name, &mut Entry { name, partition, books: &mut self.books, faults });
        }
    }

    /// Adds a partition that starts at its commit, once `refresh` has told which topic it is in.
    pub(crate) fn insert(&mut self, name: &TopicPartition, stage: Stage, refresh: RefreshId) {
        let partition = Partition::new(stage, self.books.last_version.next(), refresh);
        self.books.index.update(name, Some(&partition));
        let earlier = self.partitions.insert(name.clone(), partition);
        debug_assert!(earlier.is_none(), "{name} was added twice");
        self.books.layout_changed();
        self.books.wake = Wake::ALL;
    }

    /// Forgets partitions. Their acks become void, and their faults are withdrawn.
    pub(crate) fn remove(&mut self, names: &Partitions, faults: &mut Faults) {
        if names.is_empty() {
            return;
        }
        for name in names {
            let Some(partition) = self.partitions.remove(name) else { continue };
            self.books.update_leases(&partition, Lease::expire);
            self.books.ledgers.close(partition.lease());
            self.books.index.update(name, None);
            faults.withdraw(&Source::Partition(name.clone()));
            faults.withdraw(&Source::Work(name.clone()));
        }
        self.books.queue.retain(|name| self.partitions.contains_key(name));
        self.books.layout_changed();
        self.books.wake = Wake::ALL;
    }

    /// Another member may have any of the partitions now. Returns those that need no callback, which
    /// the caller must remove.
    pub(crate) fn lose_all(&mut self, faults: &mut Faults) -> Partitions {
        self.update_all(faults, |_, entry| entry.lose());
        self.books.ledgers.retain_lineages(|_| false);
        self.releasing().iter().collect()
    }

    /// Declares every untracked record that was handed out done.
    #[inline]
    pub(crate) fn mark_all_done(&mut self) {
        self.round.end();
    }

    /// Declares the untracked records that were handed out from `names` done.
    pub(crate) fn mark_done(&mut self, names: &Partitions) {
        for name in names {
            let progress = self.partitions.get_mut(name).and_then(|it| it.position.progress_mut());
            progress.into_iter().for_each(|progress| progress.mark_done());
        }
    }

    /// The lowest offset that is not done, or else the position.
    pub(crate) fn commit_point(&self, partition: &Partition) -> Option<i64> {
        Some(partition.progress()?.commit_point(self.round, self.ledger(partition)))
    }

    /// Where the last poll's records of a partition start, unless a seek or a new topic has come since.
    #[cfg(feature = "producer")]
    pub(crate) fn undone_from(&self, name: &TopicPartition) -> Option<i64> {
        self.get(name)?.progress()?.undone_from(self.round)
    }

    /// What is finished above the commit point, in a form that a later owner can check.
    pub(crate) fn finished_beyond(&self, partition: &Partition, point: i64) -> Option<Finished> {
        partition.progress()?.finished_beyond(point, self.ledger(partition), partition.topic_id())
    }

    /// The drain is over. Like a late ack, a poll that declares records done now changes nothing.
    pub(crate) fn end_work(&mut self, name: &TopicPartition) {
        let point = self.get(name).and_then(|partition| self.commit_point(partition));
        let progress = self.partitions.get_mut(name).and_then(|it| it.position.progress_mut());
        progress.zip(point).into_iter().for_each(|(progress, point)| progress.end_work(point));
    }

    /// Whether records were finished here that the coordinator is not known to have a commit for.
    pub(crate) fn has_uncommitted_work(&self, partition: &Partition) -> bool {
        let (Some(progress), Some(point)) = (partition.progress(), self.commit_point(partition))
        else {
            return false;
        };
        let work = progress.finished_work(point);
        !work.is_empty() && partition.stored.offset().is_none_or(|it| it.offset() < work.end)
    }

    /// Counts the acks that are still worth waiting for. A partition's task counts as one.
    pub(crate) fn running_records(&self, name: &TopicPartition) -> usize {
        let partition = self.get(name).filter(|partition| !partition.ownership.is_lost());
        partition.map_or(0, |partition| {
            self.ledger(partition).map_or(0, Ledger::running)
                + usize::from(partition.task.is_some())
        })
    }

    fn ledger(&self, partition: &Partition) -> Option<&Ledger> {
        self.books.ledgers.get(partition.lease())
    }

    /// The unacked records of all partitions.
    #[inline]
    pub(crate) fn acks(&mut self) -> &mut Ledgers {
        &mut self.books.ledgers
    }

    /// Rises when a lease is revoked, expires or is paused, and when a partition becomes active.
    pub(crate) fn lease_changes(&self) -> u64 {
        self.books.lease_changes
    }

    /// A rebalance has ended, so the partitions that are not in the table were not handed back.
    pub(crate) fn end_lineages_of_absent(&mut self) {
        self.books.ledgers.retain_lineages(|name| self.partitions.contains_key(name));
    }

    /// Gives a lease for a task to each active partition that has none.
    pub(crate) fn start_tasks(&mut self) -> Vec<Arc<Lease>> {
        let without = |it: &Partition| it.ownership.is_active() && it.task.is_none();
        let partitions = self.partitions.iter_mut().filter(|(_, partition)| without(partition));
        let leases = partitions.map(|(name, partition)| {
            let lease = self.books.ledgers.lease(name, partition.topic_id());
            lease.set_paused(partition.paused);
            Arc::clone(partition.task.insert(lease))
        });
        leases.collect()
    }

    /// The task that holds `lease` has ended, so no drain waits for it.
    pub(crate) fn end_task(&mut self, lease: &Lease) {
        if let Some(partition) = self.partitions.get_mut(lease.partition()) {
            partition.task.take_if(|own| own.id() == lease.id());
            self.books.wake.control = true;
        }
    }

    /// From here on, polls tell when a partition reaches the end of its log.
    pub(crate) fn report_ends(&mut self) {
        if !std::mem::replace(&mut self.books.reports_ends, true) {
            self.books.layout_changed();
        }
    }

    /// A read to the end is over, so the next waits for each partition to catch up afresh.
    pub(crate) fn forget_ends(&mut self) {
        self.partitions.values_mut().for_each(|partition| partition.has_caught_up = false);
    }

    /// The cluster's brokers may have changed, so each fetch task looks whether it is still needed.
    pub(crate) fn brokers_changed(&mut self) {
        self.books.wake.fetchers = true;
    }

    /// A broker that a partition was routed to since the last call.
    pub(crate) fn take_new_source(&mut self) -> Option<NodeId> {
        self.books.new_sources.pop_first()
    }

    /// The partitions of a broker whose need for data may have changed since the last call.
    pub(crate) fn take_changed(&mut self, node: NodeId) -> BTreeSet<TopicPartition> {
        self.books.changed.remove(&node).unwrap_or_default()
    }

    /// Rises with every other change to what is fetched from where.
    pub(crate) fn layout(&self) -> u64 {
        self.books.layout
    }

    /// Counts a fetch response as prefetched memory for as long as the result lives.
    pub(crate) fn charge_response(&self, bytes: usize) -> Arc<Charge> {
        Arc::new(self.books.memory.raw.charge(bytes))
    }

    pub(crate) fn prefetched_bytes(&self) -> usize {
        self.books.memory.bytes()
    }

    pub(crate) fn decoded_bytes(&self) -> usize {
        self.books.memory.decoded.bytes()
    }

    pub(crate) fn offset_resets(&self) -> u64 {
        self.books.offset_resets
    }

    pub(crate) fn stats(&mut self, now: Instant) -> BTreeMap<TopicPartition, PartitionStats> {
        let mut all = BTreeMap::new();
        for (name, partition) in self.partitions.iter().filter(|(_, p)| p.ownership.is_assigned()) {
            let commit_point = self.commit_point(partition);
            let ledger = self.books.ledgers.get_mut(partition.lease());
            let stats = PartitionStats {
                position: partition.position(),
                commit_point,
                committed: partition.stored.offset().map(CommitOffset::offset),
                end_offset: partition.log_end,
                paused: partition.paused,
                unacked_records: ledger.as_ref().map_or(0, |ledger| ledger.usage().records),
                blocked_for: ledger.and_then(|ledger| ledger.blocker(now)).map(|(_, age)| age),
            };
            all.insert(name.clone(), stats);
        }
        all
    }

    #[inline]
    pub(crate) fn take_wake(&mut self) -> Wake {
        std::mem::take(&mut self.books.wake) | self.books.ledgers.take_wake()
    }

    /// Checking takes time in proportion to the table, so a large one is checked only now and then.
    pub(crate) fn invariant_check_is_due(&mut self) -> bool {
        const CHECKED_EVERY_TIME: usize = 64;
        self.unlocks = self.unlocks.wrapping_add(1);
        self.len() <= CHECKED_EVERY_TIME || self.unlocks.is_multiple_of(self.len())
    }

    /// Panics if the table contradicts itself.
    pub(crate) fn check_invariants(&mut self) {
        self.books.index.check_invariants(&self.partitions);
        let (mut queued, mut ledgers) = (0, 0);
        for (name, partition) in &self.partitions {
            queued += usize::from(partition.queued);
            ledgers += usize::from(partition.lease().is_some());
            let is_ready = matches!(partition.position, Position::Ready(_));
            if partition.has_prefetch() {
                assert!(partition.ownership.is_held() && is_ready, "{name} has a useless buffer");
            }
            if partition.is_deliverable()
                && (partition.has_prefetch() || partition.end == End::Fetched)
            {
                assert!(partition.queued, "{name} has data that no poll will find");
            }
            if partition.has_lookup_in_flight() {
                assert!(!is_ready, "{name} is fetched while it is looked up");
            }
            if let Some(ledger) = self.ledger(partition) {
                assert!(ledger.is_revoked() != partition.ownership.is_held(), "{name}'s acks");
                assert!(ledger.first_unfinished() < partition.position(), "{name}'s position");
            }
        }
        assert_eq!(queued, self.books.queue.len(), "the delivery queue is out of step");
        self.books.ledgers.check_invariants(ledgers);
    }
}

#[cfg(test)]
mod tests;
