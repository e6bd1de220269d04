//! Rebalance callbacks in which the application applies the assignment.

use std::{borrow::Borrow, ops::Deref};

use ottla_assignor::{Partitions, RebalanceProtocol};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::Notice;
use crate::{
    ConsumerHandle, PartitionStart,
    api::collect,
    error::{BoxError, Error},
    position::check_starts,
};

/// Takes over applying the group's assignment, as librdkafka's rebalance callback does.
///
/// It must answer [`Assign`](RebalanceEvent::Assign) by assigning exactly those partitions, and
/// should answer [`Revoke`](RebalanceEvent::Revoke) by unassigning them. It runs under the same
/// rules as a [`RebalanceListener`](crate::RebalanceListener), which is the simpler choice.
///
/// ```
/// use ottla_consumer::{BoxError, Rebalance, RebalanceCallback, RebalanceEvent, RebalanceProtocol};
///
/// struct FromStart;
///
/// impl RebalanceCallback for FromStart {
///     async fn rebalance(&mut self, consumer: &mut Rebalance, event: RebalanceEvent) -> Result<(), BoxError> {
///         let eager = consumer.rebalance_protocol() == RebalanceProtocol::Eager;
///         match event {
///             RebalanceEvent::Assign(partitions) => {
///                 let starts = partitions.iter().map(|partition| (partition, 0));
///                 if eager { consumer.assign(starts)? } else { consumer.incremental_assign(starts)? }
///             }
///             RebalanceEvent::Revoke(_) if eager => consumer.unassign()?,
///             RebalanceEvent::Revoke(partitions) => consumer.incremental_unassign(partitions)?,
///             _ => {}
///         }
///         Ok(())
///     }
/// }
/// ```
#[doc(alias = "rebalance_cb", alias = "ConsumerContext")]
#[diagnostic::on_unimplemented(
    note = "implement `RebalanceListener` for `{Self}`, or `RebalanceCallback` to apply assignments yourself"
)]
pub trait RebalanceCallback: Send + 'static {
    /// Answers one event. Write it as an `async fn`.
    fn rebalance(
        &mut self,
        consumer: &mut Rebalance,
        event: RebalanceEvent,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// What a [`RebalanceCallback`] is run for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RebalanceEvent {
    /// These partitions are offered: all of them under the eager protocol, and the new ones under
    /// the cooperative. It ends every rebalance, so it may be empty.
    Assign(Partitions),
    /// These partitions must be given up, and are never empty.
    /// [`assignment_lost`](ConsumerHandle::assignment_lost) says whether it is too late to commit.
    Revoke(Partitions),
    /// The group could not give this member an assignment. `poll` returns the error afterwards.
    ///
    /// These arrive here: [`Error::Assignor`]; an [`Error::Group`] with which the coordinator
    /// refuses to be found, or refuses a join, sync or heartbeat; and whatever
    /// [fatal](Error::is_fatal) error ends a membership, after the partitions were reported lost.
    /// A coordinator that is loading or moving, faults of connections, fetches and commits, and a
    /// missed poll interval do not.
    Error(Error),
}

/// The consumer as a [`RebalanceCallback`] sees it: a [`ConsumerHandle`] that can also apply the
/// assignment.
///
/// A call of the wrong protocol's family, for the wrong event, or with other partitions than the
/// event's is an [`Error::Usage`] and changes nothing.
#[derive(Debug)]
pub struct Rebalance {
    handle: ConsumerHandle,
    notice: Notice,
    answered: bool,
}

impl Deref for Rebalance {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.handle
    }
}

impl Rebalance {
    pub(crate) fn new(handle: ConsumerHandle, notice: Notice) -> Self {
        Self { handle, notice, answered: false }
    }

    /// Whether the callback owed an assign call and did not make it.
    pub(crate) fn left_unassigned(&self) -> bool {
        !self.answered && matches!(&self.notice, Notice::Assign(offered) if !offered.is_empty())
    }

    /// Takes the offered partitions under the eager protocol. Pair a partition with an offset to
    /// start it there, and not at its commit.
    pub fn assign(
        &mut self,
        partitions: impl IntoIterator<Item: Into<PartitionStart>>,
    ) -> Result<(), Error> {
        self.require(RebalanceProtocol::Eager, "assign", "incremental_assign")?;
        self.accept(partitions)
    }

    /// Takes the offered partitions under the cooperative protocol. Pair a partition with an offset
    /// to start it there, and not at its commit.
    pub fn incremental_assign(
        &mut self,
        partitions: impl IntoIterator<Item: Into<PartitionStart>>,
    ) -> Result<(), Error> {
        self.require(RebalanceProtocol::Cooperative, "incremental_assign", "assign")?;
        self.accept(partitions)
    }

    /// Gives up the revoked partitions under the eager protocol.
    ///
    /// In an [`Error`](RebalanceEvent::Error) event it works under both protocols: the member gives
    /// up everything without a commit, gets the lost notice for it, and rejoins owning nothing.
    pub fn unassign(&mut self) -> Result<(), Error> {
        if let Notice::Error(_) = self.notice {
            self.shared().lock().disown(Instant::now());
            return Ok(());
        }
        self.require(RebalanceProtocol::Eager, "unassign", "incremental_unassign")?;
        self.give_up(None)
    }

    /// Gives up the revoked partitions under the cooperative protocol.
    pub fn incremental_unassign(
        &mut self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.require(RebalanceProtocol::Cooperative, "incremental_unassign", "unassign")?;
        self.give_up(Some(collect(partitions)))
    }

    fn require(&self, family: RebalanceProtocol, called: &str, other: &str) -> Result<(), Error> {
        match self.rebalance_protocol() {
            protocol if protocol == family => Ok(()),
            protocol => Err(Error::usage(format!(
                "`{called}` does not work under the {protocol} protocol; call `{other}`"
            ))),
        }
    }

    pub(crate) fn accept(
        &mut self,
        partitions: impl IntoIterator<Item: Into<PartitionStart>>,
    ) -> Result<(), Error> {
        let starts: Vec<PartitionStart> = partitions.into_iter().map(Into::into).collect();
        let Notice::Assign(offered) = &self.notice else {
            return Err(Error::usage("partitions can be assigned only in an `Assign` event"));
        };
        self.check_answer(offered, &starts.iter().map(|start| &start.partition).collect())?;
        check_starts(&starts)?;
        self.shared().lock().accept(&starts);
        self.answered = true;
        Ok(())
    }

    fn give_up(&mut self, partitions: Option<Partitions>) -> Result<(), Error> {
        let (Notice::Revoke(revoked) | Notice::Lost(revoked)) = &self.notice else {
            return Err(Error::usage("partitions can be unassigned only in a `Revoke` event"));
        };
        self.check_answer(revoked, partitions.as_ref().unwrap_or(revoked))?;
        self.shared().lock().unassign(revoked);
        self.answered = true;
        Ok(())
    }

    fn check_answer(&self, expected: &Partitions, given: &Partitions) -> Result<(), Error> {
        if self.answered {
            Err(Error::usage("this event has been answered already"))
        } else if expected != given {
            Err(Error::usage(format!(
                "the answer must name the event's partitions, {expected}, and not {given}"
            )))
        } else {
            Ok(())
        }
    }
}
