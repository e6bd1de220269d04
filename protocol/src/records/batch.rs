//! Batch boundaries and headers, in all three formats.

use std::fmt;
use std::iter::FusedIterator;

use super::error::Cause;
use super::{BatchError, Compression, TimestampType};

/// The offset and length that precede every batch, and that its length does not count.
pub(super) const PREFIX_LEN: usize = 12;
pub(super) const V2_HEADER_LEN: usize = 61;

/// Byte positions. The first two hold for every format.
pub(super) mod at {
    pub(in crate::records) const LENGTH: usize = 8;
    pub(super) const MAGIC: usize = 16;

    pub(super) const LEADER_EPOCH: usize = 12;
    pub(in crate::records) const CRC: usize = 17;
    pub(in crate::records) const ATTRIBUTES: usize = 21;
    pub(super) const LAST_OFFSET_DELTA: usize = 23;
    pub(super) const BASE_TIMESTAMP: usize = 27;
    pub(super) const MAX_TIMESTAMP: usize = 35;
    pub(super) const PRODUCER_ID: usize = 43;
    pub(super) const RECORD_COUNT: usize = 57;

    pub(super) const LEGACY_CRC: usize = 12;
    pub(super) const LEGACY_ATTRIBUTES: usize = 17;
    pub(super) const LEGACY_TIMESTAMP: usize = 18;
}

/// Attribute bits, all of which lie in the low byte.
pub(super) mod attribute {
    pub(super) const CODEC: u8 = 0x07;
    pub(in crate::records) const LOG_APPEND_TIME: u8 = 0x08;
    pub(in crate::records) const TRANSACTIONAL: u8 = 0x10;
    pub(in crate::records) const CONTROL: u8 = 0x20;
}

/// The complete batches in a run of log bytes, without decoding their records.
///
/// A batch that is cut off at the end is left out, as brokers send those routinely. A malformed
/// header is the last item. CRCs are not checked.
#[derive(Clone)]
pub struct Batches<'a> {
    rest: &'a [u8],
    next_offset: i64,
}

impl<'a> Batches<'a> {
    /// Starts at the first byte of a batch.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, next_offset: 0 }
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<BatchHeader<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let rest = std::mem::take(&mut self.rest);
        Some(match BatchHeader::parse(rest).transpose()? {
            Ok(batch) => {
                self.rest = &rest[batch.size()..];
                self.next_offset = batch.next_offset();
                Ok(batch)
            }
            Err(cause) => Err(locate_fault(rest, self.next_offset, cause)),
        })
    }
}

impl FusedIterator for Batches<'_> {}

impl fmt::Debug for Batches<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("remaining_bytes", &self.rest.len()).finish()
    }
}

/// The header of one complete batch, or of one top-level message in the v0 and v1 formats.
#[derive(Clone, Copy)]
pub struct BatchHeader<'a> {
    /// The whole batch, which `parse` has found long enough for every field of its format.
    bytes: &'a [u8],
    last_offset: i64,
    magic: u8,
    attributes: u8,
}

impl<'a> BatchHeader<'a> {
    /// Reads the batch at the start of `bytes`, or gives `None` if it is cut off.
    #[inline(always)]
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Option<Self>, Cause> {
        let Some(length) = field(bytes, at::LENGTH).map(i32::from_be_bytes) else {
            return Ok(None);
        };
        let magic = bytes.get(at::MAGIC).copied();
        let shortest = match magic {
            None | Some(0) => 14,
            Some(1) => 22,
            Some(2) => (V2_HEADER_LEN - PREFIX_LEN) as i32,
            Some(unknown) => return Err(Cause::Magic(unknown)),
        };
        if length < shortest {
            return Err(Cause::Length(length));
        }
        let (Some(magic), Some(bytes)) = (magic, bytes.get(..PREFIX_LEN + length as usize)) else {
            return Ok(None);
        };

        let mut batch = Self { bytes, last_offset: 0, magic, attributes: 0 };
        let (attributes, delta) = match magic {
            2 => (bytes[at::ATTRIBUTES + 1], batch.i32_at(at::LAST_OFFSET_DELTA)),
            _ => (bytes[at::LEGACY_ATTRIBUTES], 0),
        };
        let base = batch.base_offset();
        batch.attributes = attributes;
        batch.last_offset = base.saturating_add(delta.into());
        if base < 0 || delta < 0 || batch.last_offset == i64::MAX {
            return Err(Cause::Malformed("its range of offsets is impossible"));
        }
        Ok(Some(batch))
    }

    /// The whole batch, header included.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The length of the whole batch in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The format version: 0, 1 or 2.
    #[inline]
    pub fn magic(&self) -> u8 {
        self.magic
    }

    /// The first offset that the batch covers. Compaction may have removed that record.
    ///
    /// A compressed v0 or v1 message states only its last offset, which is then given here too.
    #[inline]
    pub fn base_offset(&self) -> i64 {
        self.i64_at(0)
    }

