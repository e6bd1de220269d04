//! The form in which a handler is given many records at a time.

use std::{fmt, time::Duration};

use super::{
    Attempt, consumer_state, engine,
    options::{Options, option_methods},
    schedule::{BatchLimits, BatchQueue, MeasuredRun},
    workers,
};
use crate::{
    Consumer, OwnedRecord, Records,
    config::Settings,
    error::{BoxError, Error},
};

const DEFAULT_RECORDS: usize = 1000;
const DEFAULT_BYTES: usize = 4 << 20;

/// Gathers a consumer's records into batches for a bulk write, and commits only what is written.
///
/// ```no_run
/// use std::time::Duration;
///
/// use ottla_consumer::{BatchProcessor, Consumer, Records};
///
/// # async fn insert(rows: &Records) -> std::io::Result<()> { Ok(()) }
/// # async fn run(consumer: Consumer, shutdown: impl Future) -> Result<(), ottla_consumer::Error> {
/// BatchProcessor::new(|batch, _attempt| async move {
///     insert(&batch).await?;
///     Ok(())
/// })
/// .max_records(5000)
/// .max_wait(Duration::from_millis(200))
/// .run(consumer, shutdown)
/// .await
/// # }
/// ```
///
/// A batch may span partitions. A partition is in one batch at a time, so its records are written in
/// order.
///
/// A batch that fails is retried whole. When it has no retry left, it is halved until the record at
/// fault is alone, and the other parts are written. That record gets retries of its own, and then
/// goes to [`on_failure`](Self::on_failure) or stops the processor. So a write should be atomic, or
/// safe to repeat.
///
/// A revoke or a shutdown has one batch of the waiting records written at once, and leaves any more
/// to the next owner. No write of a partition's records starts after its drain, or once it is lost.
#[must_use = "a processor does nothing until `run` is awaited"]
#[doc(alias = "sink", alias = "eachBatch", alias = "chunks")]
pub struct BatchProcessor<H, E = BoxError> {
    handler: H,
    max_records: Option<usize>,
    max_bytes: Option<usize>,
    max_wait: Duration,
    options: Options<E>,
}

impl<H, F> BatchProcessor<H>
where
    H: Fn(Records, Attempt) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    /// A processor that writes one batch at a time. A batch is never empty, and is finished when its
    /// handler returns `Ok`. For another error type, such as anyhow's, see
    /// [`from_fn`](Self::from_fn).
    pub fn new(handler: H) -> Self {
        Self::from_fn(handler)
    }
}

impl<E: Into<BoxError> + Send + 'static> BatchProcessor<(), E> {
    /// Like [`from_fn`](Self::from_fn), and each call also gets a clone of `state`, such as a
    /// connection pool or an `Arc`.
    pub fn with_state<S, H, F>(
        state: S,
        handler: H,
    ) -> BatchProcessor<impl Fn(Records, Attempt) -> F + Send + Sync + 'static, E>
    where
        S: Clone + Send + Sync + 'static,
        H: Fn(S, Records, Attempt) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        BatchProcessor::from_fn(move |batch, attempt| handler(state.clone(), batch, attempt))
    }
}

impl<H, F, E> BatchProcessor<H, E>
where
    H: Fn(Records, Attempt) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError> + Send + 'static,
{
    /// Like [`new`](Self::new), for a handler with an error type of its own, or anyhow's.
    /// [`retry_if`](Self::retry_if) is then given that type.
    pub fn from_fn(handler: H) -> Self {
        let (max_wait, options) = (Duration::from_secs(1), Options::new(1));
        Self { handler, max_records: None, max_bytes: None, max_wait, options }
    }

    /// The most records in a batch: 1,000 by default.
    ///
    /// One partition can have half of `max.unacked.records` unfinished, which is 5,000 by default.
    /// A larger batch might never fill, so `run` refuses it until that setting is raised.
    #[doc(alias = "batch_size")]
    pub fn max_records(mut self, records: usize) -> Self {
        self.max_records = Some(records);
        self
    }

    /// The most bytes in a batch, counting records uncompressed with their headers and framing: 4 MiB
    /// by default, and at most half of `max.unacked.bytes`. A larger record is a batch by itself.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// How long a record may wait for its batch to fill: 1 s by default.
    #[doc(alias = "linger", alias = "flush_interval")]
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = wait;
        self
    }

    /// How many batches may be written at a time, each of other partitions: 1 by default.
    pub fn concurrency(mut self, batches: usize) -> Self {
        self.options.concurrency = batches;
        self
    }

    option_methods!();

    /// Writes the records of `consumer` until `shutdown` completes or something fails, and then closes
    /// it, as [`Processor::run`](crate::Processor::run) does. After `shutdown`, but not after a
    /// failure, it first writes the batch that was filling.
    ///
    /// Not cancel-safe: cancelling it cancels the handlers and drops the consumer, and nothing more
    /// is committed.
    pub async fn run(self, consumer: Consumer, shutdown: impl Future) -> Result<(), Error> {
        let queue = match self.limits(&consumer_state::settings(&consumer)) {
            Ok(limits) => BatchQueue::new(limits),
            Err(error) => return engine::refuse(consumer, error).await,
        };
        let prepare = Box::new(MeasuredRun::new);
        workers::run(queue, prepare, self.handler, self.options, consumer, shutdown).await
    }

    fn limits(&self, settings: &Settings) -> Result<BatchLimits, Error> {
        let (records, bytes) = (settings.max_unacked_records, settings.max_unacked_bytes);
        Ok(BatchLimits {
            records: within_half(self.max_records, DEFAULT_RECORDS, records, "records")?,
            bytes: within_half(self.max_bytes, DEFAULT_BYTES, bytes, "bytes")?,
            wait: self.max_wait,
            pinned_bytes: bytes / 2,
        })
    }
}

/// A default gives way to the consumer's `bound` on unfinished work. A choice that passes it is refused.
fn within_half(
    chosen: Option<usize>,
    default: usize,
    bound: usize,
    unit: &str,
) -> Result<usize, Error> {
    let half = bound.div_ceil(2);
    match chosen {
        None => Ok(default.min(half)),
        Some(0) => Err(Error::usage(format!("a batch needs a `max_{unit}` of at least 1"))),
        Some(limit) if limit > half => Err(Error::config(
            format!("max.unacked.{unit}"),
            format!(
                "{bound} would keep a batch of {limit} {unit} from filling; raise it to {} or more, \
                 or lower `max_{unit}`",
                limit.saturating_mul(2)
            ),
        )),
        Some(limit) => Ok(limit),
    }
}

impl<H, E> fmt::Debug for BatchProcessor<H, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.describe(
            f.debug_struct("BatchProcessor")
                .field("max_records", &self.max_records)
                .field("max_bytes", &self.max_bytes)
                .field("max_wait", &self.max_wait),
        )
    }
}
