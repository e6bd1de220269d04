//! The processor with slow jobs, through restarts and an outage of what the jobs call.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use ottla_consumer::{Attempt, BoxError, OwnedRecord, Processor};
use ottla_interop::*;
use tokio::{sync::watch, time::sleep};

use super::*;
use crate::support::filled;

/// A third of it is the time that a busy machine has for each renewal.
const LOCK: Duration = Duration::from_secs(5);
const SHORT_LOCK: (&str, &str) = ("share.record.lock.duration.ms", "5000");

/// Every job that has started: its partition, its offset and its delivery count.
#[derive(Clone, Default)]
struct Journal(watch::Sender<Vec<(i32, i64, Option<u16>)>>);

impl Journal {
    async fn job(self, time: Duration, job: OwnedRecord, attempt: Attempt) -> Result<(), BoxError> {
        let entry = (job.partition(), job.offset(), attempt.delivery_count());
        self.0.send_modify(|entries| entries.push(entry));
        sleep(time).await;
        Ok(())
    }

    fn len(&self) -> usize {
        self.0.borrow().len()
    }

    async fn reaches(&self, jobs: usize) {
        drop(self.0.subscribe().wait_for(|entries| entries.len() >= jobs).await);
    }

    /// Checks that there were so many jobs, all different, and each on its first delivery.
    fn assert_each_ran_once(&self, jobs: usize) {
        let entries = self.0.borrow().clone();
        assert!(entries.iter().all(|entry| entry.2 == Some(1)), "{entries:?}");
        assert_eq!((entries.len(), BTreeSet::from_iter(&entries).len()), (jobs, jobs));
    }
}

#[tokio::test]
async fn jobs_of_three_times_the_lock_duration_run_once() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "long", 1, 6).await?, group(kafka, &[SHORT_LOCK]).await?);
    let journal = Journal::default();
    // Each has idle slots, which would take any record whose lock ran out.
    let worker = async || {
        let processor = Processor::with_state(journal.clone(), |it, job, attempt| {
            it.job(3 * LOCK, job, attempt)
        });
        let shutdown = async {
            journal.reaches(6).await;
            sleep(3 * LOCK).await;
        };
        let consumer = member(config(kafka, &group), &topic).await?;
        anyhow::Ok(processor.on_error(Err).run_share_group(consumer, shutdown).await?)
    };
    within("the jobs", async { tokio::try_join!(worker(), worker()) }).await??;
    journal.assert_each_ran_once(6);
    assert_eq!(unfinished(kafka, &group, &topic).await?, []);
    Ok(())
}

#[tokio::test]
async fn twenty_restarts_of_slow_workers_over_a_backlog_spend_no_delivery() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = filled(kafka, "backlog", 3, 600).await?;
    let group = group(kafka, &[("share.delivery.count.limit", "2")]).await?;
    let journal = Journal::default();
    // The last run has quick jobs, and takes what is left.
    for (time, jobs) in [(400, 3); 20].into_iter().chain([(0, 600)]) {
        let processor = Processor::with_state(journal.clone(), move |it, job, attempt| {
            it.job(Duration::from_millis(time), job, attempt)
        });
        let shutdown = journal.reaches((journal.len() + jobs).min(600));
        let consumer = member(config(kafka, &group), &topic).await?;
        within("a run", processor.concurrency(2).run_share_group(consumer, shutdown)).await??;
    }
    journal.assert_each_ran_once(600);
    assert_eq!(unfinished(kafka, &group, &topic).await?, []);
    Ok(())
}

#[tokio::test]
async fn an_outage_of_twice_the_lock_duration_spends_no_delivery() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = filled(kafka, "outage", 2, 500).await?;
    let group = group(kafka, &[SHORT_LOCK]).await?;
    let (journal, is_down) = (Journal::default(), Arc::new(AtomicBool::new(true)));
    let state = (journal.clone(), Arc::clone(&is_down));
    let processor = Processor::with_state(state, |(journal, is_down), job, attempt| async move {
        match is_down.load(Ordering::Relaxed) {
            true => Err("the database is down".into()),
            false => journal.job(Duration::ZERO, job, attempt).await,
        }
    });
    let processor = processor
        .retry_backoff(Duration::from_millis(500), Duration::from_secs(1))
        .on_failure(|_, error| async { Err(error.into()) })
        .on_error(Err);
    let handle = processor.handle();
    let outage = async {
        eventually("the brake", || async { Ok(handle.is_braking()) }).await?;
        sleep(2 * LOCK).await;
        is_down.store(false, Ordering::Relaxed);
        journal.reaches(500).await;
        anyhow::Ok(())
    };
    let consumer = member(config(kafka, &group), &topic).await?;
    within("the backlog", processor.run_share_group(consumer, outage)).await??;
    journal.assert_each_ran_once(500);
    Ok(())
}
