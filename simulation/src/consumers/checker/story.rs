//! What the group does with one log: its deliveries and its commits.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use super::{
    fates::{Fate, Fates},
    start::{Reader, Start},
    stretch::Stretch,
};
use crate::{
    consumers::{Limits, Log, Member, Order, Topic, Written},
    verdict::{Breach, Verdict, Violation, broken},
};

/// The indexes of a stretch and of a fate.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    stretch: usize,
    fate: usize,
}

#[derive(Clone, Copy, Debug)]
struct Stored {
    offset: i64,
    /// Since when it has been that offset.
    since: Duration,
    last_written: Duration,
}

pub(super) struct Story {
    pub(super) topic: Topic,
    limits: Limits,
    fates: Fates,
    start: Start,
    end: i64,
    /// When the partition's earlier log was deleted.
    succeeded: Option<Duration>,
    /// Whether it has been truncated by now, and whether it ever is.
    truncated: bool,
    ever_truncated: bool,
    /// Something other than a seek may have moved the commit back, so finished work can come again.
    may_replay: bool,
    /// The earlier log's owner has stored the start of this one over another member's commit. KIP-848
    /// gives a recreated topic out at once, and its new owner does not hear of that.
    start_came_late: bool,
    stored: Option<Stored>,
    stretches: Vec<Stretch>,
    /// The index of each member's last stretch.
    latest: BTreeMap<Member, usize>,
}

impl Story {
    pub(super) fn new(log: &Log, limits: Limits) -> Self {
        Self {
            topic: log.topic,
            limits,
            fates: Fates::new(&log.records),
            start: Start::new(log, limits),
            end: log.end,
            succeeded: None,
            truncated: false,
            ever_truncated: log.is_truncated,
            may_replay: false,
            start_came_late: false,
            stored: None,
            stretches: Vec::new(),
            latest: BTreeMap::new(),
        }
    }

    /// The index of a record's fate.
    pub(super) fn find(&self, offset: i64, id: u64) -> Option<usize> {
        self.fates.indexes(offset..offset + 1).find(|&index| self.fates[index].record.id == id)
    }

    pub(super) fn create(&mut self, step: usize) {
        self.start.create(step);
    }

    /// Takes over the owners of a log that was deleted.
    pub(super) fn succeed(
        &mut self,
        earlier: &Self,
        owners: impl Iterator<Item = (Member, bool)>,
        now: Duration,
    ) {
        (self.succeeded, self.may_replay) = (Some(now), true);
        for (member, by_hand) in owners {
            self.assign(member, by_hand, now);
            // A consumer cannot tell which topic a seek was meant for until it has fetched there.
            let stretch = &earlier.stretches[earlier.latest[&member]];
            if let Some(offset) = stretch.sought.filter(|_| !stretch.has_delivered) {
                self.seek(member, offset, false, now);
            }
        }
    }

    pub(super) fn truncate(&mut self) {
        (self.truncated, self.may_replay) = (true, true);
        self.start.truncate();
    }

    /// Gives the time at which the offset was last written.
    pub(super) fn expire(&mut self) -> Option<Duration> {
        self.may_replay = true;
        for &index in self.latest.values() {
            let stretch = &mut self.stretches[index];
            if stretch.next.is_none() && !stretch.has_delivered {
                (stretch.by_reset, stretch.may_restart) = (true, true);
            }
        }
        self.stored.take().map(|stored| stored.last_written)
    }

    fn stretch(&mut self, member: Member) -> Option<&mut Stretch> {
        self.latest.get(&member).map(|&index| &mut self.stretches[index])
    }

    fn end_stretch(&mut self, member: Member, now: Duration) {
        if let Some(stretch) = self.stretch(member) {
            stretch.ended.get_or_insert(now);
        }
    }

