//! Partition assignors for Kafka consumer groups, and all that is needed to write and test one.
//!
//! An [`Assignor`] turns a [`ClusterView`] and the group's [`Member`]s into a [`GroupAssignment`].
//! [`RangeAssignor`], [`RoundRobinAssignor`] and [`CooperativeStickyAssignor`] are built in, and
//! share groups with other clients' assignors of the same names.
//! [`CopartitionedStickyAssignor`] is for joins.
//!
//! This one gives each topic whole to one subscriber, and leaves the others on standby:
//!
//! ```
//! use ottla_assignor::{AssignError, Assignor, ClusterView, GroupAssignment, Member, TestGroup};
//!
//! struct Failover;
//!
//! impl Assignor for Failover {
//!     fn name(&self) -> &str {
//!         "failover"
//!     }
//!
//!     fn assign(
//!         &self,
//!         cluster: &ClusterView,
//!         members: &[Member],
//!     ) -> Result<GroupAssignment, AssignError> {
//!         let mut plan = GroupAssignment::new();
//!         for topic in cluster.topics() {
//!             let subscribers = members.iter().filter(|member| member.subscribes_to(topic.name()));
//!             if let Some(active) = subscribers.min_by_key(|member| member.id()) {
//!                 plan.assign_all(active.id(), topic.partitions());
//!             }
//!         }
//!         Ok(plan)
//!     }
//! }
//!
//! let mut group = TestGroup::new(ClusterView::new().with_topic("orders", 4));
//! group.join(Member::new("a", ["orders"]), Failover);
//! group.join(Member::new("b", ["orders"]), Failover);
//! group.rebalance()?;
//! assert_eq!(group.assignment().to_string(), "a: {orders[0-3]}");
//! # Ok::<(), AssignError>(())
//! ```
//!
//! [`TestGroup`] runs rebalances without a broker, and checks each plan with [`validate`], as a
//! consumer does before it sends one. To make an assignor cooperative, say so in
//! [`Assignor::protocol`] and end `assign` with [`hold_back`]. Members tell the leader what a plan
//! depends on in [`Assignor::user_data`].

mod assignment;
mod assignor;
mod claims;
mod cluster;
mod copartitioned;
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
pub use copartitioned::CopartitionedStickyAssignor;
pub use error::AssignError;
pub use member::Member;
pub use ottla_protocol::TopicPartition;
pub use partitions::Partitions;
pub use range::RangeAssignor;
pub use round_robin::RoundRobinAssignor;
pub use sticky::CooperativeStickyAssignor;
pub use test_group::{RebalanceSummary, TestGroup};
pub use validate::validate;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
