//! Partition assignors for Kafka consumer groups.

mod assignment;
mod assignor;
mod claims;
mod cluster;
mod error;
mod index;
mod member;
mod partitions;
mod range;
mod round_robin;
mod sticky;
mod test_group;
mod validate;

pub use assignment::GroupAssignment;
pub use assignor::{AssignmentContext, Assignor, RebalanceProtocol, SubscriptionContext};
pub use claims::hold_back;
pub use cluster::{ClusterView, TopicView};
pub use error::AssignError;
pub use member::Member;
pub use ottla_protocol::TopicPartition;
pub use partitions::Partitions;
pub use range::RangeAssignor;
pub use round_robin::RoundRobinAssignor;
pub use sticky::CooperativeStickyAssignor;
pub use test_group::{RebalanceSummary, TestGroup};
pub use validate::validate;
