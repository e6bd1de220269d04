//! Consuming, transforming and producing, exactly once.
//!
//! Each poll is one transaction, which has ended before the next poll begins. Partitions change
//! hands only inside a poll, so no revoke ever meets an open transaction.

mod error;
mod input;
mod sizing;

use std::{fmt, pin::pin, time::Duration};

use ottla_producer::{ProducerConfig, Transaction, TransactionalProducer};
use tokio::time::{Instant, sleep_until};

pub use self::error::PipelineError;
use self::{
    input::{Input, Offsets},
    sizing::Sizing,
};
use crate::{
    BoxError, CommitOffset, Consumer, ConsumerConfig, Error, OffsetReset, Record, Records,
};

/// The most records in a transaction, unless `max.poll.records` is set.
const MOST_RECORDS: usize = 50_000;

/// Reads records, and writes what a transform makes of them in the same transaction as their
/// offsets. So `read_committed` consumers see the output of each record exactly once, through
/// crashes, rebalances and zombies. Anything else that the transform does may be repeated.
///
/// ```no_run
/// use ottla_consumer::{ConsumerConfig, Pipeline, producer::{Message, ProducerConfig}};
///
/// # async fn run(shutdown: impl Future) -> Result<(), Box<dyn std::error::Error>> {
/// let input = ConsumerConfig::new("localhost:9092").group_id("shouting");
/// let output = ProducerConfig::new("localhost:9092").transactional_id("shouting-1");
/// let pipeline = Pipeline::connect(input, output).await?;
/// pipeline.consumer().subscribe(["words"])?;
/// pipeline
///     .run(shutdown, async |record, transaction| {
///         let loud = record.value().map(<[u8]>::to_ascii_uppercase);
///         transaction.send(Message::to("shouts").key(record.key()).value(loud)).await?;
///         Ok(())
///     })
///     .await?;
/// # Ok(())
/// # }
/// ```
#[doc(alias = "exactly_once", alias = "GroupTransactSession")]
pub struct Pipeline {
    consumer: Consumer,
    producer: TransactionalProducer,
    sizing: Sizing,
    /// That of the last step, if it has failed or was cancelled.
    unsettled: Option<Input>,
    /// Steps that have failed in a row.
    failures: u32,
    /// The end of the pause after such a step. Steps that are stopped early share that pause.
    resume_at: Instant,
}

impl Pipeline {
    /// Connects both clients. The consumer needs a `group.id`, and the producer a
    /// `transactional.id` that no other running instance has.
    ///
    /// Auto-commit is off, and a new group starts at the earliest offset unless `auto.offset.reset`
    /// says otherwise.
    ///
    /// # Errors
    /// If either cannot connect, or the brokers are older than Kafka 2.5, whose groups are the first
    /// to refuse a zombie's offsets.
    pub async fn connect(
        consumer: ConsumerConfig,
        producer: ProducerConfig,
    ) -> Result<Self, PipelineError> {
        let given = consumer.clone().into_settings()?;
        if given.group_id.is_none() {
            return Err(
                Error::config("group.id", "is required, to keep a pipeline's offsets").into()
            );
        }
        if given.enable_auto_commit && given.was_given("enable.auto.commit") {
            let problem = "must be off, since a pipeline commits in its transactions";
            return Err(Error::config("enable.auto.commit", problem).into());
        }
        let most =
            if given.was_given("max.poll.records") { given.max_poll_records } else { MOST_RECORDS };
        let consumer = (consumer.enable_auto_commit(false))
            .auto_offset_reset(given.auto_offset_reset.unwrap_or(OffsetReset::Earliest));

        let producer = TransactionalProducer::connect(producer).await?;
        producer.check_group_fencing()?;
        let consumer = Consumer::connect(consumer).await?;
        Ok(Self {
            consumer,
            producer,
            sizing: Sizing::new(most),
            unsettled: None,
            failures: 0,
            resume_at: Instant::now(),
        })
    }

