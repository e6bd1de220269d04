//! Changes of mind about what to read, and assignments that the application has yet to take up.

use ottla_consumer::{Error, GroupState, TopicPartition};
use ottla_testkit::{Hold, Received, protocol::ApiKey};
use tokio::time::sleep;

use crate::support::{
    recorder::{Notice::*, *},
    *,
};

under_each_protocol! {
    listener_that_never_ran_leaves_partitions_assigned_by_hand_alone,
    same_pattern_changes_nothing_and_another_replaces_it,
    assignment_that_waits_for_a_poll_survives_a_new_subscription,
    assignment_that_waits_for_a_poll_ends_with_the_session,
    group_state_follows_a_member_from_start_to_end,
    poll_interval_starts_afresh_after_a_callback,
}

fn hold_join(scene: &Scene) -> Hold<Received> {
    let joins = [ApiKey::JoinGroup, ApiKey::ConsumerGroupHeartbeat];
    scene.cluster.on_any().when(move |request| joins.contains(&request.api_key)).hold()
}

/// A member that the group has given the topic, and that has not been told.
async fn unaware(scene: &Scene) -> Peer {
    let mut a = scene.peer("a").await;
    let join = hold_join(scene);
    poll_for([&mut a], 1).await;
    join.release();
    sleep(secs(10)).await;
    assert_eq!(scene.group.members()[0].assignment, [partition(0)]);
    assert!(a.log.notices().is_empty());
    a
}

async fn same_pattern_changes_nothing_and_another_replaces_it(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("refunds", 1);
    let mut a = scene.peer("a").await;
    a.consumer.subscribe_pattern("ord.*").unwrap();
    scene.assert_each_once([&mut a]).await;
    let generation = scene.group.generation();
    a.log.notices();

    a.consumer.subscribe_pattern("ord.*").unwrap();
    poll_for([&mut a], 10).await;
    assert_eq!((a.log.notices(), scene.group.generation()), (vec![], generation));

    a.consumer.subscribe_pattern("ref.*").unwrap();
    until([&mut a], |[a]| a.owned() == [TopicPartition::new("refunds", 0)].into()).await;
}

async fn assignment_that_waits_for_a_poll_survives_a_new_subscription(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = unaware(&scene).await;
    a.consumer.subscribe([TOPIC, "refunds"]).unwrap();
    a.consumer.subscribe([TOPIC]).unwrap();
    scene.assert_each_once([&mut a]).await;
}

async fn assignment_that_waits_for_a_poll_ends_with_the_session(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = unaware(&scene).await;
    scene.cluster.link("a").silence();
    sleep(secs(50)).await;
    assert_eq!(scene.group.members(), []);
    poll_for([&mut a], 1).await;
    assert!(a.log.notices().is_empty() && a.consumer.assignment().is_empty());
}

async fn group_state_follows_a_member_from_start_to_end(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer("a").await;
    let handle = a.consumer.handle();
    let state = || handle.stats().group_state;
    assert_eq!(state(), GroupState::AwaitingPoll);

    let (join, assigning) = (hold_join(&scene), a.log.block(Assigned));
    poll_for([&mut a], 2).await;
    assert_eq!(state(), GroupState::Rebalancing);
    join.release();
    until([&mut a], |[a]| a.is_in(Assigned)).await;
    poll_for([&mut a], 10).await;
    assert_eq!(state(), GroupState::Rebalancing);
    drop(assigning);
    poll_for([&mut a], 20).await;
    let stats = handle.stats();
    assert_eq!((stats.group_state, stats.rebalances), (GroupState::Stable, 1));
    assert!(stats.rebalance_time >= secs(2));
    assert_eq!(stats.last_rebalance_time, Some(stats.rebalance_time));

    a.log.on(Revoked, |consumer, _| async move {
        assert_eq!(consumer.stats().group_state, GroupState::Leaving);
        Ok(())
    });
    a.consumer.unsubscribe().await.unwrap();
    assert_eq!(state(), GroupState::Unsubscribed);
    a.consumer.close().await.unwrap();
    assert_eq!(state(), GroupState::Stopped);
}

async fn poll_interval_starts_afresh_after_a_callback(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer_with(scene.config("a").max_poll_interval(secs(60))).await;
    let gate = a.log.block(Assigned);
    until([&mut a], |[a]| a.is_in(Assigned)).await;
    sleep(secs(40)).await;
    drop(gate);
    a.consumer.finish_rebalance().await.unwrap();
    sleep(secs(40)).await;
    scene.assert_each_once([&mut a]).await;
    assert_eq!(a.log.notices(), ["Assigned 0"]);
}

#[tokio::test(start_paused = true)]
async fn assign_with_a_negative_start_is_refused_and_changes_nothing() {
    limited(async {
        let cluster = cluster(2, 5);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        let error = consumer.assign([(partition(1), -2)]).unwrap_err();
        assert!(matches!(error, Error::Usage { .. }), "{error}");
        assert!(error.to_string().contains("seek_to_beginning"), "{error}");
        assert_eq!(read(&mut consumer, 5).await, each(1, 0..5));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn missing_topic_that_is_no_longer_assigned_is_not_reported() {
    limited(async {
        let cluster = cluster(1, 5);
        let mut consumer = reader(config_with(&cluster, &[]), 0).await;
        consumer.assign([TopicPartition::new("typo", 0)]).unwrap();
        wait_for(&[], &mut || consumer.stats().errors > 0).await;
        consumer.assign([partition(0)]).unwrap();
        assert_eq!(read(&mut consumer, 5).await, each(1, 0..5));
    })
    .await;
}

async fn listener_that_never_ran_leaves_partitions_assigned_by_hand_alone(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let Peer { mut consumer, log } = scene.peer("a").await;
    consumer.unsubscribe().await.unwrap();
    consumer.assign([(partition(0), 7)]).unwrap();
    let first = tokio::time::timeout(secs(30), read(&mut consumer, 1)).await;
    assert_eq!(first, Ok(each(1, 7..10)));
    assert_eq!(consumer.assignment().as_slice(), [partition(0)]);
    assert_eq!(log.notices(), [""; 0]);
}
