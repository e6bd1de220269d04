//! The members of a share group. The coordinator assigns, and nothing is handed over: a member's
//! next heartbeat simply brings its new partitions.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition,
    messages::{
        ShareGroupAssignment, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
        TopicPartitions,
    },
};
use tokio::time::Instant;

use crate::{share::ShareSettings, topics::Topics};

/// Partition numbers, by the topic's name and id.
type Assignment = BTreeMap<(String, TopicId), Vec<i32>>;

struct Member {
    client_id: String,
    topics: BTreeSet<String>,
    epoch: i32,
    /// Still accepted, since the reply that ended it may have been lost.
    previous_epoch: i32,
    assignment: Assignment,
    session_timeout: Duration,
    last_seen: Instant,
}

#[derive(Default)]
pub(crate) struct ShareMembers {
    epoch: i32,
    members: BTreeMap<String, Member>,
    /// The id and partition count of each topic that can be assigned.
    assignable: BTreeMap<String, (TopicId, usize)>,
    /// What was subscribed to at the last heartbeat. Kafka sets up a partition's share state in the
    /// background, so it is assigned only at a later heartbeat than the one that asked for it.
    initialized: BTreeMap<String, (TopicId, usize)>,
}

impl ShareMembers {
    pub(crate) fn is_stable(&self) -> bool {
        !self.members.is_empty()
            && self.assignable == self.initialized
            && self.members.values().all(|member| member.epoch == self.epoch)
    }

    pub(crate) fn epoch(&self) -> i32 {
        self.epoch
    }

    pub(crate) fn describe(&self) -> Vec<crate::Member> {
        let describe = |(id, member): (&String, &Member)| {
            let assignment = member.assignment.iter().flat_map(|((topic, _), partitions)| {
                partitions.iter().map(|&index| TopicPartition::new(topic.as_str(), index))
            });
            crate::Member {
                id: id.clone(),
                instance_id: None,
                client_id: member.client_id.clone(),
                topics: member.topics.iter().cloned().collect(),
                assignment: assignment.collect(),
                generation: member.epoch,
            }
        };
        self.members.iter().map(describe).collect()
    }

    pub(crate) fn heartbeat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        client_id: &str,
        settings: &ShareSettings,
        topics: &Topics,
    ) -> Result<ShareGroupHeartbeatResponse, ErrorCode> {
        let (id, epoch) = (&request.member_id, request.member_epoch);
        let response =
            ShareGroupHeartbeatResponse { member_id: Some(id.clone()), ..Default::default() };
        if epoch < 0 {
            let left = ShareGroupHeartbeatResponse { member_epoch: epoch, ..response };
            return self.evict(id).then_some(left).ok_or(ErrorCode::UNKNOWN_MEMBER_ID);
        }
        if epoch == 0 {
            self.members.entry(id.clone()).or_insert_with(|| Member {
                client_id: client_id.to_owned(),
                topics: BTreeSet::new(),
                epoch: 0,
                previous_epoch: 0,
                assignment: Assignment::new(),
                session_timeout: settings.session_timeout,
                last_seen: Instant::now(),
            });
        }
        let member = self.member(id)?;
        if ![0, member.epoch, member.previous_epoch].contains(&epoch) {
            return Err(ErrorCode::FENCED_MEMBER_EPOCH);
        }
        (member.last_seen, member.session_timeout) = (Instant::now(), settings.session_timeout);
        let resubscribed = request.subscribed_topic_names.as_ref().is_some_and(|names| {
            std::mem::replace(&mut member.topics, names.iter().cloned().collect()) != member.topics
        });
        if self.refresh_topics(topics) | resubscribed {
            self.rebalance();
        }

        let (target, group_epoch) = (self.target(id), self.epoch);
        let member = self.member(id)?;
        if member.epoch != group_epoch {
            member.previous_epoch = std::mem::replace(&mut member.epoch, group_epoch);
        }
        let has_news = std::mem::replace(&mut member.assignment, target) != member.assignment;
        let topic_partitions = member.assignment.iter().map(|(&(_, topic_id), partitions)| {
            TopicPartitions { topic_id, partitions: partitions.clone(), ..Default::default() }
        });
        let is_full = request.subscribed_topic_names.is_some();
        let interval = settings.heartbeat_interval;
        Ok(ShareGroupHeartbeatResponse {
            member_epoch: member.epoch,
            heartbeat_interval_ms: interval.as_millis().try_into().unwrap_or(i32::MAX),
            assignment: (has_news || is_full).then(|| ShareGroupAssignment {
                topic_partitions: topic_partitions.collect(),
                ..Default::default()
            }),
            ..response
        })
    }

    fn member(&mut self, id: &str) -> Result<&mut Member, ErrorCode> {
        self.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    /// Returns whether other partitions can now be assigned.
    fn refresh_topics(&mut self, topics: &Topics) -> bool {
        let subscribed = self.members.values().flat_map(|member| &member.topics);
        let existing = subscribed.filter_map(|name| {
            topics.get(name).map(|topic| (name.clone(), (topic.id, topic.partitions.len())))
        });
        let mut assignable = std::mem::replace(&mut self.initialized, existing.collect());
        assignable.retain(|name, (id, _)| self.initialized.get(name).is_some_and(|it| it.0 == *id));
        std::mem::replace(&mut self.assignable, assignable) != self.assignable
    }

    /// Deals each topic's partitions to its subscribers in turn. As with Kafka's `simple` assignor,
    /// a partition has several members only when there are more members than partitions.
    fn target(&self, id: &str) -> Assignment {
        let mut target = Assignment::new();
        for (name, &(topic_id, count)) in &self.assignable {
            let subscribers = self.members.iter().filter(|(_, it)| it.topics.contains(name));
            let subscribers: Vec<_> = subscribers.map(|(id, _)| id).collect();
            let Some(turn) = subscribers.iter().position(|other| *other == id) else { continue };
            let sharing = subscribers.len().div_ceil(count);
            let places = (turn..count * sharing).step_by(subscribers.len());
            let partitions = places.map(|place| (place / sharing) as i32).collect();
            target.insert((name.clone(), topic_id), partitions);
        }
        target
    }

    pub(crate) fn rebalance(&mut self) {
        self.epoch += 1;
    }

    pub(crate) fn evict(&mut self, id: &str) -> bool {
        let was_member = self.members.remove(id).is_some();
        if was_member {
            self.rebalance();
        }
        was_member
    }

    /// Becomes what a new coordinator would load: the same group, with every timer started afresh.
    pub(crate) fn reload(&mut self) {
        self.members.values_mut().for_each(|member| member.last_seen = Instant::now());
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.members.values().map(|member| member.last_seen + member.session_timeout).min()
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        for _ in self.members.extract_if(.., |_, it| it.last_seen + it.session_timeout <= now) {
            self.epoch += 1;
        }
    }
}
