//! Judges a group by what its members reported.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{Acknowledged, Consumed, EventKind, Log, Partition};

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation(String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Violation {}

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(Violation(format!($($message)+)));
        }
    };
}

/// How a member stopped owning a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It said so, or shut down.
    Released,
    /// It was killed.
    Killed,
    /// It was frozen.
    Frozen,
}

/// A partition passing from one ownership to the next in which anything was read. Both may be the same member's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    /// The partition.
    pub partition: Partition,
    /// The earlier owner.
    pub from: String,
    /// The later one.
    pub to: String,
    /// How the earlier ownership ended.
    pub ending: Ending,
    /// How many of the earlier owner's offsets the later one started below.
    pub replayed: i64,
    /// Milliseconds from the earlier owner's last record to the later one's first.
    pub pause: u64,
}

/// One member's time with one partition.
#[derive(Debug)]
struct Ownership {
    member: String,
    start: u64,
    end: Option<(u64, Ending)>,
    reads: Vec<(u64, Consumed)>,
}

#[derive(Debug)]
struct Commit {
    member: String,
    time: u64,
    offset: i64,
    success: bool,
}

#[derive(Debug, Default)]
struct Story {
    /// In order of their start.
    ownerships: Vec<Ownership>,
    commits: Vec<Commit>,
}

impl Story {
    fn reads(&self) -> impl Iterator<Item = &(u64, Consumed)> {
        self.ownerships.iter().flat_map(|ownership| &ownership.reads)
    }

    /// When each of `offsets` was first read.
    fn first_reads(&self, offsets: &BTreeSet<i64>) -> BTreeMap<i64, u64> {
        let mut first = BTreeMap::new();
        for (time, read) in self.reads() {
            for &offset in offsets.range(read.min_offset..=read.max_offset) {
                first
                    .entry(offset)
                    .and_modify(|first: &mut u64| *first = *time.min(first))
                    .or_insert(*time);
            }
        }
        first
    }
}

/// The events of all members, past and present, of a group that started at the earliest offset and never seeks.
///
/// Members share this machine's clock, so their timestamps order them to the millisecond.
#[derive(Debug, Default)]
pub struct History {
    stories: BTreeMap<Partition, Story>,
    /// Events that make no sense even within their own log.
    nonsense: Vec<String>,
}

impl History {
    /// Takes the events so far.
    pub fn of<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Self {
        let mut history = Self::default();
        logs.into_iter().for_each(|log| history.add(log));
        history
            .stories
            .values_mut()
            .for_each(|story| story.ownerships.sort_by_key(|ownership| ownership.start));
        history
    }

    fn add(&mut self, log: &Log) {
        let member = log.name();
        let mut owned = BTreeMap::<Partition, Ownership>::new();
        let mut past = Vec::new();
        for event in log.events() {
            let time = event.timestamp;
            // A frozen member goes on reading until it learns of its loss, but its claim ended with the freeze.
            let end = |ownership: &mut Ownership, ending| {
                ownership.end = ownership.end.or(Some((time, ending)))
            };
            match event.kind {
                EventKind::PartitionsAssigned { partitions } => {
                    for partition in partitions {
                        let new = Ownership {
                            member: member.to_owned(),
                            start: time,
                            end: None,
                            reads: Vec::new(),
                        };
                        owned.entry(partition).or_insert(new);
                    }
                }
                EventKind::PartitionsRevoked { partitions } => {
                    for (partition, mut ownership) in
                        partitions.iter().filter_map(|p| owned.remove_entry(p))
                    {
                        end(&mut ownership, Ending::Released);
                        past.push((partition, ownership));
                    }
                }
                EventKind::RecordsConsumed { partitions } => {
                    for read in partitions {
                        match owned.get_mut(&read.partition) {
                            _ if read.min_offset > read.max_offset => {
                                self.nonsense
                                    .push(format!("{member} read {} backwards", read.partition));
                            }
                            Some(ownership) => ownership.reads.push((time, read)),
                            None => self.nonsense.push(format!(
                                "{member} read {} without owning it",
                                read.partition
                            )),
                        }
                    }
                }
                EventKind::OffsetsCommitted { offsets, success, .. } => {
                    for entry in offsets {
                        let commit = Commit {
                            member: member.to_owned(),
                            time,
                            offset: entry.offset,
                            success,
                        };
                        self.stories.entry(entry.partition).or_default().commits.push(commit);
                    }
                }
                EventKind::ShutdownComplete => {
                    owned.values_mut().for_each(|o| end(o, Ending::Released))
                }
                EventKind::Killed => owned.values_mut().for_each(|o| end(o, Ending::Killed)),
                EventKind::Frozen => owned.values_mut().for_each(|o| end(o, Ending::Frozen)),
                EventKind::Unreadable { line } => {
                    self.nonsense.push(format!("{member} printed {line:?}"))
                }
                EventKind::StartupComplete
                | EventKind::ShutdownRequested
                | EventKind::Thawed
                | EventKind::RecordData { .. } => {}
            }
        }
        for (partition, ownership) in past.into_iter().chain(owned) {
            self.stories.entry(partition).or_default().ownerships.push(ownership);
        }
    }

    /// Every check below but [`no_replay_after`](Self::no_replay_after).
    pub fn check(&self, acknowledged: &Acknowledged) -> Result<(), Violation> {
        self.one_owner()?;
        self.nothing_skipped(acknowledged)?;
        self.no_commit_past_position(acknowledged)?;
        self.resumed_at_commits()
    }

