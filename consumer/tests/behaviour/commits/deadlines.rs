//! How long drains and commits may take, and who waits for them.

use ottla_consumer::{CommitFailure, Consumer, Error, ErrorCode};
use ottla_testkit::{Cluster, protocol::messages::OffsetCommitRequest};
use tokio::time::{Instant, sleep};

use crate::support::{
    acks::*,
    recorder::{Notice::Lost, Scene, secs},
    *,
};

under_each_protocol! {
    drain_takes_at_most_half_the_poll_interval,
    last_commit_takes_at_most_a_quarter_of_the_poll_interval,
    close_without_commit_leaves_before_the_lost_callback_ends,
}

async fn manual(cluster: &Cluster, partitions: i32) -> Consumer {
    reader(config_with(cluster, &[]).enable_auto_commit(false), partitions).await
}

fn stall_commits(cluster: &Cluster) {
    cluster.on::<OffsetCommitRequest>().always().fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
}

fn timed_out(error: Error) -> Vec<i32> {
    let Error::Commit { failures, .. } = error else { panic!("{error}") };
    assert!(failures.values().all(|it| matches!(it, CommitFailure::TimedOut(_))), "{failures:?}");
    failures.keys().map(|name| name.partition()).collect()
}

async fn drain_takes_at_most_half_the_poll_interval(protocol: Protocol) {
    let cluster = cluster(1, 5);
    let config = config(&cluster, "a", protocol).max_poll_interval(secs(80));
    let mut consumer = member(config.drain_timeout(secs(600))).await;
    let _unfinished = track(&mut consumer, 5).await;
    let start = Instant::now();
    consumer.unsubscribe().await.unwrap();
    assert_eq!((start.elapsed().as_secs(), committed(&cluster)), (40, Some(0)));
}

async fn last_commit_takes_at_most_a_quarter_of_the_poll_interval(protocol: Protocol) {
    let cluster = cluster(1, 5);
    let mut consumer = member(config(&cluster, "a", protocol).max_poll_interval(secs(80))).await;
    stall_commits(&cluster);
    read(&mut consumer, 5).await;
    let start = Instant::now();
    assert_eq!(timed_out(consumer.unsubscribe().await.unwrap_err()), [0]);
    assert_eq!(start.elapsed().as_secs(), 20);
}

async fn close_without_commit_leaves_before_the_lost_callback_ends(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a")).await;
    let group = scene.group.clone();
    a.log.on(Lost, |_, _| async move {
        sleep(SECOND).await;
        assert_eq!(group.members(), []);
        Ok(())
    });
    a.consumer.close_without_commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn caller_keeps_its_own_deadline_when_a_newer_commit_replaces_its_own() {
    limited(async {
        let cluster = cluster(2, 5);
        let consumer = manual(&cluster, 2).await;
        stall_commits(&cluster);
        let start = Instant::now();
        let older = async {
            let error = consumer.commit_offsets([(partition(1), 1)]).await.unwrap_err();
            assert_eq!((timed_out(error), start.elapsed().as_secs()), (vec![1], 60));
            cluster.clear_hooks();
        };
        let newer = async {
            sleep(secs(30)).await;
            consumer.commit_offsets([(partition(0), 2), (partition(1), 2)]).await.unwrap();
        };
        tokio::join!(older, newer);
        assert_eq!([0, 1].map(|n| cluster.group(GROUP).committed(TOPIC, n)), [Some(2); 2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_that_nobody_waits_for_is_given_up_at_its_deadline() {
    limited(async {
        let cluster = cluster(1, 0);
        let config = config_with(&cluster, &[]).enable_auto_commit(false).api_timeout(secs(40));
        let mut consumer = reader(config, 1).await;
        stall_commits(&cluster);
        let start = Instant::now();
        consumer.commit_offsets_nowait([(partition(0), 0)]).unwrap();
        assert_eq!(timed_out(consumer.poll().await.unwrap_err()), [0]);
        assert_eq!(start.elapsed().as_secs(), 40);
        cluster.clear_hooks();
        idle(&mut consumer, 10).await;
        assert_eq!(committed(&cluster), None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_an_orderly_close_waits_for_a_commit_to_an_unassigned_partition() {
    limited(async {
        for orderly in [true, false] {
            let cluster = cluster(1, 5);
            let consumer = manual(&cluster, 0).await;
            let rule = cluster.on::<OffsetCommitRequest>().times(3);
            let mut failed = rule.fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
            consumer.commit_offsets_nowait([(partition(0), 4)]).unwrap();
            failed.fired().await;
            match orderly {
                true => consumer.close().await.unwrap(),
                false => consumer.close_without_commit().await.unwrap(),
            }
            assert_eq!(committed(&cluster), orderly.then_some(4));
        }
    })
    .await;
}
