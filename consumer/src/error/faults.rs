//! The consumer's faults: their sources, the reports that `poll` returns, and the fatal error.

use std::{ops::Deref, sync::Arc, time::Duration};

use ottla_client::{
    error::{self, Raised, Report},
    metadata::NodeId,
};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{Error, Failure};
use crate::state::{Wake, log};

/// What is at fault. More basic sources come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Metadata,
    /// Fetching from a broker.
    Broker(NodeId),
    /// Asking a broker about offsets, which can fail while fetching works.
    Lookups(NodeId),
    /// Reaching the coordinator and keeping the session.
    Coordinator,
    /// Being given an assignment. Callbacks see these as error events.
    Rebalance,
    /// A rebalance that does not end, with no other fault to say why.
    StalledRebalance,
    Commits,
    CommittedOffsets,
    Topic(Arc<str>),
    Partition(TopicPartition),
    /// Tracked records that do not finish.
    Work(TopicPartition),
}

#[derive(Debug)]
enum Fatal {
    None,
    /// The member has not left its group for it yet.
    New(Error),
    Handled(Error),
}

/// It can be read as the client layer's [`Faults`](error::Faults).
#[derive(Debug)]
pub(crate) struct Faults {
    all: error::Faults<Source, Error>,
    fatal: Fatal,
    wake: Wake,
}

impl Deref for Faults {
    type Target = error::Faults<Source, Error>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Faults {
    pub(crate) fn new(interval: Duration) -> Self {
        Self { all: error::Faults::new(interval), fatal: Fatal::None, wake: Wake::default() }
    }

    pub(crate) fn raise(&mut self, source: Source, failure: Failure, now: Instant) {
        self.raise_since(source, failure, now, now);
    }

    /// For an attempt that may have taken long to fail, such as one that timed out.
    pub(crate) fn raise_since(
        &mut self,
        source: Source,
        failure: Failure,
        began: Instant,
        now: Instant,
    ) {
        match failure {
            Failure::Persistent(error) if error.is_fatal() => self.fail(error),
            failure => {
                let error = failure.error().clone();
                let raised = self.all.raise(source, failure, began, now);
                self.announce(raised, error);
            }
        }
    }

    /// A record has held its partition's commit back for `age`.
    pub(crate) fn raise_stalled(
        &mut self,
        partition: TopicPartition,
        offset: i64,
        age: Duration,
        now: Instant,
    ) {
        let source = Source::Work(partition.clone());
        let failure = Failure::Retriable(Error::Stalled { partition, offset, age });
        self.raise_since(source, failure, now - age, now);
    }

    /// Reports something that happened once.
    pub(crate) fn report(&mut self, failure: Failure) {
        let error = failure.error().clone();
        let raised = self.all.report(failure);
        self.announce(raised, error);
    }

    fn announce(&mut self, raised: Raised, error: Error) {
        match raised {
            Raised::Quietly => log(move || tracing::debug!(%error, "will retry")),
            Raised::Overflowed => warn_of_unread(error),
            Raised::Reported => {
                log(move || tracing::debug!(%error, "reporting to the application"));
                (self.wake.poll, self.wake.control) = (true, true);
            }
        }
    }

    pub(crate) fn clear(&mut self, source: &Source) {
        self.all.clear(source);
    }

    pub(crate) fn withdraw(&mut self, source: &Source) {
        self.all.withdraw(source);
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Source) -> bool) {
        self.all.retain(keep);
    }

    /// Forgets the faults of topics that are no longer consumed.
    pub(crate) fn retain_topics(&mut self, keep: impl Fn(&str) -> bool) {
        self.retain(|source| !matches!(source, Source::Topic(name) if !keep(name)));
    }

    /// Ends delivery for good, unless an earlier error has.
    pub(crate) fn fail(&mut self, error: Error) {
        if let Fatal::None = self.fatal {
            let traced = error.clone();
            log(move || tracing::error!(error = %traced, "the consumer cannot go on"));
            (self.fatal, self.wake) = (Fatal::New(error), Wake::ALL);
        }
    }

    /// Why nothing more will be delivered.
    #[inline]
    pub(crate) fn fatal(&self) -> Option<&Error> {
        match &self.fatal {
            Fatal::None => None,
            Fatal::New(error) | Fatal::Handled(error) => Some(error),
        }
    }

    pub(crate) fn check_fatal(&self) -> Result<(), Error> {
        self.fatal().cloned().map_or(Ok(()), Err)
    }

    #[inline]
    pub(crate) fn has_new_fatal(&self) -> bool {
        matches!(self.fatal, Fatal::New(_))
    }

    /// Notes that the member has stopped. If that ended a membership, the rebalance callback hears
    /// the reason after it has been told of the lost partitions.
    pub(crate) fn fatal_was_handled(&mut self, ended_membership: bool, now: Instant) {
        let Fatal::New(error) = &self.fatal else { return };
        let error = error.clone();
        if ended_membership {
            self.all.withdraw(&Source::Rebalance);
            self.all.raise(Source::Rebalance, Failure::Persistent(error.clone()), now, now);
        }
        self.fatal = Fatal::Handled(error);
    }

    #[inline]
    pub(crate) fn next_report(&mut self) -> Option<Report<Source, Error>> {
        self.all.next_report()
    }

    /// The oldest unread failure of a commit that nobody waited for.
    pub(crate) fn take_failed_commit(&mut self) -> Option<Error> {
        let report = self.all.take_report(|report| {
            report.source.is_none() && matches!(report.failure.error(), Error::Commit { .. })
        });
        report.map(|report| report.failure.into_error())
    }

    /// The oldest unread failure of a share group's ack.
    pub(crate) fn take_failed_ack(&mut self) -> Option<Error> {
        let report =
            self.all.take_report(|it| matches!(it.failure.error(), Error::AckFailed { .. }));
        report.map(|report| report.failure.into_error())
    }

    /// The most basic fault that stands, which is the likeliest reason why a call timed out.
    pub(crate) fn root_cause(&self) -> Option<Error> {
        let mut faults = self.standing().filter(|(source, ..)| !matches!(source, Source::Work(_)));
        faults.next().map(|(_, failure, _)| failure.error().clone())
    }

    /// Traces the reports that no poll comes for, and says when the next will be due.
    pub(crate) fn warn_of_unread(&mut self, now: Instant) -> Option<Instant> {
        self.all.trace_unread(now, |error| warn_of_unread(error.clone()))
    }

    /// No poll will come any more.
    pub(crate) fn warn_of_all_unread(&mut self) {
        self.all.drain_untraced().for_each(warn_of_unread);
    }

    #[inline]
    pub(crate) fn take_wake(&mut self) -> Wake {
        std::mem::take(&mut self.wake)
    }
}

fn warn_of_unread(error: Error) {
    log(move || tracing::warn!(%error, "no poll has returned this error"));
}
