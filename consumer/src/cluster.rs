//! What is known about brokers and topics, and how a reply that may be stale changes it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    sync::Arc,
    time::Duration,
};

use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition,
    messages::{MetadataResponse, MetadataResponseTopic},
};
use tokio::time::Instant;

use crate::{address::BrokerAddress, error::Error, reaction::Setback};

/// How long brokers must insist on a step backwards, such as a topic vanishing, to be believed.
/// One that lags says the same for a moment.
const DOUBT: Duration = Duration::from_secs(2);

/// A pattern remembers this many deleted topics, so as to read a successor from its start.
const DELETED_KEPT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId(pub(crate) i32);

impl NodeId {
    /// The wire writes "no broker" as a negative id.
    pub(crate) fn from_wire(id: i32) -> Option<Self> {
        (id >= 0).then_some(Self(id))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Broker {
    pub(crate) address: BrokerAddress,
    pub(crate) rack: Option<String>,
}

impl Broker {
    pub(crate) fn from_wire(host: String, port: i32, rack: Option<String>) -> Option<Self> {
        Some(Self { address: BrokerAddress::new(host, u16::try_from(port).ok()?), rack })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) node: Option<NodeId>,
    pub(crate) epoch: Option<i32>,
}

impl Leader {
    pub(crate) fn from_wire(node: i32, epoch: i32) -> Self {
        Self { node: NodeId::from_wire(node), epoch: (epoch >= 0).then_some(epoch) }
    }

    pub(crate) fn is_older_than(self, other: Self) -> bool {
        matches!((self.epoch, other.epoch), (Some(ours), Some(theirs)) if ours < theirs)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PartitionInfo {
    pub(crate) leader: Leader,
    pub(crate) replicas: Vec<NodeId>,
    pub(crate) offline: Vec<NodeId>,
    /// Why it has no leader, if the broker said.
    error: Option<ErrorCode>,
}

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Incarnation {
    /// Zero before Kafka 2.8.
    pub(crate) id: TopicId,
    /// Counts the recreations that were inferred without an id.
    count: u64,
}

impl Incarnation {
    pub(crate) fn replaces(self, earlier: Self) -> bool {
        match self.id.is_zero() || earlier.id.is_zero() {
            true => self.count != earlier.count,
            false => self.id != earlier.id,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Topic {
    pub(crate) incarnation: Incarnation,
    pub(crate) internal: bool,
    /// Empty while the topic is unknown or refused.
    pub(crate) partitions: BTreeMap<i32, PartitionInfo>,
    /// The last reply's error.
    pub(crate) error: Option<ErrorCode>,
    /// The error is believed.
    confirmed: bool,
    /// Since when replies have contradicted what is stored here.
    doubted_since: Option<Instant>,
    /// Another id than the stored one, if the last reply gave one.
    rumoured_id: TopicId,
    replaced_id: TopicId,
}

impl Topic {
    pub(crate) fn setback(&self, name: &str) -> Option<Setback> {
        let error = Error::topic(name, self.error?);
        Some(if self.confirmed { Setback::Lasting(error) } else { Setback::Passing(error) })
    }

    /// Whether this consumer has known an earlier topic of the same name.
    pub(crate) fn was_recreated(&self) -> bool {
        self.incarnation.count > 0 || !self.replaced_id.is_zero()
    }

    fn doubt_is_over(&mut self, now: Instant) -> bool {
        now >= *self.doubted_since.get_or_insert(now) + DOUBT
    }

    fn refuse(&mut self, code: ErrorCode, now: Instant) {
        self.error = Some(code);
        let insisted = self.doubt_is_over(now);
        self.confirmed = match code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::INVALID_TOPIC_EXCEPTION => true,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => insisted,
            _ => false,
        };
        if self.confirmed && !self.partitions.is_empty() {
            self.partitions.clear();
            self.incarnation.count += u64::from(code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        }
    }

    /// Ids have no order, so another one may be a lagging broker's memory of an earlier topic. It
    /// takes two replies in a row, and going back to an id takes as long as any step backwards.
    fn believes_id(&mut self, id: TopicId, now: Instant) -> bool {
        let rumour = std::mem::take(&mut self.rumoured_id);
        if id.is_zero() || self.incarnation.id.is_zero() || id == self.incarnation.id {
            return true;
        }
        self.rumoured_id = id;
        id == rumour && (id != self.replaced_id || self.doubt_is_over(now))
    }

    fn update(&mut self, reply: MetadataResponseTopic, trust_epochs: bool, now: Instant) {
        if !reply.error_code.is_ok() {
            return self.refuse(reply.error_code, now);
        }
        if !self.believes_id(reply.topic_id, now) {
            return self.refuse(ErrorCode::INCONSISTENT_TOPIC_ID, now);
        }
        if self.error.take().is_some() {
            (self.confirmed, self.doubted_since) = (false, None);
        }
        let incarnation = Incarnation { id: reply.topic_id, ..self.incarnation };
        if incarnation.replaces(self.incarnation) {
            self.replaced_id = self.incarnation.id;
            self.partitions.clear();
        }
        self.incarnation = incarnation;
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
            self.doubted_since = None;
        } else if self.doubt_is_over(now) && incarnation.id.is_zero() {
            self.incarnation.count += 1;
            self.doubted_since = None;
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

/// Numbers metadata requests, so that a caller can wait for one that was sent after it asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RefreshId(pub(crate) u64);

/// The topics that a request asks about.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    pub(crate) all: bool,
    pub(crate) names: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Cluster {
    pub(crate) brokers: BTreeMap<NodeId, Broker>,
    pub(crate) topics: BTreeMap<Arc<str>, Topic>,
    /// The latest topics that were known, deleted and then dropped from `topics`.
    deleted: VecDeque<Arc<str>>,
}

impl Cluster {
    /// Before Metadata v9, epochs go stale during reassignments, so they are not to be trusted.
    pub(crate) fn update(
        &mut self,
        reply: MetadataResponse,
        version: i16,
        wanted: &Wanted,
        now: Instant,
    ) {
        self.brokers = (reply.brokers.into_iter())
            .filter_map(|b| Some((NodeId(b.node_id), Broker::from_wire(b.host, b.port, b.rack)?)))
            .collect();

        let mut unmentioned = std::mem::take(&mut self.topics);
        for mut topic in reply.topics {
            let Some(name) = topic.name.take() else { continue };
            let (name, mut known) =
                (unmentioned.remove_entry(name.as_str())).unwrap_or_else(|| self.discover(name));
            known.update(topic, version >= 9, now);
            self.topics.insert(name, known);
        }
        for name in wanted.names.iter().filter(|name| !self.topics.contains_key(name.as_str())) {
            unmentioned.entry(name.as_str().into()).or_default();
        }
        for (name, mut topic) in unmentioned {
            topic.refuse(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, now);
            if wanted.names.contains(&*name) || (wanted.all && !topic.confirmed) {
                self.topics.entry(name).or_insert(topic);
            } else if wanted.all && topic.incarnation.count > 0 {
                self.deleted.push_front(name);
                self.deleted.truncate(DELETED_KEPT);
            }
        }
    }

    fn discover(&mut self, name: String) -> (Arc<str>, Topic) {
        let earlier = self.deleted.iter().position(|deleted| **deleted == name);
        let count = earlier.and_then(|index| self.deleted.remove(index)).map_or(0, |_| 1);
        let incarnation = Incarnation { count, ..Default::default() };
        (name.into(), Topic { incarnation, ..Default::default() })
    }

    /// Whether some topic is in trouble, or was last described by a broker that lags.
    pub(crate) fn is_doubted(&self) -> bool {
        self.topics.values().any(|topic| topic.doubted_since.is_some())
    }

    /// Whether a doubt is open that another broker could settle.
    pub(crate) fn needs_second_opinion(&self) -> bool {
        self.topics.values().any(|topic| topic.doubted_since.is_some() && !topic.confirmed)
    }

    /// A broker has named a newer leader, so metadata that is older than that lags.
    pub(crate) fn note_leader(&mut self, name: &TopicPartition, leader: Leader) {
        let topic = self.topics.get_mut(name.topic());
        if let Some(info) = topic.and_then(|topic| topic.partitions.get_mut(&name.partition())) {
            info.leader = leader;
        }
    }

    pub(crate) fn address(&self, node: NodeId) -> Option<&BrokerAddress> {
        self.brokers.get(&node).map(|broker| &broker.address)
    }

    /// Where to reach a broker that has partitions.
    pub(crate) fn dial(&self, node: NodeId) -> Result<BrokerAddress, Error> {
        let gone = || Error::connection(node, "the cluster no longer lists it");
        self.address(node).cloned().ok_or_else(gone)
    }

    pub(crate) fn partition(&self, name: &TopicPartition) -> Option<&PartitionInfo> {
        self.topics.get(name.topic())?.partitions.get(&name.partition())
    }

    /// The partition's leader, or why it has none that can be dialled.
    pub(crate) fn locate(&self, name: &TopicPartition) -> Result<(NodeId, Leader), Setback> {
        let leader = self.partition(name).map(|info| info.leader).unwrap_or_default();
        if let Some(node) = leader.node.filter(|node| self.brokers.contains_key(node)) {
            return Ok((node, leader));
        }
        let topic = self.topics.get(name.topic());
        Err(match topic.and_then(|topic| topic.setback(name.topic())) {
            Some(setback) => setback,
            None => match topic.filter(|_| self.partition(name).is_none()) {
                Some(topic) => Setback::Passing(Error::UnknownPartition {
                    partition: name.clone(),
                    count: topic.partitions.len(),
                }),
                None => {
                    let code = self.partition(name).and_then(|info| info.error);
                    let code = code.unwrap_or(ErrorCode::LEADER_NOT_AVAILABLE);
                    Setback::Passing(Error::partition(name, code))
                }
            },
        })
    }
}

/// Hardens the suspicion that a partition does not exist, once it has stood since `since`.
pub(crate) fn believe(setback: Setback, since: Instant, now: Instant) -> Setback {
    match setback {
        Setback::Passing(error @ Error::UnknownPartition { .. }) if now >= since + DOUBT => {
            Setback::Lasting(error)
        }
        other => other,
    }
}
