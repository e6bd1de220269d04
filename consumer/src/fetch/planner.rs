//! Keeps one broker's fetch session in step with the partitions, and says when a fetch is due.

use std::time::Duration;

use ottla_client::{metadata::NodeId, net::Backoff};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    flow::{Shares, Window},
    session::{Session, Want},
};
use crate::{error::Source, partitions::Entry, state::State};

/// A fetch of caught-up partitions holds the connection, and so holds up any that return to the
/// session. While some may, it waits this long at first, and twice as long each time after.
const FIRST_WAIT: Duration = Duration::from_millis(10);

/// The most that a broker which does not wait for data is left alone between fetches.
const LONGEST_REST: Duration = Duration::from_millis(100);

pub(super) enum Next {
    /// Ask for at most so many bytes.
    Fetch(usize),
    /// The broker has left the cluster.
    Stop,
}

pub(super) struct Planner {
    pub(super) node: NodeId,
    pub(super) session: Session,
    pub(super) window: Window,
    /// How long a partition reads from a follower before it asks the leader again.
    follower_term: Duration,
    /// What the session was last worked out from in full.
    basis: Option<(u64, Shares)>,
    /// When it must be worked out again although nothing has happened.
    expires: Option<Instant>,
    /// The partitions that are routed to the broker, and those of them that wait for a retry.
    routed: usize,
    backing_off: usize,
    /// Fetches since a partition last joined or left the session.
    unchanged_fetches: u32,
    rests: Backoff,
}

impl Planner {
    pub(super) fn new(node: NodeId, follower_term: Duration, rng: fastrand::Rng) -> Self {
        Self {
            node,
            session: Session::default(),
            window: Window::default(),
            follower_term,
            basis: None,
            expires: None,
            routed: 0,
            backing_off: 0,
            unchanged_fetches: 0,
            rests: Backoff::new(Duration::ZERO, LONGEST_REST, rng),
        }
    }

    /// What to do now. Otherwise, when to look again at the latest.
    pub(super) fn next(
        &mut self,
        state: &mut State,
        now: Instant,
    ) -> Result<Next, Option<Instant>> {
        let shares = self.update(state, now);
        if self.routed == 0 && state.metadata.address(self.node).is_none() {
            state.fetchers.stop(self.node);
            return Ok(Next::Stop);
        }
        if self.session.is_empty() {
            return Err(self.expires);
        }
        let State { flow, table, delivery, faults, .. } = state;
        let allowance = flow.allowance(&shares, table, delivery, faults, now);
        allowance.map(Next::Fetch).map_err(|at| at.into_iter().chain(self.expires).min())
    }

    /// Brings the session up to date. While records flow, that visits only the partitions whose
    /// buffers have changed.
    pub(super) fn update(&mut self, state: &mut State, now: Instant) -> Shares {
        let changed = state.table.take_changed(self.node);
        let is_current = self.basis.is_some_and(|(layout, _)| layout == state.table.layout())
            && self.expires.is_none_or(|at| now < at);
        if !is_current {
            self.survey(state, now);
        }
        let State { flow, table, delivery, faults, .. } = state;
        let shares = flow.shares(self.node, &self.window, self.routed, table, delivery, now);
        let has_room_ahead = flow.has_room_ahead(&shares, table, delivery);
        let want = |entry: &Entry<'_>| {
            let is_due = entry.source() == Some(self.node) && entry.is_fetchable(now);
            Some(Want::new(entry, is_due.then(|| shares.of(entry, &self.window, has_room_ahead))??))
        };
        let before = self.session.len();
        if is_current && self.basis.is_some_and(|(_, known)| known == shares) {
            for name in changed {
                let want = table.entry(&name, faults).and_then(|entry| want(&entry));
                self.session.set(name, want);
            }
        } else {
            let mut wants: Vec<(TopicPartition, Want)> = Vec::new();
            table.update_all(faults, |name, entry| {
                wants.extend(want(entry).map(|it| (name.clone(), it)))
            });
            self.session.replace(wants);
            self.basis = Some((table.layout(), shares));
        }
        if !is_current || self.session.len() != before {
            self.unchanged_fetches = 0;
        }
        shares
    }

    /// Counts the broker's partitions, and sends those whose term at a follower is over back.
    fn survey(&mut self, state: &mut State, now: Instant) {
        (self.routed, self.backing_off, self.expires) = (0, 0, None);
        state.table.update_all(&mut state.faults, |_, entry| {
            if entry.source() != Some(self.node) || !entry.ownership().is_held() {
                return;
            }
            if entry.follower_until().is_some_and(|until| now >= until) {
                // A broker serves a new partition last. Behind a slow reader that turn can take longer
                // than the term, and a partition that kept going back would never have one.
                if !entry.awaits_turn_at_follower() {
                    entry.leave_follower();
                    return;
                }
                entry.read_from_follower(self.node, now + self.follower_term);
            }
            self.routed += 1;
            self.backing_off += usize::from(entry.retry_at(now).is_some());
            let changes = [self.expires, entry.retry_at(now), entry.follower_until()];
            self.expires = changes.into_iter().flatten().min();
        });
        state.flow.set_has_partitions(self.node, self.routed > 0);
        // Partitions that are only paused keep the broker's fault standing. Otherwise an application
        // that pauses now and then would never hear of it.
        if self.routed == 0 {
            state.faults.clear(&Source::Broker(self.node));
        }
    }

    /// How long the broker may wait for data, given that the settings allow `longest`.
    pub(super) fn max_wait(&mut self, longest: Duration, now: Instant) -> Duration {
        let longest = self.expires.map_or(longest, |at| (at - now).max(FIRST_WAIT).min(longest));
        if self.session.len() + self.backing_off >= self.routed {
            return longest;
        }
        let fetches = self.unchanged_fetches;
        self.unchanged_fetches = fetches.saturating_add(1);
        Backoff::nominal(FIRST_WAIT, longest, fetches).min(longest)
    }

    /// How long to rest after an empty response that `took` so long when it was allowed to `wait`.
    /// A broker does not wait at all while a position is beyond what may be read.
    pub(super) fn rest(
        &mut self,
        is_empty: bool,
        took: Duration,
        wait: Duration,
    ) -> Option<Duration> {
        if is_empty && took < wait / 2 {
            return Some(self.rests.next());
        }
        self.rests.reset();
        None
    }
}
