//! The unacked records of all partitions: the bound that they share, and the acks that come in.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ottla_protocol::{TopicId, TopicPartition};
use tokio::time::Instant;

use super::{
    inbox::Inbox,
    lease::{Lease, LeaseId, Lineage},
    ledger::{Ledger, Usage},
};
use crate::{
    api::Run,
    error::{Error, Failure, Faults, Source},
    state::Wake,
};

/// How often the ledgers are searched for a record that holds the commit back.
const STALL_CHECK: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Ledgers {
    open: BTreeMap<LeaseId, Ledger>,
    last_id: u64,
    /// An entry outlives the revoke of its partition, in case that is handed straight back.
    lineages: BTreeMap<TopicPartition, (TopicId, Lineage)>,
    limit: Usage,
    used: Usage,
    inbox: Arc<Inbox>,
    /// A drain waits for the next ack.
    drain_waits: bool,
    stall_check: StallCheck,
    /// When the ack of a finished record was last read.
    last_finished: Option<Instant>,
    wake: Wake,
}

#[derive(Clone, Copy, Debug)]
enum StallCheck {
    Now,
    At(Instant),
    /// Whoever takes the records reports stuck work itself.
    Off,
}

impl Ledgers {
    pub(super) fn new(limit: Usage) -> Self {
        Self {
            open: BTreeMap::new(),
            last_id: 0,
            lineages: BTreeMap::new(),
            limit,
            used: Usage::default(),
            inbox: Arc::default(),
            drain_waits: false,
            stall_check: StallCheck::Now,
            last_finished: None,
            wake: Wake::default(),
        }
    }

    pub(crate) fn inbox(&self) -> Arc<Inbox> {
        Arc::clone(&self.inbox)
    }

    pub(crate) fn used(&self) -> Usage {
        self.used
    }

    pub(crate) fn last_finished(&self) -> Option<Instant> {
        self.last_finished
    }

    pub(super) fn get(&self, id: Option<LeaseId>) -> Option<&Ledger> {
        self.open.get(&id?)
    }

    pub(super) fn get_mut(&mut self, id: Option<LeaseId>) -> Option<&mut Ledger> {
        self.open.get_mut(&id?)
    }

    pub(super) fn is_full(&self) -> bool {
        self.used.records >= self.limit.records
    }

    /// How many more records one of so many `partitions` may be given, starting at `position`.
    ///
    /// A part of the bound is set aside as equal shares, so partitions that are stuck, however many,
    /// cannot shut another out. Of the rest a partition may hold no more than stays free: one alone
    /// gets half of the bound, and two get a third each.
    pub(super) fn room(&self, id: Option<LeaseId>, position: i64, partitions: usize) -> usize {
        let room = |limit: usize, used: usize, own: usize| {
            let share = (limit / 4 / partitions).max(1);
            let common = limit - share.saturating_mul(partitions).min(limit / 2);
            let borrowed =
                limit.saturating_sub(used + own).div_ceil(2).min(common.saturating_sub(used));
            borrowed.max(share.saturating_sub(own)).min(limit.saturating_sub(used))
        };
        let ledger = self.get(id);
        let own = ledger.map(Ledger::usage).unwrap_or_default();
        let pins_nothing_new = ledger.is_some_and(|ledger| ledger.pins(position));
        if !pins_nothing_new && room(self.limit.bytes, self.used.bytes, own.bytes) == 0 {
            return 0;
        }
        room(self.limit.records, self.used.records, own.records)
    }

    /// A lease that no ledger belongs to yet.
    pub(super) fn lease(&mut self, name: &TopicPartition, topic_id: TopicId) -> Arc<Lease> {
        self.last_id += 1;
        let fresh = (topic_id, Lineage(self.last_id));
        let known = self.lineages.entry(name.clone()).or_insert(fresh);
        if known.0 != topic_id {
            *known = fresh;
        }
        Arc::new(Lease::new(LeaseId(self.last_id), name.clone(), known.1, Arc::clone(&self.inbox)))
    }

    /// Opens a ledger, for a partition that hands out its first tracked records.
    pub(super) fn open(&mut self, name: &TopicPartition, topic_id: TopicId) -> LeaseId {
        let lease = self.lease(name, topic_id);
        let id = lease.id();
        self.open.insert(id, Ledger::new(lease));
        // The timer starts to look for stalled work.
        self.wake.control = true;
        id
    }

    /// Notes the records of `run` as unfinished, and gives the lease for their acks.
    pub(super) fn register(&mut self, id: LeaseId, run: &Run, now: Instant) -> Option<Arc<Lease>> {
        let ledger = self.open.get_mut(&id)?;
        ledger.register(run, now);
        ledger.recount(&mut self.used);
        Some(Arc::clone(ledger.lease()))
    }

    /// Voids a ledger's acks, and frees its part of the bound.
    pub(super) fn close(&mut self, id: Option<LeaseId>) {
        if let Some(ledger) = id.and_then(|id| self.open.remove(&id)) {
            ledger.lease().expire();
            self.used.replace(ledger.usage(), Usage::default());
        }
    }

    pub(super) fn end_lineage(&mut self, name: &TopicPartition) {
        self.lineages.remove(name);
    }

