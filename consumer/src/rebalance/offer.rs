//! The handshake between the group and the application.
//!
//! The group task says what this member should own, and waits until the rest is given up. `poll`
//! derives the next [`Notice`] from the difference. Neither waits for the other otherwise, so a loss
//! or another rebalance may come at any point of a callback.

use std::{collections::BTreeSet, time::Duration};

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use crate::{
    config::Settings,
    error::{Error, Faults},
    partitions::PartitionTable,
    state::{Wake, log},
};

const SUSPENSION_WARNING: Duration = Duration::from_secs(5);

/// What a callback is run for.
#[derive(Clone, Debug)]
pub(crate) enum Notice {
    Assign(Partitions),
    Revoke(Partitions),
    Lost(Partitions),
    Error(Error),
}

/// The revoked or lost notice that is owed, if any. No callback may be running.
#[inline]
pub(crate) fn next_revocation(table: &PartitionTable) -> Option<Notice> {
    if table.leaving().is_empty() {
        return None;
    }
    let lost = table.names_where(|partition| partition.ownership().is_lost());
    Some(match lost.is_empty() {
        true => Notice::Revoke(table.leaving().iter().collect()),
        false => Notice::Lost(lost),
    })
}

/// What the group has granted and the application has not been told of yet.
#[derive(Debug, Default)]
pub(crate) struct Offer {
    /// `Some` from the end of a rebalance, which is announced even if it brought nothing.
    partitions: Option<BTreeSet<TopicPartition>>,
    /// Assign callbacks in a row that have failed, and when the next may run.
    failures: u32,
    retry_at: Option<Instant>,
    /// Since when the running callback has not been driven.
    suspended_since: Option<Instant>,
    wake: Wake,
}

impl Offer {
    /// Sets what the member should own. The rest stops flowing at once.
    pub(crate) fn grant(
        &mut self,
        mut target: BTreeSet<TopicPartition>,
        table: &mut PartitionTable,
        faults: &mut Faults,
    ) {
        table.update_all(faults, |name, entry| {
            if !(entry.ownership().is_held() && target.remove(name)) {
                entry.revoke();
            }
        });
        (self.partitions, self.wake) = (Some(target), Wake::ALL);
    }

    /// Gives up the topics that `keep` refuses.
    pub(crate) fn narrow(
        &mut self,
        keep: impl Fn(&str) -> bool,
        table: &mut PartitionTable,
        faults: &mut Faults,
    ) {
        let going: Vec<_> = table.names().into_iter().filter(|name| !keep(name.topic())).collect();
        table.update(&going, faults, |entry| entry.revoke());
        self.partitions.take_if(|offered| {
            offered.retain(|name| keep(name.topic()));
            offered.is_empty()
        });
        self.wake = Wake::ALL;
    }

    /// Revokes everything and offers it again, so that one listener can hand over to another
    /// without the group noticing.
    pub(crate) fn offer_again(&mut self, table: &mut PartitionTable, faults: &mut Faults) {
        let active = table.names_where(|partition| partition.ownership().is_active());
        table.update(&active, faults, |entry| entry.revoke());
        self.extend(active);
    }

    fn extend(&mut self, partitions: Partitions) {
        if !partitions.is_empty() {
            self.partitions.get_or_insert_default().extend(partitions);
        }
    }

    /// The member is out of the group, so nothing is on offer.
    pub(crate) fn withdraw(&mut self) {
        (self.partitions, self.wake) = (None, Wake::ALL);
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.partitions.iter().flatten()
    }

    pub(crate) fn has_partitions(&self) -> bool {
        self.partitions().next().is_some()
    }

    /// What the group must take this member to own.
    pub(crate) fn owned(&self, table: &PartitionTable) -> BTreeSet<TopicPartition> {
        let kept = table.names_where(|partition| !partition.ownership().is_lost());
        kept.into_iter().chain(self.partitions().cloned()).collect()
    }

    /// Whether granting `target` would change nothing.
    pub(crate) fn matches(
        &self,
        target: &BTreeSet<TopicPartition>,
        table: &PartitionTable,
    ) -> bool {
        let held = table.names_where(|partition| partition.ownership().is_held());
        held.iter().chain(self.partitions()).collect::<BTreeSet<_>>().into_iter().eq(target)
    }

    /// Whether the application has taken up the group's last word, callbacks and all.
    pub(crate) fn is_taken_up(&self, table: &PartitionTable) -> bool {
        !self.has_partitions() && table.iter().all(|(_, it)| it.ownership().is_active())
    }

