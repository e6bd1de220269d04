//! When a stored commit is written again, and what a refusal leaves behind.

use ottla_consumer::{CommitFailure, CommitOffset, Error, ErrorCode};
use ottla_testkit::protocol::messages::OffsetCommitRequest;
use tokio::time::sleep;

use crate::support::{acks::*, *};

under_each_protocol! {
    other_clients_metadata_stays_until_the_offset_moves,
}

async fn other_clients_metadata_stays_until_the_offset_moves(protocol: Protocol) {
    let cluster = cluster(1, 5);
    let tool = reader(config(&cluster, "tool", protocol), 0).await;
    let theirs = CommitOffset::new(5).with_metadata("theirs");
    tool.commit_offsets([(partition(0), theirs)]).await.unwrap();

    let mut consumer = member(config(&cluster, "a", protocol)).await;
    idle(&mut consumer, 20).await;
    assert_eq!(last_commit(&cluster).metadata, "theirs");
    append(&cluster, 1);
    read(&mut consumer, 1).await;
    idle(&mut consumer, 6).await;
    let commit = last_commit(&cluster);
    assert_eq!((commit.offset, &*commit.metadata), (6, ""));
}

#[tokio::test(start_paused = true)]
async fn consumer_outside_a_group_keeps_its_offsets_from_expiring() {
    limited(async {
        let cluster = cluster(1, 5);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        read(&mut consumer, 5).await;
        idle(&mut consumer, 22).await;
        let commits = cluster.group(GROUP).commits();
        assert_eq!(Vec::from_iter(commits.iter().map(|commit| commit.offset)), [5; 4]);
        let stats = consumer.stats();
        assert_eq!((stats.records, stats.commits), (5, 4));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn refused_metadata_does_not_spoil_later_commits() {
    limited(async {
        // One is past the broker's limit, and one does not fit the wire.
        for (bytes, requests) in [(5_000, 1), (40_000, 0)] {
            let cluster = cluster(1, 5);
            let mut consumer = member(config_with(&cluster, &[]).enable_auto_commit(false)).await;
            read(&mut consumer, 5).await;
            let large = CommitOffset::new(5).with_metadata("x".repeat(bytes));
            let error = consumer.commit_offsets([(partition(0), large)]).await.unwrap_err();
            let Error::Commit { failures, .. } = error else { panic!("{error}") };
            assert!(matches!(
                failures[&partition(0)],
                CommitFailure::Refused(ErrorCode::OFFSET_METADATA_TOO_LARGE)
            ));
            assert_eq!(cluster.request_count::<OffsetCommitRequest>(), requests);
            consumer.commit().await.unwrap();
            assert_eq!(committed(&cluster), Some(5));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_that_is_fenced_stops_the_consumer() {
    limited(async {
        let cluster = cluster(1, 5);
        let mut consumer = member(config_with(&cluster, &[]).group_instance_id("one")).await;
        read(&mut consumer, 5).await;
        cluster.on::<OffsetCommitRequest>().fail(ErrorCode::FENCED_INSTANCE_ID);
        consumer.commit().await.unwrap_err();
        let error = consumer.poll().await.unwrap_err();
        assert!(matches!(error, Error::Fenced { .. }) && error.is_fatal(), "{error}");
        assert_eq!(committed(&cluster), None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_is_not_sent_again_while_its_topic_may_be_deleted() {
    limited(async {
        let cluster = cluster(1, 5);
        let mut consumer = reader(config_with(&cluster, &[]).enable_auto_commit(false), 1).await;
        read(&mut consumer, 5).await;
        // With nothing fetched, only the commit can find out.
        consumer.pause([partition(0)]).unwrap();
        sleep(SECOND).await;
        cluster.delete_topic(TOPIC);
        consumer.commit_nowait().unwrap();
        sleep(SECOND).await;
        assert_eq!(cluster.request_count::<OffsetCommitRequest>(), 1);
    })
    .await;
}
