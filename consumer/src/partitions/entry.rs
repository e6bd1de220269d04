//! The moves that one partition can make.

use std::{sync::Arc, time::Duration};

use ottla_client::metadata::{Leader, NodeId, TopicIdentity};
use ottla_protocol::{TopicPartition, records::LogReader};
use tokio::time::Instant;

use super::{
    buffer::Charge,
    index::Bookkeeping,
    lease::Lease,
    ownership::{Ownership, Stage},
    partition::{End, Partition, Readiness},
    position::{Check, Position, Start},
    progress::Progress,
    route::{Follower, Route},
    stored::Stored,
};
use crate::{
    error::{Error, Failure, Faults, Source},
    state::{Wake, log},
};

/// One partition, borrowed from the table in order to change it. It reads as a [`Partition`].
pub(crate) struct Entry<'a> {
    pub(super) name: &'a TopicPartition,
    pub(super) partition: &'a mut Partition,
    pub(super) books: &'a mut Bookkeeping,
    pub(super) faults: &'a mut Faults,
}

impl std::ops::Deref for Entry<'_> {
    type Target = Partition;

    fn deref(&self) -> &Partition {
        self.partition
    }
}

/// Ownership.
impl Entry<'_> {
    /// Records how far a rebalance callback has got with the partition.
    pub(crate) fn advance_to(&mut self, stage: Stage) {
        self.set_ownership(self.ownership.advanced_to(stage));
        self.books.lease_changes += 1;
    }

    /// Stops delivery at once. Acks still count, and commits are still accepted.
    pub(crate) fn revoke(&mut self) {
        self.stop_for(self.ownership.revoked(), Lease::revoke);
    }

    pub(super) fn lose(&mut self) {
        self.stop_for(self.ownership.lost(), Lease::expire);
    }

    /// The revoke callback waits for acks itself, until then.
    pub(crate) fn drain_in_callback(&mut self, until: Instant) {
        self.set_ownership(self.ownership.draining_in_callback(until));
    }

    /// The application has given the partition up. Its acks get until then.
    pub(crate) fn drain(&mut self, until: Instant) {
        self.revoke();
        self.set_ownership(self.ownership.draining(until));
    }

    /// Tells the holders of acks that the drain is over.
    pub(crate) fn expire_leases(&mut self) {
        self.books.update_leases(self.partition, Lease::expire);
    }

    /// The drain is over, and the last commit gets until then.
    pub(crate) fn await_commit(&mut self, until: Instant) {
        self.set_ownership(self.ownership.committing(until));
    }

    fn stop_for(&mut self, next: Option<Ownership>, tell_lease: fn(&Lease)) {
        if next.is_some() {
            self.books.update_leases(self.partition, tell_lease);
            self.set_ownership(next);
            self.restart();
        }
    }

    fn set_ownership(&mut self, next: Option<Ownership>) {
        if let Some(next) = next {
            self.partition.ownership = next;
            self.changed();
        }
    }
}

