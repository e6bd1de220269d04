//! An offset that was read in one topic is never stored for another of the same name.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use ottla_consumer::{Consumer, Error, Order, Processor};
use ottla_testkit::{
    Cluster, Release,
    protocol::{ApiKey, messages::*},
};
use tokio::time::sleep;

use crate::support::{acks::*, recorder::secs, *};

/// Makes tests of every `async fn NAME(Cluster, Protocol)`, for each kind of broker with topic ids.
macro_rules! wherever_topics_have_ids {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::*;

            under_each_protocol!(ids_in_commits, ids_in_fetches);
            under_protocols!({ eager: Eager, cooperative: Cooperative } for ids_only_in_metadata);

            async fn ids_in_commits(protocol: Protocol) {
                super::$name(Cluster::new(), protocol).await;
            }

            async fn ids_in_fetches(protocol: Protocol) {
                super::$name(commits_by_name(), protocol).await;
            }

            async fn ids_only_in_metadata(protocol: Protocol) {
                super::$name(Cluster::builder().release(Release::V2_8).start(), protocol).await;
            }
        }
    )*};
}

wherever_topics_have_ids! {
    processor_with_a_backlog_skips_nothing_of_the_new_topic,
    timer_stores_no_old_offset,
    commit_stores_no_old_offset,
    commit_of_given_offsets_stores_no_old_offset,
    close_stores_no_old_offset,
    close_leaves_a_start_for_a_successor_that_never_knew_the_old_topic,
    unchanged_offset_is_not_written_to_the_new_topic,
    paused_partition_of_a_topic_that_stays_is_committed,
}

under_each_protocol! {
    commit_in_flight_is_not_stored_for_the_new_topic,
    commit_by_id_asks_for_no_metadata,
    commit_by_name_of_a_partition_that_is_fetched_asks_for_no_metadata,
    commit_by_name_does_not_rely_on_a_fetch_that_was_only_just_sent,
    commit_by_name_fails_if_the_id_cannot_be_confirmed,
}

under_protocols! {
    { eager: Eager, cooperative: Cooperative } for
    without_ids_a_paused_partition_is_committed_with_no_check,
    without_ids_an_unchanged_offset_is_not_written_to_the_new_topic,
}

fn commits_by_name() -> Cluster {
    let builder = Cluster::builder().max_version(ApiKey::OffsetCommit, 9);
    builder.max_version(ApiKey::OffsetFetch, 9).start()
}

/// A member with ten records in hand, whose partition is paused and so is not fetched.
async fn holder(cluster: &Cluster, protocol: Protocol, commit_seconds: u64) -> (Consumer, Acks) {
    cluster.create_topic(TOPIC, 1);
    append(cluster, 10);
    let config = config(cluster, "a", protocol).auto_commit_interval(secs(commit_seconds));
    let mut consumer = member(config).await;
    let acks = track(&mut consumer, 10).await;
    consumer.pause([partition(0)]).unwrap();
    idle_tracked(&mut consumer, secs(2)).await;
    (consumer, acks)
}

fn recreate(cluster: &Cluster) {
    cluster.recreate_topic(TOPIC, 1);
    append(cluster, 15);
}

/// Nothing of the new topic was read, so its commit can only be absent or at the start.
#[track_caller]
fn assert_nothing_passed(cluster: &Cluster) {
    assert_eq!(committed(cluster).unwrap_or(0), 0);
}

async fn processor_with_a_backlog_skips_nothing_of_the_new_topic(
    cluster: Cluster,
    protocol: Protocol,
) {
    cluster.create_topic(TOPIC, 1);
    for _ in 0..30 {
        cluster.partition(TOPIC, 0).append(vec![("old", "x".repeat(1000)); 100]);
    }
    let handled = Arc::new(Mutex::new(BTreeSet::new()));
    let run = async |name, seconds| {
        let config = config(&cluster, name, protocol).max_unacked_records(400);
        let config = config.prefetch_partition_bytes(200_000).max_partition_fetch_bytes(200_000);
        let handled = Arc::clone(&handled);
        let processor = Processor::new(move |record, _| {
            let handled = Arc::clone(&handled);
            async move {
                sleep(200 * MILLISECOND).await;
                if record.key() == Some(b"new") {
                    handled.lock().unwrap().insert(record.offset());
                }
                Ok(())
            }
        });
        let processor = processor.concurrency(2).order(Order::Unordered);
        processor.run(member(config).await, sleep(secs(seconds))).await.unwrap();
    };
    let rebalance_after_a_recreation = async {
        sleep(secs(3)).await;
        cluster.recreate_topic(TOPIC, 1);
        cluster.partition(TOPIC, 0).append(vec![("new", ""); 150]);
        sleep(secs(7)).await;
        run("b", 80).await;
    };
    tokio::join!(run("a", 90), rebalance_after_a_recreation);
    let handled = handled.lock().unwrap();
    assert_eq!((handled.first(), handled.len()), (Some(&0), 150));
}

