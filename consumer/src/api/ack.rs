//! How workers say that a record is finished.

use std::{collections::VecDeque, fmt, iter::FusedIterator, sync::Arc};

use ottla_protocol::TopicPartition;

use super::records::{self, OwnedRecord, Run};
use crate::partitions::{AckGroup, Lease, Outcome};

/// The right to declare one record finished, from any task or thread.
///
/// No commit passes the record until [`done`](Self::done) is called. Dropping the ack instead
/// leaves the record unfinished, and `poll` reports [`Error::AckDropped`](crate::Error::AckDropped)
/// unless the ack [is revoked](Self::is_revoked).
#[must_use = "call `done` when the record is finished, or the commit never passes it"]
pub struct Ack {
    group: Arc<AckGroup>,
    offset: i64,
    finished: bool,
}

impl Ack {
    #[inline]
    pub(crate) fn lease(&self) -> &Arc<Lease> {
        self.group.lease()
    }

    /// Marks the record finished. It never blocks, and needs no runtime.
    ///
    /// Once the partition has been given up, or after a seek, it changes nothing.
    #[doc(alias = "ack", alias = "store_offset")]
    #[inline]
    pub fn done(mut self) {
        self.finished = true;
    }

    /// Whether the partition is being taken away or is gone, or was repositioned by a seek.
    ///
    /// Work that has not started can then be dropped, since it will be delivered again unless the
    /// seek went past it. Work that finishes while the partition drains still counts.
    pub fn is_revoked(&self) -> bool {
        self.lease().is_revoked()
    }

    /// The record's partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        self.lease().partition()
    }

    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }
}

impl Drop for Ack {
    #[inline]
    fn drop(&mut self) {
        if self.finished {
            self.group.finish(self.offset);
        } else {
            let offsets = self.offset..self.offset.saturating_add(1);
            self.lease().send(Outcome { offsets, records: 1, finished: false });
        }
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack")
            .field("partition", self.topic_partition())
            .field("offset", &self.offset)
            .field("revoked", &self.is_revoked())
            .finish()
    }
}

/// Gives the records of one lease their acks.
#[derive(Debug)]
pub(crate) struct AckIssuer {
    lease: Arc<Lease>,
    /// That of the last record.
    group: Option<Arc<AckGroup>>,
}

impl AckIssuer {
    pub(crate) fn new(lease: Arc<Lease>) -> Self {
        Self { lease, group: None }
    }

    #[inline]
    pub(crate) fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    #[inline]
    pub(crate) fn pair(&mut self, record: OwnedRecord) -> (OwnedRecord, Ack) {
        let offset = record.offset();
        let group = match &mut self.group {
            Some(group) if group.covers(offset) => group,
            group => group.insert(AckGroup::around(offset, Arc::clone(&self.lease))),
        };
        (record, Ack { group: Arc::clone(group), offset, finished: false })
    }
}

/// Consecutive tracked records of one block, which are finished or dropped together for the cost of
/// one ack.
#[derive(Debug)]
pub(crate) struct TrackedRun {
    run: Run,
    acks: AckIssuer,
    finished: bool,
}

impl TrackedRun {
    pub(crate) fn new(run: Run, lease: Arc<Lease>) -> Self {
        Self { run, acks: AckIssuer::new(lease), finished: false }
    }

    pub(crate) fn run(&self) -> &Run {
        &self.run
    }

    pub(crate) fn lease(&self) -> &Arc<Lease> {
        self.acks.lease()
    }

    /// Takes the first record out, with an ack of its own.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(OwnedRecord, Ack)> {
        Some(self.acks.pair(self.run.pop()?))
    }

    /// Takes up to `count` records off the front.
    pub(crate) fn split_to(&mut self, count: usize) -> Self {
        Self::new(self.run.split_to(count), Arc::clone(self.lease()))
    }

    pub(crate) fn done(mut self) {
        self.finished = true;
    }
}

/// The offsets are registered already, so the consumer must also learn if no ack will come.
impl Drop for TrackedRun {
    fn drop(&mut self) {
        if let Some(offsets) = self.run.offsets() {
            let records = self.run.range.len();
            self.lease().send(Outcome { offsets, records, finished: self.finished });
        }
    }
}

/// What one [`poll_tracked`](crate::Consumer::poll_tracked) returns: at least one record, each with
/// its [`Ack`]. Records left in it when it is dropped stay unfinished.
#[derive(Debug)]
#[must_use = "no commit passes these records until they are acked"]
pub struct TrackedRecords {
    runs: VecDeque<TrackedRun>,
}

impl TrackedRecords {
    pub(crate) fn new(runs: impl IntoIterator<Item = (Run, Arc<Lease>)>) -> Self {
        Self { runs: runs.into_iter().map(|(run, lease)| TrackedRun::new(run, lease)).collect() }
    }

    pub(crate) fn into_runs(self) -> VecDeque<TrackedRun> {
        self.runs
    }
}

impl Iterator for TrackedRecords {
    type Item = (OwnedRecord, Ack);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(pair) = self.runs.front_mut()?.pop() {
                return Some(pair);
            }
            self.runs.pop_front();
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = records::count(self.runs.iter().map(TrackedRun::run));
        (len, Some(len))
    }
}

impl ExactSizeIterator for TrackedRecords {}
impl FusedIterator for TrackedRecords {}
