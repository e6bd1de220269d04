//! Where partitions start, and what may move them.

use std::time::{Duration, SystemTime};

use ottla_consumer::{CommitOffset, Error, ErrorCode};
use ottla_testkit::{
    Cluster, Record, Release,
    protocol::{
        Request,
        messages::{
            FetchRequest, ListOffsetsRequest, OffsetFetchRequest, OffsetForLeaderEpochRequest,
        },
    },
};
use tokio::time::sleep;

use crate::support::*;

async fn seek_while_reply_is_held<R: Request>(cluster: &Cluster) {
    let mut held = cluster.on::<R>().hold_reply();
    let mut consumer = reader(config_with(cluster, &[]), 1).await;
    held.arrived().await;
    consumer.seek(&partition(0), 8).unwrap();
    held.release();
    assert_eq!(read(&mut consumer, 2).await, each(1, 8..10), "{}", R::KEY);
    idle(&mut consumer, 2).await;
}

#[tokio::test(start_paused = true)]
async fn late_reply_does_not_undo_a_seek() {
    limited(async {
        seek_while_reply_is_held::<FetchRequest>(&cluster(1, 10)).await;
        seek_while_reply_is_held::<ListOffsetsRequest>(&cluster(1, 10)).await;
        seek_while_reply_is_held::<OffsetFetchRequest>(&cluster(1, 10)).await;

        let cluster = cluster(1, 10);
        let consumer = reader(config_with(&cluster, &[]), 0).await;
        consumer
            .commit_offsets([(partition(0), CommitOffset::new(3).with_leader_epoch(0))])
            .await
            .unwrap();
        cluster.partition(TOPIC, 0).move_leader(2);
        seek_while_reply_is_held::<OffsetForLeaderEpochRequest>(&cluster).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn seek_to_the_ends_and_by_time() {
    limited(async {
        let cluster = cluster(1, 0);
        let log = cluster.partition(TOPIC, 0);
        log.append((0..10).map(|n| Record::from("r").with_timestamp(1000 + 10 * n)));
        log.trim_to(2);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        let name = partition(0);
        consumer.seek_to_end([&name]).unwrap();
        assert_eq!(consumer.position(&name).await.unwrap(), 10);
        consumer.seek_to_beginning([&name]).unwrap();
        assert_eq!(consumer.recv().await.unwrap().offset(), 2);

        let found = consumer.offsets_for_times([(&name, 1055)]).await.unwrap()[&name];
        assert_eq!((found.offset(), found.timestamp()), (6, 1060));
        assert!(consumer.offsets_for_times([(&name, 5000)]).await.unwrap().is_empty());
        assert!(matches!(
            consumer.offsets_for_times([(&name, -1)]).await,
            Err(Error::Usage { .. })
        ));
        assert!(matches!(consumer.seek(&name, -1), Err(Error::Usage { .. })));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn reset_policy_decides_where_a_new_group_starts() {
    limited(async {
        let now = i64::try_from(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis()).unwrap();
        for (policy, start) in
            [("earliest", 0), ("latest", 3), ("by_duration:PT90M", 1), ("by_duration:PT1M", 3)]
        {
            let cluster = cluster(1, 0);
            let aged = |minutes: i64| Record::from("r").with_timestamp(now - minutes * 60_000);
            cluster.partition(TOPIC, 0).append([120, 60, 30].map(aged));
            let consumer = reader(config_with(&cluster, &[("auto.offset.reset", policy)]), 1).await;
            assert_eq!(consumer.position(&partition(0)).await.unwrap(), start, "{policy}");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn start_at_the_end_is_committed_so_that_the_next_owner_skips_nothing() {
    limited(async {
        let cluster = cluster(1, 3);
        let mut consumer = member(unset_policy(&cluster)).await;
        idle(&mut consumer, 1).await;
        consumer.close().await.unwrap();
        append(&cluster, 2);
        assert_eq!(read(&mut member(unset_policy(&cluster)).await, 2).await, each(1, 3..5));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn start_at_the_end_is_committed_at_once_so_that_a_crash_loses_nothing() {
    limited(async {
        let cluster = cluster(1, 3);
        let mut consumer = reader(unset_policy(&cluster), 1).await;
        idle(&mut consumer, 1).await;
        append(&cluster, 2);
        read(&mut consumer, 2).await;
        drop(consumer);
        let mut next = reader(unset_policy(&cluster), 1).await;
        assert_eq!(next.position(&partition(0)).await.unwrap(), 3);
        assert_eq!(read(&mut next, 2).await, each(1, 3..5));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn seek_to_the_end_is_not_committed_at_once() {
    limited(async {
        let cluster = cluster(1, 10);
        cluster.group(GROUP).set_committed(TOPIC, 0, 3);
        let consumer = reader(unset_policy(&cluster), 1).await;
        consumer.seek_to_end([partition(0)]).unwrap();
        assert_eq!(consumer.position(&partition(0)).await.unwrap(), 10);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(cluster.group(GROUP).committed(TOPIC, 0), Some(3));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_commit_and_no_policy_is_an_error_until_a_seek() {
    limited(async {
        let cluster = cluster(1, 3);
        let mut consumer = reader(config_with(&cluster, &[("auto.offset.reset", "none")]), 1).await;
        assert!(matches!(consumer.position(&partition(0)).await, Err(Error::NoOffset { .. })));
        assert!(matches!(consumer.poll().await, Err(Error::NoOffset { .. })));
        consumer.seek(&partition(0), 9).unwrap();
        assert!(matches!(consumer.poll().await, Err(Error::OffsetOutOfRange { offset: 9, .. })));
        idle(&mut consumer, 59).await;
        assert!(matches!(consumer.poll().await, Err(Error::OffsetOutOfRange { offset: 9, .. })));
        consumer.seek(&partition(0), 1).unwrap();
        assert_eq!(read(&mut consumer, 2).await, each(1, 1..3));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn position_below_the_log_resumes_at_its_start_unless_a_policy_was_set() {
    limited(async {
        for (policy, start) in [(None, 6), (Some("earliest"), 6), (Some("latest"), 10)] {
            let cluster = cluster(1, 10);
            cluster.group(GROUP).set_committed(TOPIC, 0, 2);
            cluster.partition(TOPIC, 0).trim_to(6);
            let mut config = unset_policy(&cluster);
            policy
                .into_iter()
                .for_each(|policy| _ = config.set("auto.offset.reset", policy).unwrap());
            let mut consumer = reader(config, 1).await;
            sleep(Duration::from_secs(1)).await;
            append(&cluster, 1);
            assert_eq!(consumer.recv().await.unwrap().offset(), start, "{policy:?}");
            assert_eq!(consumer.stats().offset_resets, 1);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn records_fetched_before_the_log_was_trimmed_are_delivered_first() {
    limited(async {
        let cluster = cluster(1, 5);
        let mut held =
            cluster.on::<FetchRequest>().matching(|fetch| fetch.session_epoch == 1).hold();
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        held.arrived().await;
        append(&cluster, 5);
        cluster.partition(TOPIC, 0).trim_to(8);
        held.release();
        sleep(Duration::from_secs(5)).await;
        assert_eq!(read(&mut consumer, 7).await[&0], [0, 1, 2, 3, 4, 8, 9]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn failed_lookup_of_the_commit_is_never_read_as_no_commit() {
    limited(async {
        for fault in 0..7 {
            let cluster = cluster(1, 10);
            cluster.group(GROUP).set_committed(TOPIC, 0, 4);
            let rule = cluster.on::<OffsetFetchRequest>().times(10);
            let hook = match fault {
                0 => rule.disconnect(),
                1 => rule.cut_reply(10),
                2 => rule.fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
                3 => rule.fail(ErrorCode::NOT_COORDINATOR),
                4 => rule.fail(ErrorCode::UNSTABLE_OFFSET_COMMIT),
                5 => rule.fail(ErrorCode::STALE_MEMBER_EPOCH),
                _ => rule.rewrite(|_, reply| reply.groups[0].topics.clear()),
            };
            let mut consumer = member(unset_policy(&cluster)).await;
            assert_eq!(read(&mut consumer, 6).await, each(1, 4..10), "fault {fault}");
            assert_eq!(hook.count(), 10);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn offsets_held_by_an_open_transaction_are_waited_for() {
    limited(async {
        let cluster = cluster(1, 10);
        let producer = cluster.transactional_producer();
        producer.send_offset(&cluster.group(GROUP), &cluster.partition(TOPIC, 0), 7);
        let mut consumer = member(config_with(&cluster, &[])).await;
        idle(&mut consumer, 20).await;
        producer.commit();
        assert_eq!(read(&mut consumer, 3).await, each(1, 7..10));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn failed_validation_does_not_trigger_the_reset_policy() {
    limited(async {
        let cluster = cluster(1, 5);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        read(&mut consumer, 5).await;
        cluster.on::<OffsetForLeaderEpochRequest>().times(5).disconnect();
        cluster.on::<OffsetForLeaderEpochRequest>().times(4).fail(ErrorCode::UNKNOWN_LEADER_EPOCH);
        let silence = cluster.on::<OffsetForLeaderEpochRequest>().never_answer();
        cluster.partition(TOPIC, 0).move_leader(2);
        append(&cluster, 2);
        assert_eq!(read(&mut consumer, 2).await, each(1, 5..7));
        assert_eq!((silence.count(), consumer.stats().offset_resets), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn leader_that_moves_twice_during_validation_keeps_the_position() {
    limited(async {
        let cluster = cluster(1, 5);
        let log = cluster.partition(TOPIC, 0);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        read(&mut consumer, 5).await;
        let mut held = cluster.on::<OffsetForLeaderEpochRequest>().hold();
        log.move_leader(1);
        assert_eq!(held.arrived().await.topics[0].partitions[0].current_leader_epoch, 1);
        log.move_leader(2);
        append(&cluster, 2);
        held.release();
        assert_eq!(read(&mut consumer, 2).await, each(1, 5..7));
        let last = cluster.requests::<OffsetForLeaderEpochRequest>().pop().unwrap();
        assert_eq!(last.topics[0].partitions[0].current_leader_epoch, 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn truncated_log_is_read_again_from_where_it_diverges() {
    limited(async {
        for restarts in [false, true] {
            let cluster = cluster(1, 5);
            append(&cluster, 5);
            let mut consumer = reader(config_with(&cluster, &[]), 1).await;
            read(&mut consumer, 10).await;
            consumer.commit().await.unwrap();
            assert_eq!(cluster.partition(TOPIC, 0).truncate(5), 5);
            append(&cluster, 7);
            if restarts {
                consumer = reader(config_with(&cluster, &[]), 1).await;
            }
            assert_eq!(read(&mut consumer, 7).await, each(1, 5..12), "restarts: {restarts}");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn truncation_without_a_policy_is_reported_with_the_offset_to_seek_to() {
    limited(async {
        let cluster = cluster(1, 5);
        append(&cluster, 5);
        let mut consumer = reader(config_with(&cluster, &[("auto.offset.reset", "none")]), 1).await;
        consumer.seek(&partition(0), 0).unwrap();
        read(&mut consumer, 10).await;
        cluster.partition(TOPIC, 0).truncate(5);
        append(&cluster, 7);
        let error = consumer.poll().await.unwrap_err();
        assert!(matches!(error, Error::LogTruncated { offset: 10, end_offset: 5, .. }), "{error}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn recreated_topic_is_read_from_its_start_and_gets_no_old_offset() {
    limited(async {
        for release in [Release::V2_8, Release::V4_4] {
            let cluster = Cluster::builder().brokers(3).release(release).start();
            cluster.create_topic(TOPIC, 1);
            cluster.partition(TOPIC, 0).move_leader(1);
            let mut consumer = member(unset_policy(&cluster)).await;
            idle(&mut consumer, 1).await;
            append(&cluster, 5);
            read(&mut consumer, 5).await;
            cluster.delete_topic(TOPIC);
            consumer.commit_nowait().unwrap();
            sleep(Duration::from_millis(500)).await;
            cluster.create_topic(TOPIC, 1);
            append(&cluster, 8);
            assert_eq!(read(&mut consumer, 8).await, each(1, 0..8), "{release:?}");
            assert!(cluster.group(GROUP).commits().iter().all(|commit| commit.offset == 0));
        }
    })
    .await;
}