async fn timer_stores_no_old_offset(cluster: Cluster, protocol: Protocol) {
    let (_consumer, mut acks) = holder(&cluster, protocol, 1).await;
    recreate(&cluster);
    finish_except(&mut acks, &[]);
    for _ in 0..20 {
        sleep(secs(1)).await;
        assert_nothing_passed(&cluster);
    }
}

async fn commit_stores_no_old_offset(cluster: Cluster, protocol: Protocol) {
    let (mut consumer, mut acks) = holder(&cluster, protocol, 3000).await;
    finish_except(&mut acks, &[]);
    recreate(&cluster);
    let outcome = consumer.commit().await;
    assert_nothing_passed(&cluster);
    assert!(matches!(outcome, Err(Error::Commit { .. })), "{outcome:?}");
}

async fn commit_of_given_offsets_stores_no_old_offset(cluster: Cluster, protocol: Protocol) {
    let (consumer, _acks) = holder(&cluster, protocol, 3000).await;
    recreate(&cluster);
    let outcome = consumer.commit_offsets([(partition(0), 10)]).await;
    assert_nothing_passed(&cluster);
    assert!(matches!(outcome, Err(Error::Commit { .. })), "{outcome:?}");
}

async fn close_stores_no_old_offset(cluster: Cluster, protocol: Protocol) {
    let (consumer, mut acks) = holder(&cluster, protocol, 3000).await;
    finish_except(&mut acks, &[]);
    recreate(&cluster);
    let outcome = consumer.close().await;
    assert!(matches!(outcome, Ok(()) | Err(Error::Commit { .. })), "{outcome:?}");
    let mut successor = member(config(&cluster, "b", protocol)).await;
    assert_eq!(read(&mut successor, 1).await, each(1, 0..15));
}

/// A rolling restart, with no reset policy. Only the old process can know that the topic is new.
async fn close_leaves_a_start_for_a_successor_that_never_knew_the_old_topic(
    cluster: Cluster,
    protocol: Protocol,
) {
    cluster.create_topic(TOPIC, 1);
    let mut consumer = member(config_without_policy(&cluster, "a", protocol)).await;
    idle_tracked(&mut consumer, secs(2)).await;
    append(&cluster, 10);
    let mut acks = track(&mut consumer, 10).await;
    consumer.pause([partition(0)]).unwrap();
    idle_tracked(&mut consumer, secs(1)).await;
    recreate(&cluster);
    finish_except(&mut acks, &[]);
    let outcome = consumer.close().await;
    assert!(matches!(outcome, Ok(()) | Err(Error::Commit { .. })), "{outcome:?}");
    assert_eq!(committed(&cluster), Some(0));
}

async fn unchanged_offset_is_not_written_to_the_new_topic(cluster: Cluster, protocol: Protocol) {
    let (mut consumer, mut acks) = holder(&cluster, protocol, 5).await;
    finish_except(&mut acks, &[]);
    consumer.commit().await.unwrap();
    recreate(&cluster);
    for _ in 0..100 {
        sleep(secs(2)).await;
        assert_nothing_passed(&cluster);
    }
    consumer.close().await.unwrap();
    assert_nothing_passed(&cluster);
}

async fn paused_partition_of_a_topic_that_stays_is_committed(cluster: Cluster, protocol: Protocol) {
    let (mut consumer, mut acks) = holder(&cluster, protocol, 5).await;
    finish_except(&mut acks, &[4, 7]);
    consumer.commit().await.unwrap();
    assert_eq!(committed(&cluster), Some(4));
    finish_except(&mut acks, &[7]);
    idle_tracked(&mut consumer, secs(6)).await;
    assert_eq!(committed(&cluster), Some(7));
    finish_except(&mut acks, &[]);
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster), Some(10));
}

async fn commit_in_flight_is_not_stored_for_the_new_topic(protocol: Protocol) {
    let cluster = Cluster::new();
    let (mut consumer, mut acks) = holder(&cluster, protocol, 3000).await;
    finish_except(&mut acks, &[]);
    let mut held = cluster.on::<OffsetCommitRequest>().hold();
    consumer.commit_nowait().unwrap();
    held.arrived().await;
    recreate(&cluster);
    held.release();
    sleep(SECOND).await;
    assert_nothing_passed(&cluster);
}

