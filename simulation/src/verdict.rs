//! What a checker finds.

use std::fmt;

/// The ways to break the promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// A record that no log ever had at that place, or that a log has and should not.
    Invented,
    /// A record is in a log twice.
    Duplicated,
    /// A record that was called written is not where it should be.
    Lost,
    /// A record of an aborted or open transaction.
    Aborted,
    /// A position went back without a seek or a truncation, or records were written out of turn.
    OutOfOrder,
    /// A record that nobody had finished was passed over.
    Skipped,
    /// A record of a partition that the member did not own, or had paused.
    Unowned,
    /// Two members were given one partition's records side by side, or a zombie committed.
    TwoOwners,
    /// A stored offset lies above a record that is not finished.
    CommitPastUnfinished,
    /// A record below the commit or the start, or one that was finished before a clean handover.
    Replayed,
    /// The group's place was not kept: a start was not stored at once, or a commit expired.
    PlaceNotKept,
    /// A shutdown returned `Ok`, though finished work was not committed or a handler was cancelled.
    FalseOk,
    /// A share group's member was not told that its accept or reject had no effect.
    UnreportedAck,
    /// A lock on a share group's record ran out or was dropped, and no fault explains it.
    LockLost,
    /// An assignment without exactly one revoked or lost notice.
    Notices,
    /// The group did not finish and commit everything in time, or a client waited for too long.
    Stalled,
    /// A client held more memory than its settings allow.
    Memory,
    /// More than a tenth of what a member fetched was what it had fetched before.
    Refetched,
    /// Memory, a task or a connection was not given back.
    Leak,
    /// A call failed, and no fault of the run explains it.
    UnforeseenError,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which promise.
    pub breach: Breach,
    /// Where and when it was broken.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.breach, self.detail)
    }
}

pub(crate) type Verdict = Result<(), Violation>;

pub(crate) fn broken<T>(breach: Breach, detail: impl Into<String>) -> Result<T, Violation> {
    Err(Violation { breach, detail: detail.into() })
}

/// Says where a violation was found.
pub(crate) fn locate(verdict: Verdict, place: impl FnOnce() -> String) -> Verdict {
    verdict.or_else(|Violation { breach, detail }| broken(breach, format!("{detail}, {}", place())))
}
