//! Liveness and readiness, with their reasons.

use std::{fmt, time::Duration};

use super::stats::Fault;
use crate::error::Error;

/// The answer of [`ConsumerHandle::health`](crate::ConsumerHandle::health), for a service's probes.
///
/// `Display` gives `ok`, or each problem.
///
/// ```
/// # fn probe(consumer: &ottla_consumer::ConsumerHandle) -> (u16, String) {
/// let health = consumer.health();
/// (if health.is_ready() { 200 } else { 503 }, health.to_string())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Health {
    problems: Vec<Problem>,
}

impl Health {
    pub(crate) fn new(problems: Vec<Problem>) -> Self {
        Self { problems }
    }

    /// Whether the process is worth keeping. It is not if the consumer has stopped, is no longer
    /// polled, or has only work that hangs. An outage of the cluster leaves it live, since a restart
    /// would not help.
    #[doc(alias = "liveness")]
    pub fn is_live(&self) -> bool {
        !self.problems.iter().any(Problem::needs_restart)
    }

    /// Whether the consumer is doing its job, which is when it has no problem.
    #[doc(alias = "readiness", alias = "is_healthy")]
    pub fn is_ready(&self) -> bool {
        self.problems.is_empty()
    }

    /// Why it is not ready. Those that make it not live come first.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problems: Vec<_> = self.problems.iter().map(Problem::to_string).collect();
        f.pad(&if problems.is_empty() { "ok".to_owned() } else { problems.join("; ") })
    }
}

/// Writes `live`, `ready`, and `problems` as a list of texts.
#[cfg(feature = "serde")]
impl serde::Serialize for Health {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        ottla_client::serialize::health(self.is_live(), &self.problems, to)
    }
}

/// One reason why a consumer is not ready.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Problem {
    /// It was closed, or met this fatal error. It is not live.
    Stopped(Error),
    /// The application has not polled for this long, which is `max.poll.interval.ms` or more. It is
    /// not live.
    NotPolled(Duration),
    /// Some record is stalled, and no record at all has finished for this long, which is
    /// `max.poll.interval.ms` or more. It is not live.
    NoProgress(Duration),
    /// It has neither been assigned partitions by hand, nor had an assignment from its group yet.
    /// A member that was given no partitions is ready.
    NoAssignment,
    /// A fault that `poll` reports: one that needs somebody to act, or one that has lasted
    /// `fault.report.interval.ms`.
    Fault(Fault),
}

impl Problem {
    fn needs_restart(&self) -> bool {
        matches!(self, Self::Stopped(_) | Self::NotPolled(_) | Self::NoProgress(_))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped(error) => write!(f, "stopped: {error}"),
            Self::NotPolled(time) => write!(f, "not polled for {time:.0?}"),
            Self::NoProgress(time) => write!(f, "no record has finished for {time:.0?}"),
            Self::NoAssignment => f.write_str("no assignment yet"),
            Self::Fault(fault) => write!(f, "{} (for {:.0?})", fault.error, fault.age),
        }
    }
}
