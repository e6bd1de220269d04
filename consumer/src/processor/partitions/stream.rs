//! A partition as its task sees it.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_core::Stream;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    PartitionBatch,
    mailbox::{Mailbox, Next},
};
use crate::{
    error::Error,
    partitions::Lease,
    processor::{consumer_state::ConsumerState, worker::YIELD_INTERVAL},
};

/// One ownership of one partition, and its records in order. A task of
/// [`run_partitions`](crate::Consumer::run_partitions) is given one.
///
/// It is also a [`Stream`] of what [`next`](Self::next) returns.
pub struct PartitionStream {
    mailbox: Arc<Mailbox>,
    state: ConsumerState,
    max_records: usize,
    caught_up: bool,
    /// Since when the task has had records without waiting for them.
    busy_since: Option<Instant>,
}

impl PartitionStream {
    pub(super) fn new(mailbox: Arc<Mailbox>, state: ConsumerState, max_records: usize) -> Self {
        Self { mailbox, state, max_records, caught_up: false, busy_since: None }
    }

    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        self.mailbox.ownership.partition()
    }

    /// Waits for up to `max.poll.records` records, or returns `None` once the partition
    /// [is revoked](Self::is_revoked). Cancel-safe.
    pub async fn next(&mut self) -> Option<PartitionBatch> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// Like [`next`](Self::next), but also returns `None` once the task
    /// [has caught up](Self::is_caught_up). Use it to rebuild state before serving it. Cancel-safe.
    ///
    /// ```no_run
    /// # use ottla_consumer::{BoxError, PartitionStream};
    /// # async fn task(mut partition: PartitionStream) -> Result<(), BoxError> {
    /// partition.seek_to_beginning()?;
    /// while let Some(batch) = partition.next_until_caught_up().await {
    ///     // ...
    ///     batch.done();
    /// }
    /// if partition.is_caught_up() {
    ///     println!("{} is ready", partition.topic_partition());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn next_until_caught_up(&mut self) -> Option<PartitionBatch> {
        if self.caught_up {
            return None;
        }
        match poll_fn(|cx| self.poll_mailbox(cx)).await {
            Next::Batch(batch) => Some(batch),
            Next::End | Next::Revoked => None,
        }
    }

    /// Whether it has read to the end of the partition at least once since it started or last sought.
    /// That holds for an empty partition too, and past markers and aborted records.
    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    /// Makes `offset` the next to be read, and the commit point. Earlier batches no longer count.
    ///
    /// Call it before the first [`next`](Self::next) to start from a stored offset. It does nothing
    /// once the partition is revoked, so it cannot disturb a later owner.
    pub fn seek(&mut self, offset: i64) -> Result<(), Error> {
        self.reposition(Some(offset))
    }

    /// [Seeks](Self::seek) to the start of the log.
    pub fn seek_to_beginning(&mut self) -> Result<(), Error> {
        self.reposition(None)
    }

    fn reposition(&mut self, offset: Option<i64>) -> Result<(), Error> {
        self.state.seek(&self.mailbox.ownership, offset)?;
        self.mailbox.note_seek();
        self.caught_up = false;
        Ok(())
    }

    /// Whether the partition is being taken away or is gone, or the consumer is closing. Unless it
    /// [is lost](Self::is_lost), there is still time to save state and to finish batches.
    pub fn is_revoked(&self) -> bool {
        self.mailbox.ownership.is_revoked()
    }

    /// Whether another member may have the partition already: it was lost, or its drain is over.
    /// Nothing more is committed, and state that is saved now may overwrite the new owner's.
    pub fn is_lost(&self) -> bool {
        self.mailbox.ownership.is_expired()
    }

    /// Completes once [`is_revoked`](Self::is_revoked) is true, so that a long load can be cut short.
    /// It does not borrow the stream. Cancel-safe.
    pub fn revoked(&self) -> impl Future<Output = ()> + Send + use<> {
        let ownership = Arc::clone(&self.mailbox.ownership);
        async move { ownership.until(Lease::is_revoked).await }
    }

    fn poll_mailbox(&mut self, cx: &Context<'_>) -> Poll<Next> {
        let now = Instant::now();
        if self.busy_since.take_if(|since| now - *since >= YIELD_INTERVAL).is_some() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let next = self.mailbox.poll_next(cx, self.max_records);
        self.busy_since = next.is_ready().then(|| self.busy_since.unwrap_or(now));
        self.caught_up |= matches!(next, Poll::Ready(Next::End));
        next
    }
}

impl Stream for PartitionStream {
    type Item = PartitionBatch;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<PartitionBatch>> {
        loop {
            match ready!(self.poll_mailbox(cx)) {
                Next::Batch(batch) => return Poll::Ready(Some(batch)),
                Next::End => {}
                Next::Revoked => return Poll::Ready(None),
            }
        }
    }
}

impl fmt::Debug for PartitionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionStream")
            .field("partition", self.topic_partition())
            .field("caught_up", &self.caught_up)
            .field("revoked", &self.is_revoked())
            .finish_non_exhaustive()
    }
}
