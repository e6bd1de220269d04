//! Subscriptions that change, and topics that come, grow and go.

use std::collections::BTreeSet;

use ottla_consumer::{Error, TopicPartition};
use tokio::time::Instant;

use crate::support::{Protocol, TOPIC, partition, recorder::*, under_each_protocol};

under_each_protocol! {
    pattern_follows_topics_as_they_come_and_go,
    pattern_that_matches_nothing_waits_quietly,
    pattern_and_names_replace_each_other,
    bad_pattern_changes_nothing,
    new_partitions_are_read,
    partitions_of_a_topic_that_only_a_follower_reads_are_noticed,
    missing_topic_is_reported_and_read_once_it_exists,
    recreated_topic_is_read_from_its_start,
    commit_to_a_deleted_topic_does_not_hold_up_the_revoke,
    added_topic_disturbs_only_an_eager_member,
    dropped_topic_is_revoked_in_one_notice_and_committed,
    same_subscription_again_changes_nothing,
    subscription_that_is_changed_back_at_once_skips_nothing,
    empty_subscription_leaves_the_group,
    resubscribing_at_once_revokes_leaves_and_joins,
}

fn topics(log: &Log) -> BTreeSet<String> {
    log.owned().iter().map(|partition| partition.topic().to_owned()).collect()
}

async fn watchful(scene: &Scene) -> Peer {
    scene.reader(scene.config("a").metadata_max_age(secs(10))).await
}

async fn until_topics(peer: &mut Peer, expected: &[&str]) {
    let start = Instant::now();
    until([peer], |[log]| topics(log).iter().eq(expected)).await;
    assert!(start.elapsed() < secs(30));
}

async fn pattern_follows_topics_as_they_come_and_go(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("old-orders", 1);
    scene.cluster.create_topic("orders-eu-archive", 1);
    let mut a = scene.peer_with(scene.config("a").metadata_max_age(secs(10))).await;
    a.consumer.subscribe_pattern_with_listener("orders|orders-..", a.log.clone()).unwrap();
    until_topics(&mut a, &[TOPIC]).await;

    scene.cluster.create_topic("orders-eu", 1);
    scene.cluster.partition("orders-eu", 0).append(["first"]);
    until_topics(&mut a, &[TOPIC, "orders-eu"]).await;
    until([&mut a], |[a]| a.offsets(&TopicPartition::new("orders-eu", 0)) == [0]).await;
    assert_eq!(a.consumer.subscription(), topics(&a.log));

    scene.cluster.delete_topic("orders-eu");
    until_topics(&mut a, &[TOPIC]).await;
    scene.assert_each_once([&mut a]).await;
}

async fn pattern_that_matches_nothing_waits_quietly(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer_with(scene.config("a").metadata_max_age(secs(10))).await;
    a.consumer.subscribe_pattern("refunds.*").unwrap();
    poll_for([&mut a], 60).await;
    assert!(scene.cluster.total_requests() < 150 && a.log.notices().is_empty());
    scene.cluster.create_topic("refunds", 1);
    until_topics(&mut a, &["refunds"]).await;
}

async fn pattern_and_names_replace_each_other(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("refunds", 1);
    let mut a = scene.reader(scene.config("a")).await;
    a.consumer.subscribe_pattern("ref.*").unwrap();
    until_topics(&mut a, &["refunds"]).await;
    assert_eq!(scene.group.members()[0].topics, ["refunds"]);
    a.consumer.subscribe([TOPIC]).unwrap();
    until_topics(&mut a, &[TOPIC]).await;
    assert_eq!(scene.group.members()[0].topics, [TOPIC]);
    scene.assert_each_once([&mut a]).await;
}

async fn bad_pattern_changes_nothing(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    for pattern in ["*", "a)(b", "orders("] {
        assert!(matches!(a.consumer.subscribe_pattern(pattern), Err(Error::Usage { .. })));
    }
    scene.assert_each_once([&mut a]).await;
    assert!(a.log.notices().is_empty());
}

async fn new_partitions_are_read(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = watchful(&scene).await;
    scene.cluster.add_partitions(TOPIC, 2);
    let start = Instant::now();
    scene.assert_each_once([&mut a]).await;
    assert!(start.elapsed() <= secs(11));
    let expected: &[_] = match protocol {
        Protocol::Eager => &["Revoked 0", "Assigned 0 1 2"],
        _ => &["Assigned 1 2"],
    };
    assert_eq!(a.log.notices(), expected);
}

