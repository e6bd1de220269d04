//! The form in which each partition has a task of its own.

mod batch;
mod mailbox;
mod stream;
mod tasks;

use self::tasks::PartitionTasks;
pub use self::{batch::PartitionBatch, stream::PartitionStream};
use super::engine::{self, OnError};
use crate::{
    Consumer,
    error::{BoxError, Error},
};

impl Consumer {
    /// Runs a task for each partition that this consumer is given, until `shutdown` completes or
    /// something fails, and then closes the consumer. It must be subscribed or assigned already.
    ///
    /// ```no_run
    /// # use ottla_consumer::{Consumer, Records, TopicPartition};
    /// # struct Totals;
    /// # impl Totals {
    /// #     async fn load(_: &TopicPartition) -> std::io::Result<Self> { Ok(Self) }
    /// #     fn add(&mut self, _: &Records) {}
    /// #     async fn save(&self) -> std::io::Result<()> { Ok(()) }
    /// # }
    /// # async fn run(consumer: Consumer, shutdown: impl Future) -> Result<(), ottla_consumer::Error> {
    /// consumer.run_partitions(shutdown, |mut partition| async move {
    ///     let mut totals = Totals::load(partition.topic_partition()).await?;
    ///     while let Some(batch) = partition.next().await {
    ///         totals.add(&batch);
    ///         totals.save().await?;
    ///         batch.done(); // Only now may it be committed.
    ///     }
    ///     Ok(())
    /// }).await
    /// # }
    /// ```
    ///
    /// A task starts when its partition is assigned, whether or not that has records. A slow task
    /// holds up only its own partition. Its [stream](PartitionStream) ends when the partition is
    /// revoked or lost, and a revoke waits up to `ack.drain.timeout.ms` for the task to return. A task
    /// that takes longer goes on, and if the partition comes back, the next task waits for it.
    ///
    /// A task that fails, panics or returns before its stream has ended stops them all, with
    /// [`Error::PartitionTask`]. Only an error after its partition [is lost](PartitionStream::is_lost)
    /// does not. Shutdown and errors from polling are treated as by
    /// [`Processor::run`](crate::Processor::run) with its defaults.
    ///
    /// Not cancel-safe: cancelling it cancels the tasks and drops the consumer, and nothing more is
    /// committed.
    #[doc(alias = "split_partition_queue", alias = "partitionedSource")]
    pub async fn run_partitions<F>(
        self,
        shutdown: impl Future,
        task: impl FnMut(PartitionStream) -> F + Send,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        engine::run(PartitionTasks::new(&self, task), self, OnError::default(), shutdown).await
    }
}
