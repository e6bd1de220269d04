//! Which batches share a block, and which of their records it shows.

use std::ops::Range;

use bytes::Bytes;

use super::aborted::AbortedTransactions;
use super::block::Format;
use super::error::Cause;
use super::index::Index;
use super::{BatchHeader, Compression, Decoder, RecordBlock, legacy, v2};

/// Batches share a block up to these sizes, which spreads a block's allocations over enough
/// records to make them negligible.
const BLOCK_RECORDS: usize = 500;
pub(super) const BLOCK_BYTES: usize = 64 << 10;

/// A block in the making.
pub(super) struct Draft {
    index: Index,
    format: Format,
    /// Unset until a batch has moved the position.
    leader_epoch: Option<Option<i32>>,
    pub(super) position: i64,
    /// The part of the input that holds the records, or `None` if the decoder's output does.
    borrowed: Option<Range<usize>>,
}

impl Draft {
    pub(super) fn new(position: i64) -> Self {
        let index = Index::default();
        Self { index, format: Format::EMPTY, leader_epoch: None, position, borrowed: None }
    }

    /// Whether `batch` may join a block that has taken `read` bytes of input.
    #[inline]
    pub(super) fn admits(&self, batch: &BatchHeader<'_>, read: usize, decoder: &Decoder) -> bool {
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
    pub(super) fn add(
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

    pub(super) fn finish(mut self, input: &Bytes, decoder: &mut Decoder) -> RecordBlock {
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
