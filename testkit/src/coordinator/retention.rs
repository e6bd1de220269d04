//! When committed offsets expire (KIP-211 and KIP-496).

use std::{collections::BTreeSet, time::Duration};

use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{GroupState, Membership};

impl GroupState {
    /// The offsets that expire unless the group changes, each with its time.
    pub(super) fn offset_deadlines(
        &self,
        retention: Duration,
    ) -> impl Iterator<Item = (&TopicPartition, Instant)> {
        // `None` keeps every offset.
        let subscribed = match &self.membership {
            Membership::Absent | Membership::Share(_) => Some(BTreeSet::new()),
            Membership::Classic(group) => group.subscribed_topics(),
            Membership::Consumer(group) => Some(group.subscribed_topics()),
        };
        let empty_since = match &self.membership {
            Membership::Classic(group) => group.empty_since(),
            _ => None,
        };
        self.offsets.iter().filter_map(move |(partition, commit)| {
            if subscribed.as_ref()?.contains(partition.topic()) || self.is_pending(partition) {
                return None;
            }
            Some((partition, empty_since.unwrap_or(commit.at).checked_add(retention)?))
        })
    }

    pub(super) fn expire_offsets(&mut self, now: Instant, retention: Duration) {
        let due = self.offset_deadlines(retention).filter(|(_, deadline)| *deadline <= now);
        for partition in due.map(|(partition, _)| partition.clone()).collect::<Vec<_>>() {
            self.offsets.remove(&partition);
        }
    }
}
