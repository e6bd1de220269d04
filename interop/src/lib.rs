//! Real Apache Kafka and other clients, for tests and benchmarks.
//!
//! [`Kafka`] starts a cluster on loopback ports. It hands out an [`Admin`], [`Producer`]s, background
//! [`Traffic`] and group [`Member`]s, and a [`History`] of what the members printed is checked
//! against what the cluster acknowledged.
//!
//! ```no_run
//! use ottla_interop::{Client, History, Kafka, MemberConfig, Protocol, unique};
//!
//! # async fn test() -> anyhow::Result<()> {
//! let kafka = Kafka::shared().await?;
//! let topic = kafka.topic("orders", 6).await?;
//! let traffic = kafka.traffic(&topic, 200).await?;
//!
//! let config = MemberConfig::new(kafka.address(), &unique("billing"), &topic, Protocol::Range);
//! let java = Client::Java.join(&config).await?;
//! let go = Client::FranzGo.join(&config).await?;
//! ottla_interop::settled(&[java.log(), go.log()], 6).await?;
//!
//! let acknowledged = traffic.stop().await?;
//! ottla_interop::caught_up(&[java.log(), go.log()], &acknowledged).await?;
//! History::of([java.log(), go.log()]).check(&acknowledged)?;
//! # Ok(())
//! # }
//! ```
//!
//! Every process ends when its value is dropped or this process dies. No value except a [`Proxy`]
//! belongs to a runtime, so tests with a runtime each can share a cluster.

mod admin;
pub mod cache;
mod digest;
mod event;
mod history;
mod kafka;
mod member;
pub mod process;
mod producer;
mod proxy;
mod tool;
mod traffic;
mod wait;

pub use admin::{
    Admin, Committed, Election, Group, GroupMember, PartitionState, Resource, StoredCommit,
};
pub use digest::{Digest, Fields, Isolation};
pub use event::{Consumed, Event, EventKind, Log, Offset, Partition};
pub use history::{Ending, Handover, History, Violation};
pub use kafka::{Broker, Kafka, KafkaBuilder, Listener, Port, Version};
pub use member::{Client, Member, MemberConfig, Protocol};
pub use producer::{Bulk, Codec, GroupMetadata, Library, Producer, ProducerBuilder, Record};
pub use proxy::{Proxy, ProxyMode};
pub use traffic::{Acknowledged, Traffic};
pub use wait::{PATIENCE, caught_up, eventually, settled, within};

/// A topic, group or transactional id that no other test or run uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:010x}", fastrand::u64(..1 << 40))
}
