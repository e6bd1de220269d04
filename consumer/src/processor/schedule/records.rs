//! Single records that wait to start: in order within a lane, and partitions in turn.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BinaryHeap, HashMap, VecDeque, binary_heap::PeekMut, hash_map::Entry},
    hash::{BuildHasher, BuildHasherDefault, Hasher, RandomState},
    sync::Arc,
    time::Duration,
};

use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{Queue, Work};
use crate::{
    Ack, OwnedRecord,
    api::TrackedRun,
    partitions::{Lease, Lineage},
    processor::{Attempt, Order},
};

/// How long a record that finished too late for its ack is remembered.
const MEMORY: Duration = Duration::from_secs(3600);

/// Names records that run one after another, by a keyed hash, so that no key is copied. Should two
/// collide, their records only take turns.
///
/// It leaves the ownership out, so a record that is delivered again waits for a handler that still
/// runs from before. For that reason a record without an order has a lane too, of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Lane(u64);

type LaneMap<T> = HashMap<Lane, T, BuildHasherDefault<AlreadyHashed>>;

#[derive(Default)]
struct AlreadyHashed(u64);

impl Hasher for AlreadyHashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, byte| hash.rotate_left(8) ^ u64::from(*byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Gives records their lanes.
pub(crate) struct Lanes {
    order: Order,
    hasher: RandomState,
}

impl Lanes {
    pub(crate) fn new(order: Order) -> Self {
        Self { order, hasher: RandomState::new() }
    }

    pub(crate) fn assign(&self, mut run: TrackedRun) -> Vec<QueuedRecord> {
        let partition = self.hasher.hash_one(run.lease().partition());
        let mut records = Vec::with_capacity(run.run().range.len());
        while let Some((record, ack)) = run.pop() {
            let lane = Lane(match (self.order, record.key()) {
                (Order::ByPartition, _) => partition,
                (Order::ByKey, Some(key)) => self.hasher.hash_one((partition, key)),
                _ => self.hasher.hash_one((partition, record.offset())),
            });
            records.push(QueuedRecord { record, ack, lane, backlog: 0, rank: 0 });
        }
        records
    }
}

#[derive(Debug)]
pub(crate) struct QueuedRecord {
    record: OwnedRecord,
    ack: Ack,
    lane: Lane,
    /// The index of its partition's backlog, and its place in the order of delivery. The queue sets
    /// both.
    backlog: usize,
    rank: u64,
}

/// Tells whether two deliveries are of the same record, with no reason to handle it twice.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Identity {
    partition: TopicPartition,
    lineage: Lineage,
    offset: i64,
    leader_epoch: i32,
}

