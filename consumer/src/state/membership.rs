//! Whether this consumer is in its group, and what ends that.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Source, State};
use crate::{
    error::{Error, Failure},
    stats::GroupState,
};

/// How the coordinator knows a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) member_id: String,
    /// The generation of a classic group, or the member epoch.
    pub(crate) generation: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Status {
    /// Owns nothing in the group's eyes. Only [`Order::Join`] ends this.
    #[default]
    Out,
    /// The identity is about to be replaced, so a refusal of it proves nothing.
    Joining,
    Joined,
}

/// What the group task is to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Join,
    Leave,
}

#[derive(Debug, Default)]
pub(super) struct Membership {
    status: Status,
    /// It outlasts a loss, so that a transactional producer that uses it gets fenced.
    identity: Option<Identity>,
    session_ends: Option<Instant>,
    /// `None` before the first poll, and from a missed interval until the next.
    last_poll: Option<Instant>,
    /// Leave once everything has been given up.
    pub(super) leaving: bool,
    pub(super) leave_now: bool,
    /// Why the application wants another rebalance.
    rejoin: Option<&'static str>,
    /// A commit hinted that the generation has moved.
    heartbeat_wanted: bool,
    rebalancing_since: Option<Instant>,
    /// The same, but through losses: since when the member has waited for a rebalance to end.
    unsettled_since: Option<Instant>,
    /// When that is next reported.
    next_complaint: Option<Instant>,
    /// Topics that the group leaves unread because this member cannot see them.
    hidden_topics: Vec<Arc<str>>,
}

impl State {
    pub(crate) fn next_order(&mut self, now: Instant) -> Option<Order> {
        if self.must_leave() {
            self.lose_membership("leaving");
            return Some(Order::Leave);
        }
        // Lost partitions have had their notice, and no commit of a non-member is left to send.
        let clean = self.partitions.is_empty() && self.commits.is_idle();
        let wanted = self.subscription.needs_group() && self.member.last_poll.is_some();
        (clean && wanted && self.fatal.is_none()).then(|| {
            self.member.status = Status::Joining;
            self.begin_rebalance(now);
            self.wake.control = true;
            Order::Join
        })
    }

    fn must_leave(&self) -> bool {
        self.member.leave_now || (self.member.leaving && self.partitions.is_empty())
    }

    /// Whether the membership that the group task keeps up is over.
    pub(crate) fn membership_is_over(&self) -> bool {
        self.member.status == Status::Out || self.must_leave()
    }

    pub(crate) fn has_left(&mut self) {
        self.settle();
        self.member.leave_now = false;
        self.member.leaving &= !self.partitions.is_empty();
        self.wake.control = true;
        self.wake.poll = true;
    }

    /// Gives everything up, leaves, and then joins again.
    pub(crate) fn step_down(&mut self) {
        self.member.leaving = true;
        self.narrow(|_, _| false);
    }

    /// Whether `unsubscribe` has nothing left to wait for.
    pub(crate) fn is_unsubscribed(&self) -> bool {
        self.partitions.is_empty() && !self.member.leaving && self.commits.is_idle()
    }

    pub(crate) fn rejoining(&mut self) {
        if self.member.status == Status::Joined {
            self.member.status = Status::Joining;
        }
        self.member.rejoin = None;
    }

    pub(crate) fn joined(&mut self, identity: Identity) {
        let news = self.member.status == Status::Joining
            || (self.member.status == Status::Joined && self.identity() != Some(&identity));
        if news {
            self.member.status = Status::Joined;
            self.member.identity = Some(identity);
            self.commits.retry_now();
            self.wake.control = true;
        }
    }

    /// The coordinator has just shown that it knows this member.
    pub(crate) fn renew_session(&mut self, timeout: Duration, now: Instant) {
        // After a freeze, a reply that waited in the socket must not revive the session.
        self.check_liveness(now);
        if self.member.status != Status::Out {
            self.wake.control |= self.member.session_ends.is_none();
            self.member.session_ends = Some(now + timeout);
        }
    }

    /// Returns whether there was a membership to lose.
    pub(crate) fn lose_membership(&mut self, reason: &str) -> bool {
        if self.member.status == Status::Out {
            return false;
        }
        self.member.status = Status::Out;
        self.member.session_ends = None;
        self.member.rebalancing_since = None;
        self.lose_partitions(reason);
        true
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.member.identity.as_ref()
    }

    pub(super) fn is_member(&self) -> bool {
        self.member.status != Status::Out
    }

    /// Whether a refusal of `identity` means that the group has dropped this member.
    pub(super) fn is_current(&self, identity: &Identity) -> bool {
        self.member.status == Status::Joined && self.identity() == Some(identity)
    }

    pub(crate) fn request_rebalance(&mut self, reason: &'static str) {
        self.member.rejoin = Some(reason);
        self.wake.control = true;
    }

