//! Decides which faults the application hears of, and when.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use ottla_client::metadata::NodeId;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use crate::{
    config::Settings,
    error::{Error, Failure},
};

/// Reports beyond this many are only traced, so an application that never polls costs no memory.
const MAX_UNREAD: usize = 256;

/// The application logs what `poll` returns. It may not be polling, so what waits this long is traced.
const UNREAD_WARNING: Duration = Duration::from_secs(5);

/// What is at fault. Each source is reported at most once an interval.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Metadata,
    /// Fetching from a broker.
    Broker(NodeId),
    /// Asking it about offsets, which can fail while fetching works.
    Lookups(NodeId),
    /// Reaching the coordinator and keeping the session.
    Coordinator,
    /// Being given an assignment. Callbacks see these as error events.
    Rebalance,
    /// A rebalance that does not end, with no other fault to say why.
    Progress,
    Commits,
    CommittedOffsets,
    Topic(Arc<str>),
    Partition(TopicPartition),
    /// Tracked records that do not finish.
    Work(TopicPartition),
}

#[derive(Debug)]
struct Fault {
    since: Instant,
    last_raised: Instant,
    reported: Option<Instant>,
    latest: Failure,
}

#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) source: Option<Source>,
    pub(crate) error: Error,
    /// When the timer first saw it unread.
    seen: Option<Instant>,
    warned: bool,
}

impl Report {
    fn warn(&mut self) {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(error = %self.error, "no poll has returned this error");
        }
    }
}

/// Whoever retries something raises its fault at every failure, which is what repeats a report.
#[derive(Debug)]
pub(crate) struct Faults {
    interval: Duration,
    /// A fault that nobody has raised for this long is no longer being retried, and starts afresh.
    memory: Duration,
    active: BTreeMap<Source, Fault>,
    unread: VecDeque<Report>,
    /// Every failed attempt, and those of them that were reported.
    pub(crate) raised: u64,
    pub(crate) reported: u64,
}

impl Faults {
    pub(crate) fn new(settings: &Settings) -> Self {
        let interval = settings.fault_report_interval;
        let one_request = settings.reconnect_backoff_max
            + settings.connection_setup_timeout
            + settings.request_timeout;
        // A request to the coordinator may have to find it first.
        let one_attempt = settings.retry_backoff_max + 2 * one_request + settings.fetch_max_wait;
        let (active, unread) = Default::default();
        Self { interval, memory: interval + one_attempt, active, unread, raised: 0, reported: 0 }
    }

    /// Returns whether there is now something to read.
    pub(crate) fn raise(&mut self, source: Source, failure: Failure, now: Instant) -> bool {
        self.raised += 1;
        let known = self.active.get(&source).filter(|fault| now < fault.last_raised + self.memory);
        let (since, reported) = known.map_or((now, None), |fault| (fault.since, fault.reported));
        let (error, ripe) = match &failure {
            Failure::Retriable(error) => (error, now >= since + self.interval),
            Failure::Persistent(error) => (error, true),
        };
        let due = ripe && reported.is_none_or(|at| now >= at + self.interval);
        if due {
            self.withdraw_report(&source);
            self.push(Some(source.clone()), error.clone());
        } else {
            tracing::debug!(%error, "will retry");
        }
        let reported = if due { Some(now) } else { reported };
        self.active.insert(source, Fault { since, last_raised: now, reported, latest: failure });
        due
    }

    /// Reports something that happened once.
    pub(crate) fn report(&mut self, error: Error) {
        self.raised += 1;
        self.push(None, error);
    }

    fn push(&mut self, source: Option<Source>, error: Error) {
        tracing::debug!(%error, "reporting to the application");
        let mut report = Report { source, error, seen: None, warned: false };
        self.reported += 1;
        if self.unread.len() < MAX_UNREAD {
            self.unread.push_back(report);
        } else {
            report.warn();
        }
    }

