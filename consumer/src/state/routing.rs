//! Which topics the consumer follows, and what news of them does to its partitions.

use std::time::Duration;

use ottla_client::metadata::{Leader, RefreshId, Refreshed, Topic, Wanted, confirm_missing};
use ottla_protocol::{ErrorCode, TopicPartition};
use tokio::time::Instant;

use super::{
    Source, State, Subscription,
    partition::{Lookup, Replica, Reset},
};
use crate::{
    config::OffsetReset,
    error::{Error, Failure},
};

/// Metadata that is no older than this at an assignment needs no second look.
const FRESH: Duration = Duration::from_secs(1);

impl State {
    pub(crate) fn request_refresh(&mut self) -> RefreshId {
        self.metadata.request_refresh()
    }

    pub(crate) fn request_refresh_now(&mut self) -> RefreshId {
        self.metadata.request_refresh_now()
    }

    pub(crate) fn begin_refresh(&mut self) -> (RefreshId, Wanted) {
        let mut wanted = Wanted::default();
        match &self.subscription {
            Subscription::Topics(topics) => wanted.names.clone_from(topics),
            Subscription::Pattern { .. } => wanted.all = true,
            Subscription::None | Subscription::Manual => {}
        }
        let owned = self.partitions.keys().map(TopicPartition::topic).chain(self.offered_topics());
        for topic in owned {
            if !wanted.names.contains(topic) {
                wanted.names.insert(topic.to_owned());
            }
        }
        self.metadata.begin_refresh(wanted)
    }

    pub(crate) fn finish_refresh(&mut self, refreshed: Refreshed) {
        let (now, all) = (refreshed.at, refreshed.wanted.all);
        self.metadata.finish_refresh(refreshed);
        self.faults.clear(&Source::Metadata);
        if all {
            self.match_pattern();
        }

        let news = self.metadata.topics().iter().filter_map(|(name, topic)| {
            Some((Source::Topic(name.clone()), self.topic_fault(name, topic)?))
        });
        let news = Vec::from_iter(news);
        for (source, failure) in news {
            match failure {
                Some(failure) => self.raise(source, failure, now),
                None => self.faults.withdraw(&source),
            }
        }
        let names: Vec<_> = self.partitions.keys().cloned().collect();
        self.route(&names, now);
        self.wake.control = true;
        self.wake.fetchers = true;
    }

    /// What to tell the application of a topic, if that is its concern: a fault, or none.
    fn topic_fault(&self, name: &str, topic: &Topic) -> Option<Option<Failure>> {
        let failure = topic.failure(name).map(ottla_client::Failure::convert);
        match &self.subscription {
            Subscription::Topics(topics) => topics.contains(name).then_some(failure),
            Subscription::Manual => self.reads_topic(name).then_some(failure),
            Subscription::Pattern { .. } => match failure {
                None => self.is_subscribed_to(name).then_some(None),
                Some(_) if !self.reads_topic(name) => None,
                // Topics come and go, and the group soon takes this one away.
                Some(Failure::Persistent(gone @ Error::UnknownTopic { .. })) => {
                    Some(Some(Failure::Retriable(gone)))
                }
                fault => Some(fault),
            },
            Subscription::None => None,
        }
    }

    fn reads_topic(&self, topic: &str) -> bool {
        let mut from = self.partitions.range(TopicPartition::new(topic, i32::MIN)..);
        from.next().is_some_and(|(name, _)| name.topic() == topic)
    }

