//! What the consumer's tasks share, behind one mutex.
//!
//! Nothing here awaits, reads a clock or does I/O. Each file adds the methods of one concern to
//! [`State`], and each method notes in [`Wake`] whom its change concerns.

mod buffer;
mod commit_queue;
mod committing;
mod delivery;
mod drafting;
mod epoch;
mod faults;
mod fetching;
mod ledger;
mod membership;
mod ownership;
mod partition;
mod positions;
mod progress;
mod release;
mod routing;
mod snapshot;
mod steering;
mod subscription;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_client::metadata::Metadata;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use self::{
    commit_queue::CommitQueue,
    delivery::Delivery,
    epoch::Epoch,
    faults::Faults,
    fetching::Prefetch,
    ledger::{Ledgers, Usage},
    membership::Membership,
    ownership::Offer,
    partition::Partition,
    snapshot::Counters,
};
pub(crate) use self::{
    commit_queue::Issuer,
    committing::CommitBatch,
    delivery::Haul,
    drafting::Draft,
    faults::Source,
    fetching::{Fetched, Plan, Want},
    membership::{Identity, Order},
    ownership::Notice,
    partition::Reset,
    positions::{Ask, Due},
    subscription::Subscription,
};
use crate::{
    ack::Inbox,
    config::Settings,
    error::{Error, Failure},
};

/// Who is to be woken when the lock is released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wake {
    /// The application, in `poll`.
    pub(crate) poll: bool,
    /// Everything that waits for a condition on groups, commits, positions or metadata.
    pub(crate) control: bool,
    pub(crate) fetchers: bool,
    pub(crate) decoders: bool,
}

#[derive(Debug)]
pub(crate) struct State {
    settings: Arc<Settings>,
    pub(crate) wake: Wake,
    /// Why nothing more will be delivered.
    fatal: Option<Error>,
    closed: bool,
    faults: Faults,
    counters: Counters,

    pub(crate) metadata: Metadata,

    subscription: Subscription,
    /// Rises when the topics that the group should know of change.
    subscription_version: u64,
    member: Membership,
    offer: Offer,

    partitions: BTreeMap<TopicPartition, Partition>,
    last_epoch: Epoch,
    /// Partitions that may need a look-up, and that are being given up. They spare a full scan.
    unresolved: BTreeSet<TopicPartition>,
    releasing: BTreeSet<TopicPartition>,

    prefetch: Prefetch,
    delivery: Delivery,
    ledgers: Ledgers,
    commits: CommitQueue,
    next_auto_commit: Instant,
    /// Partitions whose first position is committed as soon as their assign callback is over.
    unsaved_starts: BTreeSet<TopicPartition>,
    /// Once closing has begun, no drain goes on beyond this.
    drain_limit: Option<Instant>,
}

impl State {
    pub(crate) fn new(settings: Arc<Settings>, now: Instant) -> Self {
        let limit =
            Usage { records: settings.max_unacked_records, bytes: settings.max_unacked_bytes };
        Self {
            wake: Wake::default(),
            fatal: None,
            closed: false,
            faults: Faults::new(&settings),
            counters: Counters::default(),
            metadata: Metadata::default(),
            subscription: Subscription::None,
            subscription_version: 0,
            member: Membership::default(),
            offer: Offer::default(),
            partitions: BTreeMap::new(),
            last_epoch: Epoch::default(),
            unresolved: BTreeSet::new(),
            releasing: BTreeSet::new(),
            prefetch: Prefetch::default(),
            delivery: Delivery::default(),
            ledgers: Ledgers::new(limit),
            commits: CommitQueue::default(),
            next_auto_commit: now + settings.auto_commit_interval,
            unsaved_starts: BTreeSet::new(),
            drain_limit: None,
            settings,
        }
    }

    pub(crate) fn inbox(&self) -> Arc<Inbox> {
        Arc::clone(&self.ledgers.inbox)
    }

    pub(crate) fn raise(&mut self, source: Source, failure: Failure, now: Instant) {
        match failure {
            Failure::Persistent(error) if error.is_fatal() => self.fail(error, now),
            _ => {
                if self.faults.raise(source, failure, now) {
                    self.wake.poll = true;
                    self.wake.control = true;
                }
            }
        }
    }

    pub(crate) fn clear(&mut self, source: &Source) {
        self.faults.clear(source);
    }

    fn report(&mut self, error: Error) {
        self.faults.report(error);
        self.wake.poll = true;
        self.wake.control = true;
    }

    /// The likeliest reason why a call timed out.
    pub(crate) fn root_cause(&self) -> Option<Error> {
        self.faults.root_cause()
    }

    /// Ends delivery for good. The application still gets its notices.
    pub(crate) fn fail(&mut self, error: Error, now: Instant) {
        if self.fatal.is_some() {
            return;
        }
        tracing::error!(%error, "the consumer cannot go on");
        if self.lose_membership("a fatal error") {
            self.faults.withdraw(&Source::Rebalance);
            self.faults.raise(Source::Rebalance, Failure::Persistent(error.clone()), now);
        }
        self.fatal = Some(error);
        self.member.leave_now = true;
        self.wake_all();
    }

    /// Forgets everything and commits nothing. Handles get [`Error::Closed`] from here on.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.faults.warn_of_all_unread();
        self.commits = CommitQueue::default();
        self.subscription = Subscription::None;
        self.lose_membership("the consumer was dropped");
        self.remove(self.partitions.keys().cloned().collect());
        self.wake_all();
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        if self.closed { Err(Error::Closed) } else { Ok(()) }
    }

    fn wake_all(&mut self) {
        self.wake = Wake { poll: true, control: true, fetchers: true, decoders: true };
    }

    /// Does what is due at `now`, and says when something next will be.
    pub(crate) fn tick(&mut self, now: Instant) -> Option<Instant> {
        [
            self.check_liveness(now),
            self.check_rebalance(now),
            self.check_suspended_callback(now),
            self.check_stalled_work(now),
            self.advance_releases(now),
            self.auto_commit(now),
            self.expire_commits(now),
            self.faults.warn_of_unread(now),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