    /// Traces the reports that nobody comes for, and says when the next will be due.
    pub(crate) fn warn_of_unread(&mut self, now: Instant) -> Option<Instant> {
        // A lasting fault's report is replaced each interval.
        let patience = UNREAD_WARNING.min(self.interval / 2);
        let mut next = None;
        for report in self.unread.iter_mut().filter(|report| !report.warned) {
            match *report.seen.get_or_insert(now) + patience {
                due if due <= now => report.warn(),
                due => next = next.or(Some(due)),
            }
        }
        next
    }

    /// No poll will come any more.
    pub(crate) fn warn_of_all_unread(&mut self) {
        self.unread.iter_mut().for_each(Report::warn);
    }

    /// The source works again. An unread report of a passing fault is no longer news.
    pub(crate) fn clear(&mut self, source: &Source) {
        if let Some(Fault { latest: Failure::Retriable(_), .. }) = self.active.remove(source) {
            self.withdraw_report(source);
        }
    }

    /// Fetches have been waiting for memory, for however long, so their faults are not over.
    pub(crate) fn remember_fetches(&mut self, now: Instant) {
        for (source, fault) in &mut self.active {
            if matches!(source, Source::Broker(_) | Source::Partition(_)) {
                fault.last_raised = now;
            }
        }
    }

    /// The source no longer matters, so nothing more is said of it.
    pub(crate) fn withdraw(&mut self, source: &Source) {
        self.active.remove(source);
        self.withdraw_report(source);
    }

    fn withdraw_report(&mut self, source: &Source) {
        self.unread.retain(|report| report.source.as_ref() != Some(source));
    }

    /// Forgets topics that are no longer consumed.
    pub(crate) fn retain_topics(&mut self, keep: impl Fn(&str) -> bool) {
        self.retain(|source| !matches!(source, Source::Topic(name) if !keep(name)));
    }

    /// No partition waits for a leader's answer any more.
    pub(crate) fn withdraw_lookups(&mut self) {
        self.retain(|source| !matches!(source, Source::Lookups(_)));
    }

    fn retain(&mut self, keep: impl Fn(&Source) -> bool) {
        self.active.retain(|source, _| keep(source));
        self.unread.retain(|report| report.source.as_ref().is_none_or(&keep));
    }

    #[inline]
    pub(crate) fn has_report(&self) -> bool {
        !self.unread.is_empty()
    }

    #[inline]
    pub(crate) fn next_report(&mut self) -> Option<Report> {
        self.unread.pop_front()
    }

    /// The oldest unread failure of a commit that nobody waited for.
    pub(crate) fn take_failed_commit(&mut self) -> Option<Error> {
        let index = (self.unread.iter()).position(|report| {
            report.source.is_none() && matches!(report.error, Error::Commit { .. })
        })?;
        self.unread.remove(index).map(|report| report.error)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    /// Whether the application is being told of it each interval.
    pub(crate) fn is_reported(&self, source: &Source, now: Instant) -> bool {
        let reported = self.active.get(source).and_then(|fault| fault.reported);
        reported.is_some_and(|at| now < at + 2 * self.interval)
    }

    /// When raising it again would report it.
    pub(crate) fn report_due(&self, source: &Source) -> Option<Instant> {
        self.active.get(source).map(|fault| fault.reported.unwrap_or(fault.since) + self.interval)
    }

    pub(crate) fn since(&self, source: &Source) -> Option<Instant> {
        self.active.get(source).map(|fault| fault.since)
    }

    pub(crate) fn latest(&self, source: &Source) -> Option<&Failure> {
        self.active.get(source).map(|fault| &fault.latest)
    }

    /// The most basic fault that stands, to explain a timeout.
    pub(crate) fn root_cause(&self) -> Option<Error> {
        let (_, fault) =
            self.active.iter().find(|(source, _)| !matches!(source, Source::Work(_)))?;
        Some(fault.latest.clone().into_error())
    }
}
