//! Connections to brokers.
//!
//! One [`Dialer`] opens them all. Each task that talks to brokers has a [`Link`],
//! which keeps one [`Connection`] open. Only [`Error::Connection`](crate::Error::Connection) is a
//! passing fault; the other errors from here need a person.

mod backoff;
mod channel;
mod commons;
mod connection;
mod dialer;
mod link;
mod pool;
mod sasl;
mod socket;
mod tcp;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tls")]
mod tls_refusal;
mod trickle;
mod versions;

pub(crate) use self::{backoff::Backoff, connection::Connection, dialer::Dialer, link::Link};
