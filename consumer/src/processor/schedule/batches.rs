//! Records that wait to be written together. A batch may span partitions, and a partition is in one
//! batch at a time. Everything here deals in runs of records, and never in single ones.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{AddAssign, SubAssign},
    sync::Arc,
    time::Duration,
};

use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{Queue, Work, retries::LONGEST_WAIT};
use crate::{OwnedRecord, Records, api::TrackedRun, partitions::Lease, processor::Attempt};

#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchLimits {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
    pub(crate) wait: Duration,
    /// Once the waiting records keep this much memory alive, the consumer may deliver no more.
    pub(crate) pinned_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Size {
    records: usize,
    bytes: usize,
    pinned_bytes: usize,
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.pinned_bytes += other.pinned_bytes;
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Self) {
        self.records -= other.records;
        self.bytes -= other.bytes;
        self.pinned_bytes -= other.pinned_bytes;
    }
}

#[derive(Debug)]
pub(crate) struct MeasuredRun {
    run: TrackedRun,
    size: Size,
}

impl MeasuredRun {
    pub(crate) fn new(run: TrackedRun) -> Self {
        let (block, records) = (&run.run().block.records, run.run().range.len());
        let bytes = run.run().views().map(|record| record.size()).sum();
        let pinned_bytes = block.pinned_bytes().div_ceil(block.len().max(1)) * records;
        Self { run, size: Size { records, bytes, pinned_bytes } }
    }

    /// Takes off the front what fits in a batch that holds `used`. An empty batch always has room
    /// for one record, however large.
    fn take_fitting(&mut self, used: Size, limits: &BatchLimits) -> Option<Self> {
        let records = limits.records.saturating_sub(used.records);
        let mut bytes = limits.bytes.saturating_sub(used.bytes);
        if self.size.records <= records && self.size.bytes <= bytes {
            let run = self.run.split_to(self.size.records);
            return Some(Self { run, size: std::mem::take(&mut self.size) });
        }
        let fitting = self.run.run().views().take(records).map_while(|record| {
            bytes = bytes.checked_sub(record.size())?;
            Some(())
        });
        let count = fitting.count().max(usize::from(used.records == 0));
        let front = (count > 0).then(|| Self::new(self.run.split_to(count)))?;
        self.size -= front.size;
        Some(front)
    }
}

/// Never empty. The runs of one partition are adjacent, in order, and share their lease.
#[derive(Debug)]
pub(crate) struct Batch(Vec<TrackedRun>);

impl Batch {
    fn partitions(&self) -> impl Iterator<Item = &[TrackedRun]> {
        self.0.chunk_by(|a, b| a.lease().id() == b.lease().id())
    }

    fn len(&self) -> usize {
        self.0.iter().map(|run| run.run().range.len()).sum()
    }

    fn leases(&self) -> impl Iterator<Item = Arc<Lease>> {
        self.heads().map(|(lease, _)| Arc::clone(lease))
    }
}

impl Work for Batch {
    type Input = Records;
    type Receipt = Vec<Arc<Lease>>;

    fn input(&self) -> Records {
        Records::new(self.0.iter().map(|run| run.run().clone()).collect())
    }

    fn attempt(&self, number: u32) -> Attempt {
        Attempt::on_batch(number, self.leases().collect())
    }

    fn heads(&self) -> impl Iterator<Item = (&Arc<Lease>, i64)> {
        let firsts = self.partitions().filter_map(<[_]>::first);
        firsts.filter_map(|first| Some((first.lease(), first.run().offsets()?.start)))
    }

    fn only_record(&self) -> Option<OwnedRecord> {
        self.0.first().filter(|_| self.len() == 1).map(|only| only.run().clone().into_first())
    }

    fn split_off_partitions(&mut self) -> Option<Self> {
        let kept = self.partitions().count() / 2;
        let runs = self.partitions().take(kept).map(<[_]>::len).sum();
        (kept > 0).then(|| Self(self.0.split_off(runs)))
    }

