//! Faults and followers, as an application sees them that always has other records to work on.

use std::time::Duration;

use ottla_consumer::{Consumer, Error, ErrorCode};
use ottla_testkit::{Cluster, protocol::messages::FetchRequest};
use tokio::time::{Instant, sleep};

use crate::support::*;

const RECORD: usize = 100_000;
const ONE_AT_A_TIME: (&str, &str) = ("max.poll.records", "1");

fn backlog(cluster: &Cluster, number: i32, records: usize) {
    (0..records).for_each(|_| _ = cluster.partition(TOPIC, number).append([vec![0_u8; RECORD]]));
}

/// Partition 0 has a backlog on broker 0, and partition 1 is on broker 1.
async fn two_leaders() -> (Cluster, Consumer) {
    let cluster = cluster(2, 0);
    (0..2).for_each(|number| cluster.partition(TOPIC, number).move_leader(number));
    backlog(&cluster, 0, 100);
    let consumer = reader(config_with(&cluster, &[ONE_AT_A_TIME]), 2).await;
    (cluster, consumer)
}

#[tokio::test(start_paused = true)]
async fn pausing_now_and_then_does_not_hide_a_fault() {
    for is_partitions in [false, true] {
        let (cluster, mut consumer) = two_leaders().await;
        let fetches = cluster.on::<FetchRequest>().broker(1).always();
        match is_partitions {
            true => drop(fetches.fail(ErrorCode::KAFKA_STORAGE_ERROR)),
            false => drop(fetches.disconnect()),
        }
        let start = Instant::now();
        while limited(consumer.poll()).await.is_ok() {
            assert!(start.elapsed() < Duration::from_secs(80), "{is_partitions}");
            consumer.pause(consumer.assignment()).unwrap();
            sleep(Duration::from_secs(3)).await;
            consumer.resume(consumer.assignment()).unwrap();
            sleep(Duration::from_secs(1)).await;
        }
        assert!(start.elapsed() >= Duration::from_secs(60));
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_prefetch_to_drain_does_not_hide_a_fault() {
    let (cluster, mut consumer) = two_leaders().await;
    cluster.on::<FetchRequest>().broker(1).always().disconnect();
    let start = Instant::now();
    let error = loop {
        assert!(start.elapsed() < Duration::from_secs(1000));
        match limited(consumer.poll()).await {
            Ok(_) => sleep(Duration::from_secs(30)).await,
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::Connection { .. }), "{error}");
}

#[tokio::test(start_paused = true)]
async fn partition_is_not_sent_back_to_its_leader_before_the_follower_gives_it_a_turn() {
    let cluster = Cluster::builder().racks(["a", "b", "c"]).start();
    cluster.create_topic(TOPIC, 4);
    for (number, leader) in [(0, 2), (1, 2), (2, 2), (3, 0)] {
        cluster.partition(TOPIC, number).move_leader(leader);
        backlog(&cluster, number, 100);
    }
    let config = config_with(&cluster, &[ONE_AT_A_TIME, ("metadata.max.age.ms", "5000")]);
    let mut consumer = reader(config.client_rack("c"), 4).await;
    let mut counts = [0; 4];
    for _ in 0..200 {
        counts[limited(consumer.recv()).await.unwrap().partition() as usize] += 1;
        sleep(Duration::from_secs(2)).await;
    }
    assert!(counts.iter().all(|count| *count >= 20), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn records_and_errors_take_turns() {
    let cluster = cluster(101, 0);
    (0..101).for_each(|number| cluster.partition(TOPIC, number).move_leader(number.min(1)));
    cluster.on::<FetchRequest>().broker(1).always().fail(ErrorCode::KAFKA_STORAGE_ERROR);
    let mut consumer = reader(config_with(&cluster, &[ONE_AT_A_TIME]), 101).await;
    limited(consumer.poll()).await.unwrap_err();
    sleep(Duration::from_secs(2)).await;
    consumer.poll().await.unwrap_err();

    cluster.partition(TOPIC, 0).append(["one", "two", "three"]);
    sleep(Duration::from_secs(2)).await;
    let mut outcomes = Vec::new();
    for _ in 0..8 {
        outcomes.push(limited(consumer.poll()).await.is_ok());
    }
    assert_eq!(outcomes, [true, false, true, false, true, false, false, false]);
}