    pub(super) fn retain_lineages(&mut self, keep: impl Fn(&TopicPartition) -> bool) {
        self.lineages.retain(|name, _| keep(name));
    }

    /// Applies the acks that have come in.
    #[inline]
    pub(crate) fn settle(&mut self, faults: &mut Faults, now: Instant) {
        if !self.open.is_empty() {
            self.read_inbox(faults, now);
        }
    }

    fn read_inbox(&mut self, faults: &mut Faults, now: Instant) {
        let mut dropped = BTreeMap::new();
        let mut outcomes = self.inbox.read().peekable();
        while let Some(&(id, _)) = outcomes.peek() {
            let Some(ledger) = self.open.get_mut(&id).filter(|it| !it.lease().is_expired()) else {
                outcomes.next();
                continue;
            };
            while let Some((_, outcome)) = outcomes.next_if(|(of, _)| *of == id) {
                if outcome.finished {
                    ledger.finish(outcome.offsets);
                    self.last_finished = Some(now);
                } else {
                    ledger.note_dropped(outcome.records);
                    if !ledger.is_revoked() {
                        let name = ledger.lease().partition().clone();
                        dropped.entry(name).or_insert(outcome.offsets.start);
                    }
                }
            }
            ledger.recount(&mut self.used);
        }
        for (partition, offset) in dropped {
            let source = Source::Work(partition.clone());
            faults.raise(source, Failure::Persistent(Error::AckDropped { partition, offset }), now);
        }
    }

    /// Arranges for a waiting poll to be woken by the next ack.
    pub(super) fn watch_for_poll(&self) {
        self.inbox.watch();
    }

    /// Arranges for a drain to be woken by the next ack.
    pub(crate) fn watch_for_drain(&mut self) {
        self.drain_waits = true;
        self.inbox.watch();
    }

    /// An ack has come that somebody was waiting for.
    pub(crate) fn ack_arrived(&mut self, faults: &mut Faults, now: Instant) {
        // The inbox is emptied even if no ledger is open. A void ack that stayed in it would end
        // every later wait at once.
        self.read_inbox(faults, now);
        self.wake.poll = true;
        self.wake.control |= std::mem::take(&mut self.drain_waits);
    }

    /// Takes the reporting of stuck work over. `stuck` has a record's offset and age for each
    /// partition that is to be reported, and the reports of all others are withdrawn.
    pub(crate) fn set_stuck_work(
        &mut self,
        stuck: &BTreeMap<TopicPartition, (i64, Duration)>,
        faults: &mut Faults,
        now: Instant,
    ) {
        self.stall_check = StallCheck::Off;
        // A handler that hangs on a partition which has gone still has its slot. If nothing finishes
        // any more, the records that wait behind it are reported in its place.
        let is_held =
            |name| self.open.values().any(|it| it.lease().partition() == name && !it.is_revoked());
        let limit = faults.interval();
        let is_shut_out =
            !stuck.keys().all(is_held) && self.last_finished.is_none_or(|at| now - at >= limit);
        for ledger in self.open.values_mut() {
            let waiting = ledger.blocker(now).filter(|(_, age)| is_shut_out && *age >= limit);
            let name = ledger.lease().partition();
            match stuck.get(name).copied().or(waiting).filter(|_| !ledger.is_revoked()) {
                Some((offset, age)) => faults.raise_stalled(name.clone(), offset, age, now),
                None if ledger.has_dropped_acks() => {}
                None => faults.withdraw(&Source::Work(name.clone())),
            }
        }
    }

    /// Reports each record that has held its partition's commit back for a whole report interval.
    /// Returns when to look again.
    pub(crate) fn report_stalls(&mut self, faults: &mut Faults, now: Instant) -> Option<Instant> {
        match self.stall_check {
            _ if self.open.is_empty() => return None,
            StallCheck::Off => return None,
            StallCheck::At(at) if now < at => return Some(at),
            StallCheck::Now | StallCheck::At(_) => {}
        }
        let limit = faults.interval();
        self.settle(faults, now);
        for ledger in self.open.values_mut() {
            let partition = ledger.lease().partition().clone();
            let source = Source::Work(partition.clone());
            // Work on a partition that is going may be dropped, and its drain has a bound already.
            match ledger.blocker(now).filter(|_| !ledger.is_revoked()) {
                Some((offset, age)) if age >= limit => {
                    faults.raise_stalled(partition, offset, age, now);
                }
                Some(_) => {}
                None => faults.withdraw(&source),
            }
        }
        let next = now + STALL_CHECK.min(limit);
        self.stall_check = StallCheck::At(next);
        Some(next)
    }

    #[inline]
    pub(super) fn take_wake(&mut self) -> Wake {
        std::mem::take(&mut self.wake)
    }

    /// Panics unless so many `partitions` have a ledger, and their usage adds up.
    pub(super) fn check_invariants(&self, partitions: usize) {
        assert_eq!(partitions, self.open.len(), "a ledger has leaked");
        let mut used = Usage::default();
        self.open.values().for_each(|ledger| used.replace(Usage::default(), ledger.usage()));
        assert_eq!(used, self.used);
        assert!(used.records <= self.limit.records, "{used:?} is past the bound");
    }
}