/// Position.
impl Entry<'_> {
    /// Starts afresh at an offset that the application gave. Earlier acks are void.
    pub(crate) fn seek(&mut self, offset: i64) {
        self.replace_position(Position::Ready(Progress::new(offset, None)));
    }

    /// Starts afresh wherever a look-up says. Earlier acks are void.
    pub(crate) fn start_from(&mut self, start: Start) {
        self.replace_position(Position::Unknown(start));
    }

    fn replace_position(&mut self, position: Position) {
        self.void_acks();
        self.partition.position = position;
        self.partition.failures = 0;
        (self.partition.end, self.partition.has_caught_up) = (End::NotReached, false);
        self.faults.withdraw(&self.fault_source());
        self.faults.withdraw(&Source::Work(self.name.clone()));
        self.restart();
    }

    /// The group has no commit, so the partition starts from `start` instead.
    pub(crate) fn redirect(&mut self, start: Start) {
        if let Position::Unknown(earlier) = &mut self.partition.position {
            *earlier = start;
            self.restart();
        }
    }

    /// A look-up has found where the partition starts.
    pub(crate) fn begin(&mut self, progress: Progress, check: Option<Check>) {
        if let Position::Unknown(_) = self.partition.position {
            self.partition.position = Position::Ready(progress);
            match check {
                Some(check) => {
                    self.partition.failures = 0;
                    self.check(check);
                }
                None => self.resolve(),
            }
        }
    }

    /// Drops the prefetch, and fetches nothing more until a broker has answered `check`.
    pub(crate) fn check(&mut self, check: Check) {
        self.partition.position.set_check(Some(check));
        self.restart();
    }

    /// Fetches from the position again, without knowing yet whether that will work.
    pub(crate) fn retry(&mut self) {
        self.partition.position.set_check(None);
        self.restart();
    }

    /// The position is good, so the partition's fault is over.
    pub(crate) fn resolve(&mut self) {
        self.faults.clear(&self.fault_source());
        self.retry();
    }

    /// Moves past records that the log no longer has. Unfinished work still holds the commit.
    pub(crate) fn skip_to(&mut self, offset: i64) {
        if let Some(progress) = self.partition.position.progress_mut() {
            progress.skip_to(offset);
            self.books.offset_resets += 1;
            self.restart();
        }
    }

    /// Moves back to where a truncated log ends. The offsets from there on will name other records,
    /// so their acks must be void. Acks are voided all together, so unfinished records below
    /// `offset` are delivered again.
    pub(crate) fn rewind_to(&mut self, offset: i64, leader_epoch: Option<i32>, now: Instant) {
        self.books.ledgers.settle(self.faults, now);
        let ledger = self.books.ledgers.get(self.partition.lease());
        let unfinished = ledger.and_then(|it| it.first_unfinished()).filter(|it| *it < offset);
        self.void_acks();
        let Some(progress) = self.partition.position.progress_mut() else { return };
        match unfinished {
            Some(first) => progress.rewind(first, progress.epoch_before(first).min(leader_epoch)),
            None => progress.rewind(offset, leader_epoch),
        }
        self.books.offset_resets += 1;
        self.restart();
    }

    /// Moves among the last poll's records. Unlike a seek, it keeps the means to notice a truncation.
    #[cfg(feature = "producer")]
    pub(crate) fn resume_at(&mut self, offset: i64, leader_epoch: Option<i32>) {
        let progress = self.partition.position.progress_mut();
        if let Some(progress) = progress.filter(|it| it.position() != offset) {
            // The log may have been truncated between the position and a later offset.
            let must_check = offset > progress.position();
            progress.rewind(offset, leader_epoch.or(progress.epoch_before(offset)));
            if must_check { self.check(Check::Truncation) } else { self.restart() }
        }
    }

    /// Makes the seek that an error asked for. Unlike any other, it gives up no unfinished work.
    pub(crate) fn follow_advice(&mut self, offset: i64, now: Instant) {
        match self.partition.position.progress_mut() {
            Some(progress) if offset > progress.position() => progress.advance(offset, None),
            _ => self.rewind_to(offset, None, now),
        }
        self.partition.failures = 0;
        self.faults.withdraw(&self.fault_source());
        self.retry();
    }

    /// Delivers the records that an earlier owner listed as finished, since the list may be about
    /// another log.
    pub(crate) fn forget_inherited(&mut self) {
        if let Some(progress) = self.partition.position.progress_mut() {
            progress.forget_inherited();
        }
    }

    fn void_acks(&mut self) {
        if self.partition.progress().is_some() || self.ownership.is_active() {
            self.books.ledgers.end_lineage(self.name);
        }
        self.books.ledgers.close(self.partition.lease());
        self.books.lease_changes += 1;
    }
}

