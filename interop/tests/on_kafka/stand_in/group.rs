//! A group, as Java's admin client sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_protocol::TopicPartition;
use ottla_protocol::messages::{LeaveGroupRequest, MemberIdentity};

use super::{BROKER, World, now, otherwise_the_testkit, relay};

otherwise_the_testkit!(Commit, Group, Member);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Commit {
    pub(crate) partition: TopicPartition,
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
    pub(crate) client_id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) assignment: Vec<TopicPartition>,
}

/// What the broker has said since the last request that can change a group.
#[derive(Default)]
pub(super) struct Seen {
    groups: BTreeMap<String, Option<ottla_interop::Group>>,
    offsets: BTreeMap<(String, String), BTreeMap<i32, i64>>,
}

impl World {
    pub(super) fn forget_groups(&self) {
        *self.seen.lock().unwrap() = Seen::default();
    }
}

#[derive(Clone)]
pub(crate) struct Group {
    world: Arc<World>,
    id: String,
    alias: String,
}

impl Group {
    pub(super) fn new(world: Arc<World>, id: &str) -> Self {
        Self { alias: world.names.alias(id), id: id.into(), world }
    }

    /// `None` until somebody has joined or committed.
    fn describe(&self) -> Option<ottla_interop::Group> {
        let ask = || match now(BROKER.admin.describe_group(&self.alias)) {
            Err(error) if error.to_string().contains("GroupIdNotFound") => None,
            described => Some(described.unwrap()),
        };
        self.world.seen.lock().unwrap().groups.entry(self.id.clone()).or_insert_with(ask).clone()
    }

    pub(super) fn is_in(&self, state: &str) -> bool {
        self.describe().is_some_and(|group| group.state == state)
    }

    pub(crate) fn is_stable(&self) -> bool {
        self.is_in("Stable")
    }

    pub(crate) fn members(&self) -> Vec<Member> {
        let named = |partition: &ottla_interop::Partition| {
            TopicPartition::new(self.world.names.name(&partition.topic), partition.partition)
        };
        let member = |member: ottla_interop::GroupMember| {
            let mut assignment = Vec::from_iter(member.partitions.iter().map(named));
            assignment.sort();
            let ottla_interop::GroupMember { member_id: id, instance_id, client_id, .. } = member;
            Member { id, instance_id, client_id, assignment }
        };
        let mut members =
            Vec::from_iter(self.describe().into_iter().flat_map(|it| it.members).map(member));
        members.sort_by(|one, other| one.id.cmp(&other.id));
        members
    }

    pub(crate) fn evict(&self, member_id: &str) -> bool {
        let members = vec![MemberIdentity { member_id: member_id.into(), ..Default::default() }];
        let leave =
            LeaveGroupRequest { group_id: self.alias.clone(), members, ..Default::default() };
        self.world.forget_groups();
        relay::ask(&leave).members.first().is_some_and(|member| member.error_code.is_ok())
    }

    pub(crate) fn committed(&self, topic: &str, partition: i32) -> Option<i64> {
        let topic = self.world.names.alias(topic);
        let ask = || now(BROKER.admin.committed_offsets(&self.alias, &topic)).unwrap();
        let offsets = &mut self.world.seen.lock().unwrap().offsets;
        offsets.entry((self.id.clone(), topic.clone())).or_insert_with(ask).get(&partition).copied()
    }

    pub(crate) fn set_committed(&self, topic: &str, partition: i32, offset: i64) {
        now(BROKER.admin.commit(
            &self.alias,
            &self.world.names.alias(topic),
            partition,
            offset,
            "",
        ))
        .unwrap();
        let (partition, (metadata, client_id)) =
            (TopicPartition::new(topic, partition), Default::default());
        self.note(Commit { partition, offset, leader_epoch: -1, metadata, client_id });
    }

    pub(super) fn note(&self, commit: Commit) {
        self.world.forget_groups();
        self.world.commits.lock().unwrap().entry(self.id.clone()).or_default().push(commit);
    }

    pub(crate) fn commits(&self) -> Vec<Commit> {
        self.world.commits.lock().unwrap().get(&self.id).cloned().unwrap_or_default()
    }
}
