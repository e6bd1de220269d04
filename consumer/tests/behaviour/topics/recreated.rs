//! Topics that are deleted and created again around a change of owner.

use std::collections::BTreeSet;

use ottla_consumer::{Consumer, OffsetReset};
use ottla_testkit::{Cluster, Release, protocol::messages::MetadataRequest};

use crate::support::{
    Protocol, TOPIC, each, idle, limited, partition, read, recorder::*, under_each_protocol,
    under_protocols,
};

// KIP-848 assigns by topic id, so its new owner cannot take one topic for the other.
under_protocols! {
    { eager: Eager, cooperative: Cooperative } for
    new_owner_starts_at_the_commit_to_the_new_topic,
    new_owner_starts_where_its_assign_callback_seeks,
    new_owner_starts_at_the_commit_where_fetches_name_topics,
}

under_each_protocol! {
    rebalance_does_not_make_the_new_topic_start_at_its_end,
}

/// A member that has seen the topic, owns none of it, and misses its recreation. The owner then
/// reads and commits 15 records of the new topic, and leaves with 5 more unread.
async fn successor(scene: &Scene) -> Peer {
    let mut a = scene.reader(scene.config("a").metadata_max_age(secs(10))).await;
    let mut b = scene.peer_with(scene.config("b").auto_offset_reset(OffsetReset::Latest)).await;
    scene.settle([&mut a, &mut b]).await;
    assert_eq!(b.log.owned().len(), 0);
    poll_for([&mut a, &mut b], 5).await;

    scene.cluster.recreate_topic(TOPIC, 1);
    scene.append(15);
    until([&mut a, &mut b], |[a, _]| a.count() >= 25).await;
    poll_for([&mut a, &mut b], 10).await;
    a.consumer.commit().await.unwrap();
    a.consumer.close().await.unwrap();
    assert_eq!((scene.committed(&partition(0)), b.log.count()), (Some(15), 0));
    scene.append(5);
    b
}

async fn new_owner_starts_at_the_commit_to_the_new_topic(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut b = successor(&scene).await;
    poll_for([&mut b], 30).await;
    assert_eq!(b.log.offsets(&partition(0)), Vec::from_iter(15..20));
}

/// Its fetches succeed, and so do not show which of the two topics it knows.
async fn new_owner_starts_at_the_commit_where_fetches_name_topics(protocol: Protocol) {
    let cluster = Cluster::builder().release(Release::V2_8).start();
    cluster.create_topic(TOPIC, 1);
    let scene = Scene::on(cluster, protocol, Style::Listener);
    scene.append(10);
    let mut b = successor(&scene).await;
    scene.cluster.on::<MetadataRequest>().always().delay_reply(secs(2));
    until([&mut b], |[b]| b.owned().len() == 1).await;
    scene.append(5);
    tokio::time::sleep(secs(5)).await;
    scene.append(5);
    poll_for([&mut b], 30).await;
    assert_eq!(BTreeSet::from_iter(b.log.offsets(&partition(0))), BTreeSet::from_iter(15..30));
}

async fn rebalance_does_not_make_the_new_topic_start_at_its_end(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let config = scene.config_without_policy("a").metadata_max_age(secs(10));
    let mut a = scene.peer_with(config).await;
    scene.settle([&mut a]).await;
    poll_for([&mut a], 5).await;
    scene.cluster.recreate_topic(TOPIC, 2);
    scene.append(15);
    poll_for([&mut a], 30).await;
    for number in 0..2 {
        let read = BTreeSet::from_iter(a.log.offsets(&partition(number)));
        assert_eq!(read, BTreeSet::from_iter(0..15), "{number}");
    }
}

async fn new_owner_starts_where_its_assign_callback_seeks(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut b = successor(&scene).await;
    b.log.on(Notice::Assigned, async |consumer, _| Ok(consumer.seek(&partition(0), 12)?));
    poll_for([&mut b], 30).await;
    assert_eq!(b.log.offsets(&partition(0)), Vec::from_iter(12..20));
}

#[tokio::test(start_paused = true)]
async fn seek_into_a_topic_that_is_recreated_later_is_void() {
    let scene = Scene::new(Protocol::Eager, 1);
    let mut consumer = Consumer::connect(scene.config("a")).await.unwrap();
    consumer.partitions_for(TOPIC).await.unwrap();
    tokio::time::sleep(secs(30)).await;
    consumer.assign([(partition(0), 8)]).unwrap();
    consumer.pause(consumer.assignment()).unwrap();
    idle(&mut consumer, 5).await;

    scene.cluster.recreate_topic(TOPIC, 1);
    scene.append(15);
    consumer.resume(consumer.assignment()).unwrap();
    assert_eq!(limited(read(&mut consumer, 1)).await, each(1, 0..15));
}

#[tokio::test(start_paused = true)]
async fn new_owner_with_no_commit_finds_out_which_topic_it_has_before_it_starts() {
    let scene = Scene::new(Protocol::Eager, 1);
    scene.cluster.partition(TOPIC, 0).move_leader(0);
    let mut consumer = Consumer::connect(scene.config_without_policy("a")).await.unwrap();
    consumer.partitions_for(TOPIC).await.unwrap();
    tokio::time::sleep(secs(30)).await;
    scene.cluster.recreate_topic(TOPIC, 1);
    scene.cluster.partition(TOPIC, 0).move_leader(0);
    scene.append(15);

    scene.cluster.on::<MetadataRequest>().always().delay_reply(secs(2));
    consumer.assign([partition(0)]).unwrap();
    assert_eq!(limited(read(&mut consumer, 1)).await, each(1, 0..15));
}
