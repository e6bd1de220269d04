//! What the application may read of the state.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{State, Subscription};
use crate::{
    offset::CommitOffset,
    stats::{GroupMetadata, PartitionStats, Stats},
};

#[derive(Debug, Default)]
pub(super) struct Counters {
    pub(super) records: u64,
    pub(super) commits: u64,
    pub(super) offset_resets: u64,
    pub(super) rebalances: u64,
    pub(super) rebalance_time: Duration,
    pub(super) last_rebalance: Option<Duration>,
}

impl State {
    pub(crate) fn stats(&mut self, bytes_received: u64, bytes_sent: u64, now: Instant) -> Stats {
        self.settle_acks(now);
        let mut partitions = BTreeMap::new();
        for (name, partition) in self.partitions.iter().filter(|(_, p)| p.is_assigned()) {
            let commit_point = self.commit_point(partition);
            let ledger = self.ledgers.get_mut(partition.lease());
            let stats = PartitionStats {
                position: partition.position(),
                commit_point,
                committed: partition.committed.as_ref().map(CommitOffset::offset),
                end_offset: partition.log_end,
                paused: partition.paused,
                unacked_records: ledger.as_ref().map_or(0, |ledger| ledger.usage().records),
                blocked_for: ledger.and_then(|ledger| ledger.blocker(now)).map(|(_, age)| age),
            };
            partitions.insert(name.clone(), stats);
        }
        Stats {
            group_state: self.group_state(),
            partitions,
            rebalances: self.counters.rebalances,
            rebalance_time: self.counters.rebalance_time,
            last_rebalance_time: self.counters.last_rebalance,
            records: self.counters.records,
            commits: self.counters.commits,
            bytes_received,
            bytes_sent,
            faults: self.faults.raised,
            errors: self.faults.reported,
            offset_resets: self.counters.offset_resets,
            prefetched_bytes: self.prefetched_bytes(),
            unacked_records: self.ledgers.used().records,
            unacked_bytes: self.ledgers.used().bytes,
        }
    }

    pub(crate) fn group_metadata(&self) -> Option<GroupMetadata> {
        let group_id = self.settings.group_id.clone()?;
        Some(match self.subscription {
            Subscription::Manual => GroupMetadata::new(group_id, String::new(), -1, None),
            _ => GroupMetadata::new(
                group_id,
                self.identity()?.member_id.clone(),
                self.identity()?.generation,
                self.settings.group_instance_id.clone(),
            ),
        })
    }
}
