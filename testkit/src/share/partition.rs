//! A share partition: how far one share group is in one partition, and who holds which record.

use std::{collections::VecDeque, ops::Range};

use ottla_protocol::{ErrorCode, messages::AcknowledgementBatch};
use tokio::time::Instant;

use super::settings::{OffsetReset, ShareSettings};
use crate::{ShareDelivery, ShareDeliveryState, batch::Stored, log::Log};

#[derive(Clone, Copy, PartialEq)]
enum RecordState {
    Available,
    /// `delivery` is its index in the history, which says who holds it.
    Acquired {
        delivery: usize,
        until: Instant,
    },
    /// Acknowledged or archived: it is never delivered again.
    Finished,
}

struct InFlight {
    state: RecordState,
    deliveries: i16,
    /// The offsets that were first acquired together with this one. Kafka calls them an in-flight
    /// batch, and delivers them again as a unit.
    batch: Range<i64>,
}

/// Who fetches, and how much.
pub(crate) struct Demand<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) client_id: &'a str,
    pub(crate) max_records: usize,
    /// Otherwise `max_records` is rounded up to whole batches.
    pub(crate) is_exact: bool,
    pub(crate) batch_size: i64,
}

pub(crate) struct SharePartition {
    /// Every offset below it is finished.
    start: i64,
    /// The offsets from `start` to the end of the last batch that anything was acquired from.
    in_flight: VecDeque<InFlight>,
    /// The epoch of the leader that has loaded it. A leader does so at its first fetch.
    loaded_in: Option<i32>,
    /// That leader, whose memory has the locks.
    leader: Option<i32>,
    /// No lock runs out before this.
    next_expiry: Option<Instant>,
    history: Vec<ShareDelivery>,
}

impl SharePartition {
    pub(super) fn new(log: &Log, settings: &ShareSettings) -> Self {
        let start = match settings.offset_reset {
            OffsetReset::Earliest => log.start(),
            OffsetReset::Latest => log.end(),
        };
        let (in_flight, history) = Default::default();
        Self { start, in_flight, loaded_in: None, leader: None, next_expiry: None, history }
    }

    pub(crate) fn start(&self) -> i64 {
        self.start
    }

    pub(super) fn restart(&mut self, start: i64) {
        self.in_flight.clear();
        (self.start, self.next_expiry) = (start, None);
    }

    /// How many offsets below `log_end` are not finished.
    pub(crate) fn lag(&self, log_end: i64) -> i64 {
        let finished = self.in_flight.iter().filter(|it| it.state == RecordState::Finished);
        log_end - self.start - finished.count() as i64
    }

    fn end(&self) -> i64 {
        self.start + self.in_flight.len() as i64
    }

    pub(crate) fn history(&self) -> &[ShareDelivery] {
        &self.history
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.next_expiry
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.loaded_in.is_some()
    }

    pub(super) fn is_loaded_at(&self, broker: i32) -> bool {
        self.leader == Some(broker)
    }

    pub(super) fn load(&mut self, leader: Option<i32>, leader_epoch: i32) {
        (self.leader, self.loaded_in) = (leader, Some(leader_epoch));
    }

    fn at(&mut self, offset: i64) -> &mut InFlight {
        &mut self.in_flight[(offset - self.start) as usize]
    }

    /// Catches up with an election, retention or a truncation.
    pub(super) fn follow(&mut self, log: &Log, leader_epoch: i32) {
        if self.loaded_in.take_if(|loaded| *loaded != leader_epoch).is_some() {
            // Locks live in the leader's memory. The next leader knows only of deliveries that ended.
            for record in &mut self.in_flight {
                if let RecordState::Acquired { delivery, .. } = record.state {
                    self.history[delivery].state = ShareDeliveryState::LeaderChanged;
                    record.state = RecordState::Available;
                    record.deliveries -= 1;
                }
            }
        }
        self.start = self.start.min(log.end());
        self.in_flight.truncate((log.end() - self.start) as usize);
        self.skip_to(log.start());
    }

    /// Finishes all that lies below `offset`, because the log no longer has it.
    fn skip_to(&mut self, offset: i64) {
        for gone in self.start..offset.min(self.end()) {
            self.end_delivery(gone, ShareDeliveryState::Expired, 0);
            self.at(gone).state = RecordState::Finished;
        }
        self.advance();
        self.start = self.start.max(offset);
    }

    fn advance(&mut self) {
        while self.in_flight.front().is_some_and(|it| it.state == RecordState::Finished) {
            self.in_flight.pop_front();
            self.start += 1;
        }
    }

