//! The scheduler with each queue, on a clock that the test moves.

mod batching;
mod failures;
mod ordering;

use std::{ops::Range, sync::Arc, time::Duration};

use ottla_protocol::{
    TopicPartition,
    records::{BatchBuilder, NewRecord},
};
use tokio::time::Instant;

use super::{batches::Batch, records::QueuedRecord, *};
use crate::{
    Records,
    api::TrackedRun,
    api::record_builder::decode,
    error::Error,
    partitions::{Lease, Lessor},
    processor::Order,
};

const SECOND: Duration = Duration::from_secs(1);
const SLOT: Slot = Slot(0);

struct Bench<Q: Queue> {
    scheduler: Scheduler<Q>,
    prepare: Box<dyn Fn(TrackedRun) -> Q::Item>,
    lessor: Lessor,
    leader_epoch: i32,
    now: Instant,
}

fn with_hook() -> Policy {
    Policy { sets_aside: true, ..Policy::default() }
}

fn records(order: Order, policy: Policy) -> Bench<RecordQueue> {
    let lanes = Lanes::new(order);
    Bench::new(RecordQueue::default(), policy, move |run| lanes.assign(run))
}

fn batches(records: usize, bytes: usize, policy: Policy) -> Bench<BatchQueue> {
    let limits = BatchLimits { records, bytes, wait: SECOND, pinned_bytes: usize::MAX };
    Bench::new(BatchQueue::new(limits), policy, MeasuredRun::new)
}

/// The partition numbers and offsets that a handler would be given.
trait Contents {
    fn contents(&self) -> Vec<(i32, i64)>;
}

impl Contents for Job<QueuedRecord> {
    fn contents(&self) -> Vec<(i32, i64)> {
        vec![(self.work.input().partition(), self.work.input().offset())]
    }
}

impl Contents for Job<Batch> {
    fn contents(&self) -> Vec<(i32, i64)> {
        let records: Records = self.work.input();
        records.iter().map(|record| (record.partition(), record.offset())).collect()
    }
}

fn of(partition: i32, offsets: Range<i64>) -> Vec<(i32, i64)> {
    offsets.map(|offset| (partition, offset)).collect()
}

impl<Q: Queue> Bench<Q>
where
    Job<Q::Work>: Contents,
{
    fn new(queue: Q, policy: Policy, prepare: impl Fn(TrackedRun) -> Q::Item + 'static) -> Self {
        Self {
            scheduler: Scheduler::new(queue, policy, fastrand::Rng::with_seed(1)),
            prepare: Box::new(prepare),
            lessor: Lessor::default(),
            leader_epoch: 0,
            now: Instant::now(),
        }
    }

    fn lease(&mut self, partition: i32, lineage: u64) -> Arc<Lease> {
        self.lessor.lease(TopicPartition::new("t", partition), lineage)
    }

    /// Delivers records that share one key and have a value of 100 bytes.
    fn deliver(&mut self, lease: &Arc<Lease>, offsets: Range<i64>) {
        let mut batch = BatchBuilder::new(offsets.start).leader_epoch(self.leader_epoch);
        offsets.for_each(|_| batch.push(NewRecord::new().key("k").value(&[0; 100])));
        let run = decode(lease.partition().clone(), &batch).unwrap();
        self.scheduler.push((self.prepare)(TrackedRun::new(run, Arc::clone(lease))), self.now);
    }

    fn partition(&mut self, number: i32, offsets: Range<i64>) -> Arc<Lease> {
        let lease = self.lease(number, 0);
        self.deliver(&lease, offsets);
        lease
    }

    fn start(&mut self) -> Option<Job<Q::Work>> {
        let ready = self.scheduler.ready(self.now);
        let job = self.scheduler.start(SLOT, self.now);
        assert!(ready > 0 || job.is_none(), "no worker would have been woken for it");
        job
    }

    fn finish(&mut self, job: Job<Q::Work>) -> Vec<(i32, i64)> {
        let contents = job.contents();
        self.scheduler.finished(SLOT, job.finish(), self.now);
        contents
    }

    fn fail(&mut self, job: Job<Q::Work>) -> Verdict<Q::Work> {
        self.scheduler.failed(SLOT, job, FailureKind::Retriable, &Error::Closed, self.now)
    }

    /// Finishes all that can start without the clock moving.
    fn finish_all(&mut self) -> Vec<Vec<(i32, i64)>> {
        std::iter::from_fn(|| self.start().map(|job| self.finish(job))).collect()
    }

    /// Runs one slot for up to `time`, with a handler that takes no time.
    fn run(&mut self, time: Duration, succeeds: impl Fn(&[(i32, i64)]) -> bool) -> Tally {
        let (end, mut tally) = (self.now + time, Tally::default());
        while self.now < end && self.scheduler.overdue().is_none() {
            let Some(job) = self.start() else {
                self.now = self.scheduler.next_deadline(self.now).map_or(end, |at| at.min(end));
                continue;
            };
            tally.calls += 1;
            if succeeds(&job.contents()) {
                tally.written.extend(self.finish(job));
            } else if let Verdict::SetAside(job) = self.fail(job) {
                tally.set_aside.extend(self.finish(job));
            }
        }
        tally
    }

    /// How many records have been acked, and how many dropped.
    fn outcomes(&self) -> (usize, usize) {
        self.lessor.outcomes().fold((0, 0), |(acked, dropped), outcome| match outcome.finished {
            true => (acked + outcome.records, dropped),
            false => (acked, dropped + outcome.records),
        })
    }
}

#[derive(Debug, Default)]
struct Tally {
    calls: usize,
    written: Vec<(i32, i64)>,
    set_aside: Vec<(i32, i64)>,
}
