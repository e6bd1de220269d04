//! Handing buffered records to the application, one partition after another.

use std::{ops::Range, sync::Arc, time::Duration};

use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    buffer::{DecodeJob, Decoded, Front},
    lease::Lease,
    loan::{Lender, Lent, Loan},
    partition::{End, Partition},
    progress::Progress,
    table::PartitionTable,
};
use crate::{
    api::Run,
    error::{Error, Faults},
};

/// How many partitions ahead of `poll` a decoding task looks for work.
const LOOKAHEAD: usize = 64;

/// What one call asks for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PollLimits {
    pub(crate) records: usize,
    /// The records are done when they are acked, and not at the next poll.
    pub(crate) tracked: bool,
    pub(crate) ends: Ends,
}

/// What a call makes of a partition that reaches its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ends {
    #[default]
    Ignored,
    /// It returns an error for each, as `enable.partition.eof` asks.
    Errors,
    /// It leaves them in the batch, and returns even if there are no records.
    Kept,
    /// It returns without records once all partitions have reached theirs.
    Awaited,
}

/// What one call takes.
#[derive(Debug, Default)]
pub(crate) struct PollBatch {
    pub(crate) runs: Vec<Run>,
    /// One for each run, if the records are tracked.
    pub(crate) leases: Vec<Arc<Lease>>,
    /// Partitions that are at the end of their logs after these runs, and the offset of that end.
    /// Each comes with the lease of its acks, so that a seek voids it.
    pub(crate) ends: Vec<(Arc<Lease>, i64)>,
    /// What the call may still take.
    left: PollLimits,
    /// Partitions in a row that had to be passed over.
    passed: usize,
    /// Known once this call has tried to make room for decoding.
    may_decode: Option<bool>,
}

/// What to do with the partition at the front of the queue.
#[expect(clippy::large_enum_variant, reason = "it is only returned, and a box would allocate")]
enum Next {
    Stay,
    Rotate,
    Dequeue,
    Stop,
    Decode(DecodeJob),
    /// Memory is full, and decoding would take more.
    MakeRoom,
    Fail(Box<Error>),
}

#[derive(Debug, Default)]
pub(crate) struct Delivery {
    /// Counts calls that may return records.
    polls: u64,
    records: u64,
    /// When the application was last in a poll, or until when it will be if it waits there.
    polled_until: Option<Instant>,
    /// The partition that last kept a read to the end going, which spares looking at the others.
    last_unended: Option<TopicPartition>,
    /// Since when calls have found nothing to hand out, if nothing has arrived since.
    starved_since: Option<Instant>,
    /// A fetch waits for memory, which handing out records frees.
    fetch_waits: bool,
    /// The fetched size of all that has been handed out.
    consumed_bytes: u64,
    /// The memory that was prefetched when a poll last found nothing, and so was not moving.
    stationary_bytes: usize,
    /// At this much prefetched memory, blocks that are decoded already are handed out first.
    memory_bound: Option<usize>,
    /// When a poll that had no memory to decode in could free some.
    retry_at: Option<Instant>,
    lender: Lender,
}

impl Delivery {
    pub(crate) fn records(&self) -> u64 {
        self.records
    }

    #[inline]
    pub(crate) fn polled_until(&mut self, time: Instant) {
        self.polled_until = Some(time);
    }

    pub(crate) fn since_poll(&self, now: Instant) -> Option<Duration> {
        self.polled_until.map(|time| now.saturating_duration_since(time))
    }

    /// Whether every partition has been read to its stop, or else to the end of its log.
    pub(crate) fn all_have_ended(&mut self, table: &PartitionTable) -> bool {
        let known = self.last_unended.as_ref().and_then(|name| table.get(name));
        if known.is_none_or(Partition::has_ended) {
            let unended = table.iter().find(|(_, partition)| !partition.has_ended());
            self.last_unended = unended.map(|(name, _)| name.clone());
        }
        self.last_unended.is_none()
    }

    pub(crate) fn consumed_bytes(&self) -> u64 {
        self.consumed_bytes
    }

    /// The prefetched memory that the application is working through.
    pub(crate) fn moving_bytes(&self, table: &PartitionTable) -> usize {
        table.prefetched_bytes().saturating_sub(self.stationary_bytes)
    }

