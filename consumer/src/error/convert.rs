//! The client layer's errors, as the consumer's.

use ottla_client::{ConfigError, Error as Client};

use super::{Error, Failure};

#[doc(hidden)]
impl From<Client> for Error {
    fn from(error: Client) -> Self {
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
            Client::Partition { partition, code } => Self::Partition { partition, code },
            Client::Coordinator { key, code, detail } => {
                Self::Group { group: key.name().to_owned(), code, detail }
            }
            Client::Timeout { call, limit, cause } => Self::Timeout { call, limit, cause },
            Client::Internal { task, cause } => Self::Internal { task, cause },
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Client::from(error).into()
    }
}

/// Only a broken connection is retriable, as for the client layer's errors.
#[doc(hidden)]
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Connection { .. } => Self::Retriable(error),
            _ => Self::Persistent(error),
        }
    }
}
