//! A pattern's member lists all topics, and that list leaves out those that are denied or deleted.

use ottla_consumer::{Error, ErrorCode, TopicPartition};
use ottla_testkit::protocol::messages::MetadataRequest;

use crate::support::{
    Protocol, TOPIC, partition, recorder::*, under_each_protocol, under_protocols,
};

// Under KIP-848 the coordinator matches the pattern, and takes a denied topic away.
under_protocols! {
    { eager: Eager, cooperative: Cooperative } for
    leader_reports_a_followers_topic_that_it_may_not_see,
    owned_topic_that_is_denied_is_reported_and_read_once_it_is_allowed,
}

under_each_protocol! {
    topic_that_returns_long_after_its_deletion_is_read_from_its_start,
}

async fn by_pattern(scene: &Scene) -> Peer {
    let mut peer =
        scene.peer_with(scene.config_without_policy("a").metadata_max_age(secs(10))).await;
    peer.consumer.subscribe_pattern_with_listener("orders.*", peer.log.clone()).unwrap();
    scene.settle([&mut peer]).await;
    poll_for([&mut peer], 5).await;
    peer
}

fn is_denial(error: &Error, name: &str) -> bool {
    let denied = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
    matches!(error, Error::Topic { topic, code, .. } if topic == name && *code == denied)
}

async fn leader_reports_a_followers_topic_that_it_may_not_see(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("refunds", 1);
    scene.cluster.on::<MetadataRequest>().client_id("a").always().rewrite(|request, reply| {
        reply.topics.retain_mut(|topic| {
            let is_denied = topic.name.as_deref() == Some("refunds");
            if is_denied {
                topic.error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
                topic.partitions.clear();
            }
            !is_denied || request.topics.is_some()
        });
    });
    let (mut a, mut b) = (by_pattern(&scene).await, scene.peer("b").await);
    b.consumer.subscribe(["refunds"]).unwrap();
    poll_for([&mut a, &mut b], 90).await;
    let errors = a.log.errors();
    assert!(errors.len() == 2 && errors.iter().all(|it| is_denial(it, "refunds")), "{errors:?}");
}

async fn owned_topic_that_is_denied_is_reported_and_read_once_it_is_allowed(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = by_pattern(&scene).await;
    // No fetch meets the denial.
    a.consumer.pause(a.consumer.assignment()).unwrap();
    poll_for([&mut a], 2).await;
    scene.cluster.deny_topic(TOPIC);
    poll_for([&mut a], 30).await;
    let errors = a.log.errors();
    assert!(errors.iter().any(|error| is_denial(error, TOPIC)), "{errors:?}");

    scene.cluster.allow_topic(TOPIC);
    until([&mut a], |[a]| a.owned().len() == 1).await;
    poll_for([&mut a], 15).await;
    a.log.errors();
    a.consumer.resume(a.consumer.assignment()).unwrap();
    scene.append(1);
    until([&mut a], |[a]| a.offsets(&partition(0)) == [10]).await;
}

async fn topic_that_returns_long_after_its_deletion_is_read_from_its_start(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("orders-eu", 1);
    let mut a = by_pattern(&scene).await;
    scene.cluster.delete_topic("orders-eu");
    poll_for([&mut a], 60).await;
    scene.cluster.create_topic("orders-eu", 1);
    scene.cluster.partition("orders-eu", 0).append(["one", "two"]);
    poll_for([&mut a], 30).await;
    assert_eq!(a.log.offsets(&TopicPartition::new("orders-eu", 0)), [0, 1]);
}
