//! One topic: its partitions, and the records that wait to learn of them.

use std::{collections::VecDeque, sync::Arc};

use ottla_client::Failure;
use tokio::time::Instant;

use super::Slot;
use crate::{Error, Message, delivery::Promise, partitioner::Route};

/// A record whose partition is not known yet, or does not exist yet.
pub(super) struct Unplaced {
    pub(super) serial: u64,
    pub(super) message: Arc<Message<'static>>,
    pub(super) timestamp: i64,
    pub(super) route: Route,
    pub(super) promise: Promise,
    pub(super) charge: usize,
    pub(super) since: Instant,
}

pub(super) struct Topic {
    /// By number, every partition that the topic has ever had. Each keeps its sequence.
    pub(super) slots: Vec<Slot>,
    /// How many it has now, or 0 while that is not known.
    count: usize,
    /// Why it is not known, if a broker has said.
    pub(super) failure: Option<Failure<Error>>,
    /// The partition that records without one are filling.
    pub(super) sticky: usize,
    /// When it was last used. `None` once it is no longer kept in the metadata.
    pub(super) used_at: Option<Instant>,
    unplaced: VecDeque<Unplaced>,
    unplaced_bytes: usize,
    /// How many of those await the application's partitioner. No later record may pass them.
    undecided: usize,
}

impl Topic {
    pub(super) fn new(sticky: usize) -> Self {
        Self {
            slots: Vec::new(),
            count: 0,
            failure: None,
            sticky,
            used_at: None,
            unplaced: VecDeque::new(),
            unplaced_bytes: 0,
            undecided: 0,
        }
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn set_count(&mut self, count: usize) {
        self.count = count;
        self.sticky = self.sticky.checked_rem(count).unwrap_or(self.sticky);
    }

    /// The number of the partition that `route` leads to, if a record may go there now.
    #[inline]
    pub(super) fn resolve(&self, route: Route) -> Option<usize> {
        let number = match route {
            Route::Partition(number) => usize::try_from(number).ok()?,
            Route::Hash(hash) => hash.checked_rem(self.count as u32)? as usize,
            Route::Any => self.sticky,
            Route::Undecided => return None,
        };
        (number < self.count && self.undecided == 0).then_some(number)
    }

    pub(super) fn unplaced(&self) -> &VecDeque<Unplaced> {
        &self.unplaced
    }

    pub(super) fn unplaced_bytes(&self) -> usize {
        self.unplaced_bytes
    }

    pub(super) fn hold(&mut self, record: Unplaced) {
        self.unplaced_bytes += record.charge;
        self.undecided += usize::from(record.route == Route::Undecided);
        self.unplaced.push_back(record);
    }

    /// Whether the application's partitioner can now be asked about some records.
    pub(super) fn awaits_partitioner(&self) -> bool {
        self.undecided > 0 && self.count > 0
    }

    pub(super) fn decide(&mut self, serial: u64, route: Route) {
        if let Ok(index) = self.unplaced.binary_search_by_key(&serial, |record| record.serial) {
            self.unplaced[index].route = route;
            self.undecided -= 1;
        }
    }

    /// Removes the waiting records that `leaves` picks, in order.
    pub(super) fn take(&mut self, leaves: impl Fn(&Self, &Unplaced) -> bool) -> Vec<Unplaced> {
        let (mut taken, mut kept) = (Vec::new(), VecDeque::new());
        for record in std::mem::take(&mut self.unplaced) {
            if leaves(self, &record) { taken.push(record) } else { kept.push_back(record) }
        }
        self.unplaced = kept;
        for record in &taken {
            self.unplaced_bytes -= record.charge;
            self.undecided -= usize::from(record.route == Route::Undecided);
        }
        taken
    }
}
