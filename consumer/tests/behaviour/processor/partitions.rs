//! A task for each partition.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{Arc, Mutex},
};

use ottla_consumer::{BoxError, Consumer, Error, OffsetReset, PartitionStream};
use tokio::time::{Instant, sleep};

use crate::support::{acks::*, processor::*, *};

under_each_protocol! {
    state_that_is_saved_on_revoke_is_loaded_by_the_next_owner,
    task_of_a_quiet_partition_learns_of_a_loss,
    new_task_waits_for_the_old_and_the_old_cannot_seek,
    failed_task_stops_the_others_after_they_have_saved,
    shutdown_cancels_a_task_that_outlasts_it,
}

/// What tasks have to tell, in order.
struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Clone> Log<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    async fn has(&self, count: usize) {
        step_until(|| self.0.lock().unwrap().len() >= count).await;
    }
}

fn start<S, F>(
    consumer: Consumer,
    shared: &S,
    task: impl Fn(S, PartitionStream) -> F + Send + 'static,
) -> Running
where
    S: Clone + Send + 'static,
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let shared = shared.clone();
    Running::spawn(consumer, |consumer, shutdown| {
        consumer.run_partitions(shutdown, move |partition| task(shared.clone(), partition))
    })
}

fn number(partition: &PartitionStream) -> i32 {
    partition.topic_partition().partition()
}

async fn read_all(log: Log<(i32, i64)>, mut partition: PartitionStream) -> Result<(), BoxError> {
    while let Some(batch) = partition.next().await {
        batch.iter().for_each(|record| log.push((record.partition(), record.offset())));
        batch.done();
    }
    Ok(())
}

async fn state_that_is_saved_on_revoke_is_loaded_by_the_next_owner(protocol: Protocol) {
    /// By partition, the next offset and the sum of those before it.
    type Saved = Arc<Mutex<BTreeMap<i32, (i64, i64)>>>;

    async fn sum(saved: Saved, mut partition: PartitionStream) -> Result<(), BoxError> {
        sleep(2 * SECOND).await;
        let loaded = saved.lock().unwrap().get(&number(&partition)).copied();
        let (mut next, mut sum) = loaded.unwrap_or_default();
        partition.seek(next)?;
        while let Some(batch) = partition.next().await {
            assert_eq!(batch.iter().next().map(|record| record.offset()), Some(next));
            sleep(SECOND).await;
            sum += batch.iter().map(|record| record.offset()).sum::<i64>();
            next = batch.next_offset();
            batch.done();
        }
        // With every batch done, only the task itself keeps the revoke waiting.
        sleep(10 * SECOND).await;
        assert!(!partition.is_lost());
        saved.lock().unwrap().insert(number(&partition), (next, sum));
        Ok(())
    }

    let (cluster, saved) = (cluster(4, 1000), Saved::default());
    let config = |name| config(&cluster, name, protocol).max_poll_records(10);
    // The store alone says where to start.
    let a = start(member(config("a").auto_offset_reset(OffsetReset::Error)).await, &saved, sum);
    sleep(20 * SECOND).await;
    let b = start(member(config("b")).await, &saved, sum);
    sleep(40 * SECOND).await;
    assert_eq!(b.handle.assignment().len(), 2);
    a.stop_with_reports().await;
    let at_end = |number| cluster.group(GROUP).committed(TOPIC, number) == Some(1000);
    cluster.wait_until(|| (0..4).all(at_end)).await;
    b.stop().await;
    assert!(saved.lock().unwrap().values().eq(&[(1000, 499_500); 4]));
}

#[tokio::test(start_paused = true)]
async fn slow_task_holds_up_only_its_own_partition() {
    let (cluster, log) = (cluster(3, 20_000), Log::new());
    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let running = start(consumer, &log, |log, partition| async move {
        if number(&partition) == 0 {
            partition.revoked().await;
        }
        read_all(log, partition).await
    });
    limited(log.has(40_000)).await;
    assert!(running.handle.stats().unacked_records <= 5000);
    running.stop().await;
    assert!(committed(&cluster) <= Some(0));
    assert_eq!(cluster.group(GROUP).committed(TOPIC, 2), Some(20_000));
}

