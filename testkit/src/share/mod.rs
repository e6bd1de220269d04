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
    ShareDeliveryState,
    log::Log,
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
    /// A lock has run out or a start offset has moved. Kafka wakes waiting fetches for these, but
    /// not for a release: a fetch finds a released record when its wait ends.
    wakes_fetches: bool,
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

    /// The partitions in which the group has a start offset.
    pub(crate) fn started(&self, group: &str) -> impl Iterator<Item = PartitionKey> {
        self.groups.get(group).into_iter().flat_map(|group| group.partitions.keys().copied())
    }

    /// Forgets what is in flight, and starts again at `offset`.
    pub(crate) fn restart(&mut self, group: &str, key: PartitionKey, log: &Log, offset: i64) {
        let GroupShares { settings, partitions } = self.groups.entry(group.to_owned()).or_default();
        partitions.entry(key).or_insert_with(|| SharePartition::new(log, settings)).restart(offset);
    }

    /// Forgets the group's partitions of the topics that `is_meant` picks.
    pub(crate) fn forget(&mut self, group: &str, is_meant: impl Fn(TopicId) -> bool) {
        if let Some(group) = self.groups.get_mut(group) {
            group.partitions.retain(|&(topic, _), _| !is_meant(topic));
        }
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
        share.load(led.leader, led.epoch);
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
        let start = share.start();
        share.acknowledge(&session.member, batches, settings)?;
        self.wakes_fetches |= share.start() > start;
        Ok(())
    }

    /// Ends a session, and releases what its member holds in the session's partitions. Records of a
    /// partition that the member had the session forget stay locked, as do those at another leader.
    pub(crate) fn close(&mut self, key: &SessionKey) {
        let Some(session) = self.sessions.remove(key) else { return };
        let Some(group) = self.groups.get_mut(&key.group) else { return };
        for partition in session.partitions() {
            let share = group.partitions.get_mut(partition);
            if let Some(share) = share.filter(|share| share.is_loaded_at(key.broker)) {
                let start = share.start();
                share.unlock(ShareDeliveryState::SessionClosed, &group.settings, |delivery, _| {
                    delivery.member_id == key.member
                });
                self.wakes_fetches |= share.start() > start;
            }
        }
    }

    /// Catches up with what has happened to partitions and connections. Returns whether waiting
    /// fetches are to look again.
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
        std::mem::take(&mut self.wakes_fetches)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let shares = self.groups.values().flat_map(|group| group.partitions.values());
        shares.filter_map(SharePartition::next_expiry).min()
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        for GroupShares { settings, partitions } in self.groups.values_mut() {
            for share in partitions.values_mut() {
                if share.next_expiry().is_some_and(|next| next <= now) {
                    share.unlock(ShareDeliveryState::Expired, settings, |_, until| until <= now);
                    self.wakes_fetches = true;
                }
            }
        }
    }

    /// Ends all of a group's locks, whatever time they have left.
    pub(crate) fn expire_all(&mut self, group: &str) {
        let Some(GroupShares { settings, partitions }) = self.groups.get_mut(group) else { return };
        for share in partitions.values_mut() {
            share.unlock(ShareDeliveryState::Expired, settings, |_, _| true);
        }
        self.wakes_fetches = true;
    }
}
