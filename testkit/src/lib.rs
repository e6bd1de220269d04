#![doc = include_str!("../README.md")]

mod api;
mod batch;
mod broker;
mod builder;
mod cluster;
mod connection;
mod coordinator;
mod fetch_session;
mod group;
mod hooks;
mod link;
mod listening;
mod log;
mod network;
mod nodes;
mod partition;
mod placement;
mod produced;
mod producer_state;
mod record;
mod rule;
mod settings;
mod share;
mod share_group;
mod slow_link;
mod snapshot;
mod state;
mod sync;
mod topics;
mod traffic;
mod transaction;
mod transaction_coordinator;
mod transactional_id;

pub use broker::Broker;
pub use builder::ClusterBuilder;
pub use cluster::Cluster;
pub use group::Group;
pub use link::{Connecting, Link};
pub use network::Connection;
/// The request types and error codes that hooks take.
pub use ottla_protocol as protocol;
pub use ottla_protocol::records::Compression;
pub use partition::Partition;
pub use record::{Batch, Record};
pub use rule::{Hold, Hook, Rule};
pub use settings::Release;
pub use share_group::{ShareDelivery, ShareDeliveryState, ShareGroup};
pub use snapshot::{Commit, Member};
pub use traffic::Received;
pub use transaction::TransactionalProducer;
pub use transactional_id::TransactionalId;

/// What a cluster's clock reads as it starts, in milliseconds since 1970. It then follows tokio's
/// clock, and stamps the records that have no timestamp of their own.
pub const START_TIMESTAMP: i64 = 1_700_000_000_000;
