use std::{error::Error, sync::Arc};

use crate::TopicPartition;

/// Why there is no plan, or what [`validate`](crate::validate) found wrong with one.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AssignError {
    /// The plan names a member that is not in the group.
    #[error("the plan names {member:?}, which is not the id of a member of the group")]
    #[non_exhaustive]
    UnknownMember {
        /// The id in the plan.
        member: String,
    },

    /// The plan has a partition that the cluster does not.
    #[error("the plan gives {member:?} {partition}, which does not exist")]
    #[non_exhaustive]
    UnknownPartition {
        /// The member that would get it.
        member: String,
        /// The partition.
        partition: TopicPartition,
    },

    /// A member would get a partition of a topic that it did not ask for.
    #[error("the plan gives {partition} to {member:?}, which does not subscribe to that topic")]
    #[non_exhaustive]
    NotSubscribed {
        /// The member that would get it.
        member: String,
        /// The partition.
        partition: TopicPartition,
    },

    /// Two members would get one partition.
    #[error("the plan gives {partition} to both {first:?} and {second:?}")]
    #[non_exhaustive]
    AssignedTwice {
        /// The partition.
        partition: TopicPartition,
        /// One member that would get it.
        first: String,
        /// Another.
        second: String,
    },

    /// Nobody would read a partition of a subscribed topic.
    #[error("the plan gives {partition} to nobody")]
    #[non_exhaustive]
    Unassigned {
        /// The first such partition.
        partition: TopicPartition,
    },

    /// A cooperative plan hands over a partition that another member has not given up yet.
    #[error(
        "the plan gives {partition} to {member:?} while {owner:?} still owns it; \
         a cooperative assignor must pass its plan through `hold_back`"
    )]
    #[non_exhaustive]
    StillOwned {
        /// The member that would get it.
        member: String,
        /// The partition.
        partition: TopicPartition,
        /// The member that claims it.
        owner: String,
    },

    /// A [`TestGroup`](crate::TestGroup) was still revoking partitions after many rounds.
    #[error("partitions were still being revoked after {rounds} rounds; the plan is not stable")]
    #[non_exhaustive]
    Unsettled {
        /// How many rounds were run.
        rounds: usize,
    },

    /// The assignor's own failure, from [`AssignError::other`].
    #[error(transparent)]
    #[non_exhaustive]
    Other {
        /// What the assignor reported.
        error: Arc<dyn Error + Send + Sync>,
    },
}

impl AssignError {
    /// Wraps an assignor's own error, or a message.
    pub fn other(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Other { error: error.into().into() }
    }
}
