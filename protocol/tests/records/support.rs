use bytes::Bytes;
use ottla_protocol::records::{
    BatchBuilder, BatchError, Compression, Decoder, LogReader, NewRecord, RecordBlock, RecordView,
};

pub(crate) const HEADER_LEN: usize = 61;

/// The codecs of this build.
pub(crate) const CODECS: &[Compression] = &[
    Compression::None,
    #[cfg(feature = "gzip")]
    Compression::Gzip,
    #[cfg(feature = "snappy")]
    Compression::Snappy,
    #[cfg(feature = "lz4")]
    Compression::Lz4,
    #[cfg(feature = "zstd")]
    Compression::Zstd,
];

/// A batch whose records have their own offsets as values.
pub(crate) fn batch(offsets: std::ops::Range<i64>) -> BatchBuilder {
    offsets.clone().fold(BatchBuilder::new(offsets.start), |batch, offset| {
        batch.record(NewRecord::new().value(&offset.to_string()))
    })
}

pub(crate) fn log(batches: impl IntoIterator<Item = BatchBuilder>) -> Vec<u8> {
    batches.into_iter().flat_map(|batch| batch.build().unwrap()).collect()
}

/// Makes the length and CRC of an edited v2 batch right again.
pub(crate) fn reseal(mut batch: Vec<u8>) -> Vec<u8> {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch
}

/// The header of `batch` over another payload.
pub(crate) fn with_payload(batch: BatchBuilder, payload: &[u8]) -> Vec<u8> {
    reseal([&batch.build().unwrap()[..HEADER_LEN], payload].concat())
}

pub(crate) fn reader(log: &[u8], position: i64) -> LogReader {
    LogReader::new(Bytes::copy_from_slice(log), position)
}

/// All that a reader returned.
#[derive(Debug)]
pub(crate) struct Read {
    pub(crate) blocks: Vec<RecordBlock>,
    pub(crate) error: Option<BatchError>,
}

pub(crate) fn read(log: &[u8], position: i64) -> Read {
    drain(reader(log, position), &mut Decoder::new())
}

pub(crate) fn drain(mut reader: LogReader, decoder: &mut Decoder) -> Read {
    let mut read = Read { blocks: Vec::new(), error: None };
    while !reader.is_finished() {
        assert_eq!(read.error, None, "an error must finish the reader");
        let before = reader.remaining_bytes();
        match reader.next_block(decoder).expect("an unfinished reader has more") {
            Ok(block) => {
                assert!(reader.remaining_bytes() < before, "a block must use up input");
                read.blocks.push(block);
            }
            Err(error) => read.error = Some(error),
        }
    }
    assert!(reader.next_block(decoder).is_none());
    assert_eq!(reader.remaining_bytes(), 0);
    read
}

impl Read {
    pub(crate) fn records(&self) -> Vec<RecordView<'_>> {
        self.blocks.iter().flatten().collect()
    }

    /// The offsets that were returned before any error.
    pub(crate) fn delivered(&self) -> Vec<i64> {
        self.records().iter().map(RecordView::offset).collect()
    }

    /// The offsets of a read that must have succeeded.
    #[track_caller]
    pub(crate) fn offsets(&self) -> Vec<i64> {
        assert_eq!(self.error, None);
        self.delivered()
    }

    pub(crate) fn next_offset(&self) -> Option<i64> {
        self.blocks.last().map(RecordBlock::next_offset)
    }

    #[track_caller]
    pub(crate) fn error(&self) -> &BatchError {
        self.error.as_ref().expect("the read should have failed")
    }

    /// Checks records that came from [`batch`].
    #[track_caller]
    pub(crate) fn assert_values_are_offsets(&self) {
        for record in self.records() {
            assert_eq!(record.value(), Some(record.offset().to_string().as_bytes()));
        }
    }
}
