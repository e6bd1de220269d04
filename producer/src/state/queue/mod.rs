//! One partition's closed batches: their order, their sequence numbers and their retries.
//!
//! A broker tells a repeated batch only by its epoch and sequence numbers. Hence two rules:
//!
//! - A record that may have been written is only ever sent again with the same number.
//! - A number is never used for other records. After a batch is given up, the batches behind it
//!   start from 0 under a new epoch, once they are known not to be written.
//!
//! Brokers keep the epoch for each partition, so without transactions each queue raises its own.

#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use ottla_protocol::records::{Sequence, UnsentBatch};
use tokio::time::Instant;

use crate::{
    Error,
    delivery::{Outcome, Promise, Receipt, Stored},
};

/// How many of a producer's batches a broker remembers in a partition.
const REMEMBERED: usize = 5;

/// A broker may forget a producer that is quiet. It takes far longer, unless retention does it.
const QUIET: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProducerId {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

/// How batches are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Numbering {
    None,
    /// With the producer's latest id, for a queue that has none or has used up its epochs.
    Idempotent(ProducerId),
    /// With the id and epoch of the open transaction.
    Transactional(ProducerId),
}

pub(super) struct Batch {
    /// `None` while an attempt has them, to compress and send them outside the lock.
    pub(super) records: Option<UnsentBatch>,
    pub(super) promise: Promise,
    /// What it counts for against the bound on memory.
    pub(super) charge: usize,
    pub(super) deadline: Instant,
}

/// A batch that has left the queue.
pub(super) struct Settled {
    pub(super) batch: Batch,
    pub(super) outcome: Outcome,
}

/// One sending of a batch, to be handed back with the answer.
#[derive(Debug)]
pub(crate) struct Attempt {
    batch: u64,
    /// No earlier batch was outstanding, so a complaint about the sequence is about this one.
    alone: bool,
    pub(crate) sequence: Option<Sequence>,
    pub(crate) records: UnsentBatch,
}

/// What became of an attempt.
#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Written(Stored),
    /// Not written, for a reason that passes.
    Retry(Error),
    /// Perhaps written.
    Unknown(Error),
    /// Not written, since it does not follow the last batch that the broker knows.
    OutOfSequence(Error),
    /// Not written, because of its size or of some of its records. The broker may name them, by
    /// rising index.
    BadRecords(Error, Vec<(u32, Error)>),
    /// Not written, and not worth another try.
    Refused(Error),
}

/// Whether the next batch can be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Ready,
    /// After a pause between attempts.
    At(Instant),
    /// After an answer.
    Blocked,
    /// After the producer has an id other than this one, whose epochs are used up.
    NeedsNewId(i64),
}

struct Entry {
    id: u64,
    batch: Batch,
    /// Entries that have one come before all that do not.
    sequence: Option<i32>,
    /// An earlier attempt may have been written, or may yet be.
    in_doubt: bool,
    failures: u32,
    last_error: Option<Error>,
}

impl Entry {
    fn in_flight(&self) -> bool {
        self.batch.records.is_none()
    }
}

#[derive(Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    next_id: u64,
    producer: Option<ProducerId>,
    next_sequence: i32,
    /// The broker may not accept `next_sequence`, so a new epoch is needed.
    broken: bool,
    /// Unanswered attempts, including those of batches that were given up.
    in_flight: usize,
    /// Until when batches may overlap. Otherwise they go one at a time: a broker that does not know
    /// the producer accepts any sequence, and so would let the second pass a first that it refused.
    pipelined_until: Option<Instant>,
    retry_at: Option<Instant>,
}

fn after(sequence: i32, count: u32) -> i32 {
    sequence.wrapping_add_unsigned(count) & i32::MAX
}

impl Queue {
    pub(super) fn push(&mut self, batch: Batch) {
        let entry = self.entry(batch);
        self.entries.push_back(entry);
    }

    fn entry(&mut self, batch: Batch) -> Entry {
        self.next_id += 1;
        Entry {
            id: self.next_id,
            batch,
            sequence: None,
            in_doubt: false,
            failures: 0,
            last_error: None,
        }
    }

    /// Whether it has no batch, and awaits no answer.
    pub(super) fn is_idle(&self) -> bool {
        self.entries.is_empty() && self.in_flight == 0
    }

    /// Whether a batch was given up after it was numbered.
    pub(super) fn is_broken(&self) -> bool {
        self.broken
    }

    /// How many batches wait to be sent.
    pub(super) fn backlog(&self) -> usize {
        self.entries.len().saturating_sub(self.in_flight)
    }

    /// Why the oldest batch has not been written so far.
    pub(super) fn last_error(&self) -> Option<&Error> {
        self.entries.front()?.last_error.as_ref()
    }

    pub(super) fn oldest_deadline(&self) -> Option<Instant> {
        self.entries.front().map(|entry| entry.batch.deadline)
    }

