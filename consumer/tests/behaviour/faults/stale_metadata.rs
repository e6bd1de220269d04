//! Brokers that describe the cluster as it was.

use std::time::Duration;

use ottla_consumer::{Consumer, ErrorCode};
use ottla_testkit::{
    Cluster, Hook,
    protocol::{
        TopicId,
        messages::{
            FetchRequest, MetadataRequest, MetadataResponseTopic, OffsetForLeaderEpochRequest,
        },
    },
};
use tokio::time::timeout;

use crate::support::*;

/// A member of a cluster that it knows at first only through broker 0.
async fn member_through_broker_0(cluster: &Cluster, settings: &[(&str, &str)]) -> Consumer {
    let mut config = config_with(cluster, settings);
    config.set("bootstrap.servers", cluster.broker(0).address()).unwrap();
    member(config).await
}

fn lag(
    cluster: &Cluster,
    broker: i32,
    edit: impl Fn(&mut MetadataResponseTopic) + Send + 'static,
) -> Hook<MetadataRequest> {
    let rule = cluster.on::<MetadataRequest>().broker(broker).always();
    rule.rewrite(move |_, reply| reply.topics.iter_mut().for_each(&edit))
}

fn led_by_broker_0_at_first(topic: &mut MetadataResponseTopic) {
    topic.partitions.iter_mut().for_each(|it| (it.leader_id, it.leader_epoch) = (0, 0));
}

#[tokio::test(start_paused = true)]
async fn lagging_metadata_moves_no_position_and_starts_no_rebalance() {
    limited(async {
        let lags: [fn(&mut MetadataResponseTopic); 4] = [
            |topic| topic.error_code = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            |topic| topic.partitions.retain(|partition| partition.partition_index == 0),
            led_by_broker_0_at_first,
            |topic| topic.topic_id = TopicId::from([7; 16]),
        ];
        for (case, edit) in lags.into_iter().enumerate() {
            let cluster = cluster(2, 3);
            cluster.partition(TOPIC, 1).move_leader(2);
            let mut consumer =
                member(config_with(&cluster, &[("metadata.max.age.ms", "10000")])).await;
            read(&mut consumer, 6).await;
            let stale = lag(&cluster, 1, edit);
            while stale.count() < 3 {
                idle(&mut consumer, 1).await;
            }
            append(&cluster, 1);
            assert_eq!(read(&mut consumer, 2).await, each(2, 3..4), "case {case}");
            let stats = consumer.stats();
            assert_eq!((stats.rebalances, stats.offset_resets), (1, 0), "case {case}");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn broker_that_never_hears_of_a_new_leader_is_not_asked_for_ever() {
    limited(async {
        let cluster = cluster(1, 1);
        let mut consumer = member_through_broker_0(&cluster, &[]).await;
        read(&mut consumer, 1).await;
        lag(&cluster, 0, led_by_broker_0_at_first);
        cluster.on::<FetchRequest>().broker(0).always().disconnect();
        idle(&mut consumer, 1).await;
        cluster.partition(TOPIC, 0).move_leader(1);
        append(&cluster, 1);
        let seen = timeout(Duration::from_secs(10), read(&mut consumer, 1)).await;
        assert_eq!(seen.unwrap(), each(1, 1..2));
    })
    .await;
}

/// It believes that it leads, so its fetches are empty and nothing fails.
#[tokio::test(start_paused = true)]
async fn deposed_leader_that_does_not_know_is_left_within_the_metadata_age() {
    limited(async {
        let cluster = cluster(1, 1);
        let mut consumer =
            member_through_broker_0(&cluster, &[("metadata.max.age.ms", "30000")]).await;
        read(&mut consumer, 1).await;
        lag(&cluster, 0, led_by_broker_0_at_first);
        let fetches = || cluster.on::<FetchRequest>().broker(0).always();
        fetches().delay(Duration::from_millis(500));
        fetches().rewrite(|_, reply| reply.responses.clear());
        idle(&mut consumer, 1).await;
        cluster.partition(TOPIC, 0).move_leader(1);
        append(&cluster, 1);
        let seen = timeout(Duration::from_secs(30), read(&mut consumer, 1)).await;
        assert_eq!(seen.unwrap(), each(1, 1..2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_from_a_later_epoch_is_not_reset_on_the_word_of_a_deposed_leader() {
    limited(async {
        let cluster = cluster(1, 3);
        cluster.partition(TOPIC, 0).move_leader(1);
        append(&cluster, 3);
        let mut first = member(config_with(&cluster, &[])).await;
        read(&mut first, 6).await;
        first.commit().await.unwrap();
        first.close().await.unwrap();

        lag(&cluster, 0, led_by_broker_0_at_first);
        let checks = cluster.on::<OffsetForLeaderEpochRequest>().broker(0).always();
        checks.rewrite(|_, reply| {
            let end = &mut reply.topics[0].partitions[0];
            (end.error_code, end.leader_epoch, end.end_offset) = (ErrorCode::NONE, -1, -1);
        });
        let mut consumer = member_through_broker_0(&cluster, &[]).await;
        append(&cluster, 1);
        assert_eq!(read(&mut consumer, 1).await, each(1, 6..7));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn true_id_of_a_topic_is_taken_back_after_a_false_one_was_believed() {
    limited(async {
        let cluster = cluster(1, 1);
        let mut consumer =
            reader(config_with(&cluster, &[("metadata.max.age.ms", "10000")]), 1).await;
        read(&mut consumer, 1).await;
        let mut stale = cluster.on::<MetadataRequest>().times(2).rewrite(|_, reply| {
            reply.topics[0].topic_id = TopicId::from([7; 16]);
        });
        stale.fired().await;
        append(&cluster, 1);
        stale.fired().await;
        assert_eq!(read(&mut consumer, 2).await, each(1, 0..2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn missing_topic_does_not_cost_a_connection_for_each_question() {
    limited(async {
        let cluster = cluster(1, 0);
        let mut consumer = Consumer::connect(config_with(&cluster, &[])).await.unwrap();
        consumer.subscribe(["absent"]).unwrap();
        consumer.poll().await.unwrap_err();
        let before = cluster.total_connections();
        idle(&mut consumer, 50).await;
        assert!(cluster.total_connections() - before <= 10);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn metadata_that_is_older_than_a_leader_hint_does_not_stop_the_partition() {
    limited(async {
        let cluster = cluster(1, 1);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        read(&mut consumer, 1).await;
        for older in [(-1, 1), (1, 2)] {
            cluster.on::<MetadataRequest>().rewrite(move |_, reply| {
                let it = &mut reply.topics[0].partitions[0];
                (it.leader_id, it.leader_epoch) = older;
            });
        }
        let log = cluster.partition(TOPIC, 0);
        log.remove_leader();
        (1..=2).for_each(|broker| log.move_leader(broker));
        idle(&mut consumer, 5).await;
        append(&cluster, 1);
        let seen = timeout(Duration::from_secs(1), read(&mut consumer, 1)).await;
        assert_eq!(seen.unwrap(), each(1, 1..2));
    })
    .await;
}
