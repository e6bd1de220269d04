//! When one broker is fetched from, for how much, and how long it may wait for data.

use std::time::Duration;

use ottla_client::{metadata::NodeId, net::Backoff};
use tokio::time::Instant;

use super::{appetite::Appetite, session::Session};
use crate::state::{Plan, State};

/// A fetch of caught-up partitions holds the connection, and so holds up any that return to the
/// plan. While some may, it waits this long at first, and twice as long each time after.
const FIRST_PATIENCE: Duration = Duration::from_millis(10);

/// The most that a broker which does not wait for data is left alone between fetches.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// A session, and how it stands to the consumer's partitions.
pub(super) struct Planner {
    pub(super) node: NodeId,
    pub(super) session: Session,
    pub(super) appetite: Appetite,
    layout: Option<u64>,
    expires: Option<Instant>,
    /// Set while partitions may return to the plan, to the fetches that were made from it.
    partial_fetches: Option<u32>,
    haste: Backoff,
}

impl Planner {
    pub(super) fn new(node: NodeId, rng: fastrand::Rng) -> Self {
        Self {
            node,
            session: Session::default(),
            appetite: Appetite::default(),
            layout: None,
            expires: None,
            partial_fetches: None,
            haste: Backoff::new(Duration::ZERO, LONGEST_REST, rng),
        }
    }

    pub(super) fn update(&mut self, state: &mut State, now: Instant) {
        if self.layout != Some(state.layout()) || self.expires.is_some_and(|at| now >= at) {
            let Plan { layout, wants, partial, expires } = state.plan_fetch(self.node, now);
            self.session.replace(wants);
            (self.layout, self.expires) = (Some(layout), expires);
            self.partial_fetches = partial.then_some(0);
        }
    }

    /// The most to ask for, if a fetch is due. Otherwise, when to look again at the latest.
    pub(super) fn due(
        &mut self,
        state: &mut State,
        now: Instant,
    ) -> Result<usize, Option<Instant>> {
        self.update(state, now);
        if self.session.is_empty() {
            return Err(self.expires);
        }
        let allowance = state.fetch_allowance(now);
        let allowance = allowance.map_err(|at| at.into_iter().chain(self.expires).min())?;
        Ok(self.appetite.size(allowance, self.session.len()))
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