    /// Where a fetch reads from. `None` while the window of locks is full and nothing in it is free.
    pub(crate) fn fetch_offset(&self, settings: &ShareSettings) -> Option<i64> {
        match self.in_flight.iter().position(|it| it.state == RecordState::Available) {
            Some(index) => Some(self.start + index as i64),
            None => (self.in_flight.len() < settings.max_locks).then(|| self.end()),
        }
    }

    /// Locks offsets of `batches`, which were read from the fetch offset: first those that are to be
    /// delivered again, then new ones. Returns the deliveries, by rising offset.
    pub(crate) fn acquire(
        &mut self,
        log: &Log,
        batches: &[Stored],
        demand: &Demand<'_>,
        settings: &ShareSettings,
    ) -> &[ShareDelivery] {
        let (Some(first), Some(last)) = (batches.first(), batches.last()) else { return &[] };
        // Compaction may have removed whole batches since they were released.
        for record in self.in_flight.iter_mut().take((first.base - self.start).max(0) as usize) {
            if record.state == RecordState::Available {
                record.state = RecordState::Finished;
            }
        }
        let room = settings.max_locks.saturating_sub(self.in_flight.len());
        let limit = if room > 0 { demand.max_records.min(room) } else { demand.max_records };
        let (mut offsets, is_throttled) = self.choose_again(last.end, limit, demand, settings);
        if room > 0 && !is_throttled && offsets.len() < limit {
            let is_hidden = |batch: &Stored| settings.read_committed && log.is_aborted(batch);
            offsets.extend(self.admit(batches, limit - offsets.len(), demand, is_hidden));
        }
        let known = self.history.len();
        offsets.into_iter().for_each(|offset| self.lock(offset, demand, settings));
        self.advance();
        &self.history[known..]
    }

    /// The available offsets below `end` to deliver again, and whether they must go alone.
    fn choose_again(
        &mut self,
        end: i64,
        limit: usize,
        demand: &Demand<'_>,
        settings: &ShareSettings,
    ) -> (Vec<i64>, bool) {
        let (mut chosen, mut next, end) = (Vec::new(), self.start, end.min(self.end()));
        while next < end && chosen.len() < limit {
            let batch = self.at(next).batch.clone();
            let (mut offsets, mut deliveries) = (Vec::new(), Vec::new());
            for offset in next..batch.end.min(end) {
                if self.at(offset).state == RecordState::Available {
                    offsets.push(offset);
                    deliveries.push(self.at(offset).deliveries);
                }
            }
            next = batch.end;
            if demand.is_exact {
                offsets.truncate(limit - chosen.len());
            }
            let size = (batch.end - batch.start) as usize;
            if let Some(allowed) = throttle(&deliveries, size, settings.delivery_limit) {
                offsets.truncate(allowed);
                return (if chosen.is_empty() { offsets } else { chosen }, true);
            }
            chosen.extend(offsets);
        }
        (chosen, false)
    }

    /// Takes whole batches into flight until they have `count` new offsets, and returns those that
    /// are to be delivered. What an exact limit leaves of the last batch stays available.
    fn admit(
        &mut self,
        batches: &[Stored],
        count: usize,
        demand: &Demand<'_>,
        is_hidden: impl Fn(&Stored) -> bool,
    ) -> Vec<i64> {
        let batches = &batches[batches.partition_point(|batch| batch.end <= self.end())..];
        let Some(first) = batches.first().map(|batch| batch.base.max(self.end())) else {
            return Vec::new();
        };
        if self.in_flight.is_empty() {
            self.start = first;
        }
        // Offsets that no batch covers are passed over before the first batch, but are delivered
        // when they lie between two.
        self.extend_to(first, RecordState::Finished);
        let (wanted, mut together) = (first + count as i64, first);
        for batch in batches.iter().take_while(|batch| batch.base < wanted) {
            self.extend_to(batch.base, RecordState::Available);
            if !demand.is_exact && batch.base - together >= demand.batch_size.max(1) {
                self.join(together..batch.base);
                together = batch.base;
            }
            let state =
                if is_hidden(batch) { RecordState::Finished } else { RecordState::Available };
            self.extend_to(batch.end, state);
        }
        self.join(together..self.end());
        let end = if demand.is_exact { self.end().min(wanted) } else { self.end() };
        (first..end).filter(|&it| self.at(it).state == RecordState::Available).collect()
    }

    fn extend_to(&mut self, end: i64, state: RecordState) {
        let new = |offset| InFlight { state, deliveries: 0, batch: offset..offset + 1 };
        self.in_flight.extend((self.end()..end).map(new));
    }

    fn join(&mut self, batch: Range<i64>) {
        batch.clone().for_each(|offset| self.at(offset).batch = batch.clone());
    }

