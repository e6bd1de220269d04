//! What is committed, in which order, and who hears of a failure.

use std::{collections::BTreeMap, time::Duration};

use ottla_consumer::{CommitFailure, CommitOffset, ConsumerConfig, Error, ErrorCode};
use ottla_testkit::{Cluster, protocol::messages::OffsetCommitRequest};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{
    acks::{finish_except, last_commit, track},
    *,
};

fn manual(cluster: &Cluster) -> ConsumerConfig {
    config_with(cluster, &[("enable.auto.commit", "false")])
}

fn history(cluster: &Cluster) -> Vec<i64> {
    cluster.group(GROUP).commits().iter().map(|commit| commit.offset).collect()
}

fn failures(error: Error) -> Vec<(i32, CommitFailure)> {
    let Error::Commit { failures, .. } = error else { panic!("{error}") };
    failures.into_iter().map(|(name, failure)| (name.partition(), failure)).collect()
}

#[tokio::test(start_paused = true)]
async fn handler_that_fails_halfway_and_closes_loses_nothing() {
    limited(async {
        let cluster = cluster(1, 30);
        let mut consumer = member(config_with(&cluster, &[("max.poll.records", "10")])).await;
        read(&mut consumer, 20).await;
        // The timer, a handle and closing all run while the second batch is unfinished.
        sleep(Duration::from_secs(20)).await;
        consumer.handle().commit().await.unwrap();
        consumer.close().await.unwrap();
        assert_eq!(history(&cluster).into_iter().max(), Some(10));
        assert_eq!(read(&mut member(config_with(&cluster, &[])).await, 20).await, each(1, 10..30));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn auto_commit_follows_the_next_poll_and_does_not_repeat_it_at_each_tick() {
    limited(async {
        let cluster = cluster(1, 10);
        let mut consumer = member(config_with(&cluster, &[])).await;
        read(&mut consumer, 10).await;
        idle(&mut consumer, 29).await;
        assert_eq!(history(&cluster), [10]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_committed_with_auto_commit_off_or_by_the_close_that_commits_nothing() {
    limited(async {
        let cluster = cluster(1, 10);
        let mut consumer = member(manual(&cluster)).await;
        read(&mut consumer, 10).await;
        idle(&mut consumer, 20).await;
        consumer.close().await.unwrap();

        let mut consumer = member(config_with(&cluster, &[])).await;
        read(&mut consumer, 10).await;
        idle(&mut consumer, 1).await;
        consumer.close_without_commit().await.unwrap();
        assert!(history(&cluster).is_empty() && cluster.group(GROUP).members().is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_partitions_marks_only_those_done() {
    limited(async {
        let cluster = Cluster::new();
        cluster.create_topic(TOPIC, 2);
        append(&cluster, 5);
        let mut consumer = member(config_with(&cluster, &[])).await;
        assert_eq!(consumer.poll().await.unwrap().len(), 10);
        consumer.commit_partitions([partition(1)]).await.unwrap();
        consumer.close().await.unwrap();
        let group = cluster.group(GROUP);
        assert_eq!((group.committed(TOPIC, 0), group.committed(TOPIC, 1)), (Some(0), Some(5)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn metadata_comes_back_and_survives_the_timer() {
    limited(async {
        let cluster = cluster(2, 5);
        let mut consumer = member(config_with(&cluster, &[])).await;
        read(&mut consumer, 10).await;
        let offset = CommitOffset::new(5).with_metadata("checkpoint \"7\" é");
        consumer.commit_offsets([(partition(0), &offset)]).await.unwrap();
        idle(&mut consumer, 20).await;
        consumer.commit().await.unwrap();
        let committed = consumer.committed([partition(0), partition(9)]).await.unwrap();
        assert_eq!(committed, BTreeMap::from([(partition(0), offset.with_leader_epoch(0))]));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_carries_the_epoch_of_the_last_record_read() {
    limited(async {
        let cluster = cluster(1, 2);
        cluster.partition(TOPIC, 0).move_leader(1);
        append(&cluster, 2);
        let mut consumer = member(manual(&cluster)).await;
        for _ in 0..4 {
            consumer.recv().await.unwrap();
            consumer.commit().await.unwrap();
        }
        consumer.commit_offsets([(partition(0), 2)]).await.unwrap();
        consumer.seek(&partition(0), 1).unwrap();
        consumer.commit().await.unwrap();
        let commits = cluster.group(GROUP).commits();
        let sent: Vec<_> =
            commits.iter().map(|commit| (commit.offset, commit.leader_epoch)).collect();
        assert_eq!(sent, [(1, 0), (2, 0), (3, 1), (4, 1), (2, 0), (1, -1)]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn retried_commit_never_overtakes_or_follows_a_newer_one() {
    limited(async {
        let cluster = cluster(1, 10);
        let consumer = reader(manual(&cluster), 1).await;
        let mut failed =
            cluster.on::<OffsetCommitRequest>().fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        let handle = consumer.handle();
        let older = tokio::spawn(async move { handle.commit_offsets([(partition(0), 8)]).await });
        failed.fired().await;
        consumer.commit_offsets([(partition(0), 3)]).await.unwrap();
        older.await.unwrap().unwrap();
        sleep(Duration::from_secs(90)).await;
        assert_eq!(history(&cluster), [3]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn lookup_sees_a_commit_that_was_not_waited_for() {
    limited(async {
        let cluster = cluster(1, 10);
        let mut consumer = member(manual(&cluster)).await;
        read(&mut consumer, 10).await;
        cluster.on::<OffsetCommitRequest>().times(3).fail(ErrorCode::NOT_COORDINATOR);
        consumer.commit_nowait().unwrap();
        assert_eq!(consumer.committed([partition(0)]).await.unwrap()[&partition(0)].offset(), 10);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn partition_that_is_assigned_again_starts_after_its_own_last_commit() {
    limited(async {
        let cluster = cluster(2, 10);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        read(&mut consumer, 10).await;
        idle(&mut consumer, 1).await;
        cluster.on::<OffsetCommitRequest>().times(3).fail(ErrorCode::NOT_COORDINATOR);
        consumer.assign([partition(1)]).unwrap();
        consumer.assign([partition(0)]).unwrap();
        assert_eq!(consumer.position(&partition(0)).await.unwrap(), 10);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn failure_is_reported_per_partition() {
    limited(async {
        let cluster = cluster(2, 1);
        let consumer = reader(manual(&cluster), 2).await;
        let large = CommitOffset::new(1).with_metadata("x".repeat(5000));
        let error =
            consumer.commit_offsets([(partition(0), 1.into()), (partition(1), large)]).await;
        let failed = failures(error.unwrap_err());
        assert!(matches!(
            failed[..],
            [(1, CommitFailure::Refused(ErrorCode::OFFSET_METADATA_TOO_LARGE))]
        ));
        assert_eq!(history(&cluster), [1]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn failure_of_a_commit_that_nobody_waits_for_comes_out_of_poll_or_close() {
    limited(async {
        let cluster = cluster(1, 0);
        let mut consumer = reader(manual(&cluster), 1).await;
        cluster.on::<OffsetCommitRequest>().always().fail(ErrorCode::GROUP_AUTHORIZATION_FAILED);
        consumer.commit_offsets_nowait([(partition(0), 0)]).unwrap();
        let error = consumer.poll().await.unwrap_err();
        assert!(
            error.to_string().contains(GROUP) && error.to_string().contains("AUTHORIZATION"),
            "{error}"
        );
        consumer.commit_offsets_nowait([(partition(0), 0)]).unwrap();
        assert_eq!(failures(consumer.close().await.unwrap_err()).len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn refused_auto_commit_is_reported_once_a_minute() {
    limited(async {
        let cluster = cluster(1, 1);
        let mut consumer = member(config_with(&cluster, &[])).await;
        cluster.on::<OffsetCommitRequest>().always().fail(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        read(&mut consumer, 1).await;
        for _ in 0..2 {
            let error =
                timeout(Duration::from_secs(10), consumer.poll()).await.unwrap().unwrap_err();
            assert_eq!(failures(error).len(), 1);
            idle(&mut consumer, 58).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_gives_up_at_its_deadline_with_the_cause() {
    limited(async {
        let cluster = cluster(1, 1);
        let consumer = reader(manual(&cluster), 1).await;
        cluster.all_links().refuse();
        let start = Instant::now();
        let error = consumer.commit_offsets([(partition(0), 1)]).await.unwrap_err();
        assert_eq!(start.elapsed().as_secs(), 60);
        assert!(error.to_string().contains("timed out: cannot reach broker"), "{error}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_from_outside_a_live_group_is_refused_at_once() {
    limited(async {
        let cluster = cluster(1, 1);
        let mut inside = member(config(&cluster, "b", Protocol::Eager)).await;
        read(&mut inside, 1).await;
        let error = reader(manual(&cluster), 1)
            .await
            .commit_offsets([(partition(0), 1)])
            .await
            .unwrap_err();
        assert!(matches!(
            failures(error)[..],
            [(0, CommitFailure::Refused(ErrorCode::UNKNOWN_MEMBER_ID))]
        ));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn failing_commit_does_not_block_the_rebalance() {
    limited(async {
        let cluster = cluster(2, 5);
        let mut consumer = member(config_with(&cluster, &[])).await;
        read(&mut consumer, 10).await;
        cluster.on::<OffsetCommitRequest>().always().fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        consumer.request_rebalance().unwrap();
        let failed = failures(consumer.poll().await.unwrap_err());
        assert!(matches!(
            failed[..],
            [(0, CommitFailure::TimedOut(_)), (1, CommitFailure::TimedOut(_))]
        ));
        assert_eq!(read(&mut consumer, 10).await, each(2, 0..5));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn list_of_finished_offsets_shrinks_until_the_broker_takes_it() {
    fn length(commit: &OffsetCommitRequest) -> usize {
        commit.topics[0].partitions[0].committed_metadata.as_ref().unwrap().len()
    }
    for limit in [0, 200] {
        limited(async {
            let cluster = cluster(1, 2000);
            let refusals = cluster.on().always().matching(move |commit| length(commit) > limit);
            let refusals = refusals.fail(ErrorCode::OFFSET_METADATA_TOO_LARGE);
            let mut consumer = member(config_with(&cluster, &[])).await;
            let mut acks = track(&mut consumer, 2000).await;
            finish_except(&mut acks, &Vec::from_iter((0..2000).step_by(2)));
            idle(&mut consumer, 60).await;
            assert!((1..=4).contains(&refusals.count()), "{} refusals", refusals.count());
            assert_eq!(last_commit(&cluster).metadata.is_empty(), limit == 0);

            let sent = cluster.request_count::<OffsetCommitRequest>();
            finish_except(&mut acks, &Vec::from_iter((2..2000).step_by(2)));
            idle(&mut consumer, 20).await;
            assert_eq!(cluster.request_count::<OffsetCommitRequest>(), sent + 1);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn commit_that_the_broker_cannot_store_is_sent_again_without_its_list() {
    limited(async {
        let cluster = cluster(1, 10);
        let mut consumer = member(config_with(&cluster, &[])).await;
        let mut acks = track(&mut consumer, 10).await;
        finish_except(&mut acks, &[3]);
        cluster.on::<OffsetCommitRequest>().fail(ErrorCode::UNKNOWN_SERVER_ERROR);
        for listed in [false, true] {
            consumer.commit().await.unwrap();
            let commit = last_commit(&cluster);
            assert_eq!((commit.offset, !commit.metadata.is_empty()), (3, listed));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_to_a_deleted_or_denied_topic_fails_without_waiting_for_its_deadline() {
    for code in [ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, ErrorCode::TOPIC_AUTHORIZATION_FAILED] {
        limited(async {
            let cluster = cluster(1, 1);
            let mut consumer = reader(manual(&cluster), 1).await;
            read(&mut consumer, 1).await;
            match code {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => cluster.delete_topic(TOPIC),
                _ => cluster.deny_topic(TOPIC),
            }
            for _ in 0..2 {
                let start = Instant::now();
                let failed = failures(consumer.commit().await.unwrap_err());
                assert!(matches!(failed[..], [(0, CommitFailure::Refused(got))] if got == code));
                assert!(start.elapsed() < Duration::from_secs(5));
                let _ = consumer.handle().partitions_for(TOPIC).await;
            }
        })
        .await;
    }
}
