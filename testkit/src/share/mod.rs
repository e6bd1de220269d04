//! What partition leaders keep for share groups (KIP-932): each group's settings and share
//! partitions, and the members' sessions. Membership is the group coordinator's business.

mod partition;
mod session;
mod settings;

use std::collections::BTreeMap;

use ottla_protocol::{ErrorCode, TopicId, messages::AcknowledgementBatch};
use tokio::time::Instant;

pub(crate) use self::{
    partition::{Demand, SharePartition},
    session::{CLOSE, OPEN, SessionKey, ShareSessions},
    settings::ShareSettings,
};
use crate::{
    DeliveryState,
    network::Network,
    topics::{Replicated, Topics},
};

pub(crate) type PartitionKey = (TopicId, i32);

#[derive(Default)]
struct GroupShares {
    settings: ShareSettings,
    partitions: BTreeMap<PartitionKey, SharePartition>,
}

#[derive(Default)]
pub(crate) struct Shares {
    pub(crate) sessions: ShareSessions,
    groups: BTreeMap<String, GroupShares>,
    /// Locks have ended, so a waiting fetch may find something to acquire.
    has_unlocked: bool,
}

impl Shares {
    pub(crate) fn settings(&self, group: &str) -> ShareSettings {
        self.groups.get(group).map(|group| group.settings).unwrap_or_default()
    }

    pub(crate) fn settings_mut(&mut self, group: &str) -> &mut ShareSettings {
        &mut self.groups.entry(group.to_owned()).or_default().settings
    }

    pub(crate) fn partition(&self, group: &str, key: PartitionKey) -> Option<&SharePartition> {
        self.groups.get(group)?.partitions.get(&key)
    }

    /// The share partition, for a fetch at its leader. The first fetch fixes where the group starts.
    pub(crate) fn load(
        &mut self,
        group: &str,
        key: PartitionKey,
        led: &Replicated,
    ) -> &mut SharePartition {
        let GroupShares { settings, partitions } = self.groups.entry(group.to_owned()).or_default();
        let share =
            partitions.entry(key).or_insert_with(|| SharePartition::new(&led.log, settings));
        share.load(led.epoch);
        share
    }

    /// Applies well-formed acknowledgements at the partition's leader.
    pub(crate) fn acknowledge(
        &mut self,
        session: &SessionKey,
        key: PartitionKey,
        batches: &[AcknowledgementBatch],
    ) -> Result<(), ErrorCode> {
        let unknown = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        let GroupShares { settings, partitions } =
            self.groups.get_mut(&session.group).ok_or(unknown)?;
        let share = partitions.get_mut(&key).filter(|share| share.is_loaded()).ok_or(unknown)?;
        self.has_unlocked = true;
        share.acknowledge(&session.member, batches, settings)
    }

    /// Ends a session, and releases what its member holds in the session's partitions. Records of a
    /// partition that the member had the session forget stay locked.
    pub(crate) fn close(&mut self, key: &SessionKey) {
        let Some(session) = self.sessions.remove(key) else { return };
        let Some(group) = self.groups.get_mut(&key.group) else { return };
        for partition in session.partitions() {
            if let Some(share) = group.partitions.get_mut(partition) {
                share.unlock(DeliveryState::SessionClosed, &group.settings, |delivery, _| {
                    delivery.member_id == key.member
                });
            }
        }
        self.has_unlocked = true;
    }

    /// Catches up with what has happened to partitions and connections. Returns whether locks have
    /// ended since the last call.
    pub(crate) fn follow(&mut self, topics: &mut Topics, network: &Network) -> bool {
        // Leaders come first: a broker that stops cannot record that its connections closed.
        for group in self.groups.values_mut() {
            group.partitions.retain(|&(topic, index), share| {
                let partition = topics.partition_by_id(topic, index);
                partition.map(|it| share.follow(&it.log, it.epoch)).is_some()
            });
        }
        for key in self.sessions.disconnected(|connection| network.open.contains_key(&connection)) {
            self.close(&key);
        }
        std::mem::take(&mut self.has_unlocked)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let shares = self.groups.values().flat_map(|group| group.partitions.values());
        shares.filter_map(SharePartition::next_expiry).min()
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        for GroupShares { settings, partitions } in self.groups.values_mut() {
            for share in partitions.values_mut() {
                if share.next_expiry().is_some_and(|next| next <= now) {
                    share.unlock(DeliveryState::Expired, settings, |_, until| until <= now);
                    self.has_unlocked = true;
                }
            }
        }
    }

    /// Ends all of a group's locks, whatever time they have left.
    pub(crate) fn expire_all(&mut self, group: &str) {
        let Some(GroupShares { settings, partitions }) = self.groups.get_mut(group) else { return };
        for share in partitions.values_mut() {
            share.unlock(DeliveryState::Expired, settings, |_, _| true);
        }
        self.has_unlocked = true;
    }
}
