//! What to commit, and when.

use std::collections::BTreeMap;

use ottla_assignor::Partitions;
use ottla_protocol::{ErrorCode, TopicPartition};
use tokio::time::Instant;

use super::{
    State, Subscription,
    commit_queue::{Entry, Failures, Issuer, Ticket},
    partition::{Claim, Partition, Stage},
    steering::check_offset,
};
use crate::{
    error::{CommitFailure, Error},
    finished::{Base, Finished},
    offset::CommitOffset,
};

/// The wire's limit on a string. Brokers have a lower one of their own.
const MAX_METADATA_BYTES: usize = i16::MAX as usize;

/// An offset that is about to be committed.
#[derive(Debug)]
pub(crate) struct Draft {
    name: TopicPartition,
    offset: CommitOffset,
    metadata_is_optional: bool,
}

impl State {
    fn check_group(&self) -> Result<(), Error> {
        self.check_open()?;
        match (&self.fatal, &self.settings.group_id) {
            (Some(error), _) => Err(error.clone()),
            (None, None) => Err(Error::usage("committing needs a `group.id`")),
            (None, Some(_)) => Ok(()),
        }
    }

    pub(super) fn commit_point(&self, partition: &Partition) -> Option<i64> {
        let progress = partition.progress.as_ref()?;
        Some(progress.commit_point(self.delivery.round, self.ledgers.get(progress.lease)))
    }

    /// The commit that says how much of a partition is done. `None` while it has no position.
    fn draft(&self, name: &TopicPartition) -> Option<Draft> {
        let partition = self.partitions.get(name)?;
        let (progress, point) = (partition.progress.as_ref()?, self.commit_point(partition)?);
        let mut draft = Draft {
            name: name.clone(),
            offset: CommitOffset::new(point).with_leader_epoch(progress.epoch_before(point)),
            metadata_is_optional: false,
        };
        if let Some(annotated) = partition.annotated.as_ref().filter(|own| own.offset() == point) {
            draft.offset = annotated.clone();
        } else if self.settings.commit_finished_offsets {
            let topic_id = partition.route.incarnation.unwrap_or_default().id;
            let ledger = self.ledgers.get(progress.lease);
            if let Some(finished) = progress.finished_beyond(point, ledger, topic_id) {
                let base = Base { partition: name.partition(), offset: point };
                let metadata = encode_within(finished, base, self.commits.metadata_limit);
                draft.metadata_is_optional = !metadata.is_empty();
                draft.offset = draft.offset.with_metadata(metadata);
            }
        }
        Some(draft)
    }

    /// Drafts what is done in `names`, or in the whole assignment. With `mark_done`, that includes
    /// every untracked record of theirs that was handed out.
    pub(crate) fn draft_progress(
        &mut self,
        names: Option<Partitions>,
        mark_done: bool,
        now: Instant,
    ) -> Result<Vec<Draft>, Error> {
        self.check_group()?;
        self.check_assigned(names.iter().flatten())?;
        let names = names.unwrap_or_else(|| self.assignment());
        self.settle_acks(now);
        if mark_done {
            for name in &names {
                if let Some(progress) =
                    self.partitions.get_mut(name).and_then(|p| p.progress.as_mut())
                {
                    progress.mark_done();
                }
            }
        }
        Ok(names.iter().filter_map(|name| self.draft(name)).collect())
    }

    /// Drafts offsets of the application's own choosing.
    pub(crate) fn draft_offsets(
        &mut self,
        offsets: BTreeMap<TopicPartition, CommitOffset>,
    ) -> Result<Vec<Draft>, Error> {
        self.check_group()?;
        if !matches!(self.subscription, Subscription::None | Subscription::Manual)
            || self.member.leaving
        {
            self.check_assigned(offsets.keys())?;
        }
        for (name, offset) in &offsets {
            check_offset(name, offset.offset())?;
            if offset.metadata().len() > MAX_METADATA_BYTES {
                let refused = CommitFailure::Refused(ErrorCode::OFFSET_METADATA_TOO_LARGE);
                return Err(self.commit_error(Failures::from([(name.clone(), refused)])));
            }
        }
        let drafts = offsets.into_iter().map(|(name, mut offset)| {
            if let Some(partition) = self.partitions.get_mut(&name) {
                let read =
                    partition.progress.as_ref().and_then(|p| p.epoch_before(offset.offset()));
                let epoch = offset.leader_epoch().or(read);
                offset = offset.with_leader_epoch(epoch);
                partition.annotated = (!offset.metadata().is_empty()).then(|| offset.clone());
            }
            Draft { name, offset, metadata_is_optional: false }
        });
        Ok(drafts.collect())
    }

