//! How far one partition has been read, and how much of that is done.

use std::{collections::VecDeque, ops::Range};

use ottla_protocol::TopicId;

use super::{lease::LeaseId, ledger::Ledger};
use crate::commit::Finished;

/// Older changes of leader are forgotten, and an offset before them is committed without an epoch.
const EPOCHS_KEPT: usize = 16;

/// A round ends whenever the application declares all untracked records done, as each `poll` does.
/// Partitions compare round numbers, so ending one does not visit them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Round(u64);

impl Round {
    pub(super) fn end(&mut self) {
        self.0 += 1;
    }
}

/// A seek replaces this whole.
#[derive(Debug)]
pub(crate) struct Progress {
    /// Where reading began.
    origin: i64,
    /// Where reading has come to. Records that the log no longer has move only the position.
    read_until: i64,
    /// The offset of the next record to hand out.
    position: i64,
    /// The leader epoch of the record before each offset, for offsets from the given one up.
    epochs: VecDeque<(i64, Option<i32>)>,
    /// Where the untracked records of a round start.
    undone: Option<(Round, i64)>,
    lease: Option<LeaseId>,
    /// What an earlier owner finished, which is not handed out again.
    inherited: Option<Finished>,
    /// The offset that an error has told the application to seek to. It belongs to the position, so
    /// it outlives retries and changes of leader, and ends when the position moves.
    advised_seek: Option<i64>,
    /// The consumer chose the position itself, and the next owner would choose another.
    unsaved: bool,
}

impl Progress {
    pub(crate) fn new(position: i64, leader_epoch: Option<i32>) -> Self {
        let epochs = VecDeque::from([(position, leader_epoch)]);
        let (undone, lease, inherited, advised_seek, unsaved) = Default::default();
        Self {
            origin: position,
            read_until: position,
            position,
            epochs,
            undone,
            lease,
            inherited,
            advised_seek,
            unsaved,
        }
    }

    /// Passes over the records that an earlier owner has finished.
    pub(crate) fn inheriting(self, finished: Option<Finished>) -> Self {
        Self { inherited: finished, ..self }
    }

    pub(crate) fn inherited(&self) -> Option<&Finished> {
        self.inherited.as_ref()
    }

    pub(super) fn forget_inherited(&mut self) {
        self.inherited = None;
    }

    /// The offsets that have been read here, and lie below `commit_point`.
    pub(super) fn finished_work(&self, commit_point: i64) -> Range<i64> {
        self.origin..commit_point.min(self.read_until)
    }

    /// What is declared done from now on, beyond `commit_point`, is too late to count as finished.
    pub(super) fn end_work(&mut self, commit_point: i64) {
        self.read_until = self.read_until.min(commit_point);
    }

    pub(crate) fn advised_seek(&self) -> Option<i64> {
        self.advised_seek
    }

    pub(super) fn halt(&mut self, advised_seek: Option<i64>) {
        self.advised_seek = advised_seek;
    }

    pub(super) fn is_unsaved(&self) -> bool {
        self.unsaved
    }

    pub(super) fn set_unsaved(&mut self, unsaved: bool) {
        self.unsaved = unsaved;
    }

    /// Whether tracked records were handed out.
    pub(crate) fn is_tracked(&self) -> bool {
        self.lease.is_some()
    }

    #[inline]
    pub(super) fn lease(&self) -> Option<LeaseId> {
        self.lease
    }

    #[inline]
    pub(super) fn lease_or(&mut self, open: impl FnOnce() -> LeaseId) -> LeaseId {
        *self.lease.get_or_insert_with(open)
    }

    #[inline]
    pub(crate) fn position(&self) -> i64 {
        self.position
    }

    /// The leader epoch of the record before `offset`, if it was read here.
    pub(crate) fn epoch_before(&self, offset: i64) -> Option<i32> {
        let (_, epoch) = self.epochs.iter().rev().find(|(from, _)| *from <= offset)?;
        epoch.filter(|_| offset <= self.position)
    }

    /// Where the records of epochs after `epoch` begin, as far as they were read here.
    pub(crate) fn end_of_epoch(&self, epoch: i32) -> i64 {
        let later =
            self.epochs.iter().enumerate().rev().take_while(|(_, (_, of))| *of > Some(epoch));
        // The first entry is where reading started, so the record before it was not read.
        later.last().map_or(self.position, |(index, (from, _))| from - i64::from(index > 0))
    }

