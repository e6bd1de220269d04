//! Reads a [`History`] and finds the first broken promise. It knows nothing of how a consumer works.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    time::Duration,
};

use super::history::{Event, History, Log, Member, Partition, Written};

/// The ways to break the promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// A record that no log ever had at that place.
    Invented,
    /// A record of an aborted or open transaction.
    Aborted,
    /// A position went back without a seek or a truncation.
    OutOfOrder,
    /// A record that nobody had finished was passed over.
    Skipped,
    /// A record of a partition that the member did not own, or had paused.
    Unowned,
    /// Two members were given one partition's records side by side.
    TwoOwners,
    /// A stored offset lies above a record that is not finished.
    CommitPastUnfinished,
    /// A record below the commit, or one that was finished before a clean handover.
    Replayed,
    /// An assignment without exactly one revoked or lost notice.
    Notices,
    /// The group did not finish and commit everything in time.
    Stalled,
    /// Memory, a task or a connection was not given back.
    Leak,
    /// A call failed, and no fault of the run explains it.
    UnforeseenError,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which promise.
    pub breach: Breach,
    /// Where and when it was broken.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.breach, self.detail)
    }
}

type Verdict = Result<(), Violation>;

fn broken<T>(breach: Breach, detail: impl Into<String>) -> Result<T, Violation> {
    Err(Violation { breach, detail: detail.into() })
}

/// Finds the first broken promise.
pub fn check(history: &History) -> Verdict {
    let partitions = history.logs.iter().map(|(number, log)| (*number, Story::new(log))).collect();
    let mut checker = Checker { partitions, ..Checker::default() };
    for (now, event) in &history.events {
        checker.apply(event, *now).or_else(|Violation { breach, detail }| {
            broken(breach, format!("{detail}, at {now:?} in {event:?}"))
        })?;
    }
    let Some(calm) = checker.calm else { return broken(Breach::Stalled, "faults never stopped") };
    checker.partitions.iter().try_for_each(|(number, story)| {
        (story.check_owners(history.limits.overlap))
            .and_then(|()| story.check_end(calm + history.limits.recovery))
            .or_else(|Violation { breach, detail }| {
                broken(breach, format!("{detail}, in partition {number}"))
            })
    })
}

/// A written record, and what the group has done with it.
struct Fate {
    record: Written,
    finished: Option<Duration>,
    /// Who promised that it would not be delivered again.
    sealed_by: Option<Member>,
}

impl Fate {
    fn is_removed(&self, now: Duration) -> bool {
        self.record.removed.is_some_and(|at| at <= now)
    }

    /// Whether the group still has to finish it.
    fn is_owed(&self, now: Duration) -> bool {
        let finished = self.finished.is_some_and(|at| at <= now);
        self.record.readable.is_some() && !finished && !self.is_removed(now)
    }
}

/// From an assign callback to the notice that ends it.
struct Ownership {
    member: Member,
    began: Duration,
    last_delivery: Option<Duration>,
    paused: bool,
}

/// A part of an ownership in which the position only rises.
#[derive(Default)]
struct Stretch {
    member: Member,
    /// The lowest offset that may be delivered next, once a record or a seek has shown it.
    next: Option<i64>,
    /// The lowest commit that it may have started from.
    start: i64,
    /// Indexes of fates. What is finished after the stretch has ended stays unfinished here.
    unfinished: BTreeSet<usize>,
    unsealed: Vec<usize>,
    handover: Option<(Duration, bool)>,
    ended: Option<Duration>,
}

/// All that is known of one partition.
struct Story {
    /// In order of offset.
    fates: Vec<Fate>,
    end: i64,
    /// No fate before this index is owed, which keeps long histories cheap.
    settled: usize,
    /// The highest offset that was sought. The application does without what lies below it.
    waived: i64,
    truncated: bool,
    /// The stored offset, and since when it has been that.
    committed: Option<(i64, Duration)>,
    ownerships: Vec<Ownership>,
    stretches: Vec<Stretch>,
    /// Indexes of each present owner's ownership, and of each member's last stretch.
    owners: BTreeMap<Member, usize>,
    latest: BTreeMap<Member, usize>,
}

