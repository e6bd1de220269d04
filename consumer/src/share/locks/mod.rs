//! The records that one broker has locked for this member, and what to tell it about them.

mod held;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ottla_client::reaction::Reaction;
use ottla_protocol::{ApiKey, ErrorCode, TopicPartition, messages::AcknowledgementBatch};
use tokio::time::Instant;

use self::held::Held;
use super::{PartitionId, acquisition::Acquisition, demand::Demand};
use crate::error::{AckFailure, Error, Failure, Faults};

/// The acks of one request, each partition's in rising order.
pub(super) type Acks = BTreeMap<PartitionId, Vec<AcknowledgementBatch>>;

/// What there is to tell the broker.
#[derive(Debug, Default)]
pub(super) struct Pending {
    pub(super) has_acks: bool,
    /// Somebody waits for the answer to one of those acks.
    pub(super) is_awaited: bool,
    pub(super) has_locks: bool,
    pub(super) renews_at: Option<Instant>,
    pub(super) expires_at: Option<Instant>,
}

/// A partition's oldest unacked record.
#[derive(Debug)]
pub(super) struct Oldest {
    pub(super) partition: TopicPartition,
    pub(super) offset: i64,
    pub(super) age: Duration,
    /// The highest offset that was acquired since, and when the partition last gave any.
    pub(super) highest: i64,
    pub(super) last_acquired_at: Instant,
}

