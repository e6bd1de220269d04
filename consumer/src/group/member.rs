//! Whether this consumer is in its group, and the deadlines that end that.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    config::Settings,
    error::{Error, Failure, Faults, Source},
    state::Wake,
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
    /// It owns nothing in the group's eyes.
    #[default]
    Out,
    /// The identity is about to be replaced, so a refusal of it proves nothing.
    Joining,
    Joined,
}

/// Whether the member means to leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Departure {
    /// Once every partition has been given up.
    orderly: bool,
    at_once: bool,
}

/// A deadline that has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expiry {
    /// `max.poll.interval.ms` went by without a poll.
    PollInterval,
    /// The coordinator has not answered for a session timeout.
    Session,
}

/// Figures on the rebalances that were completed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rebalances {
    pub(crate) count: u64,
    pub(crate) total_time: Duration,
    pub(crate) last_time: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Member {
    max_poll_interval: Duration,
    status: Status,
    /// It outlasts a loss, so that a transactional producer that uses it gets fenced.
    identity: Option<Identity>,
    session_ends: Option<Instant>,
    last_heartbeat: Option<Instant>,
    /// `None` before the first poll, and from a missed interval until the next.
    last_poll: Option<Instant>,
    departure: Departure,
    /// Why the application wants another rebalance.
    rejoin: Option<&'static str>,
    /// A commit hinted that the generation has moved.
    heartbeat_wanted: bool,
    /// When the rebalance under way began. It goes on through losses, until the member has an
    /// assignment or leaves.
    rebalancing_since: Option<Instant>,
    last_rebalance_ended: Option<Instant>,
    /// When that rebalance is next reported as stalled.
    next_stall_report: Option<Instant>,
    rebalances: Rebalances,
    /// Topics that the group leaves unread because this member cannot see them.
    hidden_topics: Vec<Arc<str>>,
    wake: Wake,
}

impl Member {
    pub(crate) fn new(max_poll_interval: Duration) -> Self {
        Self {
            max_poll_interval,
            status: Status::Out,
            identity: None,
            session_ends: None,
            last_heartbeat: None,
            last_poll: None,
            departure: Departure::default(),
            rejoin: None,
            heartbeat_wanted: false,
            rebalancing_since: None,
            last_rebalance_ended: None,
            next_stall_report: None,
            rebalances: Rebalances::default(),
            hidden_topics: Vec::new(),
            wake: Wake::default(),
        }
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    pub(crate) fn is_in_group(&self) -> bool {
        self.status != Status::Out
    }

    /// Whether a refusal of `identity` means that the group has dropped this member.
    pub(crate) fn is_current(&self, identity: &Identity) -> bool {
        self.status == Status::Joined && self.identity() == Some(identity)
    }

    /// A member joins only while the application is polling.
    pub(crate) fn is_polled(&self) -> bool {
        self.last_poll.is_some()
    }

    pub(crate) fn begin_join(&mut self, faults: &mut Faults, now: Instant) {
        self.status = Status::Joining;
        self.begin_rebalance(faults, now);
        self.wake.control = true;
    }

    pub(crate) fn rejoining(&mut self) {
        if self.status == Status::Joined {
            self.status = Status::Joining;
        }
        self.rejoin = None;
    }

    /// Returns whether the identity is news.
    pub(crate) fn joined(&mut self, identity: Identity) -> bool {
        let is_news = self.is_in_group() && !self.is_current(&identity);
        if is_news {
            (self.status, self.identity) = (Status::Joined, Some(identity));
            self.wake.control = true;
        }
        is_news
    }

    /// Returns whether there was a membership to lose.
    pub(crate) fn lose(&mut self) -> bool {
        self.session_ends = None;
        std::mem::take(&mut self.status) != Status::Out
    }

    /// The member is to leave once it has given up every partition.
    pub(crate) fn leave_in_order(&mut self) {
        (self.departure.orderly, self.wake.control) = (true, true);
    }

    pub(crate) fn leave_at_once(&mut self) {
        (self.departure.at_once, self.wake.control) = (true, true);
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.departure.orderly
    }

    pub(crate) fn must_leave(&self, has_partitions: bool) -> bool {
        self.departure.at_once || (self.departure.orderly && !has_partitions)
    }

    /// The coordinator has been told. An orderly departure lasts until the callbacks have run too.
    pub(crate) fn has_left(&mut self, has_partitions: bool, faults: &mut Faults) {
        self.forget_rebalance(faults);
        self.departure.at_once = false;
        self.departure.orderly &= has_partitions;
        (self.wake.control, self.wake.poll) = (true, true);
    }

    pub(crate) fn request_rebalance(&mut self, reason: &'static str) {
        (self.rejoin, self.wake.control) = (Some(reason), true);
    }

    pub(crate) fn rebalance_request(&self) -> Option<&'static str> {
        self.rejoin
    }

