//! ottla's processors, with handlers that do nothing and with those that take time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ottla_consumer::{BatchProcessor, Consumer, Order, Processor, Record};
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

    fn add(&self, records: u64, amount: u64) {
        self.sum.fetch_add(amount, Relaxed);
        if self.left.fetch_sub(records, Relaxed) == records {
            self.finished.notify_one();
        }
    }

    fn weigh<'a>(&self, records: impl IntoIterator<Item = Record<'a>>) {
        let (mut count, mut sum) = (0, 0);
        for record in records {
            let (key, value) =
                (record.key().unwrap_or_default(), record.value().unwrap_or_default());
            (count, sum) =
                (count + 1, sum + weight(record.partition(), record.offset(), key, value));
        }
        self.add(count, sum);
    }

    /// Prints the cost once all `records` are added.
    async fn report(&self, records: u64, mut tally: Tally) {
        self.finished.notified().await;
        (tally.count, tally.checksum) = (records, self.sum.load(Relaxed));
        tally.finish();
    }
}

pub(crate) async fn empty(consumer: Consumer, records: u64, tally: Tally) -> Result<()> {
    let totals = Totals::new(records);
    let processor = Processor::new(move |record, _| async move {
        totals.weigh([record.as_record()]);
        Ok(())
    });
    let report = totals.report(records, tally);
    Ok(processor.concurrency(CONCURRENCY).order(Order::ByKey).run(consumer, report).await?)
}

pub(crate) async fn batches(consumer: Consumer, records: u64, tally: Tally) -> Result<()> {
    let totals = Totals::new(records);
    let processor = BatchProcessor::new(move |batch, _| async move {
        totals.weigh(&batch);
        Ok(())
    });
    Ok(processor.run(consumer, totals.report(records, tally)).await?)
}

pub(crate) async fn partitions(consumer: Consumer, records: u64, tally: Tally) -> Result<()> {
    let totals = Totals::new(records);
    let tasks =
        consumer.run_partitions(totals.report(records, tally), move |mut partition| async move {
            while let Some(batch) = partition.next().await {
                totals.weigh(&batch);
                batch.done();
            }
            Ok(())
        });
    Ok(tasks.await?)
}

/// The handlers make [`SLOW_RATE`] between them.
pub(crate) async fn slow(consumer: Consumer, records: u64, tally: Tally) -> Result<()> {
    let totals = Totals::new(records);
    let processor = Processor::new(move |_, _| async move {
        tokio::time::sleep(Duration::from_secs(CONCURRENCY as u64) / SLOW_RATE).await;
        totals.add(1, 0);
        Ok(())
    });
    let report = totals.report(records, tally);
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
        totals.add(1, start.elapsed().as_nanos() as u64);
        Ok(())
    });
    let report = async {
        totals.finished.notified().await;
        let span = FIRST.get_or_init(Instant::now).elapsed();
        println!("{} {}", totals.sum.load(Relaxed), span.as_nanos());
    };
    Ok(processor.concurrency(CONCURRENCY).order(Order::ByKey).run(consumer, report).await?)
}
