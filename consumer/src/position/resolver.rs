//! Finding out where a partition starts, and whether its log still has that place.

use std::collections::BTreeMap;

use ottla_client::{
    metadata::{Metadata, NodeId},
    offset_requests::EpochEnd,
};
use ottla_protocol::{ErrorCode, TopicId, TopicPartition};
use tokio::time::Instant;

use super::ResetPolicy;
use crate::{
    CommitOffset,
    commit::{Base, Finished, PendingCommits},
    config::Settings,
    error::{Error, Failure, Faults, Source},
    partitions::{
        Check, Entry, Lookup, Partition, PartitionTable, Progress, Reset, Start, Version,
    },
    state::log,
};

/// A position from a later epoch than the leader's suggests stale metadata. The leader is asked
/// anyway after this many refreshes, which take long enough for a second broker to be heard.
const STALE_LEADER_TRIES: u32 = 10;

/// One partition's question to a broker.
#[derive(Clone, Debug)]
pub(super) struct Question<T> {
    pub(super) name: TopicPartition,
    version: Version,
    pub(super) topic_id: TopicId,
    pub(super) leader_epoch: Option<i32>,
    pub(super) what: T,
}

/// The look-ups to start now.
#[derive(Debug, Default)]
pub(super) struct Due {
    pub(super) committed: Vec<Question<()>>,
    pub(super) resets: BTreeMap<NodeId, Vec<Question<Reset>>>,
    /// Each asks where a leader epoch ends.
    pub(super) validations: BTreeMap<NodeId, Vec<Question<i32>>>,
}

pub(crate) struct Resolver<'a> {
    pub(crate) table: &'a mut PartitionTable,
    pub(crate) faults: &'a mut Faults,
    pub(crate) metadata: &'a mut Metadata,
    pub(crate) commits: &'a PendingCommits,
    pub(crate) policy: &'a mut ResetPolicy,
    pub(crate) settings: &'a Settings,
}

