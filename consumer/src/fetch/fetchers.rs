//! Which brokers have a fetch task, and which topics their requests in flight are watching.

use std::collections::{BTreeMap, BTreeSet};

use ottla_client::metadata::NodeId;
use ottla_protocol::TopicId;
use tokio::time::Instant;

/// A fetch that names its topics by id. A broker answers it as soon as one of them is deleted.
#[derive(Debug)]
struct InFlight {
    topics: BTreeSet<TopicId>,
    /// After this the silence may be the network's, and proves nothing.
    answer_by: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Fetchers {
    running: BTreeMap<NodeId, Option<InFlight>>,
}

impl Fetchers {
    /// Returns whether a task must be spawned for the broker.
    pub(crate) fn start(&mut self, node: NodeId) -> bool {
        let is_new = !self.running.contains_key(&node);
        self.running.entry(node).or_default();
        is_new
    }

    pub(super) fn stop(&mut self, node: NodeId) {
        self.running.remove(&node);
    }

    pub(super) fn sent(&mut self, node: NodeId, topics: BTreeSet<TopicId>, answer_by: Instant) {
        self.running.insert(node, Some(InFlight { topics, answer_by }));
    }

    pub(super) fn ended(&mut self, node: NodeId) {
        self.running.insert(node, None);
    }

    /// Whether a fetch in flight would have told by now if the topic with this id had been deleted.
    pub(crate) fn watches(&self, topic: TopicId, now: Instant) -> bool {
        self.running.values().flatten().any(|it| now <= it.answer_by && it.topics.contains(&topic))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::partitions::testing::TOPIC_ID;

    #[test]
    fn a_topic_is_watched_only_while_a_fetch_of_it_is_in_flight_and_not_overdue() {
        let (mut fetchers, now, node) = (Fetchers::default(), Instant::now(), NodeId(1));
        assert!(fetchers.start(node) && !fetchers.start(node));
        fetchers.sent(node, [TOPIC_ID].into(), now);
        assert!(fetchers.watches(TOPIC_ID, now));
        assert!(!fetchers.watches(TOPIC_ID, now + Duration::from_millis(1)));
        fetchers.ended(node);
        assert!(!fetchers.watches(TOPIC_ID, now));
    }
}