#[derive(Debug)]
struct Partition {
    held: Vec<Held>,
    highest: i64,
    last_acquired_at: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Locks {
    partitions: BTreeMap<PartitionId, Partition>,
    /// When the application last heard that a lock is not renewed.
    reported_at: Option<Instant>,
}

impl Locks {
    fn all(&self) -> impl Iterator<Item = &Held> {
        self.partitions.values().flat_map(|partition| &partition.held)
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Held> {
        self.partitions.values_mut().flat_map(|partition| &mut partition.held)
    }

    /// Takes what one fetch has acquired of a partition, locked for `duration`.
    pub(super) fn add(
        &mut self,
        id: PartitionId,
        acquisitions: Vec<Arc<Acquisition>>,
        duration: Duration,
        faults: &mut Faults,
        now: Instant,
    ) {
        let Some(last) = acquisitions.last() else { return };
        let new = || Partition { held: Vec::new(), highest: -1, last_acquired_at: now };
        let partition = self.partitions.entry(id).or_insert_with(new);
        // An offset comes again only if its lock was gone. An old ack must not settle the new delivery.
        for new in acquisitions.iter().filter(|new| new.offset(0) <= partition.highest) {
            for old in partition.held.iter_mut().filter(|old| old.overlaps(new)) {
                old.lose(AckFailure::LockExpired, faults);
            }
        }
        partition.highest = partition.highest.max(*last.offsets(&(0..last.slots())).end());
        partition.last_acquired_at = now;
        partition.held.extend(acquisitions.into_iter().map(|it| Held::new(it, duration, now)));
    }

    /// The records that are with the application or on their way to it, as of the last `collect`.
    pub(super) fn unacked(&self) -> usize {
        self.all().map(Held::unacked).sum()
    }

    /// Whether an ack that the application has yet to give could still succeed.
    pub(super) fn awaits_acks(&self) -> bool {
        self.all().any(|held| held.first_unacked().is_some())
    }

    /// Takes in the acks that workers have given. `unacked` counts those of all brokers.
    pub(super) fn collect(
        &mut self,
        demand: &mut Demand,
        unacked: usize,
        faults: &mut Faults,
        now: Instant,
    ) {
        for held in self.all_mut() {
            demand.acked(held.collect(faults), held.age(now), unacked);
        }
        self.partitions.retain(|_, partition| {
            partition.held.retain(|held| !held.is_finished());
            !partition.held.is_empty()
        });
    }

    pub(super) fn pending(&self) -> Pending {
        let mut pending = Pending::default();
        for held in self.all() {
            let has_acks = held.has_unsent() || held.acquisition().has_news();
            pending.has_acks |= has_acks;
            pending.is_awaited |= has_acks && held.acquisition().is_awaited();
            pending.has_locks |= held.is_locked();
            pending.renews_at = pending.renews_at.into_iter().chain(held.renews_at()).min();
            pending.expires_at = pending.expires_at.into_iter().chain(held.expires_at()).min();
        }
        pending
    }

    /// The partitions that have acks to send, as of the last `collect`.
    pub(super) fn with_acks(&self) -> impl Iterator<Item = &PartitionId> {
        let has_acks = |partition: &Partition| partition.held.iter().any(Held::has_unsent);
        self.partitions.iter().filter(move |(_, it)| has_acks(it)).map(|(id, _)| id)
    }

    /// Slots whose confirmations together cover every ack so far.
    pub(super) fn unconfirmed(&self) -> impl Iterator<Item = (Arc<Acquisition>, usize)> {
        self.all().flat_map(|it| it.unconfirmed().map(|slot| (Arc::clone(it.acquisition()), slot)))
    }

    pub(super) fn oldest(&self, now: Instant) -> impl Iterator<Item = Oldest> {
        self.partitions.values().filter_map(move |partition| {
            let unacked = partition.held.iter().filter_map(|it| Some((it.first_unacked()?, it)));
            let (offset, held) = unacked.min_by_key(|(offset, _)| *offset)?;
            Some(Oldest {
                partition: held.acquisition().partition().clone(),
                offset,
                age: held.age(now),
                highest: partition.highest,
                last_acquired_at: partition.last_acquired_at,
            })
        })
    }

    /// Ends the locks that have run out, and the renewal of those that are due and cannot have one.
    pub(super) fn expire(
        &mut self,
        broker_renews: bool,
        limit: Duration,
        faults: &mut Faults,
        now: Instant,
    ) {
        let mut unrenewed = None;
        for held in self.all_mut() {
            if held.expires_at().is_some_and(|at| now >= at) {
                held.lose(AckFailure::LockExpired, faults);
            } else if held.renews_at().is_some_and(|at| now >= at) {
                let problem = match broker_renews {
                    false => "the broker cannot renew locks, which takes Kafka 4.2".into(),
                    true if held.age(now) < limit => continue,
                    true => format!("it has been held for `lock.renewal.max.ms` ({limit:?})"),
                };
                unrenewed = unrenewed.or(held.stop_renewing(problem));
            }
        }
        self.report_unrenewed(unrenewed, faults, now);
    }

    /// What keeps one lock from being renewed usually keeps all, so one report an interval will do.
    fn report_unrenewed(&mut self, error: Option<Error>, faults: &mut Faults, now: Instant) {
        if let Some(error) = error
            && self.reported_at.is_none_or(|at| now >= at + faults.interval())
        {
            self.reported_at = Some(now);
            faults.report(Failure::Retriable(error));
        }
    }

    /// Takes out the acks for a request, with renewals if `renew`, and says whether there are any
    /// renewals among them.
    ///
    /// A partition's acks fail together, and a group may forbid renewal. So a partition sends either
    /// renewals or other acks, and never both.
    pub(super) fn send(&mut self, renew: bool, now: Instant) -> (Acks, bool) {
        let (mut acks, mut has_renewals) = (Acks::new(), false);
        for (id, Partition { held, .. }) in &mut self.partitions {
            let renews = renew && held.iter().any(|it| it.renews_at().is_some_and(|at| now >= at));
            let is_ready = |it: &Held| if renews { it.renews_soon(now) } else { it.has_unsent() };
            let alone = held.iter().position(|it| is_ready(it) && it.goes_alone());
            let chosen = alone.map_or(0..held.len(), |index| index..index + 1);
            let mut batches = Vec::new();
            for held in held[chosen].iter_mut().filter(|it| is_ready(it)) {
                if renews { held.send_renewal(&mut batches) } else { held.send_acks(&mut batches) }
            }
            batches.sort_unstable_by_key(|batch| batch.first_offset);
            batches.dedup_by(|next, batch| {
                let continues = batch.last_offset + 1 == next.first_offset
                    && batch.acknowledge_types == next.acknowledge_types;
                if continues {
                    batch.last_offset = next.last_offset;
                }
                continues
            });
            if !batches.is_empty() {
                has_renewals |= renews;
                acks.insert(*id, batches);
            }
        }
        (acks, has_renewals)
    }

    /// The broker's answer for one partition. A renewed lock has this `duration`.
    ///
    /// Acks that should be sent again after a pause stay in flight, for [`take_back`](Self::take_back).
    pub(super) fn answered(
        &mut self,
        id: PartitionId,
        code: ErrorCode,
        duration: Duration,
        faults: &mut Faults,
        now: Instant,
    ) {
        let Some(Partition { held, .. }) = self.partitions.get_mut(&id) else { return };
        let mut sent: Vec<_> = held.iter_mut().filter(|it| it.is_in_flight()).collect();
        if code.is_ok() {
            return sent.into_iter().for_each(|it| it.confirm(duration, now));
        }
        let failure = AckFailure::Refused(code);
        match (Reaction::to(ApiKey::ShareAcknowledge, code), &mut sent[..]) {
            (Reaction::Retry, _) | (_, []) => {}
            // Locks do not move to a new leader.
            (Reaction::Refresh, _) => {
                held.iter_mut().for_each(|it| it.lose(failure.clone(), faults));
            }
            (_, [only]) if only.is_renewing() => {
                only.take_back();
                let error = only.stop_renewing(format!(
                    "the broker answers {code}, so either the group has \
                     `share.renew.acknowledge.enable=false` or the lock is gone already"
                ));
                self.report_unrenewed(error, faults, now);
            }
            (_, [only]) => only.lose(failure, faults),
            // One stale lock makes the broker refuse all the others too.
            (_, several) => several.iter_mut().for_each(|it| it.retry_alone()),
        }
    }

    /// Whatever is still in flight is to be sent again. Returns whether there was any.
    pub(super) fn take_back(&mut self) -> bool {
        self.all_mut().filter(|held| held.is_in_flight()).map(Held::take_back).count() > 0
    }

    pub(super) fn lose_all(&mut self, faults: &mut Faults) {
        for held in self.all_mut() {
            held.collect(faults);
            held.lose(AckFailure::SessionClosed, faults);
        }
    }
}