    pub(crate) fn submit_and_wait(&mut self, drafts: Vec<Draft>, now: Instant) -> Ticket {
        let ticket = self.commits.ticket(drafts.len());
        self.submit(drafts, Issuer::Caller(ticket.id), now);
        ticket
    }

    pub(crate) fn submit(&mut self, drafts: Vec<Draft>, issuer: Issuer, now: Instant) {
        self.check_liveness(now);
        let deadline = now + self.settings.api_timeout;
        let mut lost = Vec::new();
        for Draft { name, offset, metadata_is_optional } in drafts {
            if let Some(partition) = self.partitions.get_mut(&name) {
                lost.extend((partition.claim == Claim::Lost).then(|| name.clone()));
            }
            let entry = Entry { offset, metadata_is_optional, deadline, issuers: vec![issuer] };
            self.commits.submit(name, entry);
            self.wake.control = true;
        }
        self.void_commits(&lost);
    }

    /// Commits the partitions of `names` that the coordinator does not have right already.
    pub(super) fn commit_changed(
        &mut self,
        names: &[TopicPartition],
        issuer: Issuer,
        now: Instant,
    ) {
        self.settle_acks(now);
        // The offsets of a group without members expire unless they are written again.
        let always = issuer == Issuer::Timer && !self.is_member();
        let changed = |draft: &Draft| {
            let stored = self.partitions.get(&draft.name).and_then(|p| p.committed.as_ref());
            let same = stored.is_some_and(|stored| {
                // Another client's metadata is no reason to write, but finished offsets that a seek
                // has discarded are.
                let kept =
                    draft.offset.metadata().is_empty() && !Finished::is_in(stored.metadata());
                stored.offset() == draft.offset.offset()
                    && (kept || stored.metadata() == draft.offset.metadata())
            });
            always || !same || self.commits.holds(&draft.name)
        };
        let drafts = names.iter().filter_map(|name| self.draft(name)).filter(changed).collect();
        self.submit(drafts, issuer, now);
    }

    /// A start that was found by the clock is stored without waiting for the timer. After a crash,
    /// the next owner would otherwise start later still, past what was unfinished here.
    pub(super) fn commit_start(&mut self, name: &TopicPartition) {
        if self.settings.enable_auto_commit {
            self.unsaved_starts.insert(name.clone());
        }
    }

    pub(super) fn auto_commit(&mut self, now: Instant) -> Option<Instant> {
        if !self.settings.enable_auto_commit || self.partitions.is_empty() || self.fatal.is_some() {
            return None;
        }
        let stage = |name: &_| self.partitions.get(name).map(|partition| partition.stage);
        let mut starts: Vec<_> = self
            .unsaved_starts
            .extract_if(.., |name| stage(name) != Some(Stage::Assigning))
            .collect();
        starts.retain(|name| self.partitions.get(name).is_some_and(Partition::is_live));
        if !starts.is_empty() {
            self.commit_changed(&starts, Issuer::Timer, now);
        }
        if now >= self.next_auto_commit {
            self.next_auto_commit = now + self.settings.auto_commit_interval;
            let live = self.partitions.iter().filter(|(_, partition)| partition.is_live());
            let live: Vec<_> = live.map(|(name, _)| name.clone()).collect();
            self.commit_changed(&live, Issuer::Timer, now);
        }
        Some(self.next_auto_commit)
    }
}

/// Leaves out the highest ranges to keep within `limit`. Empty if not even one fits.
fn encode_within(mut finished: Finished, base: Base, limit: Option<usize>) -> String {
    while !finished.ranges.is_empty() {
        let metadata = finished.encode(base);
        if limit.is_none_or(|limit| metadata.len() <= limit) {
            return metadata;
        }
        finished.ranges.truncate(finished.ranges.len() / 2);
    }
    String::new()
}
