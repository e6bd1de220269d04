//! The group coordinator: which broker has each group, its offsets, and its members under either
//! protocol.

mod assignor;
mod classic;
mod consumer;
mod reconcile;
mod retention;

use std::{collections::BTreeMap, time::Duration};

use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition, messages::OffsetCommitRequest, records::Marker,
};
use tokio::time::Instant;

pub(crate) use self::{
    assignor::ServerAssignor,
    classic::Join,
    consumer::{Catalog, Heartbeat, LEAVE_FOR_A_WHILE},
};
use self::{classic::ClassicGroup, consumer::ConsumerGroup};
use crate::{Commit, Release, nodes::Nodes};

pub(crate) fn millis(milliseconds: i32) -> Duration {
    Duration::from_millis(milliseconds.try_into().unwrap_or(0))
}

/// The candidate with the most votes; of equals, the last in order.
fn most_voted<T: Ord>(votes: impl Iterator<Item = T>) -> Option<T> {
    let mut tally = BTreeMap::<T, usize>::new();
    votes.for_each(|vote| *tally.entry(vote).or_default() += 1);
    tally.into_iter().max_by_key(|(_, count)| *count).map(|(winner, _)| winner)
}

#[derive(Default)]
pub(crate) enum Membership {
    #[default]
    Absent,
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

#[derive(Default)]
pub(crate) struct GroupState {
    pub(crate) coordinator: Option<i32>,
    pub(crate) denied: bool,
    pub(crate) membership: Membership,
    pub(crate) offsets: BTreeMap<TopicPartition, Commit>,
    pub(crate) history: Vec<Commit>,
    /// Offsets in open transactions, by producer.
    pub(crate) pending: Vec<(i64, Commit)>,
}

impl GroupState {
    fn is_empty(&self) -> bool {
        match &self.membership {
            Membership::Absent => true,
            Membership::Classic(group) => group.is_empty(),
            Membership::Consumer(group) => group.is_empty(),
        }
    }

