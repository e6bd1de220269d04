//! A classic group: its phases, and every request but JoinGroup.

mod join;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    group::{Assignment, Subscription},
    messages::{
        DescribedGroup, DescribedGroupMember, HeartbeatRequest, JoinGroupRequestProtocol,
        JoinGroupResponse, OffsetCommitRequest, SyncGroupRequest, SyncGroupResponse,
    },
};
use tokio::{sync::oneshot, time::Instant};

pub(crate) use self::join::Join;
use crate::Release;

/// Where a parked request's answer goes. The request's connection may be gone by then.
type Reply<T> = oneshot::Sender<Result<T, ErrorCode>>;

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    /// Kafka's `PreparingRebalance`. `not_before` is the initial rebalance delay of an empty group.
    Joining {
        deadline: Instant,
        not_before: Option<Instant>,
    },
    /// Kafka's `CompletingRebalance`.
    Syncing,
    Stable,
}

#[derive(Clone)]
struct Member {
    instance_id: Option<String>,
    client_id: String,
    protocols: Vec<JoinGroupRequestProtocol>,
    assignment: Bytes,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    last_seen: Instant,
    /// When it is removed unless it has sent SyncGroup for this generation.
    sync_deadline: Option<Instant>,
}

impl Member {
    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|it| &it.metadata)
    }
}

/// The part of a group that Kafka writes to its log, and so all that a new coordinator knows.
#[derive(Clone, Default)]
struct Roster {
    generation: i32,
    protocol_type: Option<String>,
    protocol: Option<String>,
    leader: Option<String>,
    members: BTreeMap<String, Member>,
    /// When the last rebalance ended.
    formed: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct ClassicGroup {
    phase: Phase,
    roster: Roster,
    stored: Roster,
    /// Ids handed out with `MEMBER_ID_REQUIRED`, until when they can be used.
    promised: BTreeMap<String, Instant>,
    ids_made: u64,
    joining: BTreeMap<String, Reply<JoinGroupResponse>>,
    syncing: BTreeMap<String, Reply<SyncGroupResponse>>,
}

impl ClassicGroup {
    pub(crate) fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub(crate) fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
            && self.roster.members.values().all(|member| member.sync_deadline.is_none())
    }

    pub(crate) fn generation(&self) -> i32 {
        self.roster.generation
    }

    pub(crate) fn leader(&self) -> Option<&str> {
        self.roster.leader.as_deref()
    }

    pub(crate) fn protocol(&self) -> Option<&str> {
        self.roster.protocol.as_deref()
    }

    /// When the last member left, if there has been one and there is none now.
    pub(crate) fn empty_since(&self) -> Option<Instant> {
        self.roster.formed.filter(|_| self.is_empty())
    }