    pub(super) fn receipts(&self) -> impl Iterator<Item = &Arc<Receipt>> {
        self.entries.iter().map(|entry| entry.batch.promise.receipt())
    }

    /// The batch that [`send`](Self::send) would give.
    pub(super) fn peek(&self) -> Option<&UnsentBatch> {
        self.entries.iter().find_map(|entry| entry.batch.records.as_ref())
    }

    /// The partition has another leader, which is worth trying at once, and one batch at a time.
    pub(super) fn leader_changed(&mut self) {
        (self.retry_at, self.pipelined_until) = (None, None);
    }

    pub(super) fn readiness(&self, numbering: Numbering, now: Instant) -> Readiness {
        let pipelined = numbering != Numbering::None
            && !self.broken
            && self.pipelined_until.is_some_and(|until| now < until);
        if self.in_flight >= if pipelined { REMEMBERED } else { 1 } {
            return Readiness::Blocked;
        }
        if let (Numbering::Idempotent(latest), Some(own)) = (numbering, self.producer)
            && self.must_renumber()
            && (own.id, own.epoch) == (latest.id, i16::MAX)
        {
            return Readiness::NeedsNewId(own.id);
        }
        self.retry_at.filter(|at| now < *at).map_or(Readiness::Ready, Readiness::At)
    }

    /// If the oldest batch is not written, then neither is any behind it.
    fn must_renumber(&self) -> bool {
        self.broken && self.entries.front().is_none_or(|oldest| !oldest.in_doubt)
    }

    fn renumber(&mut self, producer: ProducerId) {
        (self.producer, self.next_sequence) = (Some(producer), 0);
        (self.broken, self.pipelined_until) = (false, None);
        for entry in &mut self.entries {
            (entry.sequence, entry.in_doubt) = (None, false);
        }
    }

    /// Starts an attempt at the oldest batch that has none under way. The queue must be
    /// [`Readiness::Ready`].
    pub(super) fn send(&mut self, numbering: Numbering) -> Option<Attempt> {
        match (numbering, self.producer) {
            (Numbering::Idempotent(latest), None) => self.renumber(latest),
            (Numbering::Idempotent(latest), Some(own)) if self.must_renumber() => {
                let raised = own.epoch.checked_add(1).map(|epoch| ProducerId { epoch, ..own });
                self.renumber(raised.unwrap_or(latest));
            }
            (Numbering::Transactional(current), own) if own != Some(current) => {
                self.renumber(current);
            }
            _ => {}
        }
        let entry = self.entries.iter_mut().find(|entry| !entry.in_flight())?;
        let records = entry.batch.records.take()?;
        let sequence = self.producer.map(|producer| Sequence {
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            base_sequence: *entry.sequence.get_or_insert_with(|| {
                let next = after(self.next_sequence, records.count());
                std::mem::replace(&mut self.next_sequence, next)
            }),
            transactional: matches!(numbering, Numbering::Transactional(_)),
        });
        let attempt = Attempt { batch: entry.id, alone: self.in_flight == 0, sequence, records };
        self.in_flight += 1;
        Some(attempt)
    }

    /// Takes in an answer. `pause` says how long to wait after so many earlier failures of a batch,
    /// or that it has no retry left.
    pub(super) fn answer(
        &mut self,
        attempt: Attempt,
        answer: Answer,
        now: Instant,
        pause: impl FnOnce(u32) -> Option<Duration>,
        settled: &mut Vec<Settled>,
    ) {
        self.in_flight -= 1;
        if !matches!(answer, Answer::Written(_)) {
            self.pipelined_until = None;
        }
        let Some(index) = self.entries.iter().position(|entry| entry.id == attempt.batch) else {
            return;
        };
        let entry = &mut self.entries[index];
        entry.batch.records = Some(attempt.records);
        let transactional = attempt.sequence.is_some_and(|sequence| sequence.transactional);
        let error = match answer {
            Answer::Written(stored) => {
                return self.written(index, attempt.alone, stored, now, settled);
            }
            Answer::Retry(error) => error,
            Answer::Unknown(error) => {
                entry.in_doubt = true;
                error
            }
            // An earlier batch failed, and this one follows it when that is sent again.
            Answer::OutOfSequence(_) if !attempt.alone => return,
            // A broker that has restarted remembers only one batch, so this may be an older one.
            Answer::OutOfSequence(error) if entry.in_doubt || transactional => {
                return self.give_up(index, error, settled);
            }
            Answer::OutOfSequence(error) => {
                self.broken = true;
                error
            }
            Answer::BadRecords(error, bad) => return self.split(index, error, bad, settled),
            Answer::Refused(error) => return self.give_up(index, error, settled),
        };
        match pause(entry.failures) {
            Some(pause) => {
                entry.failures = entry.failures.saturating_add(1);
                entry.last_error = Some(error);
                self.retry_at = self.retry_at.max(Some(now + pause));
            }
            None => self.give_up(index, error, settled),
        }
    }

