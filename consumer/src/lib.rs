//! A Kafka consumer for async Rust.

mod config;
mod error;
mod net;

pub use config::{
    ConsumerConfig, GroupProtocol, IsolationLevel, OffsetReset, SaslMechanism, SecurityProtocol,
    TlsVersion,
};
pub use error::{BoxError, Cause, Error};
pub use net::{Connector, OAuthToken, TokenProvider};
/// The version of rustls that [`ConsumerConfig::rustls_config`] takes.
#[cfg(feature = "tls")]
pub use rustls;
