//! How far one partition has been read, and how much of that is done.

use std::{collections::VecDeque, ops::Range};

use ottla_protocol::TopicId;

use super::ledger::Ledger;
use crate::{ack::LeaseId, finished::Finished};

/// Older changes of leader are forgotten, and an offset before them is committed without an epoch.
const EPOCHS_KEPT: usize = 16;

/// Counts the times that the application declared all untracked records done, so that declaring it
/// does not visit the partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Round(u64);

impl Round {
    pub(crate) fn end(&mut self) {
        self.0 += 1;
    }
}

/// A seek replaces this whole.
#[derive(Debug)]
pub(crate) struct Progress {
    /// The offset of the next record to hand out.
    position: i64,
    /// The leader epoch of the record before each offset, for offsets from the given one up.
    epochs: VecDeque<(i64, Option<i32>)>,
    /// Where the untracked records of a round start.
    undone: Option<(Round, i64)>,
    pub(crate) lease: Option<LeaseId>,
    /// What an earlier owner finished, which is not handed out again.
    pub(crate) inherited: Option<Finished>,
}

impl Progress {
    pub(crate) fn new(position: i64, leader_epoch: Option<i32>) -> Self {
        let epochs = VecDeque::from([(position, leader_epoch)]);
        Self { position, epochs, undone: None, lease: None, inherited: None }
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
    pub(crate) fn advance(&mut self, position: i64, epoch: Option<i32>) {
        if position <= self.position {
            return;
        }
        if self.epochs.back().is_none_or(|(_, last)| *last != epoch) {
            if self.epochs.len() == EPOCHS_KEPT {
                self.epochs.pop_front();
            }
            self.epochs.push_back((self.position + 1, epoch));
        }
        self.position = position;
    }

    /// Moves back to where a truncated log diverges. Untracked records below that stay undone.
    pub(crate) fn rewind(&mut self, position: i64, epoch: Option<i32>) {
        *self = Self { undone: self.undone, ..Self::new(position, epoch) };
    }

    /// Notes that untracked records are about to be handed out, from the position on.
    #[inline]
    pub(crate) fn hand_out(&mut self, round: Round) {
        if self.undone.is_none_or(|(of, _)| of != round) {
            self.undone = Some((round, self.position));
        }
    }

    pub(crate) fn mark_done(&mut self) {
        self.undone = None;
    }

    /// The lowest offset that is not done, or else the position.
    pub(crate) fn commit_point(&self, round: Round, ledger: Option<&Ledger>) -> i64 {
        let undone = self.undone.filter(|(of, _)| *of == round).map(|(_, from)| from);
        let unfinished = ledger.and_then(Ledger::first_unfinished);
        undone.into_iter().chain(unfinished).fold(self.position, i64::min)
    }

    /// The first inherited range that reaches past `offset`.
    #[inline]
    pub(crate) fn next_inherited(&self, offset: i64) -> Option<&Range<i64>> {
        let ranges = &self.inherited.as_ref()?.ranges;
        ranges.get(ranges.partition_point(|range| range.end <= offset))
    }

    /// What is finished above `commit_point`, here or by an earlier owner. `None` if nothing is, or
    /// if a later owner would have no means to check it against the log.
    pub(crate) fn finished_beyond(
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
