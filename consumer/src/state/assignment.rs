//! The order of the steps by which partitions come and go.

use std::{collections::BTreeSet, time::Duration};

use ottla_assignor::{Partitions, RebalanceProtocol};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{State, log};
use crate::{
    PartitionStart,
    commit::Uncommitted,
    error::{Error, Failure, Source},
    group::{Expiry, Identity, Subscription},
    partitions::{Ownership, Stage},
    position::{check_starts, refresh_to_verify_with, start_at},
    rebalance::Notice,
};

/// What the application asks for.
impl State {
    pub(crate) fn subscribe(&mut self, subscription: Subscription) -> Result<(), Error> {
        self.faults.check_fatal()?;
        if self.settings.group_id.is_none() {
            return Err(Error::usage(
                "subscribing needs a `group.id`; set one, or call `assign` to read without a group",
            ));
        }
        if self.subscription.is_manual() && !self.table.is_empty() {
            return Err(Error::usage(
                "partitions are assigned by hand; call `unsubscribe` before subscribing",
            ));
        }
        if self.replace_subscription(subscription) {
            self.metadata.request_refresh_now();
        }
        Ok(())
    }

    /// Begins to give everything up, and to leave the group after that.
    pub(crate) fn unsubscribe(&mut self, now: Instant) {
        if self.subscription.is_manual() {
            self.release(&self.table.names(), now);
        }
        self.replace_subscription(Subscription::None);
    }

    fn replace_subscription(&mut self, subscription: Subscription) -> bool {
        let was_in_group = self.subscription.needs_group();
        if !self.subscription.replace(subscription) {
            return false;
        }
        let Self { subscription, metadata, table, faults, .. } = self;
        faults.retain_topics(|_| false);
        // A partition that is on its way out may yet choose a start, and commit it.
        self.policy
            .resubscribed(|topic| subscription.covers(topic, metadata) || table.has_topic(topic));
        // An eager member gives everything up in one notice, since `unassign()` means all.
        let may_keep = self.settings.rebalance_protocol() == RebalanceProtocol::Cooperative;
        self.offer.narrow(|topic| may_keep && subscription.covers(topic, metadata), table, faults);
        if !was_in_group {
            self.member.await_first_poll();
        } else if !subscription.needs_group() {
            self.member.leave_in_order();
        }
        true
    }

    /// Whether the group decides which partitions this consumer has.
    pub(crate) fn is_assigned_by_group(&self) -> bool {
        !(self.subscription.is_none() || self.subscription.is_manual()) || self.member.is_leaving()
    }

    /// Replaces the partitions that are read outside any group. Those that stay keep their place.
    pub(crate) fn assign(&mut self, starts: &[PartitionStart], now: Instant) -> Result<(), Error> {
        if self.is_assigned_by_group() {
            return Err(Error::usage(
                "the group assigns this consumer's partitions; await `unsubscribe` before `assign`",
            ));
        }
        check_starts(starts)?;
        self.subscription.replace(Subscription::Manual);

        let wanted: Partitions = starts.iter().map(|start| &start.partition).collect();
        let stays = |name: &_| wanted.contains(name) && self.table.check_assigned([name]).is_ok();
        let going: Partitions =
            self.table.names().into_iter().filter(|name| !stays(name)).collect();
        let existing =
            going.iter().filter(|name| self.metadata.partition(name).is_some()).collect();
        let Self { auto_commit, table, commits, faults, .. } = self;
        auto_commit.commit_last(&existing, table, commits, faults, now);
        table.remove(&going, faults);
        faults.retain_topics(|topic| wanted.iter().any(|name| name.topic() == topic));
        if !self.settings.enable_auto_commit {
            // The application has let them go, so it expects a fresh start if it assigns them again.
            going.iter().for_each(|name| self.policy.forget_start(name));
        }

        self.add(&wanted.difference(&self.table.names()), Stage::Active, now);
        start_at(starts, &mut self.table, &mut self.faults);
        self.observe_topics(None);
        Ok(())
    }

    /// Delivery stops, and what was delivered gets its last time to finish.
    pub(crate) fn begin_close(&mut self, now: Instant) {
        self.releases.begin_close(now);
        self.check_deadlines(now);
        self.member.end_polling();
        self.unsubscribe(now);
    }

    /// Treats every partition as lost, so that nothing more is committed.
    pub(crate) fn abandon(&mut self, now: Instant) {
        self.unsubscribe(now);
        self.note_uncommitted(&self.table.names(), Uncommitted::OutOfTime, now);
        if self.lose_membership("closed without a commit", now) {
            self.member.leave_at_once();
        }
        self.remove(&self.table.releasing().iter().collect(), now);
        self.commits.void_all(&mut self.faults);
    }

    /// Drops partitions whose callback will never finish.
    pub(crate) fn forget_partitions(&mut self, now: Instant) {
        self.remove(&self.table.names(), now);
    }

