//! Topics, and where their partitions live.

use std::{cmp::Ordering, collections::BTreeMap};

use ottla_protocol::{ErrorCode, TopicId};

use crate::{log::Log, nodes::Nodes};

pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) partitions: Vec<Replicated>,
    /// What a client has asked for in place of the cluster's.
    pub(crate) replication_factor: Option<usize>,
    /// Settings that clients can read back. They have no effect.
    pub(crate) configs: BTreeMap<String, String>,
}

/// A partition. Its replicas share one log, so followers never lag.
pub(crate) struct Replicated {
    pub(crate) replicas: Vec<i32>,
    pub(crate) leader: Option<i32>,
    pub(crate) epoch: i32,
    /// The test has taken the leader away, so none is elected.
    pub(crate) offline: bool,
    pub(crate) log: Log,
}

impl Replicated {
    pub(crate) fn set_leader(&mut self, leader: Option<i32>) {
        self.leader = leader;
        self.epoch += 1;
        // The log gets the new epoch even if nobody leads, since a test can still append to it.
        self.log.begin_epoch(self.epoch);
    }

    /// The next running replica after the leader, or the leader itself if there is no other.
    pub(crate) fn successor(&self, nodes: &Nodes) -> Option<i32> {
        let leader = self.replicas.iter().position(|&replica| Some(replica) == self.leader);
        let (before, after) = self.replicas.split_at(leader.map_or(0, |index| index + 1));
        after.iter().chain(before).copied().find(|&replica| nodes.is_running(replica))
    }

    /// Checks that `broker` may serve the partition to a client that knows `epoch` (-1 for any).
    /// Like Kafka, it checks the epoch first, so a follower answers an old one with
    /// `FENCED_LEADER_EPOCH` and not `NOT_LEADER_OR_FOLLOWER`.
    pub(crate) fn check_leader(
        &self,
        broker: i32,
        epoch: i32,
        follower_may_answer: bool,
    ) -> Result<(), ErrorCode> {
        if self.leader.is_none() || !self.replicas.contains(&broker) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        match epoch.cmp(&self.epoch) {
            Ordering::Less if epoch != -1 => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ if follower_may_answer || self.leader == Some(broker) => Ok(()),
            _ => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
    }
}

#[derive(Default)]
pub(crate) struct Topics {
    pub(crate) by_name: BTreeMap<String, Topic>,
    names: BTreeMap<TopicId, String>,
    created: u128,
}

impl Topics {
    pub(crate) fn create(&mut self, name: &str) -> TopicId {
        // Multiplying a counter by an odd number gives distinct ids that look random, and that are
        // the same in every run.
        self.created += 1;
        let id = self.created.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        let id = TopicId::from_bytes(id.to_be_bytes());
        let (partitions, configs) = Default::default();
        let topic = Topic { id, partitions, replication_factor: None, configs };
        self.by_name.insert(name.to_owned(), topic);
        self.names.insert(id, name.to_owned());
        id
    }

    pub(crate) fn delete(&mut self, name: &str) {
        if let Some(topic) = self.by_name.remove(name) {
            self.names.remove(&topic.id);
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Topic> {
        self.by_name.get(name)
    }

    pub(crate) fn name(&self, id: TopicId) -> Option<&str> {
        self.names.get(&id).map(String::as_str)
    }

    /// The topic that a request means. Versions with topic ids go by the id alone.
    pub(crate) fn resolve(
        &self,
        name: &str,
        id: TopicId,
        by_id: bool,
    ) -> Result<String, ErrorCode> {
        let name = if by_id { self.name(id) } else { Some(name) };
        name.map(str::to_owned).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    /// Fills in the name of a topic that a request gives by id.
    pub(crate) fn fill_name(&self, name: &mut String, id: TopicId) {
        if let Some(known) = self.name(id) {
            known.clone_into(name);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Topic)> {
        self.by_name.iter().map(|(name, topic)| (name.as_str(), topic))
    }

    pub(crate) fn partition(&self, topic: &str, partition: i32) -> Option<&Replicated> {
        self.get(topic)?.partitions.get(usize::try_from(partition).ok()?)
    }

    pub(crate) fn partition_mut(&mut self, topic: &str, partition: i32) -> Option<&mut Replicated> {
        self.by_name.get_mut(topic)?.partitions.get_mut(usize::try_from(partition).ok()?)
    }

    pub(crate) fn partition_by_id(
        &mut self,
        topic: TopicId,
        index: i32,
    ) -> Option<&mut Replicated> {
        self.by_name
            .get_mut(self.names.get(&topic)?)?
            .partitions
            .get_mut(usize::try_from(index).ok()?)
    }

    pub(crate) fn partitions_mut(&mut self) -> impl Iterator<Item = &mut Replicated> {
        self.by_name.values_mut().flat_map(|topic| &mut topic.partitions)
    }
}

pub(crate) fn is_valid_name(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
