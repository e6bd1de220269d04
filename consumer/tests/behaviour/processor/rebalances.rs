//! A processor whose partitions come and go.

use std::collections::BTreeSet;

use ottla_consumer::{
    BoxError, CallbackKind, Consumer, ConsumerHandle, Error, Order, Partitions, RebalanceListener,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::support::{acks::*, processor::*, *};

under_each_protocol! {
    clean_handovers_replay_nothing,
    queued_records_of_a_lost_partition_never_start,
    new_ownership_waits_for_a_handler_of_the_old,
    handler_that_gives_up_on_revocation_has_not_failed,
    handlers_go_on_while_a_callback_drains,
    failed_callback_stops_the_processor,
}

async fn clean_handovers_replay_nothing(protocol: Protocol) {
    let (cluster, journal) = (cluster(4, 0), Journal::default());
    for partition in cluster.partitions(TOPIC) {
        partition.append((0..400).map(|n| ((n % 7).to_string(), "")));
    }
    let start = async |name| {
        let processor = journal.processor(|record, _| async move {
            sleep(u32::try_from(record.offset() * 37 % 11)? * 100 * MILLISECOND).await;
            Ok(())
        });
        Running::start(processor.concurrency(6), member(config(&cluster, name, protocol)).await)
    };
    let a = start("a").await;
    journal.ended(100).await;
    let b = start("b").await;
    journal.ended(500).await;
    assert_eq!(b.handle.assignment().len(), 2);
    let c = start("c").await;
    journal.ended(900).await;
    a.stop().await;
    journal.ended(1600).await;
    b.stop().await;
    c.stop().await;

    for ((_, key), offsets) in journal.by(|visit| (visit.partition, visit.offset % 7)) {
        assert_eq!(offsets, Vec::from_iter((key..400).step_by(7)));
    }
    assert!((0..4).all(|number| cluster.group(GROUP).committed(TOPIC, number) == Some(400)));
}

async fn queued_records_of_a_lost_partition_never_start(protocol: Protocol) {
    let (cluster, journal, gate) = (keyed(0..50), Journal::default(), Gate::default());
    let held = gate.clone();
    let processor = journal.processor(move |_, _| held.holds(true)).concurrency(3);
    let running = Running::start(processor, member(config(&cluster, "a", protocol)).await);
    journal.started(3).await;
    assert!(journal.visits().iter().all(|visit| !visit.attempt.is_revoked()));

    cluster.link("a").silence();
    step_until(|| journal.visits().iter().all(|visit| visit.attempt.is_revoked())).await;
    gate.open();
    sleep(10 * SECOND).await;
    assert_eq!(journal.offsets(), [0, 1, 2]);
    assert_eq!(running.handle.stats().unacked_records, 0);
    assert!(committed(&cluster) <= Some(0));
    running.cancel().await;
}

async fn new_ownership_waits_for_a_handler_of_the_old(protocol: Protocol) {
    let (cluster, journal, gate) = (keyed(["a", "a", "b"]), Journal::default(), Gate::default());
    let held = gate.clone();
    let processor = journal.processor(move |record, _| held.holds(record.offset() == 0));
    let running = Running::start(processor, member(config(&cluster, "a", protocol)).await);
    journal.ended(1).await;

    let group = cluster.group(GROUP);
    group.evict(&group.members()[0].id);
    journal.ended(2).await;
    sleep(10 * SECOND).await;
    assert_eq!(journal.offsets(), [0, 2, 2]);
    gate.open();
    journal.ended(5).await;
    running.stop().await;
    assert_eq!((journal.offsets(), committed(&cluster)), (vec![0, 2, 2, 0, 1], Some(3)));
}

#[tokio::test(start_paused = true)]
async fn seek_drops_what_is_queued_and_keeps_the_order() {
    let (cluster, journal, gate) = (cluster(1, 10), Journal::default(), Gate::default());
    let held = gate.clone();
    let processor = journal.processor(move |_, _| held.holds(true)).order(Order::ByPartition);
    let running = Running::start(processor, member(config(&cluster, "a", Protocol::Eager)).await);
    limited(journal.started(1)).await;
    running.handle.seek(&partition(0), 8).unwrap();
    sleep(10 * SECOND).await;
    gate.open();
    limited(journal.ended(3)).await;
    running.stop().await;
    assert_eq!((journal.offsets(), journal.most_at_once()), (vec![0, 8, 9], 1));
}

/// How often a job of 120 s runs when an eager rebalance hands its partition straight back, and
/// `meanwhile` happens before the job ends.
async fn runs_of_a_long_job(order: Order, meanwhile: impl Fn(&ConsumerHandle)) -> usize {
    let (cluster, journal) = (keyed(["a"]), Journal::default());
    let processor = journal.processor(|_, _| async {
        sleep(120 * SECOND).await;
        Ok(())
    });
    let consumer = member(config(&cluster, "a", Protocol::Eager)).await;
    let running = Running::start(processor.order(order), consumer);
    journal.started(1).await;
    let generation = cluster.group(GROUP).generation();
    running.handle.request_rebalance().unwrap();
    sleep(60 * SECOND).await;
    assert!(cluster.group(GROUP).generation() > generation && committed(&cluster) <= Some(0));
    meanwhile(&running.handle);
    cluster.wait_until(|| committed(&cluster) == Some(1)).await;
    running.stop_with_reports().await;
    assert_eq!(journal.most_at_once(), 1);
    journal.visits().len()
}

#[tokio::test(start_paused = true)]
async fn long_job_runs_once_when_its_partition_comes_straight_back() {
    for order in [Order::ByKey, Order::ByPartition, Order::Unordered] {
        assert_eq!(limited(runs_of_a_long_job(order, |_| {})).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn long_job_runs_again_after_a_seek() {
    let seek = |handle: &ConsumerHandle| handle.seek(&partition(0), 0).unwrap();
    assert_eq!(limited(runs_of_a_long_job(Order::ByKey, seek)).await, 2);
}

async fn handler_that_gives_up_on_revocation_has_not_failed(protocol: Protocol) {
    let (cluster, journal) = (keyed(0..3), Journal::default());
    let processor = journal.processor(|record, attempt| async move {
        if record.offset() == 1 {
            attempt.revoked().await;
            return Err("revoked".into());
        }
        Ok(())
    });
    let processor = processor.retries(0).on_failure(|_, _| async { Ok(()) });
    let running = Running::start(processor, member(config(&cluster, "a", protocol)).await);
    journal.ended(2).await;
    running.stop().await;
    assert_eq!(replayed(&cluster).await, [1], "it is not skipped");
}

/// Drains what is revoked, and tells what that was, how many records still ran, and when.
struct Drainer(mpsc::UnboundedSender<(Partitions, usize, Instant)>);

impl RebalanceListener for Drainer {
    async fn on_partitions_revoked(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        let start = Instant::now();
        let running = consumer.drain(partitions).await?;
        Ok(self.0.send((partitions.clone(), running, start))?)
    }
}

async fn handlers_go_on_while_a_callback_drains(protocol: Protocol) {
    let (cluster, journal) = (cluster(2, 200), Journal::default());
    let (sender, mut drains) = mpsc::unbounded_channel();
    let consumer = Consumer::connect(config(&cluster, "a", protocol)).await.unwrap();
    consumer.subscribe_with_listener([TOPIC], Drainer(sender)).unwrap();
    // The first record of each partition outlasts the start of the rebalance.
    let processor = journal.processor(|record, _| async move {
        sleep(if record.offset() == 0 { 20 * SECOND } else { SECOND }).await;
        Ok(())
    });
    let running = Running::start(processor.concurrency(210), consumer);
    journal.started(400).await;
    cluster.partitions(TOPIC).iter().for_each(|log| _ = log.append([("one key", ""); 100]));
    journal.started(402).await;

    let mut other = member(config(&cluster, "b", protocol)).await;
    let successor = tokio::spawn(async move { (track(&mut other, 1).await, other) });
    let (revoked, still_running, began) = drains.recv().await.unwrap();
    assert_eq!(still_running, 0);
    assert!((10..20).contains(&began.elapsed().as_secs()), "it ends with the slow record");
    let since = journal.visits().into_iter().filter(|visit| visit.at > began);
    let went_on: BTreeSet<_> = since.map(|visit| partition(visit.partition)).collect();
    assert!(went_on.iter().all(|partition| !revoked.contains(partition)));
    assert_eq!(went_on.len(), 2 - revoked.len());

    let (acks, _other) = successor.await.unwrap();
    let (number, first) = *acks.keys().next().unwrap();
    assert_eq!(journal.by(|visit| visit.partition)[&number].iter().max(), Some(&(first - 1)));
    running.cancel().await;
}

struct Refuser;

impl RebalanceListener for Refuser {
    async fn on_partitions_assigned(
        &mut self,
        _: &ConsumerHandle,
        _: &Partitions,
    ) -> Result<(), BoxError> {
        Err("no database".into())
    }
}

async fn failed_callback_stops_the_processor(protocol: Protocol) {
    let (cluster, journal) = (cluster(1, 10), Journal::default());
    let consumer = Consumer::connect(config(&cluster, "a", protocol)).await.unwrap();
    consumer.subscribe_with_listener([TOPIC], Refuser).unwrap();
    let error =
        Running::start(journal.processor(|_, _| async { Ok(()) }), consumer).failure().await;
    assert!(matches!(error, Error::Callback { kind: CallbackKind::Assign, .. }), "{error}");
    assert!(journal.visits().is_empty());
}
