//! A part of an ownership in which the position only rises.

use std::{collections::BTreeSet, time::Duration};

use super::fates::{Fate, Fates};
use crate::consumers::{Member, Written};

/// Records are named by their index among the log's [`Fates`].
#[derive(Default)]
pub(super) struct Stretch {
    pub(super) member: Member,
    pub(super) by_hand: bool,
    /// The lowest offset that may be delivered next, once a record or a seek has shown it.
    pub(super) next: Option<i64>,
    /// Where the seek that began it went.
    pub(super) sought: Option<i64>,
    /// It may have found no commit, and has yet to show where it started instead.
    pub(super) by_reset: bool,
    /// It may have started from offset 0, whatever was committed.
    pub(super) may_restart: bool,
    /// Every offset that the coordinator has had since it began.
    pub(super) commits: BTreeSet<i64>,
    pub(super) has_delivered: bool,
    /// What is finished after the stretch has ended stays unfinished here.
    pub(super) unfinished: BTreeSet<usize>,
    pub(super) finished: BTreeSet<usize>,
    /// What was finished when the member began to close.
    pub(super) finished_at_closing: BTreeSet<usize>,
    pub(super) unsealed: Vec<usize>,
    /// Until when finished work is handed over, and whether beyond unfinished work too.
    pub(super) handover: Option<(Duration, bool)>,
    pub(super) ended: Option<Duration>,
}

impl Stretch {
    /// The lowest offset that it may have started from, if not by a seek.
    pub(super) fn lowest_start(&self) -> i64 {
        self.commits.first().copied().filter(|_| !self.may_restart).unwrap_or(0)
    }

    /// Whether it has been given a record, and has not finished it.
    pub(super) fn holds(&self, fate: &Fate, fates: &Fates) -> bool {
        self.unfinished.iter().any(|&index| fates[index].record.id == fate.record.id)
    }

    pub(super) fn finish(&mut self, index: usize, fates: &mut Fates, now: Duration) {
        if self.ended.is_none() {
            self.unfinished.remove(&index);
            self.finished.insert(index);
            self.unsealed.push(index);
            self.seal(fates, now);
        }
    }

    pub(super) fn hand_over(
        &mut self,
        grace: Duration,
        gaps: bool,
        fates: &mut Fates,
        now: Duration,
    ) {
        self.handover = Some((Duration::MAX, gaps));
        self.seal(fates, now);
        self.handover = Some((now + grace, gaps));
    }

    fn seal(&mut self, fates: &mut Fates, now: Duration) {
        let Some((_, gaps)) = self.handover.filter(|(until, _)| now < *until) else { return };
        let first_unfinished = self.unfinished.first();
        let covered = |index: &mut usize| gaps || first_unfinished.is_none_or(|f| *index < *f);
        for index in self.unsealed.extract_if(.., covered) {
            fates[index].sealed_by = Some(self.member);
        }
    }

    /// Whether it had finished all that it was given below `offset`, and had got that far.
    pub(super) fn justifies(
        &self,
        (offset, epoch): (i64, Option<i32>),
        fates: &Fates,
        truncated: bool,
        now: Duration,
    ) -> bool {
        let then = self.ended.unwrap_or(now);
        // A truncation voids acks, and what has left the log cannot be delivered again.
        // A commit that names an earlier epoch says nothing of what was written after the cut.
        let is_newer = |fate: &Fate| epoch.is_some_and(|epoch| epoch < fate.record.epoch);
        let void = |fate: &Fate| truncated && (fate.is_removed(then) || is_newer(fate));
        let unfinished = self.unfinished.iter().map(|&index| &fates[index]);
        let unread = self.next.unwrap_or(fates.waived())..offset;
        unfinished.take_while(|fate| fate.record.offset < offset).all(void)
            && fates.last(unread, epoch, |fate| fate.is_owed(then)).is_none()
    }

    /// A record that was finished before closing began, and at which even the best commit stops.
    /// One behind an unfinished record does not count, as no commit could pass it.
    pub(super) fn left_uncommitted(&self, fates: &Fates) -> Option<Written> {
        let stops_at = |offset: i64| {
            let mut rest = fates.indexes(offset..i64::MAX);
            let first = rest.find(|&index| fates[index].record.readable.is_some())?;
            let is_held = self.unfinished.first().is_some_and(|index| *index < first);
            (self.finished_at_closing.contains(&first) && !is_held).then(|| fates[first].record)
        };
        match self.commits.is_empty() {
            true => stops_at(0),
            false => self.commits.iter().map(|&at| stops_at(at)).collect::<Option<Vec<_>>>()?.pop(),
        }
    }
}
