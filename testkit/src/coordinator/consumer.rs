//! A KIP-848 group: the coordinator assigns, and members learn of it from their heartbeats.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ottla_assignor::ClusterView;
use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition,
    messages::{
        ConsumerGroupAssignment, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
        OffsetCommitRequest,
    },
};
use regex_lite::Regex;
use tokio::time::Instant;

use super::{
    ServerAssignor, millis, most_voted,
    reconcile::{Holding, Slot, slots},
};
use crate::{Release, settings::Settings, topics::Topics};

/// The epoch with which a static member leaves and keeps its place.
pub(crate) const LEAVE_FOR_A_WHILE: i32 = -2;

/// The topics that members can be given.
pub(crate) struct Catalog<'a> {
    pub(crate) topics: &'a Topics,
    pub(crate) denied: &'a BTreeSet<String>,
    pub(crate) version: u64,
}

pub(crate) struct Heartbeat<'a> {
    pub(crate) request: &'a ConsumerGroupHeartbeatRequest,
    pub(crate) assignor: Option<ServerAssignor>,
    /// `None` if it was not sent; `Some(None)` if it was cleared.
    pub(crate) regex: Option<Option<Regex>>,
    pub(crate) client_id: &'a str,
    pub(crate) settings: &'a Settings,
    pub(crate) catalog: Catalog<'a>,
}

struct Member {
    instance_id: Option<String>,
    client_id: String,
    assignor: Option<ServerAssignor>,
    names: BTreeSet<String>,
    regex: Option<Regex>,
    /// The topics that `regex` matched when it was last tried.
    matched: BTreeSet<String>,
    target: BTreeSet<Slot>,
    holding: Holding,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    last_seen: Instant,
    revoking_since: Option<Instant>,
}

impl Member {
    fn new(heartbeat: &Heartbeat<'_>) -> Self {
        Self {
            instance_id: heartbeat.request.instance_id.clone(),
            client_id: String::new(),
            assignor: None,
            names: BTreeSet::new(),
            regex: None,
            matched: BTreeSet::new(),
            target: BTreeSet::new(),
            holding: Holding::default(),
            session_timeout: heartbeat.settings.consumer_session_timeout,
            rebalance_timeout: Duration::ZERO,
            last_seen: Instant::now(),
            revoking_since: None,
        }
    }

    fn topics(&self) -> impl Iterator<Item = &String> {
        self.names.union(&self.matched)
    }

    fn deadline(&self) -> Instant {
        let session = self.last_seen + self.session_timeout;
        self.revoking_since.map_or(session, |since| session.min(since + self.rebalance_timeout))
    }

    /// Takes the fields that were sent, and returns whether the subscription has changed.
    fn update(&mut self, heartbeat: &Heartbeat<'_>) -> bool {
        let request = heartbeat.request;
        self.last_seen = Instant::now();
        heartbeat.client_id.clone_into(&mut self.client_id);
        self.assignor = heartbeat.assignor.or(self.assignor);
        if request.rebalance_timeout_ms != -1 {
            self.rebalance_timeout = millis(request.rebalance_timeout_ms);
        }
        let mut changed = false;
        if let Some(names) = &request.subscribed_topic_names {
            let names = names.iter().cloned().collect();
            changed = self.names != names;
            self.names = names;
        }
        let regex = heartbeat.regex.as_ref().map(Option::as_ref);
        if let Some(regex) = regex
            && regex.map(Regex::as_str) != self.regex.as_ref().map(Regex::as_str)
        {
            self.regex = regex.cloned();
            self.matched.clear();
            changed = true;
        }
        changed
    }
}

#[derive(Default)]
pub(crate) struct ConsumerGroup {
    epoch: i32,
    /// The epoch for which the members' targets were worked out.
    target_epoch: i32,
    members: BTreeMap<String, Member>,
    /// The id and partition count of each subscribed topic that exists.
    topics: BTreeMap<String, (TopicId, usize)>,
    /// Every topic that was ever assigned, since members can hold on to deleted ones.
    names: BTreeMap<TopicId, String>,
    /// The catalog version that regular expressions were last matched against.
    matched_at: Option<u64>,
}

impl ConsumerGroup {
    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn is_stable(&self) -> bool {
        let is_settled = |member: &Member| member.holding.is_settled(self.epoch);
        !self.is_empty() && self.matched_at.is_some() && self.members.values().all(is_settled)
    }

    pub(crate) fn epoch(&self) -> i32 {
        self.epoch
    }

