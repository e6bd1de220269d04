//! A start that the next owner would not choose again is committed at once, and no other is.

use ottla_consumer::{Consumer, ConsumerConfig, ErrorCode, OffsetReset, TopicPartition};
use ottla_testkit::protocol::messages::OffsetCommitRequest;

use crate::support::{recorder::*, *};

under_each_protocol! {
    successor_of_a_killed_member_reads_a_recreated_topic_from_its_start,
    successor_of_a_killed_member_reads_an_added_partition_from_its_start,
    start_of_a_topic_that_did_not_exist_is_committed,
    start_of_a_patterns_new_match_is_committed,
    jump_to_the_end_from_a_commit_that_retention_passed_is_committed,
    return_from_a_commit_beyond_the_end_is_committed,
    member_that_could_not_commit_its_start_returns_to_it,
    start_is_not_committed_with_auto_commit_off,
    member_without_auto_commit_goes_on_where_it_was_before_its_first_commit,
    start_under_earliest_is_not_committed,
    seeks_are_not_committed,
    seek_in_the_assign_callback_is_not_committed,
}

/// No reset policy, and a commit timer that never comes.
fn unhurried(scene: &Scene, name: &str) -> ConsumerConfig {
    scene.config_without_policy(name).auto_commit_interval(secs(3000)).metadata_max_age(secs(5))
}

async fn settled(scene: &Scene, config: ConsumerConfig) -> Peer {
    let mut peer = scene.peer_with(config).await;
    scene.settle([&mut peer]).await;
    poll_for([&mut peer], 2).await;
    peer
}

/// Lets `peer` take one record of `partition`, which it never finishes, and kills it a second later.
async fn kill_at_first_record(scene: &Scene, mut peer: Peer, partition: &TopicPartition) {
    let first = peer.consumer.recv().await.unwrap();
    assert_eq!((first.partition(), first.offset()), (partition.partition(), 0));
    tokio::time::sleep(secs(1)).await;
    let member_id = peer.member_id();
    drop(peer);
    assert!(scene.group.evict(&member_id));
}

async fn successor_of_a_killed_member_reads_a_recreated_topic_from_its_start(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = settled(&scene, unhurried(&scene, "a")).await;
    scene.cluster.recreate_topic(TOPIC, 1);
    scene.append(15);
    kill_at_first_record(&scene, a, &partition(0)).await;

    let b = settled(&scene, unhurried(&scene, "b")).await;
    assert_eq!(b.log.offsets(&partition(0)), Vec::from_iter(0..15));
}

async fn successor_of_a_killed_member_reads_an_added_partition_from_its_start(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = settled(&scene, unhurried(&scene, "a")).await;
    scene.cluster.add_partitions(TOPIC, 1);
    scene.cluster.partition(TOPIC, 1).append(["one", "two", "three"]);
    kill_at_first_record(&scene, a, &partition(1)).await;

    let b = settled(&scene, unhurried(&scene, "b")).await;
    assert_eq!((b.log.offsets(&partition(1)), b.log.count()), (vec![0, 1, 2], 3));
}

/// Creates a topic for a member that is waiting for it, and returns what is then committed there.
async fn commit_in_a_new_topic(scene: &Scene, mut peer: Peer) -> Option<i64> {
    let name = TopicPartition::new("orders-eu", 0);
    poll_for([&mut peer], 12).await;
    scene.cluster.create_topic(name.topic(), 1);
    scene.cluster.partition(name.topic(), 0).append([written_now(), written_now()]);
    peer.log.errors();
    let first = loop {
        if let Ok(record) = peer.consumer.recv().await {
            break record;
        }
    };
    assert_eq!((first.topic(), first.offset()), (name.topic(), 0));
    tokio::time::sleep(secs(1)).await;
    scene.committed(&name)
}

async fn start_of_a_topic_that_did_not_exist_is_committed(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.peer_with(unhurried(&scene, "a")).await;
    a.consumer.subscribe([TOPIC, "orders-eu"]).unwrap();
    assert_eq!(commit_in_a_new_topic(&scene, a).await, Some(0));
}

async fn start_of_a_patterns_new_match_is_committed(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.peer_with(unhurried(&scene, "a")).await;
    a.consumer.subscribe_pattern("orders.*").unwrap();
    assert_eq!(commit_in_a_new_topic(&scene, a).await, Some(0));
}

