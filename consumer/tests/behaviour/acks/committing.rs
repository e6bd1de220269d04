//! Tracked records: what is committed, whoever acks and in whatever order.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{Arc, Mutex},
    thread,
};

use futures_util::StreamExt;
use ottla_consumer::{Ack, Consumer, Error};
use ottla_testkit::{Cluster, Hook, protocol::messages::OffsetCommitRequest};
use tokio::time::{Instant, sleep};

use crate::support::{acks::*, *};

under_each_protocol! {
    commits_advance_while_the_application_is_elsewhere,
    buffer_unordered_never_commits_past_a_running_record,
    chunks_never_commit_past_a_running_record,
    mixing_poll_and_poll_tracked_commits_past_neither,
    seek_starts_tracking_afresh,
}

async fn consumer(cluster: &Cluster) -> Consumer {
    member(config(cluster, "a", Protocol::Cooperative)).await
}

async fn commit(consumer: &Consumer, cluster: &Cluster) -> i64 {
    consumer.handle().commit().await.unwrap();
    committed(cluster).unwrap()
}

async fn commits_advance_while_the_application_is_elsewhere(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    let mut acks = track(&mut consumer, 10).await;
    for (unfinished, expected) in [(&[0, 4, 7][..], 0), (&[4, 7], 4), (&[4], 4), (&[], 10)] {
        finish_except(&mut acks, unfinished);
        sleep(6 * SECOND).await;
        assert_eq!(committed(&cluster), Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn plain_threads_can_ack() {
    let cluster = cluster(1, 4000);
    let mut consumer = consumer(&cluster).await;
    let mut acks = limited(track(&mut consumer, 4000)).await;
    let last = acks.remove(&(0, 3210)).unwrap();
    let mut shares: [Vec<Ack>; 4] = Default::default();
    for (index, ack) in acks.into_values().enumerate() {
        shares[index % 4].push(ack);
    }
    let threads = shares.map(|share| thread::spawn(|| share.into_iter().rev().for_each(Ack::done)));
    assert!(commit(&consumer, &cluster).await <= 3210);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(commit(&consumer, &cluster).await, 3210);
    thread::spawn(|| last.done()).join().unwrap();
    assert_eq!(commit(&consumer, &cluster).await, 4000);
}

#[tokio::test(start_paused = true)]
async fn holes_in_the_offsets_are_not_waited_for() {
    for seed in 0..20 {
        let (cluster, mut rng) = (cluster(1, 0), fastrand::Rng::with_seed(seed));
        let (log, producer) = (cluster.partition(TOPIC, 0), cluster.transactional_producer());
        for round in 0..12 {
            let written = producer.append(&log, vec!["order"; rng.usize(2..9)]);
            if round > 0 && rng.bool() {
                producer.abort()
            } else {
                producer.commit()
            }
            log.remove_records(written.skip(1).filter(|_| rng.bool()));
        }
        let mut consumer = consumer(&cluster).await;
        let mut acks = limited(track_all(&mut consumer)).await;
        assert!(offsets(&acks).into_iter().eq(log.records().into_iter().map(|(offset, _)| offset)));
        while let Some(key) = rng.choice(acks.keys().copied().collect::<Vec<_>>()) {
            acks.remove(&key).unwrap().done();
            let lowest = offsets(&acks).first().copied().unwrap_or(log.end_offset());
            assert_eq!(commit(&consumer, &cluster).await, lowest, "seed {seed}");
        }
    }
}

/// Notes which of 600 records are finished, and checks each commit against that as it is sent.
struct Audit {
    cluster: Cluster,
    unfinished: Arc<Mutex<BTreeSet<i64>>>,
    premature: Hook<OffsetCommitRequest>,
}

impl Audit {
    async fn start(protocol: Protocol) -> (Self, Consumer) {
        let cluster = cluster(1, 600);
        let unfinished = Arc::new(Mutex::new(BTreeSet::from_iter(0..=600)));
        let watched = unfinished.clone();
        let premature = cluster.on::<OffsetCommitRequest>().always().matching(move |commit| {
            watched.lock().unwrap().first() < Some(&commit.topics[0].partitions[0].committed_offset)
        });
        let config = config(&cluster, "a", protocol).auto_commit_interval(10 * MILLISECOND);
        (Self { premature: premature.observe(), cluster, unfinished }, member(config).await)
    }

    async fn work(&self, ack: Ack) {
        sleep(u32::try_from(ack.offset() * 37 % 101).unwrap() * MILLISECOND).await;
        self.unfinished.lock().unwrap().remove(&ack.offset());
        ack.done();
    }

    async fn conclude(self, consumer: Consumer) {
        consumer.close().await.unwrap();
        assert_eq!((self.premature.count(), committed(&self.cluster)), (0, Some(600)));
        assert!(self.cluster.group(GROUP).commits().len() > 50);
    }
}

async fn buffer_unordered_never_commits_past_a_running_record(protocol: Protocol) {
    let (audit, mut consumer) = Audit::start(protocol).await;
    let works = consumer.stream().map(|item| audit.work(item.unwrap().1));
    assert_eq!(works.buffer_unordered(16).take(600).count().await, 600);
    audit.conclude(consumer).await;
}

async fn chunks_never_commit_past_a_running_record(protocol: Protocol) {
    let (audit, mut consumer) = Audit::start(protocol).await;
    {
        let mut chunks = pin!(consumer.stream().chunks(10).take(60));
        while let Some(chunk) = chunks.next().await {
            for item in chunk.into_iter().rev() {
                audit.work(item.unwrap().1).await;
            }
        }
    }
    audit.conclude(consumer).await;
}

#[tokio::test(start_paused = true)]
async fn dropping_a_stream_loses_no_record() {
    let cluster = cluster(1, 5);
    let mut consumer = consumer(&cluster).await;
    for offset in 0..5 {
        let (record, ack) = limited(consumer.stream().next()).await.unwrap().unwrap();
        assert_eq!((record.offset(), ack.offset()), (offset, offset));
        ack.done();
    }
    assert_eq!(commit(&consumer, &cluster).await, 5);
}

#[tokio::test(start_paused = true)]
async fn stream_goes_on_after_an_error_and_ends_after_a_misuse() {
    let cluster = cluster(1, 5);
    let mut consumer = consumer(&cluster).await;
    let mut stream = consumer.stream();
    drop(limited(stream.next()).await);
    assert!(matches!(stream.next().await, Some(Err(Error::AckDropped { offset: 0, .. }))));
    assert!(matches!(stream.next().await, Some(Ok((record, _))) if record.offset() == 1));
    drop(stream);

    consumer.unsubscribe().await.unwrap();
    let rest: Vec<_> = limited(consumer.stream().collect()).await;
    assert!(matches!(rest[..], [Err(Error::Usage { .. })]), "{rest:?}");
}

async fn mixing_poll_and_poll_tracked_commits_past_neither(protocol: Protocol) {
    let cluster = cluster(1, 40);
    let mut consumer = member(config(&cluster, "a", protocol).max_poll_records(10)).await;
    let mut acks = track(&mut consumer, 10).await;
    assert_eq!(read(&mut consumer, 10).await, each(1, 10..20));
    acks.extend(track(&mut consumer, 10).await);
    assert_eq!(read(&mut consumer, 10).await, each(1, 30..40));
    finish_except(&mut acks, &[5, 25]);
    assert_eq!(commit(&consumer, &cluster).await, 5);

    // The last poll's records are not done, and those of the one before are.
    consumer.close().await.unwrap();
    assert_eq!(replayed(&cluster).await, Vec::from_iter([5, 25].into_iter().chain(30..40)));
}

#[tokio::test(start_paused = true)]
async fn commit_does_not_declare_tracked_records_done() {
    let cluster = cluster(1, 10);
    let mut consumer = consumer(&cluster).await;
    let _acks = limited(track(&mut consumer, 10)).await;
    consumer.commit().await.unwrap();
    assert_eq!(committed(&cluster), Some(0));
}

#[tokio::test(start_paused = true)]
async fn dropped_ack_is_reported_and_holds_the_commit() {
    let cluster = cluster(1, 10);
    let mut consumer = consumer(&cluster).await;
    let mut acks = limited(track(&mut consumer, 10)).await;
    finish_except(&mut acks, &[6]);
    let worker = tokio::spawn(async move {
        sleep(SECOND).await;
        panic!("dies with {acks:?}");
    });
    let error = limited(consumer.poll_tracked()).await.unwrap_err();
    assert!(matches!(error, Error::AckDropped { offset: 6, .. }) && !error.is_fatal(), "{error}");
    assert!(worker.await.is_err());
    assert_eq!(commit(&consumer, &cluster).await, 6);

    let start = Instant::now();
    consumer.close().await.unwrap();
    assert!(start.elapsed() < SECOND, "an ack that is gone is not waited for");
    assert_eq!(replayed(&cluster).await, [6]);
}

#[tokio::test(start_paused = true)]
async fn records_left_in_a_batch_stay_unfinished() {
    let cluster = cluster(1, 10);
    let mut consumer = consumer(&cluster).await;
    limited(consumer.poll_tracked()).await.unwrap().take(3).for_each(|(_, ack)| ack.done());
    let error = limited(consumer.poll_tracked()).await.unwrap_err();
    assert!(matches!(error, Error::AckDropped { offset: 3, .. }), "{error}");
    assert_eq!(commit(&consumer, &cluster).await, 3);
}

async fn seek_starts_tracking_afresh(protocol: Protocol) {
    let cluster = cluster(1, 20);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    let mut before = track(&mut consumer, 20).await;
    consumer.seek(&partition(0), 5).unwrap();
    assert!(before.values().all(Ack::is_revoked));
    let mut after = track(&mut consumer, 15).await;
    finish_except(&mut before, &[0]);
    assert_eq!(commit(&consumer, &cluster).await, 5, "earlier acks finish nothing");
    finish_except(&mut after, &[9]);
    assert_eq!(commit(&consumer, &cluster).await, 9);

    consumer.seek(&partition(0), 20).unwrap();
    drop((before, after));
    assert_eq!(commit(&consumer, &cluster).await, 20, "and they hold nothing back");
    assert_eq!(consumer.stats().unacked_records, 0);
    idle_tracked(&mut consumer, 120 * SECOND).await;
}

#[tokio::test(start_paused = true)]
async fn retention_passing_the_position_keeps_pending_acks() {
    let cluster = cluster(1, 10);
    let mut consumer = consumer(&cluster).await;
    let mut acks = limited(track(&mut consumer, 10)).await;
    append(&cluster, 10);
    append(&cluster, 10);
    cluster.partition(TOPIC, 0).trim_to(20);
    acks.extend(limited(track(&mut consumer, 10)).await);
    assert!(offsets(&acks).into_iter().eq((0..10).chain(20..30)));
    finish_except(&mut acks, &[4]);
    assert_eq!(commit(&consumer, &cluster).await, 4);
    finish_except(&mut acks, &[]);
    assert_eq!(commit(&consumer, &cluster).await, 30);
}

#[tokio::test(start_paused = true)]
async fn truncation_voids_the_acks_of_records_that_are_gone() {
    let cluster = cluster(1, 10);
    append(&cluster, 10);
    let mut consumer = consumer(&cluster).await;
    let mut old = limited(track(&mut consumer, 20)).await;
    finish_except(&mut old, &[8, 15]);
    assert_eq!(cluster.partition(TOPIC, 0).truncate(10), 10);
    append(&cluster, 10);
    let new = limited(track_all(&mut consumer)).await;
    assert!(offsets(&new).into_iter().eq(8..20));
    finish_except(&mut old, &[]);
    assert_eq!(commit(&consumer, &cluster).await, 8);
    assert_eq!(last_commit(&cluster).metadata, "");
}