#[tokio::test(start_paused = true)]
async fn tasks_catch_up_past_markers_aborted_tails_and_empty_partitions() {
    let (cluster, log) = (cluster(4, 0), Log::new());
    let (producer, logs) = (cluster.transactional_producer(), cluster.partitions(TOPIC));
    logs[1].append(vec!["row"; 1200]);
    producer.append(&logs[2], ["kept"; 3]);
    producer.commit();
    producer.append(&logs[2], ["aborted"; 2]);
    producer.append(&logs[3], ["aborted"; 2]);
    producer.abort();
    cluster.group(GROUP).set_committed(TOPIC, 1, 1200);

    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let running = start(consumer, &log, |log, mut partition| async move {
        // By now the end has been reached from the commit, and the seek must undo that.
        sleep(5 * SECOND).await;
        for _ in 0..2 {
            partition.seek_to_beginning()?;
            let mut count = 0;
            while let Some(batch) = partition.next_until_caught_up().await {
                count += batch.len();
                batch.done();
            }
            assert!(partition.is_caught_up() && partition.next_until_caught_up().await.is_none());
            log.push((number(&partition), count));
        }
        assert!(partition.next().await.is_none());
        Ok(())
    });
    limited(log.has(8)).await;
    running.stop().await;
    let mut counts = log.entries();
    counts.sort_unstable();
    counts.dedup();
    assert_eq!(counts, [(0, 0), (1, 1200), (2, 3), (3, 0)]);
}

#[tokio::test(start_paused = true)]
async fn assigned_partitions_get_tasks_and_can_be_paused() {
    let (cluster, log) = (cluster(2, 10), Log::new());
    let consumer = reader(config(&cluster, "a", Protocol::Eager), 2).await;
    let running = start(consumer, &log, |log, partition| async move {
        sleep(5 * SECOND).await;
        read_all(log, partition).await
    });
    limited(step_until(|| running.handle.stats().unacked_records == 20)).await;
    running.handle.pause([partition(0)]).unwrap();
    sleep(20 * SECOND).await;
    assert!(log.entries().into_iter().eq((0..10).map(|offset| (1, offset))));
    running.handle.resume([partition(0)]).unwrap();
    limited(log.has(20)).await;
    running.stop().await;
    assert_eq!(committed(&cluster), Some(10));
}

async fn task_of_a_quiet_partition_learns_of_a_loss(protocol: Protocol) {
    let (cluster, log) = (cluster(1, 0), Log::new());
    let consumer = member(config(&cluster, "a", protocol)).await;
    let running = start(consumer, &log, |log, mut partition| async move {
        log.push("started");
        assert!(partition.next().await.is_none());
        log.push(if partition.is_lost() { "lost" } else { "revoked" });
        if partition.is_lost() { Err("fenced by the store".into()) } else { Ok(()) }
    });
    log.has(1).await;
    let group = cluster.group(GROUP);
    group.evict(&group.members()[0].id);
    log.has(3).await;
    running.stop().await;
    assert_eq!(log.entries(), ["started", "lost", "started", "revoked"]);
}

async fn new_task_waits_for_the_old_and_the_old_cannot_seek(protocol: Protocol) {
    let (cluster, log, gate) = (cluster(1, 3), Log::new(), Gate::default());
    let consumer = member(config(&cluster, "a", protocol)).await;
    let running =
        start(consumer, &(log.clone(), gate.clone()), |shared, mut partition| async move {
            let (log, gate) = shared;
            log.push((-1, 0));
            gate.holds(true).await?;
            if partition.is_lost() {
                partition.seek(2)?;
            }
            read_all(log, partition).await
        });
    log.has(1).await;
    let group = cluster.group(GROUP);
    group.evict(&group.members()[0].id);
    sleep(30 * SECOND).await;
    assert_eq!((log.entries().len(), running.handle.assignment().len()), (1, 1));
    gate.open();
    log.has(5).await;
    running.stop().await;
    assert_eq!(log.entries(), [(-1, 0), (-1, 0), (0, 0), (0, 1), (0, 2)]);
}

