//! Ending while the cluster is out of reach: finished work that is not committed is an error.

use ottla_consumer::{Consumer, ConsumerConfig, Error, Processor};
use ottla_testkit::Cluster;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::support::{acks::*, recorder::secs, *};

under_each_protocol! {
    close_names_the_partitions_whose_work_is_not_committed,
    unsubscribe_names_the_partitions_whose_work_is_not_committed,
    processor_names_the_partitions_whose_work_is_not_committed,
    close_names_no_partition_if_all_work_is_committed,
    close_names_no_partition_with_auto_commit_off,
    close_without_commit_names_no_partition,
    close_succeeds_once_the_lost_work_is_done_again_and_committed,
    close_commits_if_the_cluster_returns_in_time,
}

#[derive(Clone, Copy, Debug)]
enum Outage {
    Refusing,
    Silent,
}

/// Each kind of outage, and how many seconds into it the end comes: after commits have
/// failed, at once, after the session has run out, and after all of that has been reported.
fn outages() -> impl Iterator<Item = (Outage, u64)> {
    [Outage::Refusing, Outage::Silent].into_iter().flat_map(|it| [20, 0, 50, 150].map(|s| (it, s)))
}

impl Outage {
    fn begin(self, cluster: &Cluster) {
        match self {
            Self::Refusing => cluster.link("a").refuse(),
            Self::Silent => cluster.link("a").silence(),
        }
    }
}

/// Polls as a service does, which logs errors and goes on.
async fn serve(consumer: &mut Consumer, seconds: u64) {
    let polling = async {
        loop {
            match consumer.poll_tracked().await {
                Ok(records) => records.into_iter().for_each(|(_, ack)| ack.done()),
                Err(error) => assert!(!error.is_fatal(), "{error}"),
            }
        }
    };
    let _ = timeout(secs(seconds), polling).await;
}

/// A member of three partitions. The first is committed, and the other two have finished work that
/// is not, when the outage begins.
async fn cut_off(cluster: &Cluster, config: ConsumerConfig, outage: (Outage, u64)) -> Consumer {
    let mut consumer = member(config).await;
    let mut acks = track(&mut consumer, 300).await;
    acks.extract_if(.., |(number, _), _| *number == 0).for_each(|(_, ack)| ack.done());
    consumer.commit().await.unwrap();
    outage.0.begin(cluster);
    finish_except(&mut acks, &[]);
    serve(&mut consumer, outage.1).await;
    consumer
}

/// The partitions that a commit's error names, if that is how it ended.
fn named(outcome: &Result<(), Error>) -> Option<Vec<i32>> {
    let error = match outcome.as_ref().err()? {
        Error::Timeout { cause, .. } => cause.as_ref()?.downcast_ref()?,
        error => error,
    };
    let Error::Commit { failures, .. } = error else { return None };
    assert!(failures.keys().all(|it| error.to_string().contains(&it.to_string())), "{error}");
    Some(failures.keys().map(|it| it.partition()).collect())
}

async fn close_names_the_partitions_whose_work_is_not_committed(protocol: Protocol) {
    for outage in outages() {
        let cluster = cluster(3, 100);
        let consumer = cut_off(&cluster, config(&cluster, "a", protocol), outage).await;
        let start = Instant::now();
        let outcome = consumer.close().await;
        assert_eq!(named(&outcome), Some(vec![1, 2]), "{outage:?}: {outcome:?}");
        assert!(start.elapsed() <= secs(45), "{outage:?}: {:?}", start.elapsed());
    }
}