    pub(crate) fn rebalance_request(&self) -> Option<&'static str> {
        self.member.rejoin
    }

    pub(super) fn request_heartbeat(&mut self) {
        self.member.heartbeat_wanted = true;
        self.wake.control = true;
    }

    pub(crate) fn take_heartbeat_request(&mut self) -> bool {
        std::mem::take(&mut self.member.heartbeat_wanted)
    }

    /// The application is in `poll`.
    #[inline]
    pub(crate) fn polled(&mut self, now: Instant) {
        // A blocked runtime may have kept the timer from noticing.
        self.check_liveness(now);
        self.wake.control |= self.member.last_poll.replace(now).is_none();
    }

    /// Polls from before a subscription neither start a join nor count against the interval.
    pub(super) fn await_first_poll(&mut self) {
        if !self.is_member() {
            self.member.last_poll = None;
        }
    }

    /// Starts the poll interval afresh, without asking to rejoin as a poll does.
    pub(crate) fn showed_life(&mut self, now: Instant) {
        self.check_liveness(now);
        self.member.last_poll = self.member.last_poll.map(|_| now);
    }

    /// Ends the membership if the application or the coordinator has been silent for too long.
    #[inline]
    pub(super) fn check_liveness(&mut self, now: Instant) -> Option<Instant> {
        if self.member.status == Status::Out {
            return None;
        }
        let limit = self.settings.max_poll_interval;
        let poll_due = self.member.last_poll.map(|last| last + limit);
        if poll_due.is_some_and(|due| now >= due) {
            self.lose_membership("`max.poll.interval.ms` passed without a poll");
            self.member.last_poll = None;
            self.member.leave_now = true;
            self.report(Error::PollIntervalExceeded { group: self.settings.group(), limit });
            return None;
        }
        if self.member.session_ends.take_if(|end| now >= *end).is_some() && self.owns_partitions() {
            self.lose_membership("the coordinator did not answer for a session timeout");
            return None;
        }
        poll_due.into_iter().chain(self.member.session_ends).min()
    }

    /// Notes all the topics that the group needs this member to see, and that it cannot. No other
    /// member can tell why their partitions go unread.
    pub(crate) fn set_hidden_topics(&mut self, hidden: BTreeMap<Arc<str>, Failure>, now: Instant) {
        let names = hidden.keys().cloned().collect();
        for name in std::mem::replace(&mut self.member.hidden_topics, names) {
            if !hidden.contains_key(&name) {
                self.clear(&Source::Topic(name));
            }
        }
        for (name, failure) in hidden {
            self.raise(Source::Topic(name), failure, now);
        }
    }

    pub(crate) fn begin_rebalance(&mut self, now: Instant) {
        self.set_hidden_topics(BTreeMap::new(), now);
        if self.is_member() {
            self.member.rebalancing_since.get_or_insert(now);
            self.member.unsettled_since.get_or_insert(now);
        }
    }

    fn settle(&mut self) {
        (self.member.unsettled_since, self.member.next_complaint) = (None, None);
        self.faults.withdraw(&Source::Progress);
    }

    /// Reports a rebalance that takes longer than this member would itself be waited for.
    pub(super) fn check_rebalance(&mut self, now: Instant) -> Option<Instant> {
        let since = self.member.unsettled_since?;
        let longest = self.settings.max_poll_interval + self.settings.request_timeout;
        let overdue = since + longest.max(self.settings.fault_report_interval);
        if now >= *self.member.next_complaint.get_or_insert(overdue) {
            self.member.next_complaint = Some(now + self.settings.fault_report_interval);
            let causes = [Source::Coordinator, Source::Rebalance];
            if !causes.iter().any(|cause| self.faults.is_reported(cause, now)) {
                let error =
                    Error::RebalanceStalled { group: self.settings.group(), age: now - since };
                self.raise(Source::Progress, Failure::Persistent(error), now);
            }
        }
        self.member.next_complaint
    }

    pub(crate) fn end_rebalance(&mut self, now: Instant) {
        self.settle();
        if let Some(since) = self.member.rebalancing_since.take() {
            self.counters.rebalances += 1;
            self.counters.rebalance_time += now - since;
            self.counters.last_rebalance = Some(now - since);
        }
    }

    pub(super) fn group_state(&self) -> GroupState {
        match self.member.status {
            _ if self.closed || self.fatal.is_some() => GroupState::Stopped,
            _ if self.member.leaving => GroupState::Leaving,
            Status::Out if !self.subscription.needs_group() => GroupState::Unsubscribed,
            Status::Out => GroupState::AwaitingPoll,
            _ if self.member.rebalancing_since.is_some() => GroupState::Rebalancing,
            _ if !self.has_what_was_granted() => GroupState::Rebalancing,
            _ => GroupState::Stable,
        }
    }
}
