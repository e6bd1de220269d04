//! Where partitions start that appear while a consumer is running, and have no commit.

use std::collections::BTreeSet;

use ottla_consumer::{Consumer, ConsumerConfig, Error, OffsetReset, TopicPartition};

use crate::support::{recorder::*, *};

under_each_protocol! {
    added_partition_is_read_from_its_start,
    added_partitions_are_read_from_their_start_by_whichever_member_gets_them,
    added_partition_is_read_from_its_start_after_a_failed_assign_callback,
    topic_that_did_not_exist_is_read_from_its_start,
    patterns_new_match_is_read_from_when_it_was_last_missing,
    old_topic_that_a_pattern_may_newly_see_is_not_read_from_its_start,
    old_topic_that_was_denied_by_name_is_not_read_from_its_start,
    new_group_starts_at_the_end,
    topic_added_to_the_subscription_starts_at_the_end,
    new_pattern_starts_at_the_end,
    old_partition_taken_from_another_member_starts_at_the_end,
    partition_added_while_its_topic_was_not_subscribed_starts_at_the_end,
    latest_is_obeyed_in_an_added_partition_and_a_topic_that_did_not_exist,
    latest_is_obeyed_in_a_patterns_new_match,
    none_is_obeyed_in_an_added_partition,
}

const OTHER: &str = "orders-eu";

fn other() -> TopicPartition {
    TopicPartition::new(OTHER, 0)
}

fn watchful(scene: &Scene, name: &str) -> ConsumerConfig {
    scene.config_without_policy(name).metadata_max_age(secs(10))
}

async fn running(scene: &Scene, config: ConsumerConfig, subscribe: impl Fn(&Consumer)) -> Peer {
    let mut peer = scene.peer_with(config).await;
    subscribe(&peer.consumer);
    until([&mut peer], |[log]| log.owned().contains(&partition(0))).await;
    poll_for([&mut peer], 12).await;
    peer
}

fn by_pattern(consumer: &Consumer) {
    consumer.subscribe_pattern("orders.*").unwrap();
}

fn by_both_names(consumer: &Consumer) {
    consumer.subscribe([TOPIC, OTHER]).unwrap();
}

fn write(scene: &Scene, to: &TopicPartition, count: usize) {
    scene.cluster.partition(to.topic(), to.partition()).append(vec![written_now(); count]);
}

/// Waits until `peer` has found its place in a partition, writes once more, and returns all that
/// it has read there.
async fn read_of(scene: &Scene, peer: &mut Peer, name: &TopicPartition) -> Vec<i64> {
    until([&mut *peer], |[log]| log.owned().contains(name)).await;
    poll_for([&mut *peer], 12).await;
    write(scene, name, 1);
    poll_for([&mut *peer], 2).await;
    peer.log.offsets(name)
}

#[track_caller]
fn forget_that_it_was_missing(peer: &Peer) {
    let errors = peer.log.errors();
    assert!(errors.iter().all(|it| matches!(it, Error::UnknownTopic { .. })), "{errors:?}");
}

async fn added_partition_is_read_from_its_start(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = running(&scene, watchful(&scene, "a"), |_| ()).await;
    scene.cluster.add_partitions(TOPIC, 1);
    // Their timestamps do not matter, since the partition is certainly new.
    scene.cluster.partition(TOPIC, 1).append(vec![written_yesterday(); 3]);
    assert_eq!(read_of(&scene, &mut a, &partition(1)).await, [0, 1, 2, 3]);
    assert_eq!(a.log.offsets(&partition(0)), [0; 0]);
}

/// The second member hears of the new partitions only by being assigned one.
async fn added_partitions_are_read_from_their_start_by_whichever_member_gets_them(
    protocol: Protocol,
) {
    let scene = Scene::new(protocol, 2);
    let mut a = running(&scene, watchful(&scene, "a"), |_| ()).await;
    let mut b = scene.peer_with(scene.config_without_policy("b")).await;
    scene.settle([&mut a, &mut b]).await;
    poll_for([&mut a, &mut b], 2).await;
    scene.cluster.add_partitions(TOPIC, 4);
    (2..6).for_each(|number| write(&scene, &partition(number), 3));
    scene.settle([&mut a, &mut b]).await;
    poll_for([&mut a, &mut b], 5).await;
    for (place, count) in scene.deliveries() {
        assert_eq!(count, usize::from(place.0 >= 2), "{place:?}");
    }
}

