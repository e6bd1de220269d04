//! What the tests of tracked records share.

use std::{collections::BTreeMap, time::Duration};

use ottla_consumer::{Ack, Consumer};
use ottla_testkit::{Cluster, Commit};
use tokio::time::{sleep, timeout};

use crate::support::*;

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Acks by partition number and offset.
pub(crate) type Acks = BTreeMap<(i32, i64), Ack>;

/// Polls until at least `count` tracked records have come.
pub(crate) async fn track(consumer: &mut Consumer, count: usize) -> Acks {
    let mut acks = Acks::new();
    while acks.len() < count {
        for (record, ack) in consumer.poll_tracked().await.unwrap() {
            assert!(acks.insert((record.partition(), record.offset()), ack).is_none());
        }
    }
    acks
}

/// Polls until nothing has come for two seconds.
pub(crate) async fn track_all(consumer: &mut Consumer) -> Acks {
    let mut acks = track(consumer, 1).await;
    while let Ok(more) = timeout(2 * SECOND, track(consumer, 1)).await {
        acks.extend(more);
    }
    acks
}

/// Finishes every record but those at these offsets.
pub(crate) fn finish_except(acks: &mut Acks, unfinished: &[i64]) {
    let finished = acks.extract_if(.., |(_, offset), _| !unfinished.contains(offset));
    finished.for_each(|(_, ack)| ack.done());
}

pub(crate) fn offsets(acks: &Acks) -> Vec<i64> {
    acks.keys().map(|(_, offset)| *offset).collect()
}

/// Polls for `time`, in which neither a record nor an error may come.
pub(crate) async fn idle_tracked(consumer: &mut Consumer, time: Duration) {
    timeout(time, consumer.poll_tracked()).await.expect_err("nothing is to be delivered");
}

/// Waits for a condition that nothing signals, by stepping the paused clock.
pub(crate) async fn step_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(10 * MILLISECOND).await;
    }
}

/// What is committed for partition 0.
pub(crate) fn committed(cluster: &Cluster) -> Option<i64> {
    cluster.group(GROUP).committed(TOPIC, 0)
}

pub(crate) fn last_commit(cluster: &Cluster) -> Commit {
    cluster.group(GROUP).commits().pop().expect("something is committed")
}

/// What a new member of the group is given.
pub(crate) async fn replayed(cluster: &Cluster) -> Vec<i64> {
    let mut consumer = member(config(cluster, "successor", Protocol::NextGen)).await;
    let acks = track_all(&mut consumer).await;
    consumer.close_without_commit().await.unwrap();
    offsets(&acks)
}
