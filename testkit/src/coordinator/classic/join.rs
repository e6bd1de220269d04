//! JoinGroup, and the rebalance that it starts or completes.

use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    messages::{JoinGroupRequest, JoinGroupResponse, JoinGroupResponseMember},
};
use tokio::time::Instant;

use super::{ClassicGroup, Member, Phase, Reply};
use crate::coordinator::{millis, most_voted};

pub(crate) struct Join<'a> {
    pub(crate) request: &'a JoinGroupRequest,
    pub(crate) version: i16,
    pub(crate) client_id: &'a str,
    pub(crate) initial_delay: Duration,
}

impl Join<'_> {
    fn member(&self, assignment: Bytes) -> Member {
        Member {
            instance_id: self.request.group_instance_id.clone(),
            client_id: self.client_id.to_owned(),
            protocols: self.request.protocols.clone(),
            assignment,
            session_timeout: millis(self.request.session_timeout_ms),
            rebalance_timeout: millis(self.request.rebalance_timeout_ms),
            last_seen: Instant::now(),
            sync_deadline: None,
        }
    }
}

impl ClassicGroup {
    pub(crate) fn join(
        &mut self,
        join: &Join<'_>,
        reply: Reply<JoinGroupResponse>,
    ) -> Result<(), ErrorCode> {
        let JoinGroupRequest { member_id: id, group_instance_id: instance_id, .. } = join.request;
        if !self.supports(join.request) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if id.is_empty() {
            self.join_without_id(join, reply);
        } else if self.promised.remove(id).is_some() {
            self.enter(id.clone(), Bytes::new(), join, reply);
        } else {
            let (phase, is_leader) = (self.phase, self.leader() == Some(id));
            let member = self.identify(id, instance_id.as_deref())?;
            let is_unchanged = member.protocols == join.request.protocols;
            // A member that rejoins unchanged has lost the response, and gets it again. The leader
            // of a stable group is the exception: it rejoins to have new partitions assigned.
            if is_unchanged && (phase == Phase::Syncing || phase == Phase::Stable && !is_leader) {
                let _ = reply.send(Ok(self.joined(id)));
            } else {
                let assignment = member.assignment.clone();
                self.enter(id.clone(), assignment, join, reply);
            }
        }
        Ok(())
    }

    fn supports(&self, request: &JoinGroupRequest) -> bool {
        let type_fits = match self.phase {
            Phase::Empty => !request.protocol_type.is_empty(),
            _ => self.roster.protocol_type.as_ref() == Some(&request.protocol_type),
        };
        type_fits && request.protocols.iter().any(|protocol| self.all_offer(&protocol.name))
    }

    fn all_offer(&self, protocol: &str) -> bool {
        self.roster.members.values().all(|member| member.metadata(protocol).is_some())
    }

    fn join_without_id(&mut self, join: &Join<'_>, reply: Reply<JoinGroupResponse>) {
        let instance_id = join.request.group_instance_id.as_deref();
        self.ids_made += 1;
        let prefix = instance_id.unwrap_or(join.client_id);
        let id = format!("{prefix}-00000000-0000-4000-8000-{:012x}", self.ids_made);
        if let Some(old_id) = instance_id.and_then(|it| self.static_member(it)).cloned() {
            self.replace_static(&old_id, id, join, reply);
        } else if instance_id.is_none() && join.version >= 4 {
            self.promised
                .insert(id.clone(), Instant::now() + millis(join.request.session_timeout_ms));
            let error_code = ErrorCode::MEMBER_ID_REQUIRED;
            let _ = reply.send(Ok(JoinGroupResponse {
                error_code,
                member_id: id,
                ..Default::default()
            }));
        } else {
            self.enter(id, Bytes::new(), join, reply);
        }
    }

    /// A static member's new process takes over from its old one. A stable group does not rebalance
    /// for that, even if the subscription has changed.
    fn replace_static(
        &mut self,
        old_id: &str,
        id: String,
        join: &Join<'_>,
        reply: Reply<JoinGroupResponse>,
    ) {
        let was_leader = self.leader() == Some(old_id);
        let old = self.remove(old_id, ErrorCode::FENCED_INSTANCE_ID);
        let assignment = old.map(|old| old.assignment).unwrap_or_default();
        self.roster.members.insert(id.clone(), join.member(assignment.clone()));
        if was_leader {
            self.roster.leader = Some(id.clone());
        }
        if self.phase != Phase::Stable || self.vote() != self.roster.protocol {
            return self.enter(id, assignment, join, reply);
        }
        self.stored = self.roster.clone();
        let mut response = self.joined(&id);
        if was_leader && join.version >= 9 {
            response.skip_assignment = true;
        } else if was_leader {
            // The leader must not assign again. Older versions lack `skip_assignment`, so they are
            // told that the old member id leads.
            (response.leader, response.members) = (old_id.to_owned(), Vec::new());
        }
        let _ = reply.send(Ok(response));
    }

