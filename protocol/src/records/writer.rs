//! Collecting a producer's records, each copied once, in the form that the wire has them.

use std::fmt;

use bytes::Bytes;

use super::batch::V2_HEADER_LEN;
use super::cursor::{Cursor, field_len, put_field, put_varint, varint_len};

/// The key, value and headers of a record to write.
#[derive(Clone)]
pub struct RecordFields<'a, H> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: H,
    len: usize,
}

impl<'a, H> RecordFields<'a, H>
where
    H: ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
{
    /// `None` is null. Each header is a name and a value.
    #[inline]
    pub fn new(key: Option<&'a [u8]>, value: Option<&'a [u8]>, headers: H) -> Self {
        let header_len = |(name, value)| field_len(Some(name)) + field_len(value);
        let len = field_len(key)
            + field_len(value)
            + varint_len(headers.len() as i64)
            + headers.clone().map(header_len).sum::<usize>();
        Self { key, value, headers, len }
    }

    /// The most bytes that the record can take in any batch.
    #[inline]
    pub fn max_size(&self) -> usize {
        /// The length, the attributes, and the deltas of the timestamp and the offset.
        const PREFIX: usize = 5 + 1 + 10 + 5;
        PREFIX + self.len
    }
}

/// Shows the size, and not the contents.
impl<H> fmt::Debug for RecordFields<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordFields").field("len", &self.len).finish_non_exhaustive()
    }
}

/// What a batch's header says of its records.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Summary {
    pub(super) count: u32,
    pub(super) base_timestamp: i64,
    pub(super) max_timestamp: i64,
}

/// A batch that a producer is filling.
///
/// It allocates nothing while its buffer has [room](Self::room) for the next record.
pub struct BatchWriter {
    /// Room for the header, and then the records.
    records: Vec<u8>,
    summary: Summary,
}

impl Default for BatchWriter {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl BatchWriter {
    /// The size of a batch without records.
    pub const HEADER_SIZE: usize = V2_HEADER_LEN;

    /// Starts a batch in `buffer`, whose contents are discarded.
    pub fn new(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.resize(V2_HEADER_LEN, 0);
        Self { records: buffer, summary: Summary::default() }
    }

    /// Adds a record. The timestamp is in milliseconds since the Unix epoch.
    #[inline]
    pub fn push<'a, H>(&mut self, timestamp: i64, fields: RecordFields<'a, H>)
    where
        H: ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    {
        self.start_record(timestamp, fields.len);
        let out = &mut self.records;
        put_field(out, fields.key);
        put_field(out, fields.value);
        put_varint(out, fields.headers.len() as i64);
        for (name, value) in fields.headers {
            put_field(out, Some(name));
            put_field(out, value);
        }
    }

    /// Writes all that comes before a record's key.
    #[inline]
    fn start_record(&mut self, timestamp: i64, fields_len: usize) {
        let summary = &mut self.summary;
        if summary.count == 0 {
            (summary.base_timestamp, summary.max_timestamp) = (timestamp, timestamp);
        }
        let time_delta = timestamp.wrapping_sub(summary.base_timestamp);
        let offset_delta = i64::from(summary.count);
        summary.max_timestamp = summary.max_timestamp.max(timestamp);
        summary.count += 1;

        let len = 1 + varint_len(time_delta) + varint_len(offset_delta) + fields_len;
        put_varint(&mut self.records, len as i64);
        self.records.push(0);
        put_varint(&mut self.records, time_delta);
        put_varint(&mut self.records, offset_delta);
    }

    /// How many records it has.
    #[inline]
    pub fn count(&self) -> u32 {
        self.summary.count
    }

    /// Its size before compression, with the header.
    #[inline]
    pub fn size(&self) -> usize {
        self.records.len()
    }

    /// The bytes that are left in its buffer.
    #[inline]
    pub fn room(&self) -> usize {
        self.records.capacity() - self.records.len()
    }

    /// Moves the records to `buffer`, and returns the one that held them.
    pub fn move_to(&mut self, mut buffer: Vec<u8>) -> Vec<u8> {
        buffer.clear();
        buffer.extend_from_slice(&self.records);
        std::mem::replace(&mut self.records, buffer)
    }

    /// Ends the batch, without copying it.
    pub fn finish(self) -> UnsentBatch {
        UnsentBatch { records: self.records.into(), summary: self.summary }
    }
}

impl fmt::Debug for BatchWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchWriter")
            .field("count", &self.count())
            .field("size", &self.size())
            .finish()
    }
}

/// The records of a batch, not yet compressed or numbered.
pub struct UnsentBatch {
    /// Room for the header, and then the records.
    pub(super) records: Bytes,
    pub(super) summary: Summary,
}

impl UnsentBatch {
    /// How many records it has.
    pub fn count(&self) -> u32 {
        self.summary.count
    }

    /// Its size before compression, with the header.
    pub fn size(&self) -> usize {
        self.records.len()
    }

    /// Copies the records into several batches. A new one begins with each record, after the
    /// first, for whose index `starts_batch` is true.
    pub fn split(&self, mut starts_batch: impl FnMut(u32) -> bool) -> Vec<Self> {
        let (mut parts, mut part) = (Vec::new(), BatchWriter::default());
        let finish = |mut part: BatchWriter| {
            part.records.shrink_to_fit();
            part.finish()
        };
        for (index, (timestamp, fields)) in (0..).zip(self.iter()) {
            if index > 0 && starts_batch(index) {
                parts.push(finish(std::mem::take(&mut part)));
            }
            part.start_record(timestamp, fields.len());
            part.records.extend_from_slice(fields);
        }
        parts.push(finish(part));
        parts
    }

    /// The buffer, for use in another batch, unless something else still refers to it.
    pub fn into_buffer(self) -> Option<Vec<u8>> {
        self.records.try_into_mut().ok().map(Vec::from)
    }

    /// Each record's timestamp, and its bytes from the key on.
    fn iter(&self) -> impl Iterator<Item = (i64, &[u8])> {
        let mut cursor = Cursor { data: &self.records, position: V2_HEADER_LEN };
        std::iter::from_fn(move || {
            let mut record = Cursor { data: cursor.field()?.of(cursor.data)?, position: 1 };
            let timestamp = self.summary.base_timestamp.wrapping_add(record.signed()?);
            record.signed()?;
            Some((timestamp, record.data.get(record.position..)?))
        })
    }
}

impl fmt::Debug for UnsentBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnsentBatch")
            .field("count", &self.count())
            .field("size", &self.size())
            .finish()
    }
}
