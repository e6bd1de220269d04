//! The share consumer and the processor on it, against the testkit on a paused clock.

mod acks;
mod faults;
mod flow;
mod processor;

use std::time::Duration;

use ottla_consumer::{Error, ShareAck, ShareConsumer, ShareConsumerConfig};
use ottla_testkit::{Cluster, ShareDeliveryState};
use tokio::time::timeout;

const GROUP: &str = "workers";
const TOPIC: &str = "orders";
const SECOND: Duration = Duration::from_secs(1);
/// Kafka's default for `share.record.lock.duration.ms`.
const LOCK: Duration = Duration::from_secs(30);

/// Makes a test of every `async fn NAME()` that it lists, on a paused clock and with a time limit.
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        mod paused {$(
            #[tokio::test(start_paused = true)]
            async fn $name() {
                tokio::time::timeout(3600 * $crate::SECOND, super::$name()).await.expect("it hung");
            }
        )*}
    };
}
use tests;

/// Three brokers, a topic with `records` in each partition, and a group that starts at the first.
fn queue(partitions: i32, records: i64) -> Cluster {
    let cluster = from_the_start(Cluster::builder().brokers(3).start());
    cluster.create_topic(TOPIC, partitions);
    append(&cluster, records);
    cluster
}

/// Adds `records` to each partition. A record's value is its offset.
fn append(cluster: &Cluster, records: i64) {
    for partition in cluster.partitions(TOPIC).iter().filter(|_| records > 0) {
        let start = partition.end_offset();
        partition.append((start..start + records).map(|n| n.to_string()).collect::<Vec<_>>());
    }
}

fn from_the_start(cluster: Cluster) -> Cluster {
    cluster.share_group(GROUP).set_config("share.auto.offset.reset", "earliest");
    cluster
}

/// `name` is the member's client id and the label of its link.
fn config(cluster: &Cluster, name: &str) -> ShareConsumerConfig {
    ShareConsumerConfig::new(cluster.bootstrap_servers())
        .connector(cluster.link(name).connector())
        .client_id(name)
        .group_id(GROUP)
        .random_seed(name.bytes().fold(0_u64, |seed, byte| seed.rotate_left(8) ^ u64::from(byte)))
}

async fn member(config: ShareConsumerConfig) -> ShareConsumer {
    let consumer = ShareConsumer::connect(config).await.unwrap();
    consumer.subscribe([TOPIC]).unwrap();
    consumer
}

/// Polls for exactly `N` records.
async fn take<const N: usize>(consumer: &mut ShareConsumer) -> [ShareAck; N] {
    let mut acks = Vec::new();
    while acks.len() < N {
        acks.extend(consumer.poll_at_most(N - acks.len()).await.unwrap().map(|(_, ack)| ack));
    }
    acks.try_into().unwrap()
}

async fn next_error(consumer: &mut ShareConsumer) -> Error {
    consumer.poll().await.unwrap_err()
}

/// Polls for `time`, in which neither a record nor an error may come.
async fn idle(consumer: &mut ShareConsumer, time: Duration) {
    let outcome = timeout(time, consumer.poll()).await;
    assert!(outcome.is_err(), "expected nothing, got {outcome:?}");
}

/// The offset and the fate of every delivery so far, partition by partition.
fn fates(cluster: &Cluster) -> Vec<(i64, ShareDeliveryState)> {
    let group = cluster.share_group(GROUP);
    let partitions = 0..cluster.partitions(TOPIC).len() as i32;
    let deliveries = partitions.flat_map(|partition| group.deliveries(TOPIC, partition));
    deliveries.map(|delivery| (delivery.offset, delivery.state)).collect()
}

fn count(cluster: &Cluster, state: ShareDeliveryState) -> usize {
    fates(cluster).iter().filter(|(_, fate)| *fate == state).count()
}
