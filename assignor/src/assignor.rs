use std::{fmt, sync::Arc};

use crate::{
    AssignError, ClusterView, GroupAssignment, Member, Partitions, TopicPartition,
    member::sorted_topics,
};

/// Decides which member of a consumer group reads which partition.
///
/// Every member has an assignor. In a rebalance each sends its [`user_data`](Self::user_data), the
/// one that the broker made leader runs [`assign`](Self::assign), and each sees its own share in
/// [`on_assignment`](Self::on_assignment). Any member may lead the next time, so what a plan
/// depends on must travel in user data.
#[doc(alias = "ConsumerPartitionAssignor", alias = "GroupBalancer")]
pub trait Assignor: Send + Sync + 'static {
    /// The name by which members agree on this assignor, as in `partition.assignment.strategy`.
    fn name(&self) -> &str;

    /// [`Cooperative`](RebalanceProtocol::Cooperative) promises that `assign` never hands over a
    /// partition that its owner still has. Ending it with [`hold_back`](crate::hold_back) does that.
    #[doc(alias = "supportedProtocols")]
    fn protocol(&self) -> RebalanceProtocol {
        RebalanceProtocol::Eager
    }

    /// Gives each partition of every subscribed topic to one of its subscribers.
    ///
    /// `members` come in no particular order. A subscribed topic that does not exist is absent
    /// from `cluster`. The plan must pass [`validate`](crate::validate).
    ///
    /// # Errors
    ///
    /// [`AssignError::other`] wraps whatever prevents a plan.
    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError>;

    /// What this member tells the leader as it joins. It arrives as [`Member::user_data`].
    #[doc(alias = "subscriptionUserData")]
    fn user_data(&self, context: &SubscriptionContext) -> Option<Vec<u8>> {
        let _ = context;
        None
    }

    /// Sees this member's share of each plan, if the group chose this assignor.
    #[doc(alias = "onAssignment")]
    fn on_assignment(&self, context: &AssignmentContext) {
        let _ = context;
    }
}

macro_rules! forward_assignor {
    ($pointer:ident) => {
        impl<A: Assignor + ?Sized> Assignor for $pointer<A> {
            fn name(&self) -> &str {
                A::name(self)
            }

            fn protocol(&self) -> RebalanceProtocol {
                A::protocol(self)
            }

            fn assign(
                &self,
                cluster: &ClusterView,
                members: &[Member],
            ) -> Result<GroupAssignment, AssignError> {
                A::assign(self, cluster, members)
            }

            fn user_data(&self, context: &SubscriptionContext) -> Option<Vec<u8>> {
                A::user_data(self, context)
            }

            fn on_assignment(&self, context: &AssignmentContext) {
                A::on_assignment(self, context);
            }
        }
    };
}

forward_assignor!(Arc);
forward_assignor!(Box);

impl fmt::Debug for dyn Assignor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Assignor").field(&self.name()).finish()
    }
}

/// What members give up when a group rebalances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RebalanceProtocol {
    /// Every member gives up all its partitions before it joins.
    Eager,
    /// Members keep reading. One that loses a partition gives it up and joins again, and the new
    /// owner gets it in that second round.
    Cooperative,
}

impl fmt::Display for RebalanceProtocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Eager => "eager",
            Self::Cooperative => "cooperative",
        })
    }
}

/// What a member is about to join with, for [`Assignor::user_data`].
#[derive(Clone, Debug)]
pub struct SubscriptionContext {
    topics: Vec<String>,
    owned: Partitions,
    generation: Option<i32>,
}

impl SubscriptionContext {
    /// A member that subscribes to `topics` and has had no assignment.
    pub fn new(topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { topics: sorted_topics(topics), owned: Partitions::new(), generation: None }
    }

    /// Sets what the member still owns, and the generation of its last assignment. A negative
    /// generation means none.
    #[must_use]
    pub fn with_owned(
        mut self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        generation: i32,
    ) -> Self {
        self.owned = partitions.into_iter().collect();
        self.generation = (generation >= 0).then_some(generation);
        self
    }

    /// The subscribed topics, in order.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.topics.iter().map(String::as_str)
    }

    /// What the member still owns, which is nothing under the eager protocol.
    pub fn owned(&self) -> &Partitions {
        &self.owned
    }

    /// The generation of the member's last assignment, if it has had one.
    pub fn generation(&self) -> Option<i32> {
        self.generation
    }
}

/// A member's share of a plan, for [`Assignor::on_assignment`].
#[derive(Clone, Debug)]
pub struct AssignmentContext {
    partitions: Partitions,
    generation: i32,
    user_data: Option<Vec<u8>>,
}

impl AssignmentContext {
    /// A share without user data.
    pub fn new(partitions: Partitions, generation: i32) -> Self {
        Self { partitions, generation, user_data: None }
    }

    /// Sets the leader's user data.
    #[must_use]
    pub fn with_user_data(mut self, user_data: impl Into<Vec<u8>>) -> Self {
        self.user_data = Some(user_data.into());
        self
    }

    /// Everything the member is to own, including what it had before.
    pub fn partitions(&self) -> &Partitions {
        &self.partitions
    }

    /// The generation that the plan is for.
    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// What the leader gave to [`GroupAssignment::set_user_data`] for this member.
    pub fn user_data(&self) -> Option<&[u8]> {
        self.user_data.as_deref()
    }
}
