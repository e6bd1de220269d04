//! The one error type.

use std::{fmt, time::Duration};

use ottla_client::{Cause, ConfigError, coordinator::CoordinatorKey};
use ottla_protocol::{ErrorCode, TopicPartition};

/// Everything that can go wrong in a producer.
///
/// A record that fails is **certainly not written**, unless the error
/// [is in doubt](Self::is_in_doubt). Passing faults are retried inside until
/// `delivery.timeout.ms`, and then appear as the cause of [`Expired`](Self::Expired).
///
/// `Display` tells the whole story, so there is no `source`.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is unknown, has a bad value, or contradicts another.
    #[error("setting `{}`: {problem}", key.escape_debug())]
    #[non_exhaustive]
    Config {
        /// The setting's Kafka name.
        key: String,
        /// What is wrong, and what is allowed.
        problem: String,
    },

    /// Properties cannot be read at all.
    #[error("{}: {problem}", name.escape_debug())]
    #[non_exhaustive]
    ConfigFile {
        /// The file's path, or `properties` for text.
        name: String,
        /// What is wrong, and on which line.
        problem: String,
    },

    /// A broker refused the connection, cut it, or did not answer in time.
    #[error("cannot reach broker {broker}: {cause}")]
    #[non_exhaustive]
    Connection {
        /// The broker's address.
        broker: String,
        /// The last failure.
        cause: Cause,
    },

    /// The peer does not speak Kafka's protocol, or its reply is malformed or past a limit.
    #[error("bad reply from {broker}: {cause}")]
    #[non_exhaustive]
    Protocol {
        /// The broker's address.
        broker: String,
        /// What was wrong with the reply.
        cause: Cause,
    },

    /// The TLS handshake was refused, by either side.
    #[error("TLS with broker {broker} failed: {cause}")]
    #[non_exhaustive]
    Tls {
        /// The broker's address.
        broker: String,
        /// Why it was refused.
        cause: Cause,
    },

    /// The SASL login failed.
    #[error("login to broker {broker} failed: {cause}")]
    #[non_exhaustive]
    Authentication {
        /// The broker's address.
        broker: String,
        /// Why it failed.
        cause: Cause,
    },

    /// The broker is too old for what was asked of it.
    #[error("broker {broker} is not supported: {problem}")]
    #[non_exhaustive]
    UnsupportedBroker {
        /// The broker's address.
        broker: String,
        /// What the broker lacks, and what to change.
        problem: String,
    },

    /// A call that cannot work as made.
    #[error("{problem}")]
    #[non_exhaustive]
    Usage {
        /// What is wrong, and what to do instead.
        problem: String,
    },

    /// The topic does not exist.
    #[error("topic {topic:?} does not exist")]
    #[non_exhaustive]
    UnknownTopic {
        /// The topic's name.
        topic: String,
    },

    /// The topic exists, but has no such partition.
    #[error("partition {partition} does not exist: the topic has {count}")]
    #[non_exhaustive]
    UnknownPartition {
        /// The partition that was named.
        partition: TopicPartition,
        /// How many partitions the topic has.
        count: usize,
    },

    /// The cluster refuses a topic, as it does to a principal that may not write to it.
    #[error("topic {topic:?}: {code}")]
    #[non_exhaustive]
    Topic {
        /// The topic's name.
        topic: String,
        /// The broker's answer.
        code: ErrorCode,
    },

    /// A partition has no leader, or its leader refuses the record.
    #[error("partition {partition}: {code}{}", suffix(.detail))]
    #[non_exhaustive]
    Partition {
        /// The partition.
        partition: TopicPartition,
        /// The broker's answer.
        code: ErrorCode,
        /// The broker's own words, if any.
        detail: Option<String>,
    },

    /// A record is larger than this producer's settings allow. One that only the broker finds too
    /// large fails with [`Partition`](Self::Partition) and [`ErrorCode::MESSAGE_TOO_LARGE`].
    #[error("a record of {size} bytes for topic {topic:?} is above `{setting}`, which is {limit}")]
    #[non_exhaustive]
    RecordTooLarge {
        /// The topic's name.
        topic: String,
        /// The size of a batch that holds only this record, before compression.
        size: usize,
        /// The setting that limits it.
        setting: &'static str,
        /// The setting's value.
        limit: usize,
    },

    /// [`try_send`](crate::Producer::try_send) found no room in `buffer.memory`.
    #[error("the producer's buffer has no room for the record")]
    #[doc(alias = "QueueFull", alias = "BufferExhaustedException")]
    BufferFull,

    /// A record was not acknowledged within `delivery.timeout.ms`.
    #[error("a record for topic {topic:?} was not delivered within {limit:?}{}", suffix(.cause))]
    #[non_exhaustive]
    #[doc(alias = "MessageTimedOut")]
    Expired {
        /// The topic's name.
        topic: String,
        /// The time that it had.
        limit: Duration,
        /// The last fault that it met, if any.
        cause: Option<Box<Error>>,
    },

    /// The record may have been written, or the transaction committed. To send it again risks a
    /// duplicate.
    #[error("the outcome is unknown: {cause}")]
    #[non_exhaustive]
    InDoubt {
        /// Why the producer stopped trying to find out.
        cause: Box<Error>,
    },

    /// Records have failed whose deliveries nobody has awaited.
    #[error("{records} of the records failed: {cause}")]
    #[non_exhaustive]
    Undelivered {
        /// How many.
        records: u64,
        /// The first failure that is in doubt, or else the first.
        cause: Box<Error>,
    },

    /// The cluster gives no producer id, or the transaction's coordinator refuses a request.
    #[error("{}: {code}{}", coordinator(.transactional_id), suffix(.detail))]
    #[non_exhaustive]
    Coordinator {
        /// The `transactional.id`, if there is one.
        transactional_id: Option<String>,
        /// The broker's answer.
        code: ErrorCode,
        /// What to change, or the broker's own words.
        detail: Option<String>,
    },

    /// A group refuses a transaction's offsets, as it does those of a member that it has dropped.
    #[error("group {group:?}: {code}{}", suffix(detail))]
    #[non_exhaustive]
    Group {
        /// The group's id.
        group: String,
        /// The coordinator's answer.
        code: ErrorCode,
        /// What more is known, such as the partition that it refuses.
        detail: Option<String>,
    },

    /// The transaction does not commit, so `read_committed` consumers see none of it. The producer
    /// can begin another.
    #[error("the transaction is aborted{}", suffix(.cause))]
    #[non_exhaustive]
    Aborted {
        /// What failed in it. `None` if the application aborted it.
        cause: Option<Box<Error>>,
    },

    /// The producer may no longer use its `transactional.id`. Fatal.
    #[error(
        "fenced: another producer has `transactional.id` {transactional_id:?}, or a transaction \
         outlasted `transaction.timeout.ms`"
    )]
    #[non_exhaustive]
    #[doc(alias = "ProducerFencedException")]
    Fenced {
        /// The id.
        transactional_id: String,
    },

    /// The producer met an error that it cannot recover from. Fatal.
    #[error("the producer has stopped: {cause}")]
    #[non_exhaustive]
    Stopped {
        /// That error.
        cause: Box<Error>,
    },

    /// A call did not finish by its deadline.
    #[error("{call} did not finish within {limit:?}{}", suffix(.cause))]
    #[non_exhaustive]
    Timeout {
        /// The method's name.
        call: &'static str,
        /// The time that it had.
        limit: Duration,
        /// The last fault that it met, if any.
        cause: Option<Cause>,
    },

    /// The producer was closed, or its runtime has shut down. Fatal.
    #[error("the producer is closed")]
    Closed,

    /// One of the producer's own tasks panicked. Fatal.
    #[error("the {task} task {cause}")]
    #[non_exhaustive]
    Internal {
        /// The task's name.
        task: &'static str,
        /// The panic.
        cause: Cause,
    },
}

