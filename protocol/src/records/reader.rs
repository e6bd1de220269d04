use std::fmt;
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::aborted::AbortedTransactions;
use super::batch::{locate_fault, successor_offset};
use super::block::Format;
use super::error::Cause;
use super::index::Index;
use super::{BatchError, BatchHeader, Compression, Decoder, RecordBlock, legacy, v2};

/// Batches share a block up to these sizes, which spreads a block's allocations over enough
/// records to make them negligible.
const BLOCK_RECORDS: usize = 500;
pub(super) const BLOCK_BYTES: usize = 64 << 10;

/// Reads the records field of one partition in one Fetch response, a block at a time.
pub struct LogReader {
    /// Unread complete batches, and then whatever follows a malformed header.
    rest: Bytes,
    position: i64,
    end_offset: Option<i64>,
    aborted: AbortedTransactions,
    /// A fault that is held back until the records before it have been returned.
    error: Option<Box<BatchError>>,
}

impl LogReader {
    /// Prepares to read the records at or above `position`, the offset that was fetched.
    ///
    /// This walks the batch headers and decodes nothing. A batch that is cut off at the end is
    /// dropped, as brokers send those routinely.
    pub fn new(mut bytes: Bytes, position: i64) -> Self {
        let mut end_offset = None;
        let mut complete = 0;
        loop {
            match BatchHeader::parse(&bytes[complete..]) {
                Ok(Some(batch)) => {
                    complete += batch.size();
                    end_offset = Some(batch.next_offset().max(end_offset.unwrap_or(position)));
                }
                Ok(None) => break bytes.truncate(complete),
                Err(_) => break,
            }
        }
        let rest = if bytes.is_empty() { Bytes::new() } else { bytes };
        Self { rest, position, end_offset, aborted: AbortedTransactions::default(), error: None }
    }

    /// Hides the records of aborted transactions, as `read_committed` requires.
    ///
    /// Takes the response's list, as pairs of producer id and first offset, in any order.
    #[must_use]
    pub fn hide_aborted(mut self, transactions: impl IntoIterator<Item = (i64, i64)>) -> Self {
        self.aborted.add(transactions);
        self
    }

    /// The position after the last complete batch: where the next fetch starts.
    ///
    /// It comes from headers whose CRCs are not checked yet, so it holds only if no block fails.
    /// `None` means that there is no complete batch. If [`is_finished`](Self::is_finished) is then
    /// true, the input was empty or a cut-off fragment; otherwise its first header is malformed,
    /// and [`next_block`](Self::next_block) says how.
    #[inline]
    pub fn end_offset(&self) -> Option<i64> {
        self.end_offset
    }

    /// Whether [`next_block`](Self::next_block) has nothing more to return. A finished reader no
    /// longer keeps its input alive.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.rest.is_empty() && self.error.is_none()
    }

    /// The bytes of input that are yet to be decoded.
    #[inline]
    pub fn remaining_bytes(&self) -> usize {
        self.rest.len()
    }

    /// Checks, decompresses and indexes the next batch, or several if they are small.
    ///
    /// # Errors
    ///
    /// A bad batch gives an error once all records before it have been returned, and none of its
    /// own. That finishes the reader.
    pub fn next_block(&mut self, decoder: &mut Decoder) -> Option<Result<RecordBlock, BatchError>> {
        if self.rest.is_empty() {
            return self.error.take().map(|error| Err(*error));
        }
        // Only a panic in a pool can have left anything behind.
        decoder.output.truncate(0);
        let mut draft = Draft::new(self.position);
        let mut read = 0;
        while read < self.rest.len() {
            let rest = &self.rest[read..];
            let outcome = match BatchHeader::parse(rest) {
                Ok(Some(batch)) if read > 0 && !draft.admits(&batch, read, decoder) => break,
                Ok(Some(batch)) => {
                    match draft.add(&batch, &self.rest, read, &mut self.aborted, decoder) {
                        // A broker serves a batch whose last offset is damaged even to a consumer
                        // that has sought past it. Its successor shows that nothing is missed.
                        Err(_) if successor_offset(rest).is_some_and(|o| o <= draft.position) => {
                            Ok(batch.size())
                        }
                        added => added.map(|()| batch.size()),
                    }
                }
                Ok(None) => Ok(rest.len()),
                Err(cause) => Err(cause),
            };
            match outcome {
                Ok(size) => read += size,
                Err(cause) => {
                    self.error = Some(Box::new(locate_fault(rest, draft.position, cause)));
                    break;
                }
            }
        }

        let block = draft.finish(&self.rest, decoder);
        self.position = block.next_offset;
        if self.error.is_some() || read == self.rest.len() {
            self.rest = Bytes::new();
        } else {
            self.rest.advance(read);
        }
        if read == 0 { self.error.take().map(|error| Err(*error)) } else { Some(Ok(block)) }
    }
}

impl fmt::Debug for LogReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogReader")
            .field("position", &self.position)
            .field("end_offset", &self.end_offset)
            .field("remaining_bytes", &self.rest.len())
            .finish_non_exhaustive()
    }
}

/// A block in the making.
struct Draft {
    index: Index,
    format: Format,
    /// Unset until a batch has moved the position.
    leader_epoch: Option<Option<i32>>,
    position: i64,
    /// The part of the input that holds the records, or `None` if the decoder's output does.
    borrowed: Option<Range<usize>>,
}

impl Draft {
    fn new(position: i64) -> Self {
        let index = Index::default();
        Self { index, format: Format::EMPTY, leader_epoch: None, position, borrowed: None }
    }

