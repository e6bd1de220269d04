//! Liveness and readiness, with their reasons.

use std::fmt;

use crate::Error;

/// The answer of [`Producer::health`](crate::Producer::health), for a service's probes.
///
/// `Display` gives `ok`, or the problem.
#[derive(Clone, Debug)]
pub struct Health {
    pub(crate) problem: Option<Error>,
}

impl Health {
    /// Whether the producer is worth keeping. It is not once it is closed or has met a fatal error.
    /// An outage of the cluster leaves it live, since a restart would not help.
    #[doc(alias = "liveness")]
    pub fn is_live(&self) -> bool {
        !self.problem.as_ref().is_some_and(Error::is_fatal)
    }

    /// Whether the producer is doing its job. It is not if it has stopped, has a fault that needs
    /// somebody to act, or has had a record waiting for `fault.report.interval.ms`.
    #[doc(alias = "readiness", alias = "is_healthy")]
    pub fn is_ready(&self) -> bool {
        self.problem.is_none()
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.problem.as_ref().map_or("ok".to_owned(), Error::to_string))
    }
}

/// Writes `live`, `ready`, and `problems` as a list of texts.
#[cfg(feature = "serde")]
impl serde::Serialize for Health {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        ottla_client::serialize::health(self.is_live(), self.problem.as_slice(), to)
    }
}
