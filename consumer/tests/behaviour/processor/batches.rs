//! The processor's batch form.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla_consumer::{Attempt, BatchProcessor, BoxError, Consumer, Error, Records};
use tokio::time::{Instant, sleep};

use crate::support::{acks::*, processor::*, *};

under_each_protocol! {
    part_filled_batch_is_flushed_by_a_revoke_and_by_shutdown,
    clean_handovers_write_each_record_once_and_in_order,
    no_write_starts_once_a_partition_is_lost,
    failing_batch_neither_holds_up_a_rebalance_nor_is_written_after_it,
}

/// A store that writes each batch whole or not at all.
#[derive(Default)]
struct Store {
    latency: Duration,
    poison: Option<(i32, i64)>,
    down: Mutex<bool>,
    calls: Mutex<Vec<Instant>>,
    batches: Mutex<Vec<Vec<(i32, i64)>>>,
}

async fn write(store: Arc<Store>, batch: Records, _: Attempt) -> Result<(), BoxError> {
    store.calls.lock().unwrap().push(Instant::now());
    sleep(store.latency).await;
    let rows: Vec<_> = batch.iter().map(|record| (record.partition(), record.offset())).collect();
    if *store.down.lock().unwrap() || store.poison.is_some_and(|poison| rows.contains(&poison)) {
        return Err("refused".into());
    }
    store.batches.lock().unwrap().push(rows);
    Ok(())
}

impl Store {
    fn start(self: &Arc<Self>, consumer: Consumer, records: usize, wait: Duration) -> Running {
        let processor = BatchProcessor::with_state(Arc::clone(self), write);
        let processor = processor.max_records(records).max_wait(wait).retries(u32::MAX);
        Running::spawn(consumer, |consumer, shutdown| processor.run(consumer, shutdown))
    }

    fn lengths(&self) -> Vec<usize> {
        self.batches.lock().unwrap().iter().map(Vec::len).collect()
    }

    fn rows(&self) -> Seen {
        let mut seen = Seen::new();
        for (partition, offset) in self.batches.lock().unwrap().iter().flatten() {
            seen.entry(*partition).or_default().push(*offset);
        }
        seen
    }

    async fn has(&self, rows: usize) {
        step_until(|| self.lengths().iter().sum::<usize>() >= rows).await;
    }
}

#[tokio::test(start_paused = true)]
async fn batches_fill_across_partitions_and_polls_and_the_last_waits_its_time() {
    let (cluster, store) = (cluster(3, 1500), Arc::new(Store::default()));
    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let running = store.start(consumer, 2000, 20 * SECOND);
    limited(store.has(4500)).await;
    running.stop().await;
    assert_eq!((store.lengths(), store.rows()), (vec![2000, 2000, 500], each(3, 0..1500)));
    let calls = store.calls.lock().unwrap();
    assert!((19..=20).contains(&(calls[2] - calls[0]).as_secs()));
}

#[tokio::test(start_paused = true)]
async fn largest_batch_that_is_allowed_fills_without_waiting() {
    let (cluster, store) = (cluster(4, 0), Arc::new(Store::default()));
    cluster.partition(TOPIC, 0).append(vec!["row"; 20_000]);
    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let running = store.start(consumer, 5000, Duration::MAX);
    limited(store.has(20_000)).await;
    running.stop().await;
    assert_eq!(store.lengths(), [5000; 4]);
}

#[tokio::test(start_paused = true)]
async fn batch_does_not_wait_once_its_records_fill_the_bound_on_memory() {
    let (cluster, store) = (cluster(1, 0), Arc::new(Store::default()));
    (0..40).for_each(|_| _ = cluster.partition(TOPIC, 0).append(vec![""; 250]));
    let config = config(&cluster, "a", Protocol::Eager).max_unacked_bytes(60_000);
    let running = store.start(member(config).await, 5000, Duration::MAX);
    limited(store.has(8000)).await;
    running.stop().await;
}