    /// Unknown during a rebalance, or if the members are not consumers.
    pub(crate) fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let is_known =
            self.phase == Phase::Stable && self.roster.protocol_type.as_deref() == Some("consumer");
        if !is_known {
            return self.is_empty().then(BTreeSet::new);
        }
        let mut topics = BTreeSet::new();
        for member in self.roster.members.values() {
            topics.extend(Subscription::decode(member.metadata(self.protocol()?)?).ok()?.topics);
        }
        Some(topics)
    }

    pub(crate) fn describe(&self) -> Vec<crate::Member> {
        let describe = |(id, member): (&String, &Member)| {
            let offered =
                member.protocols.first().map(|first| Subscription::decode(&first.metadata));
            let mut topics = offered.and_then(Result::ok).unwrap_or_default().topics;
            let mut assignment =
                Assignment::decode(&member.assignment).unwrap_or_default().partitions;
            topics.sort();
            assignment.sort();
            crate::Member {
                id: id.clone(),
                instance_id: member.instance_id.clone(),
                client_id: member.client_id.clone(),
                topics,
                assignment,
                generation: self.roster.generation,
            }
        };
        self.roster.members.iter().map(describe).collect()
    }

    /// Only a stable group shows its assignor, subscriptions and assignments.
    pub(crate) fn described(&self) -> DescribedGroup {
        let state = match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        };
        let protocol = self.protocol().filter(|_| self.phase == Phase::Stable);
        let members = self.roster.members.iter().map(|(id, member)| DescribedGroupMember {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            member_metadata: protocol
                .and_then(|it| member.metadata(it))
                .cloned()
                .unwrap_or_default(),
            member_assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
            ..Default::default()
        });
        DescribedGroup {
            group_state: state.to_owned(),
            protocol_type: self.roster.protocol_type.clone().unwrap_or_default(),
            protocol_data: protocol.unwrap_or_default().to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }

    fn static_member(&self, instance_id: &str) -> Option<&String> {
        let mut members = self.roster.members.iter();
        members.find(|(_, it)| it.instance_id.as_deref() == Some(instance_id)).map(|(id, _)| id)
    }

    fn identify(&mut self, id: &str, instance_id: Option<&str>) -> Result<&mut Member, ErrorCode> {
        if let Some(instance_id) = instance_id
            && self.static_member(instance_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)? != id
        {
            return Err(ErrorCode::FENCED_INSTANCE_ID);
        }
        self.roster.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    /// Checks a member and its generation, and renews its session.
    fn admit(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<&mut Member, ErrorCode> {
        let current = self.roster.generation;
        let member = self.identify(id, instance_id)?;
        if generation != current {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        member.last_seen = Instant::now();
        Ok(member)
    }

    pub(crate) fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        release: Release,
    ) -> Result<(), ErrorCode> {
        if release == Release::V2_1 && self.phase == Phase::Syncing {
            self.identify(&request.member_id, None)?;
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.admit(
            &request.member_id,
            request.group_instance_id.as_deref(),
            request.generation_id,
        )?;
        match self.phase {
            Phase::Joining { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    pub(crate) fn admit_commit(
        &mut self,
        request: &OffsetCommitRequest,
        release: Release,
    ) -> Result<(), ErrorCode> {
        if release != Release::V2_1 || self.phase != Phase::Syncing {
            let instance_id = request.group_instance_id.as_deref();
            self.admit(&request.member_id, instance_id, request.generation_id_or_member_epoch)?;
        }
        match self.phase {
            Phase::Syncing => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// Checks a member and its generation, without renewing its session.
    pub(crate) fn check_committer(
        &mut self,
        request: &OffsetCommitRequest,
    ) -> Result<(), ErrorCode> {
        self.identify(&request.member_id, request.group_instance_id.as_deref())?;
        let is_current = request.generation_id_or_member_epoch == self.roster.generation;
        is_current.then_some(()).ok_or(ErrorCode::ILLEGAL_GENERATION)
    }

    pub(crate) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) -> Result<(), ErrorCode> {
        let differs = |sent: &Option<String>, ours: &Option<String>| sent.is_some() && sent != ours;
        let is_inconsistent = differs(&request.protocol_type, &self.roster.protocol_type)
            || differs(&request.protocol_name, &self.roster.protocol);
        let instance_id = request.group_instance_id.as_deref();
        let member = self.admit(&request.member_id, instance_id, request.generation_id)?;
        if is_inconsistent {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        member.sync_deadline = None;
        if matches!(self.phase, Phase::Joining { .. }) {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.syncing.insert(request.member_id.clone(), reply);
        if self.phase == Phase::Syncing && self.leader() == Some(&request.member_id) {
            for (id, member) in &mut self.roster.members {
                let given = request.assignments.iter().rfind(|given| given.member_id == *id);
                member.assignment = given.map(|it| it.assignment.clone()).unwrap_or_default();
            }
            self.phase = Phase::Stable;
            self.stored = self.roster.clone();
        }
        if self.phase == Phase::Stable {
            self.answer_syncs(Ok(()));
        }
        Ok(())
    }

    fn answer_syncs(&mut self, outcome: Result<(), ErrorCode>) {
        for (id, reply) in std::mem::take(&mut self.syncing) {
            let Some(member) = self.roster.members.get_mut(&id) else { continue };
            member.last_seen = Instant::now();
            let _ = reply.send(outcome.map(|()| SyncGroupResponse {
                protocol_type: self.roster.protocol_type.clone(),
                protocol_name: self.roster.protocol.clone(),
                assignment: member.assignment.clone(),
                ..Default::default()
            }));
        }
    }

    pub(crate) fn leave(&mut self, id: &str, instance_id: Option<&str>) -> Result<(), ErrorCode> {
        if self.promised.remove(id).is_some() {
            self.try_complete_join();
            return Ok(());
        }
        // An operator removes a static member by its instance id alone.
        let by_instance =
            instance_id.filter(|_| id.is_empty()).and_then(|it| self.static_member(it));
        let id = by_instance.map_or(id, String::as_str).to_owned();
        self.identify(&id, instance_id)?;
        self.evict(&id);
        Ok(())
    }

    pub(crate) fn evict(&mut self, id: &str) -> bool {
        let was_member = self.remove(id, ErrorCode::UNKNOWN_MEMBER_ID).is_some();
        if was_member {
            self.rebalance();
        }
        was_member
    }

    /// Takes a member out, answering its parked requests with `code`.
    fn remove(&mut self, id: &str, code: ErrorCode) -> Option<Member> {
        if let Some(reply) = self.joining.remove(id) {
            let _ = reply.send(Err(code));
        }
        if let Some(reply) = self.syncing.remove(id) {
            let _ = reply.send(Err(code));
        }
        self.roster.leader.take_if(|leader| leader == id);
        self.roster.members.remove(id)
    }

    /// Becomes what a new coordinator would load.
    pub(crate) fn reload(&mut self) {
        self.answer_syncs(Err(ErrorCode::NOT_COORDINATOR));
        for reply in std::mem::take(&mut self.joining).into_values() {
            let _ = reply.send(Err(ErrorCode::NOT_COORDINATOR));
        }
        self.promised.clear();
        self.roster = self.stored.clone();
        self.phase = if self.roster.members.is_empty() { Phase::Empty } else { Phase::Stable };
        for member in self.roster.members.values_mut() {
            (member.last_seen, member.sync_deadline) = (Instant::now(), None);
        }
    }

    /// A member whose request is parked cannot send heartbeats, and need not.
    fn member_deadlines(&self) -> impl Iterator<Item = (&String, Instant)> {
        let is_parked = |id| self.joining.contains_key(id) || self.syncing.contains_key(id);
        self.roster.members.iter().filter(move |(id, _)| !is_parked(*id)).map(|(id, member)| {
            let session = member.last_seen + member.session_timeout;
            (id, member.sync_deadline.map_or(session, |sync| sync.min(session)))
        })
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Joining { deadline, not_before } => Some(not_before.unwrap_or(deadline)),
            _ => None,
        };
        let members = self.member_deadlines().map(|(_, deadline)| deadline);
        members.chain(self.promised.values().copied()).chain(phase).min()
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.promised.retain(|_, deadline| *deadline > now);
        let expired = self.member_deadlines().filter(|(_, deadline)| *deadline <= now);
        for id in expired.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.evict(&id);
        }
        if let Phase::Joining { not_before, .. } = &mut self.phase {
            not_before.take_if(|time| *time <= now);
        }
        match self.phase {
            Phase::Joining { deadline, .. } if deadline <= now => self.complete_join(),
            _ => self.try_complete_join(),
        }
    }
}
