//! Everything that the consumer knows about one of its partitions.

use std::time::Duration;

use ottla_client::metadata::{Leader, NodeId, RefreshId, TopicIdentity};
use tokio::time::Instant;

use super::{buffer::Buffer, epoch::Epoch, progress::Progress};
use crate::{ack::LeaseId, offset::CommitOffset};

/// Where a partition stands with the application. It moves only downwards in this list, and leaves
/// from `Offered` or `Assigning` if the assign callback fails, from `Active` or `Unassigned` if it
/// is lost or the revoke callback fails, and otherwise from `Committing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The assign callback runs, and has not accepted it yet.
    Offered,
    /// The assign callback has accepted it, and still runs.
    Assigning,
    Active,
    /// A callback has given it up, and still runs.
    Unassigned,
    /// Tracked records get time to finish.
    Draining,
    /// Its last commits get until then to arrive.
    Committing(Instant),
}

/// Where a partition stands with the group. It moves only downwards in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    Held,
    /// It must be given up. Commits are still accepted.
    Revoked,
    /// Another member may have it already. Nothing is committed.
    Lost,
}

/// Where a position that must be looked up is to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    Earliest,
    Latest,
    /// The first record that is at most this old, or else the end.
    Age(Duration),
    /// The offset of the log that is nearest to this one.
    Nearest(i64),
}

/// What a broker must be asked before a partition is fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    Committed,
    Reset(Reset),
    /// Whether the leader's log still has what was read.
    Validate,
}

/// A follower that the leader has named.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replica {
    pub(crate) node: NodeId,
    /// When the leader is asked again.
    pub(crate) until: Instant,
    /// The fetch offset when it was named.
    pub(crate) first_offset: i64,
}

/// Where a partition is fetched from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    pub(crate) incarnation: Option<TopicIdentity>,
    pub(crate) leader: Leader,
    pub(crate) replica: Option<Replica>,
    /// The topic may be deleted. A commit could then land on a new one of the same name.
    pub(crate) doubted: bool,
    /// The incarnation is from before the assignment, until this refresh or a fetch bears it out.
    pub(crate) hearsay: Option<RefreshId>,
}

impl Route {
    pub(crate) fn source(&self) -> Option<NodeId> {
        self.replica.map(|replica| replica.node).or(self.leader.node)
    }
}

#[derive(Debug)]
pub(crate) struct Partition {
    pub(crate) stage: Stage,
    pub(crate) claim: Claim,
    pub(crate) epoch: Epoch,
    pub(crate) route: Route,

    /// Where it was last told to start: at an offset, or wherever a look-up says.
    pub(crate) start: Result<i64, Lookup>,
    /// `None` until the position is known.
    pub(crate) progress: Option<Progress>,
    pub(crate) lookup: Option<Lookup>,
    pub(crate) lookup_in_flight: bool,
    /// The seek that an error told the application to make: from a position, to an offset.
    pub(crate) advised: Option<(i64, i64)>,
    /// Failures in a row, and when to ask again.
    pub(crate) failures: u32,
    pub(crate) retry_at: Option<Instant>,

    pub(crate) buffer: Buffer,
    /// The offset after what is buffered.
    pub(crate) fetch_offset: i64,
    /// The end of what this isolation level may read, as of the last fetch.
    pub(crate) log_end: Option<i64>,
    pub(crate) paused: bool,
    /// Set while unfinished work holds its buffer up, to when it last moved.
    pub(crate) held_since: Option<Instant>,
    /// It is in the queue of partitions to deliver from.
    pub(crate) queued: bool,
    /// The last delivery that it had a part in.
    pub(crate) delivery: u64,

    /// What the coordinator is known to store.
    pub(crate) committed: Option<CommitOffset>,
    /// The application's last commit, if that had metadata of its own.
    pub(crate) annotated: Option<CommitOffset>,
    pub(crate) drain_until: Option<Instant>,
}

impl Partition {
    pub(crate) fn new(stage: Stage, epoch: Epoch) -> Self {
        Self {
            stage,
            claim: Claim::Held,
            epoch,
            route: Route::default(),
            start: Err(Lookup::Committed),
            progress: None,
            lookup: None,
            lookup_in_flight: false,
            advised: None,
            failures: 0,
            retry_at: None,
            buffer: Buffer::default(),
            fetch_offset: 0,
            log_end: None,
            paused: false,
            held_since: None,
            queued: false,
            delivery: 0,
            committed: None,
            annotated: None,
            drain_until: None,
        }
    }

    /// Whether it is in `assignment()`.
    pub(crate) fn is_assigned(&self) -> bool {
        matches!(self.stage, Stage::Assigning | Stage::Active)
    }

    pub(crate) fn is_released(&self) -> bool {
        matches!(self.stage, Stage::Draining | Stage::Committing(_))
    }

    /// Whether the application has it and may keep it.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.stage == Stage::Active && self.claim == Claim::Held
    }

    #[inline]
    pub(crate) fn is_deliverable(&self) -> bool {
        self.is_live() && !self.paused && self.lookup.is_none()
    }

    pub(crate) fn is_fetchable(&self, now: Instant) -> bool {
        self.is_deliverable() && self.held_since.is_none() && !self.is_backing_off(now)
    }

    /// Goes back to the leader if the follower's time is up, and says whether it did.
    ///
    /// A broker serves a new partition last. While `memory_is_short` that turn can take longer than
    /// the `term`, and a partition that kept going back would never have one.
    pub(crate) fn leave_follower(
        &mut self,
        memory_is_short: bool,
        term: Duration,
        now: Instant,
    ) -> bool {
        let Some(replica) = self.route.replica.as_mut().filter(|it| now >= it.until) else {
            return false;
        };
        let awaits_turn = self.fetch_offset == replica.first_offset
            && self.log_end.is_some_and(|end| end > self.fetch_offset);
        if memory_is_short && awaits_turn {
            replica.until = now + term;
            return false;
        }
        self.route.replica = None;
        true
    }

    /// Whether its start was left to the commit, or for lack of one to `auto.offset.reset`.
    pub(crate) fn follows_the_group(&self) -> bool {
        self.start == Err(Lookup::Committed)
    }

    pub(crate) fn is_backing_off(&self, now: Instant) -> bool {
        self.retry_at.is_some_and(|at| now < at)
    }

    pub(crate) fn position(&self) -> Option<i64> {
        self.progress.as_ref().map(Progress::position)
    }

    pub(crate) fn lease(&self) -> Option<LeaseId> {
        self.progress.as_ref()?.lease
    }

    /// Drops what is buffered, and voids what is in flight.
    pub(crate) fn renew(&mut self, epoch: Epoch) {
        self.epoch = epoch;
        self.buffer.clear();
        self.fetch_offset = self.position().unwrap_or(0);
        self.lookup_in_flight = false;
        self.retry_at = None;
        self.advised = None;
    }
}
