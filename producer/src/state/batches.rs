//! Every partition's batches: their memory, their turn to be sent, and their outcomes.

use std::{sync::Arc, time::Duration};

use ottla_client::{metadata::NodeId, net::Backoff};
use ottla_protocol::{ErrorCode, TopicId, TopicPartition};
use tokio::{sync::Notify, time::Instant};

use super::{
    Slot,
    memory::Memory,
    partition::{Partition, Times},
    queue::{Answer, Attempt, Numbering, Readiness, Settled},
    senders::Senders,
    wake::Wake,
};
use crate::{
    Error,
    config::Settings,
    delivery::{Outcome, Promise, Receipt},
};

/// A batch for a request.
pub(crate) struct Outgoing {
    pub(super) slot: Slot,
    pub(crate) name: TopicPartition,
    pub(crate) topic_id: TopicId,
    pub(crate) attempt: Attempt,
}

/// Records that have just failed.
pub(super) struct Failed {
    pub(super) error: Error,
    /// Their receipt, if all of its records now have an outcome.
    pub(super) receipt: Option<Arc<Receipt>>,
    pub(super) sequence_broken: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) written: u64,
    pub(super) failed: u64,
    pub(super) batches: u64,
    pub(super) retries: u64,
    /// Attempts without an answer.
    pub(super) in_flight: usize,
}

pub(super) struct Batches {
    settings: Arc<Settings>,
    partitions: Vec<Partition>,
    pub(super) memory: Memory,
    senders: Senders,
    backoff: Backoff,
    counts: Counts,
    /// What the caller has yet to act on.
    pub(super) failed: Vec<Failed>,
    pub(super) exhausted_id: Option<i64>,
    pub(super) wake: Wake,
}

impl Batches {
    pub(super) fn new(settings: Arc<Settings>, backoff: Backoff) -> Self {
        Self {
            partitions: Vec::new(),
            memory: Memory::new(settings.buffer_memory.0, settings.max_request_size),
            senders: Senders::default(),
            backoff,
            counts: Counts::default(),
            failed: Vec::new(),
            exhausted_id: None,
            wake: Wake::default(),
            settings,
        }
    }

    pub(super) fn counts(&self) -> Counts {
        self.counts
    }

    pub(super) fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    #[inline]
    pub(super) fn partition_mut(&mut self, slot: Slot) -> &mut Partition {
        &mut self.partitions[slot]
    }

    pub(super) fn add(&mut self, name: TopicPartition) -> Slot {
        let leader = Err(Error::partition(&name, ErrorCode::LEADER_NOT_AVAILABLE, None));
        self.partitions.push(Partition::new(name, leader, self.settings.batch_limit()));
        self.partitions.len() - 1
    }

    pub(super) fn set_leader(&mut self, slot: Slot, leader: Result<NodeId, Error>, now: Instant) {
        if self.partitions[slot].set_leader(leader) {
            self.schedule(slot, now);
        }
    }

    /// Tells the partition's sender of its next batch.
    fn schedule(&mut self, slot: Slot, now: Instant) {
        let partition = &self.partitions[slot];
        if let (Ok(node), Some(due)) = (partition.leader(), partition.due(now)) {
            self.senders.schedule(node, slot, due, &mut self.wake);
        }
    }

    /// Makes room for a record of this size, if the bound on memory allows.
    pub(super) fn try_make_room(&mut self, slot: Slot, size: usize, now: Instant) -> bool {
        let partition = &self.partitions[slot];
        let allowed = partition.may_grow(size, &self.memory);
        match (allowed, partition.held()) {
            (true, _) => {
                let deadline = now + self.settings.delivery_timeout.0;
                self.make_room(
                    slot,
                    size,
                    Times { due: now + self.settings.linger.0, deadline },
                    now,
                );
            }
            // Memory comes back only once batches are sent.
            (false, 0) => self.hurry_all(now),
            (false, _) => self.hurry(slot, now),
        }
        allowed
    }

    /// Makes room whatever the bound, for a record whose memory was counted before.
    pub(super) fn make_room(&mut self, slot: Slot, size: usize, times: Times, now: Instant) {
        self.partitions[slot].make_room(size, times, &mut self.memory);
        self.schedule(slot, now);
    }

    pub(super) fn hurry(&mut self, slot: Slot, now: Instant) {
        self.partitions[slot].hurry(now);
        self.schedule(slot, now);
    }

    pub(super) fn hurry_all(&mut self, now: Instant) {
        (0..self.partitions.len()).for_each(|slot| self.hurry(slot, now));
    }

    pub(super) fn wake_senders(&mut self) {
        self.senders.wake_all(&mut self.wake);
    }

    pub(super) fn start_sender(&mut self) -> Option<(NodeId, Arc<Notify>)> {
        self.senders.start_next()
    }