async fn partitions_of_a_topic_that_only_a_follower_reads_are_noticed(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("refunds", 1);
    let (mut a, mut b) = (watchful(&scene).await, scene.peer("b").await);
    b.consumer.subscribe(["refunds"]).unwrap();
    until([&mut a, &mut b], |[_, b]| b.owned().len() == 1).await;
    scene.cluster.add_partitions("refunds", 1);
    scene.cluster.partition("refunds", 1).append(["first"]);
    let start = Instant::now();
    until([&mut a, &mut b], |[_, b]| b.count() == 1).await;
    assert!(start.elapsed() < secs(20));
}

async fn missing_topic_is_reported_and_read_once_it_exists(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer("a").await;
    a.consumer.subscribe([TOPIC, "refunds"]).unwrap();
    assert!(matches!(a.error().await, Error::UnknownTopic { topic, .. } if topic == "refunds"));
    scene.assert_each_once([&mut a]).await;
    scene.cluster.create_topic("refunds", 1);
    until_topics(&mut a, &[TOPIC, "refunds"]).await;
}

async fn commit_to_a_deleted_topic_does_not_hold_up_the_revoke(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a").auto_commit_interval(secs(1))).await;
    scene.cluster.delete_topic(TOPIC);
    assert!(matches!(a.error().await, Error::UnknownTopic { .. }));
    let start = Instant::now();
    a.consumer.close().await.unwrap();
    assert!(start.elapsed() < secs(1), "{:?}", start.elapsed());
    assert_eq!(scene.group.commits(), []);
}

async fn recreated_topic_is_read_from_its_start(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = watchful(&scene).await;
    scene.cluster.recreate_topic(TOPIC, 2);
    scene.append(15);
    until([&mut a], |[a]| a.count() >= 40).await;
    poll_for([&mut a], 30).await;
    assert_eq!(a.log.offsets(&partition(0)), Vec::from_iter((0..10).chain(0..15)));
}

async fn added_topic_disturbs_only_an_eager_member(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("refunds", 1);
    let mut a = scene.reader(scene.config("a")).await;
    a.consumer.subscribe([TOPIC, "refunds"]).unwrap();
    until_topics(&mut a, &[TOPIC, "refunds"]).await;
    let expected: &[_] = match protocol {
        Protocol::Eager => &["Revoked 0", "Assigned 0 refunds-0"],
        _ => &["Assigned refunds-0"],
    };
    assert_eq!(a.log.notices(), expected);
    scene.assert_each_once([&mut a]).await;
}

/// An eager callback answers with `unassign()`, which must mean everything.
async fn dropped_topic_is_revoked_in_one_notice_and_committed(protocol: Protocol) {
    let scene = Scene::styled(protocol, Style::Callback, 1);
    scene.cluster.create_topic("refunds", 1);
    let mut a = scene.peer("a").await;
    a.consumer.subscribe([TOPIC, "refunds"]).unwrap();
    a.log.polled(a.consumer.poll().await);
    scene.append(1);
    a.log.polled(a.consumer.poll().await);
    a.log.notices();

    a.consumer.subscribe(["refunds"]).unwrap();
    scene.append(5);
    poll_for([&mut a], 10).await;
    let expected: &[_] = match protocol {
        Protocol::Eager => &["Revoked 0 refunds-0", "Assigned refunds-0"],
        _ => &["Revoked 0"],
    };
    assert_eq!(a.log.notices(), expected);
    assert_eq!((a.log.count(), scene.committed(&partition(0))), (11, Some(11)));
}

async fn same_subscription_again_changes_nothing(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    a.consumer.subscribe(a.consumer.subscription()).unwrap();
    poll_for([&mut a], 10).await;
    assert!(a.log.notices().is_empty() && scene.group.generation() == 1);
}

async fn subscription_that_is_changed_back_at_once_skips_nothing(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.reader(scene.config("a")).await;
    a.consumer.subscribe(["refunds"]).unwrap();
    a.consumer.subscribe([TOPIC]).unwrap();
    scene.assert_each_once([&mut a]).await;
    assert_eq!(a.log.notices(), ["Revoked 0 1", "Assigned 0 1"]);
}

async fn empty_subscription_leaves_the_group(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    a.consumer.subscribe([""; 0]).unwrap();
    until([&mut a], |_| scene.group.members().is_empty()).await;
    assert_eq!(a.log.notices(), ["Revoked 0"]);
    assert_eq!(scene.committed(&partition(0)), Some(10));
}

async fn resubscribing_at_once_revokes_leaves_and_joins(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    for _ in 0..3 {
        a.consumer.unsubscribe().await.unwrap();
        assert_eq!(scene.group.members(), []);
        a.consumer.subscribe([TOPIC]).unwrap();
        scene.assert_each_once([&mut a]).await;
        a.consumer.subscribe([""; 0]).unwrap();
        a.consumer.subscribe([TOPIC]).unwrap();
        scene.assert_each_once([&mut a]).await;
    }
    assert_eq!(a.log.notices(), ["Revoked 0", "Assigned 0"].repeat(6));
}