    pub(crate) fn set_memory_bound(&mut self, bytes: usize) {
        self.memory_bound = Some(bytes);
    }

    /// When a poll that found nothing should look again, even if it is not woken.
    pub(crate) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// How long the application has been waiting for records, if it is.
    pub(crate) fn starved_for(&self, now: Instant) -> Option<Duration> {
        self.starved_since.map(|since| now - since)
    }

    /// As [`starved_for`](Self::starved_for), but zero if most partitions have records and wait for acks.
    pub(crate) fn waited_for_data(&self, table: &PartitionTable, now: Instant) -> Duration {
        let lacks_data = 2 * table.books.queue.len() <= table.len();
        self.starved_for(now).filter(|_| lacks_data).unwrap_or_default()
    }

    pub(crate) fn data_arrived(&mut self) {
        self.starved_since = None;
    }

    /// Arranges for fetch tasks to be woken when memory is freed, or the application has to wait.
    pub(crate) fn watch_for_room(&mut self) {
        self.fetch_waits = true;
    }

    #[inline]
    pub(crate) fn begin(&mut self, batch: &mut PollBatch, limits: PollLimits) {
        (batch.left, batch.passed, batch.may_decode) = (limits, 0, None);
        self.retry_at = None;
        self.polls += 1;
    }

    /// Moves records into `batch`, and the positions past them. If it returns a job, the caller runs
    /// that without the lock, checks it in, and calls this again.
    pub(crate) fn fill(
        &mut self,
        batch: &mut PollBatch,
        table: &mut PartitionTable,
        faults: &mut Faults,
        now: Instant,
    ) -> Option<DecodeJob> {
        while batch.left.records > 0 && batch.passed < table.books.queue.len() {
            match self.take_from_front(batch, table, now) {
                Next::Stay => {}
                Next::Rotate => table.books.queue.rotate_left(1),
                Next::Dequeue => dequeue(batch, table, faults),
                Next::Stop => break,
                Next::Decode(job) => return Some(job),
                Next::MakeRoom => batch.may_decode = Some(self.make_room(table, faults, now)),
                Next::Fail(error) => {
                    halt_at_bad_batch(*error, table, faults, now);
                    break;
                }
            }
        }
        let starved = batch.runs.is_empty();
        if starved && batch.left.tracked && !table.books.queue.is_empty() {
            table.books.ledgers.watch_for_poll();
        }
        if starved {
            self.stationary_bytes = table.prefetched_bytes();
        }
        let earlier = self.starved_since;
        table.books.wake.fetchers |= starved && earlier.is_none() && self.fetch_waits;
        self.starved_since = starved.then(|| earlier.unwrap_or(now));
        None
    }

    /// Lends the records that follow those of `batch` in their block. The block's last record is left
    /// out, as is any case in which handing one out does more than move the position.
    pub(crate) fn lend(
        &mut self,
        batch: &PollBatch,
        table: &mut PartitionTable,
        now: Instant,
    ) -> Option<Loan> {
        let PartitionTable { partitions, books, .. } = table;
        let (count, last) = (partitions.len(), batch.runs.last()?);
        let partition = partitions.get_mut(books.queue.front()?).filter(|it| it.stop.is_none())?;
        let progress = partition.position.progress_mut()?;
        let Front::Block(decoded) = partition.buffer.front() else { return None };
        let room = match batch.left.tracked {
            true => books.ledgers.room(progress.lease(), progress.position(), count),
            false => usize::MAX,
        };
        let but_last = decoded.block.records.len().saturating_sub(decoded.next + 1);
        let range = next_records(decoded, progress, room.min(but_last));
        (Arc::ptr_eq(&decoded.block, &last.block) && !range.is_empty()).then(|| {
            let run = Run { block: Arc::clone(&last.block), range };
            self.lender.lend(run, batch.leases.last().cloned(), now)
        })
    }

