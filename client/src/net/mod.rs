//! Connections to brokers.
//!
//! One [`Dialer`] opens them all. Each task that talks to brokers has a [`Link`],
//! which keeps one [`Connection`] open. Only [`Error::Connection`](crate::Error::Connection) is
//! retriable; the other errors from here need a person.

mod backoff;
mod buffers;
mod channel;
mod cluster_check;
mod coalescing;
mod connection;
mod context;
mod dialer;
mod driver;
mod link;
mod sasl;
mod socket;
mod tcp;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;
mod versions;

pub(crate) use self::context::lock;
pub use self::{
    backoff::Backoff,
    buffers::Buffers,
    connection::{Connection, SendError},
    context::{Context, Counters},
    dialer::Dialer,
    link::Link,
};
