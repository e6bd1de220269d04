//! Commits that are issued and not yet answered.
//!
//! A partition has at most one commit waiting and one in flight. A newer one replaces the one that
//! waits and answers for it, so commits take effect in order and a superseded one is never sent.

use std::{collections::BTreeMap, iter::repeat, sync::Arc};

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    builder::Commit,
    callers::{CallerId, Callers, Failures, Ticket},
};
use crate::{
    CommitOffset,
    config::Settings,
    error::{Cause, CommitFailure, Error, Failure, Faults, Source},
    state::Wake,
};

/// The coordinator stores a request as one batch, with a record for each partition, and answers
/// `UNKNOWN_SERVER_ERROR` if that is above `message.max.bytes`, by default about 1 MB.
const FULL_REQUEST_BYTES: usize = 512 << 10;
/// What such a record takes beside its group, topic and metadata.
const RECORD_BYTES: usize = 64;

/// Who hears of a commit's failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Issuer {
    /// Auto-commit, which tries again. `poll` hears of a failure once an interval.
    Timer,
    /// Nobody waits, so `poll` hears of every failure.
    Unattended,
    /// A partition that is going writes its unchanged offset once more. Nobody hears of a failure.
    LastRenewal,
    Caller(CallerId),
}

#[derive(Debug)]
pub(super) struct Pending {
    pub(super) commit: Commit,
    deadline: Instant,
    issuers: Vec<Issuer>,
    /// It has failed before, or one that it replaces has.
    is_retry: bool,
}

impl Pending {
    fn supersede(&mut self, older: Self) {
        self.is_retry |= older.is_retry;
        for issuer in older.issuers {
            if !self.issuers.contains(&issuer) {
                self.issuers.push(issuer);
            }
        }
    }
}

/// Failures that no caller waits for, gathered so that each kind makes one error.
#[derive(Default)]
pub(super) struct Unheard {
    unattended: Failures,
    timer: Failures,
}

#[derive(Debug)]
pub(crate) struct PendingCommits {
    settings: Arc<Settings>,
    waiting: BTreeMap<TopicPartition, Pending>,
    in_flight: BTreeMap<TopicPartition, Pending>,
    /// The first partition that did not fit the last request. The next starts there, so that
    /// frequent commits cannot starve it.
    left_behind: Option<TopicPartition>,
    callers: Callers,
    /// Requests in a row that must be repeated, and when the next may be made.
    failures: u32,
    retry_at: Option<Instant>,
    /// Half the length of the last list of finished offsets that the broker refused for its size.
    metadata_limit: Option<usize>,
    /// Requests that were answered for good.
    answered: u64,
    wake: Wake,
}

