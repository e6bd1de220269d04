//! What the tests share.

use std::time::Duration;

use ottla_admin::{Admin, ClientConfig, ErrorCode, Results, TopicPartition};
use ottla_consumer::{Consumer, ConsumerConfig, GroupProtocol, OffsetReset};
use ottla_testkit::Cluster;

/// Three brokers, and the topic `orders` with two partitions of ten records.
pub(crate) fn cluster() -> Cluster {
    filled(Cluster::builder().brokers(3).start())
}

pub(crate) fn filled(cluster: Cluster) -> Cluster {
    cluster.create_topic("orders", 2);
    for partition in cluster.partitions("orders") {
        partition.append(["order"; 10]);
    }
    cluster
}

fn config(cluster: &Cluster) -> ClientConfig {
    ClientConfig::new(cluster.bootstrap_servers()).connector(cluster.connector()).random_seed(1)
}

pub(crate) async fn connect(cluster: &Cluster) -> Admin {
    Admin::connect(config(cluster)).await.unwrap()
}

/// The only member of `group`, once it has had records of `orders`.
pub(crate) async fn member(cluster: &Cluster, group: &str, protocol: GroupProtocol) -> Consumer {
    let config = ConsumerConfig::from(config(cluster))
        .client_id("worker")
        .group_id(group)
        .group_protocol(protocol)
        .enable_auto_commit(false)
        .auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = Consumer::connect(config).await.unwrap();
    consumer.subscribe(["orders"]).unwrap();
    let polled = tokio::time::timeout(Duration::from_secs(60), consumer.poll()).await;
    drop(polled.unwrap().unwrap());
    consumer
}

pub(crate) fn orders(partition: i32) -> TopicPartition {
    TopicPartition::new("orders", partition)
}

/// Kafka's code for each result, in order.
pub(crate) fn codes<K, T>(results: Results<K, T>) -> Vec<ErrorCode> {
    let code = |error: ottla_admin::Error| error.code().unwrap_or_else(|| panic!("{error}"));
    results.into_iter().map(|(_, result)| result.map_or_else(code, |_| ErrorCode::NONE)).collect()
}

pub(crate) fn values<K, T>(results: Results<K, T>) -> Vec<T> {
    results.into_iter().map(|(_, result)| result.unwrap()).collect()
}
