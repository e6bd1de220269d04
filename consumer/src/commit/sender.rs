//! Which commits may be sent, and what the coordinator's answers mean.

use std::{collections::BTreeMap, iter::repeat};

use ottla_assignor::Partitions;
use ottla_client::{metadata::Metadata, reaction::Reaction};
use ottla_protocol::{ApiKey, ErrorCode, TopicPartition};
use tokio::time::Instant;

use super::{
    builder::Commit,
    pending::{PendingCommits, Unheard},
};
use crate::{
    config::Settings,
    error::{CommitFailure, Error, Failure, Faults, Source},
    partitions::{PartitionTable, Start},
    state::log,
};

/// The coordinator's answer for each partition of a request.
pub(super) type Codes = BTreeMap<TopicPartition, ErrorCode>;

/// A refusal that is about the member, and not about an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupRefusal {
    /// The generation has moved, or is moving.
    Stale,
    /// The group has dropped the member.
    Dropped,
    /// Another member has its `group.instance.id`.
    Fenced,
}

pub(crate) struct CommitSender<'a> {
    pub(crate) commits: &'a mut PendingCommits,
    pub(crate) table: &'a mut PartitionTable,
    pub(crate) faults: &'a mut Faults,
    pub(crate) metadata: &'a mut Metadata,
    pub(crate) settings: &'a Settings,
}

