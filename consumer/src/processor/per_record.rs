//! The form in which a handler is given one record at a time.

use std::{fmt, time::Duration};

use super::{
    Attempt,
    options::{Options, option_methods},
    schedule::{Lanes, RecordQueue},
    share, workers,
};
use crate::{
    Consumer, OwnedRecord, ShareConsumer,
    error::{BoxError, Error},
};

/// Which records a [`Processor`] handles one after another, in the order of their offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ProcessingOrder")]
pub enum Order {
    /// Records of one partition that have the same key. A record with a null key waits for no
    /// other, since producers give such records no order. An empty key is a key like any other.
    #[default]
    ByKey,
    /// All records of one partition.
    ByPartition,
    /// None: any record may run beside any other.
    Unordered,
}

/// Runs an async handler over a consumer's records, many at a time, and commits only what is
/// finished.
///
/// ```no_run
/// use ottla_consumer::{Consumer, ConsumerConfig, Order, Processor};
///
/// # async fn charge(order: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// # async fn run(shutdown: impl Future) -> Result<(), ottla_consumer::Error> {
/// let config = ConsumerConfig::new("localhost:9092").group_id("billing");
/// let consumer = Consumer::connect(config).await?;
/// consumer.subscribe(["orders"])?;
///
/// Processor::new(|record, _attempt| async move {
///     charge(record.value()).await?;
///     Ok(())
/// })
/// .concurrency(64)
/// .order(Order::ByKey)
/// .run(consumer, shutdown)
/// .await
/// # }
/// ```
///
/// Handlers run in tokio tasks. Partitions take turns at each free slot, and within a partition the
/// earliest record that may start goes first. A record that waits for its key or for a retry takes
/// no slot, but it counts towards `max.unacked.records`, so raise that if one key can have thousands
/// of records waiting.
///
/// When a partition is revoked, its queued records never start, and its running handlers get
/// `ack.drain.timeout.ms` to finish. One that takes longer goes on. If the partition comes straight
/// back, its record waits for it, and is not handled again if it succeeds.
#[must_use = "a processor does nothing until `run` is awaited"]
#[doc(alias = "ParallelConsumer", alias = "ParallelStreamProcessor")]
pub struct Processor<H, E = BoxError> {
    handler: H,
    /// `None` until the application chooses.
    order: Option<Order>,
    options: Options<E>,
}

impl<H, F> Processor<H>
where
    H: Fn(OwnedRecord, Attempt) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    /// A processor that runs 16 handlers at a time, ordered by key. A record is finished when its
    /// handler returns `Ok`. For another error type, such as anyhow's, see
    /// [`from_fn`](Self::from_fn).
    pub fn new(handler: H) -> Self {
        Self::from_fn(handler)
    }
}

impl<E: Into<BoxError> + Send + 'static> Processor<(), E> {
    /// Like [`from_fn`](Self::from_fn), and each call also gets a clone of `state`, such as a
    /// connection pool or an `Arc`.
    ///
    /// ```
    /// # use ottla_consumer::{Attempt, OwnedRecord, Processor};
    /// # #[derive(Clone)] struct Pool;
    /// # let pool = Pool;
    /// async fn charge(pool: Pool, order: OwnedRecord, _: Attempt) -> std::io::Result<()> {
    ///     // ...
    /// #   Ok(())
    /// }
    ///
    /// let processor = Processor::with_state(pool, charge)
    ///     .retry_if(|error| error.kind() != std::io::ErrorKind::InvalidData);
    /// ```
    pub fn with_state<S, H, F>(
        state: S,
        handler: H,
    ) -> Processor<impl Fn(OwnedRecord, Attempt) -> F + Send + Sync + 'static, E>
    where
        S: Clone + Send + Sync + 'static,
        H: Fn(S, OwnedRecord, Attempt) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        Processor::from_fn(move |record, attempt| handler(state.clone(), record, attempt))
    }
}

impl<H, F, E> Processor<H, E>
where
    H: Fn(OwnedRecord, Attempt) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError> + Send + 'static,
{
    /// Like [`new`](Self::new), for a handler with an error type of its own, or anyhow's.
    /// [`retry_if`](Self::retry_if) is then given that type.
    pub fn from_fn(handler: H) -> Self {
        Self { handler, order: None, options: Options::new(16) }
    }

    /// How many handlers may run at a time: at least 1, and 16 by default.
    #[doc(alias = "maxConcurrency")]
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.options.concurrency = handlers;
        self
    }

    /// Which records must not overtake each other. [`Order::ByKey`] by default.
    #[doc(alias = "ordering")]
    pub fn order(mut self, order: Order) -> Self {
        self.order = Some(order);
        self
    }

    option_methods!();

    /// Handles the records of `consumer`, which is subscribed or assigned already, until `shutdown`
    /// completes or something fails. Any future will do, such as `tokio::signal::ctrl_c()` or a
    /// cancellation token's `cancelled()`. Take a [`handle`](Consumer::handle) first to pause, seek
    /// or read statistics meanwhile.
    ///
    /// Either way it then starts no more handlers and [closes](Consumer::close) the consumer, within
    /// `close.timeout.ms`: running handlers see that they are revoked and get time to finish, and
    /// what has finished is committed. Those that still run are cancelled, which is
    /// [`Error::Cancelled`]. It returns the first failure. A member with `enable.auto.commit=false`
    /// is refused, as nothing would be committed.
    ///
    /// Not cancel-safe: cancelling it cancels the handlers and drops the consumer, and nothing more
    /// is committed.
    pub async fn run(self, consumer: Consumer, shutdown: impl Future) -> Result<(), Error> {
        let (queue, lanes) = (RecordQueue::default(), Lanes::new(self.order.unwrap_or_default()));
        let prepare = Box::new(move |run| lanes.assign(run));
        workers::run(queue, prepare, self.handler, self.options, consumer, shutdown).await
    }

    /// Like [`run`](Self::run), on a share group. A record is accepted when its handler returns `Ok`,
    /// and its lock is renewed until then, through its retries too.
    ///
    /// - Records have no order, and an [`order`](Self::order) other than `Unordered` is refused.
    /// - A record is acquired when a slot is free, and ahead of that only while handlers are quick.
    ///   Nothing is acquired while the processor is paused, or brakes with failed records to retry.
    /// - A record with no retry left is released, and the processor stops. With an
    ///   [`on_failure`](Self::on_failure) hook it is **rejected** instead, which discards it unless
    ///   the group has a dead-letter topic.
    /// - After `shutdown`, the records that are acquired get `ack.drain.timeout.ms` to start and
    ///   finish. One that fails then is released.
    ///
    /// Not cancel-safe: cancelling it cancels the handlers and drops the consumer.
    pub async fn run_share_group(
        self,
        consumer: ShareConsumer,
        shutdown: impl Future,
    ) -> Result<(), Error> {
        share::run(self.order, self.handler, self.options, consumer, shutdown).await
    }
}

impl<H, E> fmt::Debug for Processor<H, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options
            .describe(f.debug_struct("Processor").field("order", &self.order.unwrap_or_default()))
    }
}