fn suffix(detail: &Option<impl fmt::Display>) -> String {
    detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
}

fn coordinator(transactional_id: &Option<String>) -> String {
    match transactional_id {
        Some(id) => format!("transactional id {id:?}"),
        None => "cannot get a producer id".to_owned(),
    }
}

impl Error {
    /// Whether the record may have been written, or the transaction committed, in spite of the error.
    pub fn is_in_doubt(&self) -> bool {
        match self {
            Self::InDoubt { .. } => true,
            Self::Undelivered { cause, .. } => cause.is_in_doubt(),
            _ => false,
        }
    }

    /// Whether the producer cannot go on. Remove the cause, and connect a new one.
    pub fn is_fatal(&self) -> bool {
        match self {
            Self::InDoubt { cause } | Self::Undelivered { cause, .. } => cause.is_fatal(),
            _ => matches!(
                self,
                Self::Config { .. }
                    | Self::ConfigFile { .. }
                    | Self::Fenced { .. }
                    | Self::Stopped { .. }
                    | Self::Closed
                    | Self::Internal { .. }
            ),
        }
    }

    pub(crate) fn in_doubt(self) -> Self {
        if self.is_in_doubt() { self } else { Self::InDoubt { cause: self.into() } }
    }

    pub(crate) fn fatal(self) -> Self {
        if self.is_fatal() { self } else { Self::Stopped { cause: self.into() } }
    }

