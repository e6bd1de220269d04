//! The records of one log, and what the group has done with each.

use std::{
    ops::{Index, IndexMut, Range},
    time::Duration,
};

use crate::consumers::{Member, Written};

pub(super) struct Fate {
    pub(super) record: Written,
    pub(super) finished: Option<Duration>,
    /// Who promised that it would not be delivered again.
    pub(super) sealed_by: Option<Member>,
}

impl Fate {
    pub(super) fn is_removed(&self, now: Duration) -> bool {
        self.record.removed.is_some_and(|at| at <= now)
    }

    /// Whether a reader that passes its offset gets it.
    pub(super) fn is_there(&self, now: Duration) -> bool {
        self.record.readable.is_some() && !self.is_removed(now)
    }

    /// Whether the group still has to finish it.
    pub(super) fn is_owed(&self, now: Duration) -> bool {
        self.is_there(now) && self.finished.is_none_or(|at| now < at)
    }
}

pub(super) struct Fates {
    /// In order of offset.
    all: Vec<Fate>,
    /// No fate before this index is owed, which keeps long histories cheap.
    settled: usize,
    /// The application does without what lies below this offset, by a seek or by its reset policy.
    waived: i64,
}

impl Fates {
    pub(super) fn new(records: &[Written]) -> Self {
        let fate = |&record| Fate { record, finished: None, sealed_by: None };
        let mut all: Vec<_> = records.iter().map(fate).collect();
        all.sort_by_key(|fate| fate.record.offset);
        Self { all, settled: 0, waived: 0 }
    }

    pub(super) fn indexes(&self, offsets: Range<i64>) -> Range<usize> {
        let index = |offset| self.all.partition_point(|fate| fate.record.offset < offset);
        index(offsets.start)..index(offsets.end.max(offsets.start))
    }

    pub(super) fn within(&mut self, offsets: Range<i64>) -> &mut [Fate] {
        let indexes = self.indexes(offsets);
        &mut self.all[indexes]
    }

    pub(super) fn waived(&self) -> i64 {
        self.waived
    }

    pub(super) fn waive(&mut self, below: i64) {
        self.waived = self.waived.max(below);
    }

    /// The last record within `offsets` that passes `test`. One that a leader after `epoch` wrote
    /// there followed a truncation, which a reader in that epoch has yet to hear of.
    pub(super) fn last(
        &self,
        offsets: Range<i64>,
        epoch: Option<i32>,
        test: impl Fn(&Fate) -> bool,
    ) -> Option<Written> {
        let known = |fate: &&Fate| epoch.is_none_or(|epoch| fate.record.epoch <= epoch);
        let fates = self.all[self.indexes(offsets)].iter().rev();
        fates.filter(known).find(|fate| test(fate)).map(|fate| fate.record)
    }

    /// An offset below which nothing is owed.
    pub(super) fn settled(&mut self, now: Duration) -> i64 {
        self.settled += self.all[self.settled..].iter().take_while(|f| !f.is_owed(now)).count();
        self.all.get(self.settled).map_or(i64::MAX, |fate| fate.record.offset).max(self.waived)
    }
}

impl Index<usize> for Fates {
    type Output = Fate;

    fn index(&self, index: usize) -> &Fate {
        &self.all[index]
    }
}

impl IndexMut<usize> for Fates {
    fn index_mut(&mut self, index: usize) -> &mut Fate {
        &mut self.all[index]
    }
}
