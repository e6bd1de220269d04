//! What the consumer's tasks share, behind one mutex.
//!
//! [`State`] holds the components, lends them to each other, and runs the steps that involve several
//! of them in the right order. The rules are in the components, which keep their fields private.
//! Nothing under the lock awaits, reads a clock, does I/O or runs application code.

mod assignment;
mod brokers;
mod deferred_log;
mod shared;
mod snapshot;
mod tasks;
mod wake;

use std::sync::Arc;

use ottla_client::metadata::{Metadata, RefreshId, Refreshed, Wanted};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

pub(crate) use self::{
    brokers::Brokers,
    deferred_log::{flush as flush_log, log},
    shared::{Coordinator, Interest, Shared},
    tasks::Tasks,
    wake::Wake,
};
use crate::{
    commit::{
        AutoCommit, Commit, CommitBuilder, CommitSender, GroupRefusal, Issuer, PendingCommits,
        Releases,
    },
    config::Settings,
    error::{Error, Faults, Source},
    fetch::{Fetchers, FlowControl},
    group::{Identity, Member, Subscriptions},
    partitions::{Delivery, PartitionTable, Usage},
    position::{ResetPolicy, Resolver, Router},
    rebalance::Offer,
};

#[derive(Debug)]
pub(crate) struct State {
    settings: Arc<Settings>,
    /// The consumer was closed or dropped.
    closed: bool,
    /// When the metadata request in flight was sent.
    refresh_began: Instant,

    pub(crate) faults: Faults,
    pub(crate) metadata: Metadata,

    pub(crate) subscription: Subscriptions,
    pub(crate) member: Member,
    pub(crate) offer: Offer,

    pub(crate) table: PartitionTable,
    policy: ResetPolicy,

    pub(crate) fetchers: Fetchers,
    pub(crate) flow: FlowControl,
    pub(crate) delivery: Delivery,

    pub(crate) commits: PendingCommits,
    auto_commit: AutoCommit,
    pub(crate) releases: Releases,
}

impl State {
    fn new(settings: Arc<Settings>, now: Instant) -> Self {
        let unacked =
            Usage { records: settings.max_unacked_records, bytes: settings.max_unacked_bytes };
        Self {
            closed: false,
            refresh_began: now,
            faults: Faults::new(settings.fault_report_interval),
            metadata: Metadata::default(),
            subscription: Subscriptions::new(settings.exclude_internal_topics),
            member: Member::new(settings.max_poll_interval),
            offer: Offer::default(),
            table: PartitionTable::new(unacked),
            policy: ResetPolicy::new(settings.auto_offset_reset),
            fetchers: Fetchers::default(),
            flow: FlowControl::new(&settings, now),
            delivery: Delivery::default(),
            commits: PendingCommits::new(Arc::clone(&settings)),
            auto_commit: AutoCommit::new(Arc::clone(&settings), now),
            releases: Releases::new(Arc::clone(&settings)),
            settings,
        }
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        if self.closed { Err(Error::Closed) } else { Ok(()) }
    }

