//! What is known about one topic, and how a reply that may be stale changes it.
//!
//! A broker that lags behind the controller can call a live topic unknown, show an old leader, or
//! give the id of an earlier topic of the same name. Such a reply makes the topic *suspect*, and is
//! believed only once it is repeated.

use std::{collections::BTreeMap, time::Duration};

use ottla_protocol::{ErrorCode, TopicId, messages::MetadataResponseTopic};
use tokio::time::Instant;

use super::{Leader, NodeId};
use crate::{Error, Failure};

/// How long brokers must repeat a step backwards, such as a topic vanishing, before it is believed.
pub(super) const CONFIRM_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct PartitionInfo {
    pub leader: Leader,
    pub replicas: Vec<NodeId>,
    pub offline: Vec<NodeId>,
    /// Why it has no leader, if the broker said.
    pub(super) error: Option<ErrorCode>,
}

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicIdentity {
    /// Zero before Kafka 2.8.
    pub id: TopicId,
    /// Counts the recreations that were inferred without an id.
    count: u64,
}

impl TopicIdentity {
    /// Whether `earlier` was another topic, which has since been deleted.
    pub fn replaces(self, earlier: Self) -> bool {
        match self.id.is_zero() || earlier.id.is_zero() {
            true => self.count != earlier.count,
            false => self.id != earlier.id,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Topic {
    identity: TopicIdentity,
    internal: bool,
    partitions: BTreeMap<i32, PartitionInfo>,
    error: Option<ErrorCode>,
    /// The error is believed.
    confirmed: bool,
    /// Since when replies have contradicted what is stored here.
    suspect_since: Option<Instant>,
    /// Another id than the stored one, if the last reply gave one.
    unverified_id: TopicId,
    /// The id before the stored one.
    replaced_id: TopicId,
}

impl Topic {
    /// A topic whose name belonged to one that was deleted.
    pub(super) fn recreated() -> Self {
        Self { identity: TopicIdentity { count: 1, ..Default::default() }, ..Default::default() }
    }

    pub fn identity(&self) -> TopicIdentity {
        self.identity
    }

    /// Zero before Kafka 2.8, and for a topic that has never been described.
    pub fn id(&self) -> TopicId {
        self.identity.id
    }

    pub fn is_internal(&self) -> bool {
        self.internal
    }

    /// Empty while the topic is unknown or refused.
    pub fn partitions(&self) -> &BTreeMap<i32, PartitionInfo> {
        &self.partitions
    }

    /// The last reply's error.
    pub fn error(&self) -> Option<ErrorCode> {
        self.error
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.suspect_since.is_some()
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    /// Whether a topic of this name has been seen to go.
    pub(super) fn was_deleted(&self) -> bool {
        self.identity.count > 0
    }

    pub(super) fn set_leader(&mut self, partition: i32, leader: Leader) {
        if let Some(info) = self.partitions.get_mut(&partition) {
            info.leader = leader;
        }
    }

    /// The last reply's error, which is persistent once it is believed.
    pub fn failure(&self, name: &str) -> Option<Failure> {
        let error = Error::topic(name, self.error?);
        Some(if self.confirmed { Failure::Persistent(error) } else { Failure::Retriable(error) })
    }

    /// Whether this client has known an earlier topic of the same name.
    pub fn was_recreated(&self) -> bool {
        self.was_deleted() || !self.replaced_id.is_zero()
    }

    /// Marks the topic as suspect, and says whether it has been so for [`CONFIRM_AFTER`].
    fn is_repeated_for_long(&mut self, now: Instant) -> bool {
        now >= *self.suspect_since.get_or_insert(now) + CONFIRM_AFTER
    }

    pub(super) fn refuse(&mut self, code: ErrorCode, now: Instant) {
        self.error = Some(code);
        let insisted = self.is_repeated_for_long(now);
        self.confirmed = match code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::INVALID_TOPIC_EXCEPTION => true,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => insisted,
            _ => false,
        };
        if self.confirmed && !self.partitions.is_empty() {
            self.partitions.clear();
            self.identity.count += u64::from(code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        }
    }

    /// Ids have no order, so a different id may be that of an earlier topic, from a broker that lags.
    /// A new id is believed when two replies in a row give it. The id that was just replaced must
    /// also be repeated for [`CONFIRM_AFTER`].
    fn believes_id(&mut self, id: TopicId, now: Instant) -> bool {
        let previous = std::mem::take(&mut self.unverified_id);
        if id.is_zero() || self.identity.id.is_zero() || id == self.identity.id {
            return true;
        }
        self.unverified_id = id;
        id == previous && (id != self.replaced_id || self.is_repeated_for_long(now))
    }

    pub(super) fn update(
        &mut self,
        reply: MetadataResponseTopic,
        trust_epochs: bool,
        now: Instant,
    ) {
        if !reply.error_code.is_ok() {
            return self.refuse(reply.error_code, now);
        }
        if !self.believes_id(reply.topic_id, now) {
            return self.refuse(ErrorCode::INCONSISTENT_TOPIC_ID, now);
        }
        if self.error.take().is_some() {
            (self.confirmed, self.suspect_since) = (false, None);
        }
        let identity = TopicIdentity { id: reply.topic_id, ..self.identity };
        if identity.replaces(self.identity) {
            self.replaced_id = self.identity.id;
            self.partitions.clear();
        }
        self.identity = identity;
        self.internal = reply.is_internal;

        let nodes = |ids: Vec<i32>| ids.into_iter().filter_map(NodeId::from_wire).collect();
        let replied: BTreeMap<_, _> = (reply.partitions.into_iter())
            .map(|partition| {
                let epoch = if trust_epochs { partition.leader_epoch } else { -1 };
                let info = PartitionInfo {
                    leader: Leader::from_wire(partition.leader_id, epoch),
                    replicas: nodes(partition.replica_nodes),
                    offline: nodes(partition.offline_replicas),
                    error: Some(partition.error_code)
                        .filter(|code| !code.is_ok() && partition.leader_id < 0),
                };
                (partition.partition_index, info)
            })
            .collect();
        let behind = self.partitions.iter().any(|(index, known)| {
            replied.get(index).is_none_or(|info| info.leader.is_older_than(known.leader))
        });
        if !behind {
            self.suspect_since = None;
        } else if self.is_repeated_for_long(now) && identity.id.is_zero() {
            self.identity.count += 1;
            self.suspect_since = None;
            self.partitions.clear();
        }
        for (index, info) in replied {
            if self.partitions.get(&index).is_none_or(|old| !info.leader.is_older_than(old.leader))
            {
                self.partitions.insert(index, info);
            }
        }
    }
}
