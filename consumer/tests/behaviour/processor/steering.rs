//! Pausing a processor or its partitions, and limiting its rate.

use std::time::Duration;

use ottla_consumer::Order;
use tokio::time::{Instant, sleep};

use crate::support::{acks::*, processor::*, *};

under_each_protocol! {
    paused_partition_starts_no_handler_until_it_is_resumed,
    paused_processor_stays_paused_through_rebalances,
}

async fn paused_partition_starts_no_handler_until_it_is_resumed(protocol: Protocol) {
    let (cluster, journal) = (cluster(2, 200), Journal::default());
    let processor = journal.processor(|_, _| async {
        sleep(SECOND).await;
        Ok(())
    });
    let running = Running::start(processor, member(config(&cluster, "a", protocol)).await);
    journal.started(48).await;
    running.handle.pause([partition(0)]).unwrap();
    let started = || journal.by(|visit| visit.partition).values().map(Vec::len).collect::<Vec<_>>();
    let before = started()[0];
    sleep(200 * SECOND).await;
    assert_eq!(started(), [before, 200]);

    running.handle.resume([partition(0)]).unwrap();
    journal.ended(400).await;
    running.stop().await;
    assert_eq!(journal.by(|visit| visit.partition), each(2, 0..200));
}

async fn paused_processor_stays_paused_through_rebalances(protocol: Protocol) {
    let (cluster, journal) = (cluster(2, 100), Journal::default());
    let processor = journal.processor(|_, _| async {
        sleep(SECOND).await;
        Ok(())
    });
    let (handle, processor) = (processor.handle(), processor.order(Order::ByPartition));
    let running = Running::start(processor, member(config(&cluster, "a", protocol)).await);
    journal.started(20).await;
    handle.pause();
    let before = journal.visits().len();

    let mut other = member(config(&cluster, "b", protocol)).await;
    let acks = track(&mut other, 1).await;
    other.close_without_commit().await.unwrap();
    drop(acks);
    sleep(600 * SECOND).await;
    assert_eq!((journal.visits().len(), running.handle.assignment().len()), (before, 2));

    handle.resume();
    journal.ended(200).await;
    running.stop().await;
    assert_eq!(journal.by(|visit| visit.partition), each(2, 0..100));
}

#[tokio::test(start_paused = true)]
async fn rate_limit_spreads_calls_evenly_and_counts_retries() {
    let (cluster, journal) = (keyed(0..450), Journal::default());
    let processor = journal.processor(|record, attempt| async move {
        let fails = record.offset() % 9 == 0 && attempt.number() == 1;
        if fails { Err("busy".into()) } else { Ok(()) }
    });
    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let running = Running::start(processor.rate_limit(50, SECOND), consumer);
    limited(journal.ended(500)).await;
    running.stop().await;
    let visits = journal.visits();
    assert!(visits.windows(51).all(|window| window[50].at - window[0].at >= SECOND));
    assert_eq!((visits[499].at - visits[0].at).as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn records_that_wait_for_the_rate_limit_are_not_stuck_and_do_not_hold_up_a_shutdown() {
    let (cluster, journal) = (keyed(0..100), Journal::default());
    let processor = journal.processor(|_, _| async { Ok(()) }).rate_limit(1, 200 * SECOND);
    let running = Running::start(processor, member(config(&cluster, "a", Protocol::Eager)).await);
    limited(journal.ended(3)).await;
    let start = Instant::now();
    running.stop().await;
    assert_eq!((start.elapsed().as_secs(), committed(&cluster)), (0, Some(3)));
}

#[tokio::test(start_paused = true)]
async fn limits_of_zero_are_refused() {
    let cluster = keyed(["a"]);
    let processor = || Journal::default().processor(|_, _| async { Ok(()) });
    for (processor, complaint) in [
        (processor().rate_limit(0, SECOND), "`rate_limit`"),
        (processor().rate_limit(1, Duration::ZERO), "`rate_limit`"),
        (processor().timeout(Duration::ZERO), "`timeout`"),
    ] {
        let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
        let error = limited(Running::start(processor, consumer).failure()).await;
        assert!(error.to_string().contains(complaint), "{error}");
    }
}