    pub(crate) fn resolver(&mut self) -> Resolver<'_> {
        let Self { table, faults, metadata, commits, policy, settings, .. } = self;
        Resolver { table, faults, metadata, commits, policy, settings }
    }

    fn router(&mut self) -> Router<'_> {
        let Self { table, faults, metadata, commits, policy, .. } = self;
        Router { table, faults, metadata, commits, policy }
    }

    pub(crate) fn commit_builder(&self) -> CommitBuilder<'_> {
        let metadata_limit = self.commits.metadata_limit();
        CommitBuilder { table: &self.table, settings: &self.settings, metadata_limit }
    }

    pub(crate) fn commit_sender(&mut self) -> CommitSender<'_> {
        let Self { commits, table, faults, metadata, settings, .. } = self;
        CommitSender { commits, table, faults, metadata, settings }
    }

    /// Queues the application's commits. Those of lost partitions fail at once.
    pub(crate) fn submit(
        &mut self,
        commits: Vec<(TopicPartition, Commit)>,
        by: Issuer,
        now: Instant,
    ) {
        self.check_deadlines(now);
        for (name, commit) in commits {
            self.commits.submit(name, commit, by, now);
        }
        let is_lost = |name: &&_| self.table.get(name).is_some_and(|it| it.ownership().is_lost());
        let lost: Vec<_> = self.table.leaving().iter().filter(is_lost).collect();
        self.commits.void(lost, &mut self.faults);
    }

    /// A commit may be the first to learn that the member was dropped. If it only crossed a
    /// rebalance, it is sent again under the new generation.
    pub(crate) fn commit_was_refused(
        &mut self,
        refusal: GroupRefusal,
        sent: &Identity,
        now: Instant,
    ) {
        match refusal {
            _ if self.member.identity() != Some(sent) => self.commits.retry_now(),
            _ if !self.member.is_current(sent) => {}
            GroupRefusal::Stale => self.member.request_heartbeat(),
            GroupRefusal::Dropped => {
                _ = self.lose_membership("the coordinator refused a commit", now)
            }
            GroupRefusal::Fenced => {
                let instance_id = self.settings.group_instance_id.clone().unwrap_or_default();
                self.fail(Error::Fenced { group: self.settings.group(), instance_id }, now);
            }
        }
    }

    fn begin_refresh(&mut self, now: Instant) -> (RefreshId, Wanted) {
        self.refresh_began = now;
        let owned = self.table.iter().map(|(name, _)| name).chain(self.offer.partitions());
        self.metadata.begin_refresh(self.subscription.wanted(owned.map(TopicPartition::topic)))
    }

    fn finish_refresh(&mut self, refreshed: Refreshed) {
        let (now, listing) = (refreshed.at, refreshed.wanted.all.then_some(self.refresh_began));
        self.metadata.finish_refresh(refreshed);
        self.faults.clear(&Source::Metadata);
        if listing.is_some() {
            self.subscription.match_pattern(&self.metadata);
        }
        self.observe_topics(listing);
        self.subscription.report_topics(&self.metadata, &self.table, &mut self.faults, now);
        let names = self.table.names();
        self.router().route(&names, now);
        self.table.brokers_changed();
    }

    fn observe_topics(&mut self, listing: Option<Instant>) {
        let follows = |topic: &str| self.subscription.follows(topic, &self.table);
        self.policy.observe(&self.metadata, follows, listing);
    }

    /// Ends delivery for good. The application still gets its notices.
    pub(crate) fn fail(&mut self, error: Error, now: Instant) {
        self.faults.fail(error);
        self.stop_after_fatal_error(now);
    }

    #[cold]
    fn stop_after_fatal_error(&mut self, now: Instant) {
        if self.faults.has_new_fatal() {
            let ended_membership = self.lose_membership("a fatal error", now);
            self.faults.fatal_was_handled(ended_membership, now);
            self.member.leave_at_once();
        }
    }

    /// Does what is due at `now`, and says when something next will be.
    fn tick(&mut self, now: Instant) -> Option<Instant> {
        let deadlines = self.check_deadlines(now);
        // Closing has a deadline of its own, and its drain may outlast any rebalance.
        let stalled = (!self.releases.is_closing())
            .then(|| self.member.report_stalled_rebalance(&self.settings, &mut self.faults, now))
            .flatten();
        let suspended = self.offer.check_suspension(now);
        let work = self.table.acks().report_stalls(&mut self.faults, now);
        let releases = self.advance_releases(now);
        let Self { auto_commit, member, table, commits, faults, .. } = self;
        let auto_commit = auto_commit.tick(member.is_in_group(), table, commits, faults, now);
        let commits = self.commit_sender().expire(now);
        let unread = self.faults.warn_of_unread(now);
        [deadlines, stalled, suspended, work, releases, auto_commit, commits, unread]
            .into_iter()
            .flatten()
            .min()
    }

    /// Runs before every unlock, and collects whom the components want woken.
    #[inline]
    fn finish_step(&mut self) -> Wake {
        if self.faults.has_new_fatal() {
            self.stop_after_fatal_error(Instant::now());
        }
        if cfg!(debug_assertions) && !std::thread::panicking() {
            self.check_invariants();
        }
        Wake { control: self.metadata.take_wake(), ..Wake::default() }
            | self.faults.take_wake()
            | self.member.take_wake()
            | self.offer.take_wake()
            | self.table.take_wake()
            | self.commits.take_wake()
    }

    /// Panics if the components contradict themselves or each other.
    fn check_invariants(&mut self) {
        if !self.table.invariant_check_is_due() {
            return;
        }
        self.table.check_invariants();
        let (is_manual, in_group) = (self.subscription.is_manual(), self.member.is_in_group());
        assert!(!(is_manual && in_group), "a member has partitions that were assigned by hand");
        assert!(in_group || !self.offer.has_partitions(), "partitions are offered to no member");
        for (name, partition) in self.table.iter() {
            let ownership = partition.ownership();
            assert!(!ownership.is_held() || is_manual || in_group, "{name} is held by no member");
            assert!(
                !(ownership.is_lost() && self.commits.holds(name)),
                "{name} is committed though lost"
            );
        }
        for name in self.offer.partitions() {
            let is_held = self.table.get(name).is_some_and(|it| it.ownership().is_held());
            assert!(!is_held, "{name} is offered though it is held");
        }
        for (source, ..) in self.faults.standing() {
            if let Source::Partition(name) | Source::Work(name) = source {
                assert!(self.table.get(name).is_some(), "{name} is gone, and its fault is not");
            }
        }
    }
}
