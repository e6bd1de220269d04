//! All that a share consumer knows. It holds the components, and calls them in the right order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ottla_client::{
    metadata::{Metadata, NodeId},
    reaction::Reaction,
};
use ottla_protocol::{ApiKey, ErrorCode, TopicPartition, records::BatchError};
use tokio::time::Instant;

use super::{
    PartitionId, ShareRecords,
    acquisition::Acquisition,
    config::Settings,
    decode::Acquired,
    demand::Demand,
    leader::{Context, Leader, Step},
    membership::Membership,
    turns::{Room, Turns},
};
use crate::{
    error::{Cause, Error, Failure, Faults, Source},
    state::Wake,
};

/// How often a bad batch is followed by a long pause. Near its delivery limit a broker hands it out a
/// record at a time, and a long pause after each would hold its partition up for hours.
const SLOW_TRIES: u32 = 5;

/// How far closing has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Running,
    /// Nothing more is acquired, and the application's acks are awaited.
    Draining,
    ClosingSessions,
    Leaving,
}

/// What a broker has said about one partition, in either kind of response.
#[derive(Debug)]
pub(super) struct Answer {
    pub(super) id: PartitionId,
    pub(super) ack_code: ErrorCode,
    pub(super) fetch_code: ErrorCode,
    pub(super) acquired: Acquired,
}

pub(super) struct State {
    settings: Arc<Settings>,
    pub(super) metadata: Metadata,
    pub(super) faults: Faults,
    pub(super) membership: Membership,
    pub(super) demand: Demand,
    turns: Turns,
    leaders: BTreeMap<NodeId, Leader>,
    /// The partitions that have no leader, so that their faults end when they get one.
    leaderless: BTreeSet<Source>,
    /// Records that are acquired and not yet polled.
    buffer: ShareRecords,
    phase: Phase,
    wake: Wake,
}