impl PendingCommits {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            waiting: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            left_behind: None,
            callers: Callers::default(),
            failures: 0,
            retry_at: None,
            metadata_limit: None,
            answered: 0,
            wake: Wake::default(),
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.in_flight.is_empty()
    }

    pub(crate) fn holds(&self, name: &TopicPartition) -> bool {
        self.waiting.contains_key(name) || self.is_in_flight(name)
    }

    /// Whether the last commit that is open for the partition would store anything but `stored`.
    pub(super) fn would_change(&self, name: &TopicPartition, stored: &CommitOffset) -> bool {
        let last = self.waiting.get(name).or(self.in_flight.get(name));
        last.is_some_and(|pending| pending.commit.offset != *stored)
    }

    pub(super) fn is_in_flight(&self, name: &TopicPartition) -> bool {
        self.in_flight.contains_key(name)
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &TopicPartition> {
        self.waiting.keys()
    }

    pub(super) fn has_retries(&self) -> bool {
        self.waiting.values().any(|pending| pending.is_retry)
    }

    pub(crate) fn metadata_limit(&self) -> Option<usize> {
        self.metadata_limit
    }

    pub(super) fn limit_metadata(&mut self, refused_length: usize) {
        self.metadata_limit = Some(refused_length / 2);
    }

    pub(crate) fn answered(&self) -> u64 {
        self.answered
    }

    /// Registers a caller that waits for the commits of `partitions` partitions.
    pub(crate) fn add_caller(&mut self, partitions: usize) -> Ticket {
        // Each commit inherits the callers of the one that it replaces, so in an outage cancelled
        // ones would add up.
        if self.callers.forget_cancelled() {
            for pending in self.waiting.values_mut().chain(self.in_flight.values_mut()) {
                let is_gone =
                    |it: &_| matches!(it, Issuer::Caller(id) if !self.callers.contains(*id));
                pending.issuers.retain(|issuer| !is_gone(issuer));
            }
        }
        self.callers.add(partitions)
    }

    /// Registers a caller for the commits of `names` that are open now.
    pub(crate) fn watch(&mut self, names: &Partitions) -> Ticket {
        let ticket = self.add_caller(names.iter().filter(|name| self.holds(name)).count());
        for name in names {
            if let Some(pending) = self.waiting.get_mut(name).or(self.in_flight.get_mut(name)) {
                pending.issuers.push(Issuer::Caller(ticket.id));
            }
        }
        ticket
    }

    pub(crate) fn submit(
        &mut self,
        name: TopicPartition,
        commit: Commit,
        issuer: Issuer,
        now: Instant,
    ) {
        let deadline = now + self.settings.api_timeout;
        let mut pending = Pending { commit, deadline, issuers: vec![issuer], is_retry: false };
        if let Some(older) = self.waiting.remove(&name) {
            pending.supersede(older);
        }
        self.waiting.insert(name, pending);
        self.wake.control = true;
    }

    /// When the next request may be made, if that is after `now`.
    pub(super) fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.retry_at.filter(|at| now < *at)
    }

    pub(crate) fn retry_now(&mut self) {
        self.retry_at = None;
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        self.retry_at = Some(now + self.settings.retry_pause(self.failures));
        self.failures = self.failures.saturating_add(1);
    }

    pub(super) fn request_was_answered(&mut self) {
        self.failures = 0;
        self.answered += 1;
    }

    /// Puts a request's worth of the waiting commits that pass `sendable` in flight.
    pub(super) fn launch(
        &mut self,
        sendable: impl Fn(&TopicPartition) -> bool,
    ) -> Vec<(TopicPartition, Commit)> {
        let (start, group) = (self.left_behind.take(), self.settings.group().len());
        let mut bytes = 0;
        for wrapped in [false, true] {
            self.in_flight.extend(self.waiting.extract_if(.., |name, pending| {
                if (Some(name) < start.as_ref()) != wrapped || !sendable(name) {
                    return false;
                }
                if bytes >= FULL_REQUEST_BYTES {
                    self.left_behind.get_or_insert_with(|| name.clone());
                    return false;
                }
                let metadata = pending.commit.offset.metadata();
                bytes += RECORD_BYTES + group + name.topic().len() + metadata.len();
                true
            }));
        }
        self.in_flight.iter().map(|(name, it)| (name.clone(), it.commit.clone())).collect()
    }

    /// Takes a commit that has been answered. `None` if it was voided while in flight.
    pub(super) fn land(&mut self, name: &TopicPartition) -> Option<Pending> {
        self.wake.control = true;
        self.in_flight.remove(name)
    }

    pub(super) fn retry(&mut self, name: &TopicPartition, mut pending: Pending) {
        pending.is_retry = true;
        match self.waiting.get_mut(name) {
            Some(newer) => newer.supersede(pending),
            None => drop(self.waiting.insert(name.clone(), pending)),
        }
    }

    /// Ends a commit, and answers the callers that wait for it.
    pub(super) fn conclude(
        &mut self,
        name: &TopicPartition,
        pending: Pending,
        failure: Option<&CommitFailure>,
        unheard: &mut Unheard,
    ) {
        self.wake.control = true;
        for issuer in pending.issuers {
            let list = match issuer {
                Issuer::Caller(id) => {
                    self.callers.answer(id, name, failure);
                    continue;
                }
                Issuer::LastRenewal => continue,
                Issuer::Unattended => &mut unheard.unattended,
                Issuer::Timer => &mut unheard.timer,
            };
            // The lost notice says all there is to say about a partition that is not owned.
            let failure = failure.filter(|failure| !matches!(failure, CommitFailure::NotOwned));
            list.extend(failure.map(|failure| (name.clone(), failure.clone())));
        }
    }

    /// Reports the failures of commits that nobody waited for. Returns those of auto-commit.
    pub(super) fn report(&self, unheard: Unheard, faults: &mut Faults) -> Option<Failure> {
        let failure = |failures: Failures| {
            let is_refused = failures.values().any(|it| matches!(it, CommitFailure::Refused(_)));
            let error = Error::Commit { group: self.settings.group(), failures };
            if is_refused { Failure::Persistent(error) } else { Failure::Retriable(error) }
        };
        if !unheard.unattended.is_empty() {
            faults.report(failure(unheard.unattended));
        }
        (!unheard.timer.is_empty()).then(|| failure(unheard.timer))
    }

    /// Ends the commits of some partitions, both waiting and in flight.
    pub(super) fn fail<'a>(
        &mut self,
        failures: impl IntoIterator<Item = (&'a TopicPartition, CommitFailure)>,
        faults: &mut Faults,
    ) {
        let mut unheard = Unheard::default();
        for (name, failure) in failures {
            for pending in
                [self.in_flight.remove(name), self.waiting.remove(name)].into_iter().flatten()
            {
                self.conclude(name, pending, Some(&failure), &mut unheard);
            }
        }
        // The cause of these failures is on record already. It stands while auto-commit goes on
        // trying, and is over once nobody does.
        let timer_goes_on = self.report(unheard, faults).is_some();
        if self.is_idle() && !timer_goes_on {
            faults.clear(&Source::Commits);
        }
    }

    /// The partitions are no longer this consumer's to commit.
    pub(crate) fn void<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
        faults: &mut Faults,
    ) {
        self.fail(names.into_iter().zip(repeat(CommitFailure::NotOwned)), faults);
    }

    pub(crate) fn void_all(&mut self, faults: &mut Faults) {
        let names: Partitions = self.waiting.keys().chain(self.in_flight.keys()).collect();
        self.void(&names, faults);
    }

    pub(super) fn time_out(&mut self, names: &Partitions, faults: &mut Faults) {
        if !names.is_empty() {
            self.fail(names.iter().zip(repeat(timed_out(faults))), faults);
        }
    }

    /// Fails the commits that have waited past their deadlines, and gives the next deadline.
    pub(super) fn expire(&mut self, faults: &mut Faults, now: Instant) -> Option<Instant> {
        let overdue = self.waiting.iter().filter(|(_, pending)| now >= pending.deadline);
        self.time_out(&overdue.map(|(name, _)| name).collect(), faults);
        self.waiting.values().map(|pending| pending.deadline).min()
    }

    /// Answers a caller whose deadline has passed. Its commits go on.
    pub(crate) fn give_up(&mut self, id: CallerId, faults: &Faults) {
        let failure = timed_out(faults);
        for (name, pending) in self.waiting.iter_mut().chain(&mut self.in_flight) {
            if pending.issuers.extract_if(.., |it| *it == Issuer::Caller(id)).count() > 0 {
                self.callers.answer(id, name, Some(&failure));
            }
        }
    }

    /// Drops every commit without an answer, which tells its caller that the consumer is closed.
    pub(crate) fn close(&mut self) {
        *self = Self { answered: self.answered, ..Self::new(Arc::clone(&self.settings)) };
    }

    #[inline]
    pub(crate) fn take_wake(&mut self) -> Wake {
        std::mem::take(&mut self.wake)
    }
}

