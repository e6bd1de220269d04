//! What a share consumer gets over by itself, and what it reports.

use ottla_consumer::{AckFailure, Consumer, ConsumerConfig, ErrorCode, OffsetReset};
use ottla_testkit::{
    ShareDeliveryState::*,
    protocol::{ApiKey, messages::*},
};
use tokio::time::{Instant, sleep};

use super::*;

tests! {
    an_assignment_that_went_to_an_abandoned_heartbeat_is_asked_for_again,
    a_broker_without_share_groups_is_a_fatal_error,
    a_group_of_another_kind_is_a_fatal_error,
    a_member_that_stays_without_an_assignment_is_reported,
    a_missing_topic_is_reported_and_read_once_it_exists,
    a_record_that_holds_the_lock_window_shut_is_reported,
    a_long_job_on_a_quiet_partition_is_not_reported,
    a_bad_batch_is_reported_and_does_not_lose_its_deliveries_at_once,
    an_outage_fails_acks_is_reported_and_passes,
    acks_for_a_former_leader_fail_and_the_new_one_delivers_again,
    a_lost_session_is_reopened_and_keeps_its_locks,
    a_silent_broker_does_not_stall_the_others,
    an_evicted_member_rejoins_and_keeps_its_locks,
    a_member_that_stops_polling_leaves_its_partitions_to_others,
    closing_during_an_outage_keeps_its_deadline,
    settings_of_the_group_and_a_missing_group_id_are_refused,
}

async fn a_broker_without_share_groups_is_a_fatal_error() {
    let cluster = Cluster::builder().max_version(ApiKey::ShareGroupHeartbeat, 0).start();
    cluster.create_topic(TOPIC, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let error = next_error(&mut consumer).await;
    assert!(error.is_fatal() && error.to_string().contains("need Kafka 4.1"), "{error}");
    consumer.close().await.unwrap();
}

async fn a_group_of_another_kind_is_a_fatal_error() {
    let cluster = queue(1, 1);
    let theirs = ConsumerConfig::new(cluster.bootstrap_servers()).connector(cluster.connector());
    let theirs = theirs.group_id(GROUP).auto_offset_reset(OffsetReset::Earliest);
    let mut ordinary = Consumer::connect(theirs).await.unwrap();
    ordinary.subscribe([TOPIC]).unwrap();
    assert_eq!(ordinary.poll().await.unwrap().len(), 1);
    let error = next_error(&mut member(config(&cluster, "a")).await).await;
    assert!(error.is_fatal() && error.to_string().contains("not a share group"), "{error}");
}

async fn a_member_that_stays_without_an_assignment_is_reported() {
    let cluster = queue(1, 1);
    cluster.on::<ShareGroupHeartbeatRequest>().always().rewrite(|_, reply| reply.assignment = None);
    let error = next_error(&mut member(config(&cluster, "a")).await).await;
    assert!(matches!(error, Error::NoAssignment { .. }) && !error.is_fatal(), "{error}");
}

async fn a_missing_topic_is_reported_and_read_once_it_exists() {
    let cluster = from_the_start(Cluster::new());
    let mut consumer = member(config(&cluster, "a")).await;
    assert!(matches!(next_error(&mut consumer).await, Error::UnknownTopic { .. }));
    cluster.create_topic(TOPIC, 1);
    append(&cluster, 1);
    let [ack] = take(&mut consumer).await;
    ack.accept().await.unwrap();
}

async fn a_record_that_holds_the_lock_window_shut_is_reported() {
    // The window stretches to the end of a batch, so the first batch ends with it.
    let cluster = queue(1, 100);
    append(&cluster, 200);
    cluster.share_group(GROUP).set_config("share.partition.max.record.locks", 100);
    let mut consumer = member(config(&cluster, "a")).await;
    let [slow, rest @ ..] = take::<100>(&mut consumer).await;
    drop(rest.map(ShareAck::accept));
    let error = next_error(&mut consumer).await;
    assert!(matches!(error, Error::LockWindowFull { offset: 0, .. }), "{error}");
    slow.accept();
    assert_eq!(take::<1>(&mut consumer).await[0].offset(), 100);
}

async fn a_long_job_on_a_quiet_partition_is_not_reported() {
    let cluster = queue(1, 300);
    let mut consumer = member(config(&cluster, "a")).await;
    let [_slow, rest @ ..] = take::<300>(&mut consumer).await;
    drop(rest.map(ShareAck::accept));
    idle(&mut consumer, 280 * SECOND).await;
}

async fn a_bad_batch_is_reported_and_does_not_lose_its_deliveries_at_once() {
    let cluster = queue(1, 1);
    cluster.partition(TOPIC, 0).corrupt(0);
    let mut consumer = member(config(&cluster, "a")).await;
    assert!(matches!(next_error(&mut consumer).await, Error::BadBatch { offset: 0, .. }));
    idle(&mut consumer, 20 * SECOND).await;
    assert_eq!(fates(&cluster), [(0, Released)]);
}

async fn an_outage_fails_acks_is_reported_and_passes() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let [ack] = take(&mut consumer).await;
    cluster.link("a").refuse();
    cluster.link("a").cut();
    ack.accept();
    let error = next_error(&mut consumer).await;
    assert!(
        matches!(error, Error::AckFailed { failure: AckFailure::SessionClosed, .. }),
        "{error}"
    );
    assert!(matches!(next_error(&mut consumer).await, Error::Connection { .. }));

    cluster.link("a").restore();
    let (_, again) = loop {
        match consumer.poll().await {
            Ok(mut records) => break records.next().unwrap(),
            Err(error) => assert!(matches!(error, Error::Connection { .. }), "{error}"),
        }
    };
    again.accept().await.unwrap();
    assert_eq!(fates(&cluster), [(0, SessionClosed), (0, Accepted)]);
}