impl Story {
    fn new(log: &Log) -> Self {
        let fate = |&record| Fate { record, finished: None, sealed_by: None };
        let mut fates: Vec<_> = log.records.iter().map(fate).collect();
        fates.sort_by_key(|fate| fate.record.offset);
        Self {
            fates,
            end: log.end,
            settled: 0,
            waived: 0,
            truncated: false,
            committed: None,
            ownerships: Vec::new(),
            stretches: Vec::new(),
            owners: BTreeMap::new(),
            latest: BTreeMap::new(),
        }
    }

    fn index(&self, offset: i64) -> usize {
        self.fates.partition_point(|fate| fate.record.offset < offset)
    }

    /// A record within `offsets` that was owed `then`. One that a leader after `epoch` wrote there
    /// followed a truncation, which a reader in that epoch has yet to hear of.
    fn owed(&self, offsets: Range<i64>, epoch: Option<i32>, then: Duration) -> Option<Written> {
        let fates = self.fates.get(self.index(offsets.start)..self.index(offsets.end))?;
        let known = |fate: &&Fate| epoch.is_none_or(|epoch| fate.record.epoch <= epoch);
        fates.iter().rev().filter(known).find(|fate| fate.is_owed(then)).map(|fate| fate.record)
    }

    fn owed_below(&mut self, offset: i64, epoch: Option<i32>, now: Duration) -> Option<Written> {
        self.settled += self.fates[self.settled..].iter().take_while(|f| !f.is_owed(now)).count();
        let first = self.fates.get(self.settled)?.record.offset;
        self.owed(first.max(self.waived)..offset, epoch, now)
    }

    fn ownership(&mut self, member: Member) -> Result<&mut Ownership, Violation> {
        match self.owners.get(&member) {
            Some(&index) => Ok(&mut self.ownerships[index]),
            None => broken(Breach::Unowned, "the member does not own the partition"),
        }
    }

    fn end_stretch(&mut self, member: Member, now: Duration) {
        if let Some(&index) = self.latest.get(&member) {
            self.stretches[index].ended.get_or_insert(now);
        }
    }

    fn begin_stretch(&mut self, member: Member, next: Option<i64>, now: Duration) {
        self.end_stretch(member, now);
        let start = self.committed.map_or(0, |(offset, _)| offset);
        self.latest.insert(member, self.stretches.len());
        self.stretches.push(Stretch { member, next, start, ..Stretch::default() });
    }

    fn assign(&mut self, member: Member, now: Duration) -> Verdict {
        if self.owners.insert(member, self.ownerships.len()).is_some() {
            return broken(Breach::Notices, "the last assignment got no notice");
        }
        self.ownerships.push(Ownership { member, began: now, last_delivery: None, paused: false });
        self.begin_stretch(member, None, now);
        Ok(())
    }

    /// After a revoke, acks count for a while yet.
    fn unassign(&mut self, member: Member, acks_count: bool, now: Duration) -> Verdict {
        if self.owners.remove(&member).is_none() {
            return broken(Breach::Notices, "no assignment is owed this notice");
        }
        if !acks_count {
            self.end_stretch(member, now);
        }
        Ok(())
    }

    fn seek(&mut self, member: Member, offset: i64, now: Duration) -> Verdict {
        self.ownership(member)?;
        self.waived = self.waived.max(offset);
        let from = self.index(offset);
        self.fates[from..].iter_mut().for_each(|fate| fate.sealed_by = None);
        self.begin_stretch(member, Some(offset), now);
        Ok(())
    }

