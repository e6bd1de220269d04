//! Readers that are slower than their brokers: little is fetched twice, and memory stays bounded.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use ottla_consumer::{Order, Processor};
use ottla_testkit::Compression;
use tokio::time::sleep;

use super::flow_backlog::*;
use crate::support::{acks::*, processor::*, *};

with_each_batch_size! {
    slow_processor_downloads_a_backlog_once,
    slow_poll_loop_downloads_a_backlog_once,
    pausing_what_poll_returns_stays_within_a_given_bound,
    reader_that_stops_far_away_stays_within_a_given_bound,
}

#[track_caller]
fn assert_downloaded_once(received: u64, log_bytes: usize) {
    let times = received as f64 / log_bytes as f64;
    assert!(times <= 1.1, "{log_bytes} bytes were downloaded {times:.2} times");
}

async fn slow_processor_downloads_a_backlog_once(batch_bytes: usize) {
    let (cluster, filler) = (one_broker(64), Filler::new(4000, batch_bytes));
    let total = filler.fill(&cluster, 0..64, 2_800_000);
    let handled = Arc::new(AtomicUsize::new(0));
    let counter = handled.clone();
    // Sixteen handlers make 700 records a second.
    let processor = Processor::new(move |_, _| {
        counter.fetch_add(1, Relaxed);
        async {
            sleep(23 * MILLISECOND).await;
            Ok(())
        }
    });
    let consumer = member(config_with(&cluster, &[("check.crcs", "false")])).await;
    let running = Running::start(processor.order(Order::Unordered), consumer);

    let mut seconds = 0;
    while handled.load(Relaxed) < total {
        sleep(SECOND).await;
        seconds += 1;
        let prefetched = running.handle.stats().prefetched_bytes;
        // Small batches are decoded, and copied for their acks, 64 KiB at a time.
        assert!(prefetched <= PREFETCH_BOUND + batch_bytes.max(64 << 10), "{prefetched} bytes");
    }
    assert_downloaded_once(running.handle.stats().bytes_received, filler.log_bytes(total));
    assert!(total / seconds >= 650, "handlers waited: {total} records took {seconds} s");
    running.stop().await;
}

async fn slow_poll_loop_downloads_a_backlog_once(batch_bytes: usize) {
    let (cluster, filler) = (one_broker(64), Filler::new(10_000, batch_bytes));
    let total = filler.fill(&cluster, 0..64, 2_800_000);
    let mut consumer = reader(bulk_config(&cluster, &[("max.poll.records", "70")]), 64).await;
    let mut progress = Progress::default();
    while progress.records < total {
        progress.poll(&mut consumer).await;
        sleep(SECOND).await;
    }
    assert_downloaded_once(consumer.stats().bytes_received, filler.log_bytes(total));
    assert!(progress.most_prefetched <= PREFETCH_BOUND + batch_bytes, "{progress:?}");
}

/// Pauses each of 64 partitions as soon as it has had a record, and then reads them to their ends.
/// Returns the most that was prefetched.
async fn pause_each_in_turn(filler: Filler, bytes: usize, settings: &[(&str, &str)]) -> usize {
    let cluster = one_broker(64);
    let total = filler.fill(&cluster, 0..64, bytes);
    let mut consumer = reader(bulk_config(&cluster, settings).max_poll_records(50), 64).await;
    let mut progress = Progress::default();
    while consumer.paused().len() < 64 {
        let numbers = progress.poll(&mut consumer).await;
        consumer.pause(numbers.into_iter().map(partition)).unwrap();
    }
    idle(&mut consumer, 1).await;
    progress.watch(&consumer);
    consumer.resume(consumer.paused()).unwrap();
    progress.reach(total, &mut consumer).await;
    progress.most_prefetched
}

async fn pausing_what_poll_returns_stays_within_a_given_bound(batch_bytes: usize) {
    let filler = Filler::new(10_000, batch_bytes);
    let most = pause_each_in_turn(filler, MB, &[("prefetch.max.bytes", "8000000")]).await;
    assert!(most <= 8 * MB + batch_bytes + 10_000, "{most} bytes");
}

#[tokio::test(start_paused = true)]
async fn pausing_what_poll_returns_counts_what_was_decompressed() {
    let filler = Filler::compressed(100_000, 8 * MB, Compression::Zstd);
    let most = limited(pause_each_in_turn(filler, 8 * MB, &[])).await;
    assert!(most <= PREFETCH_BOUND + 8 * MIB, "{most} bytes");
}

async fn reader_that_stops_far_away_stays_within_a_given_bound(batch_bytes: usize) {
    let cluster = cluster(6, 0);
    let total = Filler::new(10_000, batch_bytes).fill(&cluster, 0..6, 10 * MB);
    cluster.all_links().set_round_trip(50 * MILLISECOND);
    for setting in [("prefetch.max.bytes", "6000000"), ("prefetch.partition.bytes", "1000000")] {
        let mut consumer = reader(bulk_config(&cluster, &[setting]), 6).await;
        let mut progress = Progress::default();
        progress.reach(total / 2, &mut consumer).await;
        sleep(5 * SECOND).await;
        progress.watch(&consumer);
        assert!(progress.most_prefetched <= 6 * MB + batch_bytes, "{setting:?}: {progress:?}");
    }
}
