//! Connections to brokers.
//!
//! A [`Dialer`] holds what all connections share. Each task that talks to brokers has a [`Link`],
//! which keeps one [`Connection`] open. Only [`Error::Connection`](crate::Error::Connection) is a
//! passing fault; the other errors from here need a person.

mod backoff;
mod channel;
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
mod trickle;
mod versions;

pub(crate) use self::{
    backoff::Backoff, connection::Connection, dialer::Dialer, link::Link, pool::Pool,
};