    /// The last offset that the batch covers. Compaction may have removed that record.
    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.last_offset
    }

    /// The position of a consumer that has finished this batch.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.last_offset + 1
    }

    /// The epoch of the leader that appended the batch.
    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        self.is_v2().then(|| self.i32_at(at::LEADER_EPOCH)).filter(|epoch| *epoch >= 0)
    }

    /// The codec, or `None` if Kafka defines no such codec for this format.
    #[inline]
    pub fn compression(&self) -> Option<Compression> {
        Compression::from_id(self.attributes & attribute::CODEC)
            .filter(|codec| self.is_v2() || *codec != Compression::Zstd)
    }

    /// The number of records that a v2 header declares.
    #[inline]
    pub fn record_count(&self) -> Option<i32> {
        self.is_v2().then(|| self.i32_at(at::RECORD_COUNT))
    }

    /// The highest timestamp in the batch, in milliseconds since the Unix epoch.
    #[inline]
    pub fn max_timestamp(&self) -> Option<i64> {
        match self.magic {
            0 => None,
            1 => Some(self.i64_at(at::LEGACY_TIMESTAMP)),
            _ => Some(self.i64_at(at::MAX_TIMESTAMP)),
        }
        .filter(|timestamp| *timestamp != super::record::NO_TIMESTAMP)
    }

    /// Who set the timestamps.
    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        if self.magic == 0 {
            TimestampType::NoTimestamp
        } else if self.attributes & attribute::LOG_APPEND_TIME == 0 {
            TimestampType::CreateTime
        } else {
            TimestampType::LogAppendTime
        }
    }

    /// The id of the idempotent or transactional producer that wrote the batch.
    #[inline]
    pub fn producer_id(&self) -> Option<i64> {
        self.is_v2().then(|| self.i64_at(at::PRODUCER_ID)).filter(|id| *id >= 0)
    }

    /// Whether the batch is part of a transaction.
    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.is_v2() && self.attributes & attribute::TRANSACTIONAL != 0
    }

    /// Whether the batch holds a marker for the consumer instead of records for the application.
    #[inline]
    pub fn is_control(&self) -> bool {
        self.is_v2() && self.attributes & attribute::CONTROL != 0
    }

    #[inline]
    pub(super) fn is_v2(&self) -> bool {
        self.magic == 2
    }

    #[inline]
    pub(super) fn codec(&self) -> Result<Compression, Cause> {
        match self.compression() {
            Some(codec) => Ok(codec),
            None => Err(Cause::UnknownCodec(self.attributes & attribute::CODEC)),
        }
    }

    /// What a v2 record's timestamp delta is added to.
    #[inline]
    pub(super) fn base_timestamp(&self) -> i64 {
        self.i64_at(at::BASE_TIMESTAMP)
    }

    /// Where the records begin in v2, and the key's length in v0 and v1.
    #[inline]
    pub(super) fn header_len(&self) -> usize {
        match self.magic {
            0 => at::LEGACY_TIMESTAMP,
            1 => at::LEGACY_TIMESTAMP + 8,
            _ => V2_HEADER_LEN,
        }
    }

    #[inline]
    pub(super) fn check_crc(&self) -> Result<(), Cause> {
        let (stored, computed) = if self.is_v2() {
            (self.i32_at(at::CRC), crc_fast::crc32_iscsi(&self.bytes[at::ATTRIBUTES..]))
        } else {
            (self.i32_at(at::LEGACY_CRC), crc_fast::crc32_iso_hdlc(&self.bytes[at::MAGIC..]))
        };
        let stored = stored.cast_unsigned();
        if stored == computed { Ok(()) } else { Err(Cause::Checksum { stored, computed }) }
    }

    /// The lowest offset that the batch can hold, where the header tells.
    fn first_offset(&self) -> Option<i64> {
        (self.is_v2() || self.compression() == Some(Compression::None)).then(|| self.base_offset())
    }

    #[inline]
    fn i32_at(&self, position: usize) -> i32 {
        field(self.bytes, position).map_or(-1, i32::from_be_bytes)
    }

    #[inline]
    fn i64_at(&self, position: usize) -> i64 {
        field(self.bytes, position).map_or(-1, i64::from_be_bytes)
    }
}

impl fmt::Debug for BatchHeader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHeader")
            .field("magic", &self.magic)
            .field("offsets", &(self.base_offset()..=self.last_offset))
            .field("size", &self.size())
            .field("compression", &self.compression())
            .finish_non_exhaustive()
    }
}

#[inline]
fn field<const N: usize>(bytes: &[u8], position: usize) -> Option<[u8; N]> {
    bytes.get(position..)?.first_chunk().copied()
}

/// The first offset of the batch after the one that starts `bytes`, whose header may be damaged.
///
/// No CRC covers a length, so what it points at counts only if that passes its own CRC.
#[cold]
pub(super) fn successor_offset(bytes: &[u8]) -> Option<i64> {
    let length = usize::try_from(i32::from_be_bytes(field(bytes, at::LENGTH)?)).ok()?;
    let next = BatchHeader::parse(bytes.get(PREFIX_LEN + length..)?).ok()??;
    next.check_crc().ok()?;
    next.first_offset()
}

/// Describes the bad batch that starts `bytes`, for a reader that has reached `position`.
#[cold]
pub(super) fn locate_fault(bytes: &[u8], position: i64, cause: Cause) -> BatchError {
    let batch = BatchHeader::parse(bytes).ok().flatten();
    let successor = successor_offset(bytes);
    let offset = batch
        .and_then(|batch| batch.first_offset())
        .filter(|first| successor.is_none_or(|next| *first < next))
        .map_or(position, |first| first.max(position));

    // After a CRC failure the last offset delta is believed only if the record count bears it
    // out. A v0 or v1 offset lies outside the CRC, so a failure says nothing against it.
    let own_end = batch.filter(|batch| {
        let span = batch.next_offset() - batch.base_offset();
        batch.record_count().is_none_or(|count| i64::from(count) == span)
            || batch.check_crc().is_ok()
    });
    let resume = successor.or(own_end.map(|batch| batch.next_offset()));
    BatchError::new(offset, resume.filter(|resume| *resume > offset), cause)
}