/// A timeout, with the fault that is likeliest to have caused it.
pub(super) fn timed_out(faults: &Faults) -> CommitFailure {
    let own = faults.latest(&Source::Commits).map(|failure| failure.error().clone());
    CommitFailure::TimedOut(own.or_else(|| faults.root_cause()).map(Cause::new))
}

#[cfg(test)]
mod tests {
    use ottla_protocol::TopicId;

    use super::*;
    use crate::partitions::testing::{Fixture, name, names};

    fn commit(offset: i64, metadata: &str) -> Commit {
        let offset = CommitOffset::new(offset).with_metadata(metadata);
        Commit { offset, topic_id: TopicId::ZERO, metadata_is_optional: false }
    }

    fn call(commits: &mut PendingCommits, offset: i64) -> Ticket {
        let ticket = commits.add_caller(1);
        commits.submit(name(0), commit(offset, ""), Issuer::Caller(ticket.id), Instant::now());
        ticket
    }

    #[test]
    fn a_commit_that_is_retried_does_not_overtake_a_newer_one() {
        let mut commits = Fixture::new(0).commits;
        let mut first = call(&mut commits, 1);
        commits.launch(|_| true);
        let mut second = call(&mut commits, 2);
        let failed = commits.land(&name(0)).unwrap();
        commits.retry(&name(0), failed);

        assert_eq!(commits.launch(|_| true)[0].1.offset.offset(), 2);
        let done = commits.land(&name(0)).unwrap();
        commits.conclude(&name(0), done, None, &mut Unheard::default());
        assert!(
            [&mut first, &mut second].iter_mut().all(|it| it
                .outcome
                .try_recv()
                .unwrap()
                .is_empty())
        );
    }

    #[test]
    fn callers_that_were_cancelled_do_not_pile_up_while_nothing_is_sent() {
        let mut commits = Fixture::new(0).commits;
        let patient = call(&mut commits, 0);
        (0..100).for_each(|_| drop(call(&mut commits, 0)));
        let last = call(&mut commits, 0);
        assert_eq!(commits.waiting[&name(0)].issuers, [last.id, patient.id].map(Issuer::Caller));
    }

    #[test]
    fn requests_take_turns_when_commits_never_fit_in_one() {
        let Fixture { mut commits, now, .. } = Fixture::new(0);
        let mut unsent = names(0..300);
        for _ in 0..3 {
            for number in 0..300 {
                commits.submit(name(number), commit(0, &"x".repeat(4000)), Issuer::Unattended, now);
            }
            let request = commits.launch(|_| true);
            assert_eq!(request.len(), 129);
            for (name, _) in request {
                commits.land(&name);
                unsent.remove(&name);
            }
        }
        assert_eq!(unsent, Partitions::new());
    }
}
