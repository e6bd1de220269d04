//! What ties the acks of a partition to its ledger, until a seek or a release.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU8, Ordering},
};

use ottla_protocol::TopicPartition;
use tokio::sync::Notify;

use super::inbox::{AckBits, Inbox, Outcome};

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
        self.inbox.has_dropped_ack()
    }

    /// Tells the consumer how some records have ended. It never blocks.
    pub(crate) fn send(&self, outcome: Outcome) {
        self.inbox.send(self.id, outcome);
    }
}

/// What the acks of neighbouring offsets share.
#[derive(Debug)]
pub(crate) struct AckGroup {
    lease: Arc<Lease>,
    /// A separate allocation, since the inbox holds these, and the lease holds the inbox.
    bits: Arc<AckBits>,
}

impl AckGroup {
    pub(crate) fn around(offset: i64, lease: Arc<Lease>) -> Arc<Self> {
        Arc::new(Self { bits: Arc::new(AckBits::around(offset, lease.id)), lease })
    }

    #[inline]
    pub(crate) fn covers(&self, offset: i64) -> bool {
        self.bits.covers(offset)
    }

    #[inline]
    pub(crate) fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    /// Tells the consumer that a record is finished. It never blocks.
    #[inline]
    pub(crate) fn finish(&self, offset: i64) {
        self.lease.inbox.finish(&self.bits, offset);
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
        self.inbox.read().map(|(_, outcome)| outcome)
    }
}
