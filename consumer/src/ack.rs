//! How workers say that a record is finished.

use std::{
    collections::VecDeque,
    fmt,
    iter::FusedIterator,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering, fence},
    },
};

use crossbeam_queue::SegQueue;
use ottla_protocol::TopicPartition;
use tokio::sync::Notify;

use crate::records::{self, OwnedRecord, Run};

/// Names one stretch of tracking: one ownership of one partition, between seeks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeaseId(pub(crate) u64);

/// What the acks of one stretch of tracking share.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) id: LeaseId,
    pub(crate) partition: TopicPartition,
    revoked: AtomicBool,
    inbox: Arc<Inbox>,
}

impl Lease {
    pub(crate) fn new(id: LeaseId, partition: TopicPartition, inbox: Arc<Inbox>) -> Self {
        Self { id, partition, revoked: AtomicBool::new(false), inbox }
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, Ordering::Release);
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Acquire)
    }
}

/// The end of one [`Ack`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    pub(crate) lease: LeaseId,
    pub(crate) offset: i64,
    pub(crate) finished: bool,
}

/// Carries outcomes from workers to the consumer, which reads them when it needs them.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    outcomes: SegQueue<Outcome>,
    /// Somebody waits for an outcome. The one worker that clears this rings the bell.
    watched: AtomicBool,
    bell: Notify,
    dropped: AtomicBool,
}

impl Inbox {
    fn push(&self, outcome: Outcome) {
        self.outcomes.push(outcome);
        if !outcome.finished {
            self.dropped.store(true, Ordering::Release);
        }
        // Pairs with the fence in `watch`: either we see the flag, or the watcher sees the outcome.
        fence(Ordering::SeqCst);
        let watched = || self.watched.swap(false, Ordering::Relaxed);
        if !outcome.finished || (self.watched.load(Ordering::Relaxed) && watched()) {
            self.bell.notify_one();
        }
    }

    pub(crate) fn pop(&self) -> Option<Outcome> {
        self.outcomes.pop()
    }

    /// Whether an ack was dropped unfinished since the last call.
    #[inline]
    pub(crate) fn take_dropped(&self) -> bool {
        self.dropped.load(Ordering::Relaxed) && self.dropped.swap(false, Ordering::Acquire)
    }

    /// Makes [`rung`](Self::rung) return once there is an unread outcome.
    pub(crate) fn watch(&self) {
        self.watched.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if !self.outcomes.is_empty() {
            self.bell.notify_one();
        }
    }

    pub(crate) async fn rung(&self) {
        self.bell.notified().await;
    }
}

/// The right to declare one record finished, from any task or thread.
///
/// No commit passes the record until [`done`](Self::done) is called. Dropping the ack instead
/// leaves the record unfinished, and `poll` reports [`Error::AckDropped`](crate::Error::AckDropped)
/// unless the ack [is revoked](Self::is_revoked).
#[must_use = "call `done` when the record is finished, or the commit never passes it"]
pub struct Ack {
    lease: Arc<Lease>,
    offset: i64,
    finished: bool,
}

impl Ack {
    pub(crate) fn pair(record: OwnedRecord, lease: Arc<Lease>) -> (OwnedRecord, Self) {
        let ack = Self { lease, offset: record.offset(), finished: false };
        (record, ack)
    }

    pub(crate) fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    /// Marks the record finished. It never blocks, and needs no runtime.
    ///
    /// Once the partition has been given up, or after a seek, it changes nothing.
    #[doc(alias = "ack", alias = "store_offset")]
    pub fn done(mut self) {
        self.finished = true;
    }

    /// Whether the partition is being taken away or is gone, or was repositioned by a seek.
    ///
    /// Work that has not started can then be dropped, since it will be delivered again unless the
    /// seek went past it. Work that finishes while the partition drains still counts.
    pub fn is_revoked(&self) -> bool {
        self.lease.is_revoked()
    }

    /// The record's partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.lease.partition
    }

    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        let outcome =
            Outcome { lease: self.lease.id, offset: self.offset, finished: self.finished };
        self.lease.inbox.push(outcome);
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

/// What one [`poll_tracked`](crate::Consumer::poll_tracked) returns: at least one record, each with
/// its [`Ack`]. Records left in it when it is dropped stay unfinished.
#[derive(Debug)]
#[must_use = "no commit passes these records until they are acked"]
pub struct TrackedRecords {
    runs: VecDeque<(Run, Arc<Lease>)>,
}

impl TrackedRecords {
    pub(crate) fn new(runs: impl IntoIterator<Item = (Run, Arc<Lease>)>) -> Self {
        Self { runs: runs.into_iter().collect() }
    }
}

impl Iterator for TrackedRecords {
    type Item = (OwnedRecord, Ack);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (run, lease) = self.runs.front_mut()?;
            if let Some(record) = run.pop() {
                return Some(Ack::pair(record, Arc::clone(lease)));
            }
            self.runs.pop_front();
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = records::count(self.runs.iter().map(|(run, _)| run));
        (len, Some(len))
    }
}

impl ExactSizeIterator for TrackedRecords {}
impl FusedIterator for TrackedRecords {}

/// The offsets are registered already, so the consumer must learn that no ack will come.
impl Drop for TrackedRecords {
    fn drop(&mut self) {
        self.for_each(drop);
    }
}
