//! One partition's prefetched data, from raw bytes to decoded blocks.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use ottla_protocol::{
    TopicPartition,
    records::{BatchError, Decoder, LogReader},
};

use super::epoch::Epoch;
use crate::records::Block;

/// Adds up the memory that prefetched data keeps alive.
#[derive(Clone, Debug, Default)]
pub(crate) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub(crate) fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Charge { meter: self.clone(), bytes }
    }
}

/// Memory that counts until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[derive(Debug)]
pub(crate) struct Decoded {
    pub(crate) block: Arc<Block>,
    /// The index of the first record that is still to be handed out.
    pub(crate) next: usize,
    _charge: Charge,
}

impl Decoded {
    /// Stops the block from keeping a whole response alive.
    pub(crate) fn unshare(&mut self, meter: &Meter) {
        if self.block.records.borrows_input() {
            let records = self.block.records.copy();
            self._charge = meter.charge(records.pinned_bytes());
            self.block = Arc::new(Block { partition: self.block.partition.clone(), records });
        }
    }
}

#[derive(Debug)]
enum Undecoded {
    Waiting(LogReader),
    /// The reader is out in a [`Job`].
    Busy,
    Failed(BatchError),
    Finished,
}

/// A partition's part of one response.
#[derive(Debug)]
struct Segment {
    /// Unique within the buffer.
    serial: u64,
    decoded: VecDeque<Decoded>,
    rest: Undecoded,
    /// The whole response, since any part keeps all of it alive.
    charge: Arc<Charge>,
    unshared: bool,
}

/// What comes next in a buffer.
pub(crate) enum Front<'a> {
    Empty,
    Block(&'a mut Decoded),
    Undecoded,
    Busy,
    Failed(BatchError),
}

#[derive(Debug, Default)]
pub(crate) struct Buffer {
    segments: VecDeque<Segment>,
    pushed: u64,
}

impl Buffer {
    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.segments.clear();
    }

    pub(crate) fn push(&mut self, reader: LogReader, charge: Arc<Charge>) {
        self.pushed += 1;
        let (serial, decoded, rest) = (self.pushed, VecDeque::new(), Undecoded::Waiting(reader));
        // Most partitions never have a second, and room for four is much for thousands of them.
        self.segments.reserve_exact(1);
        self.segments.push_back(Segment { serial, decoded, rest, charge, unshared: false });
    }

    #[inline]
    pub(crate) fn front(&mut self) -> Front<'_> {
        let Some(segment) = self.segments.front_mut() else { return Front::Empty };
        match (segment.decoded.front_mut(), &segment.rest) {
            (Some(decoded), _) => Front::Block(decoded),
            (None, Undecoded::Waiting(_)) => Front::Undecoded,
            (None, Undecoded::Failed(error)) => Front::Failed(error.clone()),
            (None, Undecoded::Busy | Undecoded::Finished) => Front::Busy,
        }
    }

    /// Drops the front block. Returns whether that was the end of a segment.
    pub(crate) fn pop_block(&mut self) -> bool {
        if let Some(segment) = self.segments.front_mut() {
            segment.decoded.pop_front();
        }
        self.pop_spent_segments()
    }

    fn pop_spent_segments(&mut self) -> bool {
        let spent = |s: &&Segment| s.decoded.is_empty() && matches!(s.rest, Undecoded::Finished);
        let count = self.segments.iter().take_while(spent).count();
        self.segments.drain(..count);
        count > 0
    }

    /// Takes out the first reader that waits, so that it can be decoded without the lock.
    pub(crate) fn check_out(&mut self, partition: &TopicPartition, epoch: Epoch) -> Option<Job> {
        self.segments.iter_mut().find_map(|segment| {
            match std::mem::replace(&mut segment.rest, Undecoded::Busy) {
                Undecoded::Waiting(reader) => Some(Job {
                    partition: partition.clone(),
                    epoch,
                    segment: segment.serial,
                    reader,
                    blocks: Vec::new(),
                    error: None,
                }),
                other => {
                    segment.rest = other;
                    None
                }
            }
        })
    }

    pub(crate) fn check_in(&mut self, job: Job, meter: &Meter) {
        let Some(segment) = self.segments.iter_mut().find(|s| s.serial == job.segment) else {
            return;
        };
        segment.decoded.extend(job.blocks.into_iter().map(|block| {
            let charge = meter.charge(block.records.pinned_bytes());
            Decoded { block, next: 0, _charge: charge }
        }));
        segment.rest = match job.error {
            Some(error) => Undecoded::Failed(error),
            None if job.reader.is_finished() => Undecoded::Finished,
            None => Undecoded::Waiting(job.reader),
        };
        self.pop_spent_segments();
    }

    /// Copies the data out of the responses that it arrived in, so that those can be freed.
    pub(crate) fn unshare(&mut self, raw: &Meter, decoded: &Meter) {
        for segment in self.segments.iter_mut().filter(|segment| !segment.unshared) {
            let bytes = match &mut segment.rest {
                Undecoded::Busy => continue,
                Undecoded::Waiting(reader) => {
                    reader.copy_input();
                    reader.remaining_bytes()
                }
                Undecoded::Failed(_) | Undecoded::Finished => 0,
            };
            segment.decoded.iter_mut().for_each(|block| block.unshare(decoded));
            segment.charge = Arc::new(raw.charge(bytes));
            segment.unshared = true;
        }
    }
}

/// Decoding that is done without the lock.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) partition: TopicPartition,
    pub(crate) epoch: Epoch,
    segment: u64,
    reader: LogReader,
    blocks: Vec<Arc<Block>>,
    error: Option<BatchError>,
}

impl Job {
    /// Decodes one block, and more until they take `bytes` of memory.
    pub(crate) fn run(&mut self, decoder: &mut Decoder, bytes: usize) {
        let mut used = 0;
        while let Some(next) = self.reader.next_block(decoder) {
            match next {
                Ok(records) => {
                    used += records.pinned_bytes();
                    self.blocks
                        .push(Arc::new(Block { partition: self.partition.clone(), records }));
                }
                Err(error) => self.error = Some(error),
            }
            if used >= bytes {
                break;
            }
        }
    }
}
