//! Positions while look-ups fail and leaders change.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use ottla_consumer::ErrorCode;
use ottla_testkit::{Record, protocol::messages::*};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn failed_lookup_of_a_logs_start_does_not_trigger_the_reset_policy() {
    limited(async {
        for fault in 0..8 {
            let cluster = cluster(1, 10);
            let settings = [("auto.offset.reset", "latest"), ("request.timeout.ms", "1000")];
            let mut consumer = reader(config_with(&cluster, &settings), 1).await;
            idle(&mut consumer, 1).await;
            let rule = cluster.on::<ListOffsetsRequest>().times(10);
            let hook = match fault {
                0 => rule.disconnect(),
                1 => rule.never_answer(),
                2 => rule.cut_reply(10),
                3 => rule.fail(ErrorCode::OFFSET_NOT_AVAILABLE),
                4 => rule.fail(ErrorCode::NOT_LEADER_OR_FOLLOWER),
                5 => rule.fail(ErrorCode::UNKNOWN_SERVER_ERROR),
                6 => rule.rewrite(|_, reply| reply.topics[0].partitions[0].offset = -1),
                _ => rule.rewrite(|_, reply| reply.topics.clear()),
            };
            cluster.partition(TOPIC, 0).trim_to(4);
            consumer.seek_to_beginning([partition(0)]).unwrap();
            assert_eq!(read(&mut consumer, 6).await, each(1, 4..10), "fault {fault}");
            assert_eq!(hook.count(), 10);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn names_that_do_not_resolve_for_a_while_do_not_trigger_the_reset_policy() {
    limited(async {
        let cluster = cluster(1, 10);
        cluster.group(GROUP).set_committed(TOPIC, 0, 4);
        let (failures, connect) = (Arc::new(AtomicUsize::new(0)), cluster.connector());
        let left = Arc::clone(&failures);
        let config = config_with(&cluster, &[("auto.offset.reset", "latest")]);
        let config = config.connector(move |host, port| {
            let fails = left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
            let stream = (!fails).then(|| connect(host, port));
            async { stream.ok_or(io::Error::other("failed to lookup address information"))?.await }
        });
        let mut consumer = reader(config, 0).await;
        failures.store(10, Relaxed);
        consumer.assign([partition(0)]).unwrap();
        assert_eq!(read(&mut consumer, 6).await, each(1, 4..10));
        assert_eq!(failures.load(Relaxed), 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn old_leaders_reply_during_validation_is_dropped_and_a_second_truncation_is_found() {
    limited(async {
        let cluster = cluster(1, 5);
        let log = cluster.partition(TOPIC, 0);
        append(&cluster, 5);
        let mut consumer =
            reader(config_with(&cluster, &[("metadata.max.age.ms", "1000")]), 1).await;
        read(&mut consumer, 10).await;
        let mut fetch = cluster.on::<FetchRequest>().hold();
        fetch.arrived().await;
        append(&cluster, 5);
        let mut reply = cluster.on::<FetchRequest>().hold_reply();
        drop(fetch);
        reply.arrived().await;

        let mut validation = cluster.on::<OffsetForLeaderEpochRequest>().hold_reply();
        log.truncate(10);
        validation.arrived().await;
        reply.release();
        idle(&mut consumer, 1).await;
        assert_eq!(log.truncate(5), 5);
        append(&cluster, 12);
        validation.release();
        assert_eq!(read(&mut consumer, 12).await, each(1, 5..17));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn exception_in_answer_to_api_versions_does_not_skip_the_check_for_truncation() {
    limited(async {
        let cluster = cluster(1, 5);
        append(&cluster, 5);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        read(&mut consumer, 10).await;
        cluster.on::<ApiVersionsRequest>().times(3).fail(ErrorCode::UNKNOWN_SERVER_ERROR);
        cluster.partition(TOPIC, 0).truncate(5);
        append(&cluster, 7);
        assert_eq!(read(&mut consumer, 2).await, each(1, 5..12));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn added_partition_loses_its_first_records_under_latest_alone() {
    limited(async {
        let now = i64::try_from(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis()).unwrap();
        for (policy, start) in [("latest", 2), ("earliest", 0), ("by_duration:PT10M", 0)] {
            let cluster = cluster(1, 0);
            let settings = [("auto.offset.reset", policy), ("metadata.max.age.ms", "10000")];
            let mut consumer = member(config_with(&cluster, &settings)).await;
            idle(&mut consumer, 1).await;
            cluster.add_partitions(TOPIC, 1);
            let write = || cluster.partition(TOPIC, 1).append([Record::new().with_timestamp(now)]);
            (0..2).for_each(|_| _ = write());
            let later = async {
                sleep(Duration::from_secs(11)).await;
                write();
            };
            let (seen, ()) = tokio::join!(read(&mut consumer, 3 - start as usize), later);
            assert_eq!(seen[&1], Vec::from_iter(start..3), "{policy}");
        }
    })
    .await;
}
