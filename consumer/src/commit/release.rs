//! Giving partitions up in order: drain their acks, commit, and forget them.

use std::{sync::Arc, time::Duration};

use ottla_assignor::Partitions;
use ottla_client::metadata::{Cluster, Topic};
use ottla_protocol::ErrorCode;
use tokio::time::Instant;

use super::{
    auto::AutoCommit,
    callers::Failures,
    pending::{PendingCommits, timed_out},
};
use crate::{
    config::Settings,
    error::{CommitFailure, Error, Faults},
    partitions::{Ownership, Partition, PartitionTable},
    state::log,
};

/// How long a release waits for a commit that only renews an unchanged offset.
const RENEWAL_TIME: Duration = Duration::from_secs(5);

/// Why partitions go without their last commit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Uncommitted {
    Lost,
    OutOfTime,
}

#[derive(Debug)]
pub(crate) struct Releases {
    settings: Arc<Settings>,
    /// Set once the consumer is closing, to when every drain ends.
    closing: Option<Instant>,
    /// Partitions that went with finished work that auto-commit had not stored, since the last
    /// assignment. Closing reports them, since no later poll will make up for it.
    uncommitted: Failures,
}

impl Releases {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, closing: None, uncommitted: Failures::new() }
    }

    pub(crate) fn begin_close(&mut self, now: Instant) {
        self.closing = Some(now + self.settings.close_drain());
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// The end of a drain that begins now. The group waits one poll interval for a member, of which a
    /// drain gets at most half, and the commit after it a quarter.
    pub(crate) fn drain_deadline(&self, now: Instant) -> Instant {
        let in_rebalance = self.settings.drain_timeout.min(self.settings.max_poll_interval / 2);
        self.closing.unwrap_or(now + in_rebalance)
    }

    fn commit_time(&self) -> Duration {
        self.settings.api_timeout.min(self.settings.max_poll_interval / 4)
    }

    /// Moves each partition that is being released on as far as it can go. Returns those that can be
    /// forgotten, and when to look again. Other partitions keep flowing meanwhile.
    pub(crate) fn advance(
        &mut self,
        auto_commit: &AutoCommit,
        table: &mut PartitionTable,
        commits: &mut PendingCommits,
        cluster: &Cluster,
        faults: &mut Faults,
        now: Instant,
    ) -> (Partitions, Option<Instant>) {
        table.acks().settle(faults, now);
        let (mut deadlines, mut drained, mut overdue, mut over) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for name in table.releasing() {
            let (name, running) = (name.clone(), table.running_records(name));
            match table.get(&name).map(|partition| partition.ownership()) {
                Some(Ownership::Committing { .. }) if !commits.holds(&name) => over.push(name),
                Some(Ownership::Committing { until }) if now < until => deadlines.push(until),
                Some(Ownership::Committing { .. }) => overdue.push(name),
                Some(Ownership::Draining { until }) if running > 0 => {
                    let until = self.closing.map_or(until, |limit| limit.min(until));
                    if now < until {
                        deadlines.push(until);
                        continue;
                    }
                    drained.push(name.clone());
                    log(move || {
                        tracing::warn!(partition = %name, running, "giving up on unfinished records");
                    });
                }
                _ => drained.push(name),
            }
        }
        if !deadlines.is_empty() {
            table.acks().watch_for_drain();
        }

        table.update(&drained, faults, |entry| entry.expire_leases());
        let existing = drained.iter().filter(|name| cluster.partition(name).is_some()).collect();
        let had_commits: Partitions = drained.iter().filter(|name| commits.holds(name)).collect();
        let changed = auto_commit.commit_last(&existing, table, commits, faults, now);
        for name in &drained {
            let time = match changed.contains(name) || had_commits.contains(name) {
                true => self.commit_time(),
                false => self.commit_time().min(RENEWAL_TIME),
            };
            table.end_work(name);
            table.update([name], faults, |entry| entry.await_commit(now + time));
        }

        let overdue = Partitions::from(overdue);
        commits.time_out(&overdue, faults);
        (over.into_iter().chain(overdue).collect(), deadlines.into_iter().min())
    }

    /// Notes which of `names` are about to go with finished work that is not committed.
    pub(crate) fn note_uncommitted(
        &mut self,
        names: &Partitions,
        why: Uncommitted,
        table: &mut PartitionTable,
        cluster: &Cluster,
        faults: &mut Faults,
        now: Instant,
    ) {
        if !self.settings.enable_auto_commit {
            return;
        }
        table.acks().settle(faults, now);
        let failure = match why {
            Uncommitted::Lost => CommitFailure::NotOwned,
            Uncommitted::OutOfTime => timed_out(faults),
        };
        // A partition that is lost already was judged then.
        let counts = |it: &&Partition| !it.ownership().is_lost() && table.has_uncommitted_work(it);
        for name in names {
            let Some(partition) = table.get(name).filter(counts) else { continue };
            let failure = match cluster.topic(name.topic()).and_then(Topic::error) {
                _ if !partition.topic_is_suspect() => failure.clone(),
                // A deleted topic needs no commit.
                None | Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => continue,
                Some(code) => CommitFailure::Refused(code),
            };
            self.uncommitted.entry(name.clone()).or_insert(failure);
        }
    }

    /// The consumer has partitions again, so the group replays what was not committed.
    pub(crate) fn forget_uncommitted(&mut self) {
        self.uncommitted.clear();
    }

    /// Why the last commits of a consumer that has given everything up did not all take effect.
    pub(crate) fn take_failure(&mut self, faults: &mut Faults) -> Option<Error> {
        let mut failures = std::mem::take(&mut self.uncommitted);
        if let Some(Error::Commit { failures: reported, .. }) = faults.take_failed_commit() {
            failures.extend(reported);
        }
        (!failures.is_empty()).then(|| Error::Commit { group: self.settings.group(), failures })
    }
}