    fn begin_stretch(&mut self, member: Member, now: Duration) -> &mut Stretch {
        self.end_stretch(member, now);
        let by_hand = self.stretch(member).is_some_and(|stretch| stretch.by_hand);
        let commits = self.stored.iter().map(|stored| stored.offset).collect();
        // A member that learns of a recreation late starts again, even if it has found a commit.
        let is_news = self.succeeded.is_some()
            && !self.stretches.iter().any(|it| it.member == member && it.has_delivered);
        let may_restart = is_news || self.stored.is_none();
        let index = self.stretches.len();
        self.latest.insert(member, index);
        self.stretches.push(Stretch {
            member,
            by_hand,
            commits,
            may_restart,
            ..Stretch::default()
        });
        &mut self.stretches[index]
    }

    pub(super) fn assign(&mut self, member: Member, by_hand: bool, now: Duration) {
        self.may_replay |= by_hand;
        let by_reset = self.stored.is_none();
        let stretch = self.begin_stretch(member, now);
        (stretch.by_hand, stretch.by_reset) = (by_hand, by_reset);
    }

    /// After a revoke, acks count for a while yet.
    pub(super) fn unassign(&mut self, member: Member, acks_count: bool, now: Duration) -> Verdict {
        if !acks_count {
            self.end_stretch(member, now);
        }
        self.start.settle(Some(member), now)
    }

    /// The commit of a handover that is under way may never be sent.
    pub(super) fn abandon(&mut self, member: Member, now: Duration) -> Verdict {
        for fate in self.fates.within(0..i64::MAX) {
            fate.sealed_by.take_if(|owner| *owner == member);
        }
        self.unassign(member, false, now)
    }

    /// A seek that is not `certain` may have been meant for an earlier log, or be undone as such.
    pub(super) fn seek(&mut self, member: Member, offset: i64, certain: bool, now: Duration) {
        self.start.forget();
        self.fates.waive(if certain { offset } else { self.start.lost_to(offset) });
        self.fates.within(offset..i64::MAX).iter_mut().for_each(|fate| fate.sealed_by = None);
        let stretch = self.begin_stretch(member, now);
        (stretch.sought, stretch.next) = (Some(offset), certain.then_some(offset));
        (stretch.by_reset, stretch.may_restart) = (!certain, true);
    }

    /// The application does without a damaged batch.
    pub(super) fn skip(&mut self, reader: Reader, offsets: Range<i64>, now: Duration) {
        for fate in self.fates.within(offsets.clone()) {
            fate.finished.get_or_insert(now);
        }
        // The position has no leader epoch now, so a truncation below it would go unnoticed.
        if self.ever_truncated {
            self.fates.waive(offsets.end);
        }
        let Some(stretch) = self.stretch(reader.member) else { return };
        stretch.next = stretch.next.map(|_| offsets.end);
        if std::mem::take(&mut stretch.by_reset) && self.start.may_be_late(reader) {
            self.fates.waive(offsets.start);
        }
    }

    /// `order` is a processor's.
    pub(super) fn deliver(
        &mut self,
        reader: Reader,
        fate: usize,
        order: Option<Order>,
        now: Duration,
    ) -> Result<Delivery, Violation> {
        let Fate { record, sealed_by, .. } = self.fates[fate];
        if record.readable.is_none_or(|from| now < from) {
            return broken(Breach::Aborted, "its transaction is not committed");
        }
        if !self.latest.contains_key(&reader.member) {
            return broken(Breach::Invented, "its topic had gone before the assignment");
        }
        self.check_start(reader, record.offset, now)?;
        self.check_order(reader.member, fate, now)?;
        if let Some(skipped) = self.skipped(reader.member, record, order, now) {
            return broken(Breach::Skipped, format!("{skipped:?} was due before it"));
        }
        if let Some(owner) = sealed_by.filter(|_| !self.may_replay) {
            return broken(Breach::Replayed, format!("member {owner} handed it over finished"));
        }

        let index = self.latest[&reader.member];
        let stretch = &mut self.stretches[index];
        if order.is_none() {
            stretch.next = Some(record.offset + 1);
        }
        stretch.has_delivered = true;
        stretch.unfinished.insert(fate);
        Ok(Delivery { stretch: index, fate })
    }

