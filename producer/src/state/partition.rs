//! One partition: the batch that is being filled, and the queue of those that are closed.

use std::sync::Arc;

use ottla_client::metadata::NodeId;
use ottla_protocol::{
    TopicId, TopicPartition,
    records::{BatchWriter, RecordFields, UnsentBatch},
};
use tokio::time::Instant;

use super::{
    memory::Memory,
    queue::{Attempt, Batch, Numbering, Queue, Readiness},
};
use crate::{
    Error,
    delivery::{Delivery, Promise, Receipt},
    message::Headers,
};

/// When a batch that is opened now is to be sent, and when it is given up.
#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) due: Instant,
    pub(super) deadline: Instant,
}

struct OpenBatch {
    writer: BatchWriter,
    receipt: Arc<Receipt>,
    times: Times,
}

impl OpenBatch {
    fn capacity(&self) -> usize {
        self.writer.size() + self.writer.room()
    }
}

pub(super) struct Partition {
    pub(super) name: TopicPartition,
    pub(super) topic_id: TopicId,
    /// The broker to send to, or why there is none.
    leader: Result<NodeId, Box<Error>>,
    open: Option<OpenBatch>,
    pub(super) queue: Queue,
    /// The memory of all its batches.
    held: usize,
    /// The largest batch, unless one record alone is larger.
    batch_limit: usize,
    /// The size of the last batch, which the next one probably reaches too.
    last_size: usize,
}

impl Partition {
    pub(super) fn new(name: TopicPartition, leader: Result<NodeId, Error>, limit: usize) -> Self {
        Self {
            name,
            topic_id: TopicId::default(),
            leader: leader.map_err(Box::new),
            open: None,
            queue: Queue::default(),
            held: 0,
            batch_limit: limit,
            last_size: 0,
        }
    }

    pub(super) fn leader(&self) -> Result<NodeId, &Error> {
        self.leader.as_ref().copied().map_err(Box::as_ref)
    }

    /// Returns whether it is another.
    pub(super) fn set_leader(&mut self, leader: Result<NodeId, Error>) -> bool {
        let changed = leader.as_ref().ok() != self.leader.as_ref().ok();
        if changed {
            self.queue.leader_changed();
        }
        self.leader = leader.map_err(Box::new);
        changed
    }

    pub(super) fn is_idle(&self) -> bool {
        self.open.is_none() && self.queue.is_idle()
    }

    pub(super) fn held(&self) -> usize {
        self.held
    }

    /// Whether a batch is open, and a record of this size belongs in it.
    #[inline]
    pub(super) fn is_filling(&self, size: usize) -> bool {
        self.open.as_ref().is_some_and(|open| open.writer.size() + size <= self.batch_limit)
    }

    /// Whether the open batch takes a record of this size as it is.
    #[inline]
    pub(super) fn has_room(&self, size: usize) -> bool {
        self.is_filling(size) && self.open.as_ref().is_some_and(|open| size <= open.writer.room())
    }

    /// Whether the bound on memory allows [`make_room`](Self::make_room).
    pub(super) fn may_grow(&self, size: usize, memory: &Memory) -> bool {
        match self.open.as_ref().filter(|_| self.is_filling(size)) {
            Some(open) => memory.admits(self.held, open.writer.size() + size),
            None => memory.admits(self.held, BatchWriter::HEADER_SIZE + size),
        }
    }

    /// Opens a batch, or moves the open one to a larger buffer, for a record of this size.
    pub(super) fn make_room(&mut self, size: usize, times: Times, memory: &mut Memory) {
        if !self.is_filling(size) {
            self.close();
        }
        let filled = self.open.as_ref().map_or(BatchWriter::HEADER_SIZE, |open| open.writer.size());
        let wish = (self.last_size + self.last_size / 4).max(2 * filled).min(self.batch_limit);
        let buffer = memory.take(self.held, filled + size, wish);
        self.held += buffer.capacity();
        match &mut self.open {
            Some(open) => {
                let outgrown = open.writer.move_to(buffer);
                self.held -= outgrown.capacity();
                memory.release(outgrown.capacity(), Some(outgrown));
            }
            None => {
                let writer = BatchWriter::new(buffer);
                self.open = Some(OpenBatch { writer, receipt: Arc::default(), times });
            }
        }
    }

