//! When one broker is fetched from, for how much, and how long it may wait for data.

use std::time::Duration;

use ottla_client::{metadata::NodeId, net::Backoff};
use tokio::time::Instant;

use super::{plan::FetchPlan, session::Session, size::FetchSize};
use crate::state::State;

/// A fetch of caught-up partitions holds the connection, and so holds up any that return to the
/// plan. While some may, it waits this long at first, and twice as long each time after.
const FIRST_PATIENCE: Duration = Duration::from_millis(10);

/// The most that a broker which does not wait for data is left alone between fetches.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// A session, and how it stands to the consumer's partitions.
pub(super) struct Planner {
    pub(super) node: NodeId,
    pub(super) session: Session,
    pub(super) size: FetchSize,
    follower_term: Duration,
    has_partitions: bool,
    layout: Option<u64>,
    expires: Option<Instant>,
    /// Set while partitions may return to the plan, to the fetches that were made from it.
    partial_fetches: Option<u32>,
    haste: Backoff,
}

impl Planner {
    pub(super) fn new(node: NodeId, follower_term: Duration, rng: fastrand::Rng) -> Self {
        Self {
            node,
            session: Session::default(),
            size: FetchSize::default(),
            follower_term,
            has_partitions: false,
            layout: None,
            expires: None,
            partial_fetches: None,
            haste: Backoff::new(Duration::ZERO, LONGEST_REST, rng),
        }
    }

    pub(super) fn update(&mut self, state: &mut State, now: Instant) {
        if self.layout != Some(state.table.layout()) || self.expires.is_some_and(|at| now >= at) {
            let FetchPlan { wants, has_partitions, partial, expires } = FetchPlan::new(
                self.node,
                self.follower_term,
                &mut state.table,
                &mut state.faults,
                now,
            );
            state.flow.set_busy(self.node, !wants.is_empty());
            self.session.replace(wants);
            (self.layout, self.expires) = (Some(state.table.layout()), expires);
            self.has_partitions = has_partitions;
            self.partial_fetches = partial.then_some(0);
        }
    }

    /// The most to ask for, if a fetch is due, or `None` if the task is to end because its broker
    /// has left the cluster. Otherwise, when to look again at the latest.
    pub(super) fn due(
        &mut self,
        state: &mut State,
        now: Instant,
    ) -> Result<Option<usize>, Option<Instant>> {
        self.update(state, now);
        if !self.has_partitions && state.metadata.address(self.node).is_none() {
            state.fetchers.stop(self.node);
            return Ok(None);
        }
        if self.session.is_empty() {
            return Err(self.expires);
        }
        let allowance =
            state.flow.allowance(&mut state.table, &mut state.delivery, &mut state.faults, now);
        let allowance = allowance.map_err(|at| at.into_iter().chain(self.expires).min())?;
        Ok(Some(self.size.size(allowance, self.session.len())))
    }

    pub(super) fn max_wait(&mut self, longest: Duration, now: Instant) -> Duration {
        let longest =
            self.expires.map_or(longest, |at| (at - now).max(FIRST_PATIENCE).min(longest));
        let Some(fetches) = self.partial_fetches else { return longest };
        self.partial_fetches = Some(fetches.saturating_add(1));
        Backoff::nominal(FIRST_PATIENCE, longest, fetches).min(longest)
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
            return Some(self.haste.next());
        }
        self.haste.reset();
        None
    }
}
