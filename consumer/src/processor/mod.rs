//! Runs a handler over a consumer's records, many at a time.
//!
//! The task that awaits [`Processor::run`] only polls and fills the queue. Workers and the queue's
//! keeper are tasks of their own, so they go on while a rebalance callback waits for them.

mod attempt;
mod pool;
mod queue;
mod retry;
mod worker;

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, timeout_at},
};
use tracing::Instrument;

pub use self::attempt::Attempt;
use self::{
    pool::Pool,
    retry::Retry,
    worker::{FailureHook, Work},
};
use crate::{
    Consumer, OwnedRecord,
    config::Settings,
    error::{BoxError, Cause, Error, Failure},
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

type ErrorHook = Box<dyn FnMut(Error) -> Result<(), Error> + Send + Sync>;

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
/// Handlers run in tokio tasks. Of the records that may start, the one delivered first goes first.
/// A record that waits for its key or for a retry takes no slot, but it counts towards
/// `max.unacked.records`, so raise that if one key can have thousands of records waiting.
///
/// When a partition is revoked, its queued records never start, and its running handlers get
/// `ack.drain.timeout.ms` to finish. One that takes longer goes on, and if the partition comes back
/// meanwhile, records that are ordered after it wait for it.
#[must_use = "a processor does nothing until `run` is awaited"]
#[doc(alias = "ParallelConsumer", alias = "ParallelStreamProcessor")]
pub struct Processor<H> {
    work: Work<H>,
    concurrency: usize,
    order: Order,
    on_error: Option<ErrorHook>,
}

impl<H, F> Processor<H>
where
    H: Fn(OwnedRecord, Attempt) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    /// A processor that runs 16 handlers at a time, ordered by key. A record is finished when its
    /// handler returns `Ok`. For a function with another error type, such as anyhow's, write
    /// `async move { Ok(handle(record).await?) }`.
    pub fn new(handler: H) -> Self {
        Self {
            work: Work { handler, retry: Retry::default(), on_failure: None },
            concurrency: 16,
            order: Order::default(),
            on_error: None,
        }
    }

    /// How many handlers may run at a time: at least 1, and 16 by default.
    #[doc(alias = "maxConcurrency")]
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.concurrency = handlers;
        self
    }

    /// Which records must not overtake each other. [`Order::ByKey`] by default.
    #[doc(alias = "ordering")]
    pub fn order(mut self, order: Order) -> Self {
        self.order = order;
        self
    }

    /// How often a record is tried again after an error: 5 times by default, and without end for
    /// `u32::MAX`. Records that are ordered after it wait meanwhile. A panic is never retried.
    pub fn retries(mut self, retries: u32) -> Self {
        self.work.retry.limit = retries;
        self
    }

    /// The pause before a record's first retry, and the longest that it doubles to: 100 ms and 10 s
    /// by default. Each is shortened by up to a fifth, at random.
    pub fn retry_backoff(mut self, first: Duration, max: Duration) -> Self {
        (self.work.retry.first_pause, self.work.retry.max_pause) = (first, max);
        self
    }

    /// Retries only the errors that `test` accepts, so that a record which can never succeed fails
    /// at once.
    pub fn retry_if(mut self, test: impl Fn(&BoxError) -> bool + Send + Sync + 'static) -> Self {
        self.work.retry.test = Box::new(test);
        self
    }

    /// **Skips** a record whose handler has panicked or has no retry left, once `hook` has returned
    /// `Ok` for it. The hook gets the record and its [`Error::Handler`], to put in a dead-letter
    /// store, and runs in the handler's slot and place in the order.
    ///
    /// Without a hook, or if it fails or panics, the processor stops and no commit passes the record.
    #[doc(alias = "dead_letter", alias = "skip")]
    pub fn on_failure<S>(
        mut self,
        hook: impl Fn(OwnedRecord, Error) -> S + Send + Sync + 'static,
    ) -> Self
    where
        S: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let hook: FailureHook = Box::new(move |record, error| Box::pin(hook(record, error)));
        self.work.on_failure = Some(hook);
        self
    }

    /// Decides about each error that polling reports: `Ok` goes on, and `Err` stops the processor
    /// with that error. [Fatal](Error::is_fatal) errors and misuse always stop it, without asking.
    ///
    /// By default it goes on after what passes by itself: an outage of brokers, a commit that timed
    /// out, a missed poll interval and a [slow record](Error::Stalled). It stops at what needs
    /// somebody to act, such as a bad batch, a missing topic, a refused login or a failed callback.
    /// What it goes on after is traced as a warning; a hook of your own does its own logging.
    pub fn on_error(
        mut self,
        hook: impl FnMut(Error) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        self.on_error = Some(Box::new(hook));
        self
    }

    /// Handles the records of `consumer`, which is subscribed or assigned already, until `shutdown`
    /// completes or something fails. Any future will do, such as `tokio::signal::ctrl_c()` or a
    /// cancellation token's `cancelled()`. Take a [`handle`](Consumer::handle) first to pause, seek
    /// or read statistics meanwhile.
    ///
    /// Either way it then starts no more handlers and [closes](Consumer::close) the consumer, within
    /// `close.timeout.ms`: running handlers see that they are revoked and get time to finish, what
    /// has finished is committed, and those that still run are cancelled. It returns the first
    /// failure. A member with `enable.auto.commit=false` is refused, as nothing would be committed.
    ///
    /// Not cancel-safe: cancelling it cancels the handlers and drops the consumer, and nothing more
    /// is committed.
    pub async fn run(self, mut consumer: Consumer, shutdown: impl Future) -> Result<(), Error> {
        let Self { work, concurrency, order, mut on_error } = self;
        let settings = Arc::clone(&consumer.shared().settings);
        let (work, pool) = (Arc::new(work), Arc::new(Pool::new(order, settings.random_seed)));
        let (mut keeper, mut workers) = (JoinSet::new(), JoinSet::new());
        keeper.spawn(Arc::clone(&pool).keep(Arc::clone(consumer.shared())).in_current_span());
        let feed = async {
            check(&settings, concurrency)?;
            let mut shutdown = pin!(async { drop(shutdown.await) });
            loop {
                // Polling is cancelled only in order to stop.
                let polled = tokio::select! {
                    biased;
                    () = &mut shutdown => return Ok(()),
                    Some(ended) = workers.join_next() => return ended.map_err(panicked),
                    Some(Err(panic)) = keeper.join_next() => return Err(panicked(panic)),
                    polled = consumer.poll_runs() => polled,
                };
                match polled {
                    Ok(records) => {
                        for _ in workers.len()..pool.add(records).min(concurrency) {
                            let worker = Arc::clone(&work).run(Arc::clone(&pool));
                            workers.spawn(worker.in_current_span());
                        }
                    }
                    Err(Failure::Persistent(error))
                        if error.is_fatal() || matches!(error, Error::Usage { .. }) =>
                    {
                        return Err(error);
                    }
                    Err(failure) => match &mut on_error {
                        Some(hook) => hook(failure.into_error())?,
                        None => go_on_if_retriable(failure)?,
                    },
                }
            }
        };
        feed.await.unwrap_or_else(|error| pool.fail(error));

        // Queued records stay until closing revokes them, so that their acks are not reported.
        pool.stop();
        let start = Instant::now();
        let closed = consumer.close().await;
        // Closing does not wait for handlers whose partitions had gone already.
        let grace = settings.close_drain();
        while let Ok(Some(ended)) = timeout_at(start + grace, workers.join_next()).await {
            ended.unwrap_or_else(|panic| pool.fail(panicked(panic)));
        }
        if timeout_at(start + settings.close_timeout, workers.shutdown()).await.is_err() {
            tracing::warn!("a handler blocks its thread, so it cannot be cancelled");
        }
        let Some(failure) = pool.failure() else { return closed };
        if let Err(error) = closed {
            tracing::warn!(%error, "closing after a failure failed too");
        }
        Err(failure.clone())
    }
}

fn check(settings: &Settings, concurrency: usize) -> Result<(), Error> {
    if concurrency == 0 {
        return Err(Error::usage("a processor needs a `concurrency` of at least 1"));
    }
    if !settings.enable_auto_commit && settings.group_id.is_some() {
        return Err(Error::config(
            "enable.auto.commit",
            "a processor commits finished records through it, so it must be true; use \
             `poll_tracked` to commit by hand",
        ));
    }
    Ok(())
}

fn panicked(panic: JoinError) -> Error {
    Error::Internal { task: "processor", cause: Cause::new(panic) }
}

fn go_on_if_retriable(failure: Failure) -> Result<(), Error> {
    let Failure::Retriable(error) = failure else { return Err(failure.into_error()) };
    tracing::warn!(%error, "the processor goes on");
    Ok(())
}

impl<H> fmt::Debug for Processor<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processor")
            .field("concurrency", &self.concurrency)
            .field("order", &self.order)
            .field("retries", &self.work.retry.limit)
            .field("skips_failures", &self.work.on_failure.is_some())
            .finish_non_exhaustive()
    }
}
