//! What the tests share.

use std::{ops::Range, time::Duration};

use ottla_producer::{Delivery, Error, Message, Producer, ProducerConfig, Written};
use ottla_testkit::Cluster;

pub(crate) const TOPIC: &str = "orders";

/// Makes a test of every `async fn NAME()` that it lists, which fails after an hour of the paused clock.
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        mod run {$(
            #[tokio::test(start_paused = true)]
            async fn $name() {
                let limit = std::time::Duration::from_secs(3600);
                tokio::time::timeout(limit, super::$name()).await.expect("the test hung");
            }
        )*}
    };
}
pub(crate) use tests;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Three brokers, and an empty topic.
pub(crate) fn cluster(partitions: i32) -> Cluster {
    let cluster = Cluster::builder().brokers(3).start();
    cluster.create_topic(TOPIC, partitions);
    cluster
}

pub(crate) fn config(cluster: &Cluster) -> ProducerConfig {
    ProducerConfig::new(cluster.bootstrap_servers()).connector(cluster.connector()).random_seed(1)
}

/// A producer that already knows the topic.
pub(crate) async fn connect(config: ProducerConfig) -> Producer {
    let producer = Producer::connect(config).await.unwrap();
    producer.partition_count(TOPIC).await.unwrap();
    producer
}

pub(crate) fn numbered(partition: i32, number: i64) -> Message<'static> {
    Message::to(TOPIC).partition(partition).value(number.to_string())
}

pub(crate) async fn write(producer: &Producer, message: Message<'_>) -> Result<Written, Error> {
    producer.send(message).await?.await
}

pub(crate) async fn send(
    producer: &Producer,
    partition: i32,
    numbers: Range<i64>,
) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    for number in numbers {
        deliveries.push(producer.send(numbered(partition, number)).await.unwrap());
    }
    deliveries
}

pub(crate) async fn outcomes(deliveries: Vec<Delivery>) -> Vec<Result<i64, Error>> {
    let mut outcomes = Vec::new();
    for delivery in deliveries {
        outcomes.push(delivery.await.map(|written| written.offset().unwrap_or(-1)));
    }
    outcomes
}

pub(crate) async fn offsets(deliveries: Vec<Delivery>) -> Vec<i64> {
    outcomes(deliveries).await.into_iter().map(Result::unwrap).collect()
}

/// The numbers that a `read_committed` consumer would find in a partition.
pub(crate) fn numbers(cluster: &Cluster, partition: i32) -> Vec<i64> {
    let records = cluster.partition(TOPIC, partition).records();
    let number = |value: &[u8]| str::from_utf8(value).unwrap().trim().parse().unwrap();
    records.iter().map(|(_, record)| number(record.value().unwrap())).collect()
}

pub(crate) fn up_to(count: i64) -> Vec<i64> {
    (0..count).collect()
}
