//! One row of the table, and the questions that can be asked of it.

use std::sync::Arc;

use ottla_client::metadata::{Leader, NodeId, RefreshId, TopicIdentity};
use ottla_protocol::TopicId;
use tokio::time::Instant;

use super::{
    buffer::Buffer,
    lease::{Lease, LeaseId},
    ownership::{Ownership, Stage},
    position::{Lookup, Position, Start},
    progress::Progress,
    route::Route,
    stored::Stored,
};

/// Tells a current reply from a stale one. A partition gets a new version whenever the requests in
/// flight for it become void: on assign, seek, revoke and a change of leader. Each request remembers
/// the version, and a reply for an older one is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(u64);

impl Version {
    pub(super) fn next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// Whether a broker may be asked about the partition now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Ready,
    LookupInFlight,
    /// A request failed, and the next one waits until then.
    BackingOff(Instant),
}

/// What the fetches of the present version have shown of the end of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    NotReached,
    /// The last response reached it, so the partition is there once its buffer is empty.
    Fetched,
    /// The application has been told that it is at the end, at this offset.
    Reported(i64),
}

#[derive(Debug)]
pub(crate) struct Partition {
    pub(super) ownership: Ownership,
    pub(super) version: Version,
    pub(super) position: Position,
    pub(super) route: Route,
    /// A broker has denied the topic or its id. A commit could then land on a new topic of the same
    /// name, so none is sent until the metadata is refreshed.
    pub(super) topic_is_suspect: bool,
    pub(super) stored: Stored,

    pub(super) readiness: Readiness,
    /// Requests in a row that have failed.
    pub(super) failures: u32,

    pub(super) buffer: Buffer,
    /// The offset after what is buffered.
    pub(super) fetch_offset: i64,
    /// The end of what this isolation level may read, as a broker last gave it.
    pub(super) log_end: Option<i64>,
    /// The log goes on beyond that, behind an open transaction.
    pub(super) has_undecided: bool,
    pub(super) end: End,
    /// It has been at the end of its log since it was last positioned, or since a read to the end.
    pub(super) has_caught_up: bool,
    /// The application wants no record from this offset on.
    pub(super) stop: Option<i64>,
    /// The size of a recent batch, or zero.
    pub(super) batch_bytes: usize,

    /// The application has paused it.
    pub(super) paused: bool,
    /// The lease of the application's task for this partition, while that runs. Unlike the lease of
    /// its acks, it outlives a seek. A drain waits for the task as for one more record.
    pub(super) task: Option<Arc<Lease>>,
    /// Set while its unacked records are at their bound, to when it last handed out a record.
    pub(super) blocked_since: Option<Instant>,
    /// It is in the queue of partitions to deliver from.
    pub(super) queued: bool,
    /// The number of the last poll that it had a part in.
    pub(super) last_poll: u64,
}

impl Partition {
    pub(super) fn new(stage: Stage, version: Version, verify_with: RefreshId) -> Self {
        Self {
            ownership: Ownership::Held(stage),
            version,
            position: Position::Unknown(Start::Committed),
            route: Route::Unverified(verify_with),
            topic_is_suspect: false,
            stored: Stored::default(),
            readiness: Readiness::Ready,
            failures: 0,
            buffer: Buffer::default(),
            fetch_offset: 0,
            log_end: None,
            has_undecided: false,
            end: End::NotReached,
            has_caught_up: false,
            stop: None,
            batch_bytes: 0,
            paused: false,
            task: None,
            blocked_since: None,
            queued: false,
            last_poll: 0,
        }
    }

    pub(crate) fn ownership(&self) -> Ownership {
        self.ownership
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    /// The offset of the next record to hand out.
    pub(crate) fn position(&self) -> Option<i64> {
        self.progress().map(Progress::position)
    }

    pub(crate) fn progress(&self) -> Option<&Progress> {
        self.position.progress()
    }

    /// Where it is to start, while it has no position.
    pub(crate) fn start(&self) -> Option<Start> {
        let Position::Unknown(start) = self.position else { return None };
        Some(start)
    }

    /// What a broker must be asked before the partition is fetched.
    pub(crate) fn lookup(&self) -> Option<Lookup> {
        self.position.lookup()
    }

    pub(crate) fn has_lookup_in_flight(&self) -> bool {
        self.readiness == Readiness::LookupInFlight
    }

    /// When the next request may be made, if that is after `now`.
    pub(crate) fn retry_at(&self, now: Instant) -> Option<Instant> {
        let Readiness::BackingOff(until) = self.readiness else { return None };
        (now < until).then_some(until)
    }

    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    /// The refresh of the metadata that it waits for, until it knows its topic.
    pub(crate) fn awaited_refresh(&self) -> Option<RefreshId> {
        let Route::Unverified(refresh) = self.route else { return None };
        Some(refresh)
    }

    pub(crate) fn topic(&self) -> Option<TopicIdentity> {
        self.route.topic()
    }

    /// Zero if it is not known yet, or the broker has no topic ids.
    pub(crate) fn topic_id(&self) -> TopicId {
        self.topic().map_or(TopicId::ZERO, |topic| topic.id)
    }

    pub(crate) fn topic_is_suspect(&self) -> bool {
        self.topic_is_suspect
    }

    pub(crate) fn leader(&self) -> Leader {
        self.route.leader()
    }

    pub(crate) fn follower(&self) -> Option<NodeId> {
        self.route.follower().map(|follower| follower.node)
    }

    /// When it stops reading from its follower, and asks the leader again.
    pub(crate) fn follower_until(&self) -> Option<Instant> {
        self.route.follower().map(|follower| follower.until)
    }

    /// The broker that it is fetched from.
    pub(crate) fn source(&self) -> Option<NodeId> {
        self.route.source()
    }

    pub(crate) fn stored(&self) -> &Stored {
        &self.stored
    }

    pub(crate) fn fetch_offset(&self) -> i64 {
        self.fetch_offset
    }

    pub(crate) fn has_prefetch(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// The fetched size of what is buffered.
    pub(crate) fn prefetched_bytes(&self) -> usize {
        self.buffer.bytes()
    }

    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// Whether it has fetched all that comes before an open transaction.
    pub(crate) fn awaits_transaction(&self) -> bool {
        self.has_undecided && self.log_end.is_some_and(|end| end <= self.fetch_offset)
    }

    /// Whether its unacked records have been at their bound since its buffer was last empty.
    pub(crate) fn is_blocked(&self) -> bool {
        self.blocked_since.is_some()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }

    /// Whether its buffered records may be handed out.
    #[inline]
    pub(crate) fn is_deliverable(&self) -> bool {
        self.ownership.is_active() && !self.paused && matches!(self.position, Position::Ready(_))
    }

    /// Whether it may be fetched, if flow control wants that.
    pub(crate) fn is_fetchable(&self, now: Instant) -> bool {
        self.is_deliverable()
            && self.retry_at(now).is_none()
            && self.stop.is_none_or(|stop| self.fetch_offset < stop)
    }

    #[inline]
    pub(super) fn is_at_stop(&self) -> bool {
        self.stop.is_some_and(|stop| self.position() >= Some(stop))
    }

    /// Whether it has been read to its stop, or else to the end of its log.
    pub(super) fn has_ended(&self) -> bool {
        match self.stop {
            Some(_) => self.is_at_stop(),
            None => self.has_caught_up || matches!(self.end, End::Reported(_)),
        }
    }

    pub(super) fn lease(&self) -> Option<LeaseId> {
        self.progress()?.lease()
    }
}
