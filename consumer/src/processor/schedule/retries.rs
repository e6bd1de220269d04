//! Jobs that wait to start again. They hold their place in the order, but no slot.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ottla_client::net::Backoff;
use tokio::time::Instant;

use super::Job;

/// Longer than any process runs, and short enough to add to any `Instant`.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryPolicy {
    pub(crate) limit: u32,
    pub(crate) first_pause: Duration,
    pub(crate) max_pause: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            limit: 5,
            first_pause: Duration::from_millis(100),
            max_pause: Duration::from_secs(10),
        }
    }
}

pub(super) struct Retries<W> {
    backoff: Backoff,
    /// By the end of the pause, and then by a serial number.
    backing_off: BTreeMap<(Instant, u64), Job<W>>,
    serial: u64,
    due: VecDeque<Job<W>>,
    /// Jobs that wait for their lease to change.
    parked: Vec<Job<W>>,
}

impl<W> Retries<W> {
    pub(super) fn new(policy: RetryPolicy, rng: fastrand::Rng) -> Self {
        Self {
            backoff: Backoff::new(policy.first_pause, policy.max_pause.min(LONGEST_WAIT), rng),
            backing_off: BTreeMap::new(),
            serial: 0,
            due: VecDeque::new(),
            parked: Vec::new(),
        }
    }

    /// Takes a job that has failed so many times, and says how long it will wait.
    pub(super) fn back_off(&mut self, job: Job<W>, failures: u32, now: Instant) -> Duration {
        let pause = self.backoff.after(failures.saturating_sub(1));
        self.serial += 1;
        self.backing_off.insert((now + pause, self.serial), job);
        pause
    }

    /// Takes jobs that can start at once.
    pub(super) fn extend(&mut self, jobs: impl IntoIterator<Item = Job<W>>) {
        self.due.extend(jobs);
    }

    /// Keeps a job until the next [`review`](Self::review).
    pub(super) fn park(&mut self, job: Job<W>) {
        self.parked.push(job);
    }

    pub(super) fn ready(&mut self, now: Instant) -> usize {
        while let Some(first) = self.backing_off.first_entry().filter(|it| it.key().0 <= now) {
            self.due.push_back(first.remove());
        }
        self.due.len()
    }

    pub(super) fn pop(&mut self, now: Instant) -> Option<Job<W>> {
        self.ready(now);
        self.due.pop_front()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.backing_off.first_key_value().map(|((until, _), _)| *until)
    }

    /// Keeps what `keep` returns of each job, and makes the parked ones due.
    pub(super) fn review(&mut self, mut keep: impl FnMut(Job<W>) -> Option<Job<W>>) {
        let backing_off = std::mem::take(&mut self.backing_off).into_iter();
        self.backing_off = backing_off.filter_map(|(key, job)| Some((key, keep(job)?))).collect();
        self.due = self.parked.drain(..).chain(self.due.drain(..)).filter_map(keep).collect();
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Job<W>> {
        self.backing_off.values().chain(&self.due).chain(&self.parked)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}