async fn acks_for_a_former_leader_fail_and_the_new_one_delivers_again() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let [ack] = take(&mut consumer).await;
    let partition = cluster.partition(TOPIC, 0);
    let former = partition.leader().unwrap();
    partition.move_leader(*partition.replicas().iter().find(|it| **it != former).unwrap());
    ack.reject();
    assert!(matches!(consumer.flush().await, Err(Error::AckFailed { .. })));
    let [again] = take(&mut consumer).await;
    again.accept().await.unwrap();
    assert_eq!(fates(&cluster), [(0, LeaderChanged), (0, Accepted)]);
    cluster.wait_until(|| cluster.broker(former).share_sessions() == 0).await;
}

async fn a_lost_session_is_reopened_and_keeps_its_locks() {
    let cluster = queue(1, 2);
    let mut consumer = member(config(&cluster, "a")).await;
    let [ack] = take(&mut consumer).await;
    cluster.on::<ShareAcknowledgeRequest>().fail(ErrorCode::INVALID_SHARE_SESSION_EPOCH);
    ack.accept().await.unwrap();
    assert_eq!(fates(&cluster), [(0, Accepted)]);
}

async fn a_silent_broker_does_not_stall_the_others() {
    let cluster = queue(3, 100);
    let mut consumer = member(config(&cluster, "a")).await;
    drop(take::<3>(&mut consumer).await.map(ShareAck::accept));
    let leader = cluster.partition(TOPIC, 0).leader().unwrap();
    let silence = cluster.on::<ShareFetchRequest>().broker(leader).always().never_answer();
    let start = Instant::now();
    for _ in 0..50 {
        drop(take::<1>(&mut consumer).await.map(ShareAck::accept));
    }
    assert!(silence.count() > 0 && start.elapsed() < 5 * SECOND, "{:?}", start.elapsed());
}

async fn an_evicted_member_rejoins_and_keeps_its_locks() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let [ack] = take(&mut consumer).await;
    let group = cluster.group(GROUP);
    assert!(group.evict(&group.members()[0].id));
    idle(&mut consumer, 2 * LOCK).await;
    ack.accept().await.unwrap();
    append(&cluster, 1);
    assert_eq!(take::<1>(&mut consumer).await[0].offset(), 1);
}

async fn a_member_that_stops_polling_leaves_its_partitions_to_others() {
    let cluster = queue(1, 2);
    let mut consumer = member(config(&cluster, "a")).await;
    drop(take::<1>(&mut consumer).await.map(ShareAck::accept));
    sleep(302 * SECOND).await;
    assert!(cluster.group(GROUP).members().is_empty());
    assert!(matches!(next_error(&mut consumer).await, Error::PollIntervalExceeded { .. }));
    assert_eq!(take::<1>(&mut consumer).await[0].offset(), 1);
}

async fn closing_during_an_outage_keeps_its_deadline() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a").close_timeout(3 * SECOND)).await;
    let [ack] = take(&mut consumer).await;
    cluster.link("a").silence();
    ack.accept();
    let start = Instant::now();
    assert!(matches!(consumer.close().await, Err(Error::AckFailed { .. })));
    assert_eq!(start.elapsed().as_secs(), 3);
}

async fn settings_of_the_group_and_a_missing_group_id_are_refused() {
    let mut config = ShareConsumerConfig::new("localhost:9092");
    for key in ["auto.offset.reset", "isolation.level", "share.record.lock.duration.ms"] {
        let error = config.set(key, "any").unwrap_err();
        assert!(error.to_string().contains("--entity-type groups"), "{error}");
    }
    let error = ShareConsumer::connect(config).await.unwrap_err();
    assert!(matches!(error, Error::Config { key, .. } if key == "group.id"));
}

async fn an_assignment_that_went_to_an_abandoned_heartbeat_is_asked_for_again() {
    let cluster = queue(1, 0);
    let mut consumer = member(config(&cluster, "a").metadata_max_age(SECOND)).await;
    idle(&mut consumer, 10 * SECOND).await;
    let heartbeats = cluster.on::<ShareGroupHeartbeatRequest>();
    let changes = heartbeats.matching(|it| it.subscribed_topic_names.is_none());
    changes.always().rewrite(|_, reply| reply.assignment = None);
    cluster.add_partitions(TOPIC, 1);
    cluster.partition(TOPIC, 1).append(["job"]);
    let [job] = take(&mut consumer).await;
    assert_eq!(job.topic_partition().partition(), 1);
}