    /// Gives the indexes of the stretch and of the fate.
    fn deliver(
        &mut self,
        member: Member,
        offset: i64,
        id: u64,
        now: Duration,
    ) -> Result<(usize, usize), Violation> {
        let ownership = self.ownership(member)?;
        ownership.last_delivery = Some(now);
        if ownership.paused {
            return broken(Breach::Unowned, "the partition is paused");
        }
        let mut places = self.index(offset)..self.index(offset + 1);
        let Some(index) = places.find(|&index| self.fates[index].record.id == id) else {
            return broken(Breach::Invented, "no such record was written there");
        };
        let Fate { record, sealed_by, .. } = self.fates[index];
        if record.readable.is_none_or(|from| now < from) {
            return broken(Breach::Aborted, "its transaction is not committed");
        }

        let Stretch { next, start, .. } = self.stretches[self.latest[&member]];
        let expected = next.unwrap_or(start);
        if offset < expected {
            match next {
                // The position may have been past the cut by records that are never shown.
                _ if self.truncated => {}
                Some(_) => return broken(Breach::OutOfOrder, format!("{expected} was next")),
                None => return broken(Breach::Replayed, format!("{expected} was committed")),
            }
            self.begin_stretch(member, None, now);
        }
        let skipped = match next.filter(|next| *next <= offset) {
            Some(next) => self.owed(next..offset, Some(record.epoch), now),
            None => self.owed_below(offset, Some(record.epoch), now),
        };
        if let Some(skipped) = skipped {
            return broken(Breach::Skipped, format!("nobody has finished {skipped:?}"));
        }
        if let Some(owner) = sealed_by.filter(|_| !self.truncated) {
            return broken(Breach::Replayed, format!("member {owner} handed it over finished"));
        }

        let stretch = self.latest[&member];
        self.stretches[stretch].next = Some(offset + 1);
        self.stretches[stretch].unfinished.insert(index);
        Ok((stretch, index))
    }

    fn finish(&mut self, stretch: usize, index: usize, now: Duration) {
        self.fates[index].finished.get_or_insert(now);
        let own = &mut self.stretches[stretch];
        if own.ended.is_none() {
            own.unfinished.remove(&index);
            own.unsealed.push(index);
            self.seal(stretch, now);
        }
    }

    fn seal(&mut self, stretch: usize, now: Duration) {
        let Stretch { member, unfinished, unsealed, handover, .. } = &mut self.stretches[stretch];
        let Some((_, gaps)) = handover.filter(|(until, _)| now < *until) else { return };
        let covered = |index: &mut usize| gaps || unfinished.first().is_none_or(|f| *index < *f);
        for index in unsealed.extract_if(.., covered) {
            self.fates[index].sealed_by = Some(*member);
        }
    }

    fn hand_over(&mut self, member: Member, grace: Duration, gaps: bool, now: Duration) {
        let Some(&stretch) = self.latest.get(&member) else { return };
        self.stretches[stretch].handover = Some((Duration::MAX, gaps));
        self.seal(stretch, now);
        self.stretches[stretch].handover = Some((now + grace, gaps));
    }

    /// Whether a stretch had finished all that it was given below `offset`, and had got that far.
    fn justifies(&self, stretch: &Stretch, offset: i64, epoch: Option<i32>, now: Duration) -> bool {
        let then = stretch.ended.unwrap_or(now);
        // A truncation voids acks, and what has left the log cannot be delivered again.
        let void = |fate: &Fate| self.truncated && fate.is_removed(then);
        let unfinished = stretch.unfinished.iter().map(|&index| &self.fates[index]);
        unfinished.take_while(|fate| fate.record.offset < offset).all(void)
            && self.owed(stretch.next.unwrap_or(self.waived)..offset, epoch, then).is_none()
    }

    fn commit(
        &mut self,
        member: Option<Member>,
        offset: i64,
        epoch: Option<i32>,
        now: Duration,
    ) -> Verdict {
        if let Some(owed) = self.owed_below(offset, epoch, now) {
            return broken(Breach::CommitPastUnfinished, format!("nobody has finished {owed:?}"));
        }
        // A commit may be slow to arrive, so any of the member's stretches can account for it.
        let mut own = self.stretches.iter().rev().filter(|stretch| Some(stretch.member) == member);
        if member.is_some() && !own.any(|stretch| self.justifies(stretch, offset, epoch, now)) {
            return broken(Breach::CommitPastUnfinished, "the member has not finished that much");
        }
        if self.committed.is_none_or(|(stored, _)| stored != offset) {
            self.committed = Some((offset, now));
        }
        for &index in self.latest.values() {
            self.stretches[index].start = self.stretches[index].start.min(offset);
        }
        Ok(())
    }

