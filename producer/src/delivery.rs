//! How a record's outcome reaches the application.
//!
//! The records of a batch share one [`Receipt`], and a [`Delivery`] is an index into it. So a
//! record costs no allocation and no channel of its own.

use std::{
    fmt,
    future::poll_fn,
    ops::Range,
    pin::Pin,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
};

use crate::Error;

/// Where a record is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "RecordMetadata")]
pub struct Written {
    partition: i32,
    offset: Option<i64>,
    timestamp: i64,
}

impl Written {
    /// The record's partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The record's offset, unless the broker did not say, as under [`Acks::None`](crate::Acks).
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// The record's timestamp, which is the broker's if the topic has `LogAppendTime`.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }
}

/// A record on its way. Await it to learn where it was written, or why it was not.
///
/// Dropping it cancels nothing: a failure then comes out of [`flush`](crate::Producer::flush) or
/// [`close`](crate::Producer::close). Awaiting it by reference is cancel-safe.
#[doc(alias = "DeliveryFuture")]
pub struct Delivery {
    receipt: Arc<Receipt>,
    index: u32,
    timestamp: i64,
    waker: WakerSlot,
    /// Its failure has been returned, and counted as seen.
    reported: bool,
}

impl Delivery {
    #[inline]
    pub(crate) fn new(receipt: &Arc<Receipt>, index: u32, timestamp: i64) -> Self {
        Self { receipt: Arc::clone(receipt), index, timestamp, waker: None, reported: false }
    }
}

impl Future for Delivery {
    type Output = Result<Written, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let part = loop {
            match ready!(this.receipt.poll_ending(&mut this.waker, cx)) {
                Ending::Parts(parts) => {
                    break &parts[parts.partition_point(|part| part.records.end <= this.index)];
                }
                Ending::Moved(receipt, index) => {
                    (this.index, this.waker, this.receipt) = (*index, None, Arc::clone(receipt));
                }
            }
        };
        Poll::Ready(match &part.outcome {
            Ok(stored) => Ok(Written {
                partition: stored.partition,
                offset: (stored.base_offset)
                    .map(|base| base.saturating_add((this.index - part.records.start).into())),
                timestamp: stored.append_time.unwrap_or(this.timestamp),
            }),
            Err(error) => {
                if !std::mem::replace(&mut this.reported, true) {
                    this.receipt.failures_seen.fetch_add(1, Relaxed);
                }
                Err(error.clone())
            }
        })
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").finish_non_exhaustive()
    }
}

/// Where a batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) partition: i32,
    pub(crate) base_offset: Option<i64>,
    pub(crate) append_time: Option<i64>,
}

pub(crate) type Outcome = Result<Stored, Error>;

/// The outcome of a batch, or of a piece that was split from it.
struct Part {
    records: Range<u32>,
    outcome: Outcome,
}

enum Ending {
    /// In order, and covering every record.
    Parts(Vec<Part>),
    /// A record that waited for its topic's metadata is now at this index of a batch.
    Moved(Arc<Receipt>, u32),
}

/// Where a waiter's waker is in a receipt, so that polling again replaces it.
type WakerSlot = Option<u32>;

/// What becomes of the records of one batch.
#[derive(Default)]
pub(crate) struct Receipt {
    ending: OnceLock<Ending>,
    /// `ending` is set under this lock, so no waker is added too late.
    pending: Mutex<Pending>,
    failures_seen: AtomicU32,
}

#[derive(Default)]
struct Pending {
    wakers: Vec<Waker>,
    parts: Vec<Part>,
    settled: u32,
}

impl Receipt {
    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn poll_ending(&self, slot: &mut WakerSlot, cx: &Context<'_>) -> Poll<&Ending> {
        match self.ending.get() {
            Some(ending) => Poll::Ready(ending),
            None => self.register(slot, cx.waker()),
        }
    }

    fn register(&self, slot: &mut WakerSlot, waker: &Waker) -> Poll<&Ending> {
        let mut pending = self.lock();
        if let Some(ending) = self.ending.get() {
            return Poll::Ready(ending);
        }
        match slot.and_then(|slot| pending.wakers.get_mut(slot as usize)) {
            Some(known) => known.clone_from(waker),
            None => {
                *slot = Some(pending.wakers.len() as u32);
                pending.wakers.push(waker.clone());
            }
        }
        Poll::Pending
    }

    fn end(&self, pending: &mut Pending, ending: Ending, wakers: &mut Vec<Waker>) {
        self.ending.get_or_init(|| ending);
        wakers.extend(std::mem::take(&mut pending.wakers));
    }

    /// Waits until every record has an outcome. That does not count as seeing a failure.
    pub(crate) async fn settled(mut self: Arc<Self>) {
        loop {
            let mut slot = None;
            match poll_fn(|cx| self.poll_ending(&mut slot, cx)).await {
                Ending::Parts(_) => return,
                Ending::Moved(receipt, _) => self = Arc::clone(receipt),
            }
        }
    }

