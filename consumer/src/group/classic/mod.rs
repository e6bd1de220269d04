//! The classic protocol: join, sync, and heartbeat until the next rebalance.

mod join;

use std::{collections::BTreeSet, sync::Arc};

use ottla_assignor::{AssignmentContext, Assignor, Partitions, RebalanceProtocol};
use ottla_client::{net::Backoff, reaction::Reaction, unwind};
use ottla_protocol::{
    ApiKey, ErrorCode,
    group::{Assignment, PROTOCOL_TYPE},
    messages::{LeaveGroupRequest, MemberIdentity, SyncGroupRequest},
};
use tokio::time::{Instant, sleep, sleep_until};

use self::join::Requested;
use super::{
    heartbeat::{Halt, Heart},
    leader::{self, Plan, Watch},
    protocol::{Over, Protocol, lose, note, reject, say_goodbye},
    restart,
};
use crate::{error::Failure, error::Source, group::Identity, state::Shared};

pub(super) struct Classic {
    shared: Arc<Shared>,
    heart: Heart,
    /// Beats on a connection of its own while a join or sync blocks the first. Without it, a member
    /// that is cut off in mid-join would go on delivering for a whole rebalance timeout.
    second_heart: Heart,
    /// Kept through a loss, so that the coordinator does not wait for the old self.
    member_id: String,
    /// As of the last join, and the generation of the last assignment.
    identity: Option<Identity>,
    assigned_in: i32,
    /// This static member's last process had other topics.
    resubscribed: bool,
    /// Paces rebalances that an unusable plan causes.
    penalty: Backoff,
    failed_plans: u32,
    /// The member has stepped down as leader, and stays away until then.
    away_until: Option<Instant>,
}

/// A generation that the member is part of, and what ends it.
struct Term {
    identity: Identity,
    subscription_version: u64,
    watch: Option<Watch>,
    rejoin: Option<(Instant, &'static str)>,
}

enum JoinFailure {
    /// Join again at once.
    Again,
    Later(Failure),
    Over(Over),
}

impl From<Failure> for JoinFailure {
    fn from(failure: Failure) -> Self {
        Self::Later(failure)
    }
}

impl From<Over> for JoinFailure {
    fn from(over: Over) -> Self {
        Self::Over(over)
    }
}

impl Protocol for Classic {
    async fn keep(&mut self) -> Over {
        if let Some(until) = self.away_until.take() {
            sleep_until(until).await;
        }
        if std::mem::take(&mut self.heart.disowned)
            | std::mem::take(&mut self.second_heart.disowned)
        {
            self.member_id.clear();
        }
        (self.identity, self.assigned_in) = (None, -1);
        let (mut reason, mut term) = ("joining", None);
        loop {
            // The last term's topics stay in the metadata until the next has its own.
            let next = match self.rebalance(reason).await {
                Ok(next) => term.insert(next),
                Err(over) => return over,
            };
            match self.serve(next).await {
                Ok(next) => reason = next,
                Err(over) => return over,
            }
        }
    }

    /// A static member's place is kept for it, unless it means to hand over the lead.
    async fn leave(&mut self) {
        let group_instance_id = self.shared.settings.group_instance_id.clone();
        if self.member_id.is_empty() || (group_instance_id.is_some() && self.away_until.is_none()) {
            return;
        }
        let member_id = std::mem::take(&mut self.member_id);
        let member = MemberIdentity {
            member_id: member_id.clone(),
            group_instance_id,
            reason: None,
            ..Default::default()
        };
        let request = LeaveGroupRequest {
            group_id: self.shared.settings.group(),
            member_id,
            members: vec![member],
            ..Default::default()
        };
        say_goodbye(&self.shared, &mut self.heart.coordinator, &request, |reply| reply.error_code)
            .await;
    }
}

impl Classic {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let slowest_retry = shared.settings.retry_backoff_max;
        Self {
            shared: Arc::clone(shared),
            heart: Heart::new(shared, "group"),
            second_heart: Heart::new(shared, "heartbeats during a join"),
            member_id: String::new(),
            identity: None,
            assigned_in: -1,
            resubscribed: false,
            penalty: Backoff::new(slowest_retry, slowest_retry * 30, shared.dialer.rng()),
            failed_plans: 0,
            away_until: None,
        }
    }

