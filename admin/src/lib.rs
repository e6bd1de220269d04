#![doc = include_str!("../README.md")]

mod admin;
mod batch;
mod call;
mod cluster;
mod config;
mod configs;
mod error;
mod group_offsets;
mod groups;
mod log_offsets;
mod results;
mod topics;

pub use admin::Admin;
pub use config::AdminConfig;
pub use configs::{ConfigChange, ConfigEntry, ConfigResource};
pub use error::Error;
pub use group_offsets::GroupOffset;
pub use groups::{GroupDescription, GroupListing, GroupType, MemberDescription};
/// The version of the AWS SDK's types that [`AdminConfig::aws_credentials_provider`] takes.
#[cfg(feature = "aws")]
pub use ottla_client::aws_credential_types;
/// The version of rustls that [`AdminConfig::rustls_config`] takes.
#[cfg(feature = "tls")]
pub use ottla_client::rustls;
#[doc(inline)]
pub use ottla_client::{
    BoxError, Cause, ClientConfig, CommitOffset, ConfigError, Connector, OAuthToken, SaslMechanism,
    SecurityProtocol, TimedOffset, TlsVersion, TokenProvider,
};
pub use ottla_protocol::{ErrorCode, TopicPartition};
pub use results::Results;
pub use topics::{NewTopic, PartitionDescription, TopicDescription};
