//! What the application may read of the state.

use tokio::time::Instant;

use super::State;
use crate::{GroupMetadata, GroupState, Stats};

impl State {
    pub(super) fn stats(&mut self, bytes_received: u64, bytes_sent: u64, now: Instant) -> Stats {
        self.table.acks().settle(&mut self.faults, now);
        let (rebalances, unacked) = (self.member.rebalances(), self.table.acks().used());
        Stats {
            group_state: self.group_state(),
            partitions: self.table.stats(now),
            rebalances: rebalances.count,
            rebalance_time: rebalances.total_time,
            last_rebalance_time: rebalances.last_time,
            records: self.delivery.records(),
            commits: self.commits.answered(),
            bytes_received,
            bytes_sent,
            faults: self.faults.raised(),
            errors: self.faults.reported(),
            offset_resets: self.table.offset_resets(),
            prefetched_bytes: self.table.prefetched_bytes(),
            unacked_records: unacked.records,
            unacked_bytes: unacked.bytes,
        }
    }

    fn group_state(&self) -> GroupState {
        match self.member.is_in_group() {
            _ if self.closed || self.faults.fatal().is_some() => GroupState::Stopped,
            _ if self.member.is_leaving() => GroupState::Leaving,
            false if self.subscription.needs_group() => GroupState::AwaitingPoll,
            false => GroupState::Unsubscribed,
            true if self.member.is_rebalancing() => GroupState::Rebalancing,
            true if !self.offer.is_taken_up(&self.table) => GroupState::Rebalancing,
            true => GroupState::Stable,
        }
    }

    pub(crate) fn group_metadata(&self) -> Option<GroupMetadata> {
        let group_id = self.settings.group_id.clone()?;
        if self.subscription.is_manual() {
            return Some(GroupMetadata::new(group_id, "", -1, None));
        }
        let (identity, instance_id) = (self.member.identity()?, &self.settings.group_instance_id);
        Some(GroupMetadata::new(
            group_id,
            &*identity.member_id,
            identity.generation,
            instance_id.clone(),
        ))
    }
}