impl Identity {
    fn of(record: &OwnedRecord, lease: &Lease) -> Option<Self> {
        Some(Self {
            partition: lease.partition().clone(),
            lineage: lease.lineage(),
            offset: record.offset(),
            leader_epoch: record.leader_epoch()?,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Receipt {
    lane: Lane,
    backlog: usize,
    /// The record, if its ack may have come too late to count.
    late: Option<Box<Identity>>,
}

impl Work for QueuedRecord {
    type Input = OwnedRecord;
    type Receipt = Receipt;

    fn input(&self) -> OwnedRecord {
        self.record.clone()
    }

    fn attempt(&self, number: u32) -> Attempt {
        Attempt::on_record(number, Arc::clone(self.ack.lease()))
    }

    fn heads(&self) -> impl Iterator<Item = (&Arc<Lease>, i64)> {
        [(self.ack.lease(), self.ack.offset())].into_iter()
    }

    fn only_record(&self) -> Option<OwnedRecord> {
        Some(self.input())
    }

    fn split_off_partitions(&mut self) -> Option<Self> {
        None
    }

    fn split_off_records(&mut self) -> Option<Self> {
        None
    }

    fn finish(self) -> Receipt {
        let Self { record, ack, lane, backlog, .. } = self;
        let late =
            ack.is_revoked().then(|| Identity::of(&record, ack.lease())).flatten().map(Box::new);
        ack.done();
        Receipt { lane, backlog, late }
    }
}

/// The greatest record is the one that was delivered first.
impl Ord for QueuedRecord {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for QueuedRecord {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for QueuedRecord {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for QueuedRecord {}

/// The records of one partition that are first in their lanes.
#[derive(Debug, Default)]
struct Backlog {
    /// Records whose lane was free when they came, which are therefore in order.
    fresh: VecDeque<QueuedRecord>,
    /// Records that have waited for their lane.
    released: BinaryHeap<QueuedRecord>,
    /// The partition's records that have not ended, wherever they are.
    unfinished: usize,
    last_turn: u64,
    paused: bool,
}

impl Backlog {
    fn len(&self) -> usize {
        self.fresh.len() + self.released.len()
    }

    fn peek(&self) -> Option<&QueuedRecord> {
        self.released.peek().max(self.fresh.front())
    }

    /// The earliest record, which keeps what is finished close to the commit point.
    fn pop(&mut self) -> Option<QueuedRecord> {
        if self.released.peek() > self.fresh.front() {
            self.released.pop()
        } else {
            self.fresh.pop_front()
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct RecordQueue {
    backlogs: Vec<Backlog>,
    indexes: HashMap<TopicPartition, usize>,
    vacant: Vec<usize>,
    /// The last turn and index of each backlog that is neither empty nor paused. The partition that
    /// has gone longest without a start is next, so one that was idle does not queue behind busy ones.
    turns: BinaryHeap<Reverse<(u64, usize)>>,
    /// The records in those backlogs.
    ready: usize,
    /// A lane is here while its first record is in a backlog or out, with the records behind that.
    /// Most have none, and the box keeps the table small enough to stay in cache.
    #[expect(clippy::box_collection)]
    lanes: LaneMap<Option<Box<VecDeque<QueuedRecord>>>>,
    /// Each lane's last record, if that finished after its revoke. Whatever comes next in the lane
    /// removes it: were an earlier record run again, this one would have to follow it.
    finished_late: LaneMap<(Identity, Instant)>,
    unfinished: usize,
    /// Rises with each record and each turn.
    counter: u64,
}

impl RecordQueue {
    fn index_of(&mut self, partition: &TopicPartition) -> usize {
        *self.indexes.entry(partition.clone()).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.backlogs.push(Backlog::default());
                self.backlogs.len() - 1
            })
        })
    }

    /// Counts a record that is about to join the backlog.
    fn admit(&mut self, index: usize) -> &mut Backlog {
        let backlog = &mut self.backlogs[index];
        if !backlog.paused {
            self.ready += 1;
            if backlog.len() == 0 {
                self.turns.push(Reverse((backlog.last_turn, index)));
            }
        }
        backlog
    }

    /// The first record of a lane is over, so the one behind it can start.
    fn end(&mut self, lane: Lane, backlog: usize) {
        self.unfinished -= 1;
        self.backlogs[backlog].unfinished -= 1;
        if let Entry::Occupied(mut busy) = self.lanes.entry(lane) {
            match busy.get_mut().as_mut().and_then(|waiting| waiting.pop_front()) {
                Some(next) => self.admit(next.backlog).released.push(next),
                None => drop(busy.remove()),
            }
        }
    }

    fn take_turn(&mut self) -> Option<QueuedRecord> {
        loop {
            let mut turn = self.turns.peek_mut()?;
            let Reverse((_, index)) = *turn;
            let backlog = &mut self.backlogs[index];
            if backlog.peek().is_some_and(|next| next.is_paused() && !next.is_revoked()) {
                PeekMut::pop(turn);
                backlog.paused = true;
                self.ready -= backlog.len();
                continue;
            }
            let record = backlog.pop();
            self.ready -= 1;
            self.counter += 1;
            backlog.last_turn = self.counter;
            match backlog.len() {
                0 => drop(PeekMut::pop(turn)),
                _ => *turn = Reverse((backlog.last_turn, index)),
            }
            return record;
        }
    }

    fn has_run_already(&mut self, next: &QueuedRecord) -> bool {
        let earlier = self.finished_late.remove(&next.lane).map(|(identity, _)| identity);
        earlier.is_some() && earlier == Identity::of(&next.record, next.ack.lease())
    }
}

impl Queue for RecordQueue {
    /// Records of one partition.
    type Item = Vec<QueuedRecord>;
    type Work = QueuedRecord;

    fn push(&mut self, records: Vec<QueuedRecord>, _: Instant) {
        let Some(first) = records.first().filter(|first| !first.is_revoked()) else { return };
        let index = self.index_of(first.ack.topic_partition());
        self.unfinished += records.len();
        self.backlogs[index].unfinished += records.len();
        for mut record in records {
            self.counter += 1;
            (record.backlog, record.rank) = (index, self.counter);
            match self.lanes.entry(record.lane) {
                Entry::Occupied(busy) => busy.into_mut().get_or_insert_default().push_back(record),
                Entry::Vacant(free) => {
                    free.insert(None);
                    self.admit(index).fresh.push_back(record);
                }
            }
        }
    }

    fn pop(&mut self, now: Instant) -> Option<QueuedRecord> {
        loop {
            let next = self.take_turn()?;
            match self.drop_revoked(next) {
                Some(next) if self.has_run_already(&next) => self.finished(next.finish(), now),
                Some(next) => return Some(next),
                None => {}
            }
        }
    }

    fn finished(&mut self, receipt: Receipt, now: Instant) {
        if let Some(identity) = receipt.late {
            self.finished_late.retain(|_, (_, at)| now - *at < MEMORY);
            self.finished_late.insert(receipt.lane, (*identity, now));
        }
        self.end(receipt.lane, receipt.backlog);
    }

    fn drop_revoked(&mut self, record: QueuedRecord) -> Option<QueuedRecord> {
        if !record.is_revoked() {
            return Some(record);
        }
        self.end(record.lane, record.backlog);
        None
    }

    fn leases_changed(&mut self, _: bool) {
        for waiting in self.lanes.values_mut().flatten() {
            waiting.retain(|record| {
                let revoked = record.is_revoked();
                self.backlogs[record.backlog].unfinished -= usize::from(revoked);
                self.unfinished -= usize::from(revoked);
                !revoked
            });
        }
        let mut ended = Vec::new();
        let mut keep = |record: &QueuedRecord| {
            let revoked = record.is_revoked();
            ended.extend(revoked.then_some((record.lane, record.backlog)));
            !revoked
        };
        self.turns.clear();
        self.ready = 0;
        for (index, backlog) in self.backlogs.iter_mut().enumerate() {
            backlog.fresh.retain(&mut keep);
            backlog.released.retain(&mut keep);
            // Its next turn finds out whether it is still paused.
            backlog.paused = false;
            self.ready += backlog.len();
            self.turns.extend((backlog.len() > 0).then_some(Reverse((backlog.last_turn, index))));
        }
        ended.into_iter().for_each(|(lane, backlog)| self.end(lane, backlog));

        self.vacant.clear();
        self.indexes.retain(|_, index| self.backlogs[*index].unfinished > 0);
        for (index, backlog) in self.backlogs.iter_mut().enumerate() {
            if backlog.unfinished == 0 {
                *backlog = Backlog::default();
                self.vacant.push(index);
            }
        }
    }

    fn ready(&self, _: Instant) -> usize {
        self.ready
    }

    fn next_due(&self) -> Option<Instant> {
        None
    }

    fn parallelism(&self) -> usize {
        self.unfinished
    }
}
