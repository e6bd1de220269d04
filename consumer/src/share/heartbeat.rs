//! The task that keeps the member in its group.
//!
//! Locks belong to share sessions and not to the membership, so a new assignment needs no handshake
//! and takes no record away.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ottla_client::{
    coordinator::{Coordinator, CoordinatorKey},
    reaction::Reaction,
};
use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse},
};
use tokio::time::{Instant, sleep};

use super::{
    shared::Shared,
    state::{Phase, State},
};
use crate::error::{Error, Failure, Source};

const JOIN: i32 = 0;
const LEAVE: i32 = -1;

/// A heartbeat must leave time to find another coordinator within the session, which is 45 s or more.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// A member that cannot say goodbye is dropped after its session, so it does not try for long.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

/// Ends when the member has left for good.
pub(super) async fn run(shared: Arc<Shared>) {
    let key = CoordinatorKey::Group(shared.settings.group());
    let coordinator = Coordinator::new(&shared, key, "share group");
    let mut member =
        Member { shared: &shared, coordinator, epoch: JOIN, told: None, may_be_known: false };
    let is_over = |state: &State| state.phase() == Phase::Leaving || state.faults.fatal().is_some();
    let should_stay = |state: &State| !is_over(state) && state.membership.should_be_member();
    loop {
        let joins = shared.until(|it| (is_over(it) || should_stay(it)).then(|| should_stay(it)));
        if !joins.await {
            return;
        }
        tokio::select! {
            biased;
            () = shared.until(|state| (!should_stay(state)).then_some(())) => {}
            () = member.stay() => {}
        }
        member.leave().await;
    }
}

struct Member<'a> {
    shared: &'a Shared,
    coordinator: Coordinator<Shared>,
    epoch: i32,
    /// The subscription that the coordinator is known to have. Sending it again also makes the
    /// coordinator repeat the assignment, which a lost reply may have held.
    told: Option<BTreeSet<String>>,
    may_be_known: bool,
}

