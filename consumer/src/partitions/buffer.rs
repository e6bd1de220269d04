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
    records::{BatchError, BatchErrorKind, Decoder, LogReader},
};

use super::partition::Version;
use crate::{
    api::Block,
    error::{Cause, Error},
};

/// The memory of all prefetched data.
#[derive(Debug, Default)]
pub(super) struct Memory {
    /// Fetch responses, or copies of parts of them.
    pub(super) raw: Meter,
    /// The indexes and decompressed data of blocks.
    pub(super) decoded: Meter,
}

impl Memory {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.raw.bytes() + self.decoded.bytes()
    }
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
    fn unshare(&mut self, memory: &Memory) {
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
    Failed(Box<Error>),
    Finished,
}

/// A partition's part of one response.
#[derive(Debug)]
struct Segment {
    /// Unique within the buffer.
    serial: u64,
    decoded: VecDeque<Decoded>,
    rest: Undecoded,
    /// Its size as it was fetched.
    bytes: usize,
    input: Input,
}

/// What a segment's undecoded bytes and uncompressed blocks point into.
#[derive(Debug)]
enum Input {
    /// The whole response, since any part keeps all of it alive.
    Response {
        _charge: Arc<Charge>,
    },
    Copy {
        _charge: Charge,
    },
    None,
}

impl Segment {
    fn release_unused_input(&mut self) {
        if matches!(self.rest, Undecoded::Failed(_) | Undecoded::Finished)
            && !self.decoded.iter().any(|it| it.block.records.borrows_input())
        {
            self.input = Input::None;
        }
    }
}

/// What comes next in a buffer.
pub(super) enum Front<'a> {
    Empty,
    Block(&'a mut Decoded),
    Undecoded,
    Busy,
    Failed(Box<Error>),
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

    /// The fetched size of the segments that are not read to their ends.
    pub(super) fn bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// Whether the next records are decoded already.
    pub(super) fn has_front_block(&self) -> bool {
        self.segments.front().is_some_and(|segment| !segment.decoded.is_empty())
    }

    pub(super) fn push(&mut self, reader: LogReader, response: Arc<Charge>) {
        let bytes = reader.remaining_bytes();
        self.push_segment(Undecoded::Waiting(reader), bytes, Input::Response { _charge: response });
    }

    /// Adds an error, which is met once the records before it have been handed out.
    pub(super) fn push_failure(&mut self, error: Error) {
        self.push_segment(Undecoded::Failed(Box::new(error)), 0, Input::None);
    }

    fn push_segment(&mut self, rest: Undecoded, bytes: usize, input: Input) {
        self.pushed += 1;
        // Most partitions never have a second, and room for four is much for thousands of them.
        self.segments.reserve_exact(1);
        let (serial, decoded) = (self.pushed, VecDeque::new());
        self.segments.push_back(Segment { serial, decoded, rest, bytes, input });
    }

    /// Copies the front block, so that a record of it that stays unfinished keeps only that alive.
    #[inline]
    pub(super) fn unshare_front(&mut self, memory: &Memory) {
        if let Some(segment) = self.segments.front_mut()
            && let Some(front) = segment.decoded.front_mut()
            && front.block.records.borrows_input()
        {
            front.unshare(memory);
            segment.release_unused_input();
        }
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

    /// Drops the front block. Returns the fetched size of the segments that this ends.
    pub(super) fn pop_block(&mut self) -> usize {
        if let Some(segment) = self.segments.front_mut() {
            segment.decoded.pop_front();
        }
        self.pop_spent_segments()
    }

    fn pop_spent_segments(&mut self) -> usize {
        let spent = |s: &&Segment| s.decoded.is_empty() && matches!(s.rest, Undecoded::Finished);
        let count = self.segments.iter().take_while(spent).count();
        self.segments.drain(..count).map(|segment| segment.bytes).sum()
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

    /// Returns the fetched size of the segments that this ends.
    pub(super) fn check_in(&mut self, job: DecodeJob, memory: &Memory) -> usize {
        let Some(segment) = self.segments.iter_mut().find(|s| s.serial == job.segment) else {
            return 0;
        };
        segment.decoded.extend(job.blocks.into_iter().map(|block| {
            let charge = memory.decoded.charge(block.records.pinned_bytes());
            Decoded { block, next: 0, _charge: charge }
        }));
        segment.rest = match job.error {
            Some(error) => Undecoded::Failed(Box::new(bad_batch(job.partition, error))),
            None if job.reader.is_finished() => Undecoded::Finished,
            None => Undecoded::Waiting(job.reader),
        };
        segment.release_unused_input();
        self.pop_spent_segments()
    }

    /// Copies the data out of the responses that it arrived in, so that those can be freed.
    pub(super) fn unshare(&mut self, memory: &Memory) {
        let is_shared = |it: &&mut Segment| matches!(it.input, Input::Response { .. });
        for segment in self.segments.iter_mut().filter(is_shared) {
            let bytes = match &mut segment.rest {
                Undecoded::Busy => continue,
                Undecoded::Waiting(reader) => {
                    reader.copy_input();
                    reader.remaining_bytes()
                }
                Undecoded::Failed(_) | Undecoded::Finished => 0,
            };
            segment.decoded.iter_mut().for_each(|block| block.unshare(memory));
            segment.input = Input::Copy { _charge: memory.raw.charge(bytes) };
        }
    }
}

fn bad_batch(partition: TopicPartition, error: BatchError) -> Error {
    Error::BadBatch {
        partition,
        offset: error.offset(),
        resume_offset: error.resume_offset(),
        kind: error.kind(),
        cause: match error.kind() {
            BatchErrorKind::TooLarge => {
                Cause::new(format!("{error} (`batch.decompressed.max.bytes`)"))
            }
            _ => Cause::new(error),
        },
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