    pub(crate) fn classic(&mut self) -> Result<&mut ClassicGroup, ErrorCode> {
        match &mut self.membership {
            Membership::Classic(group) => Ok(group),
            _ => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    /// A group changes protocol only while it is empty, as with
    /// `group.consumer.migration.policy=disabled`.
    pub(crate) fn classic_to_join(
        &mut self,
        member_id: &str,
    ) -> Result<&mut ClassicGroup, ErrorCode> {
        if !matches!(self.membership, Membership::Classic(_)) {
            if !self.is_empty() {
                return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
            } else if member_id.is_empty() {
                self.membership = Membership::Classic(Box::default());
            }
        }
        self.classic()
    }

    pub(crate) fn consumer(&mut self, joining: bool) -> Result<&mut ConsumerGroup, ErrorCode> {
        if joining && self.is_empty() && !matches!(self.membership, Membership::Consumer(_)) {
            self.membership = Membership::Consumer(Box::default());
        }
        match &mut self.membership {
            Membership::Consumer(group) => Ok(group),
            _ => Err(ErrorCode::GROUP_ID_NOT_FOUND),
        }
    }

    /// Checks who commits. Like Kafka, it checks neither ownership nor that offsets grow.
    pub(crate) fn admit_commit(
        &mut self,
        request: &OffsetCommitRequest,
        partitions: &[(TopicId, i32)],
        version: i16,
        release: Release,
    ) -> Result<(), ErrorCode> {
        if request.generation_id_or_member_epoch < 0 && self.is_empty() {
            return Ok(());
        }
        match &mut self.membership {
            Membership::Classic(group) => group.admit_commit(request, release),
            Membership::Consumer(group) => {
                group.admit_commit(request, partitions, version, release)
            }
            // A commit from outside makes an empty classic group.
            Membership::Absent if !self.history.is_empty() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Membership::Absent if version >= 9 && release >= Release::V4_2 => {
                Err(ErrorCode::GROUP_ID_NOT_FOUND)
            }
            Membership::Absent => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    pub(crate) fn admit_offset_fetch(
        &self,
        member: Option<&str>,
        epoch: i32,
    ) -> Result<(), ErrorCode> {
        match &self.membership {
            Membership::Consumer(group) if member.is_some() || epoch >= 0 => {
                group.admit_offset_fetch(member.unwrap_or_default(), epoch)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn store(&mut self, commit: Commit) {
        self.offsets.insert(commit.partition.clone(), commit.clone());
        self.history.push(commit);
    }

    pub(crate) fn is_pending(&self, partition: &TopicPartition) -> bool {
        self.pending.iter().any(|(_, commit)| commit.partition == *partition)
    }

    pub(crate) fn move_to(&mut self, coordinator: Option<i32>) {
        if std::mem::replace(&mut self.coordinator, coordinator) != coordinator {
            match &mut self.membership {
                Membership::Absent => {}
                Membership::Classic(group) => group.reload(),
                Membership::Consumer(group) => group.reload(),
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Groups(BTreeMap<String, GroupState>);

/// Spreads groups over the running brokers.
fn place(id: &str, nodes: &Nodes) -> Option<i32> {
    let index = id.bytes().map(usize::from).sum::<usize>().checked_rem(nodes.running().count())?;
    nodes.running().nth(index).map(|node| node.id)
}

impl Groups {
    pub(crate) fn entry(&mut self, id: &str, nodes: &Nodes) -> &mut GroupState {
        let new = || GroupState { coordinator: place(id, nodes), ..Default::default() };
        self.0.entry(id.to_owned()).or_insert_with(new)
    }

    /// The group, if a client may ask this broker about it.
    pub(crate) fn at(
        &mut self,
        broker: i32,
        id: &str,
        nodes: &Nodes,
    ) -> Result<&mut GroupState, ErrorCode> {
        match self.entry(id, nodes) {
            group if group.denied => Err(ErrorCode::GROUP_AUTHORIZATION_FAILED),
            group if group.coordinator != Some(broker) => Err(ErrorCode::NOT_COORDINATOR),
            group => Ok(group),
        }
    }

    pub(crate) fn elect(&mut self, nodes: &Nodes) {
        for (id, group) in &mut self.0 {
            if !group.coordinator.is_some_and(|broker| nodes.is_running(broker)) {
                group.move_to(place(id, nodes));
            }
        }
    }

    pub(crate) fn forget_topic(&mut self, topic: &str) {
        for group in self.0.values_mut() {
            group.offsets.retain(|partition, _| partition.topic() != topic);
            group.pending.retain(|(_, commit)| commit.partition.topic() != topic);
        }
    }

    pub(crate) fn end_transaction(&mut self, producer: i64, marker: Marker) {
        for group in self.0.values_mut() {
            let ended: Vec<_> = group.pending.extract_if(.., |(id, _)| *id == producer).collect();
            for (_, commit) in ended.into_iter().filter(|_| marker == Marker::Commit) {
                group.store(Commit { at: Instant::now(), ..commit });
            }
        }
    }

    /// No clock runs for a group without a coordinator.
    pub(crate) fn next_deadline(&self, retention: Option<Duration>) -> Option<Instant> {
        let coordinated = self.0.values().filter(|group| group.coordinator.is_some());
        let members = coordinated.clone().filter_map(|group| match &group.membership {
            Membership::Absent => None,
            Membership::Classic(group) => group.next_deadline(),
            Membership::Consumer(group) => group.next_deadline(),
        });
        let offsets = coordinated.filter_map(|group| {
            group.offset_deadlines(retention?).map(|(_, deadline)| deadline).min()
        });
        members.chain(offsets).min()
    }

    pub(crate) fn expire(&mut self, now: Instant, retention: Option<Duration>) {
        for group in self.0.values_mut().filter(|group| group.coordinator.is_some()) {
            match &mut group.membership {
                Membership::Absent => {}
                Membership::Classic(group) => group.expire(now),
                Membership::Consumer(group) => group.expire(now),
            }
            if let Some(retention) = retention {
                group.expire_offsets(now, retention);
            }
        }
    }
}
