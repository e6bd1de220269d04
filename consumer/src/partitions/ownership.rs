//! Where a partition stands with the group and with the application.

use tokio::time::Instant;

/// How far the rebalance callbacks have got with a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The assign callback runs, and has not accepted the partition yet.
    Offered,
    /// The assign callback has accepted it, and still runs.
    Assigning,
    /// No callback runs for it, or the revoke callback has not given it up yet.
    Active,
    /// A callback has given it up, and still runs.
    Unassigned,
}

/// A partition goes from `Held` through `Revoked`, `Draining` and `Committing`, and is then removed.
/// From any of those it can become `Lost` or be removed at once. It moves back only to make
/// its last commit again, for a topic that has turned out to be recreated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// The member may keep it.
    Held(Stage),
    /// It must be given up, and the revoke callback has not ended. Commits are still accepted.
    Revoked {
        stage: Stage,
        /// Set if the callback has begun the drain itself, so that it is not drained twice.
        drain_until: Option<Instant>,
    },
    /// Another member may have it already, so nothing is committed. The lost callback has not ended.
    Lost(Stage),
    /// The application has given it up, and its unacked records get time to finish.
    Draining { until: Instant },
    /// Its last commit gets time to arrive.
    Committing { until: Instant },
}

impl Ownership {
    /// `None` once the application has given the partition up.
    pub(crate) fn stage(self) -> Option<Stage> {
        match self {
            Self::Held(stage) | Self::Revoked { stage, .. } | Self::Lost(stage) => Some(stage),
            Self::Draining { .. } | Self::Committing { .. } => None,
        }
    }

    /// Whether the partition is in `assignment()`.
    pub(crate) fn is_assigned(self) -> bool {
        matches!(self.stage(), Some(Stage::Assigning | Stage::Active))
    }

    pub(crate) fn is_held(self) -> bool {
        matches!(self, Self::Held(_))
    }

    /// Whether the application has the partition and may keep it, so that its records flow.
    #[inline]
    pub(crate) fn is_active(self) -> bool {
        matches!(self, Self::Held(Stage::Active))
    }

    pub(crate) fn is_lost(self) -> bool {
        matches!(self, Self::Lost(_))
    }

    /// Whether a revoke or lost callback is owed for it, or runs.
    pub(crate) fn needs_callback(self) -> bool {
        matches!(self, Self::Revoked { .. } | Self::Lost(_))
    }

    pub(crate) fn is_releasing(self) -> bool {
        self.stage().is_none()
    }

    /// Each move gives the next state, or `None` if it does not apply to this one.
    pub(super) fn advanced_to(self, next: Stage) -> Option<Self> {
        let is_legal = match (self.stage()?, next) {
            (Stage::Offered, Stage::Assigning | Stage::Active) => true,
            (Stage::Assigning, Stage::Active) => true,
            (Stage::Assigning | Stage::Active, Stage::Unassigned) => !self.is_held(),
            _ => false,
        };
        is_legal.then_some(match self {
            Self::Revoked { drain_until, .. } => Self::Revoked { stage: next, drain_until },
            Self::Lost(_) => Self::Lost(next),
            _ => Self::Held(next),
        })
    }

    pub(super) fn revoked(self) -> Option<Self> {
        let Self::Held(stage) = self else { return None };
        Some(Self::Revoked { stage, drain_until: None })
    }

    /// A partition that is being released needs no callback, so the table removes it instead.
    pub(super) fn lost(self) -> Option<Self> {
        self.stage().filter(|_| !self.is_lost()).map(Self::Lost)
    }

    pub(super) fn draining_in_callback(self, until: Instant) -> Option<Self> {
        let Self::Revoked { stage, drain_until: None } = self else { return None };
        Some(Self::Revoked { stage, drain_until: Some(until) })
    }

    pub(super) fn draining(self, until: Instant) -> Option<Self> {
        let Self::Revoked { drain_until, .. } = self else { return None };
        Some(Self::Draining { until: drain_until.unwrap_or(until) })
    }

    pub(super) fn recommitting(self) -> Option<Self> {
        let Self::Committing { until } = self else { return None };
        Some(Self::Draining { until })
    }

    pub(super) fn committing(self, until: Instant) -> Option<Self> {
        matches!(self, Self::Draining { .. }).then_some(Self::Committing { until })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Ownership::*, *};

    #[test]
    fn a_revoke_during_the_assign_callback_is_still_owed_after_it() {
        let revoked = Held(Stage::Assigning).revoked().unwrap();
        let after = revoked.advanced_to(Stage::Active).unwrap();
        assert!(after.needs_callback() && after.is_assigned() && !after.is_active());
    }

    #[test]
    fn a_lost_partition_is_never_drained_or_committed() {
        let (lost, now) = (Held(Stage::Active).lost().unwrap(), Instant::now());
        assert_eq!([lost.revoked(), lost.draining(now), lost.committing(now)], [None; 3]);
    }

    #[test]
    fn a_partition_that_is_held_cannot_be_unassigned() {
        assert_eq!(Held(Stage::Active).advanced_to(Stage::Unassigned), None);
    }

    #[test]
    fn a_drain_that_the_callback_began_is_not_begun_again() {
        let (first, later) = (Instant::now(), Instant::now() + Duration::from_secs(30));
        let draining = Held(Stage::Active).revoked().unwrap().draining_in_callback(first).unwrap();
        assert_eq!(draining.draining_in_callback(later), None);
        assert_eq!(draining.draining(later), Some(Draining { until: first }));
    }
}
