//! Handing buffered records to the application, and taking note of what it finishes.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use ottla_protocol::{
    TopicPartition,
    records::{BatchError, BatchErrorKind},
};
use tokio::time::Instant;

use super::{
    Source, State,
    buffer::{Decoded, Front, Job},
    progress::{Progress, Round},
};
use crate::{
    ack::Lease,
    error::{Cause, Error, Failure},
    records::Run,
};

/// How many partitions ahead of `poll` a decoding task looks for work.
const LOOKAHEAD: usize = 64;
/// Calls that take one record apply acks only this often, since a lone ack costs several times as
/// much. Commits and figures apply them first.
const SETTLE_EVERY: u64 = 64;
const STALL_CHECK: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Delivery {
    /// Partitions that may have something to hand out, in the order that their data came.
    pub(super) queue: VecDeque<TopicPartition>,
    pub(super) round: Round,
    /// Counts calls that may return records.
    count: u64,
    /// Since when calls have found nothing to hand out, if nothing has arrived since.
    pub(super) starved_since: Option<Instant>,
    /// Rises whenever acks may have been revoked.
    pub(super) revocations: u64,
    /// The last call returned an error and more are waiting, so the next looks for records first.
    pub(super) owed_turn: bool,
    drain_waits: bool,
    next_stall_check: Option<Instant>,
}

/// What one call takes.
#[derive(Debug, Default)]
pub(crate) struct Haul {
    pub(crate) runs: Vec<Run>,
    /// One for each run, if the records are tracked.
    pub(crate) leases: Vec<Arc<Lease>>,
    tracked: bool,
    room: usize,
    /// Partitions in a row that had to be passed over.
    passed: usize,
}

/// What to do with the partition at the front of the queue.
enum Next {
    Stay,
    Rotate,
    Dequeue,
    Stop,
    Decode(Job),
    Fail(BatchError),
}

impl State {
    /// Everything untracked that was handed out so far is done.
    #[inline]
    pub(crate) fn mark_done(&mut self) {
        self.delivery.round.end();
    }

    #[inline]
    pub(crate) fn begin_haul(&mut self, haul: &mut Haul, limit: usize, tracked: bool) {
        (haul.room, haul.tracked, haul.passed) = (limit, tracked, 0);
        self.delivery.count += 1;
    }

    /// Moves records into `haul` and the positions past them. A job that it returns is to be run
    /// and checked in, and then this called again.
    pub(crate) fn fill(&mut self, haul: &mut Haul, now: Instant) -> Option<Job> {
        while haul.room > 0 && haul.passed < self.delivery.queue.len() {
            match self.take_from_front(haul, now) {
                Next::Stay => {}
                Next::Rotate => self.delivery.queue.rotate_left(1),
                Next::Dequeue => self.dequeue(),
                Next::Stop => break,
                Next::Decode(job) => return Some(job),
                Next::Fail(error) => {
                    self.bad_batch(error, now);
                    break;
                }
            }
        }
        let starved = haul.runs.is_empty();
        if starved && haul.tracked && !self.delivery.queue.is_empty() {
            self.ledgers.inbox.watch();
        }
        let earlier = self.delivery.starved_since;
        self.wake.fetchers |= starved && earlier.is_none() && self.prefetch.wants_room;
        self.delivery.starved_since = starved.then(|| earlier.unwrap_or(now));
        None
    }

    /// How long the application has been waiting for records.
    pub(crate) fn starved_for(&self, now: Instant) -> Duration {
        self.delivery.starved_since.map_or(Duration::ZERO, |since| now - since)
    }

