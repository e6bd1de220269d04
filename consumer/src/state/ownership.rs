//! The handshake between the group and the application.
//!
//! The group task says what this member should own, and waits until the rest is given up. `poll`
//! derives the next [`Notice`] from the difference. Neither waits for the other otherwise, so a loss
//! or another rebalance may come at any point of a callback.

use std::{collections::BTreeSet, time::Duration};

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    Source, State,
    partition::{Claim, Stage},
};
use crate::{error::Error, offset::PartitionStart};

const SUSPENSION_WARNING: Duration = Duration::from_secs(5);

/// What a callback is run for.
#[derive(Clone, Debug)]
pub(crate) enum Notice {
    Assign(Partitions),
    Revoke(Partitions),
    Lost(Partitions),
    Error(Error),
}

/// What the group has granted and the application has not accepted yet.
#[derive(Debug, Default)]
pub(super) struct Offer {
    partitions: BTreeSet<TopicPartition>,
    /// A rebalance has ended, which is announced even if it brought nothing.
    due: bool,
    failures: u32,
    retry_at: Option<Instant>,
    /// Some partition may be owed a revoked or lost notice.
    notices_owed: bool,
    /// Since when the running callback has not been driven.
    suspended_since: Option<Instant>,
}

impl State {
    /// Sets what the member should own. The rest stops flowing at once.
    pub(crate) fn grant(&mut self, mut target: BTreeSet<TopicPartition>) {
        if !self.is_member() || self.member.leaving {
            return;
        }
        target.retain(|name| self.is_subscribed_to(name.topic()));
        self.revoke_where(|_, name| !target.contains(name));
        target.retain(|name| self.partitions.get(name).is_none_or(|p| p.claim != Claim::Held));
        self.offer.partitions = target;
        self.offer.due = true;
    }

    /// Gives up the topics that `keep` refuses.
    pub(crate) fn narrow(&mut self, keep: impl Fn(&Self, &str) -> bool) {
        self.revoke_where(|state, name| !keep(state, name.topic()));
        let mut offered = std::mem::take(&mut self.offer.partitions);
        offered.retain(|name| keep(self, name.topic()));
        self.offer.due &= !offered.is_empty();
        self.offer.partitions = offered;
    }

    /// Revokes everything and offers it again, so that one listener can hand over to another
    /// without the group noticing.
    pub(crate) fn reoffer(&mut self) {
        let live = self.partitions.iter().filter(|(_, partition)| partition.is_live());
        let live: BTreeSet<_> = live.map(|(name, _)| name.clone()).collect();
        self.revoke_where(|_, name| live.contains(name));
        self.offer.due |= !live.is_empty();
        self.offer.partitions.extend(live);
    }

    fn revoke_where(&mut self, goes: impl Fn(&Self, &TopicPartition) -> bool) {
        let going: Vec<_> =
            self.partitions.keys().filter(|name| goes(self, name)).cloned().collect();
        going.iter().for_each(|name| self.weaken(name, Claim::Revoked));
        self.wake_all();
    }

    pub(super) fn weaken(&mut self, name: &TopicPartition, claim: Claim) {
        let Some(partition) = self.partitions.get_mut(name).filter(|p| p.claim < claim) else {
            return;
        };
        partition.claim = claim;
        partition.renew(self.last_epoch.next());
        self.ledgers.revoke(partition.lease());
        self.delivery.revocations += 1;
        self.offer.notices_owed = true;
        self.layout_changed();
    }

    pub(super) fn lose_partitions(&mut self, reason: &str) {
        let lost: Partitions = self.partitions.keys().cloned().collect();
        if !lost.is_empty() && !self.closed {
            tracing::warn!(partitions = %lost, reason, "partitions lost");
        }
        self.offer.partitions.clear();
        self.offer.due = false;
        lost.iter().for_each(|name| self.weaken(name, Claim::Lost));
        self.void_commits(lost.iter());
        self.remove(self.releasing.iter().cloned().collect());
        self.wake_all();
    }

    /// What the group must take this member to own.
    pub(crate) fn owned(&self) -> BTreeSet<TopicPartition> {
        let kept = self.partitions.iter().filter(|(_, partition)| partition.claim != Claim::Lost);
        kept.map(|(name, _)| name).chain(&self.offer.partitions).cloned().collect()
    }

    /// Whether granting `target` would change nothing.
    pub(crate) fn keeps_exactly(&self, target: &BTreeSet<TopicPartition>) -> bool {
        let held = self.partitions.iter().filter(|(_, partition)| partition.claim == Claim::Held);
        let kept: BTreeSet<_> = held.map(|(name, _)| name).chain(&self.offer.partitions).collect();
        kept.into_iter().eq(target)
    }

    pub(crate) fn owns_partitions(&self) -> bool {
        !self.partitions.is_empty() || !self.offer.partitions.is_empty()
    }

    pub(super) fn offered_topics(&self) -> impl Iterator<Item = &str> {
        self.offer.partitions.iter().map(TopicPartition::topic)
    }

    /// Whether everything that had to go has gone.
    pub(crate) fn is_reconciled(&self) -> bool {
        !self.offer.notices_owed && self.releasing.is_empty()
    }

    /// Whether the application has taken up the group's last word, callbacks and all.
    pub(super) fn has_what_was_granted(&self) -> bool {
        self.offer.partitions.is_empty()
            && self.partitions.values().all(|p| p.stage == Stage::Active && p.claim == Claim::Held)
    }

    /// Whether a listener has been told of partitions that it still has.
    pub(crate) fn has_announced(&self) -> bool {
        self.partitions.values().any(|partition| !partition.is_released())
    }

    pub(crate) fn assignment_lost(&self) -> bool {
        self.offer.notices_owed && self.partitions.values().any(|p| p.claim == Claim::Lost)
    }

