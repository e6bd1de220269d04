//! One acquisition, from its fetch until the broker has answered all its acks.

use std::{ops::Range, sync::Arc, time::Duration};

use ottla_protocol::messages::AcknowledgementBatch;
use tokio::time::Instant;

use crate::{
    error::{AckFailure, Error, Failure, Faults},
    share::acquisition::{AckType, Acquisition},
};

/// A lock is renewed after this part of its duration, which leaves time for a slow answer.
const RENEW_AFTER: u32 = 3;

/// Consecutive slots with one type of ack.
type Acks = (Range<usize>, AckType);

#[derive(Debug)]
enum InFlight {
    Nothing,
    Acks(Vec<Acks>),
    Renewal,
}

#[derive(Debug)]
pub(super) struct Held {
    acquisition: Arc<Acquisition>,
    /// The slots in which no ack has been seen, in rising order.
    unacked: Vec<Range<usize>>,
    unsent: Vec<Acks>,
    in_flight: InFlight,
    acquired_at: Instant,
    /// When the answer came that last started the lock, which is a little after it did start.
    locked_at: Instant,
    duration: Duration,
    may_renew: bool,
    /// Its acks were refused together with others, so they are tried again by themselves.
    goes_alone: bool,
}

impl Held {
    pub(super) fn new(acquisition: Arc<Acquisition>, duration: Duration, now: Instant) -> Self {
        Self {
            unacked: std::iter::once(0..acquisition.slots()).collect(),
            acquisition,
            unsent: Vec::new(),
            in_flight: InFlight::Nothing,
            acquired_at: now,
            locked_at: now,
            duration,
            may_renew: true,
            goes_alone: false,
        }
    }

    pub(super) fn acquisition(&self) -> &Arc<Acquisition> {
        &self.acquisition
    }

    pub(super) fn age(&self, now: Instant) -> Duration {
        now - self.acquired_at
    }

    pub(super) fn unacked(&self) -> usize {
        self.unacked.iter().map(Range::len).sum()
    }

    /// The lowest offset that is still locked and not acked.
    pub(super) fn first_unacked(&self) -> Option<i64> {
        let slots = self.unacked.first().filter(|_| self.is_locked())?;
        Some(self.acquisition.offset(slots.start))
    }

