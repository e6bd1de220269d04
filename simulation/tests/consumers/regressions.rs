//! What seeds have found, each in its smallest form.

use std::time::Duration;

use ottla_consumer::{
    Consumer, ConsumerConfig, Error, ErrorCode, GroupProtocol, OffsetReset, TopicPartition,
};
use ottla_testkit::{Cluster, Release, protocol::messages::OffsetCommitRequest};
use tokio::time::{sleep, timeout};

use super::plan::GROUP;
use crate::{clock::paused, dice::ms, runner::Runner};

const TOPIC: &str = "orders";

/// Runs a test on one partition with three records. It fails even if it stops the paused clock.
fn scenario(test: impl AsyncFn(Cluster) + Clone + Send + 'static) {
    scenario_on(Release::default(), test);
}

fn scenario_on(release: Release, test: impl AsyncFn(Cluster) + Clone + Send + 'static) {
    let failures = Runner { threads: 1, max_failures: 1, patience: Duration::from_secs(60) }.run(
        0..1,
        move |_| {
            paused(async {
                let cluster = Cluster::builder().brokers(2).release(release).start();
                cluster.create_topic(TOPIC, 1);
                cluster.partition(TOPIC, 0).append(["a", "b", "c"]);
                timeout(ms(600_000), test(cluster)).await.map_err(|_| "the test hung".to_owned())
            })
        },
    );
    assert!(failures.is_empty(), "{failures:?}");
}

fn config(cluster: &Cluster) -> ConsumerConfig {
    ConsumerConfig::new(cluster.bootstrap_servers())
        .connector(cluster.connector())
        .group_id(GROUP)
        .auto_offset_reset(OffsetReset::Earliest)
        .random_seed(1)
}

async fn member(config: ConsumerConfig) -> Consumer {
    let consumer = Consumer::connect(config).await.unwrap();
    consumer.subscribe([TOPIC]).unwrap();
    consumer
}

#[test]
fn a_void_ack_does_not_make_the_last_commit_spin() {
    scenario(async |cluster| {
        let mut consumer = member(config(&cluster)).await;
        let records = consumer.poll_tracked().await.unwrap();
        consumer.seek(&TopicPartition::new(TOPIC, 0), 2).unwrap();
        records.for_each(|(_, ack)| ack.done());
        cluster.on::<OffsetCommitRequest>().delay_reply(ms(100));
        consumer.close().await.unwrap();
        assert_eq!(cluster.group(GROUP).committed(TOPIC, 0), Some(2));
    });
}

#[test]
fn a_next_generation_member_outlasts_being_denied_its_group() {
    scenario(async |cluster| {
        let config = config(&cluster).group_protocol(GroupProtocol::Consumer);
        let mut consumer = member(config.enable_auto_commit(false)).await;
        assert_eq!(consumer.poll().await.unwrap().len(), 3);
        cluster.group(GROUP).deny();
        let error = consumer.poll().await.unwrap_err();
        let denied = ErrorCode::GROUP_AUTHORIZATION_FAILED;
        assert!(matches!(error, Error::Group { code, .. } if code == denied), "{error}");
        cluster.group(GROUP).allow();
        cluster.partition(TOPIC, 0).append(["d"]);
        assert_eq!(consumer.recv().await.unwrap().offset(), 3);
    });
}

#[test]
fn a_handle_that_outlives_its_consumer_keeps_no_connection_open() {
    scenario(async |cluster| {
        let mut consumer = member(config(&cluster)).await;
        assert_eq!(consumer.poll().await.unwrap().len(), 3);
        let handle = consumer.handle();
        consumer.close().await.unwrap();
        cluster.wait_until(|| cluster.connections().is_empty()).await;
        assert!(matches!(handle.commit().await, Err(Error::Closed)));
    });
}

#[test]
fn a_static_leader_rebalances_on_restart_only_if_partitions_were_added_meanwhile() {
    for release in [Release::V2_8, Release::V4_4] {
        scenario_on(release, async |cluster| {
            let start = || member(config(&cluster).group_instance_id("host"));
            for _ in 0..2 {
                let mut consumer = start().await;
                assert_eq!(consumer.poll().await.unwrap().len(), 3);
                consumer.close_without_commit().await.unwrap();
                assert_eq!(cluster.group(GROUP).generation(), 1);
            }
            cluster.add_partitions(TOPIC, 1);
            cluster.partition(TOPIC, 1).append(["new"]);
            let mut consumer = start().await;
            while consumer.recv().await.unwrap().partition() != 1 {}
            assert_eq!(cluster.group(GROUP).generation(), 2);
        });
    }
}

#[test]
fn work_dropped_after_a_revoke_is_not_reported_as_stalled() {
    scenario(async |cluster| {
        let mut consumer = member(config(&cluster).fault_report_interval(ms(1000))).await;
        let records = consumer.poll_tracked().await.unwrap();
        consumer.request_rebalance().unwrap();
        sleep(ms(1)).await;
        records.for_each(|(_, ack)| assert!(ack.is_revoked()));
        sleep(ms(5000)).await;
        assert_eq!(consumer.stats().errors, 0);
        assert_eq!(consumer.poll_tracked().await.unwrap().len(), 3);
    });
}

#[test]
fn closing_names_finished_work_on_a_topic_that_is_denied() {
    scenario(async |cluster| {
        let mut consumer = member(config(&cluster)).await;
        let records = consumer.poll_tracked().await.unwrap();
        cluster.deny_topic(TOPIC);
        sleep(ms(2000)).await;
        records.for_each(|(_, ack)| ack.done());
        let error = consumer.close().await.unwrap_err().to_string();
        assert!(error.contains("orders-0 refused with TOPIC_AUTHORIZATION_FAILED"), "{error}");
    });
}

#[test]
fn a_bound_of_one_byte_still_fetches_from_two_brokers() {
    scenario(async |cluster| {
        cluster.add_partitions(TOPIC, 1);
        (0..2).for_each(|number| cluster.partition(TOPIC, number).move_leader(number));
        let mut consumer = member(config(&cluster).prefetch_max_bytes(1)).await;
        assert_eq!(consumer.poll().await.unwrap().len(), 3);
    });
}
