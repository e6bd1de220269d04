//! ottla's key-ordered processor, with a handler that does nothing and with those that take time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ottla_consumer::{Consumer, Order, Processor};
use tokio::sync::Notify;

use crate::job::{SLOW_RATE, Tally, weight};

pub(crate) const CONCURRENCY: usize = 16;

/// What the handlers add up between them.
struct Totals {
    left: AtomicU64,
    sum: AtomicU64,
    finished: Notify,
}

impl Totals {
    /// Leaked, so that a handler need not count references to it.
    fn new(records: u64) -> &'static Self {
        Box::leak(Box::new(Self { left: records.into(), sum: 0.into(), finished: Notify::new() }))
    }

    fn add(&self, amount: u64) {
        self.sum.fetch_add(amount, Relaxed);
        if self.left.fetch_sub(1, Relaxed) == 1 {
            self.finished.notify_one();
        }
    }
}

pub(crate) async fn empty(consumer: Consumer, records: u64, mut tally: Tally) -> Result<()> {
    let totals = Totals::new(records);
    let processor = Processor::new(move |record, _| async move {
        let (key, value) = (record.key().unwrap_or_default(), record.value().unwrap_or_default());
        totals.add(weight(record.partition(), record.offset(), key, value));
        Ok(())
    });
    let report = async {
        totals.finished.notified().await;
        (tally.count, tally.checksum) = (records, totals.sum.load(Relaxed));
        tally.finish();
    };
    Ok(processor.concurrency(CONCURRENCY).order(Order::ByKey).run(consumer, report).await?)
}

/// The handlers make [`SLOW_RATE`] between them.
pub(crate) async fn slow(consumer: Consumer, records: u64, mut tally: Tally) -> Result<()> {
    let totals = Totals::new(records);
    let processor = Processor::new(move |_, _| async move {
        tokio::time::sleep(Duration::from_secs(CONCURRENCY as u64) / SLOW_RATE).await;
        totals.add(0);
        Ok(())
    });
    let report = async {
        totals.finished.notified().await;
        tally.count = records;
        tally.finish();
    };
    Ok(processor.concurrency(CONCURRENCY).order(Order::ByKey).run(consumer, report).await?)
}

/// Each record takes 0 to 5 ms. Prints the handlers' total time, and the time from the start of
/// the first to the end of the last, in nanoseconds.
pub(crate) async fn busy(consumer: Consumer, records: u64) -> Result<()> {
    static FIRST: std::sync::OnceLock<Instant> = std::sync::OnceLock::new();
    let totals = Totals::new(records);
    let processor = Processor::new(move |record, _| async move {
        FIRST.get_or_init(Instant::now);
        let start = Instant::now();
        let work = fastrand::Rng::with_seed(record.offset() as u64).u64(0..=5);
        tokio::time::sleep(Duration::from_millis(work)).await;
        totals.add(start.elapsed().as_nanos() as u64);
        Ok(())
    });
    let report = async {
        totals.finished.notified().await;
        let span = FIRST.get_or_init(Instant::now).elapsed();
        println!("{} {}", totals.sum.load(Relaxed), span.as_nanos());
    };
    Ok(processor.concurrency(CONCURRENCY).order(Order::ByKey).run(consumer, report).await?)
}