/// Finishes and commits the ten records one by one, and counts the requests for metadata meanwhile.
async fn metadata_requests(cluster: &Cluster, consumer: &mut Consumer, acks: Acks) -> usize {
    let before = cluster.request_count::<MetadataRequest>();
    for ((_, offset), ack) in acks {
        ack.done();
        idle_tracked(consumer, SECOND).await;
        consumer.commit().await.unwrap();
        assert_eq!(committed(cluster), Some(offset + 1));
    }
    cluster.request_count::<MetadataRequest>() - before
}

async fn commit_by_id_asks_for_no_metadata(protocol: Protocol) {
    let cluster = Cluster::new();
    let (mut consumer, acks) = holder(&cluster, protocol, 3000).await;
    // The paused partition is watched every five seconds, whether or not it is committed.
    assert_eq!(metadata_requests(&cluster, &mut consumer, acks).await, 2);
}

async fn commit_by_name_of_a_partition_that_is_fetched_asks_for_no_metadata(protocol: Protocol) {
    let cluster = commits_by_name();
    let (mut consumer, acks) = holder(&cluster, protocol, 3000).await;
    consumer.resume([partition(0)]).unwrap();
    assert_eq!(metadata_requests(&cluster, &mut consumer, acks).await, 0);
}

async fn commit_by_name_does_not_rely_on_a_fetch_that_was_only_just_sent(protocol: Protocol) {
    let cluster = commits_by_name();
    let (mut consumer, mut acks) = holder(&cluster, protocol, 3000).await;
    finish_except(&mut acks, &[]);
    recreate(&cluster);
    cluster.on::<FetchRequest>().always().delay_reply(100 * MILLISECOND);
    consumer.resume([partition(0)]).unwrap();
    sleep(10 * MILLISECOND).await;
    let outcome = consumer.commit().await;
    assert_nothing_passed(&cluster);
    assert!(matches!(outcome, Err(Error::Commit { .. })), "{outcome:?}");
}

async fn commit_by_name_fails_if_the_id_cannot_be_confirmed(protocol: Protocol) {
    let cluster = commits_by_name();
    let (mut consumer, mut acks) = holder(&cluster, protocol, 3000).await;
    finish_except(&mut acks, &[]);
    cluster.on::<MetadataRequest>().always().never_answer();
    recreate(&cluster);
    let outcome = consumer.commit().await;
    assert_nothing_passed(&cluster);
    assert!(matches!(outcome, Err(Error::Commit { .. })), "{outcome:?}");
}

async fn without_ids_a_paused_partition_is_committed_with_no_check(protocol: Protocol) {
    let cluster = Cluster::builder().release(Release::V2_1).start();
    let (mut consumer, acks) = holder(&cluster, protocol, 3000).await;
    assert_eq!(metadata_requests(&cluster, &mut consumer, acks).await, 0);
}

/// Nothing can tell the two topics apart here, so writing an offset again could only do harm.
async fn without_ids_an_unchanged_offset_is_not_written_to_the_new_topic(protocol: Protocol) {
    let cluster = Cluster::builder().release(Release::V2_1).start();
    unchanged_offset_is_not_written_to_the_new_topic(cluster, protocol).await;
}

#[tokio::test(start_paused = true)]
async fn one_topics_commits_do_not_hide_that_anothers_are_refused() {
    let cluster = cluster(1, 0);
    cluster.create_topic("refunds", 1);
    let mut consumer = member(config(&cluster, "a", Protocol::Cooperative)).await;
    consumer.subscribe([TOPIC, "refunds"]).unwrap();
    let refused = cluster.topic_id("refunds").unwrap();
    cluster.on::<OffsetCommitRequest>().always().rewrite(move |_, reply| {
        for topic in reply.topics.iter_mut().filter(|topic| topic.topic_id == refused) {
            topic.partitions[0].error_code = ottla_consumer::ErrorCode::UNKNOWN_TOPIC_ID;
        }
    });
    let report = async {
        loop {
            append(&cluster, 1);
            cluster.partition("refunds", 0).append(["refund"]);
            match consumer.poll().await {
                Ok(_) => consumer.commit_nowait().unwrap(),
                Err(error) => return error,
            }
            sleep(secs(1) / 50).await;
        }
    };
    let error = tokio::time::timeout(secs(90), report).await.expect("no report");
    assert!(error.to_string().contains("UNKNOWN_TOPIC_ID"), "{error}");
}