    /// Hands out what was taken of a loan. Nothing has changed since that was made.
    #[inline]
    pub(crate) fn call_in_loan(&mut self, table: &mut PartitionTable) {
        let Some(Lent { records, tracked, at }) = self.lender.call_in() else { return };
        let (mut batch, before) = (PollBatch::default(), self.records);
        // Taking a record declares those before it done, so only the last is not.
        for records in [records - 1, 1].into_iter().filter(|records| *records > 0) {
            table.mark_all_done();
            self.begin(&mut batch, PollLimits { records, tracked, ends: Ends::Ignored });
            self.take_from_front(&mut batch, table, at);
        }
        debug_assert_eq!(self.records - before, records as u64, "a loan was not covered");
    }

    /// Returns whether another block may be decoded. Compressed data can grow many times over, so at
    /// the bound that waits until the blocks that are decoded already are gone.
    #[cold]
    fn make_room(&mut self, table: &mut PartitionTable, faults: &mut Faults, now: Instant) -> bool {
        let bound = self.memory_bound.unwrap_or(usize::MAX);
        self.retry_at = table.make_room(bound.saturating_sub(1), bound, faults, now);
        table.prefetched_bytes() < bound
            || !table.partitions.values().any(|partition| partition.buffer.has_front_block())
    }

    #[inline]
    fn take_from_front(
        &mut self,
        batch: &mut PollBatch,
        table: &mut PartitionTable,
        now: Instant,
    ) -> Next {
        let PartitionTable { partitions, books, round, .. } = table;
        let count = partitions.len();
        let Some(name) = books.queue.front() else { return Next::Stop };
        let Some(partition) =
            partitions.get_mut(name).filter(|it| it.is_deliverable() && !it.is_at_stop())
        else {
            return Next::Dequeue;
        };
        // Coming round to a partition again would split its records in two.
        if partition.last_poll == self.polls
            && batch.runs.last().is_some_and(|run| run.block.partition != *name)
        {
            return Next::Stop;
        }
        let route = &partition.route;
        let Some(progress) = partition.position.progress_mut() else { return Next::Dequeue };

        let (mut room, tracked) = (batch.left.records, batch.left.tracked);
        if tracked {
            room = room.min(books.ledgers.room(progress.lease(), progress.position(), count));
            if room == 0 && (!partition.buffer.is_empty() || partition.blocked_since.is_some()) {
                if partition.blocked_since.is_none() {
                    partition.blocked_since = Some(now);
                    books.need_changed(&name.clone(), partition);
                }
                batch.passed += 1;
                return if books.ledgers.is_full() { Next::Stop } else { Next::Rotate };
            }
            partition.buffer.unshare_front(&books.memory);
        }

        let decoded = match partition.buffer.front() {
            Front::Block(decoded) => decoded,
            Front::Empty => return Next::Dequeue,
            Front::Failed(error) if batch.runs.is_empty() => return Next::Fail(error),
            Front::Failed(_) => return Next::Stop,
            Front::Undecoded => {
                match batch.may_decode {
                    _ if self.memory_bound.is_none_or(|bound| books.memory.bytes() < bound) => {}
                    None => return Next::MakeRoom,
                    Some(true) => batch.may_decode = None,
                    Some(false) => {
                        batch.passed += 1;
                        return Next::Rotate;
                    }
                }
                let job = partition.buffer.check_out(name, partition.version);
                return job.map_or(Next::Stop, Next::Decode);
            }
            Front::Busy => {
                batch.passed += 1;
                return Next::Rotate;
            }
        };
        batch.passed = 0;
        let mut range = next_records(decoded, progress, room);
        let stop = partition.stop.unwrap_or(i64::MAX);
        if decoded.block.records.next_offset() > stop {
            let records = decoded.block.records.range(range.clone());
            range.end = range.start + records.take_while(|record| record.offset() < stop).count();
        }
        decoded.next = range.end;
        if !range.is_empty() {
            let run = Run { block: Arc::clone(&decoded.block), range };
            if tracked {
                let topic_id = || route.topic().unwrap_or_default().id;
                let lease = progress.lease_or(|| books.ledgers.open(name, topic_id()));
                batch.leases.extend(books.ledgers.register(lease, &run, now));
            } else {
                progress.hand_out(*round);
            }
            batch.left.records -= run.range.len();
            self.records += run.range.len() as u64;
            batch.runs.push(run);
            partition.last_poll = self.polls;
            partition.blocked_since = partition.blocked_since.map(|_| now);
        }

        let block = &decoded.block.records;
        if decoded.next < block.len() {
            let last = decoded.next.checked_sub(1).and_then(|index| block.get(index));
            let is_at_stop = block.get(decoded.next).is_some_and(|record| record.offset() >= stop);
            let position =
                if is_at_stop { stop } else { last.map_or(0, |record| record.offset() + 1) };
            progress.advance(position, block.leader_epoch());
            return Next::Stay;
        }
        progress.advance(block.next_offset().min(stop), block.leader_epoch());
        let consumed = partition.buffer.pop_block();
        let segment_ended = consumed > 0;
        (books.wake.decoders, batch.may_decode) = (true, None);
        if segment_ended {
            self.consumed_bytes += consumed as u64;
            self.fetch_waits = false;
            books.need_changed(&name.clone(), partition);
        }
        match partition.buffer.is_empty() {
            true => Next::Dequeue,
            // Workers get a block from each partition in turn, so that all of them are kept busy.
            false if segment_ended || tracked => Next::Rotate,
            false => Next::Stay,
        }
    }
}

