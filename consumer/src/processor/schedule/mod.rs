//! Decides what a handler is given next, and what follows when it fails.
//!
//! Nothing here awaits, reads a clock, traces or calls the application. The [`Scheduler`] is the same
//! for single records and for batches: a [`Queue`] holds the work that has not started and knows its
//! order, and the scheduler adds retries, the brake, the rate limit and pauses.

mod batches;
mod brake;
mod job;
mod rate;
mod records;
mod retries;
mod share;
#[cfg(test)]
mod tests;

use std::time::Duration;

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

pub(super) use self::{
    batches::{BatchLimits, BatchQueue, MeasuredRun},
    job::{Done, Job, Queue, Work},
    rate::Rate,
    records::{Lanes, RecordQueue},
    retries::RetryPolicy,
    share::ShareQueue,
};
use self::{
    brake::Brake,
    job::{Head, History},
    rate::RateLimiter,
    retries::Retries,
};
use crate::error::Error;

/// What the application has chosen.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) retry: RetryPolicy,
    /// Whether there is an `on_failure` hook.
    pub(super) sets_aside: bool,
    pub(super) hook_retries: u32,
    pub(super) timeout: Option<Duration>,
    pub(super) brake_limit: Option<Duration>,
    pub(super) rate: Option<Rate>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            retry: RetryPolicy::default(),
            sets_aside: false,
            hook_retries: 5,
            timeout: None,
            brake_limit: Some(Duration::from_secs(300)),
            rate: None,
        }
    }
}

/// How a call of the application's code went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    Retriable,
    Permanent,
    Panic,
}

/// What follows a failure.
#[derive(Debug)]
pub(super) enum Verdict<W> {
    Retry(Duration),
    /// The batch is tried again in two parts.
    Split,
    /// Its partition is going, and the next owner gets the records.
    Revoked,
    /// The worker keeps the job, and gives its record to the `on_failure` hook.
    SetAside(Job<W>),
    /// The processor has stopped.
    Stop,
}

/// A place in which one job runs at a time. Slots are numbered from zero.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot(pub(super) usize);

pub(super) struct Scheduler<Q: Queue> {
    policy: Policy,
    queue: Q,
    retries: Retries<Q::Work>,
    brake: Brake,
    rate: RateLimiter,
    /// What runs in each slot.
    running: Vec<Vec<Head>>,
    /// Retries and new work take turns, so that neither can shut the other out.
    retry_is_next: bool,
    /// The failure that found the brake past its limit, until `on_error` has been asked.
    overdue: Option<Error>,
    paused: bool,
    stopped: bool,
}

impl<Q: Queue> Scheduler<Q> {
    pub(super) fn new(queue: Q, policy: Policy, rng: fastrand::Rng) -> Self {
        Self {
            policy,
            queue,
            retries: Retries::new(policy.retry, rng),
            brake: Brake::new(policy.brake_limit),
            rate: RateLimiter::new(policy.rate),
            running: Vec::new(),
            retry_is_next: true,
            overdue: None,
            paused: false,
            stopped: false,
        }
    }

    pub(super) fn push(&mut self, item: Q::Item, now: Instant) {
        self.queue.push(item, now);
    }

    /// How many slots could be of use.
    pub(super) fn parallelism(&self) -> usize {
        self.queue.parallelism()
    }

    /// About how many jobs could start now. It is not zero if one can.
    pub(super) fn ready(&mut self, now: Instant) -> usize {
        if self.stopped || self.paused {
            return 0;
        }
        let new = self.queue.ready(now).min(self.brake.allowance(now));
        (self.retries.ready(now) + new).min(self.rate.allowance(now))
    }

    pub(super) fn queue(&self) -> &Q {
        &self.queue
    }

    /// How many more records could start at once in so many `slots`, and `ahead` more while none fails.
    pub(super) fn room(&mut self, slots: usize, ahead: usize, now: Instant) -> usize {
        if self.stopped || self.paused {
            return 0;
        }
        let running = self.running.iter().filter(|heads| !heads.is_empty()).count();
        let waiting = self.retries.ready(now) + self.queue.ready(now);
        let room = if self.brake.is_at_rest() {
            slots.saturating_add(ahead)
        } else if !self.brake.is_engaged() {
            slots
        } else {
            // Failed records find the end of an outage. A new one is needed only when none is left.
            self.brake.allowance(now).min(usize::from(self.retries.is_empty()))
        };
        room.saturating_sub(running).min(self.rate.allowance(now)).saturating_sub(waiting)
    }

