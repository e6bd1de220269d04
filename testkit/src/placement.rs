//! Puts partitions and coordinators on brokers, and finds them for clients.

use ottla_protocol::ErrorCode;

use crate::{log::Log, settings::Settings, state::State, topics::Replicated};

impl State {
    pub(crate) fn add_partitions(&mut self, topic: &str, count: i32, settings: &Settings) {
        let Some(topic) = self.topics.by_name.get_mut(topic) else { return };
        let brokers = self.nodes.0.iter().map(|node| node.id).cycle();
        let copies = settings.replication_factor.min(self.nodes.0.len());
        for _ in 0..count {
            let first = topic.partitions.len() % self.nodes.0.len();
            let replicas: Vec<_> = brokers.clone().skip(first).take(copies).collect();
            let leader = replicas.iter().copied().find(|&replica| self.nodes.is_running(replica));
            let log = Log::new();
            topic.partitions.push(Replicated { replicas, leader, epoch: 0, offline: false, log });
        }
        self.metadata_version += 1;
    }

    /// Finds a running broker for each partition and group that lacks one.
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
    }

    /// A partition that a client has named, if it may see it.
    pub(crate) fn visible(&self, topic: &str, partition: i32) -> Result<&Replicated, ErrorCode> {
        if self.denied_topics.contains(topic) {
            return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        }
        self.topics.partition(topic, partition).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }
}
