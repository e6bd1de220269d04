//! Which brokers have a fetch task, and which topics their requests are watching.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ottla_client::metadata::NodeId;
use ottla_protocol::TopicId;
use tokio::time::Instant;

/// Fetches with no more than this between them count as unbroken.
const GAP: Duration = Duration::from_millis(200);
/// How long after its wait a response may come. Any later, and the silence may be the network's.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Debug)]
enum Fetcher {
    /// `confirmed` are the topics that the last response has shown to exist, by id.
    Idle { since: Instant, confirmed: BTreeSet<TopicId> },
    /// A broker answers a fetch as soon as one of the topics in it is deleted. So the topics that
    /// the response before it `confirmed` stay confirmed for as long as it is due.
    InFlight { named: BTreeSet<TopicId>, confirmed: BTreeSet<TopicId>, answer_by: Instant },
}

/// What a broker's last responses have shown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) answered_at: Option<Instant>,
    pub(crate) round_trip: Option<Duration>,
    pub(crate) throttle_time: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Fetchers {
    figures: BTreeMap<NodeId, Figures>,
    running: BTreeMap<NodeId, Fetcher>,
}

impl Fetchers {
    /// Returns whether a task must be spawned for the broker.
    pub(crate) fn start(&mut self, node: NodeId, now: Instant) -> bool {
        let is_new = !self.running.contains_key(&node);
        if is_new {
            self.failed(node, now);
        }
        is_new
    }

    pub(super) fn stop(&mut self, node: NodeId) {
        self.running.remove(&node);
        self.figures.remove(&node);
    }

    /// `round_trip` is `None` if the response cannot tell it.
    pub(super) fn measured(
        &mut self,
        node: NodeId,
        round_trip: Option<Duration>,
        throttle_time: Duration,
        now: Instant,
    ) {
        let round_trip = round_trip.or(self.figures(node).round_trip);
        self.figures.insert(node, Figures { answered_at: Some(now), round_trip, throttle_time });
    }

    pub(crate) fn figures(&self, node: NodeId) -> Figures {
        self.figures.get(&node).copied().unwrap_or_default()
    }

    pub(crate) fn last_answer(&self) -> Option<Instant> {
        self.figures.values().filter_map(|figures| figures.answered_at).max()
    }

    /// A fetch that names these topics by id may be held by the broker for `wait`.
    pub(super) fn sent(
        &mut self,
        node: NodeId,
        named: BTreeSet<TopicId>,
        wait: Duration,
        now: Instant,
    ) {
        let confirmed = match self.running.get(&node) {
            Some(Fetcher::Idle { since, confirmed }) if now <= *since + GAP => confirmed & &named,
            _ => BTreeSet::new(),
        };
        self.running
            .insert(node, Fetcher::InFlight { named, confirmed, answer_by: now + wait + GRACE });
    }

    /// A topic that the response refuses becomes suspect, which holds its commits back by itself.
    pub(super) fn answered(&mut self, node: NodeId, now: Instant) {
        if let Some(Fetcher::InFlight { named, .. }) = self.running.remove(&node) {
            self.running.insert(node, Fetcher::Idle { since: now, confirmed: named });
        }
    }

    /// The fetch has ended with no word on its topics.
    pub(super) fn failed(&mut self, node: NodeId, now: Instant) {
        self.running.insert(node, Fetcher::Idle { since: now, confirmed: BTreeSet::new() });
    }

    /// Whether the broker is not being fetched from, as when memory is full.
    pub(super) fn is_resting(&self, node: NodeId, now: Instant) -> bool {
        matches!(self.running.get(&node), Some(Fetcher::Idle { since, .. }) if now > *since + GAP)
    }

    /// Whether a fetch would have told by now if the topic with this id had been deleted.
    pub(crate) fn watches(&self, topic: TopicId, now: Instant) -> bool {
        self.running.values().any(|fetcher| {
            matches!(fetcher, Fetcher::InFlight { confirmed, answer_by, .. }
                if now <= *answer_by && confirmed.contains(&topic))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::partitions::testing::TOPIC_ID;

    const NODE: NodeId = NodeId(1);

    /// Whether the topic is watched right after a fetch is sent, so long after the last was answered.
    fn watched_after(gap: Duration) -> (Fetchers, Instant) {
        let (mut fetchers, now) = (Fetchers::default(), Instant::now());
        assert!(fetchers.start(NODE, now) && !fetchers.start(NODE, now));
        fetchers.sent(NODE, [TOPIC_ID].into(), Duration::ZERO, now);
        assert!(!fetchers.watches(TOPIC_ID, now), "a first fetch has proved nothing yet");
        fetchers.answered(NODE, now);
        fetchers.sent(NODE, [TOPIC_ID].into(), Duration::ZERO, now + gap);
        (fetchers, now + gap)
    }

    #[test]
    fn a_topic_is_watched_only_by_unbroken_fetches_that_are_not_overdue() {
        let (fetchers, now) = watched_after(Duration::ZERO);
        assert!(fetchers.watches(TOPIC_ID, now) && !fetchers.watches(TOPIC_ID, now + 2 * GRACE));
        let (fetchers, now) = watched_after(2 * GAP);
        assert!(!fetchers.watches(TOPIC_ID, now));
    }
}
