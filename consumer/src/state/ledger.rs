//! Tracked records that are handed out and not yet finished, and the bound on them.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use ottla_commit_queue::UnorderedOffsetCommitQueue;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use crate::{
    ack::{Inbox, Lease, LeaseId, Outcome},
    records::Run,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
}

impl Usage {
    fn replace(&mut self, before: Self, after: Self) {
        self.records = self.records + after.records - before.records;
        self.bytes = self.bytes + after.bytes - before.bytes;
    }
}

/// A block of records that unfinished ones keep in memory.
#[derive(Debug)]
struct Pin {
    end: i64,
    unfinished: usize,
    bytes: usize,
}

/// One partition's tracked records, for as long as one [`Lease`] lasts.
#[derive(Debug)]
pub(crate) struct Ledger {
    lease: Arc<Lease>,
    queue: UnorderedOffsetCommitQueue,
    /// One past the highest offset handed out.
    end: i64,
    /// By each block's first offset.
    pins: BTreeMap<i64, Pin>,
    pinned_bytes: usize,
    /// Unfinished records whose acks no longer exist.
    dropped: usize,
    /// The lowest unfinished offset, and since when it is known to be that.
    blocker: Option<(i64, Instant)>,
    /// Its share of the bound.
    usage: Usage,
}

impl Ledger {
    pub(crate) fn first_unfinished(&self) -> Option<i64> {
        self.queue.first_unacked()
    }

    pub(crate) fn finished_ranges(&self) -> impl Iterator<Item = Range<i64>> {
        self.queue.acked_ranges()
    }

    /// Records that may still be acked.
    pub(crate) fn running(&self) -> usize {
        self.queue.unacked_count() - self.dropped
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.lease.is_revoked()
    }

    /// The record that holds the commit back, and for how long it has.
    pub(crate) fn blocker(&mut self, now: Instant) -> Option<(i64, Duration)> {
        let offset = self.first_unfinished()?;
        let since = self.blocker.filter(|(known, _)| *known == offset).map_or(now, |(_, at)| at);
        self.blocker = Some((offset, since));
        Some((offset, now - since))
    }

    pub(crate) fn usage(&self) -> Usage {
        self.usage
    }

    /// Brings its share up to date, and `total` with it.
    fn recount(&mut self, total: &mut Usage) {
        // Finished records behind an unfinished one still take room in the queue.
        let span = self.first_unfinished().map_or(0, |first| self.end.abs_diff(first));
        let words = usize::try_from(span.div_ceil(64)).unwrap_or(usize::MAX).min(self.queue.len());
        let usage =
            Usage { records: self.queue.unacked_count(), bytes: self.pinned_bytes + words * 24 };
        total.replace(std::mem::replace(&mut self.usage, usage), usage);
    }

    fn register(&mut self, run: &Run, now: Instant) {
        let block = &run.block.records;
        let mut count = 0;
        for record in block.range(run.range.clone()) {
            // The position only rises within a lease, so the queue has no reason to refuse.
            count += usize::from(self.queue.wait_offset(record.offset()).is_ok());
            self.end = record.offset().saturating_add(1);
        }
        let first = block.get(0).map_or(0, |record| record.offset());
        let pin = self.pins.entry(first).or_insert_with(|| {
            self.pinned_bytes += block.pinned_bytes();
            Pin { end: block.next_offset(), unfinished: 0, bytes: block.pinned_bytes() }
        });
        pin.unfinished += count;
        self.blocker(now);
    }

    fn finish(&mut self, offset: i64) {
        if self.queue.ack_offset(offset).is_ok()
            && let Some((&first, pin)) = self.pins.range_mut(..=offset).next_back()
        {
            pin.unfinished -= 1;
            if pin.unfinished == 0 {
                self.pinned_bytes -= pin.bytes;
                self.pins.remove(&first);
            }
        }
    }
}

/// Every partition's ledger.
#[derive(Debug)]
pub(crate) struct Ledgers {
    open: BTreeMap<LeaseId, Ledger>,
    next_id: u64,
    limit: Usage,
    used: Usage,
    pub(crate) inbox: Arc<Inbox>,
}