    fn lock(&mut self, offset: i64, demand: &Demand<'_>, settings: &ShareSettings) {
        self.at(offset).deliveries += 1;
        let delivery = ShareDelivery {
            offset,
            delivery_count: self.at(offset).deliveries,
            member_id: demand.member_id.to_owned(),
            client_id: demand.client_id.to_owned(),
            at: Instant::now(),
            state: ShareDeliveryState::Acquired,
        };
        self.history.push(delivery);
        self.start_lock(offset, self.history.len() - 1, settings);
    }

    fn start_lock(&mut self, offset: i64, delivery: usize, settings: &ShareSettings) {
        let until = Instant::now() + settings.lock_duration;
        self.at(offset).state = RecordState::Acquired { delivery, until };
        self.next_expiry = Some(self.next_expiry.map_or(until, |next| next.min(until)));
    }

    /// Applies well-formed acknowledgements: all of them, or none.
    pub(super) fn acknowledge(
        &mut self,
        member_id: &str,
        batches: &[AcknowledgementBatch],
        settings: &ShareSettings,
    ) -> Result<(), ErrorCode> {
        let (mut checked, start) = (Vec::<(i64, i8, usize)>::new(), self.start);
        for batch in batches.iter().filter(|batch| batch.last_offset >= start) {
            if self.in_flight.is_empty() {
                return Err(ErrorCode::INVALID_RECORD_STATE);
            } else if batch.last_offset >= self.end() {
                return Err(ErrorCode::INVALID_REQUEST);
            }
            for offset in batch.first_offset.max(start)..=batch.last_offset {
                let kind = match batch.acknowledge_types[..] {
                    [only] => only,
                    ref each => each[(offset - batch.first_offset) as usize],
                };
                let RecordState::Acquired { delivery, .. } = self.at(offset).state else {
                    return Err(ErrorCode::INVALID_RECORD_STATE);
                };
                if self.history[delivery].member_id != member_id
                    || checked.last().is_some_and(|&(previous, ..)| previous == offset)
                    || kind == AcknowledgementBatch::RENEW && !settings.may_renew
                {
                    return Err(ErrorCode::INVALID_RECORD_STATE);
                }
                checked.push((offset, kind, delivery));
            }
        }
        for (offset, kind, delivery) in checked {
            let outcome = match kind {
                AcknowledgementBatch::GAP => ShareDeliveryState::Gap,
                AcknowledgementBatch::ACCEPT => ShareDeliveryState::Accepted,
                AcknowledgementBatch::RELEASE => ShareDeliveryState::Released,
                AcknowledgementBatch::REJECT => ShareDeliveryState::Rejected,
                _ => {
                    self.start_lock(offset, delivery, settings);
                    continue;
                }
            };
            self.end_delivery(offset, outcome, settings.delivery_limit);
        }
        self.advance();
        Ok(())
    }

    /// Unlocks a record, if it is locked.
    fn end_delivery(&mut self, offset: i64, outcome: ShareDeliveryState, delivery_limit: i16) {
        use ShareDeliveryState::{Accepted, Gap, Rejected};
        let record = self.at(offset);
        let RecordState::Acquired { delivery, .. } = record.state else { return };
        let is_last =
            matches!(outcome, Accepted | Rejected | Gap) || record.deliveries >= delivery_limit;
        record.state = if is_last { RecordState::Finished } else { RecordState::Available };
        self.history[delivery].state = outcome;
    }

    /// Ends the locks that `is_over` picks, given each one's delivery and deadline.
    pub(super) fn unlock(
        &mut self,
        outcome: ShareDeliveryState,
        settings: &ShareSettings,
        is_over: impl Fn(&ShareDelivery, Instant) -> bool,
    ) {
        self.next_expiry = None;
        for offset in self.start..self.end() {
            let RecordState::Acquired { delivery, until } = self.at(offset).state else { continue };
            if is_over(&self.history[delivery], until) {
                self.end_delivery(offset, outcome, settings.delivery_limit);
            } else {
                self.next_expiry = Some(self.next_expiry.map_or(until, |next| next.min(until)));
            }
        }
        self.advance();
    }
}

/// How many of an in-flight batch's available records may go out together, given how often each has
/// been delivered. `None` means all of them, and other batches too.
///
/// So that one bad record does not use up its neighbours' deliveries, Kafka halves the number with
/// each delivery past half of the limit, and makes a record's last delivery alone.
fn throttle(deliveries: &[i16], batch_size: usize, limit: i16) -> Option<usize> {
    let threshold = (limit - limit / 2).max(2);
    let first = deliveries.iter().find(|&&count| count >= threshold)?;
    let halved = batch_size.checked_shr((first - threshold + 1) as u32).unwrap_or(0);
    let before_last = deliveries.iter().position(|&count| count >= limit - 1);
    Some(halved.min(before_last.unwrap_or(usize::MAX)).max(1))
}
