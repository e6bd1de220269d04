#![doc = include_str!("../README.md")]

mod config;
mod delivery;
mod error;
mod health;
mod message;
mod partitioner;
mod producer;
mod session;
mod shared;
mod state;
mod stats;
mod tasks;
mod transaction;

pub use config::{Acks, ProducerConfig};
pub use delivery::{Delivery, Written};
pub use error::Error;
pub use health::Health;
pub use message::{Message, Payload};
/// The version of the AWS SDK's types that [`ProducerConfig::aws_credentials_provider`] takes.
#[cfg(feature = "aws")]
pub use ottla_client::aws_credential_types;
/// The version of rustls that [`ProducerConfig::rustls_config`] takes.
#[cfg(feature = "tls")]
pub use ottla_client::rustls;
#[doc(inline)]
pub use ottla_client::{
    BoxError, Cause, ClientConfig, CommitOffset, ConfigError, Connector, GroupMetadata, OAuthToken,
    SaslMechanism, SecurityProtocol, TlsVersion, TokenProvider,
};
pub use ottla_protocol::{ErrorCode, TopicPartition, records::Compression};
pub use partitioner::Partitioner;
pub use producer::Producer;
pub use stats::{Fault, Stats};
pub use transaction::{Transaction, TransactionalProducer};