    /// Whether `node` has a batch to send now, and if not, when it will. `numbering` says how to
    /// number a partition's batches, or that they must wait.
    pub(super) fn due(
        &mut self,
        node: NodeId,
        now: Instant,
        mut numbering: impl FnMut(&TopicPartition) -> Option<Numbering>,
    ) -> Result<(), Option<Instant>> {
        let mut earliest: Option<Instant> = None;
        self.senders.retain(node, |slot| {
            let partition = &self.partitions[slot];
            let Some(due) = partition.due(now).filter(|_| partition.leader().ok() == Some(node))
            else {
                return false;
            };
            let at = match numbering(&partition.name).map(|it| partition.queue.readiness(it, now)) {
                Some(Readiness::Ready) => due,
                Some(Readiness::At(at)) => at.max(due),
                Some(Readiness::NeedsNewId(id)) => {
                    self.wake.control |= self.exhausted_id.replace(id) != Some(id);
                    return true;
                }
                Some(Readiness::Blocked) | None => return true,
            };
            earliest = Some(earliest.map_or(at, |earliest| earliest.min(at)));
            true
        });
        self.senders.looked(node, earliest);
        if earliest.is_some_and(|at| at <= now) { Ok(()) } else { Err(earliest) }
    }

    /// Takes a batch from each partition of `node` that can send one, up to the size of a request.
    /// Those that still linger go along, since the request is made anyway.
    pub(super) fn take(
        &mut self,
        node: NodeId,
        now: Instant,
        mut numbering: impl FnMut(&TopicPartition) -> Option<Numbering>,
    ) -> Vec<Outgoing> {
        let (mut taken, mut room, mut left_out) = (Vec::new(), self.settings.request_limit(), None);
        for slot in self.senders.active(node) {
            let partition = &mut self.partitions[slot];
            let Some(numbering) = numbering(&partition.name) else { continue };
            let Some(size) = partition.next_size(numbering, now) else { continue };
            if size > room && !taken.is_empty() {
                left_out = Some(slot);
                break;
            }
            room = room.saturating_sub(size);
            let (name, topic_id) = (partition.name.clone(), partition.topic_id);
            let attempt = partition.send(numbering);
            taken.extend(attempt.map(|attempt| Outgoing { slot, name, topic_id, attempt }));
        }
        if let Some(slot) = left_out {
            self.senders.resume_at(node, slot);
        }
        self.counts.batches += taken.len() as u64;
        self.counts.in_flight += taken.len();
        taken
    }

    pub(super) fn answer(&mut self, batch: Outgoing, answer: Answer, now: Instant) {
        let Outgoing { slot, attempt, .. } = batch;
        let partition = &mut self.partitions[slot];
        let pause = match &answer {
            Answer::BadRecords(Error::Partition { code, .. }, _)
                if matches!(
                    *code,
                    ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE
                ) =>
            {
                partition.refused_size(attempt.records.size());
                None
            }
            // The last transaction's markers are being written, which takes milliseconds.
            Answer::Retry(Error::Partition {
                code: ErrorCode::CONCURRENT_TRANSACTIONS, ..
            }) => Some(self.settings.retry_backoff.min(Duration::from_millis(20))),
            _ => None,
        };
        let pause = |failures: u32| {
            self.settings.retries.is_none_or(|most| (failures as usize) < most).then(|| {
                self.counts.retries += 1;
                pause.unwrap_or_else(|| self.backoff.after(failures))
            })
        };
        let mut settled = Vec::new();
        partition.queue.answer(attempt, answer, now, pause, &mut settled);
        self.counts.in_flight -= 1;
        self.settle(slot, settled);
        self.schedule(slot, now);
    }

    /// Fails the partition's batches whose deadline is at or before `time`.
    pub(super) fn expire(&mut self, slot: Slot, time: Instant, error: &Error, now: Instant) {
        let (partition, mut settled) = (&mut self.partitions[slot], Vec::new());
        partition.close_if_expired(time);
        partition.queue.expire(time, error, &mut settled);
        self.settle(slot, settled);
        self.schedule(slot, now);
    }

    /// Fails every batch, or all but those in flight.
    pub(super) fn fail(&mut self, error: &Error, even_in_flight: bool) {
        for slot in 0..self.partitions.len() {
            let (partition, mut settled) = (&mut self.partitions[slot], Vec::new());
            partition.close();
            match even_in_flight {
                true => partition.queue.fail_all(error, &mut settled),
                false => partition.queue.fail_waiting(error, &mut settled),
            }
            self.settle(slot, settled);
        }
    }

    fn settle(&mut self, slot: Slot, settled: Vec<Settled>) {
        for Settled { batch, outcome } in settled {
            let partition = &mut self.partitions[slot];
            partition.release(batch.charge, batch.records, &mut self.memory);
            let sequence_broken = partition.queue.is_broken();
            self.keep(batch.promise, outcome, sequence_broken);
        }
    }

    /// Gives records their outcome. Their memory has been released.
    pub(super) fn keep(&mut self, promise: Promise, outcome: Outcome, sequence_broken: bool) {
        let (count, error) = (u64::from(promise.count()), outcome.as_ref().err().cloned());
        *if error.is_some() { &mut self.counts.failed } else { &mut self.counts.written } += count;
        let receipt = promise.keep(outcome, &mut self.wake.deliveries);
        // The last piece of a split batch may be written after another has failed.
        let earlier = || Some(receipt.as_ref()?.failures().next()?.0.clone());
        if let Some(error) = error.or_else(earlier) {
            self.failed.push(Failed { error, receipt, sequence_broken });
        }
        self.wake.room = true;
    }
}