impl State {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self {
            metadata: Metadata::default(),
            faults: Faults::new(settings.fault_report_interval),
            membership: Membership::default(),
            demand: Demand::new(settings.max_poll_records),
            turns: Turns::default(),
            leaders: BTreeMap::new(),
            leaderless: BTreeSet::new(),
            buffer: ShareRecords::new(),
            phase: Phase::Running,
            wake: Wake::default(),
            settings,
        }
    }

    pub(super) fn take_wake(&mut self) -> Wake {
        self.wake.control |= self.metadata.take_wake();
        self.wake.fetchers |= self.turns.take_wake();
        std::mem::take(&mut self.wake) | self.faults.take_wake()
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        (self.phase, self.wake) = (phase, Wake::ALL);
        self.buffer = ShareRecords::new();
    }

    pub(super) fn leaders(&self) -> &BTreeMap<NodeId, Leader> {
        &self.leaders
    }

    pub(super) fn subscribe(&mut self, topics: BTreeSet<String>, now: Instant) {
        self.buffer.retain_topics(|topic| topics.contains(topic));
        self.membership.subscribe(topics);
        self.metadata.request_refresh_now();
        self.route(now);
    }

    pub(super) fn assign(&mut self, assignment: BTreeSet<PartitionId>, now: Instant) {
        self.membership.assign(assignment);
        self.route(now);
    }

    /// Gives each broker the assigned partitions that it leads.
    pub(super) fn route(&mut self, now: Instant) {
        let mut routes = self.membership.routes(&self.metadata);
        if routes.is_incomplete {
            self.metadata.request_refresh();
        }
        let failing: BTreeSet<_> = routes.failures.iter().map(|it| it.0.clone()).collect();
        self.leaderless.difference(&failing).for_each(|source| self.faults.clear(source));
        let led = routes.by_leader.values().flat_map(BTreeMap::values);
        let led: BTreeSet<_> = led.collect();
        self.faults.retain(|source| match source {
            Source::Broker(node) => routes.by_leader.contains_key(node),
            Source::Partition(name) => led.contains(name) || failing.contains(source),
            Source::Topic(name) => self.membership.topics().contains(&**name),
            _ => true,
        });
        self.leaderless = failing;
        for (source, failure) in routes.failures {
            self.faults.raise(source, failure, now);
        }
        for node in routes.by_leader.keys() {
            self.leaders.entry(*node).or_default();
        }
        for (node, leader) in &mut self.leaders {
            leader.session.set_led(routes.by_leader.remove(node).unwrap_or_default());
        }
        (self.wake.control, self.wake.fetchers) = (true, true);
    }

    fn brokers(&self) -> usize {
        self.leaders.values().filter(|leader| leader.session.leads_any()).count()
    }

    fn unacked(&self) -> usize {
        self.leaders.values().map(|leader| leader.locks.unacked()).sum()
    }

    /// Takes in the acks that workers have given.
    pub(super) fn collect(&mut self, now: Instant) {
        let before = self.unacked();
        // Each idle broker holds one record of the pace, which counts as using it.
        let in_use = before + self.brokers().saturating_sub(1);
        for leader in self.leaders.values_mut() {
            leader.locks.collect(&mut self.demand, in_use, &mut self.faults, now);
        }
        if self.unacked() < before {
            self.wake.fetchers = true;
            self.wake.control |= self.phase == Phase::Draining;
        }
    }

    /// The application is there, and can start this many records.
    pub(super) fn want(&mut self, records: usize, now: Instant) {
        match records {
            0 => self.membership.ran_out_of_room(now),
            _ => self.wake.control |= self.membership.poll_began(),
        }
        self.wake.fetchers |= self.demand.want(records, now);
    }

    pub(super) fn poll_ended(&mut self, now: Instant) {
        self.wake.control |= self.membership.poll_began();
        self.membership.poll_ended(now);
        self.demand.poll_ended(now);
    }

    /// Up to `limit` records, if there are any. That meets the demand.
    pub(super) fn take_records(&mut self, limit: usize, now: Instant) -> Option<ShareRecords> {
        if self.buffer.len() == 0 {
            return None;
        }
        let records = self.buffer.split_to(limit.min(self.settings.max_poll_records));
        if records.len() == 0 {
            // Their locks were gone, which leaves room for others.
            self.wake.fetchers = true;
            return None;
        }
        self.demand.want(0, now);
        Some(records)
    }

    /// Whether no record is buffered, and none can arrive without a further fetch.
    pub(super) fn is_quiet(&self) -> bool {
        self.buffer.len() == 0 && !self.turns.any_reserved()
    }

    pub(super) fn unconfirmed(&self) -> Vec<(Arc<Acquisition>, usize)> {
        self.leaders.values().flat_map(|leader| leader.locks.unconfirmed()).collect()
    }

    /// What the task of a broker does next, or else when it should ask again.
    pub(super) fn next_step(
        &mut self,
        node: NodeId,
        now: Instant,
    ) -> Result<Step, Option<Instant>> {
        let is_running = self.phase == Phase::Running && self.faults.fatal().is_none();
        let wanted = if is_running { self.demand.wanted(now) } else { 0 };
        if self.leaders.entry(node).or_default().acks_are_due(now) || !is_running {
            self.collect(now);
        }
        let allowed = self.settings.max_unacked_records.saturating_sub(self.unacked());
        let room = Room {
            records: wanted.saturating_sub(self.buffer.len()).min(allowed),
            brokers: self.brokers(),
        };
        let context = Context {
            settings: &self.settings,
            turns: &mut self.turns,
            faults: &mut self.faults,
            room,
            is_closing: self.phase >= Phase::ClosingSessions,
        };
        let leader = self.leaders.entry(node).or_default();
        let step = leader.next(node, context, now);
        // The lock that a drain waits for may have run out.
        self.wake.control |= self.phase == Phase::Draining && !leader.locks.awaits_acks();
        step
    }

    pub(super) fn connected(&mut self, node: NodeId, version: i16) {
        self.leaders.entry(node).or_default().connected(version);
    }

    pub(super) fn disconnected(&mut self, node: NodeId) {
        if let Some(leader) = self.leaders.get_mut(&node).filter(|it| it.is_connected()) {
            leader.disconnected(&mut self.faults);
            self.wake.control = true;
        }
    }

    /// A request has failed as a whole. Its acks are sent again in a new session, if the connection
    /// and so the locks have survived.
    pub(super) fn failed(&mut self, node: NodeId, failure: Failure, began: Instant, now: Instant) {
        let leader = self.leaders.entry(node).or_default();
        leader.session.reset();
        leader.locks.take_back();
        if leader.session.leads_any() {
            self.faults.raise_since(Source::Broker(node), failure, began, now);
        }
        self.metadata.request_refresh();
        self.turns.end(node, 0);
        self.wake.poll = true;
    }

    /// Takes in a response, whose locks last for `duration`. Returns whether some acks must be sent
    /// again after a pause.
    pub(super) fn answered(
        &mut self,
        node: NodeId,
        answers: Vec<Answer>,
        duration: Duration,
        was_fetch: bool,
        now: Instant,
    ) -> bool {
        let (faults, buffered) = (&mut self.faults, self.buffer.len());
        let leader = self.leaders.entry(node).or_default();
        faults.clear(&Source::Broker(node));
        for answer in &answers {
            leader.locks.answered(answer.id, answer.ack_code, duration, faults, now);
        }
        let must_resend = leader.locks.take_back();

        let mut failures = BTreeMap::new();
        for Answer { id, ack_code, fetch_code, acquired } in answers {
            if !ack_code.is_ok() || !fetch_code.is_ok() {
                self.metadata.request_refresh();
            }
            let bad_batch = acquired.bad_batch.as_ref();
            let bad_batch =
                bad_batch.map(|it| (it, leader.count_bad_batch(id, it.resume_offset())));
            if let Some(name) = leader.session.name(&id).cloned()
                && let Some((failure, pause)) =
                    fetch_failure(&name, fetch_code, bad_batch, &self.settings)
            {
                leader.session.back_off(id, now + pause);
                failures.insert(name, failure);
            }
            leader.locks.add(id, acquired.acquisitions, duration, faults, now);
            acquired.runs.into_iter().for_each(|run| self.buffer.push(run));
        }
        if was_fetch {
            leader.fetched(now);
            if faults.any() {
                let sound = leader.session.listed().filter(|name| !failures.contains_key(name));
                sound.for_each(|name| faults.clear(&Source::Partition(name.clone())));
            }
            for (name, failure) in failures {
                faults.raise(Source::Partition(name), failure, now);
            }
            self.turns.end(node, self.buffer.len() - buffered);
            // The subscription may have changed, or closing begun, while the fetch was in flight.
            let (topics, is_running) = (self.membership.topics(), self.phase == Phase::Running);
            self.buffer.retain_topics(|topic| is_running && topics.contains(topic));
            self.wake.poll = true;
        }
        must_resend
    }

    /// Nothing more is sent to any leader, so every ack that is not confirmed has failed.
    pub(super) fn end(&mut self) {
        self.enter(Phase::Leaving);
        self.leaders.values_mut().for_each(|leader| leader.disconnected(&mut self.faults));
    }
}

/// What has gone wrong with a partition's fetch, and how long to leave the partition alone.
fn fetch_failure(
    name: &TopicPartition,
    code: ErrorCode,
    bad_batch: Option<(&BatchError, u32)>,
    settings: &Settings,
) -> Option<(Failure, Duration)> {
    if let Some((bad, tries)) = bad_batch {
        let (partition, offset, kind) = (name.clone(), bad.offset(), bad.kind());
        let cause = Cause::new(bad.clone());
        let error = Error::BadBatch { partition, offset, resume_offset: None, kind, cause };
        // Each try spends a delivery of the batch, so there must be time to act between them.
        let pause = if tries <= SLOW_TRIES {
            settings.fault_report_interval
        } else {
            settings.retry_backoff
        };
        return Some((Failure::Persistent(error), pause));
    }
    (!code.is_ok()).then(|| {
        match Failure::new(Reaction::to(ApiKey::ShareFetch, code), Error::partition(name, code)) {
            failure @ Failure::Retriable(_) => (failure, settings.retry_backoff),
            failure @ Failure::Persistent(_) => (failure, settings.retry_backoff_max),
        }
    })
}
