//! The testkit as the place where [`rules`](crate::rules) are played, and ways into a cluster.

use std::{io, time::Duration};

use ottla_testkit::{Cluster, ClusterBuilder, Link, Release};

use crate::client::Client;

pub(crate) struct Stage {
    cluster: Cluster,
    pub(crate) topic: String,
    pub(crate) group: String,
}

impl Stage {
    pub(crate) async fn new(partitions: i32) -> Self {
        Self::on(Cluster::builder(), partitions)
    }

    /// Kafka 3.9, which has only version 1 of transactions.
    pub(crate) async fn on_3_9(partitions: i32) -> Self {
        Self::on(Cluster::builder().release(Release::V3_9), partitions)
    }

    /// Kafka 2.1.
    pub(crate) async fn on_2_1(partitions: i32) -> Self {
        Self::on(Cluster::builder().release(Release::V2_1), partitions)
    }

    /// One partition, on a broker that keeps offsets for a minute.
    pub(crate) async fn with_short_retention() -> Self {
        Self::on(Cluster::builder().offsets_retention(Duration::from_secs(60)), 1)
    }

    fn on(builder: ClusterBuilder, partitions: i32) -> Self {
        tokio::time::pause();
        let cluster = builder.start();
        cluster.create_topic("t", partitions);
        Self { cluster, topic: "t".into(), group: "g".into() }
    }

    pub(crate) async fn client(&self) -> Client {
        connect(&self.cluster, 0).await
    }

    /// Appends one batch.
    pub(crate) async fn append(&self, partition: i32, timestamps: &[i64]) {
        let record = |&time| ottla_testkit::Record::from("value").with_timestamp(time);
        self.cluster.partition(&self.topic, partition).append(timestamps.iter().map(record));
    }

    /// Appends two records in a transaction, which stays open while the result lives.
    pub(crate) async fn append_undecided(&self, partition: i32) -> impl Sized {
        let producer = self.cluster.transactional_producer();
        producer.append(&self.cluster.partition(&self.topic, partition), ["one", "two"]);
        producer
    }
}

/// Brokers with one topic, `t`, of one partition that broker 0 leads.
pub(crate) fn cluster(brokers: usize) -> Cluster {
    let cluster = Cluster::builder().brokers(brokers).start();
    cluster.create_topic("t", 1);
    cluster
}

pub(crate) async fn dial(link: &Link, address: &str) -> io::Result<Client> {
    let (host, port) = address.split_once(':').unwrap();
    link.connector()(host.into(), port.parse().unwrap()).await.map(Client::new)
}

pub(crate) async fn connect(cluster: &Cluster, broker: i32) -> Client {
    dial(&cluster.all_links(), &cluster.broker(broker).address()).await.unwrap()
}