    pub(crate) fn usage(problem: impl Into<String>) -> Self {
        Self::Usage { problem: problem.into() }
    }

    pub(crate) fn timeout(call: &'static str, limit: Duration, cause: Option<Self>) -> Self {
        Self::Timeout { call, limit, cause: cause.map(Cause::new) }
    }

    pub(crate) fn expired(topic: &str, limit: Duration, cause: Option<Self>) -> Self {
        Self::Expired { topic: topic.to_owned(), limit, cause: cause.map(Box::new) }
    }

    /// A broker's answer about a partition.
    pub(crate) fn partition(
        name: &TopicPartition,
        code: ErrorCode,
        detail: Option<String>,
    ) -> Self {
        match code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                Self::Topic { topic: name.topic().to_owned(), code }
            }
            _ => Self::Partition { partition: name.clone(), code, detail },
        }
    }
}

#[doc(hidden)]
impl From<ottla_client::Error> for Error {
    fn from(error: ottla_client::Error) -> Self {
        use ottla_client::Error as Client;
        match error {
            Client::Config { key, problem } => Self::Config { key, problem },
            Client::ConfigFile { name, problem } => Self::ConfigFile { name, problem },
            Client::Connection { broker, cause } => Self::Connection { broker, cause },
            Client::Protocol { broker, cause } => Self::Protocol { broker, cause },
            Client::Tls { broker, cause } => Self::Tls { broker, cause },
            Client::Authentication { broker, cause } => Self::Authentication { broker, cause },
            Client::UnsupportedBroker { broker, problem } => {
                Self::UnsupportedBroker { broker, problem }
            }
            Client::Usage { problem } => Self::Usage { problem },
            Client::UnknownTopic { topic } => Self::UnknownTopic { topic },
            Client::UnknownPartition { partition, count } => {
                Self::UnknownPartition { partition, count }
            }
            Client::Topic { topic, code } => Self::Topic { topic, code },
            Client::Partition { partition, code } => {
                Self::Partition { partition, code, detail: None }
            }
            Client::Coordinator { key: CoordinatorKey::Group(group), code, detail } => {
                Self::Group { group, code, detail }
            }
            Client::Coordinator { key: CoordinatorKey::Transaction(id), code, detail } => {
                Self::Coordinator { transactional_id: Some(id), code, detail }
            }
            Client::Timeout { call, limit, cause } => Self::Timeout { call, limit, cause },
            Client::Internal { task, cause } => Self::Internal { task, cause },
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        ottla_client::Error::from(error).into()
    }
}
