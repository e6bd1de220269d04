//! Where a member may start in a log that has no commit.

use std::time::Duration;

use crate::{
    consumers::{Limits, Log, Member, Reset},
    verdict::{Breach, Verdict, broken},
};

/// A member, with all that decides where it starts.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    pub(super) member: Member,
    pub(super) auto_commits: bool,
    /// The step of the history since which it has known the topic.
    pub(super) informed: Option<usize>,
}

pub(super) struct Start {
    reset: Reset,
    stored_within: Option<Duration>,
    first_end: i64,
    /// The step at which the log began, unless it is older than the group.
    created: Option<usize>,
    /// Who has chosen a start that is not stored yet, and by when it must be.
    unstored: Option<(Member, Duration)>,
}

impl Start {
    pub(super) fn new(log: &Log, limits: Limits) -> Self {
        let Limits { reset, start_stored: stored_within, .. } = limits;
        Self { reset, stored_within, first_end: log.first_end, created: None, unstored: None }
    }

    pub(super) fn create(&mut self, step: usize) {
        self.created = Some(step);
    }

    pub(super) fn first_end(&self) -> i64 {
        self.first_end
    }

    /// Whether `reader` may start at the end.
    pub(super) fn may_be_late(&self, reader: Reader) -> bool {
        match self.reset {
            Reset::Earliest => false,
            Reset::Latest => true,
            Reset::Unset => reader.informed.zip(self.created).is_none_or(|(knew, at)| at < knew),
        }
    }

    /// How much may be skipped because of a position at `offset` that was meant for another log.
    pub(super) fn lost_to(&self, offset: i64) -> i64 {
        // If it is out of range, the policy decides.
        if self.reset == Reset::Latest { i64::MAX } else { offset }
    }

    /// `reader` has found no commit, and its first record is at `offset`.
    pub(super) fn choose(&mut self, reader: Reader, offset: i64, now: Duration) -> Verdict {
        if self.reset == Reset::Earliest {
            return Ok(());
        }
        // A fault can make an old topic look as if it had only just been created.
        if offset < self.first_end && self.stored_within.is_some() {
            let detail = format!("the log ended at {} before the group began", self.first_end);
            return broken(Breach::Replayed, detail);
        }
        let limit = self.stored_within.filter(|_| reader.auto_commits);
        self.unstored = limit.map(|limit| (reader.member, now + limit));
        Ok(())
    }

    /// The chosen start is stored, or `member` has an excuse from here on.
    pub(super) fn settle(&mut self, member: Option<Member>, now: Duration) -> Verdict {
        match self.unstored.take_if(|(owner, _)| member.is_none_or(|member| member == *owner)) {
            Some((owner, due)) if due < now => {
                let detail = format!("the start that member {owner} chose was due by {due:?}");
                broken(Breach::PlaceNotKept, detail)
            }
            _ => Ok(()),
        }
    }

    /// Whoever chose a start has replaced it by a seek, or has been kept from storing it.
    pub(super) fn forget(&mut self) {
        self.unstored = None;
    }

    pub(super) fn truncate(&mut self) {
        self.first_end = 0;
    }
}