impl CommitSender<'_> {
    /// Whether there are commits to send now. Otherwise, when to ask again at the latest.
    pub(super) fn due(&self, now: Instant) -> Result<(), Option<Instant>> {
        match self.commits.retry_at(now) {
            None if self.commits.waiting().any(|name| is_sendable(self.table, name)) => Ok(()),
            retry_at => Err(retry_at),
        }
    }

    pub(super) fn launch(&mut self) -> Vec<(TopicPartition, Commit)> {
        self.commits.launch(|name| is_sendable(self.table, name))
    }

    /// An attempt that began at `began` has failed as a whole, so commits wait.
    pub(super) fn attempt_failed(&mut self, failure: Failure, began: Instant, now: Instant) {
        self.commits.back_off(now);
        if let Failure::Persistent(Error::Group { code, .. }) = failure {
            let names: Partitions = self.commits.waiting().collect();
            self.commits.fail(names.iter().zip(repeat(CommitFailure::Refused(code))), self.faults);
        }
        self.faults.raise_since(Source::Commits, failure, began, now);
    }

    /// Applies the reply to a request for `names`, which was made `as_member` or not.
    pub(super) fn finish(
        &mut self,
        names: &Partitions,
        as_member: bool,
        reply: Result<Codes, Failure>,
        began: Instant,
        now: Instant,
    ) -> Option<GroupRefusal> {
        let mut unheard = Unheard::default();
        let mut failure = reply.as_ref().err().cloned();
        let (mut group_refusal, mut longest_refused) = (None, None);
        for name in names {
            let Some(mut pending) = self.commits.land(name) else { continue };
            let code = reply.as_ref().ok().and_then(|codes| codes.get(name).copied());
            let code = code.unwrap_or(ErrorCode::REQUEST_TIMED_OUT);
            let mut entry = self.table.entry(name, self.faults);
            let (commit, stored) = (&mut pending.commit, entry.as_mut().map(|it| it.stored_mut()));
            if code.is_ok() {
                stored.into_iter().for_each(|stored| stored.confirm(commit.offset.clone()));
                self.commits.conclude(name, pending, None, &mut unheard);
                continue;
            }
            stored.into_iter().for_each(|stored| stored.doubt(&commit.offset));

            let reaction = Reaction::to(ApiKey::OffsetCommit, code);
            let refusal = match reaction {
                Reaction::Rejoin => Some(GroupRefusal::Stale),
                Reaction::Lost => Some(GroupRefusal::Dropped),
                Reaction::Fatal => Some(GroupRefusal::Fenced),
                _ => None,
            };
            let too_large = matches!(
                code,
                ErrorCode::OFFSET_METADATA_TOO_LARGE | ErrorCode::INVALID_COMMIT_OFFSET_SIZE
            );
            // No metadata is kept for a partition that is not assigned, so nothing would ever show
            // that its topic was recreated.
            let is_hopeless = code == ErrorCode::UNKNOWN_TOPIC_ID && entry.is_none();
            // Kafka 4 has no better word for a request that is above `message.max.bytes`.
            if (too_large || code == ErrorCode::UNKNOWN_SERVER_ERROR) && commit.metadata_is_optional
            {
                longest_refused =
                    longest_refused.max(too_large.then_some(commit.offset.metadata().len()));
                commit.offset = commit.offset.clone().with_metadata("");
                commit.metadata_is_optional = false;
                self.commits.retry(name, pending);
            } else if reaction == Reaction::Report
                || is_hopeless
                || (refusal.is_some() && !as_member)
            {
                entry.iter_mut().for_each(|it| it.stored_mut().forget_annotation(&commit.offset));
                self.commits.conclude(
                    name,
                    pending,
                    Some(&CommitFailure::Refused(code)),
                    &mut unheard,
                );
            } else {
                if reaction == Reaction::Refresh {
                    entry.iter_mut().for_each(|entry| entry.suspect_topic(true));
                    self.metadata.request_refresh();
                }
                group_refusal = group_refusal.or(refusal);
                let error = Error::Group { group: self.settings.group(), code, detail: None };
                failure.get_or_insert(Failure::Retriable(error));
                self.commits.retry(name, pending);
            }
        }

        if let Some(length) = longest_refused {
            log(move || {
                tracing::warn!(length, "the broker refuses so long a list of finished offsets")
            });
            self.commits.limit_metadata(length);
        }
        let was_answered = failure.map(|it| self.attempt_failed(it, began, now)).is_none();
        if was_answered {
            self.commits.request_was_answered();
        }
        match self.commits.report(unheard, self.faults) {
            Some(refusal) => self.faults.raise(Source::Commits, refusal, now),
            // One topic's success says nothing of another whose commits are still refused.
            None if was_answered && !self.commits.has_retries() => {
                self.faults.clear(&Source::Commits)
            }
            None => {}
        }
        group_refusal
    }

    /// Fails the commits that can no longer succeed, and gives the next deadline.
    pub(crate) fn expire(&mut self, now: Instant) -> Option<Instant> {
        // A commit waits while its topic is suspect. Once that is known to be deleted or denied,
        // nothing would send it, and it would hold up its caller or a revoke until the deadline.
        let hopeless = self.commits.waiting().filter_map(|name| {
            let (partition, topic) = (self.table.get(name)?, self.metadata.topic(name.topic())?);
            if !partition.topic_is_suspect() {
                // A topic that is recreated with fewer partitions has no start to keep for the rest.
                let is_gone = matches!(partition.start(), Some(Start::Recreated(_)))
                    && self.metadata.partition(name).is_none();
                return is_gone.then(|| (name.clone(), CommitFailure::NotOwned));
            }
            let ottla_client::Failure::Persistent(_) = topic.failure(name.topic())? else {
                return None;
            };
            let failure = match topic.error()? {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION if !partition.ownership().is_held() => {
                    CommitFailure::NotOwned
                }
                code => CommitFailure::Refused(code),
            };
            Some((name.clone(), failure))
        });
        let hopeless = Vec::from_iter(hopeless);
        if !hopeless.is_empty() {
            self.commits.fail(hopeless.iter().map(|(name, it)| (name, it.clone())), self.faults);
        }
        self.commits.expire(self.faults, now)
    }
}

fn is_sendable(table: &PartitionTable, name: &TopicPartition) -> bool {
    table.get(name).is_none_or(|partition| !partition.topic_is_suspect())
}
