//! The lock-free way from an [`Ack`](crate::Ack), on any thread, back to the consumer.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, Ordering, fence},
    },
};

use crossbeam_queue::SegQueue;
use ottla_protocol::TopicPartition;
use tokio::sync::Notify;

/// Names one [`Lease`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeaseId(pub(super) u64);

/// Names a partition's log and the way in which this consumer has gone through it. Two leases have
/// the same lineage only if the partition was revoked in order and handed straight back. A seek, a
/// reset, a loss, another owner or another topic id starts a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lineage(pub(super) u64);

/// What has become of a [`Lease`]. It moves only downwards in this list.
#[repr(u8)]
enum Standing {
    Held,
    /// The partition is draining. Acks still count.
    Revoked,
    /// The partition was lost, was repositioned or has had its drain. Acks change nothing.
    Expired,
}

/// What the acks of one partition share, for one ownership of it and until a seek. The table changes
/// it, and workers read it without the lock.
#[derive(Debug)]
pub(crate) struct Lease {
    id: LeaseId,
    partition: TopicPartition,
    lineage: Lineage,
    standing: AtomicU8,
    paused: AtomicBool,
    weakened: Notify,
    inbox: Arc<Inbox>,
}

impl Lease {
    pub(super) fn new(
        id: LeaseId,
        partition: TopicPartition,
        lineage: Lineage,
        inbox: Arc<Inbox>,
    ) -> Self {
        let (standing, paused) = (AtomicU8::new(Standing::Held as u8), AtomicBool::new(false));
        Self { id, partition, lineage, standing, paused, weakened: Notify::new(), inbox }
    }

    /// A lease that belongs to no table, and so is never revoked.
    pub(crate) fn detached(partition: TopicPartition) -> Arc<Self> {
        Arc::new(Self::new(LeaseId(0), partition, Lineage(0), Arc::default()))
    }

    pub(crate) fn id(&self) -> LeaseId {
        self.id
    }

    #[inline]
    pub(crate) fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    pub(crate) fn lineage(&self) -> Lineage {
        self.lineage
    }

    pub(super) fn revoke(&self) {
        self.standing.fetch_max(Standing::Revoked as u8, Ordering::AcqRel);
        self.weakened.notify_waiters();
    }

    pub(super) fn expire(&self) {
        self.standing.store(Standing::Expired as u8, Ordering::Release);
        self.weakened.notify_waiters();
    }

    pub(super) fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Ordering::Release);
    }

    /// Whether it is revoked or has expired.
    pub(crate) fn is_revoked(&self) -> bool {
        self.standing.load(Ordering::Acquire) != Standing::Held as u8
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.standing.load(Ordering::Acquire) == Standing::Expired as u8
    }

    /// Whether the application has paused the partition.
    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Ordering::Acquire)
    }

    /// Waits for it to be revoked or to expire, as `condition` says.
    pub(crate) async fn until(&self, condition: fn(&Self) -> bool) {
        loop {
            // Made before the check, so that it sees every change after it.
            let weakened = self.weakened.notified();
            if condition(self) {
                return;
            }
            weakened.await;
        }
    }

    /// Whether an ack of any partition was dropped unfinished, and the consumer has yet to read that.
    #[inline]
    pub(super) fn any_ack_was_dropped(&self) -> bool {
        self.inbox.dropped.load(Ordering::Relaxed)
    }

    /// Tells the consumer how some records have ended. It never blocks.
    #[inline]
    pub(crate) fn send(&self, outcome: Outcome) {
        self.inbox.push(self.id, outcome);
    }
}

/// The end of one tracked record, or of consecutive ones.
#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    /// From the first record's offset to one past the last's.
    pub(crate) offsets: Range<i64>,
    /// How many of those offsets have a record.
    pub(crate) records: usize,
    /// If not, their acks were dropped.
    pub(crate) finished: bool,
}

impl Outcome {
    /// Takes `next` in, if that follows directly and has ended in the same way.
    #[inline]
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        let follows = next.offsets.start == self.offsets.end && next.finished == self.finished;
        if follows {
            self.offsets.end = next.offsets.end;
            self.records += next.records;
        }
        follows
    }
}

/// Carries outcomes from workers to the consumer, which reads them when it needs them.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    outcomes: SegQueue<(LeaseId, Outcome)>,
    /// Somebody waits for an outcome. The one worker that clears this flag wakes them.
    watched: AtomicBool,
    arrival: Notify,
    dropped: AtomicBool,
}

impl Inbox {
    #[inline]
    fn push(&self, lease: LeaseId, outcome: Outcome) {
        let is_dropped = !outcome.finished;
        self.outcomes.push((lease, outcome));
        if is_dropped {
            self.dropped.store(true, Ordering::Release);
        }
        // Pairs with the fence in `watch`: either we see the flag, or the watcher sees the outcome.
        fence(Ordering::SeqCst);
        let watched = || self.watched.swap(false, Ordering::Relaxed);
        if is_dropped || (self.watched.load(Ordering::Relaxed) && watched()) {
            self.arrival.notify_one();
        }
    }

    pub(super) fn pop(&self) -> Option<(LeaseId, Outcome)> {
        self.outcomes.pop()
    }

    /// To be called before the outcomes are read.
    pub(super) fn forget_dropped(&self) {
        if self.dropped.load(Ordering::Relaxed) {
            // Pairs with the store in `push`, so that the dropped ack is among those outcomes.
            self.dropped.swap(false, Ordering::Acquire);
        }
    }

    /// Makes [`arrival`](Self::arrival) return once there is an unread outcome.
    pub(super) fn watch(&self) {
        self.watched.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if !self.outcomes.is_empty() {
            self.arrival.notify_one();
        }
    }

    pub(crate) async fn arrival(&self) {
        self.arrival.notified().await;
    }
}

/// Plays the table's part, for testing what holds leases.
#[cfg(test)]
#[derive(Default)]
pub(crate) struct Lessor {
    inbox: Arc<Inbox>,
    leases: u64,
}

#[cfg(test)]
impl Lessor {
    pub(crate) fn lease(&mut self, partition: TopicPartition, lineage: u64) -> Arc<Lease> {
        self.leases += 1;
        let inbox = Arc::clone(&self.inbox);
        Arc::new(Lease::new(LeaseId(self.leases), partition, Lineage(lineage), inbox))
    }

    pub(crate) fn revoke(lease: &Lease) {
        lease.revoke();
    }

    pub(crate) fn expire(lease: &Lease) {
        lease.expire();
    }

    pub(crate) fn set_paused(lease: &Lease, paused: bool) {
        lease.set_paused(paused);
    }

    pub(crate) fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        std::iter::from_fn(|| self.inbox.pop()).map(|(_, outcome)| outcome)
    }
}
