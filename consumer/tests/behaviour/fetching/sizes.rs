//! How much a fetch asks for.

use std::time::Duration;

use ottla_consumer::Consumer;
use ottla_testkit::{Cluster, protocol::messages::FetchRequest};

use crate::support::*;

const MIB: i32 = 1 << 20;

/// A reader of one broker, where each of the first 16 partitions has `records` of 250 kB.
async fn backlog(partitions: i32, records: usize) -> (Cluster, Consumer) {
    let cluster = Cluster::new();
    cluster.create_topic(TOPIC, partitions);
    for number in (0..16).flat_map(|number| [number].repeat(records)) {
        cluster.partition(TOPIC, number).append([vec![0_u8; 250_000]]);
    }
    let consumer = reader(config_with(&cluster, &[("check.crcs", "false")]), partitions).await;
    (cluster, consumer)
}

/// Reads until `count` more fetches have reached the broker, and gives the size of the last.
async fn size_after(count: usize, cluster: &Cluster, consumer: &mut Consumer) -> i32 {
    let mut fetches = cluster.on::<FetchRequest>().times(count).observe();
    while fetches.count() < count {
        drop(consumer.poll().await.unwrap());
    }
    for _ in 1..count {
        fetches.fired().await;
    }
    fetches.fired().await.max_bytes
}

#[tokio::test(start_paused = true)]
async fn responses_are_large_only_while_the_application_waits_for_them() {
    limited(async {
        let (cluster, mut consumer) = backlog(16, 64).await;
        assert_eq!(size_after(4, &cluster, &mut consumer).await, 2 * MIB);

        let mut far = cluster.on::<FetchRequest>().always().delay_reply(Duration::from_millis(20));
        for seen in 0.. {
            while far.count() <= seen {
                drop(consumer.poll().await.unwrap());
            }
            if far.fired().await.max_bytes > 2 * MIB {
                break;
            }
            assert!(seen < 20, "the responses stay small");
        }
        far.remove();
        assert_eq!(size_after(18, &cluster, &mut consumer).await, 2 * MIB);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_producer_does_not_make_responses_larger() {
    limited(async {
        let (cluster, mut consumer) = backlog(16, 0).await;
        for _ in 0..5 {
            idle(&mut consumer, 1).await;
            append(&cluster, 1);
            read(&mut consumer, 16).await;
        }
        assert_eq!(cluster.on::<FetchRequest>().observe().fired().await.max_bytes, 2 * MIB);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn many_partitions_get_large_responses_from_the_start() {
    limited(async {
        let (cluster, mut consumer) = backlog(300, 1).await;
        assert_eq!(size_after(1, &cluster, &mut consumer).await, 16 * MIB);
    })
    .await;
}