async fn failed_task_stops_the_others_after_they_have_saved(protocol: Protocol) {
    let cluster = cluster(2, 10);
    let consumer = member(config(&cluster, "a", protocol)).await;
    let running = start(consumer, &(), |(), mut partition| async move {
        let batch = partition.next().await.unwrap();
        if number(&partition) == 0 {
            sleep(SECOND).await;
            return Err("disk full".into());
        }
        assert!(partition.next().await.is_none());
        batch.done();
        Ok(())
    });
    assert_eq!(running.failure().await.to_string(), "the task for orders-0 failed: disk full");
    assert!(committed(&cluster) <= Some(0));
    assert_eq!(cluster.group(GROUP).committed(TOPIC, 1), Some(10));
}

#[tokio::test(start_paused = true)]
async fn task_that_would_leave_its_partition_stalled_stops_the_run() {
    for (mistake, complaint) in [
        ("return", "failed: it returned before its stream had ended"),
        ("panic", "failed: panicked: no such customer"),
        ("drop", "the ack of orders-0 offset 0 was dropped"),
    ] {
        let cluster = cluster(1, 10);
        let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
        let running = start(consumer, &mistake, |mistake, mut partition| async move {
            while let Some(_batch) = partition.next().await {
                assert!(mistake != "panic", "no such customer");
                if mistake == "return" {
                    break;
                }
            }
            Ok(())
        });
        let error = limited(running.failure()).await;
        assert!(error.to_string().contains(complaint), "{error}");
        assert!(committed(&cluster) <= Some(0));
    }
}

#[tokio::test(start_paused = true)]
async fn task_that_does_not_seek_is_told_that_there_is_no_offset() {
    let cluster = cluster(1, 10);
    let config = config(&cluster, "a", Protocol::Eager).auto_offset_reset(OffsetReset::Error);
    let error = limited(start(member(config).await, &Log::new(), read_all).failure()).await;
    assert!(matches!(error, Error::NoOffset { .. }), "{error}");
}

#[tokio::test(start_paused = true)]
async fn task_that_has_sought_is_told_that_a_recreated_topic_has_no_offset() {
    let (cluster, log) = (cluster(1, 10), Log::new());
    let config = config(&cluster, "a", Protocol::Eager).auto_offset_reset(OffsetReset::Error);
    let running = start(member(config).await, &log, |log, mut partition| async move {
        partition.seek(0)?;
        read_all(log, partition).await
    });
    limited(log.has(10)).await;
    cluster.recreate_topic(TOPIC, 1);
    let error = limited(running.failure()).await;
    assert!(matches!(error, Error::NoOffset { .. }), "{error}");
}

async fn shutdown_cancels_a_task_that_outlasts_it(protocol: Protocol) {
    let (cluster, log) = (cluster(2, 1), Log::new());
    let consumer = member(config(&cluster, "a", protocol).drain_timeout(5 * SECOND)).await;
    let running = start(consumer, &log, |log, partition| async move {
        let hangs = number(&partition) == 1;
        read_all(log, partition).await?;
        if hangs { pending().await } else { Ok(()) }
    });
    log.has(2).await;
    let start = Instant::now();
    assert_eq!(running.stop_cancelling().await, "{orders[1]}");
    assert_eq!(start.elapsed().as_secs(), 5);
    assert_eq!(cluster.group(GROUP).committed(TOPIC, 1), Some(1));
}
