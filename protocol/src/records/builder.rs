//! Writing v2 batches, as a broker stores them.

use bytes::{BufMut, Bytes};

use super::Compression;
use super::batch::{PREFIX_LEN, V2_HEADER_LEN, at, attribute};
use super::codec::Compressor;
use super::cursor::{put_field, put_varint};
use super::record::NO_TIMESTAMP;

/// A record to add to a [`BatchBuilder`]. It starts with a null key and value, and no timestamp.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct NewRecord<'a> {
    offset: Option<i64>,
    timestamp: Option<i64>,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl<'a> NewRecord<'a> {
    /// A record with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the offset, to leave a gap as compaction does. The default is the next one.
    pub fn offset(mut self, offset: i64) -> Self {
        self.offset = Some(offset);
        self
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp(mut self, timestamp: i64) -> Self {
        self.timestamp = Some(timestamp);
        self
    }

    /// Sets the key.
    pub fn key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.key = Some(key.as_ref());
        self
    }

    /// Sets the value.
    pub fn value(mut self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.value = Some(value.as_ref());
        self
    }

    /// Adds a header, whose value may be null.
    pub fn header(mut self, key: &'a (impl AsRef<[u8]> + ?Sized), value: Option<&'a [u8]>) -> Self {
        self.headers.push((key.as_ref(), value));
        self
    }
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Marker {
    /// Its records are hidden from `read_committed` consumers.
    Abort,
    /// Its records stand.
    Commit,
}

/// Why a [`BatchBuilder`] could not build its batch.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// An offset is negative, does not rise, or is too far from the base offset.
    #[error("offset {0} is negative, out of order or 2^31 or more above the batch's base offset")]
    Offset(i64),
    /// The batch is larger than the format allows.
    #[error("the batch is larger than 2 GiB")]
    TooLarge,
    /// The crate was built without the feature for this codec.
    #[error("this build lacks the `{0}` feature")]
    CodecDisabled(Compression),
    /// The codec failed.
    #[error("compression failed: {0}")]
    Compression(String),
}

/// Builds one v2 batch.
///
/// ```
/// use ottla_protocol::records::{BatchBuilder, Batches, NewRecord};
///
/// // What compaction might leave of offsets 10 to 19.
/// let batch = BatchBuilder::new(10)
///     .record(NewRecord::new().offset(12).key("a").value("1"))
///     .record(NewRecord::new().offset(15).key("b"))
///     .last_offset(19)
///     .build()?;
///
/// let header = Batches::new(&batch).next().unwrap()?;
/// assert_eq!((header.record_count(), header.next_offset()), (Some(2), 20));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct BatchBuilder {
    base_offset: i64,
    last_offset: Option<i64>,
    leader_epoch: i32,
    compression: Compression,
    attributes: u8,
    producer: (i64, i16),
    append_time: Option<i64>,
    base_timestamp: i64,
    max_timestamp: i64,
    last_record_offset: Option<i64>,
    count: usize,
    records: Vec<u8>,
    /// The record being written, which has to follow its own length.
    scratch: Vec<u8>,
    bad_offset: Option<i64>,
}

impl BatchBuilder {
    /// Starts an uncompressed batch at `base_offset`. A batch with no records is valid.
    pub fn new(base_offset: i64) -> Self {
        Self {
            base_offset,
            last_offset: None,
            leader_epoch: -1,
            compression: Compression::None,
            attributes: 0,
            producer: (-1, -1),
            append_time: None,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            last_record_offset: None,
            count: 0,
            records: Vec::new(),
            scratch: Vec::new(),
            bad_offset: None,
        }
    }

    /// Starts the control batch that ends a producer's transaction, at `offset`.
    pub fn marker(offset: i64, producer_id: i64, producer_epoch: i16, marker: Marker) -> Self {
        let key = [0, 0, 0, u8::from(marker == Marker::Commit)];
        // A version and the coordinator's epoch.
        let value = [0; 6];
        let mut builder = Self::new(offset).transactional(producer_id, producer_epoch);
        builder.attributes |= attribute::CONTROL;
        builder.record(NewRecord::new().key(&key).value(&value))
    }

    /// Sets the codec. Snappy is framed as the Java producer frames it.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Sets the epoch of the leader that appended the batch.
    pub fn leader_epoch(mut self, epoch: i32) -> Self {
        self.leader_epoch = epoch;
        self
    }

