//! The consumer: connecting, choosing what to read, and reaching the listener.

mod closing;
mod forward;
mod polling;
mod stream;

use std::{
    any::{Any, type_name},
    borrow::Borrow,
    fmt,
    sync::{Arc, PoisonError},
};

use ottla_protocol::{TopicPartition, records::Decoder};
use tokio::{sync::Mutex, time::Instant};
use tracing::Instrument;

use self::polling::Pacer;
pub use self::stream::{OwnedRecordStream, RecordStream};
use super::collect;
use crate::{
    ConsumerHandle, PartitionStart,
    config::ConsumerConfig,
    error::Error,
    group::Subscription,
    partitions::{Loan, PollBatch},
    position::Lookups,
    rebalance::RebalanceCallback,
    rebalance::{Callbacks, Listener},
    state::Brokers,
    state::Shared,
    state::Tasks,
};

/// A Kafka consumer. The [crate's front page](crate) shows how to use one.
///
/// A call that changes only local state is a plain `fn`. A call that may ask a broker is `async`,
/// has a deadline, and first finishes any rebalance callback that a cancelled `poll` left
/// suspended, returning that callback's error if it has one.
///
/// Dropping a consumer never blocks and never commits, and its group finds out only by the session
/// timeout. A clean exit is [`commit`](Self::commit) and then [`close`](Self::close).
#[doc(alias = "KafkaConsumer", alias = "StreamConsumer", alias = "BaseConsumer")]
pub struct Consumer {
    handle: ConsumerHandle,
    /// Locked only by async methods that take `&self`.
    callbacks: Mutex<Callbacks>,
    /// Takes over once the present listener has been told of all that it had.
    next_listener: std::sync::Mutex<Option<Listener>>,
    decoder: Decoder,
    batch: PollBatch,
    /// The records that the next calls for a single one can take without the lock.
    loan: Option<Loan>,
    /// The last call returned an error, so the next looks for records first. Many partitions can have
    /// an error each interval, and those must not shut out the others.
    after_error: bool,
    pacer: Pacer,
    _tasks: Tasks,
}

impl Consumer {
    /// Checks the settings and reaches one of the bootstrap brokers. It must be called within a
    /// tokio runtime, where the consumer then runs its tasks.
    ///
    /// A cluster that is down is retried for `default.api.timeout.ms`, a minute by default. A refusal,
    /// such as a wrong password or a port that is not Kafka's, is returned once the other addresses
    /// have had a try. Cancel-safe.
    pub async fn connect(config: ConsumerConfig) -> Result<Self, Error> {
        let shared = Shared::new(config.into_settings()?)?;
        let settings = &shared.settings;
        let span = tracing::info_span!(
            "consumer",
            client_id = settings.client_id,
            group = settings.group_id
        );
        let brokers = Brokers::new(&shared);
        let tasks = Tasks::start(&brokers).instrument(span).await?;
        Ok(Self {
            handle: ConsumerHandle::new(Lookups::new(&brokers)),
            callbacks: Mutex::default(),
            next_listener: std::sync::Mutex::default(),
            decoder: shared.decoder(),
            batch: PollBatch::default(),
            loan: None,
            after_error: false,
            pacer: Pacer::default(),
            _tasks: tasks,
        })
    }

    /// A handle for other tasks.
    pub fn handle(&self) -> ConsumerHandle {
        self.handle.clone()
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        self.handle.shared()
    }

    /// Reads `topics` as a member of the group, which it joins at the next poll.
    ///
    /// This replaces any earlier subscription and keeps the listener. Delivery from topics that are
    /// left out stops at once, and a member with no topics leaves its group.
    pub fn subscribe(&self, topics: impl IntoIterator<Item: AsRef<str>>) -> Result<(), Error> {
        let subscription = Subscription::names(topics)?;
        self.shared().lock().subscribe(subscription)
    }

    /// Subscribes, with a [`RebalanceListener`](crate::RebalanceListener) or a [`RebalanceCallback`].
    ///
    /// An earlier listener first has its partitions revoked, and the new one is then assigned them.
    pub fn subscribe_with_listener(
        &self,
        topics: impl IntoIterator<Item: AsRef<str>>,
        listener: impl RebalanceCallback,
    ) -> Result<(), Error> {
        self.subscribe(topics).map(|()| self.replace_listener(Box::new(listener)))
    }