impl PartitionTable {
    /// Work for a task that decodes ahead of `poll`.
    pub(crate) fn next_decode_job(&mut self) -> Option<DecodeJob> {
        self.books.queue.iter().take(LOOKAHEAD).find_map(|name| {
            let partition = self.partitions.get_mut(name);
            let partition =
                partition.filter(|it| it.is_deliverable() && it.blocked_since.is_none())?;
            partition.buffer.check_out(name, partition.version)
        })
    }

    /// Takes back a job that has run, unless its partition has dropped its buffer meanwhile.
    #[inline]
    pub(crate) fn check_in(&mut self, job: DecodeJob) {
        if let Some(partition) = self.partitions.get_mut(&job.partition)
            && partition.version == job.version
        {
            let name = job.partition.clone();
            // A segment of markers alone ends here, without a block to hand out.
            if partition.buffer.check_in(job, &self.books.memory) > 0 {
                self.books.need_changed(&name, partition);
            }
        }
    }

    /// Takes back a job that a decoding task has run, and tells `poll` of its records.
    pub(crate) fn check_in_ahead(&mut self, job: DecodeJob) {
        self.check_in(job);
        self.books.wake.poll = true;
        self.books.wake.decoders = true;
    }
}

/// Takes the front partition out of the queue, which is where its end of log is noticed.
fn dequeue(batch: &mut PollBatch, table: &mut PartitionTable, faults: &mut Faults) {
    let Some(name) = table.books.queue.pop_front() else { return };
    let entry = table.entry(&name, faults).filter(|it| it.is_at_stop() && it.is_deliverable());
    if let Some(mut entry) = entry {
        entry.drop_prefetch();
        if entry.books.reports_ends && entry.end == End::NotReached {
            entry.partition.end = End::Fetched;
        }
    }
    let Some(partition) = table.partitions.get_mut(&name) else { return };
    partition.queued = false;
    if partition.blocked_since.take().is_some() {
        table.books.need_changed(&name, partition);
    }
    if partition.end == End::Fetched && partition.is_deliverable() {
        (partition.end, partition.has_caught_up) = (End::Reported(partition.fetch_offset), true);
        let (topic_id, ledgers) = (partition.topic_id(), &mut table.books.ledgers);
        let progress = partition.position.progress_mut();
        let id = progress.map(|progress| progress.lease_or(|| ledgers.open(&name, topic_id)));
        let lease = ledgers.get(id).map(|ledger| Arc::clone(ledger.lease()));
        batch.ends.extend(lease.map(|lease| (lease, partition.fetch_offset)));
    }
}

/// The damage may have happened on the way, so the batch is fetched again each interval.
fn halt_at_bad_batch(error: Error, table: &mut PartitionTable, faults: &mut Faults, now: Instant) {
    let Some(name) = table.books.queue.front().cloned() else { return };
    let Some(mut entry) = table.entry(&name, faults) else { return };
    entry.retry();
    entry.halt(error, now);
}

/// The indexes of up to `room` records to hand out next. The range is empty, and starts further
/// on, where an earlier owner has finished the next records.
#[inline]
fn next_records(decoded: &Decoded, progress: &Progress, room: usize) -> Range<usize> {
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