/// Requests and their failures.
impl Entry<'_> {
    pub(crate) fn set_lookup_in_flight(&mut self, in_flight: bool) {
        self.partition.readiness =
            if in_flight { Readiness::LookupInFlight } else { Readiness::Ready };
        self.books.wake.control |= !in_flight;
    }

    /// Asks no broker about the partition for `pause`.
    pub(crate) fn back_off(&mut self, pause: Duration, now: Instant) {
        self.partition.failures = self.partition.failures.saturating_add(1);
        self.partition.readiness = Readiness::BackingOff(now + pause);
        self.books.layout_changed();
    }

    pub(crate) fn raise(&mut self, failure: Failure, now: Instant) {
        self.faults.raise(self.fault_source(), failure, now);
    }

    /// Stops the partition where only the application can help. It is tried, and so reported, again
    /// each interval. The seek that the error advises is remembered until the position moves.
    pub(crate) fn halt(&mut self, error: Error, now: Instant) {
        let advised_seek = match error {
            Error::BadBatch { resume_offset, .. } => resume_offset,
            Error::LogTruncated { end_offset, .. } => Some(end_offset),
            _ => None,
        };
        if let Some(progress) = self.partition.position.progress_mut() {
            progress.halt(advised_seek);
        }
        self.back_off(self.faults.interval(), now);
        self.raise(Failure::Persistent(error), now);
    }

    fn fault_source(&self) -> Source {
        Source::Partition(self.name.clone())
    }
}

/// Route.
impl Entry<'_> {
    /// Notes which topic the partition is in. The same topic can gain an id when brokers are upgraded.
    pub(crate) fn identify(&mut self, identity: TopicIdentity) {
        match &mut self.partition.route {
            Route::Known { topic, .. } => *topic = identity,
            route => {
                *route =
                    Route::Known { topic: identity, leader: Leader::default(), follower: None };
                self.changed();
            }
        }
    }

    /// The topic was deleted and created again, so nothing that was known of the partition holds.
    pub(crate) fn start_in_new_topic(&mut self, topic: TopicIdentity, start: Start) {
        self.partition.route = Route::Known { topic, leader: Leader::default(), follower: None };
        (self.partition.stored, self.partition.log_end) = (Stored::default(), None);
        self.books.offset_resets += 1;
        self.start_from(start);
        self.set_ownership(self.ownership.recommitting());
    }

    pub(crate) fn suspect_topic(&mut self, is_suspect: bool) {
        self.partition.topic_is_suspect = is_suspect;
    }

    /// A new leader may lack what the old one sent, so that is dropped and the position is checked.
    pub(crate) fn follow(&mut self, next: Leader) {
        let Route::Known { leader, follower, .. } = &mut self.partition.route else { return };
        if next == *leader || next.is_older_than(*leader) {
            return;
        }
        (*leader, *follower) = (next, None);
        let name = self.name.clone();
        log(move || tracing::debug!(partition = %name, leader = ?next, "new leader"));
        self.books.new_sources.extend(next.node);
        match self.partition.position {
            // The coordinator's answer does not depend on the leader.
            Position::Unknown(Start::Committed) => self.changed(),
            Position::Unknown(_) | Position::Checking(..) => self.restart(),
            Position::Ready(_) => self.check(Check::Truncation),
        }
    }

    pub(crate) fn read_from_follower(&mut self, node: NodeId, until: Instant) {
        let first_offset = self.fetch_offset;
        self.partition.route.set_follower(Some(Follower { node, until, first_offset }));
        self.books.wake.control |= self.books.new_sources.insert(node);
        self.books.layout_changed();
    }

    /// Goes back to the leader. Returns whether it was reading from a follower.
    pub(crate) fn leave_follower(&mut self) -> bool {
        let left = self.partition.route.set_follower(None).is_some();
        if left {
            self.books.layout_changed();
        }
        left
    }

    /// Whether the follower is known to have records for the partition, and has not sent any yet.
    pub(crate) fn awaits_turn_at_follower(&self) -> bool {
        self.route.follower().is_some_and(|follower| follower.first_offset == self.fetch_offset)
            && self.log_end.is_some_and(|end| end > self.fetch_offset)
    }
}