    /// When more jobs may become ready with nothing else happening.
    pub(super) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        if self.overdue.is_some() {
            return Some(now);
        }
        [self.retries.next_due(), self.queue.next_due(), self.brake.next_probe(), self.rate.next()]
            .into_iter()
            .flatten()
            .filter(|at| *at > now)
            .min()
    }

    /// The next job for a free slot. It comes back through [`finished`](Self::finished),
    /// [`failed`](Self::failed) or [`hook_failed`](Self::hook_failed).
    pub(super) fn start(&mut self, slot: Slot, now: Instant) -> Option<Job<Q::Work>> {
        if self.stopped || self.paused || self.rate.allowance(now) == 0 {
            return None;
        }
        let mut job = match self.retry_is_next && self.retries.ready(now) > 0 {
            true => self.next_retry(now).or_else(|| self.next_new(now)),
            false => self.next_new(now).or_else(|| self.next_retry(now)),
        }?;
        self.retry_is_next = job.history.attempts == 0;
        self.rate.spend(now);
        if job.history.set_aside_for.is_none() {
            job.history.attempts = job.history.attempts.saturating_add(1);
        }
        if self.running.len() <= slot.0 {
            self.running.resize_with(slot.0 + 1, Vec::new);
        }
        self.running[slot.0].extend(job.heads());
        Some(job)
    }

    fn next_new(&mut self, now: Instant) -> Option<Job<Q::Work>> {
        if self.brake.allowance(now) == 0 {
            return None;
        }
        let work = self.queue.pop(now)?;
        self.brake.spend(now);
        Some(Job::new(work, History::new(now)))
    }

    fn next_retry(&mut self, now: Instant) -> Option<Job<Q::Work>> {
        loop {
            let Some(job) = self.retries.pop(now)?.without_revoked(&mut self.queue) else {
                continue;
            };
            if !job.work.is_paused() {
                return Some(job);
            }
            // A paused partition must not hold up the others that share its batch.
            match job.separate_partitions() {
                (first, Some(second)) => self.retries.extend([first, second]),
                (job, None) => self.retries.park(job),
            }
        }
    }

    /// The job's handler, or its `on_failure` hook, has succeeded.
    pub(super) fn finished(&mut self, slot: Slot, done: Done<Q::Work>, now: Instant) {
        self.running[slot.0].clear();
        if !done.was_set_aside && !self.brake.is_at_rest() {
            // With no new work left to probe with, this success is all the evidence there will be.
            self.brake.succeeded(done.was_blamed || self.queue.ready(now) == 0);
        }
        match done.next {
            Some(next) => self.retries.extend([*next]),
            None => self.queue.finished(done.receipt, now),
        }
    }

    /// The job's handler has failed with `error`, an [`Error::Handler`].
    pub(super) fn failed(
        &mut self,
        slot: Slot,
        mut job: Job<Q::Work>,
        kind: FailureKind,
        error: &Error,
        now: Instant,
    ) -> Verdict<Q::Work> {
        let must_be_heard = kind == FailureKind::Panic && !self.policy.sets_aside;
        if job.work.is_revoked() && !must_be_heard {
            return self.revoked(slot, job);
        }
        let history = &mut job.history;
        if kind == FailureKind::Retriable && self.policy.retry.limit > 0 {
            self.brake.failed(!std::mem::replace(&mut history.blamed, true), now);
            if self.brake_holds(error, now) {
                // The failure says nothing about these records, so it costs them no retry.
                job.history.failures = 0;
                return self.retry(slot, job.history.attempts, job, now);
            }
            job.history.failures = job.history.failures.saturating_add(1);
            // The whole batch has had its retries, so a part of it is halved again at once.
            let is_part = job.history.is_part && job.work.only_record().is_none();
            if job.history.failures <= self.policy.retry.limit && !is_part {
                return self.retry(slot, job.history.failures, job, now);
            }
        }
        if job.work.only_record().is_none() {
            self.running[slot.0].clear();
            let (first, second) = job.halve();
            self.retries.extend([first].into_iter().chain(second));
            Verdict::Split
        } else if self.policy.sets_aside {
            job.history.failures = 0;
            job.history.set_aside_for = Some(Box::new(error.clone()));
            Verdict::SetAside(job)
        } else {
            self.give_up(slot, job)
        }
    }

    /// Whether the brake keeps failed records from being set aside. Once it is past its limit, it
    /// does so only until `on_error` has decided.
    fn brake_holds(&mut self, error: &Error, now: Instant) -> bool {
        let is_needed = self.policy.sets_aside && self.policy.retry.limit < u32::MAX;
        match self.brake.is_overdue(now) {
            true if is_needed => _ = self.overdue.get_or_insert_with(|| error.clone()),
            true => self.brake.overrule(),
            false => {}
        }
        is_needed && self.brake.is_engaged()
    }

    /// The job's `on_failure` hook has failed.
    pub(super) fn hook_failed(
        &mut self,
        slot: Slot,
        mut job: Job<Q::Work>,
        kind: FailureKind,
        now: Instant,
    ) -> Verdict<Q::Work> {
        job.history.failures = job.history.failures.saturating_add(1);
        match kind {
            FailureKind::Panic => self.give_up(slot, job),
            _ if job.work.is_revoked() => self.revoked(slot, job),
            _ if job.history.failures > self.policy.hook_retries => self.give_up(slot, job),
            _ => self.retry(slot, job.history.failures, job, now),
        }
    }

    fn retry(
        &mut self,
        slot: Slot,
        failures: u32,
        job: Job<Q::Work>,
        now: Instant,
    ) -> Verdict<Q::Work> {
        self.running[slot.0].clear();
        Verdict::Retry(self.retries.back_off(job, failures, now))
    }

    /// The handler may have given up because of the revoke, so what remains of a batch is not at fault.
    fn revoked(&mut self, slot: Slot, job: Job<Q::Work>) -> Verdict<Q::Work> {
        self.running[slot.0].clear();
        self.retries.extend(job.without_revoked(&mut self.queue));
        Verdict::Revoked
    }

    fn give_up(&mut self, slot: Slot, job: Job<Q::Work>) -> Verdict<Q::Work> {
        self.running[slot.0].clear();
        // The job is kept until closing revokes it, or its ack would be reported as dropped.
        self.retries.park(job);
        self.stop();
        Verdict::Stop
    }

    /// Takes in whatever has happened to leases: drops revoked work so that a drain need not wait for
    /// its turn, and lets resumed partitions go on.
    pub(super) fn leases_changed(&mut self) {
        self.retries.review(|job| job.without_revoked(&mut self.queue));
        self.queue.leases_changed(!(self.stopped || self.paused || self.brake.is_engaged()));
        if self.retries.is_empty() {
            self.brake.restart_clock();
        }
    }

    pub(super) fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) != paused {
            self.brake.restart_clock();
        }
    }

    /// No job starts from here on.
    pub(super) fn stop(&mut self) {
        self.stopped = true;
        self.overdue = None;
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub(super) fn is_braking(&self) -> bool {
        self.brake.is_engaged()
    }

    /// The failure to put to `on_error`, if the brake has passed its limit.
    pub(super) fn overdue(&self) -> Option<Error> {
        self.overdue.clone()
    }

    /// From here until handlers succeed again, failures count and records are set aside.
    pub(super) fn overrule_brake(&mut self) {
        self.overdue = None;
        self.brake.overrule();
    }

    /// Each partition's oldest record that has been running or failing for `patience`, with its age.
    /// Work that only waits for its turn is never stuck, and nor is work that is paused.
    pub(super) fn stuck(
        &self,
        patience: Duration,
        now: Instant,
    ) -> Vec<(TopicPartition, i64, Duration)> {
        // A first attempt is within the application's expectations until its timeout.
        let is_unexpected = |head: &&Head| head.has_failed || self.policy.timeout.is_none();
        let running = self.running.iter().flatten().filter(is_unexpected).cloned();
        let waiting = self.retries.iter().flat_map(Job::heads);
        let mut stuck: Vec<_> = running
            .chain(waiting.filter(|head| !self.paused && !head.lease.is_paused()))
            .filter(|head| now - head.since >= patience)
            .map(|head| (head.lease.partition().clone(), head.offset, now - head.since))
            .collect();
        stuck.sort_by(|a, b| (&a.0, b.2, a.1).cmp(&(&b.0, a.2, b.1)));
        stuck.dedup_by(|later, first| later.0 == first.0);
        stuck
    }

    /// The partitions that handlers are running on.
    pub(super) fn running(&self) -> Partitions {
        self.running.iter().flatten().map(|head| head.lease.partition().clone()).collect()
    }
}
