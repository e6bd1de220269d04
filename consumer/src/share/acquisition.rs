//! The lock-free way from a [`ShareAck`](super::ShareAck), on any thread, to the consumer and back.

use std::{
    ops::{Range, RangeInclusive},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU8, Ordering},
    },
};

use ottla_protocol::{TopicPartition, messages::AcknowledgementBatch};
use tokio::sync::Notify;

use crate::error::{AckFailure, Error};

/// What becomes of an acquired offset, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub(super) enum AckType {
    Gap = AcknowledgementBatch::GAP,
    Accept = AcknowledgementBatch::ACCEPT,
    Release = AcknowledgementBatch::RELEASE,
    Reject = AcknowledgementBatch::REJECT,
}

impl AckType {
    /// Whether the application has finished with the record, so that it must hear if the ack fails.
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Accept | Self::Reject)
    }
}

/// A slot goes from `UNACKED` to an [`AckType`], and from there to `CONFIRMED`.
const UNACKED: u8 = 0xfe;
const CONFIRMED: u8 = 0xff;

/// Consecutive offsets that one fetch has locked, with a slot for each record's ack. Their locks run
/// out together.
#[derive(Debug)]
pub(crate) struct Acquisition {
    partition: TopicPartition,
    offsets: RangeInclusive<i64>,
    delivery_count: u16,
    /// The last slot stands for all remaining offsets, so a gap of any length needs only one.
    slots: Box<[AtomicU8]>,
    /// A slot has been acked since the consumer last looked.
    has_news: AtomicBool,
    /// Somebody has waited for a confirmation, so acks should not linger.
    is_awaited: AtomicBool,
    lost: OnceLock<AckFailure>,
    /// Tells of confirmations and of the loss.
    settled: Notify,
    sessions: Arc<Notify>,
}

impl Acquisition {
    /// `sessions` wakes the tasks that send acks.
    pub(super) fn new(
        partition: TopicPartition,
        offsets: RangeInclusive<i64>,
        slots: usize,
        delivery_count: u16,
        sessions: Arc<Notify>,
    ) -> Arc<Self> {
        Arc::new(Self {
            partition,
            offsets,
            delivery_count,
            slots: (0..slots).map(|_| AtomicU8::new(UNACKED)).collect(),
            has_news: AtomicBool::new(false),
            is_awaited: AtomicBool::new(false),
            lost: OnceLock::new(),
            settled: Notify::new(),
            sessions,
        })
    }

    pub(super) fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    pub(crate) fn delivery_count(&self) -> u16 {
        self.delivery_count
    }

    pub(super) fn slots(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn offset(&self, slot: usize) -> i64 {
        self.offsets.start() + slot as i64
    }

    /// The offsets of some slots, of which there is at least one.
    pub(super) fn offsets(&self, slots: &Range<usize>) -> RangeInclusive<i64> {
        let is_last = slots.end == self.slots.len();
        let last = if is_last { *self.offsets.end() } else { self.offset(slots.end - 1) };
        self.offset(slots.start)..=last
    }

    /// Each slot is acked once. It never blocks.
    #[inline]
    pub(super) fn ack(&self, slots: Range<usize>, ack_type: AckType) {
        for slot in &self.slots[slots] {
            slot.store(ack_type as u8, Ordering::Relaxed);
        }
        // Pairs with the swap in `take_news`, which then sees the slots.
        if !self.has_news.swap(true, Ordering::AcqRel) {
            self.sessions.notify_waiters();
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.has_news.load(Ordering::Acquire)
    }

    pub(super) fn take_news(&self) -> bool {
        self.has_news() && self.has_news.swap(false, Ordering::AcqRel)
    }

    /// The slot's ack, if it has one that is not confirmed.
    #[inline]
    pub(super) fn ack_type(&self, slot: usize) -> Option<AckType> {
        let value = self.slots[slot].load(Ordering::Relaxed);
        let all = [AckType::Accept, AckType::Release, AckType::Reject, AckType::Gap];
        all.into_iter().find(|ack_type| *ack_type as u8 == value)
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.is_awaited.load(Ordering::Acquire)
    }

    pub(super) fn confirm(&self, slots: Range<usize>) {
        self.slots[slots].iter().for_each(|slot| slot.store(CONFIRMED, Ordering::Release));
        self.settled.notify_waiters();
    }

    /// The locks are gone, so no further ack can succeed.
    pub(super) fn lose(&self, failure: AckFailure) {
        self.lost.get_or_init(|| failure);
        self.settled.notify_waiters();
    }

    #[inline]
    pub(crate) fn loss(&self) -> Option<&AckFailure> {
        self.lost.get()
    }

    pub(crate) async fn until_lost(&self) {
        self.until(|| self.loss().map(drop)).await;
    }

    /// Waits for the broker's answer to a slot's ack.
    pub(super) async fn confirmation(&self, slot: usize) -> Result<(), Error> {
        if !self.is_awaited.swap(true, Ordering::AcqRel) {
            self.sessions.notify_waiters();
        }
        let outcome = || {
            // The loss is read first, since a slot that was confirmed before it stays confirmed.
            let loss = self.loss().cloned();
            if self.slots[slot].load(Ordering::Acquire) == CONFIRMED {
                return Some(Ok(()));
            }
            let (partition, offsets) = (self.partition.clone(), vec![self.offset(slot)]);
            loss.map(|failure| Err(Error::AckFailed { partition, offsets, failure }))
        };
        self.until(outcome).await
    }

    async fn until<T>(&self, check: impl Fn() -> Option<T>) -> T {
        loop {
            // Made before the check, so that it sees every change after it.
            let settled = self.settled.notified();
            if let Some(value) = check() {
                return value;
            }
            settled.await;
        }
    }
}
