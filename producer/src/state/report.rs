//! What the state says about itself: figures, the causes of delays, and warnings.

use std::time::Duration;

use ottla_client::Failure;
use tokio::time::Instant;

use super::{Source, State, faults::Pace, partition::Partition};
use crate::{Error, Fault, Health, Stats};

/// Failures are traced in sums, at most this often.
const FAILURE_WARNINGS: Duration = Duration::from_secs(5);

/// Something for the trace, since the application may be awaiting no delivery.
pub(crate) enum Warning {
    Failed { records: u64, latest: Error },
    Delayed { waited: Duration, cause: Option<Error> },
}

#[derive(Default)]
pub(super) struct Warnings {
    latest_failure: Option<Error>,
    /// How many records had failed at the last warning.
    failed: u64,
    failures: Pace,
    delays: Pace,
}

impl Warnings {
    pub(super) fn record_failed(&mut self, error: Error) {
        self.latest_failure = Some(error);
    }
}

impl State {
    /// What holds a partition's records up.
    pub(super) fn fault_of<'a>(&'a self, partition: &'a Partition) -> Option<&'a Error> {
        match partition.leader() {
            Ok(node) => self.faults.get(Source::Broker(node)).or(partition.queue.last_error()),
            Err(error) => Some(error),
        }
    }

    fn active_faults(&self) -> impl Iterator<Item = Fault> {
        let shared = self.faults.all().chain(self.topics.faults()).map(|failure| Fault {
            error: failure.error().clone(),
            is_retriable: matches!(failure, Failure::Retriable(_)),
        });
        let busy = self.batches.partitions().iter().filter(|it| !it.is_idle());
        let own = busy.filter_map(|it| it.leader().err().or(it.queue.last_error()));
        shared.chain(own.map(|error| Fault { error: error.clone(), is_retriable: true }))
    }

    /// The most basic fault that stands, to explain a timeout.
    pub(crate) fn root_cause(&self) -> Option<Error> {
        self.active_faults().next().map(|fault| fault.error)
    }

    fn longest_wait(&self, now: Instant) -> Option<Duration> {
        let limit = self.settings.delivery_timeout.0;
        let deadlines = self.batches.partitions().iter().filter_map(Partition::oldest_deadline);
        let batched = deadlines.min().map(|deadline| (now + limit).duration_since(deadline));
        batched.max(self.topics.oldest_unplaced().map(|since| now.duration_since(since)))
    }

    /// `last` is whether the producer has stopped, so that nothing is held back.
    pub(crate) fn take_warning(&mut self, last: bool, now: Instant) -> Option<Warning> {
        if self.warnings.latest_failure.is_some()
            && (last || self.warnings.failures.allows(FAILURE_WARNINGS, now))
        {
            let failed = self.batches.counts().failed;
            let records = failed - std::mem::replace(&mut self.warnings.failed, failed);
            return self
                .warnings
                .latest_failure
                .take()
                .map(|latest| Warning::Failed { records, latest });
        }
        let (waited, interval) = (self.longest_wait(now)?, self.settings.fault_report_interval);
        let persistent = self.faults.persistent().cloned();
        let worrying = persistent.is_some() || waited >= interval + self.settings.linger.0;
        (worrying && self.warnings.delays.allows(interval, now))
            .then(|| Warning::Delayed { waited, cause: persistent.or_else(|| self.root_cause()) })
    }

    pub(crate) fn health(&self, now: Instant) -> Health {
        let limit = self.settings.fault_report_interval + self.settings.linger.0;
        let delay = || {
            let is_late = self.longest_wait(now) >= Some(limit);
            is_late.then(|| Error::timeout("a record's delivery", limit, self.root_cause()))
        };
        let stopped = self.check_running().err();
        Health { problem: stopped.or_else(|| self.faults.persistent().cloned()).or_else(delay) }
    }

    pub(crate) fn stats(&self, bytes_sent: u64, bytes_received: u64, now: Instant) -> Stats {
        const FAULTS_SHOWN: usize = 20;
        let counts = self.batches.counts();
        Stats {
            records_written: counts.written,
            records_failed: counts.failed,
            pending_records: self.sent - counts.written - counts.failed,
            buffered_bytes: self.batches.memory.used(),
            longest_wait: self.longest_wait(now),
            batches: counts.batches,
            retries: counts.retries,
            requests: self.requests,
            bytes_sent,
            bytes_received,
            faults: self.faults.raised(),
            active_faults: self.active_faults().take(FAULTS_SHOWN).collect(),
        }
    }
}
