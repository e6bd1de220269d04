//! A broker that has left the cluster costs nothing.

use ottla_consumer::Consumer;
use ottla_testkit::{Cluster, protocol::messages::MetadataRequest};
use tokio::{runtime::Handle, time::sleep};

use crate::support::{recorder::secs, *};

const BROKERS: i32 = 8;

/// Each broker leads one partition, and holds a replica of all.
fn wide_cluster() -> Cluster {
    let size = BROKERS as usize;
    let cluster = Cluster::builder().brokers(size).replication_factor(size).start();
    cluster.create_topic(TOPIC, BROKERS);
    cluster.group(GROUP).move_coordinator(0);
    append(&cluster, 1);
    cluster
}

/// A consumer that has fetched from every leader, and asked each about offsets.
async fn acquainted(cluster: &Cluster) -> Consumer {
    let config = config_with(cluster, &[]).enable_auto_commit(false).metadata_max_age(secs(10));
    let mut consumer = reader(config, BROKERS).await;
    read(&mut consumer, BROKERS as usize).await;
    consumer.end_offsets(consumer.assignment()).await.unwrap();
    consumer
}

/// How many tasks end with `consumer`, after it has idled for a while.
async fn tasks_of(mut consumer: Consumer) -> usize {
    idle(&mut consumer, 50).await;
    let alive = || Handle::current().metrics().num_alive_tasks();
    let before = alive();
    drop(consumer);
    sleep(secs(5)).await;
    before - alive()
}

#[tokio::test(start_paused = true)]
async fn its_tasks_end() {
    limited(async {
        let cluster = wide_cluster();
        let veteran = acquainted(&cluster).await;
        (1..BROKERS).for_each(|id| cluster.broker(id).stop());
        let veterans = tasks_of(veteran).await;
        let newcomers = tasks_of(acquainted(&cluster).await).await;
        assert!(veterans <= newcomers, "{veterans} tasks, where {newcomers} will do");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn its_connections_are_closed_even_if_it_keeps_them_open() {
    limited(async {
        let cluster = wide_cluster();
        let mut consumer = acquainted(&cluster).await;
        let last = BROKERS - 1;
        cluster.partition(TOPIC, last).move_leader(0);
        let unlisted = cluster.on::<MetadataRequest>().always();
        unlisted.rewrite(move |_, reply| reply.brokers.retain(|it| it.node_id != last));
        idle(&mut consumer, 50).await;
        assert_eq!(cluster.link("a").to_broker(last).connections().len(), 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn it_is_used_again_if_it_returns() {
    limited(async {
        let cluster = wide_cluster();
        let mut consumer = acquainted(&cluster).await;
        for end in 2..5 {
            cluster.broker(3).stop();
            idle(&mut consumer, 50).await;
            cluster.broker(3).start();
            cluster.partition(TOPIC, 3).move_leader(3);
            append(&cluster, 1);
            assert_eq!(read(&mut consumer, BROKERS as usize).await, each(BROKERS, end - 1..end));
            assert_eq!(consumer.end_offsets([partition(3)]).await.unwrap()[&partition(3)], end);
        }
    })
    .await;
}
