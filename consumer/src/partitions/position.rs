//! Whether a partition's position is known, and what a broker must be asked before it is fetched.

use std::time::Duration;

use tokio::time::Instant;

use super::progress::Progress;

/// A place in a log that only its leader can turn into an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    Earliest,
    Latest,
    /// The first record that is at most this old, or else the end.
    Age(Duration),
    /// The first record from this time on, or else the end.
    Since(Instant),
    /// The offset of the log that is nearest to this one.
    Nearest(i64),
}

/// Where a partition that has no position yet is to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// At the group's commit.
    Committed,
    /// Where the application has sought to.
    Sought(Reset),
    /// Where the reset policy says, since there is no commit.
    Uncommitted(Reset),
    /// Where the reset policy says, since the topic was deleted and created again.
    Recreated(Reset),
}

/// Why a position that is known cannot be fetched from yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    /// The leader's log may have been truncated below it.
    Truncation,
    /// The leader does not have it, so it moves to this place.
    OutOfRange(Reset),
}

/// The request that a [`Start`] or a [`Check`] needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    OffsetFetch,
    ListOffsets(Reset),
    OffsetForLeaderEpoch,
}

#[derive(Debug)]
pub(super) enum Position {
    Unknown(Start),
    Checking(Progress, Check),
    Ready(Progress),
}

impl Position {
    pub(super) fn lookup(&self) -> Option<Lookup> {
        Some(match *self {
            Self::Ready(_) => return None,
            Self::Unknown(Start::Committed) => Lookup::OffsetFetch,
            Self::Unknown(Start::Sought(to) | Start::Uncommitted(to) | Start::Recreated(to))
            | Self::Checking(_, Check::OutOfRange(to)) => Lookup::ListOffsets(to),
            Self::Checking(_, Check::Truncation) => Lookup::OffsetForLeaderEpoch,
        })
    }

    #[inline]
    pub(super) fn progress(&self) -> Option<&Progress> {
        match self {
            Self::Unknown(_) => None,
            Self::Checking(progress, _) | Self::Ready(progress) => Some(progress),
        }
    }

    #[inline]
    pub(super) fn progress_mut(&mut self) -> Option<&mut Progress> {
        match self {
            Self::Unknown(_) => None,
            Self::Checking(progress, _) | Self::Ready(progress) => Some(progress),
        }
    }

    /// Sets or ends the check of a position that is known. An unknown one stays as it is.
    pub(super) fn set_check(&mut self, check: Option<Check>) {
        *self = match (std::mem::replace(self, Self::Unknown(Start::Committed)), check) {
            (unknown @ Self::Unknown(_), _) => unknown,
            (Self::Checking(progress, _) | Self::Ready(progress), None) => Self::Ready(progress),
            (Self::Checking(progress, _) | Self::Ready(progress), Some(check)) => {
                Self::Checking(progress, check)
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_keeps_the_progress_and_holds_back_fetching_until_it_ends() {
        let mut position = Position::Ready(Progress::new(7, None));
        position.set_check(Some(Check::Truncation));
        assert_eq!(position.lookup(), Some(Lookup::OffsetForLeaderEpoch));
        position.set_check(None);
        assert_eq!((position.lookup(), position.progress().unwrap().position()), (None, 7));
    }

    #[test]
    fn an_unknown_position_cannot_become_ready_without_an_offset() {
        let mut position = Position::Unknown(Start::Sought(Reset::Latest));
        position.set_check(None);
        assert_eq!(position.lookup(), Some(Lookup::ListOffsets(Reset::Latest)));
    }
}