    /// No two members own a partition at once, and each reads only what it owns.
    pub fn one_owner(&self) -> Result<(), Violation> {
        require!(self.nonsense.is_empty(), "{}", self.nonsense.join("; "));
        for (partition, story) in &self.stories {
            for (index, earlier) in story.ownerships.iter().enumerate() {
                for later in &story.ownerships[index + 1..] {
                    let precedes =
                        |a: &Ownership, b: &Ownership| a.end.is_some_and(|(end, _)| end <= b.start);
                    require!(
                        precedes(earlier, later) || precedes(later, earlier),
                        "{} was given {partition} at {} while {} owned it",
                        later.member,
                        later.start,
                        earlier.member
                    );
                }
            }
        }
        Ok(())
    }

    /// Every acknowledged record was read, and within an ownership in order, once and with no gap.
    pub fn nothing_skipped(&self, acknowledged: &Acknowledged) -> Result<(), Violation> {
        for (partition, offsets) in acknowledged {
            let nothing = Story::default();
            let story = self.stories.get(partition).unwrap_or(&nothing);
            for Ownership { member, reads, .. } in &story.ownerships {
                let mut last = None;
                for (_, Consumed { count, min_offset: min, max_offset: max, .. }) in reads {
                    if let Some(last) = last.replace(*max) {
                        require!(
                            last < *min,
                            "{member} went back from {last} to {min} in {partition}"
                        );
                        let gap = offsets.range(last + 1..*min).next().is_some();
                        require!(!gap, "{member} jumped from {last} to {min} in {partition}");
                    }
                    let expected = offsets.range(min..=max).count();
                    require!(
                        *count >= expected,
                        "{member} got {count} of {expected} in {min}..={max} of {partition}"
                    );
                }
            }
            let read = story.first_reads(offsets);
            if let Some(offset) = offsets.iter().find(|offset| !read.contains_key(offset)) {
                return Err(Violation(format!("nobody read offset {offset} of {partition}")));
            }
        }
        Ok(())
    }

    /// No member tried to commit past an acknowledged record that nobody had read by then.
    pub fn no_commit_past_position(&self, acknowledged: &Acknowledged) -> Result<(), Violation> {
        for (partition, story) in &self.stories {
            let Some(offsets) = acknowledged.get(partition) else { continue };
            let first_reads = story.first_reads(offsets);
            let mut commits: Vec<_> = story.commits.iter().collect();
            commits.sort_by_key(|commit| commit.time);
            let mut unread = offsets.iter().peekable();
            for Commit { member, time, offset, .. } in commits {
                while unread
                    .next_if(|next| first_reads.get(next).is_some_and(|read| read <= time))
                    .is_some()
                {}
                if let Some(&next) = unread.peek() {
                    require!(
                        offset <= next,
                        "{member} committed {offset} in {partition} before {next} was read"
                    );
                }
            }
        }
        Ok(())
    }

    /// No owner started below an offset whose commit had already succeeded.
    pub fn resumed_at_commits(&self) -> Result<(), Violation> {
        for (partition, story) in &self.stories {
            for Ownership { member, start, reads, .. } in &story.ownerships {
                let earlier =
                    story.commits.iter().filter(|commit| commit.success && commit.time < *start);
                if let (Some((_, first)), Some(commit)) =
                    (reads.first(), earlier.max_by_key(|commit| commit.time))
                {
                    let (first, commit) = (first.min_offset, commit.offset);
                    require!(
                        first >= commit,
                        "{member} started {partition} at {first}, below the commit {commit}"
                    );
                }
            }
        }
        Ok(())
    }

    /// Nothing was read again after a member that `judged` picks by name released a partition.
    pub fn no_replay_after(&self, judged: impl Fn(&str) -> bool) -> Result<(), Violation> {
        for Handover { partition, from, to, ending, replayed, .. } in self.handovers() {
            require!(
                replayed == 0 || ending != Ending::Released || !judged(&from),
                "{to} replayed {replayed} of {partition} after {from} released it"
            );
        }
        Ok(())
    }

    /// Every handover, by partition and then by time.
    pub fn handovers(&self) -> Vec<Handover> {
        let mut handovers = Vec::new();
        for (partition, story) in &self.stories {
            let active: Vec<_> =
                story.ownerships.iter().filter(|ownership| !ownership.reads.is_empty()).collect();
            for (from, to) in active.iter().zip(active.iter().skip(1)) {
                if let (Some((stop, last)), Some((start, first)), Some((_, ending))) =
                    (from.reads.last(), to.reads.first(), from.end)
                {
                    handovers.push(Handover {
                        partition: partition.clone(),
                        from: from.member.clone(),
                        to: to.member.clone(),
                        ending,
                        replayed: (last.max_offset + 1 - first.min_offset).max(0),
                        pause: start.saturating_sub(*stop),
                    });
                }
            }
        }
        handovers
    }

    pub(crate) fn reached_the_end(&self, acknowledged: &Acknowledged) -> Result<(), Violation> {
        for (partition, offsets) in acknowledged {
            let reached = self
                .stories
                .get(partition)
                .and_then(|s| s.reads().map(|(_, read)| read.max_offset).max());
            let end = offsets.last().copied();
            require!(reached >= end, "{partition} has been read up to {reached:?} of {end:?}");
        }
        Ok(())
    }
}