    fn split_off_records(&mut self) -> Option<Self> {
        let mut wanted = Some(self.len() / 2).filter(|half| *half > 0)?;
        let mut later = std::mem::take(&mut self.0);
        later.retain_mut(|run| {
            let count = wanted.min(run.run().range.len());
            self.0.extend((count > 0).then(|| run.split_to(count)));
            wanted -= count;
            !run.run().range.is_empty()
        });
        Some(Self(later))
    }

    fn finish(self) -> Vec<Arc<Lease>> {
        let leases = self.leases().collect();
        self.0.into_iter().for_each(TrackedRun::done);
        leases
    }
}

/// One partition's waiting runs, each with the time that it came. They share their lease.
#[derive(Debug, Default)]
struct Backlog {
    runs: VecDeque<(MeasuredRun, Instant)>,
    size: Size,
    /// A batch that is out has records of this partition.
    busy: bool,
    /// It is among the [`Candidates`].
    listed: bool,
}

impl Backlog {
    fn lease(&self) -> Option<&Arc<Lease>> {
        self.runs.front().map(|(first, _)| first.run.lease())
    }

    fn clear(&mut self) {
        self.runs.clear();
        self.size = Size::default();
    }

    /// Moves what fits into a batch that holds `used`.
    fn take(&mut self, used: &mut Size, limits: &BatchLimits) -> Vec<(MeasuredRun, Instant)> {
        let mut taken = Vec::new();
        while let Some((first, came)) = self.runs.front_mut()
            && let Some(front) = first.take_fitting(*used, limits)
        {
            *used += front.size;
            self.size -= front.size;
            taken.push((front, *came));
            if first.size.records == 0 {
                self.runs.pop_front();
            }
        }
        taken
    }
}

/// The partitions that the next batch can draw on: those with records that are in no batch.
#[derive(Debug, Default)]
struct Candidates {
    /// Revoked ones come first, and the others take turns.
    turns: VecDeque<TopicPartition>,
    by_age: BTreeSet<(Instant, TopicPartition)>,
    size: Size,
}

impl Candidates {
    fn offer(&mut self, backlog: &mut Backlog) {
        let Some((first, came)) = backlog.runs.front() else { return };
        let lease = first.run.lease();
        if backlog.busy || backlog.listed || (lease.is_paused() && !lease.is_revoked()) {
            return;
        }
        match lease.is_revoked() {
            true => self.turns.push_front(lease.partition().clone()),
            false => self.turns.push_back(lease.partition().clone()),
        }
        self.by_age.insert((*came, lease.partition().clone()));
        self.size += backlog.size;
        backlog.listed = true;
    }

    /// Forgets a backlog that has been taken out of `turns`.
    fn unlist(&mut self, partition: TopicPartition, backlog: &mut Backlog) {
        if let Some((_, came)) = backlog.runs.front() {
            self.by_age.remove(&(*came, partition));
        }
        self.size -= backlog.size;
        backlog.listed = false;
    }
}

#[derive(Debug)]
pub(crate) struct BatchQueue {
    limits: BatchLimits,
    backlogs: BTreeMap<TopicPartition, Backlog>,
    candidates: Candidates,
}

impl BatchQueue {
    pub(crate) fn new(limits: BatchLimits) -> Self {
        let limits = BatchLimits { wait: limits.wait.min(LONGEST_WAIT), ..limits };
        Self { limits, backlogs: BTreeMap::new(), candidates: Candidates::default() }
    }

    fn is_due(&self, now: Instant) -> bool {
        let Some(next) = self.candidates.turns.front() else { return false };
        let (size, limits) = (self.candidates.size, &self.limits);
        size.records >= limits.records
            || size.bytes >= limits.bytes
            || size.pinned_bytes >= limits.pinned_bytes
            || self.next_due().is_some_and(|at| now >= at)
            || self.backlogs.get(next).and_then(Backlog::lease).is_some_and(|it| it.is_revoked())
    }