    /// Moves past records, or past hidden data, that a leader of `epoch` wrote.
    #[inline]
    pub(super) fn advance(&mut self, position: i64, epoch: Option<i32>) {
        if position <= self.position {
            return;
        }
        if self.epochs.back().is_none_or(|(_, last)| *last != epoch) {
            if self.epochs.len() == EPOCHS_KEPT {
                self.epochs.pop_front();
            }
            self.epochs.push_back((self.position + 1, epoch));
        }
        (self.position, self.read_until, self.advised_seek) = (position, position, None);
    }

    /// Moves past records that the log no longer has.
    pub(super) fn skip_to(&mut self, position: i64) {
        let read_until = self.read_until;
        self.advance(position, None);
        self.read_until = read_until;
    }

    /// Reads on from `position`, as where a truncated log diverges. Untracked records stay undone.
    pub(super) fn rewind(&mut self, position: i64, epoch: Option<i32>) {
        *self = Self { undone: self.undone, ..Self::new(position, epoch) };
    }

    /// Notes that untracked records are about to be handed out, from the position on.
    #[inline]
    pub(super) fn hand_out(&mut self, round: Round) {
        if self.undone.is_none_or(|(of, _)| of != round) {
            self.undone = Some((round, self.position));
        }
    }

    pub(super) fn mark_done(&mut self) {
        self.undone = None;
    }

    /// Where the untracked records start that were handed out in `round`, and are not done.
    pub(super) fn undone_from(&self, round: Round) -> Option<i64> {
        self.undone.filter(|(of, _)| *of == round).map(|(_, from)| from)
    }

    /// The lowest offset that is not done, or else the position.
    pub(super) fn commit_point(&self, round: Round, ledger: Option<&Ledger>) -> i64 {
        let undone = self.undone_from(round);
        let unfinished = ledger.and_then(Ledger::first_unfinished);
        undone.into_iter().chain(unfinished).fold(self.position, i64::min)
    }

    /// The first inherited range that reaches past `offset`.
    #[inline]
    pub(super) fn next_inherited(&self, offset: i64) -> Option<&Range<i64>> {
        let ranges = &self.inherited.as_ref()?.ranges;
        ranges.get(ranges.partition_point(|range| range.end <= offset))
    }

    /// What is finished above `commit_point`, here or by an earlier owner. `None` if nothing is, or
    /// if a later owner would have no means to check it against the log.
    pub(super) fn finished_beyond(
        &self,
        commit_point: i64,
        ledger: Option<&Ledger>,
        topic_id: TopicId,
    ) -> Option<Finished> {
        let acked = ledger.into_iter().flat_map(Ledger::finished_ranges).take(Finished::MAX_RANGES);
        let inherited = self.inherited.iter().flat_map(|finished| finished.ranges.iter().cloned());
        let mut ranges: Vec<_> = (acked.chain(inherited))
            .map(|range| range.start.max(commit_point)..range.end)
            .filter(|range| !range.is_empty())
            .collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });

        let end = ranges.last()?.end;
        let (topic_id, leader_epoch) = match &self.inherited {
            // It may not have been checked yet, so it keeps the name of the log that it came from.
            Some(theirs) if theirs.end() >= end => (theirs.topic_id, theirs.leader_epoch),
            _ => (topic_id, self.epoch_before(end)?),
        };
        (!topic_id.is_zero()).then_some(Finished { topic_id, leader_epoch, ranges })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untracked_records_hold_the_commit_until_their_round_ends() {
        let (mut progress, mut round) = (Progress::new(10, None), Round::default());
        progress.hand_out(round);
        progress.advance(15, Some(0));
        assert_eq!(progress.commit_point(round, None), 10);
        round.end();
        assert_eq!(progress.commit_point(round, None), 15);
    }

    #[test]
    fn each_offset_is_committed_with_the_epoch_of_the_record_before_it() {
        let mut progress = Progress::new(10, Some(1));
        progress.advance(15, Some(1));
        progress.advance(20, Some(3));
        let epochs = [10, 15, 16, 20, 21].map(|offset| progress.epoch_before(offset));
        assert_eq!(epochs, [Some(1), Some(1), Some(3), Some(3), None]);
        assert_eq!([progress.end_of_epoch(1), progress.end_of_epoch(3)], [15, 20]);
    }

    #[test]
    fn an_advised_seek_lasts_until_the_position_moves() {
        let mut progress = Progress::new(10, None);
        progress.halt(Some(12));
        progress.advance(10, None);
        assert_eq!(progress.advised_seek(), Some(12));
        progress.advance(11, None);
        assert_eq!(progress.advised_seek(), None);
    }
}