    pub(crate) fn subscribed_topics(&self) -> BTreeSet<String> {
        self.members.values().flat_map(Member::topics).cloned().collect()
    }

    pub(crate) fn assignor(&self) -> ServerAssignor {
        most_voted(self.members.values().filter_map(|member| member.assignor)).unwrap_or_default()
    }

    fn name(&self, (topic, index): &Slot) -> Option<TopicPartition> {
        Some(TopicPartition::new(self.names.get(topic)?.as_str(), *index))
    }

    pub(crate) fn describe(&self) -> Vec<crate::Member> {
        let describe = |(id, member): (&String, &Member)| {
            let held: BTreeSet<_> = member.holding.held().filter_map(|it| self.name(it)).collect();
            crate::Member {
                id: id.clone(),
                instance_id: member.instance_id.clone(),
                client_id: member.client_id.clone(),
                topics: member.topics().cloned().collect(),
                assignment: held.into_iter().collect(),
                generation: member.holding.epoch,
            }
        };
        self.members.iter().map(describe).collect()
    }

    pub(crate) fn heartbeat(
        &mut self,
        heartbeat: &Heartbeat<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, ErrorCode> {
        let request = heartbeat.request;
        let (id, epoch) = (&request.member_id, request.member_epoch);
        let response =
            ConsumerGroupHeartbeatResponse { member_id: Some(id.clone()), ..Default::default() };
        let owned = request.topic_partitions.as_deref().map(slots);
        let is_new = self.admit(heartbeat)?;
        let member = self.member(id)?;
        if epoch == LEAVE_FOR_A_WHILE {
            member.holding.suspend(LEAVE_FOR_A_WHILE);
            member.revoking_since = None;
        } else if epoch < 0 {
            self.evict(id);
        } else if epoch > 0 && !member.holding.accepts(epoch, owned.as_ref()) {
            return Err(ErrorCode::FENCED_MEMBER_EPOCH);
        }
        if epoch < 0 {
            return Ok(ConsumerGroupHeartbeatResponse { member_epoch: epoch, ..response });
        }

        // Kafka matches regular expressions in the background, so a new one finds no topics until a
        // later heartbeat. Matching before the update has the same effect.
        let rematched = self.match_regexes(&heartbeat.catalog);
        let resubscribed = self.member(id)?.update(heartbeat);
        if resubscribed && matches!(heartbeat.regex, Some(Some(_))) {
            self.matched_at = None;
        }
        if self.refresh_topics(&heartbeat.catalog) | rematched | resubscribed | is_new {
            self.rebalance();
        }
        if self.target_epoch != self.epoch {
            self.assign();
        }
        let has_news = self.reconcile(id, owned.as_ref())?;

        let is_full = request.rebalance_timeout_ms != -1
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some())
            && owned.is_some();
        let holding = &self.member(id)?.holding;
        let interval = heartbeat.settings.consumer_heartbeat_interval;
        Ok(ConsumerGroupHeartbeatResponse {
            member_epoch: holding.epoch,
            heartbeat_interval_ms: interval.as_millis().try_into().unwrap_or(i32::MAX),
            assignment: (has_news || is_full).then(|| ConsumerGroupAssignment {
                topic_partitions: holding.assignment(),
                ..Default::default()
            }),
            ..response
        })
    }