async fn added_partition_is_read_from_its_start_after_a_failed_assign_callback(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = running(&scene, watchful(&scene, "a"), |_| ()).await;
    a.log.fail(Notice::Assigned);
    scene.cluster.add_partitions(TOPIC, 1);
    write(&scene, &partition(1), 3);
    assert!(matches!(a.error().await, Error::Callback { .. }));
    assert_eq!(read_of(&scene, &mut a, &partition(1)).await, [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn added_partition_that_is_assigned_by_hand_is_read_from_its_start() {
    let scene = Scene::new(Protocol::Eager, 1);
    let mut consumer = reader(watchful(&scene, "a"), 1).await;
    idle(&mut consumer, 2).await;
    scene.cluster.add_partitions(TOPIC, 1);
    write(&scene, &partition(1), 3);
    idle(&mut consumer, 12).await;
    consumer.assign(consumer.partitions_for(TOPIC).await.unwrap()).unwrap();
    assert_eq!(consumer.position(&partition(1)).await.unwrap(), 0);
}

async fn topic_that_did_not_exist_is_read_from_its_start(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = running(&scene, watchful(&scene, "a"), by_both_names).await;
    scene.cluster.create_topic(OTHER, 1);
    scene.cluster.partition(OTHER, 0).append(vec![written_yesterday(); 3]);
    assert_eq!(read_of(&scene, &mut a, &other()).await, [0, 1, 2, 3]);
    assert_eq!(a.log.offsets(&partition(0)), [0; 0]);
    forget_that_it_was_missing(&a);
}

async fn patterns_new_match_is_read_from_when_it_was_last_missing(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = running(&scene, watchful(&scene, "a"), by_pattern).await;
    scene.cluster.create_topic(OTHER, 1);
    write(&scene, &other(), 3);
    assert_eq!(read_of(&scene, &mut a, &other()).await, [0, 1, 2, 3]);
    assert_eq!(a.log.offsets(&partition(0)), [0; 0]);
}

/// A topic with five records of yesterday, which the consumer may not see.
fn hide_an_old_topic(scene: &Scene) {
    scene.cluster.create_topic(OTHER, 1);
    scene.cluster.partition(OTHER, 0).append(vec![written_yesterday(); 5]);
    scene.cluster.deny_topic(OTHER);
}

async fn old_topic_that_a_pattern_may_newly_see_is_not_read_from_its_start(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    hide_an_old_topic(&scene);
    let mut a = running(&scene, watchful(&scene, "a"), by_pattern).await;
    scene.cluster.allow_topic(OTHER);
    write(&scene, &other(), 2);
    assert_eq!(read_of(&scene, &mut a, &other()).await, [5, 6, 7]);
}

async fn old_topic_that_was_denied_by_name_is_not_read_from_its_start(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    hide_an_old_topic(&scene);
    let mut a = scene.peer_with(watchful(&scene, "a")).await;
    by_both_names(&a.consumer);
    poll_for([&mut a], 12).await;
    scene.cluster.allow_topic(OTHER);
    assert_eq!(read_of(&scene, &mut a, &other()).await, [5]);
    assert!(!a.log.errors().is_empty());
}

async fn new_group_starts_at_the_end(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    write(&scene, &partition(0), 3);
    let mut a = scene.peer_with(watchful(&scene, "a")).await;
    assert_eq!(read_of(&scene, &mut a, &partition(0)).await, [13]);
}

async fn topic_added_to_the_subscription_starts_at_the_end(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = running(&scene, watchful(&scene, "a"), |_| ()).await;
    scene.cluster.create_topic(OTHER, 1);
    write(&scene, &other(), 3);
    by_both_names(&a.consumer);
    assert_eq!(read_of(&scene, &mut a, &other()).await, [3]);
}

async fn new_pattern_starts_at_the_end(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic(OTHER, 1);
    let narrow = |consumer: &Consumer| consumer.subscribe_pattern("orders").unwrap();
    let mut a = running(&scene, watchful(&scene, "a"), narrow).await;
    write(&scene, &other(), 3);
    by_pattern(&a.consumer);
    assert_eq!(read_of(&scene, &mut a, &other()).await, [3]);
}

async fn old_partition_taken_from_another_member_starts_at_the_end(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let never_commits = |name| watchful(&scene, name).enable_auto_commit(false);
    let mut a = running(&scene, never_commits("a"), |_| ()).await;
    let mut b = scene.peer_with(never_commits("b")).await;
    scene.settle([&mut a, &mut b]).await;
    poll_for([&mut a, &mut b], 12).await;
    a.consumer.close().await.unwrap();
    scene.settle([&mut b]).await;
    poll_for([&mut b], 5).await;
    assert_eq!(BTreeSet::from_iter(scene.deliveries().into_values()), [0].into());
}

async fn partition_added_while_its_topic_was_not_subscribed_starts_at_the_end(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic(OTHER, 1);
    let mut a = running(&scene, watchful(&scene, "a"), |_| ()).await;
    a.consumer.subscribe([OTHER]).unwrap();
    poll_for([&mut a], 60).await;
    scene.cluster.add_partitions(TOPIC, 1);
    write(&scene, &partition(1), 3);
    poll_for([&mut a], 60).await;
    by_both_names(&a.consumer);
    assert_eq!(read_of(&scene, &mut a, &partition(1)).await, [3]);
}

async fn latest_is_obeyed_in_an_added_partition_and_a_topic_that_did_not_exist(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let config = watchful(&scene, "a").auto_offset_reset(OffsetReset::Latest);
    let mut a = running(&scene, config, by_both_names).await;
    scene.cluster.add_partitions(TOPIC, 1);
    scene.cluster.create_topic(OTHER, 1);
    write(&scene, &partition(1), 3);
    write(&scene, &other(), 3);
    assert_eq!(read_of(&scene, &mut a, &partition(1)).await, [3]);
    assert_eq!(read_of(&scene, &mut a, &other()).await, [3]);
    forget_that_it_was_missing(&a);
}

async fn latest_is_obeyed_in_a_patterns_new_match(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let config = watchful(&scene, "a").auto_offset_reset(OffsetReset::Latest);
    let mut a = running(&scene, config, by_pattern).await;
    scene.cluster.create_topic(OTHER, 1);
    write(&scene, &other(), 3);
    assert_eq!(read_of(&scene, &mut a, &other()).await, [3]);
}

async fn none_is_obeyed_in_an_added_partition(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.group.set_committed(TOPIC, 0, 10);
    let config = watchful(&scene, "a").auto_offset_reset(OffsetReset::Error);
    let mut a = running(&scene, config, |_| ()).await;
    scene.cluster.add_partitions(TOPIC, 1);
    write(&scene, &partition(1), 3);
    let error = a.error().await;
    assert!(matches!(&error, Error::NoOffset { partition: it, .. } if it.partition() == 1));
    assert_eq!(a.log.count(), 0);
}
