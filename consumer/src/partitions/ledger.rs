//! One partition's tracked records that are handed out and not yet finished.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use ottla_commit_queue::UnorderedOffsetCommitQueue;
use tokio::time::Instant;

use super::lease::Lease;
use crate::api::Run;

/// An amount of unfinished work, or a bound on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
}

impl Usage {
    pub(super) fn replace(&mut self, before: Self, after: Self) {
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

/// It lasts as long as its [`Lease`].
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
    /// What it counts towards the bound, as of the last [`recount`](Self::recount).
    usage: Usage,
}

impl Ledger {
    pub(super) fn new(lease: Arc<Lease>) -> Self {
        let name = lease.partition();
        Self {
            queue: UnorderedOffsetCommitQueue::new(name.topic(), name.partition()),
            lease,
            end: 0,
            pins: BTreeMap::new(),
            pinned_bytes: 0,
            dropped: 0,
            blocker: None,
            usage: Usage::default(),
        }
    }

    pub(super) fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    pub(super) fn first_unfinished(&self) -> Option<i64> {
        self.queue.first_unacked()
    }

    pub(super) fn finished_ranges(&self) -> impl Iterator<Item = Range<i64>> {
        self.queue.acked_ranges()
    }

    /// Records that may still be acked.
    pub(super) fn running(&self) -> usize {
        self.queue.unacked_count() - self.dropped
    }

    pub(super) fn has_dropped_acks(&self) -> bool {
        self.dropped > 0
    }

    pub(super) fn is_revoked(&self) -> bool {
        self.lease.is_revoked()
    }

    /// The record that holds the commit back, and for how long it has.
    pub(super) fn blocker(&mut self, now: Instant) -> Option<(i64, Duration)> {
        let offset = self.first_unfinished()?;
        let since = self.blocker.filter(|(known, _)| *known == offset).map_or(now, |(_, at)| at);
        self.blocker = Some((offset, since));
        Some((offset, now - since))
    }

    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    /// Whether the record at `position` lies in a block that is kept in memory already.
    pub(super) fn pins(&self, position: i64) -> bool {
        self.pins.last_key_value().is_some_and(|(_, pin)| position < pin.end)
    }

    /// Brings its usage up to date, and `total` with it.
    pub(super) fn recount(&mut self, total: &mut Usage) {
        self.queue.pop_offset_to_commit();
        // Finished records behind an unfinished one still take room in the queue.
        let span = self.first_unfinished().map_or(0, |first| self.end.abs_diff(first));
        let words = usize::try_from(span.div_ceil(64)).unwrap_or(usize::MAX).min(self.queue.len());
        let usage =
            Usage { records: self.queue.unacked_count(), bytes: self.pinned_bytes + words * 24 };
        total.replace(std::mem::replace(&mut self.usage, usage), usage);
    }

    /// Notes the records of `run` as unfinished.
    pub(super) fn register(&mut self, run: &Run, now: Instant) {
        let block = &run.block.records;
        let Some(offsets) = run.offsets() else { return };
        let first = offsets.start;
        self.end = offsets.end;
        // The position only rises within a lease, so the queue has no reason to refuse.
        let before = self.queue.unacked_count();
        let _ = match self.end.abs_diff(first) == run.range.len() as u64 {
            true => self.queue.wait_range(offsets),
            false => run.views().try_for_each(|record| self.queue.wait_offset(record.offset())),
        };
        let start = block.get(0).map_or(first, |record| record.offset());
        let pin = self.pins.entry(start).or_insert_with(|| {
            self.pinned_bytes += block.pinned_bytes();
            Pin { end: block.next_offset(), unfinished: 0, bytes: block.pinned_bytes() }
        });
        pin.unfinished += self.queue.unacked_count() - before;
        self.blocker(now);
    }

    /// Notes records as finished.
    pub(super) fn finish(&mut self, mut offsets: Range<i64>) {
        // One block at a time, from the last.
        while !offsets.is_empty()
            && let Some((&start, pin)) = self.pins.range_mut(..offsets.end).next_back()
        {
            pin.unfinished -= match offsets.end - offsets.start {
                1 => usize::from(self.queue.ack_offset(offsets.start).is_ok()),
                _ => self.queue.ack_range(offsets.start.max(start)..offsets.end),
            };
            if pin.unfinished == 0 {
                self.pinned_bytes -= pin.bytes;
                self.pins.remove(&start);
            }
            offsets.end = start;
        }
    }

    pub(super) fn note_dropped(&mut self, records: usize) {
        self.dropped += records;
    }
}
