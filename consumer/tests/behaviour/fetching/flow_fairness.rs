//! Partitions that do not move: the others flow, and their own lag stays true.

use std::{
    collections::BTreeSet,
    future::pending,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use ottla_consumer::{Consumer, Error, Processor};
use ottla_testkit::Cluster;
use tokio::time::{sleep, timeout};

use super::flow_backlog::*;
use crate::support::{acks::*, processor::*, *};

with_each_batch_size! {
    two_free_handlers_serve_the_rest_while_14_partitions_are_stuck,
    one_free_handler_serves_the_rest_while_60_partitions_are_stuck,
    partitions_that_ack_nothing_leave_a_share_of_small_bounds,
    lag_of_a_paused_partition_follows_its_log,
    lag_of_a_held_partition_follows_its_log,
    lag_follows_the_log_while_nobody_polls,
    open_transaction_shuts_out_no_other_partition,
    many_open_transactions_shut_out_no_other_partition,
    open_transaction_shuts_out_no_other_partition_from_small_fetches,
}

/// The first `stuck` partitions have more behind a key that never finishes than all bounds hold.
/// They get their records one after another, so each takes what it can. Four healthy ones come last.
async fn assert_the_rest_flow(stuck: i32, handlers: usize, batch_bytes: usize) {
    let (cluster, filler) = (one_broker(stuck + 4), Filler::new(2000, batch_bytes));
    let (handled, named) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(BTreeSet::new())));
    let (counter, names) = (handled.clone(), named.clone());
    let processor = Processor::new(move |record, _| {
        let counter = counter.clone();
        async move {
            if record.partition() < stuck {
                pending::<()>().await;
            }
            counter.fetch_add(1, Relaxed);
            Ok(())
        }
    });
    let processor = processor.concurrency(handlers).on_error(move |error| {
        let Error::Stalled { partition, offset: 0, .. } = error else { return Err(error) };
        names.lock().unwrap().insert(partition.partition());
        Ok(())
    });
    let consumer = member(config_with(&cluster, &[("check.crcs", "false")])).await;
    let running = Running::start(processor, consumer);
    for number in 0..stuck {
        filler.fill(&cluster, number..number + 1, 150 * MB / stuck as usize);
        sleep(2 * SECOND).await;
    }

    let healthy = filler.fill(&cluster, stuck..stuck + 4, 2 * MB);
    let _ = timeout(30 * SECOND, step_until(|| handled.load(Relaxed) == healthy)).await;
    assert_eq!(handled.load(Relaxed), healthy);
    let stats = running.handle.stats();
    assert!(stats.prefetched_bytes <= PREFETCH_BOUND + batch_bytes, "{}", stats.prefetched_bytes);
    assert!(stats.unacked_records <= 10_000, "{}", stats.unacked_records);

    sleep(70 * SECOND).await;
    assert_eq!(*named.lock().unwrap(), (0..stuck).collect());
    let meanwhile = running.handle.stats().bytes_received - stats.bytes_received;
    assert!(meanwhile < 2 * MB as u64, "{meanwhile} bytes were fetched while nothing moved");
    running.cancel().await;
}

async fn two_free_handlers_serve_the_rest_while_14_partitions_are_stuck(batch_bytes: usize) {
    assert_the_rest_flow(14, 16, batch_bytes).await;
}

async fn one_free_handler_serves_the_rest_while_60_partitions_are_stuck(batch_bytes: usize) {
    assert_the_rest_flow(60, 61, batch_bytes).await;
}

async fn partitions_that_ack_nothing_leave_a_share_of_small_bounds(batch_bytes: usize) {
    let (cluster, filler) = (one_broker(32), Filler::new(2000, batch_bytes));
    let settings = [("max.unacked.records", "100"), ("prefetch.max.bytes", "4000000")];
    let mut consumer = reader(bulk_config(&cluster, &settings), 32).await;
    // One at a time, so that each takes all that it may before the next has a record.
    let mut stuck = Vec::new();
    for number in 0..31 {
        filler.fill(&cluster, number..number + 1, MB);
        while let Ok(records) = timeout(SECOND, consumer.poll_tracked()).await {
            stuck.extend(records.unwrap());
        }
    }
    assert!(stuck.len() <= 100, "{}", stuck.len());

    let (healthy, mut handled) = (filler.fill(&cluster, 31..32, 2 * MB), 0);
    while handled < healthy {
        let records = timeout(5 * SECOND, consumer.poll_tracked()).await;
        for (record, ack) in records.unwrap_or_else(|_| panic!("stuck after {handled}")).unwrap() {
            if record.partition() == 31 {
                handled += 1;
                ack.done();
            } else {
                stuck.push((record, ack));
            }
        }
        assert!(consumer.stats().unacked_records <= 100);
    }
}

/// Appends 200,000 records to partition 0, which is not being read.
async fn assert_lag_follows(cluster: &Cluster, consumer: &Consumer, batch_bytes: usize) {
    let filler = Filler::new(100, batch_bytes);
    for _ in 0..2 {
        filler.fill(cluster, 0..1, 10 * MB);
        sleep(10 * SECOND).await;
        let stats = &consumer.stats().partitions[&partition(0)];
        let behind = cluster.partition(TOPIC, 0).end_offset() - stats.position.unwrap();
        assert_eq!(stats.lag(), Some(behind as u64));
    }
}