    pub(crate) fn request_heartbeat(&mut self) {
        (self.heartbeat_wanted, self.wake.control) = (true, true);
    }

    pub(crate) fn take_heartbeat_request(&mut self) -> bool {
        std::mem::take(&mut self.heartbeat_wanted)
    }

    /// The coordinator has shown that it knows this member, and will for `timeout`.
    pub(crate) fn renew_session(&mut self, timeout: Duration, now: Instant) {
        if self.is_in_group() {
            self.wake.control |= self.session_ends.replace(now + timeout).is_none();
            self.last_heartbeat = Some(now);
        }
    }

    pub(crate) fn last_heartbeat(&self) -> Option<Instant> {
        self.last_heartbeat
    }

    /// The application is in `poll`.
    #[inline]
    pub(crate) fn polled(&mut self, now: Instant) {
        self.wake.control |= self.last_poll.replace(now).is_none();
    }

    /// Starts the poll interval afresh, without asking to join as a poll does.
    pub(crate) fn extend_poll_interval(&mut self, now: Instant) {
        self.last_poll = self.last_poll.map(|_| now);
    }

    /// No poll follows a close, which has a deadline of its own.
    pub(crate) fn end_polling(&mut self) {
        self.last_poll = None;
    }

    /// Polls from before a subscription neither start a join nor count against the interval.
    pub(crate) fn await_first_poll(&mut self) {
        if !self.is_in_group() {
            self.last_poll = None;
        }
    }

    /// Takes the deadline that has passed, if any. Otherwise gives the next one.
    #[inline]
    pub(crate) fn check_deadlines(&mut self, now: Instant) -> Result<Option<Instant>, Expiry> {
        if !self.is_in_group() {
            return Ok(None);
        }
        let poll_due = self.last_poll.map(|last| last + self.max_poll_interval);
        if poll_due.is_some_and(|due| now >= due) {
            self.last_poll = None;
            self.leave_at_once();
            return Err(Expiry::PollInterval);
        }
        if self.session_ends.take_if(|end| now >= *end).is_some() {
            return Err(Expiry::Session);
        }
        Ok(poll_due.into_iter().chain(self.session_ends).min())
    }

    /// Notes all the topics that the group needs this member to see, and that it cannot. No other
    /// member can tell why their partitions go unread.
    pub(crate) fn set_hidden_topics(
        &mut self,
        hidden: BTreeMap<Arc<str>, Failure>,
        faults: &mut Faults,
        now: Instant,
    ) {
        let earlier = std::mem::replace(&mut self.hidden_topics, hidden.keys().cloned().collect());
        for name in earlier.into_iter().filter(|name| !hidden.contains_key(name)) {
            faults.clear(&Source::Topic(name));
        }
        for (name, failure) in hidden {
            faults.raise(Source::Topic(name), failure, now);
        }
    }

    pub(crate) fn begin_rebalance(&mut self, faults: &mut Faults, now: Instant) {
        self.set_hidden_topics(BTreeMap::new(), faults, now);
        if self.is_in_group() {
            self.rebalancing_since.get_or_insert(now);
        }
    }