    /// About how long a transaction takes records for while there is a backlog. Default 100 ms.
    /// Without a backlog, records are committed as they come.
    #[must_use]
    #[doc(alias = "commit.interval.ms")]
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.sizing.interval = interval;
        self
    }

    /// The consumer, to subscribe or assign with, and for its figures. Do not commit through it.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// The producer, for its figures. A transaction that is begun on it holds the pipeline up.
    pub fn producer(&self) -> &TransactionalProducer {
        &self.producer
    }

    /// Transforms records, one at a time and in order, until `shutdown` completes. It then ends the
    /// transaction that is under way, and closes both clients.
    ///
    /// After a [retriable](PipelineError::is_retriable) error it traces a warning and goes on. For
    /// another policy, call [`step`](Self::step) in a loop of your own.
    ///
    /// Inside a spawned task, write the transform as `async move`: the compiler cannot yet tell that
    /// an async closure which borrows is `Send`.
    ///
    /// # Errors
    /// The first error that is not retriable. The input of its transaction stays uncommitted.
    pub async fn run(
        mut self,
        shutdown: impl Future,
        mut transform: impl AsyncFnMut(Record<'_>, &Transaction) -> Result<(), BoxError>,
    ) -> Result<(), PipelineError> {
        let mut shutdown = pin!(shutdown);
        let outcome = loop {
            match self.step_with(&mut shutdown, &mut transform).await {
                Ok(Some(_)) => {}
                Ok(None) => break Ok(()),
                Err(error) if error.is_retriable() => {
                    tracing::warn!(%error, "the pipeline goes on")
                }
                Err(error) => break Err(error),
            }
        };
        outcome.and(self.close().await)
    }

    /// Waits for records, transforms them in one transaction, and returns how many it committed.
    /// It returns `None` if `stop` completes before there are any.
    ///
    /// After an error that is not [fatal](PipelineError::is_fatal), the next step pauses briefly, and
    /// goes back to the first records whose transaction did not commit, unless you have sought
    /// meanwhile. Cancelling a step is as safe, though it aborts the work so far.
    ///
    /// # Errors
    /// If the poll, the transform or the transaction fails.
    pub async fn step(
        &mut self,
        stop: impl Future,
        mut transform: impl AsyncFnMut(Record<'_>, &Transaction) -> Result<(), BoxError>,
    ) -> Result<Option<usize>, PipelineError> {
        self.step_with(stop, &mut transform).await
    }

    /// Passing `&mut transform` on as a closure of its own would keep `run` from being spawned.
    async fn step_with(
        &mut self,
        stop: impl Future,
        transform: &mut impl AsyncFnMut(Record<'_>, &Transaction) -> Result<(), BoxError>,
    ) -> Result<Option<usize>, PipelineError> {
        let records = tokio::select! {
            biased;
            _ = stop => return Ok(None),
            records = self.poll() => records?,
        };
        let consumer = self.consumer.shared();
        let input = self.unsettled.insert(Input::new(&records, consumer));
        let step = Step { consumer: &self.consumer, input, sizing: &mut self.sizing };
        let outcome = step.transact(&self.producer, &records, transform).await;
        // So that positions never run ahead of what is known to be committed.
        input.rewind(consumer);
        if outcome.is_ok() {
            (self.failures, self.unsettled) = (0, None);
        } else {
            self.resume_at =
                Instant::now() + self.consumer.shared().settings.retry_pause(self.failures);
            self.failures = self.failures.saturating_add(1);
            self.sizing.failed(records.len());
        }
        outcome.map(Some)
    }

    /// Waits for the last transaction to end, and closes both clients.
    ///
    /// # Errors
    /// If either fails to close.
    pub async fn close(self) -> Result<(), PipelineError> {
        // A commit that failed after its step had returned has only left its input uncommitted.
        let ended = self
            .producer
            .close()
            .await
            .or_else(|it| if it.is_in_doubt() { Err(it) } else { Ok(()) });
        let left = self.consumer.close().await;
        Ok(ended.map(|()| left)??)
    }

    /// Cancel-safe.
    async fn poll(&mut self) -> Result<Records, PipelineError> {
        if let Some(input) = &self.unsettled {
            sleep_until(self.resume_at).await;
            // No transaction begins until the last has ended, and only then is it known how.
            drop(self.producer.begin().await?);
            input.rewind(self.consumer.shared());
            self.unsettled = None;
        }
        self.consumer.poll_at_most(self.sizing.next()).await.map_err(PipelineError::polling)
    }
}

/// One transaction's work.
struct Step<'a> {
    consumer: &'a Consumer,
    input: &'a mut Input,
    sizing: &'a mut Sizing,
}

impl Step<'_> {
    async fn transact(
        self,
        producer: &TransactionalProducer,
        records: &Records,
        transform: &mut impl AsyncFnMut(Record<'_>, &Transaction) -> Result<(), BoxError>,
    ) -> Result<usize, PipelineError> {
        let transaction = producer.begin().await?;
        let (start, mut count) = (Instant::now(), 0);
        let mut offsets = Offsets::new();
        for run in records.partitions() {
            let (partition, mut last) = (run.topic_partition(), None);
            for record in run.iter() {
                if count > 0 && start.elapsed() > self.sizing.cutoff() {
                    break;
                }
                let (offset, epoch) = (record.offset(), record.leader_epoch());
                if let Err(cause) = transform(record, &transaction).await {
                    // If the transaction has failed, the transform has only passed that on.
                    transaction.check()?;
                    return Err(PipelineError::transform(partition, offset, cause));
                }
                (count, last) = (count + 1, Some((offset, epoch)));
            }
            if let Some((offset, epoch)) = last {
                let next = CommitOffset::new(offset + 1).with_leader_epoch(epoch);
                offsets.insert(partition.clone(), next);
            }
        }
        self.sizing.observe(count, start.elapsed());

        // In this order: a member that was dropped and has joined again has a generation that the
        // group accepts, even for partitions that another member has had meanwhile.
        let member = self.consumer.group_metadata();
        let Some(member) = member.filter(|_| !self.consumer.handle().assignment_lost()) else {
            tracing::info!("aborting a transaction, since its partitions are lost");
            transaction.abort().await?;
            return Ok(0);
        };
        self.input.retain_current(&mut offsets, self.consumer.shared());
        transaction.send_offsets(&offsets, &member)?;
        self.input.committing(offsets, transaction.commit_witness());
        transaction.commit().await?;
        Ok(count)
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline")
            .field("consumer", &self.consumer)
            .field("producer", &self.producer)
            .finish_non_exhaustive()
    }
}