impl Ledgers {
    pub(crate) fn new(limit: Usage) -> Self {
        let (open, used, inbox) = Default::default();
        Self { open, next_id: 0, limit, used, inbox }
    }

    pub(crate) fn used(&self) -> Usage {
        self.used
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn get(&self, id: Option<LeaseId>) -> Option<&Ledger> {
        self.open.get(&id?)
    }

    pub(crate) fn get_mut(&mut self, id: Option<LeaseId>) -> Option<&mut Ledger> {
        self.open.get_mut(&id?)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (TopicPartition, &mut Ledger)> {
        self.open.values_mut().map(|ledger| (ledger.lease.partition.clone(), ledger))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.used.records >= self.limit.records
    }

    /// Whether every partition has room for a record, with no more acks than are settled.
    #[inline]
    pub(crate) fn has_room_for_all(&self) -> bool {
        self.used.records < self.limit.records / 2 && self.used.bytes < self.limit.bytes / 2
    }

    /// How many more records a partition may be given, starting at `position`.
    ///
    /// A partition may hold no more than what stays free. So one alone gets half, two get a third
    /// each, and what is left goes to the next.
    pub(crate) fn room(&self, id: Option<LeaseId>, position: i64) -> usize {
        let ledger = self.get(id);
        let own = ledger.map(Ledger::usage).unwrap_or_default();
        let last_pin = ledger.and_then(|ledger| ledger.pins.last_key_value());
        let pins_nothing_new = last_pin.is_some_and(|(_, pin)| position < pin.end);
        if !pins_nothing_new && own.bytes >= self.limit.bytes.saturating_sub(self.used.bytes) {
            return 0;
        }
        self.limit.records.saturating_sub(self.used.records + own.records).div_ceil(2)
    }

    /// Notes the records of `run` as unfinished, opening a ledger for them if `id` names none.
    pub(crate) fn register(
        &mut self,
        id: &mut Option<LeaseId>,
        run: &Run,
        now: Instant,
    ) -> Arc<Lease> {
        let id = *id.get_or_insert_with(|| {
            self.next_id += 1;
            LeaseId(self.next_id)
        });
        let partition = &run.block.partition;
        let ledger = self.open.entry(id).or_insert_with(|| Ledger {
            lease: Arc::new(Lease::new(id, partition.clone(), Arc::clone(&self.inbox))),
            queue: UnorderedOffsetCommitQueue::new(partition.topic(), partition.partition()),
            end: 0,
            pins: BTreeMap::new(),
            pinned_bytes: 0,
            dropped: 0,
            blocker: None,
            usage: Usage::default(),
        });
        ledger.register(run, now);
        ledger.recount(&mut self.used);
        Arc::clone(&ledger.lease)
    }

    /// Applies what workers have sent. Returns the acks that were dropped without a reason.
    pub(crate) fn settle(&mut self) -> BTreeMap<TopicPartition, i64> {
        let mut dropped = BTreeMap::new();
        let mut next = self.inbox.pop();
        while let Some(Outcome { lease, .. }) = next {
            let Some(ledger) = self.open.get_mut(&lease) else {
                next = self.inbox.pop();
                continue;
            };
            while let Some(outcome) = next.filter(|outcome| outcome.lease == lease) {
                if outcome.finished {
                    ledger.finish(outcome.offset);
                } else {
                    ledger.dropped += 1;
                    if !ledger.lease.is_revoked() {
                        dropped.entry(ledger.lease.partition.clone()).or_insert(outcome.offset);
                    }
                }
                next = self.inbox.pop();
            }
            ledger.queue.pop_offset_to_commit();
            ledger.recount(&mut self.used);
        }
        dropped
    }

    /// Tells the holders of acks that the partition is going. Their acks still count.
    pub(crate) fn revoke(&self, id: Option<LeaseId>) {
        if let Some(ledger) = self.get(id) {
            ledger.lease.revoke();
        }
    }

    /// Voids a ledger's acks, and returns its share of the bound.
    pub(crate) fn close(&mut self, id: Option<LeaseId>) {
        if let Some(ledger) = id.and_then(|id| self.open.remove(&id)) {
            ledger.lease.revoke();
            self.used.replace(ledger.usage(), Usage::default());
        }
    }
}
