//! Finding out where a partition starts, and whether its log still has that place.

use std::{collections::BTreeMap, time::Duration};

use ottla_client::offset_requests::EpochEnd;
use ottla_client::{
    metadata::{NodeId, Topic},
    net::Backoff,
};
use ottla_protocol::{ErrorCode, TopicPartition};
use tokio::time::Instant;

use super::{
    Source, State,
    epoch::Epoch,
    partition::{Lookup, Partition, Reset},
    progress::Progress,
};
use crate::{
    config::OffsetReset,
    error::{Error, Failure},
    finished::{Base, Finished},
    offset::CommitOffset,
};

/// A position from a later epoch than the leader's suggests stale metadata. The leader is asked
/// anyway after this many refreshes, which take long enough for a second broker to be heard.
const STALE_LEADER_TRIES: u32 = 10;

/// One partition's question to a broker.
#[derive(Clone, Debug)]
pub(crate) struct Ask<T> {
    pub(crate) name: TopicPartition,
    pub(crate) epoch: Epoch,
    pub(crate) leader_epoch: Option<i32>,
    pub(crate) what: T,
}

/// The look-ups to start now.
#[derive(Debug, Default)]
pub(crate) struct Due {
    pub(crate) committed: Vec<Ask<()>>,
    pub(crate) resets: BTreeMap<NodeId, Vec<Ask<Reset>>>,
    /// Each asks where a leader epoch ends.
    pub(crate) validations: BTreeMap<NodeId, Vec<Ask<i32>>>,
}

impl State {
    pub(super) fn backoff(&self, failures: u32) -> Duration {
        Backoff::nominal(self.settings.retry_backoff, self.settings.retry_backoff_max, failures)
    }

    /// What `auto.offset.reset` asks for: `unset` if it was never set, and `None` if it is `none`.
    pub(super) fn reset_policy(&self, unset: Reset) -> Option<Reset> {
        match self.settings.auto_offset_reset {
            None => Some(unset),
            Some(OffsetReset::Earliest) => Some(Reset::Earliest),
            Some(OffsetReset::Latest) => Some(Reset::Latest),
            Some(OffsetReset::ByDuration(age)) => Some(Reset::Age(age)),
            Some(OffsetReset::Error) => None,
        }
    }

    /// The look-ups to start now. If there are none, when to ask again at the latest.
    pub(crate) fn due_lookups(&mut self, now: Instant) -> Result<Due, Option<Instant>> {
        let (mut due, mut retry_at) = (Due::default(), None);
        let is_asked = |name| self.partitions.get(name).is_some_and(|p| p.lookup_in_flight);
        let unasked: Vec<_> =
            self.unresolved.iter().filter(|name| !is_asked(*name)).cloned().collect();
        for name in unasked {
            self.skip_needless_lookup(&name, now);
            let partition = self.partitions.get_mut(&name);
            let Some((lookup, partition)) = partition.and_then(|p| Some((p.lookup?, p))) else {
                self.unresolved.remove(&name);
                continue;
            };
            if partition.is_backing_off(now) {
                retry_at = retry_at.into_iter().chain(partition.retry_at).min();
                continue;
            }
            if !partition.is_assigned() {
                continue;
            }
            match (lookup, partition.route.leader.node, epoch_to_check(partition)) {
                // An earlier ownership's commit may still be on its way.
                (Lookup::Committed, ..) if self.commits.holds(&name) => continue,
                (Lookup::Committed, ..) => due.committed.push(ask(name, partition, ())),
                // Where a partition with no commit starts depends on whether the topic is new.
                (Lookup::Reset(_), ..)
                    if partition.follows_the_group() && partition.route.hearsay.is_some() =>
                {
                    continue;
                }
                (Lookup::Reset(reset), Some(node), _) => {
                    due.resets.entry(node).or_default().push(ask(name, partition, reset));
                }
                (Lookup::Validate, Some(node), Some(epoch)) => {
                    due.validations.entry(node).or_default().push(ask(name, partition, epoch));
                }
                _ => continue,
            }
            partition.lookup_in_flight = true;
        }
        if self.unresolved.is_empty() {
            self.faults.withdraw_lookups();
        }
        let idle = due.committed.is_empty() && due.resets.is_empty() && due.validations.is_empty();
        if idle { Err(retry_at) } else { Ok(due) }
    }

