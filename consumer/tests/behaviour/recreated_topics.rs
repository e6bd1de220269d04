//! A new owner whose metadata still describes an earlier topic of the same name.

use ottla_consumer::{Consumer, OffsetReset};

use crate::{
    recorder::*,
    support::{Protocol, TOPIC, each, idle, limited, partition, read, under_protocols},
};

// KIP-848 assigns by topic id, so its new owner cannot take one topic for the other.
under_protocols! {
    { eager: Eager, cooperative: Cooperative } for
    new_owner_starts_at_the_commit_to_the_new_topic,
    new_owner_starts_where_its_assign_callback_seeks,
}

/// A member that has seen the topic, owns none of it, and misses its recreation. The owner then
/// reads and commits 15 records of the new topic, and leaves with 5 more unread.
async fn successor(scene: &Scene) -> Peer {
    let mut a = scene.reader(scene.config("a")).await;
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
