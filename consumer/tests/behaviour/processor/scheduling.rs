//! The processor's scheduling: concurrency, order and retries.

use std::{
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use ottla_consumer::{Consumer, ConsumerConfig, OffsetReset, Order, Processor};
use ottla_testkit::{Cluster, Record};
use tokio::time::{sleep, timeout};

use crate::support::{acks::*, processor::*, *};

async fn consumer(cluster: &Cluster) -> Consumer {
    member(config(cluster, "a", Protocol::Cooperative)).await
}

/// From 0 to 5 ms, in no order.
fn uneven(offset: i64) -> Duration {
    fastrand::Rng::with_seed(offset.unsigned_abs()).u32(0..=5) * MILLISECOND
}

#[tokio::test(start_paused = true)]
async fn keys_run_side_by_side_and_each_in_order() {
    let cluster = keyed((0..2000).map(|n| n % 50));
    let journal = Journal::default();
    let processor = journal.processor(|record, _| async move {
        sleep(uneven(record.offset())).await;
        Ok(())
    });
    let running = Running::start(processor.concurrency(16), consumer(&cluster).await);
    limited(journal.ended(2000)).await;
    running.stop().await;

    assert_eq!(journal.most_at_once(), 16);
    for offsets in journal.by(|visit| visit.key.clone()).values() {
        assert!(offsets.iter().copied().eq((offsets[0]..2000).step_by(50)) && offsets[0] < 50);
    }
    for visit in journal.visits() {
        assert!(visit.beside.iter().all(|(_, other)| other % 50 != visit.offset % 50));
    }
    assert_eq!(committed(&cluster), Some(2000));
}

#[tokio::test(start_paused = true)]
async fn no_slot_is_idle_while_a_record_could_start() {
    let cluster = keyed((0..1600).map(|n| n % 100));
    let journal = Journal::default();
    let processor = journal.processor(|_, _| async {
        sleep(SECOND).await;
        Ok(())
    });
    let config = config(&cluster, "a", Protocol::Eager).max_unacked_records(200);
    let running = Running::start(processor.concurrency(16), member(config).await);
    limited(journal.ended(1600)).await;
    running.stop().await;
    let visits = journal.visits();
    assert_eq!((visits[1599].at - visits[0].at).as_secs(), 99);
}

#[tokio::test(start_paused = true)]
async fn ordering_by_partition_runs_one_record_of_each() {
    let cluster = cluster(4, 100);
    let journal = Journal::default();
    let processor = journal.processor(|record, _| async move {
        sleep(MILLISECOND + uneven(record.offset())).await;
        Ok(())
    });
    let running = Running::start(processor.order(Order::ByPartition), consumer(&cluster).await);
    limited(journal.ended(400)).await;
    running.stop().await;
    assert_eq!(journal.most_at_once(), 4);
    assert_eq!(journal.by(|visit| visit.partition), each(4, 0..100));
}

/// How many of the records run at once when no handler ends.
async fn at_once(cluster: &Cluster, order: Order) -> usize {
    let journal = Journal::default();
    let processor = journal.processor(|_, _| std::future::pending());
    let processor = processor.order(order).concurrency(usize::MAX);
    let running = Running::start(processor, consumer(cluster).await);
    sleep(10 * SECOND).await;
    running.stop_cancelling().await;
    journal.most_at_once()
}

#[tokio::test(start_paused = true)]
async fn unordered_records_ignore_their_key() {
    let cluster = keyed(["same"; 300]);
    assert_eq!(at_once(&cluster, Order::Unordered).await, 300);
    assert_eq!(at_once(&cluster, Order::ByKey).await, 1);
}

#[tokio::test(start_paused = true)]
async fn null_keys_have_no_order_and_empty_keys_have_one() {
    let cluster = keyed([""; 5]);
    cluster.partition(TOPIC, 0).append(vec![Record::new(); 7]);
    assert_eq!(at_once(&cluster, Order::ByKey).await, 1 + 7);
    assert_eq!(at_once(&cluster, Order::ByPartition).await, 1);
}

#[tokio::test(start_paused = true)]
async fn one_key_in_two_partitions_is_two_keys() {
    let cluster = cluster(2, 0);
    for partition in cluster.partitions(TOPIC) {
        partition.append([("same", ""); 3]);
    }
    assert_eq!(at_once(&cluster, Order::ByKey).await, 2);
}

#[tokio::test(start_paused = true)]
async fn earliest_record_that_can_start_goes_first() {
    let cluster = keyed(["a", "a", "b", "a", "c", "b", "d"]);
    let journal = Journal::default();
    let processor = journal.processor(|_, _| async { Ok(()) });
    let running = Running::start(processor.concurrency(1), consumer(&cluster).await);
    limited(journal.ended(7)).await;
    running.stop().await;
    assert_eq!(journal.offsets(), [0, 1, 2, 3, 4, 5, 6]);
}

#[tokio::test(start_paused = true)]
async fn slow_key_holds_up_no_other_key() {
    let cluster = keyed((0..1000).map(|n| n % 10));
    let (journal, gate) = (Journal::default(), Gate::default());
    let held = gate.clone();
    let processor = journal.processor(move |record, _| held.holds(record.offset() == 3));
    let running = Running::start(processor.concurrency(2), consumer(&cluster).await);
    limited(journal.ended(900)).await;

    // Long enough for it to be reported, which does not stop the processor.
    sleep(90 * SECOND).await;
    assert_eq!((journal.visits().len(), committed(&cluster)), (901, Some(3)));
    gate.open();
    limited(journal.ended(1000)).await;
    assert_eq!(running.stop_with_reports().await, 1);
    assert_eq!(committed(&cluster), Some(1000));
}

#[tokio::test(start_paused = true)]
async fn record_of_an_idle_partition_starts_at_the_next_free_slot() {
    let (cluster, journal) = (cluster(2, 0), Journal::default());
    cluster.partition(TOPIC, 0).append(vec![Record::new(); 20_000]);
    let processor = journal.processor(|_, _| async {
        sleep(5 * SECOND).await;
        Ok(())
    });
    let running = Running::start(processor, consumer(&cluster).await);
    limited(journal.started(32)).await;
    sleep(SECOND).await;
    cluster.partition(TOPIC, 1).append(["urgent"]);
    limited(journal.started(33)).await;
    running.stop().await;
    assert_eq!(journal.visits()[32].partition, 1);
}

#[tokio::test(start_paused = true)]
async fn healthy_handlers_with_a_long_queue_are_not_reported() {
    // Each partition waits more than a minute for its next turn.
    let (cluster, journal) = (cluster(20, 5), Journal::default());
    let processor = journal.processor(|_, _| async {
        sleep(10 * SECOND).await;
        Ok(())
    });
    let running = Running::start(processor.concurrency(2), consumer(&cluster).await);
    limited(journal.ended(100)).await;
    running.stop().await;
}

#[tokio::test(start_paused = true)]
async fn long_job_is_not_reported_within_its_timeout() {
    let (cluster, journal) = (cluster(1, 1), Journal::default());
    let processor = journal.processor(|_, _| async {
        sleep(200 * SECOND).await;
        Ok(())
    });
    let running = Running::start(processor.timeout(300 * SECOND), consumer(&cluster).await);
    limited(journal.ended(1)).await;
    running.stop().await;
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_in_order_and_take_no_slot() {
    let cluster = keyed(["a", "a", "b", "c"]);
    let journal = Journal::default();
    let processor = journal.processor(|record, attempt| async move {
        if record.offset() == 0 && attempt.number() < 5 { Err("busy".into()) } else { Ok(()) }
    });
    let processor = processor.concurrency(1).retries(4).retry_backoff(SECOND, 5 * SECOND);
    let running = Running::start(processor, consumer(&cluster).await);
    limited(journal.ended(8)).await;
    running.stop().await;

    assert_eq!(journal.offsets(), [0, 2, 3, 0, 0, 0, 0, 1]);
    let tries: Vec<_> = journal.visits().into_iter().filter(|visit| visit.offset == 0).collect();
    assert!(tries.iter().map(|visit| visit.attempt.number()).eq(1..=5));
    for (pair, seconds) in tries.windows(2).zip([1, 2, 4, 5]) {
        let nominal = seconds * SECOND;
        assert!((nominal * 4 / 5..=nominal + MILLISECOND).contains(&(pair[1].at - pair[0].at)));
    }
    assert_eq!(committed(&cluster), Some(4));
}

#[tokio::test(start_paused = true)]
async fn extreme_backoffs_neither_spin_nor_overflow() {
    for (pause, tries) in [(Duration::ZERO, 100), (Duration::MAX, 1)] {
        let (cluster, journal) = (keyed(["a"]), Journal::default());
        let processor = journal.processor(|_, _| async { Err("down".into()) });
        let processor = processor.retries(u32::MAX).retry_backoff(pause, pause);
        let running = Running::start(processor, consumer(&cluster).await);
        limited(journal.ended(tries)).await;
        sleep(MILLISECOND).await;
        running.stop().await;
        assert!(journal.visits().len() <= 2 * tries);
        assert_eq!(committed(&cluster), Some(0));
    }
}

#[tokio::test(start_paused = true)]
async fn one_seed_gives_one_schedule() {
    let mut schedules = Vec::new();
    for _ in 0..2 {
        let (cluster, journal) = (keyed((0..300).map(|n| n % 17)), Journal::default());
        let processor = journal.processor(|record, attempt| async move {
            sleep(uneven(record.offset())).await;
            let fails = record.offset() % 3 == 0 && attempt.number() == 1;
            if fails { Err("busy".into()) } else { Ok(()) }
        });
        let running = Running::start(processor.concurrency(8), consumer(&cluster).await);
        limited(journal.ended(400)).await;
        running.stop().await;
        let visits = journal.visits();
        schedules.push(visits.iter().map(|v| (v.offset, v.at - visits[0].at)).collect::<Vec<_>>());
    }
    assert_eq!(schedules[0], schedules[1]);
}

#[tokio::test(start_paused = true)]
async fn assigned_partitions_need_no_group() {
    let (cluster, journal) = (cluster(2, 10), Journal::default());
    let config = ConsumerConfig::new(cluster.bootstrap_servers()).connector(cluster.connector());
    let consumer =
        Consumer::connect(config.auto_offset_reset(OffsetReset::Earliest)).await.unwrap();
    consumer.assign([partition(1)]).unwrap();
    let running = Running::start(journal.processor(|_, _| async { Ok(()) }), consumer);
    limited(journal.ended(10)).await;
    running.stop().await;
    assert_eq!(journal.by(|visit| visit.partition), Seen::from([(1, (0..10).collect())]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn handlers_that_never_wait_run_on_several_threads() {
    let cluster = keyed(["a", "b"]);
    let meeting = Arc::new((Mutex::new(0), Condvar::new()));
    let processor = Processor::new(move |_, _| {
        let (arrived, changed) = &*meeting;
        let mut arrived = arrived.lock().unwrap();
        *arrived += 1;
        changed.notify_all();
        let (_arrived, wait) =
            changed.wait_timeout_while(arrived, 60 * SECOND, |n| *n < 2).unwrap();
        assert!(!wait.timed_out(), "the other handler did not run meanwhile");
        async { Ok(()) }
    });
    let config = config(&cluster, "a", Protocol::Eager).auto_commit_interval(10 * MILLISECOND);
    let all_done = cluster.wait_until(|| committed(&cluster) == Some(2));
    timeout(120 * SECOND, processor.run(member(config).await, all_done)).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn order_holds_across_threads() {
    const KEYS: usize = 40;
    let cluster = keyed((0..20_000).map(|n| n % KEYS));
    let next = Arc::new(Mutex::new(Vec::from_iter(0..KEYS)));
    let processor = Processor::new(move |record, _| {
        let next = Arc::clone(&next);
        async move {
            let offset = usize::try_from(record.offset())?;
            assert_eq!(next.lock().unwrap()[offset % KEYS], offset);
            if offset % 7 == 0 {
                tokio::task::yield_now().await;
            }
            next.lock().unwrap()[offset % KEYS] += KEYS;
            Ok(())
        }
    });
    let config = config(&cluster, "a", Protocol::Eager).auto_commit_interval(10 * MILLISECOND);
    let consumer = member(config.max_unacked_records(300)).await;
    let all_done = cluster.wait_until(|| committed(&cluster) == Some(20_000));
    timeout(120 * SECOND, processor.run(consumer, all_done)).await.unwrap().unwrap();
}
