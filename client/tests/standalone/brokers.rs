//! Brokers that leave, and addresses that change hands.

use std::time::Duration;

use ottla_client::{
    Failure,
    broker_links::BrokerLinks,
    metadata::{MetadataStore, NodeId},
};
use ottla_protocol::messages::{ListOffsetsRequest, MetadataRequest};
use ottla_testkit::Cluster;
use tokio::time::sleep;

use crate::{config, connect};

fn clusters() -> [Cluster; 2] {
    ["ours", "theirs"].map(|id| Cluster::builder().brokers(1).cluster_id(id).start())
}

#[tokio::test(start_paused = true)]
async fn no_request_follows_an_address_into_another_cluster() {
    // The address changes hands under an open connection, or long before the first.
    for was_connected in [true, false] {
        let [ours, theirs] = clusters();
        let (cache, _task) = connect(config(&ours)).await;
        let (links, node) = (BrokerLinks::new(&cache, "test"), NodeId(ours.brokers()[0].id()));
        let request = ListOffsetsRequest::default();
        if was_connected {
            links.call(node, &request).await.unwrap();
        }
        ours.brokers()[0].give_address_to(&theirs.brokers()[0]);
        sleep(Duration::from_secs(if was_connected { 1 } else { 30 })).await;

        for _ in 0..3 {
            let error = links.call(node, &request).await.unwrap_err();
            assert!(
                error.to_string().contains(r#""theirs", and this client to "ours""#),
                "{error}"
            );
            assert!(matches!(Failure::from(error), Failure::<ottla_client::Error>::Persistent(_)));
        }
        assert_eq!(theirs.request_count::<ListOffsetsRequest>(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_of_another_cluster_is_refused_unless_the_check_is_off() {
    for check in [true, false] {
        let [ours, theirs] = clusters();
        theirs.create_topic("orders", 1);
        let (cache, _task) = connect(config(&ours).check_cluster_id(check)).await;
        ours.brokers()[0].give_address_to(&theirs.brokers()[0]);

        let _interest = cache.follow(vec!["orders".into()]);
        assert_eq!(cache.refresh().await.is_err(), check);
        assert_eq!(cache.with_metadata(|metadata| metadata.topic("orders").is_none()), check);
    }
}

#[tokio::test(start_paused = true)]
async fn the_link_to_a_broker_that_is_no_longer_listed_is_closed() {
    let cluster = Cluster::builder().brokers(2).start();
    let [stays, leaves] = [0, 1].map(|index| cluster.brokers()[index].clone());
    let (cache, _task) = connect(config(&cluster).bootstrap_servers(stays.address())).await;
    let links = BrokerLinks::new(&cache, "test");
    links.call(NodeId(leaves.id()), &ListOffsetsRequest::default()).await.unwrap();
    let open = || cluster.all_links().to_broker(leaves.id()).connections().len();
    assert_eq!(open(), 1);

    let id = leaves.id();
    cluster.on::<MetadataRequest>().always().rewrite(move |_, reply| {
        reply.brokers.retain(|broker| broker.node_id != id);
    });
    cache.refresh().await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(open(), 0);
}
