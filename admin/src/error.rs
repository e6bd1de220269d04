//! The one error type.

use std::{fmt, time::Duration};

use ottla_client::{Cause, ConfigError};
use ottla_protocol::{ErrorCode, TopicPartition};

/// Why a call, or one item of it, has failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is unknown, has a bad value, or contradicts another.
    #[error("setting `{}`: {problem}", key.escape_debug())]
    #[non_exhaustive]
    Config {
        /// The setting's name.
        key: String,
        /// What is wrong with it.
        problem: String,
    },

    /// Properties cannot be read at all.
    #[error("{}: {problem}", name.escape_debug())]
    #[non_exhaustive]
    ConfigFile {
        /// The file's path, or where else they came from.
        name: String,
        /// What is wrong.
        problem: String,
    },

    /// A broker refused the connection, cut it, or did not answer in time.
    #[error("cannot reach broker {broker}: {cause}")]
    #[non_exhaustive]
    Connection {
        /// The broker's address.
        broker: String,
        /// What went wrong.
        cause: Cause,
    },

    /// The peer does not speak Kafka's protocol, or its reply is malformed.
    #[error("bad reply from {broker}: {cause}")]
    #[non_exhaustive]
    Protocol {
        /// The broker's address.
        broker: String,
        /// What went wrong.
        cause: Cause,
    },

    /// The TLS handshake failed.
    #[error("TLS with broker {broker} failed: {cause}")]
    #[non_exhaustive]
    Tls {
        /// The broker's address.
        broker: String,
        /// What went wrong.
        cause: Cause,
    },

    /// The login failed.
    #[error("login to broker {broker} failed: {cause}")]
    #[non_exhaustive]
    Authentication {
        /// The broker's address.
        broker: String,
        /// What went wrong.
        cause: Cause,
    },

    /// The broker is too old for this call.
    #[error("broker {broker} is not supported: {problem}")]
    #[non_exhaustive]
    UnsupportedBroker {
        /// Its address.
        broker: String,
        /// What it lacks.
        problem: String,
    },

    /// The call cannot work as made.
    #[error("{problem}")]
    #[non_exhaustive]
    Usage {
        /// What is wrong.
        problem: String,
    },

    /// The topic does not exist.
    #[error("topic {topic:?} does not exist")]
    #[non_exhaustive]
    UnknownTopic {
        /// The topic's name.
        topic: String,
    },

    /// The topic has no such partition.
    #[error("partition {partition} does not exist: the topic has {count}")]
    #[non_exhaustive]
    UnknownPartition {
        /// The partition.
        partition: TopicPartition,
        /// How many the topic has.
        count: usize,
    },

    /// The group does not exist.
    #[error("group {group:?} does not exist")]
    #[non_exhaustive]
    UnknownGroup {
        /// The group's id.
        group: String,
    },

    /// A broker refuses a request about a topic.
    #[error("topic {topic:?}: {code}{}", suffix(.detail))]
    #[non_exhaustive]
    Topic {
        /// The topic's name.
        topic: String,
        /// Kafka's code.
        code: ErrorCode,
        /// The broker's words, if it gave any.
        detail: Option<String>,
    },

    /// A broker refuses a request about a partition.
    #[error("partition {partition}: {code}{}", suffix(.detail))]
    #[non_exhaustive]
    Partition {
        /// The partition.
        partition: TopicPartition,
        /// Kafka's code.
        code: ErrorCode,
        /// The broker's words, if it gave any.
        detail: Option<String>,
    },

    /// A broker refuses a request about a group. `NON_EMPTY_GROUP` means that it has members.
    #[error("group {group:?}: {code}{}", suffix(.detail))]
    #[non_exhaustive]
    Group {
        /// The group's id.
        group: String,
        /// Kafka's code.
        code: ErrorCode,
        /// The broker's words, if it gave any.
        detail: Option<String>,
    },

    /// A broker refuses a request that is about no one topic or group.
    #[error("the cluster answers {code}")]
    #[non_exhaustive]
    Cluster {
        /// Kafka's code.
        code: ErrorCode,
    },

    /// `default.api.timeout.ms` is up. A change may still take effect.
    #[error("{call} did not finish within {limit:?}{}", suffix(.cause))]
    #[non_exhaustive]
    Timeout {
        /// The method's name.
        call: &'static str,
        /// The time that it had.
        limit: Duration,
        /// Why the last attempt failed, if one did.
        cause: Option<Cause>,
    },

    /// A background task panicked, which is a bug.
    #[error("the {task} task {cause}")]
    #[non_exhaustive]
    Internal {
        /// Which task.
        task: &'static str,
        /// The panic.
        cause: Cause,
    },
}

fn suffix(detail: &Option<impl fmt::Display>) -> String {
    detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
}

/// Some versions of a reply have an empty text where others have none.
fn given(detail: Option<String>) -> Option<String> {
    detail.filter(|detail| !detail.is_empty())
}

impl Error {
    /// Kafka's code, if a broker refused the request.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::UnknownTopic { .. } | Self::UnknownPartition { .. } => {
                Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
            }
            Self::UnknownGroup { .. } => Some(ErrorCode::GROUP_ID_NOT_FOUND),
            Self::Topic { code, .. }
            | Self::Partition { code, .. }
            | Self::Group { code, .. }
            | Self::Cluster { code } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn topic(topic: &str, code: ErrorCode, detail: Option<String>) -> Self {
        let topic = topic.to_owned();
        match code {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Self::UnknownTopic { topic },
            _ => Self::Topic { topic, code, detail: given(detail) },
        }
    }

    pub(crate) fn partition(
        name: &TopicPartition,
        code: ErrorCode,
        detail: Option<String>,
    ) -> Self {
        Self::Partition { partition: name.clone(), code, detail: given(detail) }
    }

    pub(crate) fn group(group: &str, code: ErrorCode, detail: Option<String>) -> Self {
        let group = group.to_owned();
        match code {
            ErrorCode::GROUP_ID_NOT_FOUND => Self::UnknownGroup { group },
            _ => Self::Group { group, code, detail: given(detail) },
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
            Client::Timeout { call, limit, cause } => Self::Timeout { call, limit, cause },
            Client::Internal { task, cause } => Self::Internal { task, cause },
            Client::Topic { topic, code } => Self::topic(&topic, code, None),
            Client::Partition { partition, code } => Self::partition(&partition, code, None),
            Client::Coordinator { key, code, detail } => Self::group(key.name(), code, detail),
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        ottla_client::Error::from(error).into()
    }
}