    #[inline]
    fn take_from_front(&mut self, haul: &mut Haul, now: Instant) -> Next {
        let Some(name) = self.delivery.queue.front() else { return Next::Stop };
        let Some(partition) = self.partitions.get_mut(name).filter(|p| p.is_deliverable()) else {
            return Next::Dequeue;
        };
        let Some(progress) = &mut partition.progress else { return Next::Dequeue };
        // Coming round to a partition again would split its records in two.
        if partition.delivery == self.delivery.count
            && haul.runs.last().is_some_and(|run| run.block.partition != *name)
        {
            return Next::Stop;
        }

        let mut room = haul.room;
        if haul.tracked {
            room = room.min(self.ledgers.room(progress.lease, progress.position()));
            if room == 0 && (!partition.buffer.is_empty() || partition.held_since.is_some()) {
                if partition.held_since.is_none() {
                    partition.held_since = Some(now);
                    self.prefetch.parked.insert(name.clone());
                    self.layout_changed();
                }
                haul.passed += 1;
                return if self.ledgers.is_full() { Next::Stop } else { Next::Rotate };
            }
        }

        let decoded = match partition.buffer.front() {
            Front::Block(decoded) => decoded,
            Front::Empty => return Next::Dequeue,
            Front::Failed(error) if haul.runs.is_empty() => return Next::Fail(error),
            Front::Failed(_) => return Next::Stop,
            Front::Undecoded => {
                return partition
                    .buffer
                    .check_out(name, partition.epoch)
                    .map_or(Next::Stop, Next::Decode);
            }
            Front::Busy => {
                haul.passed += 1;
                return Next::Rotate;
            }
        };
        haul.passed = 0;
        let range = next_records(decoded, progress, room);
        decoded.next = range.end;
        if !range.is_empty() {
            if haul.tracked {
                // A record that stays unfinished then keeps one block alive, and not a response.
                decoded.unshare(&self.prefetch.decoded);
            }
            let run = Run { block: Arc::clone(&decoded.block), range };
            if haul.tracked {
                self.wake.control |= progress.lease.is_none();
                haul.leases.push(self.ledgers.register(&mut progress.lease, &run, now));
            } else {
                progress.hand_out(self.delivery.round);
            }
            haul.room -= run.range.len();
            self.counters.records += run.range.len() as u64;
            haul.runs.push(run);
            partition.delivery = self.delivery.count;
            partition.held_since = partition.held_since.map(|_| now);
        }

        let block = &decoded.block.records;
        if decoded.next < block.len() {
            let last = decoded.next.checked_sub(1).and_then(|index| block.get(index));
            progress.advance(last.map_or(0, |record| record.offset() + 1), block.leader_epoch());
            return Next::Stay;
        }
        progress.advance(block.next_offset(), block.leader_epoch());
        let segment_ended = partition.buffer.pop_block();
        self.wake.decoders |= self.settings.decode_tasks > 0;
        if segment_ended {
            self.wake.fetchers |= std::mem::take(&mut self.prefetch.wants_room);
        }
        match partition.buffer.is_empty() {
            true => Next::Dequeue,
            // Workers get a block from each partition in turn, so that all of them are kept busy.
            false if segment_ended || haul.tracked => Next::Rotate,
            false => Next::Stay,
        }
    }

    fn dequeue(&mut self) {
        let Some(name) = self.delivery.queue.pop_front() else { return };
        let Some(partition) = self.partitions.get_mut(&name) else { return };
        partition.queued = false;
        if partition.held_since.take().is_some() {
            self.layout_changed();
        }
    }

    pub(super) fn enqueue(&mut self, name: &TopicPartition) {
        let Some(partition) = self.partitions.get_mut(name).filter(|p| !p.buffer.is_empty()) else {
            return;
        };
        if !std::mem::replace(&mut partition.queued, true) {
            self.delivery.queue.push_back(name.clone());
        }
        self.data_arrived();
    }

    pub(super) fn data_arrived(&mut self) {
        self.delivery.starved_since = None;
        self.wake.poll = true;
        self.wake.decoders |= self.settings.decode_tasks > 0;
    }

    /// The damage may have happened on the way, so the batch is fetched again each interval.
    fn bad_batch(&mut self, error: BatchError, now: Instant) {
        let Some(name) = self.delivery.queue.front().cloned() else { return };
        let error = Error::BadBatch {
            partition: name.clone(),
            offset: error.offset(),
            resume_offset: error.resume_offset(),
            kind: error.kind(),
            cause: match error.kind() {
                BatchErrorKind::TooLarge => {
                    Cause::new(format!("{error} (`batch.decompressed.max.bytes`)"))
                }
                _ => Cause::new(error),
            },
        };
        self.restart(&name, None);
        self.halt(&name, error, now);
    }

