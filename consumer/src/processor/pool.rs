//! The lock around the [`Queue`], and the means to wait for a job.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep_until},
};

use super::{
    Order,
    queue::{Job, Lane, Queue},
};
use crate::{OwnedRecord, TrackedRecords, error::Error, state::Shared};

/// How a worker's last job went.
pub(super) enum Report {
    /// It is finished or revoked.
    Ended(Option<Lane>),
    Retry(Job, Duration),
}

struct Inner {
    queue: Queue,
    /// Workers that wait for a permit which has not been added yet.
    idle: usize,
    stopped: bool,
    rng: fastrand::Rng,
}

pub(super) struct Pool {
    order: Order,
    hasher: RandomState,
    /// Never held across an await or application code, nor together with the consumer's lock.
    inner: Mutex<Inner>,
    /// Each permit wakes one idle worker.
    wake_ups: Semaphore,
    pauses_changed: Notify,
    failure: OnceLock<Error>,
}

impl Pool {
    pub(super) fn new(order: Order, seed: Option<u64>) -> Self {
        let rng = seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self {
            order,
            hasher: RandomState::new(),
            inner: Mutex::new(Inner { queue: Queue::default(), idle: 0, stopped: false, rng }),
            wake_ups: Semaphore::new(0),
            pauses_changed: Notify::new(),
            failure: OnceLock::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn fork_rng(&self) -> fastrand::Rng {
        self.lock().rng.fork()
    }

    /// Changes the queue, and wakes a worker for each job that can then start. Leaving it to one
    /// worker to wake the next would not do: tokio runs that one only when the first has yielded.
    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut inner = self.lock();
        let outcome = change(&mut inner.queue);
        let woken = inner.idle.min(inner.queue.ready());
        inner.idle -= woken;
        drop(inner);
        self.wake_ups.add_permits(woken);
        outcome
    }

    /// Queues records, and returns how many workers could be of use.
    pub(super) fn add(&self, records: TrackedRecords) -> usize {
        let jobs: Vec<_> = records.map(|(record, ack)| (self.lane(&record), record, ack)).collect();
        self.change(|queue| {
            jobs.into_iter().for_each(|(lane, record, ack)| queue.push(record, ack, lane));
            queue.len()
        })
    }

    fn lane(&self, record: &OwnedRecord) -> Option<Lane> {
        let key = match self.order {
            Order::ByKey => record.key()?,
            Order::ByPartition => &[],
            Order::Unordered => return None,
        };
        Some(Lane(self.hasher.hash_one((record.topic_partition(), key))))
    }

    /// Waits for a worker's next job, or gives `None` once the pool has stopped. A report frees one
    /// job at most, and this takes one, so nobody else needs waking.
    pub(super) async fn next(&self, mut report: Option<Report>) -> Option<Job> {
        loop {
            {
                let mut inner = self.lock();
                match report.take() {
                    Some(Report::Ended(lane)) => inner.queue.end(lane),
                    Some(Report::Retry(job, pause)) => {
                        inner.queue.pause(job, Instant::now() + pause);
                        self.pauses_changed.notify_one();
                    }
                    None => {}
                }
                if inner.stopped {
                    return None;
                }
                if let Some(job) = inner.queue.pop() {
                    return Some(job);
                }
                inner.idle += 1;
            }
            self.wake_ups.acquire().await.ok()?.forget();
        }
    }

    /// Ends pauses, and drops revoked jobs so that a drain need not wait for their turn.
    pub(super) async fn keep(self: Arc<Self>, shared: Arc<Shared>) -> Infallible {
        let mut purged = 0;
        loop {
            let now = Instant::now();
            let next = self.change(|queue| queue.resume(now));
            let revoked = shared
                .until(move |state| Some(state.table.lease_changes()).filter(|n| *n > purged));
            tokio::select! {
                biased;
                revocations = revoked => {
                    purged = revocations;
                    self.change(Queue::purge);
                }
                () = self.pauses_changed.notified() => {}
                () = sleep_until(next.unwrap_or(now)), if next.is_some() => {}
            }
        }
    }

    /// No job starts from here on, and each worker ends when it is free.
    pub(super) fn stop(&self) {
        self.lock().stopped = true;
        self.wake_ups.close();
    }

    pub(super) fn fail(&self, error: Error) {
        if let Err(error) = self.failure.set(error) {
            tracing::warn!(%error, "another failure while the processor stops");
        }
        self.stop();
    }

    /// The first failure.
    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }
}