#[tokio::test(start_paused = true)]
async fn batch_that_could_never_fill_is_refused() {
    let cluster = cluster(1, 1);
    for (records, complaint) in [(5001, "raise it to 10002"), (0, "`max_records` of at least 1")] {
        let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
        let running = Arc::new(Store::default()).start(consumer, records, SECOND);
        let error = limited(running.failure()).await;
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

async fn part_filled_batch_is_flushed_by_a_revoke_and_by_shutdown(protocol: Protocol) {
    let (cluster, store) = (cluster(2, 10), Arc::new(Store::default()));
    let start = async |name| {
        store.start(member(config(&cluster, name, protocol)).await, 500, Duration::MAX)
    };
    let a = start("a").await;
    step_until(|| a.handle.stats().unacked_records == 20).await;
    sleep(100 * SECOND).await;
    assert_eq!(store.lengths(), [] as [usize; 0]);

    let (joined, b) = (Instant::now(), start("b").await);
    step_until(|| !b.handle.assignment().is_empty()).await;
    assert!(joined.elapsed() < 15 * SECOND, "no drain ran out");
    let moved = b.handle.assignment().as_slice()[0].partition();
    assert_eq!(cluster.group(GROUP).committed(TOPIC, moved), Some(10));

    append(&cluster, 5);
    sleep(5 * SECOND).await;
    a.stop().await;
    b.stop().await;
    assert_eq!(store.rows(), each(2, 0..15));
    assert!((0..2).all(|number| cluster.group(GROUP).committed(TOPIC, number) == Some(15)));
}

async fn clean_handovers_write_each_record_once_and_in_order(protocol: Protocol) {
    let store = Arc::new(Store { latency: SECOND, ..Store::default() });
    let cluster = cluster(6, 2000);
    let start =
        async |name| store.start(member(config(&cluster, name, protocol)).await, 100, SECOND);
    let a = start("a").await;
    store.has(1000).await;
    let b = start("b").await;
    store.has(5000).await;
    assert_eq!(b.handle.assignment().len(), 3);
    let leaving = Instant::now();
    a.stop().await;
    assert!(leaving.elapsed() < 3 * SECOND, "a backlog is left to the next owner");
    store.has(12_000).await;
    b.stop().await;
    assert_eq!(store.rows(), each(6, 0..2000));
}

async fn no_write_starts_once_a_partition_is_lost(protocol: Protocol) {
    let (cluster, store) = (cluster(1, 10), Arc::new(Store::default()));
    let running = store.start(member(config(&cluster, "a", protocol)).await, 500, 100 * SECOND);
    step_until(|| running.handle.stats().unacked_records == 10).await;
    cluster.link("a").silence();
    sleep(200 * SECOND).await;
    assert!(store.calls.lock().unwrap().is_empty());
    running.cancel().await;
}

async fn failing_batch_neither_holds_up_a_rebalance_nor_is_written_after_it(protocol: Protocol) {
    let old = Arc::new(Store { down: true.into(), ..Store::default() });
    let (cluster, new) = (cluster(2, 10), Arc::new(Store::default()));
    let a = old.start(member(config(&cluster, "a", protocol)).await, 500, SECOND);
    step_until(|| old.calls.lock().unwrap().len() > 3).await;

    let joined = Instant::now();
    let b = new.start(member(config(&cluster, "b", protocol)).await, 500, SECOND);
    new.has(10).await;
    assert!(joined.elapsed() < 15 * SECOND);
    *old.down.lock().unwrap() = false;
    old.has(10).await;
    b.stop().await;
    a.stop().await;
    let (old, new) = (old.rows(), new.rows());
    assert_eq!((old.len(), new.len()), (1, 1));
    assert_eq!(Seen::from_iter(old.into_iter().chain(new)), each(2, 0..10));
}

#[tokio::test(start_paused = true)]
async fn poison_record_is_set_aside_and_the_rest_of_its_batch_is_written() {
    let store = Arc::new(Store { poison: Some((1, 123)), ..Store::default() });
    let (cluster, letters) = (cluster(2, 500), Arc::new(Mutex::new(Vec::new())));
    let set_aside = Arc::clone(&letters);
    let processor = BatchProcessor::with_state(Arc::clone(&store), write);
    let processor = processor.on_failure(move |record, _| {
        set_aside.lock().unwrap().push((record.partition(), record.offset()));
        async { Ok(()) }
    });
    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let running = Running::spawn(consumer, |consumer, shutdown| processor.run(consumer, shutdown));
    limited(store.has(999)).await;
    running.stop().await;

    let mut expected = each(2, 0..500);
    expected.get_mut(&1).unwrap().remove(123);
    assert_eq!((store.rows(), letters.lock().unwrap().clone()), (expected, vec![(1, 123)]));
    assert_eq!(cluster.group(GROUP).committed(TOPIC, 1), Some(500));
}

#[tokio::test(start_paused = true)]
async fn without_a_hook_it_stops_at_the_poison_record_and_names_it() {
    let store = Arc::new(Store { poison: Some((0, 123)), ..Store::default() });
    let cluster = cluster(1, 500);
    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let run = BatchProcessor::with_state(Arc::clone(&store), write).run(consumer, pending::<()>());
    let error = limited(run).await.unwrap_err();
    assert!(matches!(error, Error::Handler { offset: 123, .. }), "{error}");
    assert_eq!((store.rows(), committed(&cluster)), (each(1, 0..123), Some(123)));
}

#[tokio::test(start_paused = true)]
async fn batch_is_revoked_only_when_its_drain_is_over() {
    let (cluster, revoked_at) = (cluster(2, 5), Arc::new(Mutex::new(None)));
    let processor =
        BatchProcessor::with_state(Arc::clone(&revoked_at), |at, _, attempt| async move {
            attempt.revoked().await;
            *at.lock().unwrap() = Some(Instant::now());
            pending::<Result<(), BoxError>>().await
        });
    let consumer = member(config(&cluster, "a", Protocol::Eager).drain_timeout(7 * SECOND)).await;
    let running = Running::spawn(consumer, |consumer, shutdown| processor.run(consumer, shutdown));
    sleep(20 * SECOND).await;
    let start = Instant::now();
    running.handle.request_rebalance().unwrap();
    sleep(20 * SECOND).await;
    assert_eq!(revoked_at.lock().unwrap().map(|at| (at - start).as_secs()), Some(7));
    assert_eq!(running.stop_cancelling().await, "{orders[0-1]}");
}

#[tokio::test(start_paused = true)]
async fn records_behind_a_write_that_hangs_on_a_partition_which_has_gone_are_reported() {
    let cluster = cluster(2, 0);
    cluster.partition(TOPIC, 1).append(["hangs"]);
    let processor = BatchProcessor::new(|_, _| pending()).on_error(|error| match &error {
        Error::Stalled { partition, .. } if partition.partition() == 1 => Ok(()),
        _ => Err(error),
    });
    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let running = Running::spawn(consumer, |consumer, shutdown| processor.run(consumer, shutdown));
    sleep(10 * SECOND).await;
    let mut other = member(config(&cluster, "b", Protocol::Eager)).await;
    assert_eq!(read(&mut other, 1).await, [(1, vec![0])].into());
    cluster.partition(TOPIC, 0).append(["waits"]);
    let error = limited(running.failure()).await;
    assert!(matches!(error, Error::Stalled { offset: 0, .. }), "{error}");
}
