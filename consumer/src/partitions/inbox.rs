//! The lock-free way from an [`Ack`](crate::Ack), on any thread, back to the consumer.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicIsize, AtomicU64, Ordering, fence},
    },
};

use crossbeam_queue::SegQueue;
use tokio::sync::Notify;

use super::lease::LeaseId;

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

/// A bit for each of 64 neighbouring offsets. While it waits in the inbox, an ack only sets its bit.
#[derive(Debug)]
pub(super) struct AckBits {
    lease: LeaseId,
    base: i64,
    /// The offsets that have finished since the consumer last looked.
    finished: AtomicU64,
    /// Raised after each push into the inbox, and lowered before each look. So if it is above zero,
    /// a look is still to come.
    queued: AtomicIsize,
}

impl AckBits {
    pub(super) fn around(offset: i64, lease: LeaseId) -> Self {
        Self { lease, base: offset & !63, finished: AtomicU64::new(0), queued: AtomicIsize::new(0) }
    }

    #[inline]
    pub(super) fn covers(&self, offset: i64) -> bool {
        offset & !63 == self.base
    }

    /// Takes the finished offsets out, as runs of consecutive ones.
    fn take(&self) -> impl Iterator<Item = (LeaseId, Outcome)> + use<> {
        self.queued.fetch_sub(1, Ordering::SeqCst);
        let (lease, base) = (self.lease, self.base);
        let mut bits = self.finished.swap(0, Ordering::SeqCst);
        std::iter::from_fn(move || {
            let skipped = bits.trailing_zeros();
            let records = bits.checked_shr(skipped)?.trailing_ones();
            bits &= u64::MAX.checked_shl(skipped + records).unwrap_or(0);
            let start = base + i64::from(skipped);
            let offsets = start..start.saturating_add(records.into());
            Some((lease, Outcome { offsets, records: records as usize, finished: true }))
        })
    }
}

#[derive(Debug)]
enum Message {
    Outcome(LeaseId, Outcome),
    Bits(Arc<AckBits>),
}

/// Carries outcomes from workers to the consumer, which reads them when it needs them.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    messages: SegQueue<Message>,
    /// Somebody waits for an outcome. The one worker that clears this flag wakes them.
    watched: AtomicBool,
    arrival: Notify,
    dropped: AtomicBool,
}

impl Inbox {
    pub(super) fn send(&self, lease: LeaseId, outcome: Outcome) {
        let is_dropped = !outcome.finished;
        self.push(Message::Outcome(lease, outcome));
        if is_dropped {
            self.dropped.store(true, Ordering::Release);
            self.arrival.notify_one();
        }
    }

    /// Once this returns, whoever reads the inbox finds `offset` finished. So it never leaves the
    /// push to another worker that is only about to make it.
    #[inline]
    pub(super) fn finish(&self, bits: &Arc<AckBits>, offset: i64) {
        bits.finished.fetch_or(1 << (offset & 63), Ordering::SeqCst);
        if bits.queued.load(Ordering::SeqCst) <= 0 {
            self.push(Message::Bits(Arc::clone(bits)));
            bits.queued.fetch_add(1, Ordering::SeqCst);
        }
    }

    fn push(&self, message: Message) {
        self.messages.push(message);
        // Pairs with the fence in `watch`: either we see the flag, or the watcher sees the message.
        fence(Ordering::SeqCst);
        if self.watched.load(Ordering::Relaxed) && self.watched.swap(false, Ordering::Relaxed) {
            self.arrival.notify_one();
        }
    }

    /// Whether an ack was dropped unfinished, and the consumer has yet to read that.
    #[inline]
    pub(super) fn has_dropped_ack(&self) -> bool {
        self.dropped.load(Ordering::Relaxed)
    }

    /// The outcomes that have come in. They must be read to the end.
    pub(super) fn read(&self) -> impl Iterator<Item = (LeaseId, Outcome)> {
        if self.has_dropped_ack() {
            // Pairs with the store in `send`, so that the dropped ack is among these outcomes.
            self.dropped.swap(false, Ordering::Acquire);
        }
        std::iter::from_fn(|| self.messages.pop()).flat_map(|message| {
            let (one, many) = match message {
                Message::Outcome(lease, outcome) => (Some((lease, outcome)), None),
                Message::Bits(bits) => (None, Some(bits.take())),
            };
            one.into_iter().chain(many.into_iter().flatten())
        })
    }

    /// Makes [`arrival`](Self::arrival) return once there is an unread outcome.
    pub(super) fn watch(&self) {
        self.watched.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if !self.messages.is_empty() {
            self.arrival.notify_one();
        }
    }

    pub(crate) async fn arrival(&self) {
        self.arrival.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::atomic::AtomicI64, thread};

    use super::*;

    fn read(inbox: &Inbox) -> Vec<Range<i64>> {
        inbox.read().map(|(_, outcome)| outcome.offsets).collect()
    }

    #[test]
    fn neighbours_come_back_as_runs_and_each_only_once() {
        let (inbox, bits) = (Inbox::default(), Arc::new(AckBits::around(70, LeaseId(1))));
        [127, 65, 64, 70].into_iter().for_each(|offset| inbox.finish(&bits, offset));
        assert_eq!(read(&inbox), [64..66, 70..71, 127..128]);
        [66, 68].into_iter().for_each(|offset| inbox.finish(&bits, offset));
        assert_eq!(read(&inbox), [66..67, 68..69]);
        (64..128).for_each(|offset| inbox.finish(&bits, offset));
        assert_eq!(read(&inbox), vec![64..128; 1]);
    }

    #[test]
    fn an_ack_that_has_returned_is_read_whatever_other_threads_do() {
        const OFFSETS: i64 = 64 * 2000;
        let inbox = Inbox::default();
        let bits = (0..OFFSETS).step_by(64).map(|at| Arc::new(AckBits::around(at, LeaseId(1))));
        let bits: Vec<_> = bits.collect();
        let returned = [AtomicI64::new(0), AtomicI64::new(0)];
        thread::scope(|scope| {
            for (first, returned) in (0..).zip(&returned) {
                let (inbox, bits) = (&inbox, &bits);
                scope.spawn(move || {
                    for offset in (first..OFFSETS).step_by(2) {
                        inbox.finish(&bits[offset as usize / 64], offset);
                        returned.fetch_add(1, Ordering::SeqCst);
                    }
                });
            }
            let mut seen = 0;
            while seen < OFFSETS {
                let due: i64 = returned.iter().map(|it| it.load(Ordering::SeqCst)).sum();
                seen += read(&inbox).iter().map(|run| run.end - run.start).sum::<i64>();
                assert!(seen >= due, "{due} acks have returned, and only {seen} were read");
            }
            assert_eq!(seen, OFFSETS);
        });
    }
}
