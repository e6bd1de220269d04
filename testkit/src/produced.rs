//! A batch as a client sends it, and the checks that a broker makes of its bytes.

use bytes::{Buf, Bytes};
use ottla_protocol::{
    ErrorCode,
    records::{BatchErrorKind, Batches, Compression, Decoder, LogReader, TimestampType},
};

use crate::{
    Record,
    producer_state::{Producer, Sequences},
};

/// Where a v2 batch has its producer's epoch, which the first sequence number follows.
const PRODUCER_EPOCH: usize = 51;
/// The version of Produce that came with zstd.
const ZSTD_VERSION: i16 = 7;

pub(crate) struct Produced {
    pub(crate) bytes: Bytes,
    pub(crate) records: Vec<Record>,
    pub(crate) compression: Compression,
    pub(crate) producer: Option<(Producer, Sequences)>,
    pub(crate) is_transactional: bool,
}

impl Produced {
    pub(crate) fn parse(bytes: &Bytes, version: i16, max_bytes: usize) -> Result<Self, ErrorCode> {
        let batches: Result<Vec<_>, _> = Batches::new(bytes).collect();
        let header = match batches.map_err(|_| ErrorCode::CORRUPT_MESSAGE)?[..] {
            [only] if only.magic() == 2 && only.base_offset() == 0 && !only.is_control() => only,
            _ => return Err(ErrorCode::INVALID_RECORD),
        };
        let compression = header.compression().ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
        if compression == Compression::Zstd && version < ZSTD_VERSION {
            return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
        } else if header.size() > max_bytes {
            return Err(ErrorCode::MESSAGE_TOO_LARGE);
        }
        let bytes = bytes.slice(..header.size());
        let records = decode(bytes.clone())?;
        let mut rest = &bytes[PRODUCER_EPOCH..];
        let (epoch, first) = (rest.get_i16(), rest.get_i32());
        let count = i32::try_from(records.len()).unwrap_or(0);
        let is_dense = count > 0 && i64::from(count) == header.next_offset();
        if !is_dense || header.producer_id().is_some() && first < 0 {
            return Err(ErrorCode::INVALID_RECORD);
        } else if header.timestamp_type() == TimestampType::LogAppendTime {
            return Err(ErrorCode::INVALID_TIMESTAMP);
        }
        let producer =
            header.producer_id().map(|id| (Producer { id, epoch }, Sequences::new(first, count)));
        let is_transactional = header.is_transactional();
        Ok(Self { bytes, records, compression, producer, is_transactional })
    }
}

fn decode(batch: Bytes) -> Result<Vec<Record>, ErrorCode> {
    let (mut reader, mut decoder) = (LogReader::new(batch, 0), Decoder::new());
    let mut records = Vec::new();
    while let Some(block) = reader.next_block(&mut decoder) {
        let block = block.map_err(|error| match error.kind() {
            BatchErrorKind::Checksum => ErrorCode::CORRUPT_MESSAGE,
            BatchErrorKind::CodecDisabled => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            _ => ErrorCode::INVALID_RECORD,
        })?;
        records.extend(block.iter().map(Record::decoded));
    }
    Ok(records)
}
