//! Sending the commits that wait, and what the coordinator's answers mean.

use std::{borrow::Borrow, collections::BTreeMap, iter::repeat};

use ottla_assignor::Partitions;
use ottla_client::reaction::Reaction;
use ottla_protocol::{ApiKey, ErrorCode, TopicPartition};
use tokio::time::Instant;

use super::{
    Identity, Source, State,
    commit_queue::{CallerId, Entry, Failures, Issuer, Ticket},
    partition::{Claim, Partition},
};
use crate::{
    error::{Cause, CommitFailure, Error, Failure},
    offset::CommitOffset,
};

/// One request's worth of commits.
#[derive(Debug)]
pub(crate) struct CommitBatch {
    /// `None` for a consumer that is not a member.
    pub(crate) identity: Option<Identity>,
    pub(crate) offsets: Vec<(TopicPartition, CommitOffset)>,
}

/// Failures that no caller waits for, by how they are reported.
#[derive(Default)]
struct Unheard {
    unattended: Failures,
    timer: Failures,
}

impl State {
    /// Whether there are commits to send now. Otherwise, when to ask again at the latest.
    pub(crate) fn commits_due(&self, now: Instant) -> Result<(), Option<Instant>> {
        if let Some(at) = self.commits.retry_at.filter(|at| now < *at) {
            return Err(Some(at));
        }
        let due = self.commits.waiting().any(|(name, _)| is_sendable(&self.partitions, name));
        if due { Ok(()) } else { Err(None) }
    }

    pub(crate) fn launch_commits(&mut self, now: Instant) -> Option<CommitBatch> {
        self.check_liveness(now);
        let offsets =
            self.commits.launch(&self.settings.group(), |name| is_sendable(&self.partitions, name));
        let identity = self.identity().filter(|_| self.is_member()).cloned();
        (!offsets.is_empty()).then_some(CommitBatch { identity, offsets })
    }

    /// The coordinator cannot be reached, so commits wait.
    pub(crate) fn commits_set_back(&mut self, setback: Failure, now: Instant) {
        self.commits.retry_at = Some(now + self.backoff(self.commits.failures));
        self.commits.failures = self.commits.failures.saturating_add(1);
        if let Failure::Persistent(Error::Group { code, .. }) = setback {
            let names: Vec<_> = self.commits.waiting().map(|(name, _)| name.clone()).collect();
            self.fail_commits(names.iter().zip(repeat(CommitFailure::Refused(code))));
        }
        self.raise(Source::Commits, setback, now);
    }

    pub(crate) fn finish_commit(
        &mut self,
        batch: &CommitBatch,
        reply: Result<BTreeMap<TopicPartition, ErrorCode>, Failure>,
        now: Instant,
    ) {
        self.wake.control = true;
        let mut unheard = Unheard::default();
        let mut setback = reply.as_ref().err().cloned();
        let (mut group_error, mut longest_refused) = (None, None);
        for (name, _) in &batch.offsets {
            let Some(mut entry) = self.commits.land(name) else { continue };
            let code = reply.as_ref().ok().and_then(|codes| codes.get(name).copied());
            let code = code.unwrap_or(ErrorCode::REQUEST_TIMED_OUT);
            let mut partition = self.partitions.get_mut(name);
            if let Some(partition) = &mut partition {
                // A commit that got no clear answer may have arrived.
                partition.committed = code.is_ok().then(|| entry.offset.clone());
            }
            let reaction = Reaction::to(ApiKey::OffsetCommit, code);
            let too_large = matches!(
                code,
                ErrorCode::OFFSET_METADATA_TOO_LARGE | ErrorCode::INVALID_COMMIT_OFFSET_SIZE
            );
            // Kafka 4 has no better word for a request that is above `message.max.bytes`.
            let may_be_too_large = too_large || code == ErrorCode::UNKNOWN_SERVER_ERROR;
            let about_membership =
                matches!(reaction, Reaction::Lost | Reaction::Rejoin | Reaction::Fatal);
            if code.is_ok() {
                self.conclude(name, entry, None, &mut unheard);
            } else if may_be_too_large && entry.metadata_is_optional {
                let length = too_large.then_some(entry.offset.metadata().len());
                longest_refused = longest_refused.max(length);
                entry.offset = entry.offset.with_metadata("");
                entry.metadata_is_optional = false;
                self.commits.retry(name, entry);
            } else if reaction == Reaction::Report || (about_membership && batch.identity.is_none())
            {
                if let Some(partition) = partition {
                    partition.annotated.take_if(|own| *own == entry.offset);
                }
                self.conclude(name, entry, Some(&CommitFailure::Refused(code)), &mut unheard);
            } else {
                if reaction == Reaction::Refresh {
                    partition.into_iter().for_each(|partition| partition.route.doubted = true);
                    self.request_refresh();
                }
                group_error = group_error.or(about_membership.then_some(reaction));
                let error = Error::Group { group: self.settings.group(), code, detail: None };
                setback.get_or_insert(Failure::Retriable(error));
                self.commits.retry(name, entry);
            }
        }

        if let Some(length) = longest_refused {
            tracing::warn!(length, "the broker refuses so long a list of finished offsets");
            self.commits.metadata_limit = Some(length / 2);
        }
        match setback {
            Some(setback) => self.commits_set_back(setback, now),
            None => {
                self.commits.failures = 0;
                self.counters.commits += 1;
                if unheard.timer.is_empty() {
                    self.faults.clear(&Source::Commits);
                }
            }
        }
        self.report_unheard(unheard, Some(now));
        if let Some((reaction, identity)) = group_error.zip(batch.identity.as_ref()) {
            self.commit_questioned_membership(reaction, identity, now);
        }
    }

