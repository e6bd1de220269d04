//! A producer's condition at one moment.

use std::time::Duration;

#[cfg(feature = "serde")]
use ottla_client::serialize;

use crate::Error;

/// A snapshot from [`Producer::stats`](crate::Producer::stats). Counts run from when the producer
/// connected.
///
/// With the `serde` feature it serializes, with times in seconds and errors as text.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[doc(alias = "metrics", alias = "Statistics")]
pub struct Stats {
    /// Records that brokers acknowledged, including those of transactions that were then aborted.
    pub records_written: u64,
    /// Records that failed after `send` had taken them.
    pub records_failed: u64,
    /// Records that are taken and have no outcome yet.
    #[doc(alias = "in_flight_count")]
    pub pending_records: u64,
    /// How much of `buffer.memory` those hold.
    pub buffered_bytes: usize,
    /// How long the oldest of them has waited.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::optional_seconds"))]
    pub longest_wait: Option<Duration>,
    /// Batches sent, repeats included.
    pub batches: u64,
    /// Times that a batch failed and was to be sent again.
    pub retries: u64,
    /// Produce requests sent.
    pub requests: u64,
    /// Bytes written to brokers.
    pub bytes_sent: u64,
    /// Bytes read from brokers.
    pub bytes_received: u64,
    /// Failed attempts to reach a broker or a coordinator, most of which are retried unseen.
    pub faults: u64,
    /// What is being retried at this moment, most basic first, and at most 20.
    pub active_faults: Vec<Fault>,
}

/// Something that keeps failing, within [`Stats`].
#[derive(Clone, Debug)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Fault {
    /// The last attempt's error.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::text"))]
    pub error: Error,
    /// Whether it usually heals by itself. If not, somebody must act.
    pub is_retriable: bool,
}
