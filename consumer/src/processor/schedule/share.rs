//! Records of a share group that wait to start, in the order in which they came.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::time::Instant;

use super::{Queue, Work};
use crate::{OwnedRecord, ShareAck, ShareRecords, partitions::Lease, processor::Attempt};

/// Dropping it releases its record.
#[derive(Debug)]
pub(crate) struct ShareWork {
    record: OwnedRecord,
    ack: ShareAck,
    /// It only names the partition to the scheduler. The ack knows whether the record is still ours.
    lease: Arc<Lease>,
    is_draining: Arc<AtomicBool>,
}

impl Work for ShareWork {
    type Input = OwnedRecord;
    type Receipt = ();

    fn input(&self) -> OwnedRecord {
        self.record.clone()
    }

    fn attempt(&self, number: u32) -> Attempt {
        Attempt::on_share(number, Arc::clone(self.ack.acquisition()))
    }

    fn heads(&self) -> impl Iterator<Item = (&Arc<Lease>, i64)> {
        [(&self.lease, self.ack.offset())].into_iter()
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

    fn finish(self) {
        self.ack.accept();
    }

    fn skip(self) {
        self.ack.reject();
    }

    /// A record that fails during a shutdown is released, and not retried.
    fn is_revoked(&self) -> bool {
        self.ack.is_lost() || self.is_draining.load(Ordering::Relaxed)
    }
}

#[derive(Debug, Default)]
pub(crate) struct ShareQueue {
    waiting: VecDeque<ShareWork>,
    /// The records that have started and not ended.
    out: usize,
    is_draining: Arc<AtomicBool>,
}

impl ShareQueue {
    /// From here on, each record gets only its first attempt.
    pub(crate) fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

impl Queue for ShareQueue {
    type Item = ShareRecords;
    type Work = ShareWork;

    fn push(&mut self, records: ShareRecords, _: Instant) {
        for (record, ack) in records {
            let last = self.waiting.back().map(|last| &last.lease);
            let lease = last.filter(|it| it.partition() == record.topic_partition()).cloned();
            let lease = lease.unwrap_or_else(|| Lease::detached(record.topic_partition().clone()));
            let is_draining = Arc::clone(&self.is_draining);
            self.waiting.push_back(ShareWork { record, ack, lease, is_draining });
        }
    }

    fn pop(&mut self, _: Instant) -> Option<ShareWork> {
        let work = std::iter::from_fn(|| self.waiting.pop_front()).find(|it| !it.ack.is_lost());
        self.out += usize::from(work.is_some());
        work
    }

    fn finished(&mut self, (): (), _: Instant) {
        self.out -= 1;
    }

    fn drop_revoked(&mut self, work: ShareWork) -> Option<ShareWork> {
        let work = Some(work).filter(|work| !work.is_revoked());
        self.out -= usize::from(work.is_none());
        work
    }

    fn leases_changed(&mut self, may_flush: bool) {
        self.waiting.retain(|it| !if may_flush { it.ack.is_lost() } else { it.is_revoked() });
    }

    fn ready(&self, _: Instant) -> usize {
        self.waiting.len()
    }

    fn next_due(&self) -> Option<Instant> {
        None
    }

    fn parallelism(&self) -> usize {
        self.waiting.len() + self.out
    }
}
