//! Giving partitions up in order: drain, commit, forget.

use std::time::Duration;

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    Issuer, Source, State, Subscription,
    ledger::Ledger,
    partition::{Claim, Stage},
};
use crate::error::Error;

impl State {
    /// The group waits one poll interval for a member. A drain gets at most half of that, and the
    /// commit after it a quarter.
    fn drain_time(&self) -> Duration {
        self.settings.drain_timeout.min(self.settings.max_poll_interval / 2)
    }

    fn commit_time(&self) -> Duration {
        self.settings.api_timeout.min(self.settings.max_poll_interval / 4)
    }

    fn capped(&self, deadline: Instant) -> Instant {
        self.drain_limit.map_or(deadline, |limit| limit.min(deadline))
    }

    /// Delivery stops, and what was delivered gets until `drain_limit` at the latest.
    pub(crate) fn begin_close(&mut self, drain_limit: Instant, now: Instant) {
        self.drain_limit = Some(drain_limit);
        self.showed_life(now);
        self.unsubscribe(now);
    }

    /// Treats every partition as lost, so that nothing more is committed.
    pub(crate) fn abandon(&mut self, now: Instant) {
        self.unsubscribe(now);
        self.member.leave_now |= self.lose_membership("closed without a commit");
        self.remove(self.releasing.iter().cloned().collect());
        self.void_all_commits();
    }

    /// Drops partitions whose callback will never finish.
    pub(crate) fn forget_partitions(&mut self) {
        self.remove(self.partitions.keys().cloned().collect());
    }

    /// Starts a drain that the application waits for. A revoked partition is drained only once.
    pub(crate) fn begin_drain(
        &mut self,
        names: &Partitions,
        now: Instant,
    ) -> Result<Instant, Error> {
        self.check_assigned(names)?;
        let deadline = self.capped(now + self.drain_time());
        for name in names {
            if let Some(partition) =
                self.partitions.get_mut(name).filter(|p| p.claim != Claim::Held)
            {
                partition.drain_until.get_or_insert(deadline);
            }
        }
        Ok(deadline)
    }

    /// Counts the acks that are still worth waiting for, and arranges a wake-up for the next one.
    pub(crate) fn running_records(&mut self, names: &Partitions, now: Instant) -> usize {
        self.settle_acks(now);
        let running = names.iter().map(|name| self.running_in(name)).sum();
        if running > 0 {
            self.watch_acks_for_drain();
        }
        running
    }

    fn running_in(&self, name: &TopicPartition) -> usize {
        let partition = self.partitions.get(name).filter(|p| p.claim != Claim::Lost);
        self.ledgers.get(partition.and_then(|p| p.lease())).map_or(0, Ledger::running)
    }

    /// Takes partitions from the application. Other partitions keep flowing while they drain.
    pub(super) fn release(&mut self, names: Vec<TopicPartition>, now: Instant) {
        let deadline = now + self.drain_time();
        for name in names {
            self.weaken(&name, Claim::Revoked);
            if let Some(partition) = self.partitions.get_mut(&name).filter(|p| !p.is_released()) {
                partition.stage = Stage::Draining;
                partition.drain_until.get_or_insert(deadline);
                self.releasing.insert(name);
            }
        }
        self.wake.control = true;
    }

    pub(super) fn advance_releases(&mut self, now: Instant) -> Option<Instant> {
        if self.releasing.is_empty() {
            return None;
        }
        self.settle_acks(now);
        let (mut deadlines, mut drained, mut overdue, mut finished) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for name in &self.releasing {
            let Some(partition) = self.partitions.get(name) else { continue };
            let drain_until = self.capped(partition.drain_until.unwrap_or(now));
            match (partition.stage, self.running_in(name)) {
                (Stage::Committing(_), _) if !self.commits.holds(name) => {
                    finished.push(name.clone())
                }
                (Stage::Committing(until), _) if now < until => deadlines.push(until),
                (Stage::Committing(_), _) => overdue.push(name.clone()),
                (_, 0) => drained.push(name.clone()),
                (_, _) if now < drain_until => deadlines.push(drain_until),
                (_, running) => {
                    tracing::warn!(partition = %name, running, "giving up on unfinished records");
                    drained.push(name.clone());
                }
            }
        }
        if !deadlines.is_empty() {
            self.watch_acks_for_drain();
        }
        self.commit_for_release(&drained, now);
        for name in &drained {
            let until = now + self.commit_time();
            if let Some(partition) = self.partitions.get_mut(name) {
                partition.stage = Stage::Committing(until);
                self.wake.control = true;
            }
        }
        self.time_out_commits(&overdue);
        finished.extend(overdue);
        self.remove(finished);
        deadlines.into_iter().min()
    }

    /// With auto-commit on, commits what is done in partitions that are about to go.
    pub(super) fn commit_for_release(&mut self, names: &[TopicPartition], now: Instant) {
        if self.settings.enable_auto_commit {
            let exists = |name: &&TopicPartition| self.metadata.partition(name).is_some();
            let names: Vec<_> = names.iter().filter(exists).cloned().collect();
            self.commit_changed(&names, Issuer::Unattended, now);
        }
    }

    /// Forgets partitions. Their acks expire, and a member's unsent commits for them fail.
    pub(super) fn remove(&mut self, names: Vec<TopicPartition>) {
        if names.is_empty() {
            return;
        }
        if !matches!(self.subscription, Subscription::Manual) {
            self.void_commits(&names);
        }
        for name in names {
            if let Some(partition) = self.partitions.remove(&name) {
                self.ledgers.close(partition.lease());
            }
            self.releasing.remove(&name);
            self.unresolved.remove(&name);
            self.prefetch.parked.remove(&name);
            self.faults.withdraw(&Source::Partition(name.clone()));
            self.faults.withdraw(&Source::Work(name));
        }
        self.delivery.queue.retain(|name| self.partitions.contains_key(name));
        self.delivery.revocations += 1;
        self.layout_changed();
        self.wake_all();
    }
}