    /// Brings partitions in line with what is known of the cluster.
    pub(super) fn route<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
        now: Instant,
    ) {
        let is_old = self.metadata.refreshed_at().is_some_and(|at| now > at + FRESH);
        for name in names {
            let Some(partition) = self.partitions.get_mut(name) else { continue };
            let Some(topic) = self.metadata.topic(name.topic()) else {
                self.request_refresh_now();
                continue;
            };
            let route = &mut partition.route;
            route.doubted = topic.error().is_some();
            let info = topic.partitions().get(&name.partition());
            let earlier = info.and_then(|_| route.incarnation.replace(topic.identity()));
            let recreated = earlier.is_some_and(|earlier| topic.identity().replaces(earlier));
            let replica_is_gone = route.replica.is_some_and(|Replica { node, .. }| {
                self.metadata.address(node).is_none()
                    || info.is_none_or(|i| !i.replicas.contains(&node) || i.offline.contains(&node))
            });
            // Only the next refresh can tell whether a new id is believed.
            let is_contested = topic.error() == Some(ErrorCode::INCONSISTENT_TOPIC_ID);
            let was_hearsay = route.hearsay.is_some();
            route.hearsay.take_if(|id| self.metadata.has_refreshed(*id) && !is_contested);
            let is_hearsay = (is_old || is_contested) && info.is_some() && earlier.is_none();
            let topic_has_error = topic.error().is_some();
            let leaderless = Leader { node: None, ..route.leader };
            if replica_is_gone {
                route.replica = None;
                self.layout_changed();
            }
            if is_hearsay {
                self.verify_incarnation(name);
            }
            if recreated {
                self.start_recreated(name, was_hearsay);
            }
            match self.metadata.locate(name) {
                Ok((_, leader)) => self.follow(name, leader),
                Err(failure) => {
                    self.follow(
                        name,
                        Leader { epoch: leaderless.epoch.filter(|_| !recreated), ..leaderless },
                    );
                    self.request_refresh();
                    if !topic_has_error {
                        let source = Source::Partition(name.clone());
                        let since = self.faults.since(&source).unwrap_or(now);
                        self.raise(source, confirm_missing(failure, since, now).convert(), now);
                    }
                }
            }
        }
    }

    /// A member that owns none of a topic does not notice that it is recreated.
    fn verify_incarnation(&mut self, name: &TopicPartition) {
        let refresh = self.request_refresh_now();
        if let Some(partition) = self.partitions.get_mut(name) {
            partition.route.hearsay = Some(refresh);
        }
    }

    /// Offsets and epochs of the old topic mean nothing in the new one, all of which is unread.
    ///
    /// But if the old one was known only by `hearsay`, it had gone before the assignment. The commit
    /// or the seek that the partition started from was then meant for the new one.
    fn start_recreated(&mut self, name: &TopicPartition, hearsay: bool) {
        self.void_commits([name]);
        let Some(partition) = self.partitions.get_mut(name) else { return };
        partition.route.leader = Leader::default();
        (partition.committed, partition.annotated, partition.log_end) = (None, None, None);
        if hearsay {
            let start = partition.start;
            return self.reposition(name, start);
        }
        tracing::warn!(partition = %name, "the topic was deleted and created again");
        self.counters.offset_resets += 1;
        // With no policy to go by, the missing commit makes that known.
        let lookup = match self.settings.auto_offset_reset {
            Some(OffsetReset::Error) => Lookup::Committed,
            _ => Lookup::Reset(self.reset_policy(Reset::Earliest).unwrap_or(Reset::Earliest)),
        };
        self.reposition(name, Err(lookup));
    }

    /// A new leader may lack what the old one sent, so that is dropped and the position is checked.
    pub(super) fn follow(&mut self, name: &TopicPartition, leader: Leader) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        let known = partition.route.leader;
        if leader == known || leader.is_older_than(known) {
            return;
        }
        tracing::debug!(partition = %name, ?leader, "new leader");
        partition.route.leader = leader;
        partition.route.replica = None;
        self.prefetch.sources.extend(leader.node);
        self.wake.control = true;
        match partition.lookup {
            Some(Lookup::Committed) => {}
            None if partition.progress.is_none() => {}
            lookup => self.restart(name, lookup.or(Some(Lookup::Validate))),
        }
    }
}
