//! What the tests share.

pub(crate) mod acks;
pub(crate) mod processor;
pub(crate) mod recorder;
pub(crate) mod trace;

use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use ottla_consumer::{Consumer, ConsumerConfig, OffsetReset, TopicPartition};
use ottla_testkit::{Cluster, Record};

pub(crate) const GROUP: &str = "billing";
pub(crate) const TOPIC: &str = "orders";

/// The ways that a group can rebalance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Eager,
    Cooperative,
    NextGen,
}

/// Makes a module of every `async fn NAME(protocol: Protocol)`, with a test for each protocol.
macro_rules! under_protocols {
    ($protocols:tt for $($name:ident),* $(,)?) => {$(
        $crate::support::under_protocols!(mod $name $protocols);
    )*};
    (mod $name:ident { $($test:ident: $protocol:ident),* }) => {
        mod $name {
            use $crate::support::{Protocol, limited};
            $(
                #[tokio::test(start_paused = true)]
                async fn $test() {
                    limited(super::$name(Protocol::$protocol)).await;
                }
            )*
        }
    };
}
pub(crate) use under_protocols;

macro_rules! under_each_protocol {
    ($($names:tt)*) => {
        $crate::support::under_protocols! {
            { eager: Eager, cooperative: Cooperative, next_gen: NextGen } for $($names)*
        }
    };
}
pub(crate) use under_each_protocol;

/// Fails a test that takes more than an hour of the paused clock.
pub(crate) async fn limited<T>(test: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(3600), test).await.expect("the test hung")
}

/// Three brokers, and a topic with `records` in each partition. A record's value is its offset.
pub(crate) fn cluster(partitions: i32, records: i64) -> Cluster {
    let cluster = Cluster::builder().brokers(3).start();
    cluster.create_topic(TOPIC, partitions);
    append(&cluster, records);
    cluster
}

pub(crate) fn append(cluster: &Cluster, records: i64) {
    for partition in cluster.partitions(TOPIC).iter().filter(|_| records > 0) {
        let start = partition.end_offset();
        partition.append((start..start + records).map(|n| n.to_string()).collect::<Vec<_>>());
    }
}

/// A record stamped by the wall clock, which the consumer goes by and the testkit does not.
pub(crate) fn written_now() -> Record {
    written_ago(Duration::ZERO)
}

pub(crate) fn written_yesterday() -> Record {
    written_ago(Duration::from_secs(24 * 3600))
}

fn written_ago(age: Duration) -> Record {
    let time = UNIX_EPOCH.elapsed().unwrap() - age;
    Record::new().with_timestamp(time.as_millis().try_into().unwrap())
}

pub(crate) fn partition(number: i32) -> TopicPartition {
    TopicPartition::new(TOPIC, number)
}

/// A member that starts at the beginning. `name` is its client id and the label of its link.
pub(crate) fn config(cluster: &Cluster, name: &str, protocol: Protocol) -> ConsumerConfig {
    config_without_policy(cluster, name, protocol).auto_offset_reset(OffsetReset::Earliest)
}

pub(crate) fn config_without_policy(
    cluster: &Cluster,
    name: &str,
    protocol: Protocol,
) -> ConsumerConfig {
    let mut config = ConsumerConfig::new(cluster.bootstrap_servers())
        .connector(cluster.link(name).connector())
        .client_id(name)
        .group_id(GROUP)
        .random_seed(name.bytes().fold(0_u64, |seed, byte| seed.rotate_left(8) ^ u64::from(byte)));
    match protocol {
        Protocol::Eager => config.set("partition.assignment.strategy", "range"),
        Protocol::Cooperative => config.set("partition.assignment.strategy", "cooperative-sticky"),
        Protocol::NextGen => config.set("group.protocol", "consumer"),
    }
    .unwrap();
    config
}

pub(crate) async fn member(config: ConsumerConfig) -> Consumer {
    let consumer = Consumer::connect(config).await.unwrap();
    consumer.subscribe([TOPIC]).unwrap();
    consumer
}

/// Offsets by partition number, in the order that they were delivered.
pub(crate) type Seen = BTreeMap<i32, Vec<i64>>;

/// Polls until at least `count` records have come.
pub(crate) async fn read(consumer: &mut Consumer, count: usize) -> Seen {
    let mut seen = Seen::new();
    while seen.values().map(Vec::len).sum::<usize>() < count {
        for record in &consumer.poll().await.unwrap() {
            seen.entry(record.partition()).or_default().push(record.offset());
        }
    }
    seen
}

/// The same offsets in each of `partitions`.
pub(crate) fn each(partitions: i32, offsets: std::ops::Range<i64>) -> Seen {
    (0..partitions).map(|number| (number, offsets.clone().collect())).collect()
}

/// A consumer of the first `partitions` partitions that joins no group.
pub(crate) async fn reader(config: ConsumerConfig, partitions: i32) -> Consumer {
    let consumer = Consumer::connect(config).await.unwrap();
    consumer.assign((0..partitions).map(partition)).unwrap();
    consumer
}

/// An eager member's configuration, with further settings.
pub(crate) fn config_with(cluster: &Cluster, settings: &[(&str, &str)]) -> ConsumerConfig {
    let mut config = config(cluster, "a", Protocol::Eager);
    for (key, value) in settings {
        config.set(key, value).unwrap();
    }
    config
}

/// Polls for `seconds`, in which neither a record nor an error may come.
pub(crate) async fn idle(consumer: &mut Consumer, seconds: u64) {
    let outcome = tokio::time::timeout(Duration::from_secs(seconds), consumer.poll()).await;
    assert!(outcome.is_err(), "expected nothing, got {outcome:?}");
}

/// A configuration in which `auto.offset.reset` was never set.
pub(crate) fn unset_policy(cluster: &Cluster) -> ConsumerConfig {
    config_without_policy(cluster, "a", Protocol::Eager)
}