    /// Settles what needs no broker, and holds back what a stale leader would answer wrongly.
    fn skip_needless_lookup(&mut self, name: &TopicPartition, now: Instant) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        if partition.is_backing_off(now) {
            return;
        }
        let route = partition.route;
        match (partition.lookup, &mut partition.progress) {
            (Some(Lookup::Committed), _) if self.settings.group_id.is_none() => {
                self.start_without_commit(name, now);
            }
            (Some(Lookup::Validate), Some(progress)) if route.leader.node.is_some() => {
                let topic_id = route.incarnation.unwrap_or_default().id;
                let position = progress.position();
                progress.inherited.take_if(|inherited| {
                    inherited.topic_id != topic_id
                        || route.leader.epoch.is_none()
                        || (inherited.end() <= position && progress.lease.is_none())
                });
                let inherits = progress.inherited.is_some();
                match epoch_to_check(partition).zip(route.leader.epoch) {
                    Some((read, leader))
                        if read > leader && partition.failures < STALE_LEADER_TRIES =>
                    {
                        let stale = Error::partition(name, ErrorCode::UNKNOWN_LEADER_EPOCH);
                        self.request_refresh();
                        self.back_off(name, Some(Failure::Retriable(stale)), now);
                    }
                    Some((read, leader)) if read != leader || inherits => {}
                    _ => self.resolved(name),
                }
            }
            _ => {}
        }
    }

    /// The partition, if nothing has voided the question since it was asked.
    fn answered<T>(&mut self, ask: &Ask<T>) -> Option<&mut Partition> {
        self.wake.control = true;
        let partition = self.partitions.get_mut(&ask.name).filter(|p| p.epoch == ask.epoch)?;
        partition.lookup_in_flight = false;
        Some(partition)
    }

    fn resolved(&mut self, name: &TopicPartition) {
        self.faults.clear(&Source::Partition(name.clone()));
        self.restart(name, None);
    }

    /// Asks again later. A fault that is not the partition's own is raised by the caller.
    pub(super) fn back_off(&mut self, name: &TopicPartition, why: Option<Failure>, now: Instant) {
        let failures = self.partitions.get(name).map_or(0, |partition| partition.failures);
        self.wait(name, self.backoff(failures), why, now);
    }

    /// Stops a partition where only the application can help. It is tried, and so reported, again
    /// each interval.
    pub(super) fn halt(&mut self, name: &TopicPartition, error: Error, now: Instant) {
        if let Some(partition) = self.partitions.get_mut(name) {
            let target = match error {
                Error::BadBatch { resume_offset, .. } => resume_offset,
                Error::LogTruncated { end_offset, .. } => Some(end_offset),
                _ => None,
            };
            partition.advised = partition.position().zip(target);
        }
        self.wait(name, self.settings.fault_report_interval, Some(Failure::Persistent(error)), now);
    }

    /// Makes the seek that an error asked for. Unlike any other, it gives up no unfinished work.
    pub(super) fn follow_advice(&mut self, name: &TopicPartition, offset: i64, now: Instant) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        partition.failures = 0;
        match &mut partition.progress {
            Some(progress) if offset > progress.position() => progress.advance(offset, None),
            _ => self.move_back(name, offset, None, now),
        }
        self.faults.withdraw(&Source::Partition(name.clone()));
        self.restart(name, None);
    }

    fn wait(&mut self, name: &TopicPartition, time: Duration, why: Option<Failure>, now: Instant) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        partition.failures = partition.failures.saturating_add(1);
        partition.retry_at = Some(now + time);
        self.layout_changed();
        if let Some(failure) = why {
            self.raise(Source::Partition(name.clone()), failure, now);
        }
    }

    pub(crate) fn lookup_failed<T>(&mut self, ask: &Ask<T>, why: Option<Failure>, now: Instant) {
        if self.answered(ask).is_some() {
            self.back_off(&ask.name, why, now);
        }
    }

    pub(crate) fn found_committed(
        &mut self,
        ask: &Ask<()>,
        found: Option<CommitOffset>,
        now: Instant,
    ) {
        let inherit = self.settings.commit_finished_offsets;
        let Some(partition) = self.answered(ask) else { return };
        let Some(committed) = found else { return self.start_without_commit(&ask.name, now) };
        tracing::debug!(partition = %ask.name, offset = committed.offset(), "starting at the commit");
        let mut progress = Progress::new(committed.offset(), committed.leader_epoch());
        if inherit {
            let base = Base { partition: ask.name.partition(), offset: committed.offset() };
            progress.inherited = Finished::decode(committed.metadata(), base);
        }
        partition.progress = Some(progress);
        partition.committed = Some(committed);
        partition.failures = 0;
        self.restart(&ask.name, Some(Lookup::Validate));
    }

    fn start_without_commit(&mut self, name: &TopicPartition, now: Instant) {
        let is_new = self.metadata.topic(name.topic()).is_some_and(Topic::was_recreated);
        match self.reset_policy(if is_new { Reset::Earliest } else { Reset::Latest }) {
            Some(reset) => self.restart(name, Some(Lookup::Reset(reset))),
            None => self.halt(name, Error::NoOffset { partition: name.clone() }, now),
        }
    }

    /// The leader has said that its log does not have the position.
    pub(super) fn out_of_range(&mut self, name: &TopicPartition, unset: Reset, now: Instant) {
        let Some(offset) = self.partitions.get(name).and_then(Partition::position) else { return };
        match self.reset_policy(unset) {
            Some(reset) => {
                self.restart(name, Some(Lookup::Reset(reset)));
                // A broker that contradicts itself must not cause a tight loop.
                self.back_off(name, None, now);
            }
            None => {
                self.halt(name, Error::OffsetOutOfRange { partition: name.clone(), offset }, now)
            }
        }
    }

    pub(crate) fn found_reset(&mut self, ask: &Ask<Reset>, offset: i64, now: Instant) {
        let Some(partition) = self.answered(ask) else { return };
        let name = &ask.name;
        match &mut partition.progress {
            None => {
                tracing::debug!(partition = %name, offset, reset = ?ask.what, "position found");
                partition.progress = Some(Progress::new(offset, None));
                if ask.what != Reset::Earliest && partition.follows_the_group() {
                    self.commit_start(name);
                }
            }
            // The leader has refused an offset that it says it has. That may go on for ever.
            Some(progress) if offset == progress.position() => {
                let refusal = Error::partition(name, ErrorCode::OFFSET_OUT_OF_RANGE);
                self.restart(name, None);
                return self.raise(
                    Source::Partition(name.clone()),
                    Failure::Retriable(refusal),
                    now,
                );
            }
            Some(progress) if offset > progress.position() => {
                let missed = progress.position()..offset;
                progress.advance(offset, None);
                tracing::warn!(partition = %name, ?missed, "the position was out of range");
                self.counters.offset_resets += 1;
            }
            Some(progress) => {
                let from = progress.position();
                tracing::warn!(partition = %name, from, to = offset, "the position was out of range");
                self.move_back(name, offset, None, now);
            }
        }
        self.resolved(name);
    }

    /// Offsets from `offset` on will name other records, so their acks are void. That voids the
    /// unfinished ones below it too, which are therefore delivered again.
    fn move_back(&mut self, name: &TopicPartition, offset: i64, epoch: Option<i32>, now: Instant) {
        self.settle_acks(now);
        let Some(progress) = self.partitions.get_mut(name).and_then(|p| p.progress.as_mut()) else {
            return;
        };
        let unfinished = self.ledgers.get(progress.lease).and_then(|l| l.first_unfinished());
        self.ledgers.close(progress.lease);
        match unfinished.filter(|first| *first < offset) {
            Some(first) => progress.rewind(first, progress.epoch_before(first).min(epoch)),
            None => progress.rewind(offset, epoch),
        }
        self.delivery.revocations += 1;
        self.counters.offset_resets += 1;
    }

    pub(crate) fn found_epoch_end(&mut self, ask: &Ask<i32>, end: EpochEnd, now: Instant) {
        let name = &ask.name;
        let Some(progress) = self.answered(ask).and_then(|p| p.progress.as_mut()) else { return };
        let position = progress.position();
        if let Some(inherited) = progress.inherited.as_ref().filter(|i| i.end() > position) {
            // A log that reaches the highest finished offset in its epoch has the position too.
            if matches!(end, EpochEnd::At { epoch, offset } if epoch == ask.what && offset >= inherited.end())
            {
                return self.resolved(name);
            }
            tracing::info!(partition = %name, "the log has changed, so finished offsets are replayed");
            progress.inherited = None;
            return;
        }
        let (epoch, leaders_end) = match end {
            EpochEnd::Unknown => return self.out_of_range(name, Reset::Earliest, now),
            EpochEnd::Unsupported => return self.resolved(name),
            EpochEnd::At { epoch, offset } => (epoch, offset),
        };
        // A leader that answers for an earlier epoch never had the later ones. Its log can still
        // be the longer, with other records at the offsets that were read in those.
        let end_offset = leaders_end.min(progress.end_of_epoch(epoch));
        if end_offset >= position {
            return self.resolved(name);
        }
        let read = progress.epoch_before(end_offset).filter(|read| *read < epoch);
        let error = Error::LogTruncated { partition: name.clone(), offset: position, end_offset };
        if self.reset_policy(Reset::Earliest).is_none() {
            return self.halt(name, error, now);
        }
        tracing::warn!(%error, "resuming where the log diverges");
        self.move_back(name, end_offset, read.or(Some(epoch)), now);
        match read {
            // The leader's epoch was never read here, so the logs may part earlier still.
            Some(_) => self.restart(name, Some(Lookup::Validate)),
            None => self.resolved(name),
        }
    }
}

fn ask<T>(name: TopicPartition, partition: &Partition, what: T) -> Ask<T> {
    Ask { name, epoch: partition.epoch, leader_epoch: partition.route.leader.epoch, what }
}

/// The epoch of the highest offset that the partition relies on.
fn epoch_to_check(partition: &Partition) -> Option<i32> {
    let progress = partition.progress.as_ref()?;
    match &progress.inherited {
        Some(inherited) if inherited.end() > progress.position() => Some(inherited.leader_epoch),
        _ => progress.epoch_before(progress.position()),
    }
}