    fn check_owners(&self, allowed: Duration) -> Verdict {
        for (index, later) in self.ownerships.iter().enumerate() {
            for earlier in &self.ownerships[..index] {
                let until = earlier.last_delivery.min(later.last_delivery);
                if let Some(until) = until.filter(|until| *until > later.began + allowed) {
                    let (one, other, from) = (earlier.member, later.member, later.began);
                    let detail = format!("members {one} and {other} from {from:?} to {until:?}");
                    return broken(Breach::TwoOwners, detail);
                }
            }
        }
        Ok(())
    }

    fn check_end(&self, deadline: Duration) -> Verdict {
        let done = self.committed.is_some_and(|(offset, at)| offset == self.end && at <= deadline);
        if !done && self.end > 0 {
            let (end, committed) = (self.end, self.committed);
            let detail = format!("{end} was due by {deadline:?}, and the commit is {committed:?}");
            return broken(Breach::Stalled, detail);
        }
        match self.owed(self.waived..i64::MAX, None, deadline) {
            Some(lost) => broken(Breach::Skipped, format!("nobody has finished {lost:?}")),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
struct Checker {
    partitions: BTreeMap<Partition, Story>,
    /// The partition, stretch and fate of each delivery that is not finished.
    tickets: BTreeMap<(Member, u64), (Partition, usize, usize)>,
    abandoned: BTreeSet<Member>,
    calm: Option<Duration>,
}

impl Checker {
    fn story(&mut self, partition: Partition) -> Result<&mut Story, Violation> {
        let unknown = || broken(Breach::Invented, "there is no such partition");
        self.partitions.get_mut(&partition).map_or_else(unknown, Ok)
    }

    fn apply(&mut self, event: &Event, now: Duration) -> Verdict {
        match *event {
            Event::Assigned { member, partition } => self.story(partition)?.assign(member, now)?,
            Event::AssignFailed { member, partition } => {
                self.story(partition)?.unassign(member, false, now)?;
            }
            Event::Unassigned { member, partition, lost } => {
                self.story(partition)?.unassign(member, !lost, now)?;
            }
            Event::HandedOver { member, .. } if self.abandoned.contains(&member) => {}
            Event::HandedOver { member, partition, grace, gaps } => {
                self.story(partition)?.hand_over(member, grace, gaps, now);
            }
            Event::Delivered { member, partition, offset, id, ticket } => {
                let (stretch, fate) = self.story(partition)?.deliver(member, offset, id, now)?;
                self.tickets.insert((member, ticket), (partition, stretch, fate));
            }
            Event::Finished { member, ticket } => {
                let Some((partition, stretch, fate)) = self.tickets.remove(&(member, ticket))
                else {
                    return broken(Breach::Invented, "no delivery has that ticket");
                };
                self.story(partition)?.finish(stretch, fate, now);
            }
            Event::Sought { member, partition, offset } => {
                self.story(partition)?.seek(member, offset, now)?;
            }
            Event::Paused { member, partition, paused } => {
                self.story(partition)?.ownership(member)?.paused = paused;
            }
            Event::Committed { member, partition, offset, epoch } => {
                self.story(partition)?.commit(member, offset, epoch, now)?;
            }
            Event::Truncated { partition, .. } => self.story(partition)?.truncated = true,
            Event::Failed { foreseen: false, .. } => {
                return broken(Breach::UnforeseenError, "no fault explains it");
            }
            // The commit of a handover that is under way may never be sent.
            Event::Abandoned { member } => {
                self.abandoned.insert(member);
                for story in self.partitions.values_mut() {
                    story.end_stretch(member, now);
                    for fate in &mut story.fates {
                        fate.sealed_by.take_if(|owner| *owner == member);
                    }
                }
            }
            Event::Closed { member } => {
                let owns = |(_, story): &(_, &Story)| story.owners.contains_key(&member);
                if let Some((number, _)) = self.partitions.iter().find(owns) {
                    return broken(Breach::Notices, format!("partition {number} got no notice"));
                }
            }
            Event::Calm => self.calm = Some(now),
            Event::Leftover { count: 1.., .. } => return broken(Breach::Leak, "it is not zero"),
            Event::Failed { .. } | Event::Leftover { .. } | Event::Note(_) => {}
        }
        Ok(())
    }
}
