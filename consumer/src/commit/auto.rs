//! When auto-commit writes which partitions.

use std::{sync::Arc, time::Duration};

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    builder::{Commit, CommitBuilder},
    pending::{Issuer, PendingCommits},
};
use crate::{config::Settings, error::Faults, partitions::PartitionTable};

/// How often offsets are written although they have not changed. A KIP-848 group counts an offset's
/// retention from its last commit, and a broker may keep offsets for as little as a minute.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(30);

/// What to do about an offset that the coordinator has right already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unchanged {
    Skip,
    /// Write it again, if the topic's id can show that it is still the same topic.
    Renew,
    /// Write it again. The offsets of a group without members expire on any broker.
    Write,
}

#[derive(Debug)]
pub(crate) struct AutoCommit {
    settings: Arc<Settings>,
    next_tick: Instant,
    next_renewal: Instant,
}

impl AutoCommit {
    pub(crate) fn new(settings: Arc<Settings>, now: Instant) -> Self {
        let next_tick = now + settings.auto_commit_interval;
        Self { settings, next_tick, next_renewal: now + RENEWAL_INTERVAL }
    }

    /// Commits what is due, and says when the timer next is.
    pub(crate) fn tick(
        &mut self,
        is_member: bool,
        table: &mut PartitionTable,
        commits: &mut PendingCommits,
        faults: &mut Faults,
        now: Instant,
    ) -> Option<Instant> {
        if !self.settings.enable_auto_commit || table.is_empty() || faults.fatal().is_some() {
            return None;
        }
        let mut names: Partitions = table.unsaved().iter().collect();
        table.update(&names, faults, |entry| entry.set_unsaved(false));
        let mut unchanged = Unchanged::Skip;
        if now >= self.next_tick {
            self.next_tick = now + self.settings.auto_commit_interval;
            names = table.names_where(|partition| partition.ownership().is_active());
            if !is_member {
                unchanged = Unchanged::Write;
            } else if now >= self.next_renewal {
                (unchanged, self.next_renewal) = (Unchanged::Renew, now + RENEWAL_INTERVAL);
            }
        }
        if !names.is_empty() {
            table.acks().settle(faults, now);
            for (name, commit, _) in self.select(&names, unchanged, table, commits) {
                commits.submit(name, commit, Issuer::Timer, now);
            }
        }
        Some(self.next_tick)
    }

    /// Commits partitions that are about to go. Returns those whose offsets had changed.
    pub(crate) fn commit_last(
        &self,
        names: &Partitions,
        table: &mut PartitionTable,
        commits: &mut PendingCommits,
        faults: &mut Faults,
        now: Instant,
    ) -> Partitions {
        let mut changed = Vec::new();
        if self.settings.enable_auto_commit && !names.is_empty() {
            table.acks().settle(faults, now);
            for (name, commit, is_change) in self.select(names, Unchanged::Renew, table, commits) {
                changed.extend(is_change.then(|| name.clone()));
                let issuer = if is_change { Issuer::Unattended } else { Issuer::LastRenewal };
                commits.submit(name, commit, issuer, now);
            }
        }
        changed.into()
    }

    /// The commits to make for `names`, each with whether it may change what is stored.
    fn select(
        &self,
        names: &Partitions,
        unchanged: Unchanged,
        table: &PartitionTable,
        commits: &PendingCommits,
    ) -> Vec<(TopicPartition, Commit, bool)> {
        let builder = CommitBuilder {
            table,
            settings: &self.settings,
            metadata_limit: commits.metadata_limit(),
        };
        let select = |name: &TopicPartition| {
            // Until it is known which topic a partition is in, a commit could land in any.
            let partition = table.get(name).filter(|partition| partition.topic().is_some())?;
            let mut commit =
                builder.build(name, partition).or_else(|| builder.beginning(partition))?;
            let Some(stored) = partition.stored().offset().filter(|stored| commit.repeats(stored))
            else {
                return Some((name.clone(), commit, true));
            };
            // Writing back what is stored keeps another client's metadata.
            commit.offset = stored.clone();
            let undoes_pending = commits.would_change(name, stored);
            let is_wanted = match unchanged {
                Unchanged::Skip => false,
                Unchanged::Renew => !commit.topic_id.is_zero(),
                Unchanged::Write => true,
            };
            (is_wanted || undoes_pending).then(|| (name.clone(), commit, undoes_pending))
        };
        names.iter().filter_map(select).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        CommitOffset,
        partitions::testing::{Fixture, name},
    };

    /// The metadata of the commits that a tick sends, that many seconds after the start.
    fn sent(fixture: &mut Fixture, auto: &mut AutoCommit, seconds: u64) -> Vec<String> {
        let Fixture { table, commits, faults, now, .. } = fixture;
        auto.tick(true, table, commits, faults, *now + Duration::from_secs(seconds));
        let request = commits.launch(|_| true);
        request.iter().for_each(|(name, _)| drop(commits.land(name)));
        request.iter().map(|(_, commit)| commit.offset.metadata().to_owned()).collect()
    }

    #[test]
    fn an_unchanged_offset_is_written_back_as_it_is_and_only_now_and_then() {
        let mut fixture = Fixture::new(1);
        let mut auto = AutoCommit::new(Arc::clone(&fixture.settings), fixture.now);
        fixture.entry(&name(0)).stored_mut().confirm(CommitOffset::new(0).with_metadata("theirs"));
        let ticks =
            [5, 25, 30, 35, 60].map(|seconds| sent(&mut fixture, &mut auto, seconds).concat());
        assert_eq!(ticks, ["", "", "theirs", "", "theirs"]);
    }

    #[test]
    fn an_unsaved_start_does_not_wait_for_the_timer_unless_a_seek_replaces_it() {
        let mut fixture = Fixture::new(2);
        let mut auto = AutoCommit::new(Arc::clone(&fixture.settings), fixture.now);
        (0..2).for_each(|number| fixture.entry(&name(number)).set_unsaved(true));
        fixture.entry(&name(1)).seek(7);
        assert_eq!([0, 1].map(|seconds| sent(&mut fixture, &mut auto, seconds).len()), [1, 0]);
    }
}