    fn fill(&mut self) -> Option<Batch> {
        let (mut runs, mut used) = (Vec::new(), Size::default());
        while let Some(partition) = self.candidates.turns.pop_front() {
            let Some(backlog) = self.backlogs.get_mut(&partition) else { continue };
            self.candidates.unlist(partition, backlog);
            match backlog.lease() {
                Some(lease) if lease.is_expired() => backlog.clear(),
                Some(lease) if !lease.is_paused() => {
                    let taken = backlog.take(&mut used, &self.limits);
                    backlog.busy = !taken.is_empty();
                    runs.extend(taken.into_iter().map(|(measured, _)| measured.run));
                    if !backlog.runs.is_empty() {
                        self.candidates.offer(backlog);
                        break;
                    }
                }
                _ => {}
            }
            if used.records >= self.limits.records {
                break;
            }
        }
        (!runs.is_empty()).then_some(Batch(runs))
    }

    /// Lets a partition into batches again.
    fn release(&mut self, lease: &Lease, finished: bool) {
        let Some(backlog) = self.backlogs.get_mut(lease.partition()) else { return };
        backlog.busy = false;
        // Records must not be written without the ones before them.
        if !finished && backlog.lease().is_some_and(|waiting| waiting.id() == lease.id()) {
            backlog.clear();
        }
        self.candidates.offer(backlog);
    }
}

impl Queue for BatchQueue {
    type Item = MeasuredRun;
    type Work = Batch;

    fn push(&mut self, measured: MeasuredRun, now: Instant) {
        let lease = measured.run.lease();
        if lease.is_revoked() {
            return;
        }
        let backlog = self.backlogs.entry(lease.partition().clone()).or_default();
        if backlog.lease().is_some_and(|old| old.id() != lease.id()) {
            if backlog.listed {
                self.candidates.turns.retain(|partition| *partition != *lease.partition());
                self.candidates.unlist(lease.partition().clone(), backlog);
            }
            backlog.clear();
        }
        if backlog.listed {
            self.candidates.size += measured.size;
        }
        backlog.size += measured.size;
        backlog.runs.push_back((measured, now));
        self.candidates.offer(backlog);
    }

    fn pop(&mut self, now: Instant) -> Option<Batch> {
        self.is_due(now).then(|| self.fill())?
    }

    fn finished(&mut self, leases: Vec<Arc<Lease>>, _: Instant) {
        leases.iter().for_each(|lease| self.release(lease, true));
    }

    fn drop_revoked(&mut self, mut batch: Batch) -> Option<Batch> {
        let revoked: Vec<_> = batch.leases().filter(|lease| lease.is_revoked()).collect();
        for lease in revoked {
            batch.0.retain(|run| run.lease().id() != lease.id());
            self.release(&lease, false);
        }
        (!batch.0.is_empty()).then_some(batch)
    }

    /// Revoked partitions keep one batch between them, so that a backlog does not hold up the group.
    fn leases_changed(&mut self, may_flush: bool) {
        let turns = std::mem::take(&mut self.candidates).turns;
        let mut flush = Size::default();
        self.backlogs.retain(|_, backlog| {
            backlog.listed = false;
            if let Some(lease) = backlog.lease().filter(|lease| lease.is_revoked()) {
                let flushes = may_flush && !lease.is_expired() && !lease.is_paused();
                let kept = if flushes { backlog.take(&mut flush, &self.limits) } else { vec![] };
                backlog.clear();
                kept.iter().for_each(|(measured, _)| backlog.size += measured.size);
                backlog.runs.extend(kept);
            }
            backlog.busy || !backlog.runs.is_empty()
        });
        for partition in turns {
            if let Some(backlog) = self.backlogs.get_mut(&partition) {
                self.candidates.offer(backlog);
            }
        }
        self.backlogs.values_mut().for_each(|backlog| self.candidates.offer(backlog));
    }

    fn ready(&self, now: Instant) -> usize {
        let full = self.candidates.size.records / self.limits.records;
        if self.is_due(now) { full.clamp(1, self.candidates.turns.len()) } else { 0 }
    }

    fn next_due(&self) -> Option<Instant> {
        self.candidates.by_age.first().map(|(came, _)| *came + self.limits.wait)
    }

    fn parallelism(&self) -> usize {
        self.backlogs.len()
    }
}