    /// Forgets everything and commits nothing. Handles get [`Error::Closed`] from here on.
    pub(crate) fn close(&mut self, now: Instant) {
        self.closed = true;
        self.faults.warn_of_all_unread();
        self.commits.close();
        self.subscription.replace(Subscription::None);
        self.lose_membership("the consumer was dropped", now);
        self.offer.withdraw();
        self.forget_partitions(now);
    }

    /// Whether `unsubscribe` has nothing left to wait for.
    pub(crate) fn is_unsubscribed(&self) -> bool {
        self.table.is_empty() && !self.member.is_leaving() && self.commits.is_idle()
    }

    /// Starts the poll interval afresh, without asking to join as a poll does.
    pub(crate) fn extend_poll_interval(&mut self, now: Instant) {
        self.check_deadlines(now);
        self.member.extend_poll_interval(now);
    }
}

/// What the group task reports.
impl State {
    /// Whether a join may begin: lost partitions have had their notice, and no commit of a
    /// non-member is left to send.
    pub(crate) fn may_join(&self) -> bool {
        let is_wanted = self.subscription.needs_group() && self.member.is_polled();
        is_wanted
            && self.table.is_empty()
            && self.commits.is_idle()
            && self.faults.fatal().is_none()
    }

    pub(crate) fn must_leave(&self) -> bool {
        self.member.must_leave(!self.table.is_empty())
    }

    pub(crate) fn has_left(&mut self) {
        self.member.has_left(!self.table.is_empty(), &mut self.faults);
        if !self.subscription.needs_group() {
            self.faults.clear(&Source::Coordinator);
        }
    }

    pub(crate) fn joined(&mut self, identity: Identity) {
        if self.member.joined(identity) {
            self.commits.retry_now();
        }
    }

    /// The coordinator has just shown that it knows this member.
    pub(crate) fn renew_session(&mut self, timeout: Duration, now: Instant) {
        // After a freeze, a reply that waited in the socket must not revive the session.
        self.check_deadlines(now);
        self.member.renew_session(timeout, now);
    }

    /// Sets what the member should own. The rest stops flowing at once.
    pub(crate) fn grant(&mut self, mut target: BTreeSet<TopicPartition>) {
        if self.member.is_in_group() && !self.member.is_leaving() {
            target.retain(|name| self.subscription.covers(name.topic(), &self.metadata));
            self.offer.grant(target, &mut self.table, &mut self.faults);
        }
    }

    pub(crate) fn revoke_all(&mut self) {
        self.offer.narrow(|_| false, &mut self.table, &mut self.faults);
    }

    /// Gives everything up, leaves, and then joins again.
    pub(crate) fn step_down(&mut self) {
        self.member.leave_in_order();
        self.revoke_all();
    }

    /// Whether everything that had to go has gone.
    pub(crate) fn is_reconciled(&self) -> bool {
        self.table.leaving().is_empty() && self.table.releasing().is_empty()
    }

    /// Ends the membership if the application or the coordinator has been silent for too long.
    /// Otherwise gives the next deadline.
    #[inline]
    pub(crate) fn check_deadlines(&mut self, now: Instant) -> Option<Instant> {
        self.member.check_deadlines(now).unwrap_or_else(|expiry| self.expire(expiry, now))
    }

    #[cold]
    fn expire(&mut self, expiry: Expiry, now: Instant) -> Option<Instant> {
        // The group has not announced this loss, so a shutdown that comes next must not hide it.
        self.note_uncommitted(&self.table.names(), Uncommitted::Lost, now);
        match expiry {
            Expiry::PollInterval => {
                self.lose_membership("`max.poll.interval.ms` passed without a poll", now);
                let (group, limit) = (self.settings.group(), self.settings.max_poll_interval);
                self.faults
                    .report(Failure::Retriable(Error::PollIntervalExceeded { group, limit }));
            }
            // A member with nothing to lose goes on with its join.
            Expiry::Session if self.table.is_empty() && !self.offer.has_partitions() => {}
            Expiry::Session => {
                self.lose_membership("the coordinator did not answer for a session timeout", now);
            }
        }
        self.check_deadlines(now)
    }

    /// Returns whether there was a membership to lose.
    pub(crate) fn lose_membership(&mut self, reason: &str, now: Instant) -> bool {
        if !self.member.lose() {
            return false;
        }
        let lost = self.table.names();
        if !self.subscription.needs_group() {
            self.note_uncommitted(&lost, Uncommitted::Lost, now);
        }
        self.offer.withdraw();
        let released = self.table.lose_all(&mut self.faults);
        self.remove(&released, now);
        self.commits.void(&lost, &mut self.faults);
        if !lost.is_empty() && !self.closed {
            let reason = reason.to_owned();
            log(move || tracing::warn!(partitions = %lost, reason, "partitions lost"));
        }
        true
    }
}

