//! What ottla's Kafka clients share: connections, TLS, SASL, metadata, coordinators and settings.
//!
//! Applications depend on `ottla-consumer` or one of its siblings, which re-export the items on this
//! page. Only those items are stable. The modules that this page does not show serve the siblings,
//! which pin this crate's exact version.
//!
//! ```
//! use ottla_client::{ClientConfig, SaslMechanism, SecurityProtocol};
//!
//! // Each kind of client takes this with `From`, and adds settings of its own.
//! let cluster = ClientConfig::new("kafka-1:9093,kafka-2:9093")
//!     .security_protocol(SecurityProtocol::SaslSsl)
//!     .sasl_mechanism(SaslMechanism::ScramSha512)
//!     .sasl_username("billing")
//!     .sasl_password("secret");
//! assert_eq!(cluster.get("sasl.password").unwrap(), "[redacted]");
//! ```

#![allow(missing_debug_implementations, reason = "only ottla's own crates hold the inner types")]

#[doc(hidden)]
pub mod address;
#[doc(hidden)]
pub mod broker_links;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod connector;
#[doc(hidden)]
pub mod coordinator;
#[doc(hidden)]
pub mod error;
mod group_metadata;
#[doc(hidden)]
pub mod metadata;
#[doc(hidden)]
pub mod net;
mod offset;
#[doc(hidden)]
pub mod offset_requests;
#[doc(hidden)]
pub mod reaction;
#[cfg(feature = "serde")]
#[doc(hidden)]
pub mod serialize;
#[doc(hidden)]
pub mod trace;
#[doc(hidden)]
pub mod unwind;
#[doc(hidden)]
pub mod wire;

/// The version of the AWS SDK's types that [`ClientConfig::aws_credentials_provider`] takes.
#[cfg(feature = "aws")]
pub use aws_credential_types;
#[doc(inline)]
pub use config::{
    ClientConfig, OAuthToken, SaslMechanism, SecurityProtocol, TlsVersion, TokenProvider,
};
#[doc(inline)]
pub use connector::Connector;
#[doc(inline)]
pub use error::{BoxError, Cause, ConfigError};
#[doc(hidden)]
pub use error::{Error, Failure};
pub use group_metadata::GroupMetadata;
pub use offset::{CommitOffset, TimedOffset};
/// The version of rustls that [`ClientConfig::rustls_config`] takes.
#[cfg(feature = "tls")]
pub use rustls;
#[cfg(feature = "serde")]
#[doc(hidden)]
pub use serde;
