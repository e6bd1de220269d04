//! Links that are long or narrow. Reading takes no time on the paused clock, so the link is all
//! that limits a rate here.

use std::time::Duration;

use ottla_consumer::Consumer;
use ottla_testkit::protocol::messages::FetchRequest;
use tokio::time::{Instant, sleep};

use super::flow_backlog::*;
use crate::support::{acks::*, *};

/// In bytes a second.
const NARROW: u64 = 450_000;

with_each_batch_size! {
    one_distant_partition_moves_twice_what_other_clients_ask_for,
    four_distant_partitions_move_more_than_other_clients_ask_for,
    twelve_distant_partitions_move_more_than_other_clients_ask_for,
    narrow_link_is_filled_with_records,
    link_that_narrows_under_a_large_window_is_still_filled,
}

/// Other clients ask for 1 MiB of each partition in a round trip. Measures the last two thirds of
/// a backlog against `factor` times that.
async fn assert_outruns_others(partitions: i32, factor: f64, batch_bytes: usize) {
    let (cluster, filler) = (one_broker(partitions), Filler::new(10_000, batch_bytes));
    let total = filler.fill(&cluster, 0..partitions, (48 * MB / partitions as usize).max(12 * MB));
    for round_trip in [2, 20, 50].map(Duration::from_millis) {
        cluster.all_links().set_round_trip(round_trip);
        let mut consumer = reader(bulk_config(&cluster, &[]), partitions).await;
        let mut progress = Progress::default();
        progress.reach(total / 3, &mut consumer).await;
        let (start, left) = (Instant::now(), total - progress.records);
        progress.reach(total, &mut consumer).await;

        let round_trips = start.elapsed().div_duration_f64(round_trip);
        let mebibytes = filler.log_bytes(left) as f64 / MIB as f64 / round_trips;
        let wanted = factor * f64::from(partitions);
        assert!(mebibytes >= wanted, "{mebibytes:.1} MiB in {round_trip:?}, and not {wanted}");
        assert!(progress.most_prefetched <= PREFETCH_BOUND + batch_bytes, "{progress:?}");
    }
}

async fn one_distant_partition_moves_twice_what_other_clients_ask_for(batch_bytes: usize) {
    assert_outruns_others(1, 2.0, batch_bytes).await;
}

async fn four_distant_partitions_move_more_than_other_clients_ask_for(batch_bytes: usize) {
    assert_outruns_others(4, 1.1, batch_bytes).await;
}

async fn twelve_distant_partitions_move_more_than_other_clients_ask_for(batch_bytes: usize) {
    assert_outruns_others(12, 1.1, batch_bytes).await;
}

/// The share of a narrow link that `bytes` are, in the time since `start`.
fn share_of_the_link(bytes: usize, start: Instant) -> f64 {
    bytes as f64 / start.elapsed().as_secs_f64() / NARROW as f64
}

async fn narrow_link_is_filled_with_records(batch_bytes: usize) {
    let (cluster, filler) = (one_broker(64), Filler::new(10_000, batch_bytes));
    filler.fill(&cluster, 0..64, 2 * MB);
    cluster.all_links().set_round_trip(20 * MILLISECOND);
    cluster.all_links().set_bandwidth(NARROW);
    let mut consumer = reader(bulk_config(&cluster, &[]), 64).await;

    let (start, mut progress) = (Instant::now(), Progress::default());
    while start.elapsed() < 90 * SECOND {
        let asked = Instant::now();
        progress.poll(&mut consumer).await;
        assert!(asked.elapsed() < 30 * SECOND, "no record for {:?}", asked.elapsed());
    }
    let share = share_of_the_link(filler.log_bytes(progress.records), start);
    assert!(share >= 0.8, "{share:.2} of the link became records");
    assert_eq!(consumer.stats().faults, 0);
}

async fn link_that_narrows_under_a_large_window_is_still_filled(batch_bytes: usize) {
    let (cluster, filler) = (one_broker(32), Filler::new(10_000, batch_bytes));
    let total = filler.fill(&cluster, 0..32, 4 * MB);
    cluster.all_links().set_round_trip(50 * MILLISECOND);
    let mut consumer = reader(bulk_config(&cluster, &[]), 32).await;
    let mut progress = Progress::default();
    progress.reach(total / 2, &mut consumer).await;

    cluster.all_links().set_bandwidth(NARROW);
    let (start, left) = (Instant::now(), total - progress.records);
    progress.reach(total, &mut consumer).await;
    let share = share_of_the_link(filler.log_bytes(left), start);
    assert!(share >= 0.8, "{share:.2} of the link became records");
    assert_eq!(consumer.stats().faults, 0);
}

/// A reader of one record that needs 20 s on the link, which is four times its request timeout.
async fn reader_of_a_slow_record(cluster: &ottla_testkit::Cluster) -> Consumer {
    Filler::new(9 * MB, 0).fill(cluster, 0..1, 1);
    cluster.all_links().set_bandwidth(NARROW);
    reader(bulk_config(cluster, &[("request.timeout.ms", "5000")]), 1).await
}

#[tokio::test(start_paused = true)]
async fn response_that_keeps_arriving_does_not_time_out() {
    let cluster = one_broker(1);
    let mut consumer = reader_of_a_slow_record(&cluster).await;
    assert_eq!(limited(read(&mut consumer, 1)).await, each(1, 0..1));
    assert_eq!(consumer.stats().faults, 0);
}

#[tokio::test(start_paused = true)]
async fn response_that_stops_arriving_times_out() {
    let cluster = one_broker(1);
    let mut consumer = reader_of_a_slow_record(&cluster).await;
    idle(&mut consumer, 12).await;
    assert_eq!(consumer.stats().faults, 0);
    cluster.all_links().silence();
    idle(&mut consumer, 7).await;
    assert!(consumer.stats().faults > 0);
    cluster.all_links().restore();
    assert_eq!(limited(read(&mut consumer, 1)).await, each(1, 0..1));
}

#[tokio::test(start_paused = true)]
async fn fetch_after_a_timeout_asks_for_less() {
    limited(async {
        let cluster = one_broker(16);
        let total = Filler::new(10_000, 0).fill(&cluster, 0..16, 6 * MB);
        cluster.all_links().set_round_trip(50 * MILLISECOND);
        let mut consumer = reader(bulk_config(&cluster, &[]), 16).await;
        let mut progress = Progress::default();
        progress.reach(total / 4, &mut consumer).await;

        let mut lost = cluster.on::<FetchRequest>().never_answer();
        let reading = progress.reach(total, &mut consumer);
        let sizes = async {
            let before = lost.fired().await.max_bytes;
            sleep(20 * SECOND).await;
            (before, cluster.on::<FetchRequest>().observe().fired().await.max_bytes)
        };
        let ((), (before, after)) = tokio::join!(reading, sizes);
        assert!(after < before, "{before} bytes, and then {after}");
    })
    .await;
}
