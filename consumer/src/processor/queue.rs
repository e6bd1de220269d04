//! Decides which record runs next. Nothing here awaits or reads a clock.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BinaryHeap, HashMap, VecDeque, hash_map::Entry},
};

use tokio::time::Instant;

use crate::{Ack, OwnedRecord};

/// Names records that run one after another, by a keyed hash, so that no key is copied. Should two
/// collide, their records only take turns.
///
/// It leaves the ownership out, so a record that is delivered again waits for a handler that still
/// runs from before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lane(pub(super) u64);

#[derive(Debug)]
pub(super) struct Job {
    pub(super) record: OwnedRecord,
    pub(super) ack: Ack,
    pub(super) lane: Option<Lane>,
    /// How many have been started.
    pub(super) attempts: u32,
    /// Its place in the order of delivery.
    rank: u64,
}

/// The greatest job is the one that was delivered first.
impl Ord for Job {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for Job {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Job {}

/// Every way in refuses a revoked job, so none is left after the [`purge`](Self::purge) that follows
/// its revocation.
#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Jobs that could start when they came, which are therefore in order.
    fresh: VecDeque<Job>,
    /// Jobs that have waited, and can start now.
    released: BinaryHeap<Job>,
    pausing: BTreeMap<(Instant, u64), Job>,
    /// A lane is here while its first job is ready, running or pausing, with the jobs behind that.
    lanes: HashMap<Lane, VecDeque<Job>>,
    next_rank: u64,
    /// Jobs that have not ended, running ones included.
    len: usize,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many jobs could start now.
    pub(super) fn ready(&self) -> usize {
        self.fresh.len() + self.released.len()
    }

    pub(super) fn push(&mut self, record: OwnedRecord, ack: Ack, lane: Option<Lane>) {
        if ack.is_revoked() {
            return;
        }
        let job = Job { record, ack, lane, attempts: 0, rank: self.next_rank };
        self.next_rank += 1;
        self.len += 1;
        match lane.map(|lane| self.lanes.entry(lane)) {
            Some(Entry::Occupied(busy)) => busy.into_mut().push_back(job),
            Some(Entry::Vacant(free)) => {
                free.insert(VecDeque::new());
                self.fresh.push_back(job);
            }
            None => self.fresh.push_back(job),
        }
    }

    /// The earliest job that can start, which keeps what is finished close to the commit point. It
    /// holds its lane until it is given to [`end`](Self::end).
    pub(super) fn pop(&mut self) -> Option<Job> {
        if self.released.peek() > self.fresh.front() {
            self.released.pop()
        } else {
            self.fresh.pop_front()
        }
    }

    /// A job of this lane is over, so the one behind it can start.
    pub(super) fn end(&mut self, lane: Option<Lane>) {
        self.len -= 1;
        if let Some(Entry::Occupied(mut busy)) = lane.map(|lane| self.lanes.entry(lane)) {
            match busy.get_mut().pop_front() {
                Some(next) => self.released.push(next),
                None => drop(busy.remove()),
            }
        }
    }

    /// Takes a job back, to start again at `until`.
    pub(super) fn pause(&mut self, job: Job, until: Instant) {
        if job.ack.is_revoked() {
            self.end(job.lane);
        } else {
            self.pausing.insert((until, job.rank), job);
        }
    }

    /// Ends the pauses that are over, and says when the next one is.
    pub(super) fn resume(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let first = self.pausing.first_entry()?;
            let (until, _) = *first.key();
            if now < until {
                return Some(until);
            }
            self.released.push(first.remove());
        }
    }

    /// Drops the revoked jobs that are not running.
    pub(super) fn purge(&mut self) {
        for waiting in self.lanes.values_mut() {
            self.len -= waiting.len();
            waiting.retain(|job| !job.ack.is_revoked());
            self.len += waiting.len();
        }
        let mut ended = Vec::new();
        let mut keep = |job: &Job| {
            let revoked = job.ack.is_revoked();
            ended.extend(revoked.then_some(job.lane));
            !revoked
        };
        self.fresh.retain(&mut keep);
        self.released.retain(&mut keep);
        self.pausing.retain(|_, job| keep(job));
        ended.into_iter().for_each(|lane| self.end(lane));
    }
}
