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

use super::partition::Version;
use crate::api::Block;

/// The memory of all prefetched data.
#[derive(Debug, Default)]
pub(super) struct Memory {
    /// Fetch responses, or copies of parts of them.
    pub(super) raw: Meter,
    /// The indexes and decompressed data of blocks.
    pub(super) decoded: Meter,
}

/// Adds up the memory that prefetched data keeps alive.
#[derive(Clone, Debug, Default)]
pub(super) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub(super) fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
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
pub(super) struct Decoded {
    pub(super) block: Arc<Block>,
    /// The index of the first record that is still to be handed out.
    pub(super) next: usize,
    _charge: Charge,
}

impl Decoded {
    /// Stops the block from keeping a whole response alive.
    pub(super) fn unshare(&mut self, memory: &Memory) {
        if self.block.records.borrows_input() {
            let records = self.block.records.copy();
            self._charge = memory.decoded.charge(records.pinned_bytes());
            self.block = Arc::new(Block { partition: self.block.partition.clone(), records });
        }
    }
}

#[derive(Debug)]
enum Undecoded {
    Waiting(LogReader),
    /// The reader is out in a [`DecodeJob`].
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
pub(super) enum Front<'a> {
    Empty,
    Block(&'a mut Decoded),
    Undecoded,
    Busy,
    Failed(BatchError),
}

#[derive(Debug, Default)]
pub(super) struct Buffer {
    segments: VecDeque<Segment>,
    pushed: u64,
}

impl Buffer {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.segments.clear();
    }

    pub(super) fn push(&mut self, reader: LogReader, charge: Arc<Charge>) {
        self.pushed += 1;
        let (serial, decoded, rest) = (self.pushed, VecDeque::new(), Undecoded::Waiting(reader));
        // Most partitions never have a second, and room for four is much for thousands of them.
        self.segments.reserve_exact(1);
        self.segments.push_back(Segment { serial, decoded, rest, charge, unshared: false });
    }

    #[inline]
    pub(super) fn front(&mut self) -> Front<'_> {
        let Some(segment) = self.segments.front_mut() else { return Front::Empty };
        match (segment.decoded.front_mut(), &segment.rest) {
            (Some(decoded), _) => Front::Block(decoded),
            (None, Undecoded::Waiting(_)) => Front::Undecoded,
            (None, Undecoded::Failed(error)) => Front::Failed(error.clone()),
            (None, Undecoded::Busy | Undecoded::Finished) => Front::Busy,
        }
    }

    /// Drops the front block. Returns whether that was the end of a segment.
    pub(super) fn pop_block(&mut self) -> bool {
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
    pub(super) fn check_out(
        &mut self,
        partition: &TopicPartition,
        version: Version,
    ) -> Option<DecodeJob> {
        self.segments.iter_mut().find_map(|segment| {
            match std::mem::replace(&mut segment.rest, Undecoded::Busy) {
                Undecoded::Waiting(reader) => Some(DecodeJob {
                    partition: partition.clone(),
                    version,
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

    pub(super) fn check_in(&mut self, job: DecodeJob, memory: &Memory) {
        let Some(segment) = self.segments.iter_mut().find(|s| s.serial == job.segment) else {
            return;
        };
        segment.decoded.extend(job.blocks.into_iter().map(|block| {
            let charge = memory.decoded.charge(block.records.pinned_bytes());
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
    pub(super) fn unshare(&mut self, memory: &Memory) {
        for segment in self.segments.iter_mut().filter(|segment| !segment.unshared) {
            let bytes = match &mut segment.rest {
                Undecoded::Busy => continue,
                Undecoded::Waiting(reader) => {
                    reader.copy_input();
                    reader.remaining_bytes()
                }
                Undecoded::Failed(_) | Undecoded::Finished => 0,
            };
            segment.decoded.iter_mut().for_each(|block| block.unshare(memory));
            segment.charge = Arc::new(memory.raw.charge(bytes));
            segment.unshared = true;
        }
    }
}

/// Decoding that is done without the lock.
#[derive(Debug)]
pub(crate) struct DecodeJob {
    pub(super) partition: TopicPartition,
    pub(super) version: Version,
    segment: u64,
    reader: LogReader,
    blocks: Vec<Arc<Block>>,
    error: Option<BatchError>,
}

impl DecodeJob {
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