async fn lag_of_a_paused_partition_follows_its_log(batch_bytes: usize) {
    let cluster = cluster(2, 1000);
    let mut consumer = reader(bulk_config(&cluster, &[]), 2).await;
    read(&mut consumer, 2000).await;
    consumer.pause([partition(0)]).unwrap();
    idle(&mut consumer, 1).await;
    assert_lag_follows(&cluster, &consumer, batch_bytes).await;
    assert!(consumer.stats().bytes_received < MB as u64, "a paused partition is not downloaded");
}

async fn lag_of_a_held_partition_follows_its_log(batch_bytes: usize) {
    let cluster = cluster(1, 1000);
    let mut consumer = reader(bulk_config(&cluster, &[("max.unacked.records", "100")]), 1).await;
    let _unfinished = track_all(&mut consumer).await;
    assert_lag_follows(&cluster, &consumer, batch_bytes).await;
}

async fn lag_follows_the_log_while_nobody_polls(batch_bytes: usize) {
    let cluster = cluster(1, 1000);
    let mut consumer = reader(bulk_config(&cluster, &[("prefetch.max.bytes", "2000000")]), 1).await;
    read(&mut consumer, 1).await;
    assert_lag_follows(&cluster, &consumer, batch_bytes).await;
}

#[tokio::test(start_paused = true)]
async fn lag_of_a_paused_partition_ends_at_an_open_transaction() {
    let cluster = cluster(1, 10);
    let mut consumer = reader(bulk_config(&cluster, &[]), 1).await;
    limited(read(&mut consumer, 10)).await;
    consumer.pause([partition(0)]).unwrap();
    idle(&mut consumer, 1).await;
    append(&cluster, 5);
    cluster.transactional_producer().append(&cluster.partition(TOPIC, 0), ["undecided"]);
    idle(&mut consumer, 10).await;
    assert_eq!(consumer.stats().total_lag(), 5);
}

/// The broker takes a partition's whole limit out of the response whenever its log goes on, even
/// if an open transaction hides all of it. The first `open` partitions have one, and three do not.
async fn assert_none_is_shut_out(open: i32, settings: &[(&str, &str)], batch_bytes: usize) {
    let cluster = Cluster::builder().charge_fetch_limits_in_advance().start();
    cluster.create_topic(TOPIC, open + 3);
    let producer = cluster.transactional_producer();
    for number in 0..open {
        producer.append(&cluster.partition(TOPIC, number), ["undecided"]);
    }
    let mut consumer = reader(bulk_config(&cluster, settings), open + 3).await;
    let (filler, mut progress) = (Filler::new(10_000, batch_bytes), Progress::default());

    // A backlog from the start, and another after a quiet time.
    for round in 1..=2 {
        let total = progress.records + filler.fill(&cluster, open..open + 3, 3 * MB);
        let _ = timeout(10 * SECOND, progress.reach(total, &mut consumer)).await;
        assert_eq!(progress.records, total, "in round {round}");
        let requests = cluster.total_requests();
        idle(&mut consumer, 10).await;
        assert!(cluster.total_requests() - requests < 100, "waiting is not a busy loop");
    }
    producer.commit();
    let total = progress.records + open as usize;
    timeout(10 * SECOND, progress.reach(total, &mut consumer)).await.unwrap();
}

async fn open_transaction_shuts_out_no_other_partition(batch_bytes: usize) {
    assert_none_is_shut_out(1, &[], batch_bytes).await;
}

async fn many_open_transactions_shut_out_no_other_partition(batch_bytes: usize) {
    assert_none_is_shut_out(60, &[], batch_bytes).await;
}

async fn open_transaction_shuts_out_no_other_partition_from_small_fetches(batch_bytes: usize) {
    let settings = [("fetch.max.bytes", "1000000"), ("max.partition.fetch.bytes", "1000000")];
    assert_none_is_shut_out(1, &settings, batch_bytes).await;
}

#[tokio::test(start_paused = true)]
async fn broker_with_large_responses_does_not_shut_out_one_with_small_ones() {
    const MANY: i32 = 300;
    let (cluster, filler) = (Cluster::builder().brokers(2).start(), Filler::new(10_000, 100_000));
    cluster.create_topic(TOPIC, MANY + 1);
    (0..=MANY).for_each(|it| cluster.partition(TOPIC, it).move_leader(i32::from(it == MANY)));
    let backlog = filler.fill(&cluster, 0..MANY, MB / 2);
    let settings = [("check.crcs", "false"), ("max.poll.records", "100")];
    let (mut consumer, mut seen) = (reader(config_with(&cluster, &settings), MANY + 1).await, 0);
    let mut read_for_a_moment = async || {
        sleep(SECOND / 10).await;
        let records = limited(consumer.poll()).await.unwrap();
        seen += records.len();
        (seen, records.iter().any(|record| record.partition() == MANY))
    };
    while read_for_a_moment().await.0 < backlog / 5 {}
    cluster.partition(TOPIC, MANY).append(["late"]);
    while let (seen, false) = read_for_a_moment().await {
        assert!(seen < backlog * 2 / 3, "the other broker waits for the end of the backlog");
    }
}