/// Fetched data and commits.
impl Entry<'_> {
    pub(crate) fn set_log_end(&mut self, log_end: i64, has_undecided: bool) {
        let before = self.awaits_transaction();
        (self.partition.log_end, self.partition.has_undecided) = (Some(log_end), has_undecided);
        if self.awaits_transaction() != before {
            self.books.need_changed(self.name, self.partition);
        }
    }

    /// Takes an end that was asked for beside the fetches, and so may be older than theirs.
    pub(crate) fn raise_log_end(&mut self, log_end: i64) {
        if self.log_end.is_none_or(|known| known < log_end) {
            self.set_log_end(log_end, false);
        }
    }

    /// Whether the next fetch response must mention the partition, even if nothing has changed.
    pub(crate) fn needs_log_end(&self) -> bool {
        let may_be_at_end =
            |end| self.stop.is_none() && self.end == End::NotReached && self.fetch_offset >= end;
        self.log_end.is_none_or(|end| self.books.reports_ends && may_be_at_end(end))
    }

    /// Buffers fetched batches, of which the first has `batch_bytes`. The next fetch starts at `end`.
    pub(crate) fn append(
        &mut self,
        reader: LogReader,
        end: i64,
        batch_bytes: usize,
        response: &Arc<Charge>,
    ) {
        (self.partition.fetch_offset, self.partition.batch_bytes) = (end, batch_bytes);
        self.partition.buffer.push(reader, Arc::clone(response));
        self.books.enqueue(self.name, self.partition);
        self.books.need_changed(self.name, self.partition);
    }

    /// The next batch cannot be fetched. That halts the partition once its buffer has been read.
    pub(crate) fn append_failure(&mut self, error: Error, now: Instant) {
        self.partition.buffer.push_failure(error);
        self.books.enqueue(self.name, self.partition);
        self.back_off(self.faults.interval(), now);
    }

    /// A fetch has worked, with or without data, and its response gave `log_end`.
    pub(crate) fn fetch_succeeded(&mut self, log_end: Option<i64>) {
        self.partition.failures = 0;
        if self.faults.any() {
            self.faults.clear(&self.fault_source());
        }
        // A partition with a stop ends there, and not where its log does.
        if self.stop.is_some() {
            return;
        }
        if !self.books.reports_ends || log_end.is_none_or(|end| self.fetch_offset < end) {
            self.partition.end = End::NotReached;
        } else if self.end != End::Reported(self.fetch_offset) {
            self.partition.end = End::Fetched;
            self.books.enqueue(self.name, self.partition);
        }
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.partition.paused, paused) == paused {
            return;
        }
        self.books.update_leases(self.partition, |lease| lease.set_paused(paused));
        if !paused && (self.has_prefetch() || self.end == End::Fetched || self.is_at_stop()) {
            self.books.enqueue(self.name, self.partition);
        }
        self.books.need_changed(self.name, self.partition);
    }

    pub(crate) fn name(&self) -> &TopicPartition {
        self.name
    }

    /// No record from `offset` on is handed out.
    pub(crate) fn stop_at(&mut self, offset: i64) {
        (self.partition.stop, self.partition.end) = (Some(offset), End::NotReached);
        self.changed();
    }

    pub(crate) fn stored_mut(&mut self) -> &mut Stored {
        &mut self.partition.stored
    }

    /// An unsaved position is committed at once, or as soon as the assign callback has ended. A seek
    /// takes that back.
    pub(crate) fn set_unsaved(&mut self, unsaved: bool) {
        if let Some(progress) = self.partition.position.progress_mut() {
            progress.set_unsaved(unsaved);
            self.books.index.update(self.name, Some(self.partition));
            self.books.wake.control |= unsaved;
        }
    }

    /// Drops the prefetch, and voids the requests in flight. Fetching goes on from the position.
    pub(super) fn drop_prefetch(&mut self) {
        let partition = &mut *self.partition;
        partition.version = self.books.last_version.next();
        partition.buffer.clear();
        partition.fetch_offset = partition.position().unwrap_or(0);
        partition.readiness = Readiness::Ready;
        if partition.end != End::Reported(partition.fetch_offset) {
            partition.end = End::NotReached;
        }
        self.books.layout_changed();
    }

    fn restart(&mut self) {
        self.drop_prefetch();
        self.partition.blocked_since = None;
        self.changed();
    }

    /// Ends every move that may change which lists the partition is in.
    fn changed(&mut self) {
        self.books.index.update(self.name, Some(self.partition));
        if self.is_at_stop() {
            self.books.enqueue(self.name, self.partition);
        }
        self.books.layout_changed();
        self.books.wake = Wake::ALL;
    }
}