impl Resolver<'_> {
    /// The look-ups to start now. If there are none, when to ask again at the latest.
    pub(super) fn due(&mut self, now: Instant) -> Result<Due, Option<Instant>> {
        let (mut due, mut retry_at) = (Due::default(), None);
        let may_ask = |it: &Partition| {
            !it.has_lookup_in_flight() && it.ownership().is_assigned() && it.topic().is_some()
        };
        let names = self.table.resolving().iter();
        let names: Vec<_> =
            names.filter(|name| self.table.get(name).is_some_and(may_ask)).cloned().collect();
        for name in &names {
            self.settle_without_asking(name, now);
            let Some(mut entry) = self.table.entry(name, self.faults) else { continue };
            if let Some(at) = entry.retry_at(now) {
                retry_at = retry_at.into_iter().chain([at]).min();
                continue;
            }
            match (entry.lookup(), entry.leader().node, epoch_to_check(&entry)) {
                // An earlier ownership's commit may still be on its way.
                (Some(Lookup::OffsetFetch), ..) if !self.commits.holds(name) => {
                    due.committed.push(ask(name, &mut entry, ()));
                }
                (Some(Lookup::ListOffsets(reset)), Some(node), _) => {
                    due.resets.entry(node).or_default().push(ask(name, &mut entry, reset));
                }
                (Some(Lookup::OffsetForLeaderEpoch), Some(node), Some(epoch)) => {
                    due.validations.entry(node).or_default().push(ask(name, &mut entry, epoch));
                }
                _ => {}
            }
        }
        if self.table.resolving().is_empty() && self.faults.any() {
            self.faults.retain(|source| !matches!(source, Source::Lookups(_)));
            self.faults.clear(&Source::CommittedOffsets);
        }
        let idle = due.committed.is_empty() && due.resets.is_empty() && due.validations.is_empty();
        if idle { Err(retry_at) } else { Ok(due) }
    }

    /// Settles what needs no broker, and holds back what a stale leader would answer wrongly.
    fn settle_without_asking(&mut self, name: &TopicPartition, now: Instant) {
        let entry = self.table.entry(name, self.faults).filter(|it| it.retry_at(now).is_none());
        let Some(mut entry) = entry else { return };
        let leader = entry.leader();
        match (entry.lookup(), entry.progress()) {
            (Some(Lookup::OffsetFetch), _) if self.settings.group_id.is_none() => {
                self.start_without_commit(name, now);
            }
            (Some(Lookup::OffsetForLeaderEpoch), Some(progress)) if leader.node.is_some() => {
                if progress.inherited().is_some_and(|inherited| {
                    inherited.topic_id != entry.topic_id()
                        || leader.epoch.is_none()
                        || (inherited.end() <= progress.position() && !progress.is_tracked())
                }) {
                    entry.forget_inherited();
                }
                let inherits = entry.progress().and_then(Progress::inherited).is_some();
                match epoch_to_check(&entry).zip(leader.epoch) {
                    Some((read, current))
                        if read > current && entry.failures() < STALE_LEADER_TRIES =>
                    {
                        let stale = Error::partition(name, ErrorCode::UNKNOWN_LEADER_EPOCH);
                        self.metadata.request_refresh();
                        self.back_off(name, Some(Failure::Retriable(stale)), now);
                    }
                    Some((read, current)) if read != current || inherits => {}
                    _ => entry.resolve(),
                }
            }
            _ => {}
        }
    }

    /// Whether the answer still counts, because nothing has voided the question since it was asked.
    pub(super) fn answered<T>(&mut self, question: &Question<T>) -> bool {
        let entry = self.table.entry(&question.name, self.faults);
        let entry = entry.filter(|entry| entry.version() == question.version);
        entry.map(|mut entry| entry.set_lookup_in_flight(false)).is_some()
    }

    /// Asks again later. A failure that is not the partition's own is raised by the caller.
    pub(crate) fn back_off(&mut self, name: &TopicPartition, why: Option<Failure>, now: Instant) {
        let Some(mut entry) = self.table.entry(name, self.faults) else { return };
        entry.back_off(self.settings.retry_pause(entry.failures()), now);
        why.into_iter().for_each(|failure| entry.raise(failure, now));
    }

    pub(super) fn found_committed(
        &mut self,
        question: &Question<()>,
        found: Option<CommitOffset>,
        now: Instant,
    ) {
        let name = question.name.clone();
        let Some(committed) = found else { return self.start_without_commit(&name, now) };
        let Some(mut entry) = self.table.entry(&question.name, self.faults) else { return };
        let offset = committed.offset();
        let base = Base { partition: name.partition(), offset };
        let metadata = Some(committed.metadata()).filter(|_| self.settings.commit_finished_offsets);
        let progress = Progress::new(offset, committed.leader_epoch())
            .inheriting(metadata.and_then(|metadata| Finished::decode(metadata, base)));
        entry.stored_mut().confirm(committed);
        self.policy.forget_start(&name);
        entry.begin(progress, Some(Check::Truncation));
        log(move || tracing::debug!(partition = %name, offset, "starting at the commit"));
    }

    fn start_without_commit(&mut self, name: &TopicPartition, now: Instant) {
        let Some(mut entry) = self.table.entry(name, self.faults) else { return };
        match self.policy.without_commit(name, self.metadata) {
            Some(reset) => entry.redirect(Start::Uncommitted(reset)),
            None => entry.halt(Error::NoOffset { partition: name.clone() }, now),
        }
    }

    /// The leader has said that its log does not have the position. `unset` is where to go if
    /// `auto.offset.reset` was never set.
    pub(crate) fn out_of_range(&mut self, name: &TopicPartition, unset: Reset, now: Instant) {
        let Some(mut entry) = self.table.entry(name, self.faults) else { return };
        let Some(offset) = entry.position() else { return };
        match self.policy.or(unset) {
            Some(reset) => {
                entry.check(Check::OutOfRange(reset));
                // A broker that contradicts itself must not cause a tight loop.
                self.back_off(name, None, now);
            }
            None => entry.halt(Error::OffsetOutOfRange { partition: name.clone(), offset }, now),
        }
    }

    /// A position that the consumer chose is committed at once, unless the next owner would choose
    /// the same. After a crash it would otherwise start later, past what was unfinished here.
    pub(super) fn found_reset(&mut self, question: &Question<Reset>, offset: i64, now: Instant) {
        let (name, reset) = (question.name.clone(), question.what);
        let Some(mut entry) = self.table.entry(&question.name, self.faults) else { return };
        let must_save = match (entry.start(), entry.position()) {
            (start, None) => {
                log(move || tracing::debug!(partition = %name, offset, ?reset, "position found"));
                entry.begin(Progress::new(offset, None), None);
                match start {
                    Some(Start::Uncommitted(_)) if self.policy.is_repeatable() => false,
                    Some(Start::Uncommitted(_)) => {
                        let must_hold = self.settings.enable_auto_commit
                            || self.settings.auto_offset_reset.is_none();
                        if let Some(topic) = entry.topic().filter(|_| must_hold) {
                            self.policy.remember_start(&question.name, topic, offset);
                        }
                        true
                    }
                    Some(Start::Recreated(_)) => true,
                    Some(Start::Sought(_) | Start::Committed) | None => false,
                }
            }
            // The leader has refused an offset that it says it has. That may go on for ever.
            (_, Some(position)) if offset == position => {
                entry.retry();
                let refusal = Error::partition(&name, ErrorCode::OFFSET_OUT_OF_RANGE);
                return entry.raise(Failure::Retriable(refusal), now);
            }
            (_, Some(position)) if offset > position => {
                let missed = position..offset;
                log(
                    move || tracing::warn!(partition = %name, ?missed, "the position was out of range"),
                );
                entry.skip_to(offset);
                entry.resolve();
                entry.stored().offset().is_some() && matches!(reset, Reset::Latest | Reset::Age(_))
            }
            (_, Some(from)) => {
                log(move || {
                    tracing::warn!(partition = %name, from, to = offset, "the position was out of range");
                });
                entry.rewind_to(offset, None, now);
                entry.resolve();
                is_below_commit(&entry)
            }
        };
        if must_save && self.settings.enable_auto_commit {
            entry.set_unsaved(true);
        }
    }

    pub(super) fn found_epoch_end(
        &mut self,
        question: &Question<i32>,
        end: EpochEnd,
        now: Instant,
    ) {
        let name = &question.name;
        let Some(mut entry) = self.table.entry(name, self.faults) else { return };
        let Some(progress) = entry.progress() else { return };
        let position = progress.position();
        if let Some(inherited) = progress.inherited().filter(|it| it.end() > position) {
            // A log that reaches the highest finished offset in its epoch has the position too.
            if matches!(end, EpochEnd::At { epoch, offset } if epoch == question.what && offset >= inherited.end())
            {
                return entry.resolve();
            }
            let name = name.clone();
            log(move || {
                tracing::info!(partition = %name, "the log has changed, so finished offsets are replayed");
            });
            return entry.forget_inherited();
        }
        let (epoch, leaders_end) = match end {
            EpochEnd::Unknown => return self.out_of_range(name, Reset::Earliest, now),
            EpochEnd::Unsupported => return entry.resolve(),
            EpochEnd::At { epoch, offset } => (epoch, offset),
        };
        // A leader that answers for an earlier epoch never had the later ones. Its log can still
        // be the longer, with other records at the offsets that were read in those.
        let end_offset = leaders_end.min(progress.end_of_epoch(epoch));
        if end_offset >= position {
            return entry.resolve();
        }
        let read = progress.epoch_before(end_offset).filter(|read| *read < epoch);
        let error = Error::LogTruncated { partition: name.clone(), offset: position, end_offset };
        if self.policy.or(Reset::Earliest).is_none() {
            return entry.halt(error, now);
        }
        log(move || tracing::warn!(%error, "resuming where the log diverges"));
        entry.rewind_to(end_offset, read.or(Some(epoch)), now);
        match read {
            // The leader's epoch was never read here, so the logs may part earlier still.
            Some(_) => entry.check(Check::Truncation),
            None => entry.resolve(),
        }
        entry.set_unsaved(self.settings.enable_auto_commit && is_below_commit(&entry));
    }
}

/// Once the log has grown back to such a commit, the next owner would skip what lies between.
fn is_below_commit(partition: &Partition) -> bool {
    partition.position() < partition.stored().offset().map(CommitOffset::offset)
}

fn ask<T>(name: &TopicPartition, entry: &mut Entry<'_>, what: T) -> Question<T> {
    entry.set_lookup_in_flight(true);
    let (version, topic_id, leader_epoch) =
        (entry.version(), entry.topic_id(), entry.leader().epoch);
    Question { name: name.clone(), version, topic_id, leader_epoch, what }
}

/// The epoch of the highest offset that the partition relies on.
fn epoch_to_check(partition: &Partition) -> Option<i32> {
    let progress = partition.progress()?;
    match progress.inherited() {
        Some(inherited) if inherited.end() > progress.position() => Some(inherited.leader_epoch),
        _ => progress.epoch_before(progress.position()),
    }
}
