//! What can go wrong beneath a client. Each client converts these into its own public error.

mod cause;
mod failure;
mod faults;

use std::{fmt, io, time::Duration};

use ottla_protocol::{ErrorCode, TopicPartition};

pub use self::{
    cause::{BoxError, Cause},
    failure::Failure,
    faults::{Faults, Raised, Report},
};
use crate::coordinator::CoordinatorKey;

/// It is exhaustive, so that no client's conversion can overlook a new variant.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A setting is unknown, has a bad value, or contradicts another.
    #[error("setting `{}`: {problem}", key.escape_debug())]
    Config { key: String, problem: String },
    /// Properties cannot be read at all.
    #[error("{}: {problem}", name.escape_debug())]
    ConfigFile { name: String, problem: String },
    /// A broker refused the connection, cut it, or did not answer in time.
    #[error("cannot reach broker {broker}: {cause}")]
    Connection { broker: String, cause: Cause },
    /// The peer does not speak Kafka's protocol, or its reply is malformed or past a limit.
    #[error("bad reply from {broker}: {cause}")]
    Protocol { broker: String, cause: Cause },
    #[error("TLS with broker {broker} failed: {cause}")]
    Tls { broker: String, cause: Cause },
    #[error("login to broker {broker} failed: {cause}")]
    Authentication { broker: String, cause: Cause },
    #[error("broker {broker} is not supported: {problem}")]
    UnsupportedBroker { broker: String, problem: String },
    /// A call that cannot work as made.
    #[error("{problem}")]
    Usage { problem: String },
    #[error("topic {topic:?} does not exist")]
    UnknownTopic { topic: String },
    #[error("partition {partition} does not exist: the topic has {count}")]
    UnknownPartition { partition: TopicPartition, count: usize },
    #[error("topic {topic:?}: {code}")]
    Topic { topic: String, code: ErrorCode },
    #[error("partition {partition}: {code}")]
    Partition { partition: TopicPartition, code: ErrorCode },
    /// A coordinator refuses a request, or cannot be found. `detail` is in the broker's words.
    #[error("{key}: {code}{}", suffix(.detail))]
    Coordinator { key: CoordinatorKey, code: ErrorCode, detail: Option<String> },
    #[error("{call} did not finish within {limit:?}{}", suffix(.cause))]
    Timeout { call: &'static str, limit: Duration, cause: Option<Cause> },
    /// A background task panicked.
    #[error("the {task} task {cause}")]
    Internal { task: &'static str, cause: Cause },
}

/// The [`Cause`] of an [`Error::Protocol`] for a response that was not read, because of its size.
/// Asking for less may help.
#[derive(Clone, thiserror::Error)]
#[error("a response of {size} bytes is above `receive.message.max.bytes`, which is {limit}")]
pub struct ResponseTooLarge {
    pub size: usize,
    pub limit: usize,
    /// The first few hundred bytes of the response, after its length.
    pub start: Vec<u8>,
}

/// Leaves the bytes out, since they may be part of a record.
impl fmt::Debug for ResponseTooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn suffix(detail: &Option<impl fmt::Display>) -> String {
    detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
}

impl Error {
    pub fn response_too_large(&self) -> Option<&ResponseTooLarge> {
        let Self::Protocol { cause, .. } = self else { return None };
        cause.downcast_ref()
    }

    /// Whether a connection's deadline has expired, as opposed to something that the peer did.
    pub fn is_timed_out(&self) -> bool {
        let Self::Connection { cause, .. } = self else { return false };
        cause.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::TimedOut)
    }

    pub(crate) fn timed_out(broker: impl fmt::Display, what: String) -> Self {
        Self::connection(broker, io::Error::new(io::ErrorKind::TimedOut, what))
    }

    pub fn topic(topic: &str, code: ErrorCode) -> Self {
        match code {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Self::UnknownTopic { topic: topic.to_owned() },
            _ => Self::Topic { topic: topic.to_owned(), code },
        }
    }

    pub fn partition(partition: &TopicPartition, code: ErrorCode) -> Self {
        match code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => Self::topic(partition.topic(), code),
            _ => Self::Partition { partition: partition.clone(), code },
        }
    }

    pub fn config(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Config { key: key.into(), problem: problem.into() }
    }

    pub fn config_file(name: &str, problem: impl Into<String>) -> Self {
        Self::ConfigFile { name: name.to_owned(), problem: problem.into() }
    }

    pub fn connection(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Connection { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub fn protocol(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Protocol { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub fn tls(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Tls { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub fn authentication(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Authentication { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub fn unsupported(broker: impl fmt::Display, problem: impl Into<String>) -> Self {
        Self::UnsupportedBroker { broker: broker.to_string(), problem: problem.into() }
    }
}

/// A setting of a [`ClientConfig`](crate::ClientConfig) is wrong, or its properties cannot be read.
///
/// It converts into each client's own error.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct ConfigError(Error);

#[doc(hidden)]
impl From<Error> for ConfigError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

#[doc(hidden)]
impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        error.0
    }
}