impl Member<'_> {
    async fn stay(&mut self) {
        let shared = self.shared;
        let (mut backoff, mut unassigned_since) = (shared.dialer.backoff(), None);
        loop {
            let (topics, began) =
                shared.with(|state, now| (state.membership.topics().clone(), now));
            let outcome = self.beat(&topics).await;
            let pause = shared.with(|state, now| {
                check_polls(shared, state, now);
                match outcome {
                    Ok(interval) if state.membership.has_assignment() => {
                        state.faults.clear(&Source::Coordinator);
                        state.faults.clear(&Source::Rebalance);
                        unassigned_since = None;
                        backoff.reset();
                        interval
                    }
                    // The first assignment is empty, and the next need not wait a whole interval.
                    Ok(interval) => {
                        state.faults.clear(&Source::Coordinator);
                        let since = *unassigned_since.get_or_insert(now);
                        let (group, age) = (shared.settings.group(), now - since);
                        let failure = Failure::Retriable(Error::NoAssignment { group, age });
                        state.faults.raise_since(Source::Rebalance, failure, since, now);
                        interval.min(backoff.next())
                    }
                    Err(failure) => {
                        state.faults.raise_since(Source::Coordinator, failure, began, now);
                        backoff.next()
                    }
                }
            });
            if !shared.with(|state, _| state.membership.should_be_member()) {
                return;
            }
            tokio::select! {
                biased;
                () = shared.until(|it| (*it.membership.topics() != topics).then_some(())) => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Returns the time until the next heartbeat.
    async fn beat(&mut self, topics: &BTreeSet<String>) -> Result<Duration, Failure> {
        let is_news = self.told.take().as_ref() != Some(topics);
        let request = ShareGroupHeartbeatRequest {
            rack_id: self.shared.settings.client_rack.clone().filter(|_| is_news),
            subscribed_topic_names: is_news.then(|| topics.iter().cloned().collect()),
            ..self.request(self.epoch)
        };
        self.coordinator.version::<ShareGroupHeartbeatRequest>().await.map_err(explain)?;
        self.may_be_known = true;
        let reply = self.coordinator.call_within(&request, HEARTBEAT_TIMEOUT).await?;
        if !reply.error_code.is_ok() {
            return Err(self.refused(reply));
        }
        // The assignment of a new epoch may have gone to a request that was given up and came late.
        let may_lack_assignment = reply.member_epoch != self.epoch && reply.assignment.is_none();
        self.epoch = reply.member_epoch;
        self.told = (!may_lack_assignment).then(|| topics.clone());
        if let Some(assignment) = reply.assignment {
            let assigned = assignment.topic_partitions.iter();
            let assigned: BTreeSet<_> = assigned
                .flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)))
                .collect();
            tracing::info!(epoch = self.epoch, partitions = assigned.len(), "new assignment");
            self.shared.with(|state, now| state.assign(assigned, now));
        }
        let millis = reply.heartbeat_interval_ms.try_into().unwrap_or(0);
        Ok(Duration::from_millis(millis).max(SHORTEST_INTERVAL))
    }

    fn refused(&mut self, reply: ShareGroupHeartbeatResponse) -> Failure {
        let (group, code) = (self.shared.settings.group(), reply.error_code);
        let mut detail = reply.error_message.filter(|detail| !detail.is_empty());
        let reaction = match code {
            ErrorCode::GROUP_ID_NOT_FOUND if self.epoch == JOIN => {
                detail = Some("it is not a share group; choose another `group.id`".into());
                Reaction::Fatal
            }
            ErrorCode::GROUP_ID_NOT_FOUND => Reaction::Lost,
            ErrorCode::UNSUPPORTED_VERSION => {
                detail = Some("share groups are off; raise the feature `share.version`".into());
                Reaction::Fatal
            }
            _ => self.coordinator.react(ApiKey::ShareGroupHeartbeat, code),
        };
        match reaction {
            Reaction::Fatal => return Failure::Persistent(Error::Rejected { group, code, detail }),
            Reaction::Lost => {
                tracing::info!(%code, "rejoining the share group");
                self.epoch = JOIN;
                self.shared.with(|state, now| state.assign(BTreeSet::new(), now));
            }
            _ => {}
        }
        Failure::new(reaction, Error::Group { group, code, detail })
    }

    async fn leave(&mut self) {
        self.shared.with(|state, now| {
            state.assign(BTreeSet::new(), now);
            state.faults.retain(|it| !matches!(it, Source::Coordinator | Source::Rebalance));
        });
        (self.epoch, self.told) = (JOIN, None);
        if !std::mem::take(&mut self.may_be_known) {
            return;
        }
        let (request, deadline) = (self.request(LEAVE), Instant::now() + LEAVE_TIMEOUT);
        // The second try is for a coordinator that has moved.
        for _ in 0..2 {
            let limit = deadline.saturating_duration_since(Instant::now());
            if let Ok(reply) = self.coordinator.call_within(&request, limit).await
                && (reply.error_code.is_ok()
                    || self.coordinator.react(ApiKey::ShareGroupHeartbeat, reply.error_code)
                        != Reaction::FindCoordinator)
            {
                return;
            }
        }
        tracing::info!("cannot leave the share group, which will wait for the session to end");
    }

    fn request(&self, member_epoch: i32) -> ShareGroupHeartbeatRequest {
        let (group_id, member_id) = (self.shared.settings.group(), self.shared.member_id.clone());
        ShareGroupHeartbeatRequest { group_id, member_id, member_epoch, ..Default::default() }
    }
}

fn check_polls(shared: &Shared, state: &mut State, now: Instant) {
    let limit = shared.settings.max_poll_interval;
    if state.phase() == Phase::Running && state.membership.missed_poll(limit, now) {
        let group = shared.settings.group();
        state.faults.report(Failure::Retriable(Error::PollIntervalExceeded { group, limit }));
    }
}

fn explain(failure: Failure) -> Failure {
    match failure {
        Failure::Persistent(Error::UnsupportedBroker { broker, problem }) => {
            let problem = format!("share groups need Kafka 4.1 or later, and {problem}");
            Failure::Persistent(Error::UnsupportedBroker { broker, problem })
        }
        other => other,
    }
}
