//! The client layer by itself, as a producer or an admin client uses it.

mod brokers;
mod login;
mod offsets;

use std::sync::Arc;

use ottla_client::{
    ClientConfig,
    metadata::{MetadataCache, RefreshTask},
};
use ottla_testkit::Cluster;

fn config(cluster: &Cluster) -> ClientConfig {
    ClientConfig::new(cluster.bootstrap_servers()).connector(cluster.connector()).random_seed(1)
}

async fn connect(config: ClientConfig) -> (Arc<MetadataCache>, RefreshTask) {
    MetadataCache::connect(config.settle().unwrap()).await.unwrap()
}