    /// Stamps the batch with the broker's time, which readers give for every record.
    pub fn log_append_time(mut self, timestamp: i64) -> Self {
        self.attributes |= attribute::LOG_APPEND_TIME;
        self.append_time = Some(timestamp);
        self
    }

    /// Makes the batch part of a producer's transaction.
    pub fn transactional(mut self, producer_id: i64, producer_epoch: i16) -> Self {
        self.attributes |= attribute::TRANSACTIONAL;
        self.producer = (producer_id, producer_epoch);
        self
    }

    /// Sets the last offset that the batch covers, as if compaction had removed its last records.
    /// The default is the last record's offset, or the base offset if there is no record.
    pub fn last_offset(mut self, offset: i64) -> Self {
        self.last_offset = Some(offset);
        self
    }

    /// Adds a record, in a chain of calls.
    pub fn record(mut self, record: NewRecord<'_>) -> Self {
        self.push(record);
        self
    }

    /// Adds a record. A bad offset is reported by [`build`](Self::build).
    pub fn push(&mut self, record: NewRecord<'_>) {
        let next = self.last_record_offset.map_or(self.base_offset, |last| last.saturating_add(1));
        let offset = record.offset.unwrap_or(next);
        let Some(offset_delta) = self.delta_of(offset).filter(|_| offset >= next) else {
            self.bad_offset.get_or_insert(offset);
            return;
        };
        let timestamp = record.timestamp.unwrap_or(NO_TIMESTAMP);
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.last_record_offset = Some(offset);
        self.count += 1;

        let body = &mut self.scratch;
        body.clear();
        body.push(0);
        put_varint(body, timestamp.wrapping_sub(self.base_timestamp));
        put_varint(body, offset_delta.into());
        put_field(body, record.key);
        put_field(body, record.value);
        put_varint(body, record.headers.len() as i64);
        for (key, value) in record.headers {
            put_field(body, Some(key));
            put_field(body, value);
        }
        put_field(&mut self.records, Some(body));
    }

    /// Compresses the records and writes the batch.
    ///
    /// # Errors
    ///
    /// If the offsets or the size do not fit the format, or the codec's feature is off.
    pub fn build(&self) -> Result<Bytes, BuildError> {
        if let Some(offset) = self.bad_offset {
            return Err(BuildError::Offset(offset));
        }
        let lowest_last = self.last_record_offset.unwrap_or(self.base_offset);
        let last = self.last_offset.unwrap_or(lowest_last);
        let last_delta =
            self.delta_of(last).filter(|_| last >= lowest_last).ok_or(BuildError::Offset(last))?;
        let count = i32::try_from(self.count).map_err(|_| BuildError::TooLarge)?;
        // As the log cleaner does, since some codecs have no encoding for nothing.
        let compression = if count == 0 { Compression::None } else { self.compression };
        let has_sequence = self.producer.0 >= 0 && self.attributes & attribute::CONTROL == 0;

        let mut batch = Vec::with_capacity(V2_HEADER_LEN);
        batch.put_i64(self.base_offset);
        batch.put_i32(0); // The length, set below.
        batch.put_i32(self.leader_epoch);
        batch.put_u8(2);
        batch.put_u32(0); // The CRC, set below.
        batch.put_u16((self.attributes | compression.id()).into());
        batch.put_i32(last_delta);
        batch.put_i64(self.base_timestamp);
        batch.put_i64(self.append_time.unwrap_or(self.max_timestamp));
        batch.put_i64(self.producer.0);
        batch.put_i16(self.producer.1);
        batch.put_i32(if has_sequence { 0 } else { -1 });
        batch.put_i32(count);
        Compressor::new(compression).compress(&self.records, &mut batch)?;

        let length = i32::try_from(batch.len() - PREFIX_LEN).map_err(|_| BuildError::TooLarge)?;
        (&mut batch[at::LENGTH..]).put_i32(length);
        let crc = crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..]);
        (&mut batch[at::CRC..]).put_u32(crc);
        Ok(batch.into())
    }

    fn delta_of(&self, offset: i64) -> Option<i32> {
        if self.base_offset < 0 || offset < self.base_offset || offset == i64::MAX {
            return None;
        }
        i32::try_from(offset - self.base_offset).ok()
    }
}