    /// The one record of this receipt has joined a batch, where `delivery` stands for it.
    pub(crate) fn forward(&self, delivery: Delivery, wakers: &mut Vec<Waker>) {
        self.end(&mut self.lock(), Ending::Moved(delivery.receipt, delivery.index), wakers);
    }

    /// Each error, with the number of records that it is for.
    pub(crate) fn failures(&self) -> impl Iterator<Item = (&Error, u32)> {
        let parts = match self.ending.get() {
            Some(Ending::Parts(parts)) => &parts[..],
            _ => &[],
        };
        parts
            .iter()
            .filter_map(|part| Some((part.outcome.as_ref().err()?, part.records.len() as u32)))
    }

    /// How many records have failed without their delivery having said so.
    pub(crate) fn unseen_failures(&self) -> u32 {
        self.failures().map(|(_, count)| count).sum::<u32>() - self.failures_seen.load(Relaxed)
    }
}

/// The duty to give an outcome to some of a receipt's records.
pub(crate) struct Promise {
    receipt: Arc<Receipt>,
    records: Range<u32>,
    /// How many records the receipt has in all.
    total: u32,
}

impl Promise {
    pub(crate) fn new(receipt: Arc<Receipt>, total: u32) -> Self {
        Self { receipt, records: 0..total, total }
    }

    pub(crate) fn receipt(&self) -> &Arc<Receipt> {
        &self.receipt
    }

    pub(crate) fn count(&self) -> u32 {
        self.records.len() as u32
    }

    #[cfg(test)]
    pub(crate) fn records(&self) -> Range<u32> {
        self.records.clone()
    }

    /// Takes the first `count` records into a promise of their own.
    pub(crate) fn split_to(&mut self, count: u32) -> Self {
        let records = self.records.start..self.records.start + count;
        self.records.start = records.end;
        Self { receipt: Arc::clone(&self.receipt), records, total: self.total }
    }

    /// Gives the outcome. If that was the last one missing, adds those who wait to `wakers`, and
    /// returns the receipt.
    pub(crate) fn keep(self, outcome: Outcome, wakers: &mut Vec<Waker>) -> Option<Arc<Receipt>> {
        let mut pending = self.receipt.lock();
        pending.settled += self.count();
        pending.parts.reserve_exact(1);
        pending.parts.push(Part { records: self.records, outcome });
        if pending.settled < self.total {
            return None;
        }
        let mut parts = std::mem::take(&mut pending.parts);
        parts.sort_by_key(|part| part.records.start);
        self.receipt.end(&mut pending, Ending::Parts(parts), wakers);
        drop(pending);
        Some(self.receipt)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn poll(delivery: &mut Delivery) -> Poll<Result<Written, Error>> {
        Pin::new(delivery).poll(&mut Context::from_waker(Waker::noop()))
    }

    fn at(base_offset: i64) -> Outcome {
        Ok(Stored { partition: 3, base_offset: Some(base_offset), append_time: None })
    }

    #[test]
    fn each_record_of_a_split_batch_gets_the_outcome_of_its_piece() {
        let receipt = Arc::<Receipt>::default();
        let mut deliveries: Vec<_> =
            (0..5).map(|index| Delivery::new(&receipt, index, 9)).collect();
        let mut last = Promise::new(receipt, 5);
        let (first, middle) = (last.split_to(2), last.split_to(1));
        assert!(middle.keep(Err(Error::Closed), &mut Vec::new()).is_none());
        assert!(first.keep(at(10), &mut Vec::new()).is_none());
        let receipt = last.keep(at(20), &mut Vec::new()).unwrap();
        assert_eq!(receipt.unseen_failures(), 1);

        for _ in 0..2 {
            let offsets: Vec<_> = (deliveries.iter_mut())
                .map(|delivery| poll(delivery).map(|outcome| outcome.ok()?.offset()))
                .collect();
            assert_eq!(offsets, [Some(10), Some(11), None, Some(20), Some(21)].map(Poll::Ready));
            assert_eq!(receipt.unseen_failures(), 0);
        }
    }

    #[test]
    fn a_delivery_follows_its_record_into_a_batch_and_keeps_one_waker() {
        let (own, batch) = (Arc::<Receipt>::default(), Arc::<Receipt>::default());
        let (mut delivery, mut wakers) = (Delivery::new(&own, 0, 9), Vec::new());
        assert!(poll(&mut delivery).is_pending() && poll(&mut delivery).is_pending());
        own.forward(Delivery::new(&batch, 4, 9), &mut wakers);
        assert!(poll(&mut delivery).is_pending());
        Promise::new(batch, 5).keep(at(100), &mut wakers);
        assert_eq!(wakers.len(), 2);
        let written = Written { partition: 3, offset: Some(104), timestamp: 9 };
        assert_eq!(poll(&mut delivery).map(Result::unwrap), Poll::Ready(written));
    }
}
