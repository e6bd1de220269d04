//! Tracked records of partitions that are revoked, lost or closed.

use ottla_consumer::{Ack, BoxError, Consumer, ConsumerHandle, Partitions, RebalanceListener};
use ottla_testkit::{Cluster, protocol::messages::OffsetCommitRequest};
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::support::{acks::*, *};

under_each_protocol! {
    revoke_waits_for_acks_and_commits_them,
    revoke_gives_up_on_a_record_after_the_drain_timeout,
    work_discarded_by_a_revoke_never_counts_as_done,
    callback_can_drain_and_commit_by_hand,
    close_waits_for_acks_and_commits_them,
    lost_partition_commits_nothing,
    ack_from_an_earlier_ownership_changes_nothing,
}

/// Keeps a member polling and holding whatever it is given, so that it takes part in rebalances.
fn keep_polling(mut consumer: Consumer) -> JoinHandle<()> {
    tokio::spawn(async move {
        let mut held = Vec::new();
        loop {
            held.push(consumer.poll_tracked().await.unwrap());
        }
    })
}

/// A second member joins. Gives the offsets that it gets of its one partition, and when.
fn successor(cluster: &Cluster, protocol: Protocol) -> JoinHandle<(Vec<i64>, Instant)> {
    let config = config(cluster, "b", protocol);
    tokio::spawn(async move {
        let mut consumer = member(config).await;
        let acks = track_all(&mut consumer).await;
        (offsets(&acks), Instant::now() - 2 * SECOND)
    })
}

async fn revoked(acks: &Acks) -> Instant {
    step_until(|| acks.values().any(Ack::is_revoked)).await;
    Instant::now()
}

async fn revoke_waits_for_acks_and_commits_them(protocol: Protocol) {
    let cluster = cluster(2, 10);
    let mut a = member(config(&cluster, "a", protocol)).await;
    let mut acks = track(&mut a, 20).await;
    let (_a, b) = (keep_polling(a), successor(&cluster, protocol));
    let since = revoked(&acks).await;
    append(&cluster, 1);
    sleep(20 * SECOND).await;
    finish_except(&mut acks, &[]);
    let (offsets, at) = b.await.unwrap();
    assert_eq!(offsets, [10]);
    assert!((20..25).contains(&(at - since).as_secs()));
}

async fn revoke_gives_up_on_a_record_after_the_drain_timeout(protocol: Protocol) {
    let cluster = cluster(2, 10);
    let mut a = member(config(&cluster, "a", protocol).drain_timeout(10 * SECOND)).await;
    let mut acks = track(&mut a, 20).await;
    let (_a, b) = (keep_polling(a), successor(&cluster, protocol));
    let since = revoked(&acks).await;
    finish_except(&mut acks, &[3]);
    let (offsets, at) = b.await.unwrap();
    assert_eq!(offsets, [3]);
    assert!((9..15).contains(&(at - since).as_secs()));

    let commits = cluster.group(GROUP).commits().len();
    acks.into_values().filter(Ack::is_revoked).for_each(Ack::done);
    sleep(10 * SECOND).await;
    assert!(cluster.group(GROUP).commits()[commits..].iter().all(|commit| commit.offset == 3));
}

/// Three records, each finished before the revoke, finished during it, dropped during it, or held.
async fn work_discarded_by_a_revoke_never_counts_as_done(protocol: Protocol) {
    for fates in 0..4_i64.pow(3) {
        let fate = |offset: i64| fates >> (2 * offset) & 3;
        let cluster = cluster(1, 3);
        let config = config(&cluster, "a", protocol).drain_timeout(50 * MILLISECOND);
        let mut consumer = member(config.auto_commit_interval(10 * MILLISECOND)).await;
        let mut acks = track(&mut consumer, 3).await;
        let mut take = |of| Vec::from_iter(acks.extract_if(.., |key, _| fate(key.1) == of));
        take(0).into_iter().for_each(|(_, ack)| ack.done());
        let workers = async {
            drop(take(2));
            sleep(20 * MILLISECOND).await;
            take(1).into_iter().for_each(|(_, ack)| ack.done());
        };
        let (unsubscribed, ()) = tokio::join!(biased; consumer.unsubscribe(), workers);
        unsubscribed.unwrap();

        let unfinished: Vec<_> =
            (0..4).filter(|offset| *offset == 3 || fate(*offset) >= 2).collect();
        assert!(cluster.group(GROUP).commits().iter().all(|commit| commit.offset <= unfinished[0]));
        append(&cluster, 1);
        assert_eq!(replayed(&cluster).await, unfinished, "fates {fates:06b}");
    }
}