    /// Heartbeats until there is a reason to rejoin.
    async fn serve(&mut self, term: &mut Term) -> Result<&'static str, Over> {
        let shared = &self.shared;
        let own_reason = shared.wait(&shared.signals.control, |state, now| match term.rejoin {
            Some((at, reason)) if now >= at => Ok(reason),
            _ if state.subscription.version() != term.subscription_version
                && state.subscription.needs_group() =>
            {
                Ok("the subscription changed")
            }
            _ if term.watch.as_mut().is_some_and(|watch| watch.check(state, now)) => {
                Ok("the group's topics changed")
            }
            rejoin => state.member.rebalance_request().ok_or(rejoin.map(|(at, _)| at)),
        });
        tokio::select! {
            biased;
            reason = own_reason => Ok(reason),
            halt = self.heart.beat(&term.identity, false) => match halt {
                Halt::Rebalancing => Ok("the group is rebalancing"),
                Halt::Over(over) => Err(over),
            },
        }
    }

    async fn rebalance(&mut self, reason: &'static str) -> Result<Term, Over> {
        tracing::info!(reason, "rebalancing");
        let shared = Arc::clone(&self.shared);
        {
            let state = &mut *shared.lock();
            state.member.begin_rebalance(&mut state.faults, Instant::now());
            if shared.settings.rebalance_protocol() == RebalanceProtocol::Eager {
                state.revoke_all();
            }
        }
        // Only before the first attempt: after that, a commit may have to wait for the sync.
        let released = shared.until(|state| state.is_reconciled().then_some(()));
        self.heart.during(self.identity.as_ref(), false, released).await?;

        let mut backoff = shared.dialer.backoff();
        let mut may_hurry = true;
        loop {
            match self.join_and_sync(reason).await {
                Ok(term) => return Ok(term),
                Err(JoinFailure::Over(over)) => return Err(over),
                Err(JoinFailure::Again) if std::mem::take(&mut may_hurry) => continue,
                Err(JoinFailure::Again) => may_hurry = true,
                Err(JoinFailure::Later(failure)) => note(&shared, failure),
            }
            self.heart.during(self.identity.as_ref(), true, sleep(backoff.next())).await?;
        }
    }

    async fn join_and_sync(&mut self, reason: &str) -> Result<Term, JoinFailure> {
        let shared = Arc::clone(&self.shared);
        let settings = &shared.settings;
        let (requested, joined) = self.join(reason).await?;
        let identity = Identity { member_id: joined.member_id, generation: joined.generation_id };
        // A static member's new id may not be stored before the sync, and then the next coordinator
        // would fence it. So until then, every attempt asks for another.
        if !self.is_starting() {
            self.adopt(&identity);
        }
        shared.lock().renew_session(settings.session_timeout, Instant::now());

        let name = joined.protocol_name.unwrap_or_default();
        let Some(assignor) = settings.assignors.iter().find(|assignor| assignor.name() == name)
        else {
            let error =
                leader::failure(&name, "the group chose it, but this member does not have it");
            return Err(Failure::Persistent(error).into());
        };
        let leads = joined.leader == identity.member_id;
        let alone = joined.members.len() == 1;
        let duties = async {
            let no_plan = Plan { assignments: Vec::new(), failure: None };
            if leads {
                let (members, watch) = leader::survey(&shared, &name, joined.members).await;
                match joined.skip_assignment {
                    true => (no_plan, Some(watch)),
                    false => {
                        (leader::plan(Arc::clone(assignor), members, &watch).await, Some(watch))
                    }
                }
            } else {
                (no_plan, None)
            }
        };
        self.heart.rest();
        let (plan, mut watch) = self.heart.during(Some(&identity), true, duties).await?;
        // Also after a loss, which may have cut the last audit or its rebalance short.
        let may_inherit = settings.group_instance_id.is_some()
            && self.assigned_in < 0
            && plan.assignments.is_empty();
        let plan_failed =
            plan.failure.map(|error| note(&shared, Failure::Persistent(error))).is_some();

        let request = SyncGroupRequest {
            group_id: shared.settings.group(),
            generation_id: identity.generation,
            member_id: identity.member_id.clone(),
            group_instance_id: settings.group_instance_id.clone(),
            protocol_type: Some(PROTOCOL_TYPE.to_owned()),
            protocol_name: Some(name.clone()),
            assignments: plan.assignments,
            ..Default::default()
        };
        self.second_heart.rest();
        let sync = self.heart.coordinator.call(&request, settings.max_poll_interval);
        let synced = self.second_heart.during(self.identity.as_ref(), true, sync).await??;
        self.check(ApiKey::SyncGroup, synced.error_code)?;
        self.adopt(&identity);
        // A partition that another member now gives up stays unread until all have joined again.
        match assignor.protocol() == RebalanceProtocol::Cooperative && !alone {
            true => self.heart.expect_news(),
            false => self.heart.rest(),
        }

        let (assignment, readable) = match Assignment::decode(&synced.assignment) {
            Ok(assignment) => (assignment, true),
            Err(error) => {
                let cause = format!("the leader sent an assignment that cannot be read: {error}");
                note(&shared, Failure::Persistent(leader::failure(&name, cause)));
                (Assignment::default(), false)
            }
        };
        let resubscribed = std::mem::take(&mut self.resubscribed);
        let outdated = may_inherit
            && (resubscribed || {
                let (coordinator, own) = (&mut self.heart.coordinator, requested.topics.clone());
                let audit = restart::audit(&shared, coordinator, joined.leader, own, &mut watch);
                self.second_heart.rest();
                !self.second_heart.during(Some(&identity), true, audit).await?
            });
        let rejoin = outdated.then(|| (Instant::now(), "the stored assignment may be out of date"));
        let mut term =
            Term { identity, subscription_version: requested.subscription_version, watch, rejoin };
        let usable =
            self.apply(&**assignor, &requested, assignment, &mut term) && readable && !plan_failed;
        if usable && leads {
            // Not as a follower, or members that all fail would pass the lead round at full speed.
            self.failed_plans = 0;
            self.penalty.reset();
        }
        self.judge(usable, plan_failed && !alone, &mut term);
        Ok(term)
    }

    /// Whether the next join may take the place of a static member's last process.
    fn is_starting(&self) -> bool {
        self.shared.settings.group_instance_id.is_some() && self.member_id.is_empty()
    }

    fn adopt(&mut self, identity: &Identity) {
        self.member_id.clone_from(&identity.member_id);
        self.identity = Some(identity.clone());
    }

    fn check(&mut self, api: ApiKey, code: ErrorCode) -> Result<(), JoinFailure> {
        if code == ErrorCode::UNKNOWN_MEMBER_ID {
            self.member_id.clear();
        }
        match Reaction::to(api, code) {
            _ if code.is_ok() => Ok(()),
            Reaction::Rejoin => Err(JoinFailure::Again),
            Reaction::Lost if self.identity.is_none() => Err(JoinFailure::Again),
            Reaction::Lost => Err(lose(&self.shared, code).into()),
            Reaction::Fatal => Err(reject(&self.shared, code, None).into()),
            _ => Err(self.heart.coordinator.refusal(api, code, None).into()),
        }
    }

    /// Takes on an assignment. Returns false if it names a topic that was not asked for, as the
    /// stored one of a static member does after a restart with another subscription.
    fn apply(
        &mut self,
        assignor: &dyn Assignor,
        requested: &Requested,
        assignment: Assignment,
        term: &mut Term,
    ) -> bool {
        let generation = term.identity.generation;
        let mut partitions = Partitions::from(assignment.partitions);
        let sent = partitions.len();
        partitions.retain(|name| {
            requested.topics.binary_search_by(|t| t.as_str().cmp(name.topic())).is_ok()
        });
        tracing::info!(generation, assignor = assignor.name(), %partitions, "joined the group");

        let mut context = AssignmentContext::new(partitions.clone(), generation);
        if let Some(data) = assignment.user_data {
            context = context.with_user_data(data);
        }
        if let Err(panic) = unwind::catch(|| assignor.on_assignment(&context)) {
            note(&self.shared, Failure::Persistent(leader::failure(assignor.name(), panic)));
        }

        self.assigned_in = generation;
        let (state, now) = (&mut *self.shared.lock(), Instant::now());
        state.renew_session(self.shared.settings.session_timeout, now);
        state.faults.clear(&Source::Coordinator);
        state.joined(term.identity.clone());
        state.grant(partitions.iter().cloned().collect::<BTreeSet<_>>());
        if requested.owned.difference(&partitions).is_empty() {
            state.member.end_rebalance(&mut state.faults, now);
        } else {
            term.rejoin = Some((now, "partitions were given up"));
        }
        partitions.len() == sent
    }

    /// An unusable plan is tried again after a pause. A leader whose assignor keeps failing leaves
    /// for that long, so that another member can lead.
    fn judge(&mut self, usable: bool, others_could_lead: bool, term: &mut Term) {
        if usable {
            return self.shared.lock().faults.clear(&Source::Rebalance);
        }
        let at = Instant::now() + self.penalty.next();
        self.failed_plans += 1;
        if others_could_lead && self.failed_plans > 1 {
            tracing::warn!("stepping down as the group's leader, since the assignor keeps failing");
            self.away_until = Some(at);
            self.shared.lock().step_down();
        } else {
            term.rejoin.get_or_insert((at, "the last assignment was unusable"));
        }
    }
}