    /// Subscribes to every topic whose **whole** name matches a regular expression, as they come
    /// and go. New ones are found within `metadata.max.age.ms`, or by the broker under
    /// `group.protocol=consumer`, which takes RE2's syntax.
    pub fn subscribe_pattern(&self, pattern: impl AsRef<str>) -> Result<(), Error> {
        let subscription = Subscription::pattern(pattern.as_ref())?;
        self.shared().lock().subscribe(subscription)
    }

    /// [`subscribe_pattern`](Self::subscribe_pattern), with a listener as in
    /// [`subscribe_with_listener`](Self::subscribe_with_listener).
    pub fn subscribe_pattern_with_listener(
        &self,
        pattern: impl AsRef<str>,
        listener: impl RebalanceCallback,
    ) -> Result<(), Error> {
        self.subscribe_pattern(pattern).map(|()| self.replace_listener(Box::new(listener)))
    }

    fn replace_listener(&self, listener: Listener) {
        let _unused =
            self.next_listener.lock().unwrap_or_else(PoisonError::into_inner).replace(listener);
    }

    /// Reads exactly these partitions, without joining a group. No callback runs.
    ///
    /// Pair a partition with an offset to start it there. Otherwise one that was already assigned
    /// keeps its position, and a new one starts at the commit of the `group.id`, if there is both,
    /// or else by `auto.offset.reset`. With auto-commit on, what is done in the partitions that go
    /// is committed; their acks are not waited for.
    ///
    /// ```
    /// # use ottla_consumer::{Consumer, Error, TopicPartition};
    /// # async fn run(consumer: Consumer) -> Result<(), Error> {
    /// consumer.assign(consumer.partitions_for("orders").await?)?;
    /// consumer.assign([(TopicPartition::new("orders", 3), 1200)])?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn assign(
        &self,
        partitions: impl IntoIterator<Item: Into<PartitionStart>>,
    ) -> Result<(), Error> {
        let starts: Vec<_> = partitions.into_iter().map(Into::into).collect();
        self.shared().lock().assign(&starts, Instant::now())
    }

    /// Adds partitions to those that are [assigned](Self::assign) by hand. One that is assigned already
    /// keeps its position, unless it comes with an offset.
    pub fn incremental_assign(
        &self,
        partitions: impl IntoIterator<Item: Into<PartitionStart>>,
    ) -> Result<(), Error> {
        let mut starts: Vec<_> = partitions.into_iter().map(Into::into).collect();
        let mut state = self.shared().lock();
        starts.extend(state.table.assignment().into_iter().map(PartitionStart::from));
        state.assign(&starts, Instant::now())
    }

    /// Takes partitions out of those that are [assigned](Self::assign) by hand. With auto-commit on,
    /// what is done in them is committed. Fails whole if one is not assigned.
    pub fn incremental_unassign(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        let going = collect(partitions);
        let mut state = self.shared().lock();
        state.table.check_assigned(&going)?;
        let staying = state.table.assignment().difference(&going);
        state.assign(&Vec::from_iter(staying.into_iter().map(PartitionStart::from)), Instant::now())
    }

    /// Completes a callback that a cancelled `poll` left suspended, and is free if there is none.
    ///
    /// A suspended callback keeps what it holds, such as a database connection. So call this first
    /// in the other arms of a `select!` over `poll`. Cancel-safe.
    pub async fn finish_rebalance(&self) -> Result<(), Error> {
        self.callbacks.lock().await.finish(self.shared()).await
    }

    /// The listener that was subscribed with, and a handle to use with it. So a poll loop and its
    /// callbacks can share state without a lock.
    ///
    /// Fails if the listener is not an `L`. Cancel-safe.
    pub async fn listener<L: RebalanceCallback>(
        &mut self,
    ) -> Result<(&mut L, &ConsumerHandle), Error> {
        let callbacks = self.callbacks.get_mut();
        callbacks.finish(self.handle.shared()).await?;
        let next = self.next_listener.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(next) = next.take_if(|_| !self.handle.shared().lock().listener_has_partitions())
        {
            *callbacks = Callbacks::Idle(next);
        }
        let present = match callbacks {
            Callbacks::Idle(listener) => Some(listener),
            Callbacks::Running(_) => None,
        };
        let found =
            present.into_iter().chain(next).find_map(|l| (&mut **l as &mut dyn Any).downcast_mut());
        let wrong = || {
            let name = type_name::<L>();
            Error::usage(format!(
                "the listener is not a `{name}`; pass one to `subscribe_with_listener`"
            ))
        };
        Ok((found.ok_or_else(wrong)?, &self.handle))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.shared().lock().close(Instant::now());
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.handle).finish()
    }
}