    /// A commit may be the first to learn that the member was dropped. If it only crossed a
    /// rebalance, it is sent again under the new generation.
    fn commit_questioned_membership(&mut self, reaction: Reaction, sent: &Identity, now: Instant) {
        match reaction {
            _ if !self.is_current(sent) => {
                if self.identity() != Some(sent) {
                    self.commits.retry_now();
                }
            }
            Reaction::Lost => drop(self.lose_membership("the coordinator refused a commit")),
            Reaction::Fatal => {
                let instance_id = self.settings.group_instance_id.clone().unwrap_or_default();
                self.fail(Error::Fenced { group: self.settings.group(), instance_id }, now);
            }
            _ => self.request_heartbeat(),
        }
    }

    fn conclude(
        &mut self,
        name: &TopicPartition,
        entry: Entry,
        failure: Option<&CommitFailure>,
        unheard: &mut Unheard,
    ) {
        self.wake.control = true;
        for issuer in entry.issuers {
            let list = match issuer {
                Issuer::Caller(id) => {
                    self.commits.answer(id, name, failure);
                    continue;
                }
                Issuer::Unattended => &mut unheard.unattended,
                Issuer::Timer => &mut unheard.timer,
            };
            // The lost notice says all there is to say about a partition that is not owned.
            let failure = failure.filter(|failure| !matches!(failure, CommitFailure::NotOwned));
            list.extend(failure.map(|failure| (name.clone(), failure.clone())));
        }
    }

    /// The timer's failures are reported given `now`; otherwise their cause is on record already.
    fn report_unheard(&mut self, unheard: Unheard, now: Option<Instant>) {
        if !unheard.unattended.is_empty() {
            self.report(self.commit_error(unheard.unattended));
        }
        if let Some(now) = now.filter(|_| !unheard.timer.is_empty()) {
            self.raise(Source::Commits, Failure::Persistent(self.commit_error(unheard.timer)), now);
        }
    }

    pub(crate) fn commit_error(&self, failures: Failures) -> Error {
        Error::Commit { group: self.settings.group(), failures }
    }

    fn fail_commits<N: Borrow<TopicPartition>>(
        &mut self,
        failures: impl IntoIterator<Item = (N, CommitFailure)>,
    ) {
        let mut unheard = Unheard::default();
        for (name, failure) in failures {
            let name = name.borrow();
            for entry in
                [self.commits.land(name), self.commits.remove_waiting(name)].into_iter().flatten()
            {
                self.conclude(name, entry, Some(&failure), &mut unheard);
            }
        }
        self.report_unheard(unheard, None);
    }

    pub(super) fn void_commits<'a>(&mut self, names: impl IntoIterator<Item = &'a TopicPartition>) {
        self.fail_commits(names.into_iter().zip(repeat(CommitFailure::NotOwned)));
    }

    pub(super) fn void_all_commits(&mut self) {
        let names: Vec<_> = self.commits.entries().map(|(name, _)| name.clone()).collect();
        self.void_commits(&names);
    }

    fn timed_out(&self) -> CommitFailure {
        let own = self.faults.latest(&Source::Commits).cloned().map(Failure::into_error);
        CommitFailure::TimedOut(own.or_else(|| self.root_cause()).map(Cause::new))
    }

    pub(super) fn time_out_commits(&mut self, names: &[TopicPartition]) {
        if !names.is_empty() {
            self.fail_commits(names.iter().zip(repeat(self.timed_out())));
        }
    }

    /// Answers a caller whose deadline has passed.
    pub(crate) fn give_up_commit(&mut self, caller: CallerId) {
        let failure = self.timed_out();
        self.commits.give_up(caller, &failure);
    }

    /// A commit waits while its topic is in doubt. Once that is known to be deleted or denied,
    /// nothing would send it, and it would hold up its caller or a revoke until the deadline.
    fn fail_hopeless_commits(&mut self) {
        let hopeless = self.commits.waiting().filter_map(|(name, _)| {
            let partition = self.partitions.get(name).filter(|p| p.route.doubted)?;
            let topic = self.metadata.topic(name.topic())?;
            let ottla_client::Failure::Persistent(_) = topic.failure(name.topic())? else {
                return None;
            };
            let failure = match topic.error()? {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION if partition.claim != Claim::Held => {
                    CommitFailure::NotOwned
                }
                code => CommitFailure::Refused(code),
            };
            Some((name.clone(), failure))
        });
        self.fail_commits(Vec::from_iter(hopeless));
    }

    pub(super) fn expire_commits(&mut self, now: Instant) -> Option<Instant> {
        self.fail_hopeless_commits();
        let overdue = self.commits.waiting().filter(|(_, entry)| now >= entry.deadline);
        let overdue: Vec<_> = overdue.map(|(name, _)| name.clone()).collect();
        self.time_out_commits(&overdue);
        self.commits.waiting().map(|(_, entry)| entry.deadline).min()
    }

    /// Is answered once the commits that were issued so far for `names` are.
    pub(crate) fn after_commits(&mut self, names: &Partitions) -> Ticket {
        self.commits.watch(names)
    }

    pub(crate) fn take_failed_commit(&mut self) -> Option<Error> {
        self.faults.take_failed_commit()
    }
}

fn is_sendable(partitions: &BTreeMap<TopicPartition, Partition>, name: &TopicPartition) -> bool {
    partitions.get(name).is_none_or(|partition| !partition.route.doubted)
}
