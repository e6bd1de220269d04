//! The group coordinator: which broker has each group, its offsets, and its members under any
//! protocol.

mod administration;
mod assignor;
mod classic;
mod consumer;
mod reconcile;
mod retention;
mod share;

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
use self::{classic::ClassicGroup, consumer::ConsumerGroup, share::ShareMembers};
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
    Share(Box<ShareMembers>),
}

#[derive(Default)]
pub(crate) struct GroupState {
    pub(crate) coordinator: Option<i32>,
    pub(crate) denied: bool,
    pub(crate) membership: Membership,
    pub(crate) offsets: BTreeMap<TopicPartition, Commit>,
    pub(crate) history: Vec<Commit>,
    /// Offsets in open transactions, oldest first.
    pending: Vec<Pending>,
}

struct Pending {
    producer: i64,
    commit: Commit,
    /// An offset that was sent after this one is stored already, and so this one never will be.
    is_superseded: bool,
}

impl GroupState {
    /// Whether it is a consumer group without members. A share group never becomes anything else.
    fn is_empty(&self) -> bool {
        match &self.membership {
            Membership::Absent => true,
            Membership::Classic(group) => group.is_empty(),
            Membership::Consumer(group) => group.is_empty(),
            Membership::Share(_) => false,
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

    /// Only an id that no consumer group has used, even for commits alone, can be a share group's.
    pub(crate) fn share(&mut self, joining: bool) -> Result<&mut ShareMembers, ErrorCode> {
        if joining && matches!(self.membership, Membership::Absent) && self.history.is_empty() {
            self.membership = Membership::Share(Box::default());
        }
        match &mut self.membership {
            Membership::Share(group) => Ok(group),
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
            Membership::Share(_) => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            // In Kafka, the earlier commit from outside would have created an empty classic group.
            Membership::Absent if !self.history.is_empty() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Membership::Absent if version >= 9 && release >= Release::V4_2 => {
                Err(ErrorCode::GROUP_ID_NOT_FOUND)
            }
            Membership::Absent => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    /// Checks the member that a transaction commits for. One that names no member always passes,
    /// and a rebalance under way is no obstacle. `version` is that of TxnOffsetCommit.
    pub(crate) fn admit_transactional_commit(
        &mut self,
        request: &OffsetCommitRequest,
        partitions: &[(TopicId, i32)],
        version: i16,
        release: Release,
    ) -> Result<(), ErrorCode> {
        let is_anonymous = request.member_id.is_empty() && request.group_instance_id.is_none();
        if request.generation_id_or_member_epoch < 0 && (is_anonymous || self.is_empty()) {
            return Ok(());
        }
        let admitted = match &mut self.membership {
            Membership::Classic(group) => group.check_committer(request),
            Membership::Consumer(group) => group.check_committer(request, partitions, release),
            Membership::Share(_) => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            Membership::Absent if self.history.is_empty() => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            Membership::Absent => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        };
        admitted.map_err(|code| match code {
            ErrorCode::STALE_MEMBER_EPOCH | ErrorCode::GROUP_ID_NOT_FOUND if version < 6 => {
                ErrorCode::ILLEGAL_GENERATION
            }
            _ => code,
        })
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
        self.store_over(self.pending.len(), commit);
    }

    /// Stores a commit that was sent after the first `older` of those that are pending.
    fn store_over(&mut self, older: usize, commit: Commit) {
        for pending in &mut self.pending[..older] {
            pending.is_superseded |= pending.commit.partition == commit.partition;
        }
        self.offsets.insert(commit.partition.clone(), commit.clone());
        self.history.push(commit);
    }

    pub(crate) fn store_pending(&mut self, producer: i64, commit: Commit) {
        self.pending.push(Pending { producer, commit, is_superseded: false });
    }

    pub(crate) fn end_transaction(&mut self, producer: i64, marker: Marker) {
        while let Some(index) = self.pending.iter().position(|it| it.producer == producer) {
            let Pending { commit, is_superseded, .. } = self.pending.remove(index);
            if marker == Marker::Commit && !is_superseded {
                self.store_over(index, Commit { at: Instant::now(), ..commit });
            }
        }
    }

    pub(crate) fn is_pending(&self, partition: &TopicPartition) -> bool {
        self.pending.iter().any(|it| it.commit.partition == *partition)
    }

    pub(crate) fn move_to(&mut self, coordinator: Option<i32>) {
        if std::mem::replace(&mut self.coordinator, coordinator) != coordinator {
            match &mut self.membership {
                Membership::Absent => {}
                Membership::Classic(group) => group.reload(),
                Membership::Consumer(group) => group.reload(),
                Membership::Share(group) => group.reload(),
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Groups(BTreeMap<String, GroupState>);

impl Groups {
    pub(crate) fn entry(&mut self, id: &str, nodes: &Nodes) -> &mut GroupState {
        let new = || GroupState { coordinator: nodes.coordinator_for(id), ..Default::default() };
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
                group.move_to(nodes.coordinator_for(id));
            }
        }
    }

    pub(crate) fn forget_topic(&mut self, topic: &str) {
        for group in self.0.values_mut() {
            group.offsets.retain(|partition, _| partition.topic() != topic);
            group.pending.retain(|it| it.commit.partition.topic() != topic);
        }
    }

    pub(crate) fn end_transaction(&mut self, producer: i64, marker: Marker) {
        self.0.values_mut().for_each(|group| group.end_transaction(producer, marker));
    }

    /// The next time at which a member or an offset expires. Nothing expires in a group that has no
    /// coordinator.
    pub(crate) fn next_deadline(&self, retention: Option<Duration>) -> Option<Instant> {
        let coordinated = self.0.values().filter(|group| group.coordinator.is_some());
        let members = coordinated.clone().filter_map(|group| match &group.membership {
            Membership::Absent => None,
            Membership::Classic(group) => group.next_deadline(),
            Membership::Consumer(group) => group.next_deadline(),
            Membership::Share(group) => group.next_deadline(),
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
                Membership::Share(group) => group.expire(now),
            }
            if let Some(retention) = retention {
                group.expire_offsets(now, retention);
            }
        }
    }
}