    fn member(&mut self, id: &str) -> Result<&mut Member, ErrorCode> {
        self.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    /// Checks the instance id and lets a joining member in. Returns whether the group has grown.
    fn admit(&mut self, heartbeat: &Heartbeat<'_>) -> Result<bool, ErrorCode> {
        let ConsumerGroupHeartbeatRequest { member_id: id, instance_id, .. } = heartbeat.request;
        let joining = heartbeat.request.member_epoch == 0;
        let mut namesakes = self.members.iter().filter(|(_, it)| it.instance_id == *instance_id);
        match instance_id.as_ref().map(|_| namesakes.next()) {
            Some(Some((old_id, old))) if joining && old.holding.epoch == LEAVE_FOR_A_WHILE => {
                let old_id = old_id.clone();
                let mut member =
                    self.members.remove(&old_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
                member.holding.epoch = 0;
                self.members.insert(id.clone(), member);
                Ok(false)
            }
            Some(Some(_)) if joining => Err(ErrorCode::UNRELEASED_INSTANCE_ID),
            Some(Some((old_id, _))) if old_id != id => Err(ErrorCode::FENCED_INSTANCE_ID),
            Some(None) if !joining => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            _ if joining && !self.members.contains_key(id) => {
                self.members.insert(id.clone(), Member::new(heartbeat));
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Returns whether any expression now matches other topics.
    fn match_regexes(&mut self, catalog: &Catalog<'_>) -> bool {
        if self.matched_at.replace(catalog.version) == Some(catalog.version) {
            return false;
        }
        let mut changed = false;
        for member in self.members.values_mut() {
            let Some(regex) = &member.regex else { continue };
            let names = catalog.topics.iter().map(|(name, _)| name);
            let allowed = names.filter(|name| !catalog.denied.contains(*name));
            let matched = allowed.filter(|name| regex.is_match(name)).map(str::to_owned).collect();
            changed |= member.matched != matched;
            member.matched = matched;
        }
        changed
    }

    /// Returns whether a subscribed topic has come, gone or grown.
    fn refresh_topics(&mut self, catalog: &Catalog<'_>) -> bool {
        let subscribed: BTreeSet<_> = self.members.values().flat_map(Member::topics).collect();
        let existing = subscribed.into_iter().filter_map(|name| {
            catalog.topics.get(name).map(|topic| (name.clone(), (topic.id, topic.partitions.len())))
        });
        let topics = existing.collect();
        std::mem::replace(&mut self.topics, topics) != self.topics
    }

    fn assign(&mut self) {
        self.names.extend(self.topics.iter().map(|(name, (id, _))| (*id, name.clone())));
        let cluster = (self.topics.iter())
            .fold(ClusterView::new(), |view, (name, (_, count))| view.with_topic(&**name, *count));
        let members = self.members.iter().map(|(id, member)| {
            let claim = member.target.iter().filter_map(|slot| self.name(slot));
            let described = ottla_assignor::Member::new(id, member.topics()).with_owned(claim, 0);
            member.instance_id.iter().fold(described, ottla_assignor::Member::with_instance_id)
        });
        let plan = self.assignor().assign(&cluster, members.collect());
        for (id, member) in &mut self.members {
            let slot = |it: &TopicPartition| Some((self.topics.get(it.topic())?.0, it.partition()));
            member.target = plan.partitions(id).iter().filter_map(slot).collect();
        }
        self.target_epoch = self.epoch;
    }

    /// Returns whether the member's assignment has changed.
    fn reconcile(&mut self, id: &str, owned: Option<&BTreeSet<Slot>>) -> Result<bool, ErrorCode> {
        let epoch = self.epoch;
        if self.member(id)?.holding.is_settled(epoch) {
            return Ok(false);
        }
        let others = self.members.iter().filter(|(other, _)| *other != id);
        let taken = others.flat_map(|(_, other)| other.holding.held()).copied().collect();
        let member = self.member(id)?;
        let before = member.holding.clone();
        member.holding.advance((&member.target, epoch), owned, &taken);
        if member.holding.revoking != before.revoking {
            member.revoking_since = (!member.holding.revoking.is_empty()).then(Instant::now);
        }
        Ok(member.holding.assigned != before.assigned)
    }

    pub(crate) fn admit_commit(
        &mut self,
        request: &OffsetCommitRequest,
        partitions: &[Slot],
        version: i16,
        release: Release,
    ) -> Result<(), ErrorCode> {
        self.member(&request.member_id)?;
        if version < 9 {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        self.check_committer(request, partitions, release)
    }

    /// Checks a member and its epoch.
    pub(crate) fn check_committer(
        &mut self,
        request: &OffsetCommitRequest,
        partitions: &[Slot],
        release: Release,
    ) -> Result<(), ErrorCode> {
        let holding = &self.member(&request.member_id)?.holding;
        let epoch = request.generation_id_or_member_epoch;
        let held_then = |slot| holding.held_since(slot).is_some_and(|since| since <= epoch);
        let is_excused =
            release > Release::V4_2 && epoch < holding.epoch && partitions.iter().all(held_then);
        (epoch == holding.epoch || is_excused).then_some(()).ok_or(ErrorCode::STALE_MEMBER_EPOCH)
    }

    pub(crate) fn admit_offset_fetch(&self, id: &str, epoch: i32) -> Result<(), ErrorCode> {
        let member = self.members.get(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        (member.holding.epoch == epoch).then_some(()).ok_or(ErrorCode::STALE_MEMBER_EPOCH)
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
        for member in self.members.values_mut() {
            member.last_seen = Instant::now();
            member.revoking_since = member.revoking_since.map(|_| Instant::now());
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.members.values().map(Member::deadline).min()
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        for _ in self.members.extract_if(.., |_, member| member.deadline() <= now) {
            self.epoch += 1;
        }
    }
}
