//! Decides the next request to one broker.
//!
//! A share session allows one request in flight, so a fetch that waits holds up every ack behind it.
//! That is why fetches wait only briefly while the broker has records locked.

use std::{collections::BTreeMap, time::Duration};

use ottla_client::{metadata::NodeId, wire};
use ottla_protocol::messages::{ShareAcknowledgeRequest, ShareFetchRequest};
use tokio::time::Instant;

use super::{
    PartitionId,
    config::Settings,
    locks::{Acks, Locks},
    session::Session,
    turns::{BRIEF_WAIT, Room, Turn, Turns},
};
use crate::error::Faults;

/// How long an ack that nobody awaits waits for others, or for a fetch to carry it.
const LINGER: Duration = Duration::from_millis(5);

/// How long a fetch may wait while records are locked.
const WAIT_WITH_LOCKS: Duration = Duration::from_millis(100);

/// The first version of ShareFetch and ShareAcknowledge with renewals and an exact record limit.
const RENEWING_VERSION: i16 = 2;

/// The `share_acquire_mode` that keeps to `max_records`.
const RECORD_LIMIT: i8 = 1;

/// What a broker's task does next. Requests still lack the names of the group and the member.
#[derive(Debug)]
pub(super) enum Step {
    Connect,
    Fetch(ShareFetchRequest, Duration),
    Acknowledge(ShareAcknowledgeRequest),
    Disconnect,
}

/// What the decision needs from the rest of the state.
pub(super) struct Context<'a> {
    pub(super) settings: &'a Settings,
    pub(super) turns: &'a mut Turns,
    pub(super) faults: &'a mut Faults,
    pub(super) room: Room,
    /// The drain is over, so the session closes once its acks are answered.
    pub(super) is_closing: bool,
}

#[derive(Debug, Default)]
pub(super) struct Leader {
    pub(super) session: Session,
    pub(super) locks: Locks,
    /// The version of its requests, while it is connected.
    version: Option<i16>,
    /// Since when acks have been waiting to be sent.
    acks_since: Option<Instant>,
    /// When it last answered a fetch that asked for records.
    fetched_at: Option<Instant>,
    /// For each partition, where its last bad batch ends, and how often that has come.
    bad_batches: BTreeMap<PartitionId, (Option<i64>, u32)>,
}

impl Leader {
    pub(super) fn is_connected(&self) -> bool {
        self.version.is_some()
    }

    pub(super) fn connected(&mut self, version: i16) {
        self.version = Some(version);
    }

    /// A broker releases every lock when the session's connection closes.
    pub(super) fn disconnected(&mut self, faults: &mut Faults) {
        self.version = None;
        self.session.reset();
        self.locks.lose_all(faults);
    }

    pub(super) fn fetched(&mut self, now: Instant) {
        self.fetched_at = Some(now);
    }

    /// Counts a fetch that brought the bad batch which ends at `end`, and gives the count.
    pub(super) fn count_bad_batch(&mut self, id: PartitionId, end: Option<i64>) -> u32 {
        let known = self.bad_batches.entry(id).or_default();
        *known = (end, if known.0 == end { known.1.saturating_add(1) } else { 1 });
        known.1
    }

    pub(super) fn has_fetched_since(&self, since: Instant) -> bool {
        self.fetched_at.is_some_and(|at| at >= since)
    }

    /// Whether acks should be collected before [`next`](Self::next). Until they are, further acks
    /// wake nobody, which spares a quick application a wake-up for each record.
    pub(super) fn acks_are_due(&mut self, now: Instant) -> bool {
        let pending = self.locks.pending();
        self.acks_since = pending.has_acks.then(|| self.acks_since.unwrap_or(now));
        let deadline = self.acks_since.map(|since| since + LINGER);
        pending.is_awaited || deadline.into_iter().chain(pending.renews_at).any(|at| now >= at)
    }

    /// The next step, or else when to ask again if nothing else changes.
    pub(super) fn next(
        &mut self,
        node: NodeId,
        context: Context<'_>,
        now: Instant,
    ) -> Result<Step, Option<Instant>> {
        let Context { settings, turns, faults, room, is_closing } = context;
        let Some(version) = self.version else {
            turns.pass(node);
            if self.session.leads_any() && !is_closing {
                return Ok(Step::Connect);
            }
            return Err(self.acks_since.map(|since| since + LINGER));
        };
        self.locks.expire(version >= RENEWING_VERSION, settings.lock_renewal_max, faults, now);
        let (pending, backoff_ends) = (self.locks.pending(), self.session.end_backoffs(now));
        let has_acks = self.locks.with_acks().next().is_some();
        let renews = pending.renews_at.is_some_and(|at| now >= at);
        let acks_due = self.acks_since.map(|since| since + LINGER);
        let skips_epoch = room.records > 0 && self.session.should_skip_epoch();
        let must_send = renews
            || skips_epoch
            || has_acks
                && (pending.is_awaited || is_closing || acks_due.is_some_and(|at| now >= at));

        let can_carry_acks =
            self.session.is_open() && self.locks.with_acks().all(|id| self.session.fetches(id));
        let mut next_turn = None;
        if self.session.fetches_any() && !renews && !skips_epoch && (can_carry_acks || !has_acks) {
            let mut wait = settings.fetch_max_wait;
            if pending.has_locks {
                wait = wait.min(if pending.is_awaited { BRIEF_WAIT } else { WAIT_WITH_LOCKS });
            }
            match turns.ask(node, room, wait, now) {
                Ok(turn) => return Ok(self.fetch(turn, version, settings, now)),
                Err(at) => next_turn = at,
            }
        } else {
            turns.pass(node);
        }

        let step = if must_send && !self.session.is_open() {
            self.fetch(Turn { records: 0, wait: Duration::ZERO }, version, settings, now)
        } else if must_send {
            let (acks, is_renew_ack) = self.locks.send(renews, now);
            self.sent();
            let request = self.session.acknowledge(acks);
            Step::Acknowledge(ShareAcknowledgeRequest { is_renew_ack, ..request })
        } else if is_closing || !(self.session.leads_any() || pending.has_locks) {
            match self.session.is_open() {
                true => Step::Acknowledge(self.session.close()),
                false => Step::Disconnect,
            }
        } else {
            let times = [acks_due, pending.renews_at, pending.expires_at, backoff_ends, next_turn];
            return Err(times.into_iter().flatten().min());
        };
        turns.pass(node);
        Ok(step)
    }

    fn fetch(&mut self, turn: Turn, version: i16, settings: &Settings, now: Instant) -> Step {
        let acks = if self.session.is_open() { self.locks.send(false, now).0 } else { Acks::new() };
        self.sent();
        let records = wire::size(turn.records.min(settings.max_poll_records));
        let request = ShareFetchRequest {
            max_wait_ms: wire::millis(turn.wait),
            min_bytes: 1,
            max_bytes: wire::size(settings.fetch_max_bytes),
            max_records: records,
            batch_size: records,
            share_acquire_mode: if version >= RENEWING_VERSION { RECORD_LIMIT } else { 0 },
            ..self.session.fetch(acks)
        };
        Step::Fetch(request, turn.wait)
    }

    /// Acks that did not fit into the request have lingered already.
    fn sent(&mut self) {
        self.acks_since.take_if(|_| self.locks.with_acks().next().is_none());
    }
}
