//! A Kafka consumer for async Rust, on tokio. It skips no record, commits nothing that is
//! unfinished, and does not stall in silence, through rebalances, cancellation and faults.
//!
//! ```
//! use ottla_consumer::{Consumer, ConsumerConfig, OffsetReset};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = ottla_testkit::Cluster::builder().listen()?;
//! # cluster.create_topic("orders", 1);
//! # cluster.partition("orders", 0).append(["paid"]);
//! # let servers = cluster.bootstrap_servers();
//! let config = ConsumerConfig::new(servers).group_id("billing").auto_offset_reset(OffsetReset::Earliest);
//! let mut consumer = Consumer::connect(config).await?;
//! consumer.subscribe(["orders"])?;
//!
//! let records = consumer.poll().await?;
//! for record in &records {
//!     assert_eq!(record.value(), Some(&b"paid"[..]));
//! }
//!
//! // A clean exit: say that those records are done, then leave the group.
//! consumer.commit().await?;
//! consumer.close().await?;
//! # assert_eq!(cluster.group("billing").committed("orders", 0), Some(1));
//! # Ok(())
//! # }
//! ```
//!
//! # When a record is done
//!
//! Only records that are done are committed, automatically by default. Choose how to say so:
//!
//! | Take records with | A record is done when |
//! |---|---|
//! | [`Consumer::poll`] or [`recv`](Consumer::recv) | you poll again, or call [`commit`](Consumer::commit) |
//! | [`Consumer::poll_tracked`] or [`stream`](Consumer::stream) | you complete its [`Ack`], in any order and on any thread |
//! | a [`Processor`] | your handler has returned `Ok` |
//!
//! [`close`](Consumer::close) declares nothing done, so returning early on an error loses nothing.
//!
//! # Where to look next
//!
//! | To | Use |
//! |---|---|
//! | Configure it, also from a Java or librdkafka properties file | [`ConsumerConfig`] |
//! | Flush or seek when partitions come and go | [`RebalanceListener`], or [`RebalanceCallback`] |
//! | Pause, seek, commit or read [`Stats`] from another task | [`ConsumerHandle`] |
//! | Decide who gets which partition | [`Assignor`] |
//! | Use a topic as a queue of jobs, in a share group | [`ShareConsumer`] |
//! | Tell a passing problem from a final one | [`Error::is_fatal`] |
//!
//! `poll` is cancel-safe, so it belongs in `select!` and under `tokio::time::timeout`. A rebalance
//! callback that is cut off is suspended, not abandoned; see [`Consumer::finish_rebalance`].
//!
//! # Features
//!
//! `gzip`, `snappy`, `lz4`, `zstd` and `tls` are on by default, and only the last two compile C.
//! `keystores` adds JKS, PKCS#12 and encrypted keys, and `metrics` reports through that facade.
//! `producer` adds `Pipeline`, which transforms records exactly once, and `dead_letter_topic`.

mod api;
mod commit;
mod config;
#[cfg(feature = "producer")]
mod dead_letters;
mod error;
mod fetch;
mod group;
mod partitions;
#[cfg(feature = "producer")]
mod pipeline;
mod position;
mod processor;
mod rebalance;
mod share;
mod state;
mod wire;

pub use api::{
    Ack, BrokerState, BrokerStats, Consumer, ConsumerHandle, Fault, GroupState, Health,
    OwnedRecord, OwnedRecordStream, PartitionRecords, PartitionStart, PartitionStats, Problem,
    Record, RecordBuilder, RecordIter, RecordStream, Records, Stats, TrackedRecords,
};
#[doc(hidden)]
pub use commit::finished_offsets;
pub use config::{
    ConsumerConfig, GroupProtocol, IsolationLevel, OffsetReset, SaslMechanism, SecurityProtocol,
    TlsVersion,
};
#[cfg(feature = "producer")]
pub use dead_letters::dead_letter_topic;
pub use error::{AckFailure, CallbackKind, CommitFailure, Error};
/// The trait for custom assignors, the built-in ones, and what they work with.
pub use ottla_assignor as assignor;
pub use ottla_assignor::{
    Assignor, CooperativeStickyAssignor, CopartitionedStickyAssignor, Partitions, RangeAssignor,
    RebalanceProtocol, RoundRobinAssignor,
};
/// The version of the AWS SDK's types that [`ConsumerConfig::aws_credentials_provider`] takes.
#[cfg(feature = "aws")]
pub use ottla_client::aws_credential_types;
/// The version of rustls that [`ConsumerConfig::rustls_config`] takes.
#[cfg(feature = "tls")]
pub use ottla_client::rustls;
#[doc(inline)]
pub use ottla_client::{
    BoxError, Cause, ClientConfig, CommitOffset, ConfigError, Connector, GroupMetadata, OAuthToken,
    TimedOffset, TokenProvider,
};
/// The commit queue, with its error and iterator types.
pub use ottla_commit_queue as commit_queue;
pub use ottla_commit_queue::UnorderedOffsetCommitQueue;
/// The producer that [`Pipeline`] and [`dead_letter_topic`] work with.
#[cfg(feature = "producer")]
pub use ottla_producer as producer;
pub use ottla_protocol::{
    ErrorCode, TopicPartition,
    records::{BatchErrorKind, Header, Headers, TimestampType},
};
#[cfg(feature = "producer")]
pub use pipeline::{Pipeline, PipelineError};
pub use processor::{
    Attempt, BatchProcessor, Order, PartitionBatch, PartitionStream, Processor, ProcessorHandle,
};
pub use rebalance::{Rebalance, RebalanceCallback, RebalanceEvent, RebalanceListener};
pub use share::{Confirmation, ShareAck, ShareConsumer, ShareConsumerConfig, ShareRecords};
