//! Turning a producer's records into the batch that a Produce request carries.

use std::fmt;

use bytes::{BufMut, Bytes, BytesMut};

use super::batch::{PREFIX_LEN, V2_HEADER_LEN, at, attribute};
use super::codec::Compressor;
use super::writer::Summary;
use super::{BuildError, Compression, UnsentBatch};

/// What a broker tells a repeated batch by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// The id from InitProducerId.
    pub producer_id: i64,
    /// The producer's epoch.
    pub producer_epoch: i16,
    /// The number of the batch's first record, among those of this epoch in its partition.
    pub base_sequence: i32,
    /// Whether the batch is part of a transaction.
    pub transactional: bool,
}

/// Compresses, numbers and checksums a producer's batches.
///
/// ```
/// use ottla_protocol::records::{BatchEncoder, BatchWriter, Batches, Compression, RecordFields};
///
/// let mut writer = BatchWriter::default();
/// writer.push(1_700_000_000_000, RecordFields::new(None, Some(b"paid"), std::iter::empty()));
/// let batch = BatchEncoder::new(Compression::None).encode(&mut writer.finish(), None)?;
///
/// assert_eq!(Batches::new(&batch).next().unwrap()?.record_count(), Some(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct BatchEncoder {
    compressor: Compressor,
}

impl BatchEncoder {
    /// An encoder for this codec, at its default level.
    pub fn new(compression: Compression) -> Self {
        Self { compressor: Compressor::new(compression) }
    }

    /// Sets the level of gzip or zstd. The other codecs have only one.
    #[must_use]
    pub fn level(mut self, level: i32) -> Self {
        self.compressor.level = Some(level);
        self
    }

    /// The batch as a request carries it. A producer that is not idempotent has no `sequence`.
    ///
    /// Without compression the result shares the batch's buffer. That is copied only if the result
    /// of an earlier call is still alive.
    ///
    /// # Errors
    ///
    /// If the batch is too large for the format, or the codec's feature is off.
    pub fn encode(
        &mut self,
        batch: &mut UnsentBatch,
        sequence: Option<Sequence>,
    ) -> Result<Bytes, BuildError> {
        let codec = self.compressor.codec;
        if codec == Compression::None {
            let mut bytes = BytesMut::from(std::mem::take(&mut batch.records));
            let outcome = write_header(&mut bytes, codec, batch.summary, sequence);
            batch.records = bytes.freeze();
            return outcome.map(|()| batch.records.clone());
        }
        let mut bytes = Vec::with_capacity(V2_HEADER_LEN + batch.size() / 2);
        bytes.resize(V2_HEADER_LEN, 0);
        self.compressor.compress(&batch.records[V2_HEADER_LEN..], &mut bytes)?;
        write_header(&mut bytes, codec, batch.summary, sequence)?;
        Ok(bytes.into())
    }
}

fn write_header(
    batch: &mut [u8],
    codec: Compression,
    summary: Summary,
    sequence: Option<Sequence>,
) -> Result<(), BuildError> {
    let fit = |number: usize| i32::try_from(number).map_err(|_| BuildError::TooLarge);
    let (length, count) = (fit(batch.len() - PREFIX_LEN)?, fit(summary.count as usize)?);
    let transactional = sequence.is_some_and(|sequence| sequence.transactional);
    let attributes = codec.id() | if transactional { attribute::TRANSACTIONAL } else { 0 };

    let mut header = &mut batch[..V2_HEADER_LEN];
    header.put_i64(0); // The base offset, which the broker assigns.
    header.put_i32(length);
    header.put_i32(-1); // The leader's epoch, likewise.
    header.put_u8(2);
    header.put_u32(0); // The CRC, set below.
    header.put_u16(attributes.into());
    header.put_i32(count - 1);
    header.put_i64(summary.base_timestamp);
    header.put_i64(summary.max_timestamp);
    header.put_i64(sequence.map_or(-1, |sequence| sequence.producer_id));
    header.put_i16(sequence.map_or(-1, |sequence| sequence.producer_epoch));
    header.put_i32(sequence.map_or(-1, |sequence| sequence.base_sequence));
    header.put_i32(count);

    let crc = crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..]);
    (&mut batch[at::CRC..]).put_u32(crc);
    Ok(())
}

impl fmt::Debug for BatchEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchEncoder")
            .field("compression", &self.compressor.codec)
            .field("level", &self.compressor.level)
            .finish()
    }
}