    fn written(
        &mut self,
        index: usize,
        alone: bool,
        stored: Stored,
        now: Instant,
        settled: &mut Vec<Settled>,
    ) {
        let Some(entry) = self.entries.remove(index) else { return };
        settled.push(Settled { batch: entry.batch, outcome: Ok(stored) });
        if index == 0 && (alone || self.pipelined_until.is_some()) {
            self.pipelined_until = Some(now + QUIET);
        }
        // A broker that had forgotten the producer let this batch pass those that it refused. They
        // can no longer be written in order.
        for earlier in (0..index).rev() {
            let entry = &self.entries[earlier];
            if let Some(error) = entry.last_error.clone()
                && !entry.in_doubt
                && !entry.in_flight()
            {
                self.remove(earlier, error, settled);
            }
        }
    }

    /// Replaces a batch by pieces that keep its sequence numbers, and fails the records to blame.
    fn split(
        &mut self,
        index: usize,
        error: Error,
        mut bad: Vec<(u32, Error)>,
        settled: &mut Vec<Settled>,
    ) {
        let count = self.entries[index].batch.promise.count();
        bad.retain(|(record, _)| *record < count);
        if count == 1 {
            let error = bad.pop().map_or(error, |(_, error)| error);
            return self.give_up(index, error, settled);
        }
        // If an earlier attempt was written after all, the pieces are out of sequence, and end in doubt.
        let Some(Entry { batch: mut whole, mut sequence, in_doubt, .. }) =
            self.entries.remove(index)
        else {
            return;
        };
        let blame = |record| bad.binary_search_by_key(&record, |(record, _)| *record).ok();
        let pieces = whole.records.take().into_iter().flat_map(|records| {
            records.split(|record| match bad.is_empty() {
                true => record == count / 2,
                false => blame(record).or(blame(record - 1)).is_some(),
            })
        });
        let behind = self.entries.split_off(index);
        let (mut first, mut refused) = (0, Vec::new());
        for records in pieces {
            let length = records.count();
            // The last piece takes what is left, so that the charges add up.
            let charge = if first + length == count { whole.charge } else { records.size() };
            let charge = charge.min(whole.charge);
            whole.charge -= charge;
            let promise = whole.promise.split_to(length);
            let (records, deadline) = (Some(records), whole.deadline);
            let piece = self.entry(Batch { records, promise, charge, deadline });
            refused.extend(blame(first).map(|found| (self.entries.len(), bad[found].1.clone())));
            let last_error = Some(error.clone());
            self.entries.push_back(Entry { sequence, in_doubt, last_error, ..piece });
            sequence = sequence.map(|sequence| after(sequence, length));
            first += length;
        }
        self.entries.extend(behind);
        if let Some((earliest, _)) = refused.first() {
            self.clear_doubt_behind(*earliest);
        }
        refused.into_iter().rev().for_each(|(index, error)| self.remove(index, error, settled));
    }

    fn give_up(&mut self, index: usize, error: Error, settled: &mut Vec<Settled>) {
        self.clear_doubt_behind(index);
        self.remove(index, error, settled);
    }

    /// A numbered batch that will never be written leaves a gap, which no later one has passed.
    fn clear_doubt_behind(&mut self, index: usize) {
        let entry = &self.entries[index];
        if entry.sequence.is_some() && !entry.in_doubt && !entry.in_flight() {
            let numbered = self.entries.range_mut(index..).take_while(|it| it.sequence.is_some());
            numbered.for_each(|behind| behind.in_doubt = false);
        }
    }

    fn remove(&mut self, index: usize, error: Error, settled: &mut Vec<Settled>) {
        let Some(entry) = self.entries.remove(index) else { return };
        self.broken |= entry.sequence.is_some();
        let error = if entry.in_doubt || entry.in_flight() { error.in_doubt() } else { error };
        settled.push(Settled { batch: entry.batch, outcome: Err(error) });
    }

    /// Fails the batches whose deadline is at or before `time`, even those in flight.
    pub(super) fn expire(&mut self, time: Instant, error: &Error, settled: &mut Vec<Settled>) {
        while self.oldest_deadline().is_some_and(|deadline| deadline <= time) {
            self.give_up(0, error.clone(), settled);
        }
    }

    /// Fails every batch that is not in flight.
    pub(super) fn fail_waiting(&mut self, error: &Error, settled: &mut Vec<Settled>) {
        while let Some(index) = self.entries.iter().position(|entry| !entry.in_flight()) {
            self.give_up(index, error.clone(), settled);
        }
    }

    /// Fails every batch.
    pub(super) fn fail_all(&mut self, error: &Error, settled: &mut Vec<Settled>) {
        while !self.entries.is_empty() {
            self.give_up(0, error.clone(), settled);
        }
    }
}