    /// Whether `batch` may join a block that has taken `read` bytes of input.
    #[inline]
    fn admits(&self, batch: &BatchHeader<'_>, read: usize, decoder: &Decoder) -> bool {
        if self.leader_epoch.is_some_and(|epoch| epoch != batch.leader_epoch()) {
            return false;
        }
        let used = read.max(decoder.output.len());
        if self.index.slots.is_empty() || batch.is_control() {
            return used < BLOCK_BYTES;
        }
        let size = match batch.compression() {
            Some(Compression::None) => batch.size(),
            _ if self.borrowed.is_some() => return false,
            _ => decoder.expected_size(batch.size() - batch.header_len()),
        };
        let count = batch.record_count().map_or(1, |count| count.max(0) as usize);
        used + size <= BLOCK_BYTES
            && self.index.slots.len() + count <= BLOCK_RECORDS
            && self.format == Format::of(batch)
            && self.index.delta_of(batch.last_offset()).is_some()
    }

    /// Adds the batch that lies at `start` in `input`. On failure the block is as it was.
    #[inline]
    fn add(
        &mut self,
        batch: &BatchHeader<'_>,
        input: &[u8],
        start: usize,
        aborted: &mut AbortedTransactions,
        decoder: &mut Decoder,
    ) -> Result<(), Cause> {
        // Hidden batches are checked too, because damage may be what hides them.
        if decoder.check_crcs {
            batch.check_crc()?;
        }
        let (slots, output) = (self.index.slots.len(), decoder.output.len());
        let outcome = match self.is_visible(batch, aborted, decoder) {
            Ok(true) => self.index_batch(batch, input, start, decoder),
            hidden => hidden.map(drop),
        };
        if outcome.is_err() {
            self.index.slots.truncate(slots);
        }
        if self.index.slots.len() == slots {
            decoder.output.truncate(output);
        }
        outcome?;

        if batch.next_offset() > self.position {
            // The records of a v1 wrapper at offset 0 reach past what its header says.
            let indexed = self.index.slots.last().map_or(0, |slot| self.index.offset_of(slot) + 1);
            self.position = batch.next_offset().max(indexed);
            self.leader_epoch = Some(batch.leader_epoch());
        }
        Ok(())
    }

    /// Whether the batch has records for the application. Notes the end of an aborted transaction.
    #[inline]
    fn is_visible(
        &self,
        batch: &BatchHeader<'_>,
        aborted: &mut AbortedTransactions,
        decoder: &mut Decoder,
    ) -> Result<bool, Cause> {
        if batch.record_count() == Some(0) {
            return Ok(false);
        }
        if (batch.is_transactional() || batch.is_control())
            && let Some(producer_id) = batch.producer_id()
            && aborted.is_open(producer_id, batch.last_offset())
        {
            if batch.is_control() && holds_abort_marker(batch, decoder)? {
                aborted.close(producer_id);
            }
            return Ok(false);
        }
        Ok(!batch.is_control() && batch.last_offset() >= self.position)
    }

    #[inline]
    fn index_batch(
        &mut self,
        batch: &BatchHeader<'_>,
        input: &[u8],
        start: usize,
        decoder: &mut Decoder,
    ) -> Result<(), Cause> {
        let codec = batch.codec()?;
        if self.index.slots.is_empty() {
            self.format = Format::of(batch);
            self.borrowed = (codec == Compression::None).then_some(start..start);
        }
        let (position, limit, index) = (self.position, decoder.limit, &mut self.index);

        // `data` is the block's data so far, and ends with this batch's part, which is at `from`.
        let mut from = decoder.output.len();
        let data = if codec != Compression::None {
            let payload = match batch.is_v2() {
                true => &batch.as_bytes()[batch.header_len()..],
                false => legacy::payload(batch)?,
            };
            decoder.decompress(batch, payload)?;
            decoder.output.filled()
        } else if let Some(borrowed) = &mut self.borrowed {
            borrowed.end = start + batch.size();
            from = start - borrowed.start;
            &input[borrowed.clone()]
        } else {
            // Producers leave a batch uncompressed when that is smaller, so the two kinds mix.
            decoder.output.append(batch.as_bytes());
            decoder.output.filled()
        };

        match (batch.is_v2(), codec) {
            (true, _) => {
                let header = if codec == Compression::None { batch.header_len() } else { 0 };
                v2::index_records(batch, data, from + header, position, limit, index)
            }
            (false, Compression::None) => legacy::index_message(batch, from, index),
            (false, _) => legacy::index_wrapped(batch, data, from, position, limit, index),
        }
    }

    fn finish(mut self, input: &Bytes, decoder: &mut Decoder) -> RecordBlock {
        if self.index.slots.is_empty() {
            self.index = Index::default();
            self.borrowed = None;
        }
        let (owned, size) = decoder.output.finish();
        let (data, buffer_size) = match self.borrowed {
            Some(range) => (input.slice(range), None),
            None => (owned, Some(size)),
        };
        RecordBlock {
            data,
            index: self.index,
            format: self.format,
            leader_epoch: self.leader_epoch.flatten(),
            next_offset: self.position,
            buffer_size,
        }
    }
}

fn holds_abort_marker(batch: &BatchHeader<'_>, decoder: &mut Decoder) -> Result<bool, Cause> {
    let records = &batch.as_bytes()[batch.header_len()..];
    match batch.codec()? {
        Compression::None => v2::is_abort_marker(records),
        _ => {
            let start = decoder.output.len();
            decoder.decompress(batch, records)?;
            v2::is_abort_marker(&decoder.output.filled()[start..])
        }
    }
}