    pub(super) fn is_locked(&self) -> bool {
        self.acquisition.loss().is_none()
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(super) fn is_in_flight(&self) -> bool {
        !matches!(self.in_flight, InFlight::Nothing)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.unacked.is_empty() && !self.has_unsent() && !self.is_in_flight()
    }

    pub(super) fn goes_alone(&self) -> bool {
        self.goes_alone
    }

    /// Whether it still claims an offset of `other`.
    pub(super) fn overlaps(&self, other: &Acquisition) -> bool {
        let theirs = other.offsets(&(0..other.slots()));
        let mut ours = self.unacked.iter().chain(self.unsent.iter().map(|(slots, _)| slots));
        ours.any(|slots| {
            let ours = self.acquisition.offsets(slots);
            ours.start() <= theirs.end() && theirs.start() <= ours.end()
        })
    }

    /// Takes in the acks that workers have given, and counts those that accept or reject.
    pub(super) fn collect(&mut self, faults: &mut Faults) -> usize {
        if !self.acquisition.take_news() {
            return 0;
        }
        let mut finished = 0;
        for mut slots in std::mem::take(&mut self.unacked) {
            while !slots.is_empty() {
                let ack_type = self.acquisition.ack_type(slots.start);
                let differs = |&slot: &usize| self.acquisition.ack_type(slot) != ack_type;
                let end = (slots.start + 1..slots.end).find(differs).unwrap_or(slots.end);
                let alike = std::mem::replace(&mut slots.start, end)..end;
                match ack_type {
                    Some(ack_type) => {
                        finished += if ack_type.is_final() { alike.len() } else { 0 };
                        self.unsent.push((alike, ack_type));
                    }
                    None => self.unacked.push(alike),
                }
            }
        }
        self.fail_unsent(faults);
        finished
    }

    /// One slot out of each group of acks that the broker has yet to answer.
    pub(super) fn unconfirmed(&self) -> impl Iterator<Item = usize> {
        let sent = if let InFlight::Acks(acks) = &self.in_flight { &acks[..] } else { &[] };
        sent.iter().chain(&self.unsent).map(|(slots, _)| slots.start)
    }

    pub(super) fn expires_at(&self) -> Option<Instant> {
        self.is_locked().then(|| self.locked_at + self.duration)
    }

    pub(super) fn renews_at(&self) -> Option<Instant> {
        let is_needed = self.may_renew && self.first_unacked().is_some();
        is_needed.then(|| self.locked_at + self.duration / RENEW_AFTER)
    }

    /// Whether its renewal is near enough to share a request with one that is due.
    pub(super) fn renews_soon(&self, now: Instant) -> bool {
        self.renews_at().is_some_and(|at| at <= now + self.duration / (2 * RENEW_AFTER))
    }

    /// Lets the lock run out, and gives the error that says so.
    pub(super) fn stop_renewing(&mut self, problem: String) -> Option<Error> {
        self.may_renew = false;
        let partition = self.acquisition.partition().clone();
        Some(Error::LockNotRenewed { partition, offset: self.first_unacked()?, problem })
    }

    pub(super) fn send_acks(&mut self, batches: &mut Vec<AcknowledgementBatch>) {
        let acks = std::mem::take(&mut self.unsent);
        batches.extend(acks.iter().map(|(slots, ack_type)| self.batch(slots, *ack_type as i8)));
        self.in_flight = InFlight::Acks(acks);
    }

    pub(super) fn send_renewal(&mut self, batches: &mut Vec<AcknowledgementBatch>) {
        let renew = |slots| self.batch(slots, AcknowledgementBatch::RENEW);
        batches.extend(self.unacked.iter().map(renew));
        self.in_flight = InFlight::Renewal;
    }

    fn batch(&self, slots: &Range<usize>, ack_type: i8) -> AcknowledgementBatch {
        let (first_offset, last_offset) = self.acquisition.offsets(slots).into_inner();
        let acknowledge_types = vec![ack_type];
        AcknowledgementBatch { first_offset, last_offset, acknowledge_types, ..Default::default() }
    }

    /// What was in flight has succeeded. A renewed lock has this `duration`.
    pub(super) fn confirm(&mut self, duration: Duration, now: Instant) {
        match std::mem::replace(&mut self.in_flight, InFlight::Nothing) {
            InFlight::Nothing => {}
            InFlight::Acks(acks) => acks.into_iter().for_each(|it| self.acquisition.confirm(it.0)),
            InFlight::Renewal => (self.locked_at, self.duration) = (now, duration),
        }
        self.goes_alone = false;
    }

    pub(super) fn is_renewing(&self) -> bool {
        matches!(self.in_flight, InFlight::Renewal)
    }

    /// What was in flight had no effect.
    pub(super) fn take_back(&mut self) {
        if let InFlight::Acks(acks) = std::mem::replace(&mut self.in_flight, InFlight::Nothing) {
            self.unsent.extend(acks);
        }
    }

    pub(super) fn retry_alone(&mut self) {
        self.take_back();
        self.goes_alone = true;
    }

    /// Its locks are gone. Its acks fail, as do those that come later.
    pub(super) fn lose(&mut self, failure: AckFailure, faults: &mut Faults) {
        self.acquisition.lose(failure);
        self.take_back();
        self.fail_unsent(faults);
    }

    /// A release that fails is not reported, since losing the lock has the same effect.
    fn fail_unsent(&mut self, faults: &mut Faults) {
        let Some(failure) = self.acquisition.loss().cloned() else { return };
        let slots = self.unsent.drain(..).filter(|it| it.1.is_final()).flat_map(|it| it.0);
        let mut offsets: Vec<_> = slots.map(|slot| self.acquisition.offset(slot)).collect();
        offsets.sort_unstable();
        if !offsets.is_empty() {
            let partition = self.acquisition.partition().clone();
            faults.report(Failure::Retriable(Error::AckFailed { partition, offsets, failure }));
        }
    }
}