    /// Work for a task that decodes ahead of `poll`.
    pub(crate) fn next_job(&mut self) -> Option<Job> {
        if !self.may_decode_ahead() {
            return None;
        }
        self.delivery.queue.iter().take(LOOKAHEAD).find_map(|name| {
            let partition = self.partitions.get_mut(name);
            let partition = partition.filter(|p| p.is_deliverable() && p.held_since.is_none())?;
            partition.buffer.check_out(name, partition.epoch)
        })
    }

    pub(crate) fn decoded_ahead(&mut self, job: Job) {
        self.check_in(job);
        self.data_arrived();
    }

    #[inline]
    pub(crate) fn check_in(&mut self, job: Job) {
        if let Some(partition) = self.partitions.get_mut(&job.partition)
            && partition.epoch == job.epoch
        {
            partition.buffer.check_in(job, &self.prefetch.decoded);
        }
    }

    /// Applies the acks that have come in.
    #[inline]
    pub(crate) fn settle_acks(&mut self, now: Instant) {
        if !self.ledgers.is_empty() {
            self.read_inbox(now);
        }
    }

    /// Applies acks before up to `limit` records are taken, if that may change the outcome.
    #[inline]
    pub(crate) fn settle_for_haul(&mut self, limit: usize, now: Instant) {
        if limit > 1
            || self.delivery.count.is_multiple_of(SETTLE_EVERY)
            || !self.ledgers.has_room_for_all()
            || self.ledgers.inbox.take_dropped()
        {
            self.settle_acks(now);
        }
    }

    fn read_inbox(&mut self, now: Instant) {
        for (partition, offset) in self.ledgers.settle() {
            let source = Source::Work(partition.clone());
            self.raise(source, Failure::Persistent(Error::AckDropped { partition, offset }), now);
        }
    }

    pub(super) fn watch_acks_for_drain(&mut self) {
        self.delivery.drain_waits = true;
        self.ledgers.inbox.watch();
    }

    /// An ack has come that somebody was waiting for.
    pub(crate) fn acks_arrived(&mut self, now: Instant) {
        // Even with no ledger left, since a void ack that stays unread rings at every watch.
        self.read_inbox(now);
        self.wake.poll = true;
        self.wake.control |= std::mem::take(&mut self.delivery.drain_waits);
    }

    pub(crate) fn revocations(&self) -> u64 {
        self.delivery.revocations
    }

    pub(super) fn check_stalled_work(&mut self, now: Instant) -> Option<Instant> {
        if self.ledgers.is_empty() {
            return None;
        }
        if self.delivery.next_stall_check.is_none_or(|at| now >= at) {
            let limit = self.settings.fault_report_interval;
            self.delivery.next_stall_check = Some(now + STALL_CHECK.min(limit));
            self.settle_acks(now);
            // Work on a partition that is going may be dropped, and its drain has a bound already.
            let blockers: Vec<_> = self
                .ledgers
                .iter_mut()
                .map(|(name, ledger)| (name, ledger.blocker(now).filter(|_| !ledger.is_revoked())))
                .collect();
            for (partition, blocker) in blockers {
                let source = Source::Work(partition.clone());
                match blocker {
                    Some((offset, age)) if age >= limit => {
                        let error = Error::Stalled { partition, offset, age };
                        self.raise(source, Failure::Persistent(error), now);
                    }
                    Some(_) => {}
                    None => self.faults.withdraw(&source),
                }
            }
        }
        self.delivery.next_stall_check
    }
}

/// The indexes of up to `room` records to hand out next. The range is empty, and starts further
/// on, where an earlier owner has finished the next records.
#[inline]
fn next_records(decoded: &Decoded, progress: &Progress, room: usize) -> std::ops::Range<usize> {
    let (block, start) = (&decoded.block.records, decoded.next);
    let end = block.len().min(start.saturating_add(room));
    let first = block.get(start).map(|record| record.offset());
    let Some((first, finished)) = first.and_then(|o| Some((o, progress.next_inherited(o)?))) else {
        return start..end;
    };
    let below =
        |offset, end| start + block.range(start..end).take_while(|r| r.offset() < offset).count();
    if finished.contains(&first) {
        let next = below(finished.end, block.len());
        next..next
    } else {
        start..below(finished.start, end)
    }
}