async fn unsubscribe_names_the_partitions_whose_work_is_not_committed(protocol: Protocol) {
    for outage in outages() {
        let cluster = cluster(3, 100);
        let consumer = cut_off(&cluster, config(&cluster, "a", protocol), outage).await;
        let outcome = consumer.unsubscribe().await;
        assert_eq!(named(&outcome), Some(vec![1, 2]), "{outage:?}: {outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn close_names_partitions_that_were_assigned_by_hand() {
    for (outage, seconds) in outages() {
        let cluster = cluster(2, 100);
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        let mut acks = track(&mut consumer, 200).await;
        outage.begin(&cluster);
        finish_except(&mut acks, &[]);
        serve(&mut consumer, seconds).await;
        let outcome = limited(consumer.close()).await;
        assert_eq!(named(&outcome), Some(vec![0, 1]), "{outage:?} {seconds}: {outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn unsubscribe_names_partitions_that_were_assigned_by_hand() {
    let cluster = cluster(1, 100);
    let mut consumer = reader(config_with(&cluster, &[]), 1).await;
    let mut acks = limited(track(&mut consumer, 100)).await;
    Outage::Refusing.begin(&cluster);
    finish_except(&mut acks, &[]);
    let error = limited(consumer.unsubscribe()).await.unwrap_err();
    assert!(error.to_string().contains("orders-0"), "{error}");
}

/// `poll` has reported that commit, but a processor goes on after it.
#[tokio::test(start_paused = true)]
async fn close_names_partitions_that_an_unfinished_rebalance_took_without_their_commit() {
    let cluster = cluster(1, 100);
    let config = config(&cluster, "a", Protocol::Eager).max_poll_interval(secs(60));
    let mut consumer = member(config).await;
    let mut acks = limited(track(&mut consumer, 100)).await;
    Outage::Refusing.begin(&cluster);
    finish_except(&mut acks, &[]);
    consumer.request_rebalance().unwrap();
    serve(&mut consumer, 50).await;
    let outcome = limited(consumer.close()).await;
    assert_eq!(named(&outcome), Some(vec![0]), "{outcome:?}");
}

async fn processor_names_the_partitions_whose_work_is_not_committed(protocol: Protocol) {
    for (outage, seconds) in outages() {
        let cluster = cluster(3, 100);
        let (counter, mut handled) = watch::channel(0);
        let processor = Processor::new(move |_, _| {
            counter.send_modify(|count| *count += 1);
            async { Ok(()) }
        });
        let shutdown = async {
            handled.wait_for(|count| *count == 300).await.unwrap();
            outage.begin(&cluster);
            sleep(secs(seconds)).await;
        };
        let config = config(&cluster, "a", protocol).auto_commit_interval(secs(15));
        let outcome = processor.run(member(config).await, shutdown).await;
        assert_eq!(committed(&cluster), None);
        assert_eq!(named(&outcome), Some(vec![0, 1, 2]), "{outage:?} {seconds}: {outcome:?}");
    }
}

async fn close_names_no_partition_if_all_work_is_committed(protocol: Protocol) {
    for (outage, seconds) in outages() {
        let cluster = cluster(3, 100);
        let mut consumer = member(config(&cluster, "a", protocol)).await;
        read(&mut consumer, 300).await;
        consumer.commit().await.unwrap();
        outage.begin(&cluster);
        serve(&mut consumer, seconds).await;
        assert_eq!(named(&consumer.close().await), None, "{outage:?} {seconds}");
    }
}

async fn close_names_no_partition_with_auto_commit_off(protocol: Protocol) {
    for outage in outages() {
        let cluster = cluster(3, 100);
        let config = config(&cluster, "a", protocol).enable_auto_commit(false);
        let consumer = cut_off(&cluster, config, outage).await;
        assert_eq!(named(&consumer.close().await), None, "{outage:?}");
    }
}

async fn close_without_commit_names_no_partition(protocol: Protocol) {
    for outage in outages() {
        let cluster = cluster(3, 100);
        let consumer = cut_off(&cluster, config(&cluster, "a", protocol), outage).await;
        assert_eq!(named(&consumer.close_without_commit().await), None, "{outage:?}");
    }
}

async fn close_succeeds_once_the_lost_work_is_done_again_and_committed(protocol: Protocol) {
    for outage in outages() {
        let cluster = cluster(3, 100);
        let mut consumer = cut_off(&cluster, config(&cluster, "a", protocol), outage).await;
        cluster.link("a").restore();
        serve(&mut consumer, 90).await;
        let outcome = consumer.close().await;
        assert!(outcome.is_ok(), "{outage:?}: {outcome:?}");
        assert_eq!(cluster.group(GROUP).committed(TOPIC, 2), Some(100));
    }
}

async fn close_commits_if_the_cluster_returns_in_time(protocol: Protocol) {
    for outage in [Outage::Refusing, Outage::Silent] {
        let cluster = cluster(3, 100);
        let consumer = cut_off(&cluster, config(&cluster, "a", protocol), (outage, 10)).await;
        let (outcome, ()) = tokio::join!(consumer.close(), async {
            sleep(secs(5)).await;
            cluster.link("a").restore();
        });
        assert!(outcome.is_ok(), "{outage:?}: {outcome:?}");
        assert_eq!(cluster.group(GROUP).committed(TOPIC, 2), Some(100));
    }
}
