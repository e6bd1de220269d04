//! What the member subscribes to and is assigned, and whether it should be in its group at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ottla_client::metadata::{Metadata, NodeId};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::PartitionId;
use crate::error::{Failure, Source};

/// Whether the application is there to take records. A partition may be assigned to one member
/// alone, and would stall if that member stayed in the group without polling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Polls {
    #[default]
    Absent,
    Waiting,
    Last(Instant),
    /// Since when a processor has had no room, because it is paused or all its handlers are busy.
    Full(Instant),
}

/// Where the assigned partitions are to be fetched.
#[derive(Debug, Default)]
pub(super) struct Routes {
    pub(super) by_leader: BTreeMap<NodeId, BTreeMap<PartitionId, TopicPartition>>,
    /// Subscribed topics and assigned partitions that cannot be fetched.
    pub(super) failures: Vec<(Source, Failure)>,
    /// Whether newer metadata is needed.
    pub(super) is_incomplete: bool,
}

#[derive(Debug, Default)]
pub(super) struct Membership {
    topics: BTreeSet<String>,
    assignment: BTreeSet<PartitionId>,
    polls: Polls,
}

impl Membership {
    pub(super) fn topics(&self) -> &BTreeSet<String> {
        &self.topics
    }

    pub(super) fn subscribe(&mut self, topics: BTreeSet<String>) {
        self.topics = topics;
    }

    pub(super) fn assign(&mut self, assignment: BTreeSet<PartitionId>) {
        self.assignment = assignment;
    }

    pub(super) fn has_assignment(&self) -> bool {
        !self.assignment.is_empty()
    }

    pub(super) fn should_be_member(&self) -> bool {
        !self.topics.is_empty() && self.polls != Polls::Absent
    }

    /// Returns whether the member should join for it.
    pub(super) fn poll_began(&mut self) -> bool {
        std::mem::replace(&mut self.polls, Polls::Waiting) == Polls::Absent
    }

    pub(super) fn poll_ended(&mut self, now: Instant) {
        self.polls = Polls::Last(now);
    }

    pub(super) fn ran_out_of_room(&mut self, now: Instant) {
        if self.polls == Polls::Waiting {
            self.polls = Polls::Full(now);
        }
    }

    /// Leaves the partitions to others once the application has taken nothing for `limit`. Returns
    /// whether that has just happened for lack of a poll, and not of room.
    pub(super) fn missed_poll(&mut self, limit: Duration, now: Instant) -> bool {
        let is_missed = matches!(self.polls, Polls::Last(at) if now - at >= limit);
        if matches!(self.polls, Polls::Last(at) | Polls::Full(at) if now - at >= limit) {
            self.polls = Polls::Absent;
        }
        is_missed
    }

    /// The assigned partitions of the subscribed topics, as far as the metadata names them.
    pub(super) fn named(
        &self,
        metadata: &Metadata,
    ) -> impl Iterator<Item = (PartitionId, TopicPartition)> {
        self.topics.iter().filter_map(|name| Some((name, metadata.topic(name)?.id()))).flat_map(
            |(name, id)| {
                let assigned = self.assignment.range((id, i32::MIN)..=(id, i32::MAX));
                assigned.map(|&id| (id, TopicPartition::new(name.as_str(), id.1)))
            },
        )
    }

    pub(super) fn routes(&self, metadata: &Metadata) -> Routes {
        let (mut routes, mut named) = (Routes::default(), 0);
        for name in &self.topics {
            if let Some(failure) = metadata.topic(name).and_then(|topic| topic.failure(name)) {
                routes.failures.push((Source::Topic(name.as_str().into()), failure.convert()));
            }
        }
        for (id, name) in self.named(metadata) {
            named += 1;
            match metadata.locate(&name) {
                Ok((node, _)) => _ = routes.by_leader.entry(node).or_default().insert(id, name),
                // The topic's own failure says it for all its partitions.
                Err(_) if metadata.topic(name.topic()).is_some_and(|it| it.error().is_some()) => {}
                Err(failure) => routes.failures.push((Source::Partition(name), failure.convert())),
            }
        }
        routes.is_incomplete = named < self.assignment.len() || !routes.failures.is_empty();
        routes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_member_from_the_first_poll_until_one_is_missed() {
        let (mut membership, now) = (Membership::default(), Instant::now());
        let limit = Duration::from_secs(300);
        membership.subscribe(["jobs".to_owned()].into());
        assert!(!membership.should_be_member());
        assert!(membership.poll_began() && membership.should_be_member());
        assert!(!membership.missed_poll(limit, now + 2 * limit), "a poll that waits is not missed");
        membership.poll_ended(now);
        assert!(!membership.missed_poll(limit, now + limit / 2));
        assert!(membership.missed_poll(limit, now + limit) && !membership.should_be_member());
        assert!(membership.poll_began());
    }
}
