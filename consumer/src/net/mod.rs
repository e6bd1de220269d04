//! Connections to brokers.
//!
//! A [`Dialer`] holds what all connections share. Each task that talks to brokers has a [`Link`],
//! which keeps one [`Connection`] open. Only [`Error::Connection`](crate::Error::Connection) is a
//! passing fault; the other errors from here need a person.

mod address;
mod backoff;
mod channel;
mod connection;
mod connector;
mod dialer;
mod link;
mod pool;
mod sasl;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;
mod versions;

pub(crate) use self::{
    address::BrokerAddress,
    backoff::Backoff,
    connection::Connection,
    connector::{DynConnector, erase_connector},
    dialer::Dialer,
    link::Link,
    pool::Pool,
    sasl::{DynTokenProvider, erase_token_provider},
};
pub use self::{
    connector::Connector,
    sasl::{OAuthToken, TokenProvider},
};

type BoxFuture<T> = std::pin::Pin<Box<dyn Future<Output = T> + Send>>;
