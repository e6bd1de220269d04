//! How a processor ends: failed records, errors from polling, and shutdown.

use std::{
    future::pending,
    io,
    sync::{Arc, Mutex},
};

use ottla_consumer::{BatchProcessor, BoxError, Consumer, Error, Order, OwnedRecord, Processor};
use ottla_testkit::Cluster;
use tokio::time::{Instant, sleep};

use crate::support::{acks::*, processor::*, *};

under_each_protocol! {
    exhausted_retries_stop_after_committing_what_finished,
    shutdown_finishes_running_handlers_and_starts_no_more,
    shutdown_cancels_a_handler_that_outlasts_it,
    shutdown_gives_way_to_a_long_drain_timeout,
    outage_is_waited_out,
}

async fn consumer(cluster: &Cluster) -> Consumer {
    member(config(cluster, "a", Protocol::NextGen)).await
}

/// Fails at offset 1 and panics at offset 3.
async fn troubled(record: OwnedRecord) -> Result<(), BoxError> {
    match record.offset() {
        1 => Err(io::Error::other("disk full").into()),
        3 => panic!("no such customer"),
        _ => Ok(()),
    }
}

async fn exhausted_retries_stop_after_committing_what_finished(protocol: Protocol) {
    let (cluster, journal) = (keyed(["a", "b", "b", "slow", "c"]), Journal::default());
    let processor = journal.processor(|record, _| async move {
        match record.offset() {
            3 => sleep(10 * SECOND).await,
            _ => troubled(record).await?,
        }
        Ok(())
    });
    let consumer = member(config(&cluster, "a", protocol)).await;
    let handle = consumer.handle();
    let error = Running::start(processor.retries(2), consumer).failure().await;

    assert_eq!(
        error.to_string(),
        "the handler failed on orders-0 offset 1, at attempt 3: disk full"
    );
    let Error::Handler { cause, hook: None, .. } = error else { panic!("{error}") };
    assert!(cause.downcast_ref::<io::Error>().is_some());
    assert_eq!(handle.stats().errors, 0, "no ack is reported as dropped");
    assert!(cluster.group(GROUP).members().is_empty());
    assert_eq!(replayed(&cluster).await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn panic_stops_without_a_retry() {
    let (cluster, journal) = (keyed(["a"; 6]), Journal::default());
    cluster.group(GROUP).set_committed(TOPIC, 0, 2);
    let processor = journal.processor(|record, _| troubled(record));
    let error = limited(Running::start(processor, consumer(&cluster).await).failure()).await;
    assert!(error.to_string().ends_with("offset 3, at attempt 1: panicked: no such customer"));
    assert_eq!((journal.offsets(), committed(&cluster)), (vec![2, 3], Some(3)));
}

#[tokio::test(start_paused = true)]
async fn panic_before_the_handlers_future_is_made_stops_too() {
    let cluster = keyed(["a"]);
    let processor = Processor::new(|record, _| {
        assert!(record.key().is_none(), "unexpected key");
        async { Ok(()) }
    });
    let error =
        limited(processor.run(consumer(&cluster).await, pending::<()>())).await.unwrap_err();
    assert!(matches!(error, Error::Handler { offset: 0, attempts: 1, .. }), "{error}");
}

#[tokio::test(start_paused = true)]
async fn error_that_is_not_worth_retrying_fails_at_once() {
    let cluster = keyed(["a"; 2]);
    let processor = Processor::new(|record, _| troubled(record));
    let processor = processor.retry_if(|error| !error.is::<io::Error>());
    let error =
        limited(processor.run(consumer(&cluster).await, pending::<()>())).await.unwrap_err();
    assert!(matches!(error, Error::Handler { offset: 1, attempts: 1, .. }), "{error}");
}

#[tokio::test(start_paused = true)]
async fn hook_skips_failed_records_in_their_order() {
    let (cluster, journal) = (keyed(["a"; 5]), Journal::default());
    let letters = Arc::new(Mutex::new(Vec::new()));
    let store = Arc::clone(&letters);
    let processor = journal.processor(|record, _| troubled(record)).retries(1);
    let processor = processor.on_failure(move |record, error| {
        let store = Arc::clone(&store);
        async move {
            sleep(20 * SECOND).await;
            store.lock().unwrap().push((record.offset(), error.to_string()));
            Ok(())
        }
    });
    let running = Running::start(processor, consumer(&cluster).await);
    limited(journal.ended(3)).await;
    sleep(15 * SECOND).await;
    assert_eq!((journal.offsets(), committed(&cluster)), (vec![0, 1, 1], Some(1)));

    limited(journal.ended(6)).await;
    running.stop().await;
    assert_eq!((journal.offsets(), committed(&cluster)), (vec![0, 1, 1, 2, 3, 4], Some(5)));
    let letters = letters.lock().unwrap();
    assert!(
        matches!(&letters[..], [(1, a), (3, b)] if a.ends_with("full") && b.contains("panicked"))
    );
}

#[tokio::test(start_paused = true)]
async fn hook_that_fails_or_panics_skips_nothing() {
    for (panics, why) in [(false, "store is down"), (true, "panicked: store is down")] {
        let cluster = keyed(["a"; 3]);
        let processor = Processor::new(|record, _| troubled(record)).retries(0);
        let processor = processor.on_failure(move |_, _| async move {
            assert!(!panics, "store is down");
            Err("store is down".into())
        });
        let error = limited(Running::start(processor, consumer(&cluster).await).failure()).await;
        let end = format!("offset 1, at attempt 1: disk full; then `on_failure` failed: {why}");
        assert!(error.to_string().ends_with(&end), "{error}");
        assert_eq!(committed(&cluster), Some(1));
    }
}

async fn shutdown_finishes_running_handlers_and_starts_no_more(protocol: Protocol) {
    let (cluster, journal) = (keyed((0..100).map(|n| n % 10)), Journal::default());
    let processor = journal.processor(|_, _| async {
        sleep(3 * SECOND).await;
        Ok(())
    });
    let consumer = member(config(&cluster, "a", protocol)).await;
    let running = Running::start(processor.concurrency(4), consumer);
    journal.started(8).await;
    let start = Instant::now();
    running.stop().await;
    assert_eq!(start.elapsed().as_secs(), 3, "queued records are not waited for");
    assert_eq!((journal.visits().len(), committed(&cluster)), (8, Some(8)));
    assert!(cluster.group(GROUP).members().is_empty());
}

async fn shutdown_cancels_a_handler_that_outlasts_it(protocol: Protocol) {
    let (cluster, journal) = (keyed(0..10), Journal::default());
    let gate = Gate::default();
    let processor = journal.processor(move |record, _| gate.holds(record.offset() == 4));
    let config = config(&cluster, "a", protocol).close_timeout(9 * SECOND);
    let running = Running::start(processor, member(config).await);
    journal.ended(9).await;
    let start = Instant::now();
    assert_eq!(running.stop_cancelling().await, "{orders[0]}");
    assert_eq!((start.elapsed().as_secs(), journal.running()), (6, 0));
    assert_eq!(replayed(&cluster).await, [4]);
}

async fn shutdown_gives_way_to_a_long_drain_timeout(protocol: Protocol) {
    let (cluster, journal) = (keyed(["a"]), Journal::default());
    let processor = journal.processor(|_, _| async {
        sleep(590 * SECOND).await;
        Ok(())
    });
    let config = config(&cluster, "a", protocol).drain_timeout(600 * SECOND);
    let running = Running::start(processor, member(config).await);
    journal.started(1).await;
    running.stop_with_reports().await;
    assert_eq!(committed(&cluster), Some(1));
}

#[tokio::test(start_paused = true)]
async fn shutdown_does_not_wait_out_a_backoff() {
    let (cluster, journal) = (keyed(["a"; 3]), Journal::default());
    let processor = journal.processor(|record, _| troubled(record));
    let processor = processor.retry_backoff(20 * SECOND, 20 * SECOND);
    let running = Running::start(processor, consumer(&cluster).await);
    limited(journal.ended(2)).await;
    let start = Instant::now();
    running.stop().await;
    assert_eq!((start.elapsed().as_secs(), committed(&cluster)), (0, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn cancelling_run_cancels_handlers_and_commits_nothing() {
    let (cluster, journal) = (keyed(0..10), Journal::default());
    let gate = Gate::default();
    let processor = journal.processor(move |record, _| gate.holds(record.offset() >= 5));
    let running = Running::start(processor, consumer(&cluster).await);
    limited(journal.started(10)).await;
    running.cancel().await;
    limited(journal.ended(10)).await;
    sleep(60 * SECOND).await;
    assert_eq!(committed(&cluster), None);
}

/// Inside an async block, rustc proves `Send` with less knowledge than it has for a bare future.
#[tokio::test(start_paused = true)]
async fn every_form_can_be_awaited_in_a_spawned_block() {
    let cluster = keyed(["a"]);
    let forms = tokio::spawn(async move {
        let stop = || sleep(10 * SECOND);
        Processor::new(|_, _| async { Ok(()) }).run(consumer(&cluster).await, stop()).await?;
        append(&cluster, 1);
        let batches = BatchProcessor::with_state((), |(), _, _| async { Ok::<_, BoxError>(()) });
        batches.run(consumer(&cluster).await, stop()).await?;
        append(&cluster, 1);
        let tasks = consumer(&cluster).await.run_partitions(stop(), |mut partition| async move {
            while let Some(batch) = partition.next().await {
                batch.done();
            }
            Ok(())
        });
        tasks.await.map(|()| committed(&cluster))
    });
    assert_eq!(limited(forms).await.unwrap().unwrap(), Some(3));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_work_is_refused() {
    let cluster = keyed(["a"]);
    let config = || config(&cluster, "a", Protocol::Eager);
    for (consumer, concurrency, complaint) in [
        (member(config().enable_auto_commit(false)).await, 1, "setting `enable.auto.commit`"),
        (member(config()).await, 0, "`concurrency` of at least 1"),
        (Consumer::connect(config()).await.unwrap(), 1, "call `subscribe` or `assign` first"),
    ] {
        let journal = Journal::default();
        let processor = journal.processor(|_, _| async { Ok(()) }).on_error(|_| Ok(()));
        let error = limited(Running::start(processor.concurrency(concurrency), consumer).failure());
        assert!(error.await.to_string().contains(complaint));
        assert!(journal.visits().is_empty());
    }
}

async fn outage_is_waited_out(protocol: Protocol) {
    let (cluster, journal) = (cluster(1, 5), Journal::default());
    let processor = journal.processor(|_, _| async { Ok(()) });
    let running = Running::start(processor, member(config(&cluster, "a", protocol)).await);
    cluster.wait_until(|| committed(&cluster) == Some(5)).await;
    cluster.link("a").refuse();
    append(&cluster, 5);
    sleep(200 * SECOND).await;
    cluster.link("a").restore();
    cluster.wait_until(|| committed(&cluster) == Some(10)).await;
    assert!(running.stop_with_reports().await > 0);
    assert!(journal.offsets().into_iter().eq(0..10));
}

/// Three batches of five records, of which the second is damaged.
fn damaged() -> Cluster {
    let cluster = cluster(1, 5);
    append(&cluster, 5);
    append(&cluster, 5);
    cluster.partition(TOPIC, 0).corrupt(5);
    cluster
}

#[tokio::test(start_paused = true)]
async fn error_that_needs_somebody_to_act_stops_by_default() {
    let cluster = damaged();
    let processor = Processor::new(|_, _| async { Ok(()) });
    let error = limited(Running::start(processor, consumer(&cluster).await).failure()).await;
    assert!(matches!(error, Error::BadBatch { offset: 5, .. }), "{error}");
    assert!(committed(&cluster) <= Some(5));
}

#[tokio::test(start_paused = true)]
async fn error_hook_can_mend_and_go_on() {
    let (cluster, journal) = (damaged(), Journal::default());
    cluster.group(GROUP).set_committed(TOPIC, 0, 5);
    let consumer = consumer(&cluster).await;
    let handle = consumer.handle();
    let processor = journal.processor(|_, _| async { Ok(()) }).order(Order::ByPartition);
    let processor = processor.on_error(move |error| match error {
        Error::BadBatch { partition, resume_offset: Some(next), .. } => {
            handle.seek(&partition, next)
        }
        error => Err(error),
    });
    let running = Running::start(processor, consumer);
    limited(journal.ended(5)).await;
    assert_eq!(running.stop_with_reports().await, 1);
    assert_eq!((journal.offsets(), committed(&cluster)), (vec![10, 11, 12, 13, 14], Some(15)));
}

#[tokio::test(start_paused = true)]
async fn error_hook_can_stop_at_a_slow_record() {
    let cluster = keyed(["a"]);
    let processor = Processor::new(|_, _| pending()).on_error(Err);
    let error = limited(Running::start(processor, consumer(&cluster).await).failure()).await;
    assert!(matches!(error, Error::Stalled { offset: 0, .. }), "{error}");
}

#[tokio::test(start_paused = true)]
async fn fatal_error_stops_whatever_the_hook_says() {
    let (cluster, journal) = (keyed(["a"]), Journal::default());
    let twin = |name| member(config(&cluster, name, Protocol::Eager).group_instance_id("same"));
    let processor = journal.processor(|_, _| async {
        sleep(20 * SECOND).await;
        Ok(())
    });
    let running = Running::start(processor.on_error(|_| Ok(())), twin("a").await);
    limited(journal.started(1)).await;
    let _acks = limited(track(&mut twin("b").await, 1)).await;
    let error = limited(running.failure()).await;
    assert!(matches!(error, Error::Fenced { .. }), "{error}");
    assert_eq!(journal.visits()[0].at.elapsed().as_secs(), 20, "its handler may still finish");
}