/// The callbacks, and what follows them.
impl State {
    /// The assign notice that is due, if any. No callback may be running.
    #[inline]
    pub(crate) fn next_assignment(&mut self, now: Instant) -> Option<Notice> {
        let offered = self.offer.take_due(&self.table, now)?;
        self.add(&offered, Stage::Offered, now);
        Some(Notice::Assign(offered))
    }

    fn add(&mut self, names: &Partitions, stage: Stage, now: Instant) {
        if !names.is_empty() {
            let refresh = refresh_to_verify_with(&mut self.metadata, now);
            names.iter().for_each(|name| self.table.insert(name, stage, refresh));
            self.router().route(names, now);
        }
        self.table.end_lineages_of_absent();
        self.releases.forget_uncommitted();
    }

    /// The assign callback takes what was offered.
    pub(crate) fn accept(&mut self, starts: &[PartitionStart]) {
        start_at(starts, &mut self.table, &mut self.faults);
        let names = starts.iter().map(|start| &start.partition);
        self.table.update(names, &mut self.faults, |entry| entry.advance_to(Stage::Assigning));
    }

    /// The revoke callback gives up what it was asked to.
    pub(crate) fn unassign(&mut self, names: &Partitions) {
        self.table.update(names, &mut self.faults, |entry| entry.advance_to(Stage::Unassigned));
    }

    /// The error callback gives up everything. The lost notice is still owed.
    pub(crate) fn disown(&mut self, now: Instant) {
        if self.lose_membership("the callback unassigned them", now) {
            self.unassign(&self.table.assignment());
        }
    }

    /// Whether a listener has been told of partitions that it still has. It never hears of those that
    /// are assigned by hand.
    pub(crate) fn listener_has_partitions(&self) -> bool {
        !self.subscription.is_manual() && self.table.len() > self.table.releasing().len()
    }

    /// Applies the end of a callback. After a failure, nothing is fetched or committed for its
    /// partitions.
    pub(crate) fn finish_notice(&mut self, notice: &Notice, succeeded: bool, now: Instant) {
        self.offer.callback_ended();
        self.extend_poll_interval(now);
        match notice {
            Notice::Assign(names) if succeeded => {
                self.offer.accepted();
                self.table.update(names, &mut self.faults, |entry| entry.advance_to(Stage::Active));
            }
            Notice::Assign(names) => {
                self.offer.refused(names, &self.table, &self.settings, now);
                self.remove(names, now);
            }
            Notice::Revoke(names) | Notice::Lost(names) => {
                let is_orderly = |name: &&_| {
                    let ownership = self.table.get(name).map(|partition| partition.ownership());
                    succeeded && matches!(ownership, Some(Ownership::Revoked { .. }))
                };
                let orderly = names.iter().filter(is_orderly).collect();
                self.remove(&names.difference(&orderly), now);
                self.release(&orderly, now);
            }
            Notice::Error(_) => {}
        }
    }

    fn release(&mut self, names: &Partitions, now: Instant) {
        let until = self.releases.drain_deadline(now);
        self.table.update(names, &mut self.faults, |entry| entry.drain(until));
    }

    pub(super) fn advance_releases(&mut self, now: Instant) -> Option<Instant> {
        if self.table.releasing().is_empty() {
            return None;
        }
        let Self { releases, auto_commit, table, commits, metadata, faults, .. } = self;
        let (over, next) = releases.advance(auto_commit, table, commits, metadata, faults, now);
        self.note_uncommitted(&over, Uncommitted::OutOfTime, now);
        self.remove(&over, now);
        next
    }

    /// Forgets partitions. Their acks become void, and their unsent commits fail.
    fn remove(&mut self, names: &Partitions, now: Instant) {
        if names.is_empty() {
            return;
        }
        if !self.subscription.needs_group() {
            self.note_uncommitted(names, Uncommitted::Lost, now);
        }
        for (name, partition) in names.iter().filter_map(|it| Some((it, self.table.get(it)?))) {
            if partition.stored().offset().is_some() {
                self.policy.forget_start(name);
            } else if !self.settings.enable_auto_commit
                && let Some((topic, done)) =
                    partition.topic().zip(self.table.commit_point(partition))
            {
                // A consumer that never commits must not read everything again after a rebalance.
                self.policy.advance_start(name, topic, done);
            }
        }
        self.commits.void(names, &mut self.faults);
        self.table.remove(names, &mut self.faults);
        let Self { subscription, metadata, table, policy, .. } = self;
        if !subscription.is_manual() {
            let has_gone = |topic: &str| {
                names.iter().any(|name| name.topic() == topic) && !table.has_topic(topic)
            };
            policy.retain(|topic| subscription.covers(topic, metadata) || !has_gone(topic));
        }
    }

    pub(crate) fn note_uncommitted(&mut self, names: &Partitions, why: Uncommitted, now: Instant) {
        let Self { releases, table, metadata, faults, .. } = self;
        releases.note_uncommitted(names, why, table, metadata, faults, now);
    }
}
