//! A processor whose handlers fail: the brake, timeouts, error types and the failure hook.

use std::{
    future::pending,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use ottla_consumer::{Attempt, BoxError, Consumer, Error, OwnedRecord, Processor};
use ottla_testkit::Cluster;
use tokio::time::{Instant, sleep};

use crate::support::{acks::*, processor::*, *};

async fn consumer(cluster: &Cluster) -> Consumer {
    member(config(cluster, "a", Protocol::Cooperative)).await
}

#[derive(Default)]
struct Database {
    down: AtomicBool,
    /// It refuses the offsets below this.
    poison: i64,
    calls: AtomicUsize,
    dead_letters: Mutex<Vec<i64>>,
}

async fn store(database: Arc<Database>, record: OwnedRecord, _: Attempt) -> Result<(), BoxError> {
    database.calls.fetch_add(1, Relaxed);
    sleep(MILLISECOND).await;
    match database.down.load(Relaxed) || record.offset() < database.poison {
        true => Err("refused".into()),
        false => Ok(()),
    }
}

/// A processor that stores records in a database, with a hook for those that fail.
macro_rules! storing_in {
    ($database:expr) => {{
        let letters = Arc::clone(&$database);
        Processor::with_state(Arc::clone(&$database), store).on_failure(move |record, _| {
            letters.dead_letters.lock().unwrap().push(record.offset());
            async { Ok(()) }
        })
    }};
}

#[tokio::test(start_paused = true)]
async fn outage_is_braked_for_and_sets_nothing_aside() {
    let (cluster, database) = (keyed(0..20_000), Arc::new(Database::default()));
    let processor = storing_in!(database);
    let handle = processor.handle();
    let running = Running::start(processor, consumer(&cluster).await);
    limited(step_until(|| database.calls.load(Relaxed) > 1000)).await;
    assert!(!handle.is_braking());

    database.down.store(true, Relaxed);
    let before = database.calls.load(Relaxed);
    sleep(60 * SECOND).await;
    assert!(handle.is_braking());
    assert!(database.calls.load(Relaxed) - before < 600);

    database.down.store(false, Relaxed);
    let back = Instant::now();
    limited(cluster.wait_until(|| committed(&cluster) == Some(20_000))).await;
    assert!(back.elapsed() < 20 * SECOND && !handle.is_braking());
    running.stop_with_reports().await;
    assert_eq!(*database.dead_letters.lock().unwrap(), [] as [i64; 0]);
}

#[tokio::test(start_paused = true)]
async fn poison_record_is_set_aside_promptly() {
    let database = Arc::new(Database { poison: 1, ..Database::default() });
    let cluster = keyed(["a"; 100]);
    let running = Running::start(storing_in!(database), consumer(&cluster).await);
    limited(step_until(|| database.calls.load(Relaxed) > 0)).await;
    sleep(4 * SECOND).await;
    running.stop().await;
    assert_eq!(*database.dead_letters.lock().unwrap(), [0]);
    assert_eq!(committed(&cluster), Some(100));
}

#[tokio::test(start_paused = true)]
async fn brake_that_reaches_its_limit_stops_the_processor_by_default() {
    let database = Arc::new(Database { poison: 500, ..Database::default() });
    let (cluster, start) = (keyed(0..1000), Instant::now());
    let processor = storing_in!(database).brake(Some(30 * SECOND));
    let error = limited(Running::start(processor, consumer(&cluster).await).failure()).await;
    assert!(matches!(error, Error::Handler { hook: None, .. }), "{error}");
    assert!((30..45).contains(&start.elapsed().as_secs()));
    assert!(database.dead_letters.lock().unwrap().is_empty() && committed(&cluster) <= Some(0));
}

#[tokio::test(start_paused = true)]
async fn error_hook_can_let_a_run_of_poison_records_be_set_aside() {
    for (limit, expected_asks) in [(Some(30 * SECOND), 1), (None, 0)] {
        let database = Arc::new(Database { poison: 500, ..Database::default() });
        let (cluster, asks) = (keyed(0..1000), Arc::new(AtomicUsize::new(0)));
        let asked = Arc::clone(&asks);
        let processor = storing_in!(database).brake(limit).on_error(move |error| {
            asked.fetch_add(usize::from(matches!(error, Error::Handler { .. })), Relaxed);
            Ok(())
        });
        let running = Running::start(processor, consumer(&cluster).await);
        limited(cluster.wait_until(|| committed(&cluster) == Some(1000))).await;
        running.stop_with_reports().await;
        assert_eq!(database.dead_letters.lock().unwrap().len(), 500);
        assert_eq!(asks.load(Relaxed), expected_asks);
    }
}

#[tokio::test(start_paused = true)]
async fn outage_stops_a_processor_without_a_failure_hook() {
    let database = Arc::new(Database { down: true.into(), ..Database::default() });
    let (cluster, start) = (keyed(0..1000), Instant::now());
    let processor = Processor::with_state(Arc::clone(&database), store);
    let error = limited(Running::start(processor, consumer(&cluster).await).failure()).await;
    assert!(matches!(error, Error::Handler { attempts: 6, .. }), "{error}");
    assert!(start.elapsed() < 10 * SECOND && database.calls.load(Relaxed) < 200);
}

#[tokio::test(start_paused = true)]
async fn failure_hook_is_retried_and_takes_no_slot_meanwhile() {
    let (cluster, journal) = (keyed(["a", "a", "b"]), Journal::default());
    let processor = journal.processor(|record, _| async move {
        if record.offset() == 0 { Err("malformed".into()) } else { Ok(()) }
    });
    let calls = AtomicUsize::new(0);
    let processor = processor.concurrency(1).retries(0).on_failure(move |_, _| {
        let call = calls.fetch_add(1, Relaxed);
        async move { if call < 5 { Err("store is down".into()) } else { Ok(()) } }
    });
    let running = Running::start(processor, consumer(&cluster).await);
    limited(journal.ended(3)).await;
    running.stop().await;
    assert_eq!((journal.offsets(), committed(&cluster)), (vec![0, 2, 1], Some(3)));
}

#[tokio::test(start_paused = true)]
async fn attempt_that_outlasts_its_timeout_is_cancelled_and_retried() {
    let (cluster, journal) = (keyed(["a"]), Journal::default());
    let processor = journal.processor(|_, _| pending()).timeout(2 * SECOND);
    let processor = processor.retries(2).retry_if(|_| false);
    let error = limited(Running::start(processor, consumer(&cluster).await).failure()).await;
    assert!(error.to_string().ends_with("at attempt 3: timed out after 2s"), "{error}");
    let Error::Handler { cause, .. } = error else { panic!("{error}") };
    assert_eq!(cause.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    assert_eq!((journal.most_at_once(), journal.running()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn retry_if_is_given_the_handlers_own_error_type() {
    async fn handle(_: OwnedRecord, attempt: Attempt) -> io::Result<()> {
        let busy = attempt.number() < 3;
        Err(if busy { io::ErrorKind::ResourceBusy } else { io::ErrorKind::InvalidData }.into())
    }
    let cluster = keyed(["a"]);
    let processor = Processor::from_fn(handle).retry_if(|e| e.kind() != io::ErrorKind::InvalidData);
    let outcome = limited(processor.run(consumer(&cluster).await, pending::<()>())).await;
    let Err(Error::Handler { attempts: 3, cause, .. }) = outcome else { panic!("{outcome:?}") };
    assert!(cause.downcast_ref::<io::Error>().is_some());
}