    /// Adds a record to the open batch, which must have room.
    #[inline]
    pub(super) fn push<'a>(
        &mut self,
        timestamp: i64,
        fields: RecordFields<'a, impl Headers<'a>>,
    ) -> Delivery {
        let open = self.open.as_mut().expect("room was made");
        let delivery = Delivery::new(&open.receipt, open.writer.count(), timestamp);
        open.writer.push(timestamp, fields);
        delivery
    }

    /// Moves the open batch, if any, to the queue.
    pub(super) fn close(&mut self) {
        let Some(open) = self.open.take() else { return };
        self.last_size = open.writer.size();
        self.queue.push(Batch {
            charge: open.capacity(),
            promise: Promise::new(open.receipt, open.writer.count()),
            records: Some(open.writer.finish()),
            deadline: open.times.deadline,
        });
    }

    /// Ends the open batch's linger. It takes more records until it is sent.
    pub(super) fn hurry(&mut self, now: Instant) {
        if let Some(open) = &mut self.open {
            open.times.due = open.times.due.min(now);
        }
    }

    /// The leader refused a batch of this size as too large, so later ones are made smaller.
    pub(super) fn refused_size(&mut self, size: usize) {
        self.batch_limit = self.batch_limit.min(size / 2);
    }

    /// A batch has left the queue.
    pub(super) fn release(
        &mut self,
        charge: usize,
        records: Option<UnsentBatch>,
        memory: &mut Memory,
    ) {
        self.held -= charge;
        memory.release(charge, records.and_then(UnsentBatch::into_buffer));
    }

    /// From when the next batch should go, if the queue lets it.
    pub(super) fn due(&self, now: Instant) -> Option<Instant> {
        match self.queue.peek() {
            Some(_) => Some(now),
            None => self.open.as_ref().map(|open| open.times.due),
        }
    }

    /// The size of the batch that [`send`](Self::send) would give.
    pub(super) fn next_size(&self, numbering: Numbering, now: Instant) -> Option<usize> {
        let open = || self.open.as_ref().map(|open| open.writer.size());
        let size = self.queue.peek().map(UnsentBatch::size).or_else(open)?;
        (self.queue.readiness(numbering, now) == Readiness::Ready).then_some(size)
    }

    pub(super) fn send(&mut self, numbering: Numbering) -> Option<Attempt> {
        if self.queue.peek().is_none() {
            self.close();
        }
        self.queue.send(numbering)
    }

    pub(super) fn oldest_deadline(&self) -> Option<Instant> {
        self.queue.oldest_deadline().or(self.open.as_ref().map(|open| open.times.deadline))
    }

    /// Closes the open batch if its deadline is at or before `time`, so that the queue expires it.
    pub(super) fn close_if_expired(&mut self, time: Instant) {
        if self.open.as_ref().is_some_and(|open| open.times.deadline <= time) {
            self.close();
        }
    }

    /// Whether the open batch's linger ended at or before `time`.
    pub(super) fn was_due_by(&self, time: Instant) -> bool {
        self.open.as_ref().is_some_and(|open| open.times.due <= time)
    }

    /// How many batches wait to be sent.
    pub(super) fn backlog(&self) -> usize {
        self.queue.backlog() + usize::from(self.open.is_some())
    }

    pub(super) fn receipts(&self) -> impl Iterator<Item = &Arc<Receipt>> {
        self.queue.receipts().chain(self.open.as_ref().map(|open| &open.receipt))
    }
}