    /// The partitions of the assign notice that is due, if any. No callback may be running.
    #[inline]
    pub(crate) fn take_due(&mut self, table: &PartitionTable, now: Instant) -> Option<Partitions> {
        let retry_at = self.retry_at;
        let offered = self.partitions.take_if(|offered| {
            // A partition that comes straight back waits for the end of its last ownership.
            retry_at.is_none_or(|at| now >= at) && table.releasing().is_disjoint(offered)
        })?;
        self.retry_at = None;
        Some(offered.into_iter().collect())
    }

    /// When an offer that failed is made again.
    pub(crate) fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.retry_at.filter(|at| self.partitions.is_some() && now < *at)
    }

    pub(crate) fn accepted(&mut self) {
        self.failures = 0;
    }

    /// The assign callback has failed. What the member still holds of `offered` is offered again.
    pub(crate) fn refused(
        &mut self,
        offered: &Partitions,
        table: &PartitionTable,
        settings: &Settings,
        now: Instant,
    ) {
        let is_held = |name: &&_| table.get(name).is_some_and(|it| it.ownership().is_held());
        self.extend(offered.iter().filter(is_held).collect());
        self.retry_at = Some(now + settings.retry_pause(self.failures));
        self.failures = self.failures.saturating_add(1);
    }

    pub(crate) fn set_callback_suspended(&mut self, since: Option<Instant>) {
        self.suspended_since = since;
        self.wake.control |= since.is_some();
    }

    pub(crate) fn callback_ended(&mut self) {
        (self.suspended_since, self.wake) = (None, Wake::ALL);
    }

    /// Warns of a callback that nobody drives. Returns when to look again.
    pub(crate) fn check_suspension(&mut self, now: Instant) -> Option<Instant> {
        let due = self.suspended_since? + SUSPENSION_WARNING;
        if now < due {
            return Some(due);
        }
        self.suspended_since = None;
        log(|| {
            tracing::warn!(
                "a rebalance callback has been suspended for {SUSPENSION_WARNING:?}, since `poll` \
                 was cancelled; it keeps what it holds until `poll` or `finish_rebalance` is awaited"
            );
        });
        None
    }

    #[inline]
    pub(crate) fn take_wake(&mut self) -> Wake {
        std::mem::take(&mut self.wake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::partitions::testing::{Fixture, name, names};

    #[test]
    fn a_grant_revokes_what_it_leaves_out_and_offers_only_what_is_new() {
        let (Fixture { mut table, mut faults, now, .. }, mut offer) =
            (Fixture::new(2), Offer::default());
        offer.grant([name(1), name(2)].into(), &mut table, &mut faults);
        assert!(matches!(next_revocation(&table), Some(Notice::Revoke(it)) if it == names([0])));
        assert_eq!(offer.owned(&table), [name(0), name(1), name(2)].into());
        assert_eq!(offer.take_due(&table, now), Some(names([2])));
        assert_eq!(offer.take_due(&table, now), None);
    }

    #[test]
    fn a_rebalance_that_brings_nothing_is_announced() {
        let (Fixture { mut table, mut faults, now, .. }, mut offer) =
            (Fixture::new(1), Offer::default());
        offer.grant([name(0)].into(), &mut table, &mut faults);
        assert_eq!(offer.take_due(&table, now), Some(names([])));
    }

    #[test]
    fn a_partition_is_not_offered_while_its_last_ownership_drains() {
        let (Fixture { mut table, mut faults, now, .. }, mut offer) =
            (Fixture::new(1), Offer::default());
        table.update([&name(0)], &mut faults, |entry| entry.drain(now));
        offer.grant([name(0)].into(), &mut table, &mut faults);
        assert_eq!(offer.take_due(&table, now), None);
        table.remove(&names([0]), &mut faults);
        assert_eq!(offer.take_due(&table, now), Some(names([0])));
    }

    #[test]
    fn a_loss_is_told_in_place_of_a_revoke_that_is_still_owed() {
        let (Fixture { mut table, mut faults, .. }, mut offer) =
            (Fixture::new(2), Offer::default());
        offer.grant([name(0)].into(), &mut table, &mut faults);
        table.lose_all(&mut faults);
        assert!(matches!(next_revocation(&table), Some(Notice::Lost(it)) if it == names([0, 1])));
    }
}