/// The next owner would find the same commit out of range, and jump to a later end.
async fn jump_to_the_end_from_a_commit_that_retention_passed_is_committed(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.group.set_committed(TOPIC, 0, 2);
    scene.cluster.partition(TOPIC, 0).trim_to(5);
    let _a = settled(&scene, unhurried(&scene, "a").auto_offset_reset(OffsetReset::Latest)).await;
    assert_eq!(scene.committed(&partition(0)), Some(10));
}

/// Once the log has grown that far, the next owner would take the commit at its word.
async fn return_from_a_commit_beyond_the_end_is_committed(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.group.set_committed(TOPIC, 0, 50);
    let _a = settled(&scene, scene.config("a")).await;
    let stored = scene.committed(&partition(0));
    assert!(matches!(stored, Some(0..=10)), "{stored:?}");
}

async fn member_that_could_not_commit_its_start_returns_to_it(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let refusals = scene.cluster.on::<OffsetCommitRequest>().always();
    let refusals = refusals.fail(ErrorCode::COORDINATOR_NOT_AVAILABLE);
    let mut a = settled(&scene, unhurried(&scene, "a")).await;
    assert!(scene.group.evict(&a.member_id()));
    tokio::time::sleep(secs(5)).await;
    refusals.remove();
    scene.append(5);
    poll_for([&mut a], 10).await;
    assert_eq!(a.log.offsets(&partition(0)), Vec::from_iter(10..15));
}

async fn start_is_not_committed_with_auto_commit_off(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = settled(&scene, unhurried(&scene, "a").enable_auto_commit(false)).await;
    scene.cluster.recreate_topic(TOPIC, 1);
    scene.append(15);
    until([&mut a], |[a]| a.count() >= 15).await;
    poll_for([&mut a], 10).await;
    assert_eq!(scene.group.commits(), []);
}

async fn start_under_earliest_is_not_committed(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let _a = settled(&scene, scene.config("a")).await;
    assert_eq!(scene.group.commits(), []);
}

async fn seeks_are_not_committed(protocol: Protocol) {
    let scene = Scene::new(protocol, 3);
    let mut a = settled(&scene, unhurried(&scene, "a")).await;
    a.consumer.pause(a.consumer.assignment()).unwrap();
    scene.append(5);
    a.consumer.seek(&partition(0), 3).unwrap();
    a.consumer.seek_to_beginning([partition(1)]).unwrap();
    a.consumer.seek_to_end([partition(2)]).unwrap();
    poll_for([&mut a], 10).await;
    for (number, position) in [(0, 3), (1, 0), (2, 15)] {
        assert_eq!(a.consumer.position(&partition(number)).await.unwrap(), position);
        assert_eq!(scene.committed(&partition(number)), Some(10), "{number}");
    }
}

async fn seek_in_the_assign_callback_is_not_committed(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.peer_with(unhurried(&scene, "a")).await;
    a.log.on(Notice::Assigned, async |consumer, _| {
        consumer.seek(&partition(0), 3)?;
        Ok(consumer.seek_to_end([partition(1)])?)
    });
    until([&mut a], |[a]| a.count() == 7).await;
    poll_for([&mut a], 10).await;
    assert_eq!(scene.group.commits(), []);
}

#[tokio::test(start_paused = true)]
async fn offset_given_to_assign_is_not_committed() {
    let scene = Scene::new(Protocol::Eager, 1);
    let mut consumer = Consumer::connect(unhurried(&scene, "a")).await.unwrap();
    consumer.assign([(partition(0), 4)]).unwrap();
    assert_eq!(limited(read(&mut consumer, 6)).await, each(1, 4..10));
    idle(&mut consumer, 10).await;
    assert_eq!(scene.group.commits(), []);
}

async fn member_without_auto_commit_goes_on_where_it_was_before_its_first_commit(
    protocol: Protocol,
) {
    let scene = Scene::new(protocol, 1);
    let mut a = settled(&scene, unhurried(&scene, "a").enable_auto_commit(false)).await;
    scene.append(3);
    poll_for([&mut a], 2).await;
    assert!(scene.group.evict(&a.member_id()));
    scene.cluster.link("a").refuse();
    poll_for([&mut a], 60).await;
    scene.append(4);
    scene.cluster.link("a").restore();
    poll_for([&mut a], 20).await;
    assert_eq!(a.log.offsets(&partition(0)), Vec::from_iter(10..17));
}
