//! Rebalance callbacks in which the consumer applies the assignment.

use ottla_assignor::Partitions;

use crate::{
    ConsumerHandle,
    error::BoxError,
    rebalance::{Rebalance, RebalanceCallback, RebalanceEvent},
};

/// Hears of partitions as they come and go, as the Java client's listener does.
///
/// Write the methods as `async fn`. They run inside `poll`, `unsubscribe` or `close`, on the
/// caller's task, while heartbeats and commits go on. Cancelling `poll` suspends a callback, and
/// never abandons or restarts it. Every partition that was assigned gets exactly one revoked or lost
/// notice. An error or a panic comes out of `poll` as [`Error::Callback`](crate::Error::Callback).
///
/// ```
/// use ottla_consumer::{BoxError, ConsumerHandle, Partitions, RebalanceListener};
///
/// struct Announce;
///
/// impl RebalanceListener for Announce {
///     async fn on_partitions_assigned(
///         &mut self,
///         consumer: &ConsumerHandle,
///         partitions: &Partitions,
///     ) -> Result<(), BoxError> {
///         for partition in partitions {
///             println!("{partition} starts at {}", consumer.position(partition).await?);
///         }
///         Ok(())
///     }
/// }
/// ```
#[doc(alias = "ConsumerRebalanceListener")]
#[allow(unused_variables, reason = "the names are for those who implement the methods")]
pub trait RebalanceListener: Send + 'static {
    /// Runs at the end of every rebalance, with the partitions that are new, before they are
    /// fetched. A seek made here wins; otherwise they start at their committed offsets.
    ///
    /// If it fails, they stay unfetched, earn no notice, and are offered again after a back-off.
    fn on_partitions_assigned(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Runs after delivery from the partitions has stopped, and while a commit is still accepted.
    /// Then their acks are drained and, with auto-commit on, what is done is committed.
    ///
    /// If it fails, they go without a commit.
    fn on_partitions_revoked(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Runs when other members may have the partitions already. Nothing can be committed, so drop
    /// what is pending for them. Unlike in Java, the default does not call the revoke method.
    fn on_partitions_lost(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }
}

impl<L: RebalanceListener> RebalanceCallback for L {
    async fn rebalance(
        &mut self,
        consumer: &mut Rebalance,
        event: RebalanceEvent,
    ) -> Result<(), BoxError> {
        match event {
            RebalanceEvent::Assign(partitions) => {
                consumer.accept(&partitions)?;
                self.on_partitions_assigned(consumer, &partitions).await
            }
            RebalanceEvent::Revoke(partitions) if consumer.assignment_lost() => {
                self.on_partitions_lost(consumer, &partitions).await
            }
            RebalanceEvent::Revoke(partitions) => {
                self.on_partitions_revoked(consumer, &partitions).await
            }
            RebalanceEvent::Error(_) => Ok(()),
        }
    }
}

/// The listener of a consumer that was given none.
pub(crate) struct Silent;

impl RebalanceListener for Silent {}