    /// The revoked or lost notice that is owed, if any. No callback may be running.
    #[inline]
    pub(crate) fn next_farewell(&mut self) -> Option<Notice> {
        if !self.offer.notices_owed {
            return None;
        }
        let with = |claim| -> Partitions {
            let owed = self.partitions.iter().filter(|(_, p)| !p.is_released() && p.claim == claim);
            owed.map(|(name, _)| name.clone()).collect()
        };
        let (lost, revoked) = (with(Claim::Lost), with(Claim::Revoked));
        if !lost.is_empty() {
            Some(Notice::Lost(lost))
        } else if !revoked.is_empty() {
            Some(Notice::Revoke(revoked))
        } else {
            self.recount_notices();
            None
        }
    }

    fn recount_notices(&mut self) {
        self.offer.notices_owed =
            self.partitions.values().any(|p| p.claim != Claim::Held && !p.is_released());
        self.wake.control = true;
    }

    /// The assign notice that is due, if any. No callback may be running.
    #[inline]
    pub(crate) fn next_offer(&mut self, now: Instant) -> Option<Notice> {
        if !self.offer.due
            || self.offer.retry_at.is_some_and(|at| now < at)
            || self.releasing.iter().any(|name| self.offer.partitions.contains(name))
        {
            return None;
        }
        self.offer.due = false;
        self.offer.retry_at = None;
        let offered: Partitions = std::mem::take(&mut self.offer.partitions).into_iter().collect();
        offered.iter().for_each(|name| self.insert(name, Stage::Offered));
        self.route(offered.iter(), now);
        Some(Notice::Assign(offered))
    }

    /// When an offer that failed is made again.
    pub(crate) fn offer_retry_at(&self, now: Instant) -> Option<Instant> {
        self.offer.retry_at.filter(|at| self.offer.due && now < *at)
    }

    /// The assign callback takes what was offered.
    pub(crate) fn accept(&mut self, starts: &[PartitionStart]) {
        for start in starts {
            if let Some(partition) = self.partitions.get_mut(&start.partition) {
                partition.stage = Stage::Assigning;
                self.start(start);
            }
        }
    }

    /// The revoke callback gives up what it was asked to.
    pub(crate) fn unassign(&mut self, partitions: &Partitions) {
        for name in partitions {
            if let Some(partition) = self.partitions.get_mut(name) {
                partition.stage = Stage::Unassigned;
            }
        }
    }

    /// The error callback gives up everything. The lost notice is still owed.
    pub(crate) fn disown(&mut self) {
        if self.lose_membership("the callback unassigned them") {
            let assigned = self.assignment();
            self.unassign(&assigned);
        }
    }

    /// Applies the end of a callback. Failure is closed: nothing is fetched or committed after it.
    pub(crate) fn finish_notice(&mut self, notice: &Notice, succeeded: bool, now: Instant) {
        self.offer.suspended_since = None;
        self.showed_life(now);
        let claim = |name: &TopicPartition| self.partitions.get(name).map(|p| p.claim);
        match notice {
            Notice::Assign(partitions) if succeeded => {
                self.offer.failures = 0;
                partitions.iter().for_each(|name| self.activate(name));
            }
            Notice::Assign(partitions) => {
                let kept = partitions.iter().filter(|name| claim(name) == Some(Claim::Held));
                let kept: Vec<_> = kept.cloned().collect();
                self.offer.due |= !kept.is_empty();
                self.offer.partitions.extend(kept);
                self.offer.retry_at = Some(now + self.backoff(self.offer.failures));
                self.offer.failures = self.offer.failures.saturating_add(1);
                self.remove(partitions.iter().cloned().collect());
            }
            Notice::Revoke(partitions) | Notice::Lost(partitions) => {
                let (orderly, rest) = (partitions.iter().cloned())
                    .partition(|name| succeeded && claim(name) == Some(Claim::Revoked));
                self.remove(rest);
                self.release(orderly, now);
            }
            Notice::Error(_) => {}
        }
        self.recount_notices();
        self.wake_all();
    }

    fn activate(&mut self, name: &TopicPartition) {
        if let Some(partition) = self.partitions.get_mut(name) {
            partition.stage = Stage::Active;
            self.layout_changed();
        }
    }

    /// The next report. One about the rebalance itself goes through the callback first.
    #[inline]
    pub(crate) fn next_error(&mut self) -> Result<Option<Notice>, Error> {
        // Many partitions can have a report each interval, which must not shut out the others.
        if std::mem::take(&mut self.delivery.owed_turn) && self.fatal.is_none() {
            self.wake.poll |= self.faults.has_report();
            return Ok(None);
        }
        match self.faults.next_report() {
            Some(report) if report.source == Some(Source::Rebalance) => {
                Ok(Some(Notice::Error(report.error)))
            }
            Some(report) => {
                self.delivery.owed_turn = self.faults.has_report();
                Err(report.error)
            }
            None => self.fatal.clone().map_or(Ok(None), Err),
        }
    }

    pub(crate) fn set_callback_suspended(&mut self, since: Option<Instant>) {
        self.offer.suspended_since = since;
        self.wake.control |= since.is_some();
    }

    pub(super) fn check_suspended_callback(&mut self, now: Instant) -> Option<Instant> {
        let due = self.offer.suspended_since? + SUSPENSION_WARNING;
        if now < due {
            return Some(due);
        }
        self.offer.suspended_since = None;
        tracing::warn!(
            "a rebalance callback has been suspended for {SUSPENSION_WARNING:?}, since `poll` was \
             cancelled; it keeps what it holds until `poll` or `finish_rebalance` is awaited"
        );
        None
    }
}
