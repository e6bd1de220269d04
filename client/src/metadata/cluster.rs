//! What is known about brokers and topics.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use ottla_protocol::{ErrorCode, TopicPartition, messages::MetadataResponse};
use tokio::time::Instant;

use super::{Broker, Leader, NodeId, PartitionInfo, Topic, topic::CONFIRM_AFTER};
use crate::{Error, Failure, address::BrokerAddress};

/// A client that follows all topics remembers this many deleted ones, so that it can tell when one
/// is created again.
const DELETED_KEPT: usize = 1000;

/// The topics that a request asks about.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub all: bool,
    pub names: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Cluster {
    brokers: BTreeMap<NodeId, Broker>,
    topics: BTreeMap<Arc<str>, Topic>,
    /// The latest topics that were known, deleted and then dropped from `topics`.
    deleted: VecDeque<Arc<str>>,
}

impl Cluster {
    /// Before Metadata v9, epochs go stale during reassignments, so they are not to be trusted.
    pub(super) fn update(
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
            if wanted.names.contains(&*name) || (wanted.all && !topic.is_confirmed()) {
                self.topics.entry(name).or_insert(topic);
            } else if wanted.all && topic.was_deleted() {
                self.deleted.push_front(name);
                self.deleted.truncate(DELETED_KEPT);
            }
        }
    }

    fn discover(&mut self, name: String) -> (Arc<str>, Topic) {
        let earlier = self.deleted.iter().position(|deleted| **deleted == name);
        let was_deleted = earlier.and_then(|index| self.deleted.remove(index)).is_some();
        (name.into(), if was_deleted { Topic::recreated() } else { Topic::default() })
    }

    /// Whether the last reply refused some topic, or contradicted what is known of it.
    pub fn is_suspect(&self) -> bool {
        self.topics.values().any(Topic::is_suspect)
    }

    /// Whether such a reply is not yet believed, so that the next request should go to another broker.
    pub(super) fn needs_second_opinion(&self) -> bool {
        self.topics.values().any(|topic| topic.is_suspect() && !topic.is_confirmed())
    }

    pub(super) fn note_leader(&mut self, name: &TopicPartition, leader: Leader) {
        if let Some(topic) = self.topics.get_mut(name.topic()) {
            topic.set_leader(name.partition(), leader);
        }
    }

    pub(super) fn note_broker(&mut self, node: NodeId, broker: Broker) {
        self.brokers.insert(node, broker);
    }

    pub fn brokers(&self) -> &BTreeMap<NodeId, Broker> {
        &self.brokers
    }

    /// The topics of the last request, including those that it found missing.
    pub fn topics(&self) -> &BTreeMap<Arc<str>, Topic> {
        &self.topics
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name)
    }

    pub fn address(&self, node: NodeId) -> Option<&BrokerAddress> {
        self.brokers.get(&node).map(|broker| &broker.address)
    }

    /// Where to reach a broker that has partitions.
    pub fn dial(&self, node: NodeId) -> Result<BrokerAddress, Error> {
        let gone = || Error::connection(node, "the cluster no longer lists it");
        self.address(node).cloned().ok_or_else(gone)
    }

    pub fn partition(&self, name: &TopicPartition) -> Option<&PartitionInfo> {
        self.topics.get(name.topic())?.partitions().get(&name.partition())
    }

    /// The partition's leader, or why it has none that can be dialled.
    pub fn locate(&self, name: &TopicPartition) -> Result<(NodeId, Leader), Failure> {
        let leader = self.partition(name).map(|info| info.leader).unwrap_or_default();
        if let Some(node) = leader.node.filter(|node| self.brokers.contains_key(node)) {
            return Ok((node, leader));
        }
        let topic = self.topics.get(name.topic());
        Err(match topic.and_then(|topic| topic.failure(name.topic())) {
            Some(failure) => failure,
            None => match topic.filter(|_| self.partition(name).is_none()) {
                Some(topic) => Failure::Retriable(Error::UnknownPartition {
                    partition: name.clone(),
                    count: topic.partitions().len(),
                }),
                None => {
                    let code = self.partition(name).and_then(|info| info.error);
                    let code = code.unwrap_or(ErrorCode::LEADER_NOT_AVAILABLE);
                    Failure::Retriable(Error::partition(name, code))
                }
            },
        })
    }
}

/// A partition that brokers have not listed since `since` is in the end taken not to exist, which
/// makes its failure persistent. Other failures are returned as they are.
pub fn confirm_missing(failure: Failure, since: Instant, now: Instant) -> Failure {
    match failure {
        Failure::Retriable(error @ Error::UnknownPartition { .. })
            if now >= since + CONFIRM_AFTER =>
        {
            Failure::Persistent(error)
        }
        other => other,
    }
}
