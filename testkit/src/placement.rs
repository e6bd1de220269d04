//! Puts partitions and coordinators on brokers, and finds them for clients.

use ottla_protocol::ErrorCode;

use crate::{
    log::Log,
    settings::Settings,
    state::State,
    topics::{Replicated, Topic},
};

impl State {
    pub(crate) fn add_partitions(&mut self, topic: &str, count: i32, settings: &Settings) {
        let Some(topic) = self.topics.by_name.get_mut(topic) else { return };
        let brokers: Vec<_> = self.nodes.members().map(|node| node.id).collect();
        let copies =
            topic.replication_factor.unwrap_or(settings.replication_factor).min(brokers.len());
        for _ in 0..count {
            let first = topic.partitions.len() % brokers.len();
            let replicas: Vec<_> =
                brokers.iter().copied().cycle().skip(first).take(copies).collect();
            let leader = replicas.iter().copied().find(|&replica| self.nodes.is_running(replica));
            let log = Log::new();
            topic.partitions.push(Replicated { replicas, leader, epoch: 0, offline: false, log });
        }
        self.metadata_version += 1;
    }

    /// Deletes a topic, and the offsets that groups have committed for it.
    pub(crate) fn delete_topic(&mut self, name: &str) {
        self.topics.delete(name);
        self.groups.forget_topic(name);
        self.metadata_version += 1;
    }

    /// Gives a removed broker's replicas to brokers that lack them, or drops them if none does.
    pub(crate) fn reassign_from(&mut self, removed: i32) {
        for Replicated { replicas, .. } in self.topics.partitions_mut() {
            let Some(index) = replicas.iter().position(|&id| id == removed) else { continue };
            let spare = self.nodes.members().filter(|node| !replicas.contains(&node.id));
            match spare.min_by_key(|node| !node.is_running()) {
                Some(node) => replicas[index] = node.id,
                None => replicas.retain(|&id| id != removed),
            }
        }
    }

    /// Finds a running broker for each partition, group and transactional id that lacks one.
    pub(crate) fn elect(&mut self) {
        for partition in self.topics.partitions_mut().filter(|partition| !partition.offline) {
            if !partition.leader.is_some_and(|leader| self.nodes.is_running(leader)) {
                let successor = partition.successor(&self.nodes);
                if successor != partition.leader {
                    partition.set_leader(successor);
                }
            }
        }
        self.groups.elect(&self.nodes);
        self.transactions.elect(&self.nodes);
    }

    /// A topic that a client has named, if it may see it.
    pub(crate) fn visible_topic(&mut self, name: &str) -> Result<&mut Topic, ErrorCode> {
        if self.denied_topics.contains(name) {
            return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        }
        self.topics.by_name.get_mut(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// A partition that a client has named, if it may see it.
    pub(crate) fn visible(&self, topic: &str, partition: i32) -> Result<&Replicated, ErrorCode> {
        if self.denied_topics.contains(topic) {
            return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        }
        self.topics.partition(topic, partition).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }
}
