//! Clusters that fail, change and refuse.

use std::time::Duration;

use ottla_consumer::{Consumer, Error, ErrorCode, TopicPartition};
use ottla_testkit::{
    Broker, Cluster, Link, Release,
    protocol::{
        ApiKey, TopicId,
        messages::{ApiVersionsRequest, FetchRequest, MetadataRequest},
    },
};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// Broker 0 leads the one partition, and the consumer shares a rack with broker 2.
async fn near_a_follower(settings: &[(&str, &str)]) -> (Cluster, Consumer) {
    let cluster = Cluster::builder().racks(["a", "b", "c"]).start();
    cluster.create_topic(TOPIC, 1);
    cluster.partition(TOPIC, 0).move_leader(0);
    append(&cluster, 5);
    let mut consumer = reader(config_with(&cluster, settings).client_rack("c"), 1).await;
    assert_eq!(read(&mut consumer, 5).await, each(1, 0..5));
    (cluster, consumer)
}

fn brokers_asked(cluster: &Cluster, api: ApiKey) -> Vec<i32> {
    let log = cluster.request_log();
    let mut brokers: Vec<_> = log.iter().filter(|r| r.api_key == api).map(|r| r.broker).collect();
    brokers.dedup();
    brokers
}

#[tokio::test(start_paused = true)]
async fn unreachable_cluster_fails_connect_with_its_address() {
    limited(async {
        let cluster = cluster(1, 0);
        cluster.all_links().refuse();
        let start = Instant::now();
        let error = Consumer::connect(config_with(&cluster, &[])).await.unwrap_err();
        assert!(matches!(error, Error::Connection { .. }), "{error}");
        assert_eq!(start.elapsed().as_secs(), 60);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn connect_waits_for_a_cluster_that_is_starting() {
    limited(async {
        for trouble in [Link::refuse, Link::silence] {
            let cluster = cluster(1, 1);
            trouble(&cluster.all_links());
            let start = async {
                sleep(Duration::from_secs(45)).await;
                cluster.all_links().restore();
            };
            let (mut consumer, ()) = tokio::join!(reader(config_with(&cluster, &[]), 1), start);
            assert_eq!(read(&mut consumer, 1).await, each(1, 0..1));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn refusal_fails_connect_without_waiting_out_an_address_that_is_down() {
    limited(async {
        let cluster = cluster(1, 0);
        cluster.all_links().to_broker(0).refuse();
        cluster.on::<ApiVersionsRequest>().always().fail(ErrorCode::UNSUPPORTED_VERSION);
        let connect = Consumer::connect(config_with(&cluster, &[]));
        let error = timeout(Duration::from_secs(11), connect).await.unwrap().unwrap_err();
        assert!(matches!(error, Error::UnsupportedBroker { .. }), "{error}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn silent_bootstrap_address_does_not_delay_connect() {
    limited(async {
        let cluster = cluster(1, 0);
        (0..2).for_each(|broker| cluster.all_links().to_broker(broker).silence());
        for name in ["a", "b", "c"] {
            let connect = Consumer::connect(config(&cluster, name, Protocol::Eager));
            timeout(Duration::from_secs(1), connect).await.unwrap().unwrap();
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn missing_topic_is_reported_each_minute_while_others_flow() {
    limited(async {
        let cluster = cluster(1, 3);
        let mut consumer = member(config_with(&cluster, &[])).await;
        consumer.subscribe([TOPIC, "ordres"]).unwrap();
        assert_eq!(read(&mut consumer, 3).await, each(1, 0..3));
        for _ in 0..2 {
            let error =
                timeout(Duration::from_secs(5), consumer.poll()).await.unwrap().unwrap_err();
            assert_eq!(error.to_string(), "topic \"ordres\" does not exist");
            idle(&mut consumer, 58).await;
        }
        cluster.create_topic("ordres", 1);
        cluster.partition("ordres", 0).append(["at last"]);
        assert_eq!(consumer.recv().await.unwrap().topic(), "ordres");
        idle(&mut consumer, 200).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn missing_topic_or_partition_fails_lookups_and_manual_assignment() {
    limited(async {
        let cluster = cluster(2, 0);
        let mut consumer = reader(config_with(&cluster, &[]), 3).await;
        let start = Instant::now();
        assert!(matches!(consumer.poll().await, Err(Error::UnknownPartition { count: 2, .. })));
        assert!(matches!(
            consumer.position(&partition(2)).await,
            Err(Error::UnknownPartition { .. })
        ));
        assert!(matches!(
            consumer.end_offsets([partition(2)]).await,
            Err(Error::UnknownPartition { .. })
        ));
        assert!(matches!(consumer.partitions_for("ordres").await, Err(Error::UnknownTopic { .. })));
        let absent = [TopicPartition::new("absent", 0)];
        assert!(matches!(
            consumer.beginning_offsets(&absent).await,
            Err(Error::UnknownTopic { .. })
        ));
        consumer.assign(&absent).unwrap();
        assert!(matches!(consumer.poll().await, Err(Error::UnknownTopic { .. })));
        assert!(start.elapsed() < Duration::from_secs(20));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn refusals_name_the_topic_or_group_and_heal() {
    limited(async {
        let cluster = cluster(1, 1);
        cluster.deny_topic(TOPIC);
        let mut consumer = member(config_with(&cluster, &[])).await;
        let error = consumer.poll().await.unwrap_err();
        assert_eq!(error.to_string(), "topic \"orders\": TOPIC_AUTHORIZATION_FAILED (29)");
        cluster.allow_topic(TOPIC);
        read(&mut consumer, 1).await;
        consumer.close().await.unwrap();

        cluster.group(GROUP).deny();
        let mut consumer = member(config_with(&cluster, &[])).await;
        let error = consumer.poll().await.unwrap_err();
        assert!(
            error.to_string().starts_with("group \"billing\": GROUP_AUTHORIZATION_FAILED"),
            "{error}"
        );
        cluster.group(GROUP).allow();
        assert_eq!(read(&mut consumer, 1).await, each(1, 0..1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn outage_is_retried_in_silence_for_a_minute_and_then_reported() {
    limited(async {
        let cluster = cluster(1, 0);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        idle(&mut consumer, 1).await;
        cluster.all_links().refuse();
        idle(&mut consumer, 59).await;
        let error = timeout(Duration::from_secs(5), consumer.poll()).await.unwrap().unwrap_err();
        assert!(matches!(error, Error::Connection { .. }) && !error.is_fatal(), "{error}");
        let error = consumer.end_offsets([partition(0)]).await.unwrap_err();
        assert!(
            matches!(error, Error::Timeout { call: "end_offsets", cause: Some(_), .. }),
            "{error}"
        );

        cluster.all_links().restore();
        append(&cluster, 1);
        sleep(Duration::from_secs(10)).await;
        assert_eq!(read(&mut consumer, 1).await, each(1, 0..1), "healed faults are not reported");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn partition_without_a_leader_is_reported_after_a_minute() {
    limited(async {
        let cluster = cluster(1, 0);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        idle(&mut consumer, 1).await;
        cluster.partition(TOPIC, 0).remove_leader();
        idle(&mut consumer, 59).await;
        let error = consumer.poll().await.unwrap_err();
        assert_eq!(error.to_string(), "partition orders-0: LEADER_NOT_AVAILABLE (5)");
        cluster.partition(TOPIC, 0).move_leader(1);
        append(&cluster, 1);
        assert_eq!(read(&mut consumer, 1).await, each(1, 0..1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn rolling_restart_skips_and_repeats_nothing_on_any_release() {
    limited(async {
        for release in [Release::V2_1, Release::V2_8, Release::V3_9, Release::V4_4] {
            let cluster = Cluster::builder().brokers(3).release(release).start();
            cluster.create_topic(TOPIC, 3);
            let mut consumer = member(config_with(&cluster, &[])).await;
            for (round, broker) in (0..).zip(cluster.brokers()) {
                broker.stop();
                append(&cluster, 4);
                assert_eq!(
                    read(&mut consumer, 12).await,
                    each(3, 4 * round..4 * round + 4),
                    "{release:?}"
                );
                consumer.commit().await.unwrap();
                broker.start();
            }
            assert_eq!(cluster.group(GROUP).committed(TOPIC, 2), Some(12));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn silent_connection_is_replaced() {
    limited(async {
        let cluster = cluster(1, 1);
        cluster.on::<FetchRequest>().never_answer();
        assert_eq!(read(&mut reader(config_with(&cluster, &[]), 1).await, 1).await, each(1, 0..1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn brokers_that_all_return_elsewhere_are_found_through_the_bootstrap_name() {
    limited(async {
        for strategy in ["rebootstrap", "none"] {
            let cluster = cluster(3, 1);
            let balancer = cluster.load_balancer();
            let settings =
                [("bootstrap.servers", &*balancer), ("metadata.recovery.strategy", strategy)];
            let mut consumer = member(config_with(&cluster, &settings)).await;
            read(&mut consumer, 3).await;
            idle(&mut consumer, 6).await;
            cluster.brokers().iter().for_each(Broker::restart_at_new_address);
            append(&cluster, 1);
            match strategy {
                "none" => assert!(matches!(consumer.poll().await, Err(Error::Connection { .. }))),
                _ => assert_eq!(read(&mut consumer, 3).await, each(3, 1..2)),
            }
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn broker_can_send_the_client_back_to_its_bootstrap_list() {
    limited(async {
        let cluster = cluster(1, 0);
        let only = cluster.broker(2).address();
        let consumer = reader(config_with(&cluster, &[("bootstrap.servers", &only)]), 0).await;
        let before = cluster.total_connections();
        cluster
            .on::<MetadataRequest>()
            .rewrite(|_, reply| reply.error_code = ErrorCode::REBOOTSTRAP_REQUIRED);
        assert_eq!(consumer.partitions_for(TOPIC).await.unwrap().len(), 1);
        assert_eq!(cluster.total_connections(), before + 1);
        assert_eq!(brokers_asked(&cluster, ApiKey::Metadata), [2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn broker_that_returns_elsewhere_is_followed_by_its_id() {
    limited(async {
        let cluster = Cluster::builder().brokers(3).replication_factor(1).start();
        cluster.create_topic(TOPIC, 3);
        let mut consumer =
            member(config_with(&cluster, &[("metadata.recovery.strategy", "none")])).await;
        for (round, broker) in (0..).zip(cluster.brokers()) {
            idle(&mut consumer, 1).await;
            broker.restart_at_new_address();
            append(&cluster, 1);
            assert_eq!(read(&mut consumer, 3).await, each(3, round..round + 1));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn leader_hint_is_followed_without_waiting_for_metadata() {
    limited(async {
        let cluster = cluster(1, 1);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        read(&mut consumer, 1).await;
        let _held = cluster.on::<MetadataRequest>().always().hold();
        cluster.partition(TOPIC, 0).move_leader(2);
        append(&cluster, 1);
        assert_eq!(
            timeout(Duration::from_secs(1), read(&mut consumer, 1)).await.unwrap(),
            each(1, 1..2)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn topics_without_ids_are_fetched_by_name() {
    limited(async {
        let cluster = cluster(1, 1);
        cluster.on::<MetadataRequest>().always().rewrite(|_, reply| {
            reply.topics.iter_mut().for_each(|topic| topic.topic_id = TopicId::ZERO);
        });
        read(&mut reader(config_with(&cluster, &[]), 1).await, 1).await;
        let log = cluster.request_log();
        assert!(log.iter().filter(|r| r.api_key == ApiKey::Fetch).all(|fetch| fetch.version == 12));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn nearest_replica_serves_fetches_and_the_leader_the_rest() {
    limited(async {
        let (cluster, consumer) = near_a_follower(&[]).await;
        consumer.seek_to_end(consumer.assignment()).unwrap();
        assert_eq!(consumer.position(&partition(0)).await.unwrap(), 5);
        assert_eq!(brokers_asked(&cluster, ApiKey::Fetch), [0, 2]);
        assert_eq!(brokers_asked(&cluster, ApiKey::ListOffsets), [0]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn out_of_range_from_a_follower_resets_nothing() {
    limited(async {
        let (cluster, mut consumer) = near_a_follower(&[]).await;
        cluster.on::<FetchRequest>().broker(2).times(3).fail(ErrorCode::OFFSET_OUT_OF_RANGE);
        idle(&mut consumer, 5).await;
        append(&cluster, 1);
        assert_eq!(read(&mut consumer, 1).await, each(1, 5..6));
        assert_eq!(brokers_asked(&cluster, ApiKey::Fetch), [0, 2, 0, 2, 0, 2, 0, 2]);
        assert_eq!(consumer.stats().offset_resets, 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn follower_is_given_up_when_it_stops_or_the_preference_expires() {
    limited(async {
        let (cluster, mut consumer) = near_a_follower(&[("metadata.max.age.ms", "5000")]).await;
        let held = cluster.on::<FetchRequest>().broker(2).hold_reply();
        idle(&mut consumer, 1).await;
        append(&cluster, 1);
        idle(&mut consumer, 6).await;
        held.release();
        assert_eq!(read(&mut consumer, 1).await, each(1, 5..6));
        idle(&mut consumer, 1).await;
        assert_eq!(brokers_asked(&cluster, ApiKey::Fetch), [0, 2, 0, 2]);

        cluster.broker(2).stop();
        append(&cluster, 1);
        assert_eq!(read(&mut consumer, 1).await, each(1, 6..7));
    })
    .await;
}