    pub(crate) fn end_rebalance(&mut self, faults: &mut Faults, now: Instant) {
        if let Some(since) = self.rebalancing_since.filter(|_| self.is_in_group()) {
            self.rebalances.count += 1;
            self.rebalances.total_time += now - since;
            self.rebalances.last_time = Some(now - since);
            // A read to the end may have been waiting for this.
            (self.last_rebalance_ended, self.wake.poll) = (Some(now), true);
        }
        self.forget_rebalance(faults);
    }

    fn forget_rebalance(&mut self, faults: &mut Faults) {
        (self.rebalancing_since, self.next_stall_report) = (None, None);
        faults.withdraw(&Source::StalledRebalance);
    }

    pub(crate) fn last_rebalance_ended(&self) -> Option<Instant> {
        self.last_rebalance_ended
    }

    pub(crate) fn has_hidden_topics(&self) -> bool {
        !self.hidden_topics.is_empty()
    }

    pub(crate) fn is_rebalancing(&self) -> bool {
        self.rebalancing_since.is_some()
    }

    pub(crate) fn rebalances(&self) -> Rebalances {
        self.rebalances
    }

    /// Reports a rebalance that takes longer than this member would itself be waited for. Returns
    /// when to look again.
    pub(crate) fn report_stalled_rebalance(
        &mut self,
        settings: &Settings,
        faults: &mut Faults,
        now: Instant,
    ) -> Option<Instant> {
        let since = self.rebalancing_since?;
        let longest = self.max_poll_interval + settings.request_timeout;
        if now >= *self.next_stall_report.get_or_insert(since + longest.max(faults.interval())) {
            self.next_stall_report = Some(now + faults.interval());
            let causes = [Source::Coordinator, Source::Rebalance];
            if !causes.iter().any(|cause| faults.is_reported(cause, now)) {
                let error = Error::RebalanceStalled { group: settings.group(), age: now - since };
                faults.raise_since(Source::StalledRebalance, Failure::Retriable(error), since, now);
            }
        }
        self.next_stall_report
    }

    #[inline]
    pub(crate) fn take_wake(&mut self) -> Wake {
        std::mem::take(&mut self.wake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn identity(generation: i32) -> Identity {
        Identity { member_id: "m".into(), generation }
    }

    fn joined(now: Instant) -> Member {
        let mut member = Member::new(5 * MINUTE);
        member.polled(now);
        member.begin_join(&mut Faults::new(MINUTE), now);
        assert!(member.joined(identity(1)));
        member
    }

    #[test]
    fn a_reply_that_comes_after_a_loss_does_not_bring_the_member_back() {
        let now = Instant::now();
        let mut member = joined(now);
        assert!(member.lose() && !member.joined(identity(2)));
        member.renew_session(MINUTE, now);
        assert_eq!((member.is_in_group(), member.identity()), (false, Some(&identity(1))));
    }

    #[test]
    fn a_refusal_proves_nothing_while_the_member_rejoins() {
        let mut member = joined(Instant::now());
        assert!(member.is_current(&identity(1)) && !member.is_current(&identity(0)));
        member.rejoining();
        assert!(!member.is_current(&identity(1)));
    }

    #[test]
    fn a_missed_poll_interval_makes_it_leave_and_stay_out_until_the_next_poll() {
        let now = Instant::now();
        let mut member = joined(now);
        member.renew_session(10 * MINUTE, now);
        assert_eq!(member.check_deadlines(now), Ok(Some(now + 5 * MINUTE)));
        assert_eq!(member.check_deadlines(now + 5 * MINUTE), Err(Expiry::PollInterval));
        member.extend_poll_interval(now + 6 * MINUTE);
        assert!(member.must_leave(true) && !member.is_polled());
    }

    #[test]
    fn an_orderly_departure_waits_for_the_last_partition() {
        let mut member = joined(Instant::now());
        member.leave_in_order();
        assert_eq!([member.must_leave(true), member.must_leave(false)], [false, true]);
    }
}