    /// The first record of a stretch shows where a reset has put it.
    fn check_start(&mut self, reader: Reader, offset: i64, now: Duration) -> Verdict {
        let stretch = &mut self.stretches[self.latest[&reader.member]];
        if !std::mem::take(&mut stretch.by_reset) {
            return Ok(());
        }
        if self.start.may_be_late(reader) {
            self.fates.waive(offset);
        }
        match stretch.commits.is_empty() && stretch.sought.is_none() && !stretch.by_hand {
            true => self.start.choose(reader, offset, now),
            false => Ok(()),
        }
    }

    fn check_order(&mut self, member: Member, fate: usize, now: Duration) -> Verdict {
        let stretch = &self.stretches[self.latest[&member]];
        let expected = stretch.next.unwrap_or_else(|| stretch.lowest_start());
        let is_below = self.fates[fate].record.offset < expected;
        match stretch.next {
            _ if !is_below && !stretch.finished.contains(&fate) => return Ok(()),
            // The position may have been past the cut by records that are never shown.
            _ if self.truncated => self.begin_stretch(member, now).may_restart = true,
            _ if !is_below => return broken(Breach::OutOfOrder, "the member has finished it"),
            Some(_) => return broken(Breach::OutOfOrder, format!("{expected} was next")),
            None => return broken(Breach::Replayed, format!("{expected} was committed")),
        }
        Ok(())
    }

    /// A record that the member had to deliver before `record`, or its handlers to finish.
    fn skipped(
        &mut self,
        member: Member,
        record: Written,
        order: Option<Order>,
        now: Duration,
    ) -> Option<Written> {
        let stretch = &self.stretches[self.latest[&member]];
        let from = stretch.next.unwrap_or_else(|| self.fates.settled(now));
        let is_due = |fate: &Fate| match order {
            // A seek brings back even what others have finished.
            None if stretch.sought.and(stretch.next).is_some() => fate.is_there(now),
            None | Some(Order::ByPartition | Order::Batched { follows: false }) => {
                fate.is_owed(now)
            }
            Some(Order::Batched { follows: true }) => {
                fate.is_owed(now) && !stretch.holds(fate, &self.fates)
            }
            Some(Order::ByKey) => fate.record.key == record.key && fate.is_owed(now),
            Some(Order::Unordered) => false,
        };
        self.fates.last(from..record.offset, Some(record.epoch), is_due)
    }

    /// Whoever has caught up has been given at least what the log held before the run.
    pub(super) fn catch_up(&mut self, member: Member, now: Duration) -> Verdict {
        let stretch = &self.stretches[self.latest[&member]];
        let unread =
            stretch.next.unwrap_or_else(|| self.fates.settled(now))..self.start.first_end();
        // After a truncation, a record that is written later can have one of those offsets.
        let is_due = |fate: &Fate| fate.is_owed(now) && fate.record.readable <= Some(now);
        match self.fates.last(unread, None, |fate| is_due(fate) && !stretch.by_reset) {
            Some(record) => broken(Breach::Skipped, format!("{record:?} is yet to come")),
            None => Ok(()),
        }
    }

    pub(super) fn finish(&mut self, Delivery { stretch, fate }: Delivery, now: Duration) {
        self.fates[fate].finished.get_or_insert(now);
        self.stretches[stretch].finish(fate, &mut self.fates, now);
    }

    pub(super) fn hand_over(&mut self, member: Member, grace: Duration, gaps: bool, now: Duration) {
        if let Some(&index) = self.latest.get(&member) {
            self.stretches[index].hand_over(grace, gaps, &mut self.fates, now);
        }
    }