    /// Adds or updates a member, and parks its request until the rebalance ends.
    fn enter(
        &mut self,
        id: String,
        assignment: Bytes,
        join: &Join<'_>,
        reply: Reply<JoinGroupResponse>,
    ) {
        let is_new = self.roster.members.insert(id.clone(), join.member(assignment)).is_none();
        self.roster.protocol_type = Some(join.request.protocol_type.clone());
        self.roster.leader.get_or_insert_with(|| id.clone());
        self.joining.insert(id, reply);
        let delayed_until = Instant::now() + join.initial_delay;
        if self.phase == Phase::Empty {
            let deadline = self.rebalance_deadline();
            let not_before = (!join.initial_delay.is_zero()).then(|| delayed_until.min(deadline));
            self.phase = Phase::Joining { deadline, not_before };
        } else if is_new
            && let Phase::Joining { deadline, not_before: Some(time) } = &mut self.phase
        {
            *time = delayed_until.min(*deadline);
        }
        self.rebalance();
    }

    /// When a rebalance that starts now must end. It is at least a millisecond away, since a
    /// deadline that is renewed to the present would make the timer spin.
    fn rebalance_deadline(&self) -> Instant {
        let timeouts = self.roster.members.values().map(|member| member.rebalance_timeout);
        Instant::now() + timeouts.fold(Duration::from_millis(1), Duration::max)
    }

    pub(crate) fn rebalance(&mut self) {
        if matches!(self.phase, Phase::Syncing | Phase::Stable) {
            self.answer_syncs(Err(ErrorCode::REBALANCE_IN_PROGRESS));
            self.roster.members.values_mut().for_each(|member| member.sync_deadline = None);
            self.phase = Phase::Joining { deadline: self.rebalance_deadline(), not_before: None };
        }
        self.try_complete_join();
    }

    pub(super) fn try_complete_join(&mut self) {
        if matches!(self.phase, Phase::Joining { not_before: None, .. })
            && self.promised.is_empty()
            && self.joining.len() == self.roster.members.len()
        {
            self.complete_join();
        }
    }

    /// Starts the next generation. Of those who have not joined, only static members stay.
    pub(super) fn complete_join(&mut self) {
        let has_joined = |id: &String| self.joining.contains_key(id);
        self.roster.members.retain(|id, member| has_joined(id) || member.instance_id.is_some());
        let leader = self.roster.leader.take().filter(has_joined);
        self.roster.leader = leader.or_else(|| self.joining.keys().next().cloned());
        let deadline = self.rebalance_deadline();
        if self.roster.leader.is_none() && !self.roster.members.is_empty() {
            self.phase = Phase::Joining { deadline, not_before: None };
            return;
        }
        self.roster.generation += 1;
        self.roster.formed = Some(Instant::now());
        self.roster.protocol = self.vote();
        if self.roster.members.is_empty() {
            self.phase = Phase::Empty;
            self.stored = self.roster.clone();
            return;
        }
        self.phase = Phase::Syncing;
        for (id, reply) in std::mem::take(&mut self.joining) {
            let _ = reply.send(Ok(self.joined(&id)));
        }
        for member in self.roster.members.values_mut() {
            (member.last_seen, member.sync_deadline) = (Instant::now(), Some(deadline));
        }
    }

    /// Each member votes for its favourite among the assignors that all have.
    fn vote(&self) -> Option<String> {
        let votes = self.roster.members.values().filter_map(|member| {
            member.protocols.iter().map(|protocol| &protocol.name).find(|name| self.all_offer(name))
        });
        most_voted(votes).cloned()
    }

    fn joined(&self, id: &str) -> JoinGroupResponse {
        let protocol = self.protocol().unwrap_or_default();
        let shown = self.roster.members.iter().filter(|_| self.leader() == Some(id));
        let members = shown.map(|(id, member)| JoinGroupResponseMember {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            metadata: member.metadata(protocol).cloned().unwrap_or_default(),
            ..Default::default()
        });
        JoinGroupResponse {
            generation_id: self.roster.generation,
            protocol_type: self.roster.protocol_type.clone(),
            protocol_name: Some(protocol.to_owned()),
            leader: self.leader().unwrap_or_default().to_owned(),
            member_id: id.to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }
}