struct CommitByHand(mpsc::UnboundedSender<usize>);

impl RebalanceListener for CommitByHand {
    async fn on_partitions_revoked(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        let running = consumer.drain(partitions).await?;
        consumer.commit_partitions(partitions).await?;
        Ok(self.0.send(running / partitions.len())?)
    }
}

/// The drain outlasts the session timeout, so heartbeats must go on during it.
async fn callback_can_drain_and_commit_by_hand(protocol: Protocol) {
    let cluster = cluster(2, 10);
    let config = config(&cluster, "a", protocol).enable_auto_commit(false);
    let config = config.drain_timeout(100 * SECOND).fault_report_interval(600 * SECOND);
    let mut a = Consumer::connect(config).await.unwrap();
    let (sender, mut still_running) = mpsc::unbounded_channel();
    a.subscribe_with_listener([TOPIC], CommitByHand(sender)).unwrap();
    let mut acks = track(&mut a, 20).await;
    let (_a, b) = (keep_polling(a), successor(&cluster, protocol));
    let since = revoked(&acks).await;
    sleep(70 * SECOND).await;
    assert!(cluster.group(GROUP).commits().is_empty());
    finish_except(&mut acks, &[8]);

    assert_eq!(still_running.recv().await, Some(1));
    let (offsets, at) = b.await.unwrap();
    assert_eq!(offsets, [8]);
    assert!((99..105).contains(&(at - since).as_secs()), "a partition is drained only once");
}

async fn close_waits_for_acks_and_commits_them(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    let mut acks = track(&mut consumer, 10).await;
    let start = Instant::now();
    tokio::spawn(async move {
        sleep(7 * SECOND).await;
        assert!(acks.values().all(Ack::is_revoked));
        finish_except(&mut acks, &[]);
    });
    consumer.close().await.unwrap();
    assert_eq!((start.elapsed().as_secs(), committed(&cluster)), (7, Some(10)));
}

async fn lost_partition_commits_nothing(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let config = config(&cluster, "a", protocol).auto_commit_interval(3600 * SECOND);
    let mut consumer = member(config).await;
    let mut acks = track(&mut consumer, 10).await;
    finish_except(&mut acks, &[8, 9]);
    let group = cluster.group(GROUP);
    group.evict(&group.members()[0].id);
    let since = revoked(&acks).await;
    finish_except(&mut acks, &[9]);
    consumer.close().await.unwrap();
    assert!(since.elapsed() < SECOND, "its acks are not waited for");
    assert_eq!(cluster.request_count::<OffsetCommitRequest>(), 0);
}

async fn ack_from_an_earlier_ownership_changes_nothing(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let mut a = member(config(&cluster, "a", protocol).drain_timeout(SECOND)).await;
    let mut earlier = track(&mut a, 10).await;
    a.unsubscribe().await.unwrap();

    let mut b = member(config(&cluster, "b", protocol).max_poll_records(4)).await;
    finish_except(&mut track(&mut b, 4).await, &[]);
    b.close().await.unwrap();

    a.subscribe([TOPIC]).unwrap();
    let later = track(&mut a, 6).await;
    assert!(earlier.values().all(Ack::is_revoked) && !later.values().any(Ack::is_revoked));
    finish_except(&mut earlier, &[0, 5]);
    drop(earlier);
    idle_tracked(&mut a, 10 * SECOND).await;
    a.commit().await.unwrap();
    let commit = last_commit(&cluster);
    assert_eq!((commit.offset, &*commit.metadata, a.stats().unacked_records), (4, "", 6));
}