    pub(super) fn commit(
        &mut self,
        reader: Option<Reader>,
        offset: i64,
        epoch: Option<i32>,
        now: Duration,
    ) -> Verdict {
        let in_flight = self.succeeded.zip(self.limits.stale_commit);
        if in_flight.is_some_and(|(deleted, limit)| now <= deleted + limit) {
            self.fates.waive(self.start.lost_to(offset));
        } else {
            self.check_commit(reader, offset, epoch, now)?;
        }
        self.start_came_late |=
            self.succeeded.is_some() && offset == 0 && self.stored.is_some_and(|it| it.offset > 0);
        let since = self.stored.filter(|it| it.offset == offset).map_or(now, |it| it.since);
        self.stored = Some(Stored { offset, since, last_written: now });
        for &index in self.latest.values() {
            self.stretches[index].commits.insert(offset);
        }
        self.start.settle(None, now)
    }

    pub(super) fn refuse_commit(&mut self) {
        self.start.forget();
    }

    /// A commit may be slow to arrive, so any of the member's stretches can account for it.
    fn check_commit(
        &mut self,
        reader: Option<Reader>,
        offset: i64,
        epoch: Option<i32>,
        now: Duration,
    ) -> Verdict {
        let member = reader.map(|reader| reader.member);
        let is_own = |stretch: &Stretch| Some(stretch.member) == member;
        if let Some(stretch) = self.stretches.iter_mut().find(|it| is_own(it) && it.by_reset)
            && reader.is_some_and(|reader| self.start.may_be_late(reader))
        {
            stretch.by_reset = false;
            self.fates.waive(offset);
        }
        // A member that is giving a partition up can still find, or have sought, a start in a new log.
        let is_leaving = self.succeeded.is_some() && !self.stretches.iter().any(is_own);
        if is_leaving
            && self.stored.is_none()
            && reader.is_some_and(|it| self.start.may_be_late(it))
        {
            self.fates.waive(offset);
            return Ok(());
        }
        let unsettled = self.fates.settled(now)..offset;
        if let Some(owed) = self.fates.last(unsettled, epoch, |fate| fate.is_owed(now)) {
            return broken(Breach::CommitPastUnfinished, format!("nobody has finished {owed:?}"));
        }
        let justifies =
            |it: &Stretch| it.justifies((offset, epoch), &self.fates, self.truncated, now);
        // Offset 0 passes no record, and a member stores that start even before its assign callback.
        let needs_reason = member.is_some() && offset > 0;
        if needs_reason && !self.stretches.iter().rev().any(|it| is_own(it) && justifies(it)) {
            return broken(Breach::CommitPastUnfinished, "the member has not finished that much");
        }
        Ok(())
    }

    pub(super) fn begin_closing(&mut self, member: Member) {
        if let Some(stretch) = self.stretch(member) {
            stretch.finished_at_closing.clone_from(&stretch.finished);
        }
    }

    /// The member's shutdown has returned `Ok`.
    pub(super) fn check_closed(&self, member: Member) -> Verdict {
        let stretch = self.latest.get(&member).filter(|_| !self.truncated);
        match stretch.and_then(|&index| self.stretches[index].left_uncommitted(&self.fates)) {
            Some(record) => broken(Breach::FalseOk, format!("no commit has passed {record:?}")),
            None => Ok(()),
        }
    }

    pub(super) fn check_end(&self, calm: Duration) -> Verdict {
        let (end, stored, deadline) = (self.end, self.stored, calm + self.limits.recovery);
        let is_committed = stored.is_some_and(|it| it.offset == end && it.since <= deadline);
        if end > 0 && !is_committed && !self.start_came_late {
            let detail = format!("{end} was due by {deadline:?}, and the commit is {stored:?}");
            return broken(Breach::Stalled, detail);
        }
        match self.fates.last(self.fates.waived()..i64::MAX, None, |fate| fate.is_owed(deadline)) {
            Some(lost) => broken(Breach::Skipped, format!("nobody has finished {lost:?}")),
            None => Ok(()),
        }
    }
}
