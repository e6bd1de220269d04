//! Acquired records on their way to the application.

use std::{collections::VecDeque, iter::FusedIterator, sync::Arc};

use super::{
    ShareAck,
    acquisition::{AckType, Acquisition},
};
use crate::{OwnedRecord, api::Run};

/// Consecutive records of one acquisition. Those that are left in it when it is dropped are released.
#[derive(Debug)]
pub(super) struct AcquiredRun {
    run: Run,
    acquisition: Arc<Acquisition>,
    /// The slot of the first record.
    slot: usize,
}

impl AcquiredRun {
    pub(super) fn new(run: Run, acquisition: Arc<Acquisition>) -> Self {
        Self { run, acquisition, slot: 0 }
    }

    fn len(&self) -> usize {
        self.run.range.len()
    }

    fn split_to(&mut self, count: usize) -> Self {
        let (run, acquisition) = (self.run.split_to(count), Arc::clone(&self.acquisition));
        let front = Self { run, acquisition, slot: self.slot };
        self.slot += front.len();
        front
    }
}

impl Drop for AcquiredRun {
    fn drop(&mut self) {
        if self.len() > 0 {
            self.acquisition.ack(self.slot..self.slot + self.len(), AckType::Release);
        }
    }
}

/// What one [`poll`](crate::ShareConsumer::poll) of a share group returns: at least one record, each
/// with its [`ShareAck`]. Records left in it when it is dropped are released.
#[must_use = "dropping these records releases them, which spends one of their deliveries"]
pub struct ShareRecords {
    runs: VecDeque<AcquiredRun>,
    len: usize,
}

impl std::fmt::Debug for ShareRecords {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ShareRecords").field("len", &self.len).finish_non_exhaustive()
    }
}

impl ShareRecords {
    pub(super) fn new() -> Self {
        Self { runs: VecDeque::new(), len: 0 }
    }

    pub(super) fn push(&mut self, run: AcquiredRun) {
        self.len += run.len();
        self.runs.push_back(run);
    }

    /// Takes up to `count` records off the front, and drops those whose locks are gone.
    pub(super) fn split_to(&mut self, count: usize) -> Self {
        let mut front = Self::new();
        while front.len < count
            && let Some(mut run) = self.runs.pop_front()
        {
            if run.acquisition.loss().is_some() {
                self.len -= run.len();
            } else if run.len() <= count - front.len {
                self.len -= run.len();
                front.push(run);
            } else {
                self.len -= count - front.len;
                front.push(run.split_to(count - front.len));
                self.runs.push_front(run);
            }
        }
        front
    }

    /// Releases the records of the topics that `keep` refuses.
    pub(super) fn retain_topics(&mut self, keep: impl Fn(&str) -> bool) {
        self.runs.retain(|run| keep(run.acquisition.partition().topic()));
        self.len = self.runs.iter().map(AcquiredRun::len).sum();
    }
}

impl Iterator for ShareRecords {
    type Item = (OwnedRecord, ShareAck);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let front = self.runs.front_mut()?;
            if let Some(record) = front.run.pop() {
                let ack = ShareAck::new(Arc::clone(&front.acquisition), front.slot);
                front.slot += 1;
                self.len -= 1;
                return Some((record, ack));
            }
            self.runs.pop_front();
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for ShareRecords {}
impl FusedIterator for ShareRecords {}
