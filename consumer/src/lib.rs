//! A Kafka consumer for async Rust.

mod ack;
mod brokers;
mod callbacks;
mod cluster;
mod config;
mod consumer;
mod coordinator;
mod error;
mod fetch;
mod finished;
mod group;
mod handle;
mod listener;
mod lookup;
mod net;
mod offset;
mod reaction;
mod rebalance;
mod records;
mod shared;
mod state;
mod stats;
mod tasks;
mod unwind;
mod wire;

pub use ack::{Ack, TrackedRecords};
pub use config::{
    ConsumerConfig, GroupProtocol, IsolationLevel, OffsetReset, SaslMechanism, SecurityProtocol,
    TlsVersion,
};
pub use consumer::{Consumer, RecordStream};
pub use error::{BoxError, Cause, CommitFailure, Error};
pub use handle::ConsumerHandle;
pub use listener::RebalanceListener;
pub use net::{Connector, OAuthToken, TokenProvider};
pub use offset::{CommitOffset, PartitionStart, TimedOffset};
/// The trait for custom assignors, the built-in ones, and what they work with.
pub use ottla_assignor as assignor;
pub use ottla_assignor::{
    Assignor, CooperativeStickyAssignor, Partitions, RangeAssignor, RebalanceProtocol,
    RoundRobinAssignor,
};
pub use ottla_commit_queue::UnorderedOffsetCommitQueue;
pub use ottla_protocol::{
    ErrorCode, TopicPartition,
    records::{Header, Headers, TimestampType},
};
pub use rebalance::{Rebalance, RebalanceCallback, RebalanceEvent};
pub use records::{Iter, OwnedRecord, PartitionRecords, Record, Records};
/// The version of rustls that [`ConsumerConfig::rustls_config`] takes.
#[cfg(feature = "tls")]
pub use rustls;
pub use stats::{GroupMetadata, GroupState, PartitionStats, Stats};
