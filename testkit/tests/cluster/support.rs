//! Clusters, and ways into them.

use std::io;

use ottla_raw_client::client::Client;
use ottla_testkit::{Cluster, Link};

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
