use super::Compression;

/// A batch that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the record batch at offset {offset} cannot be read: {cause}")]
pub struct BatchError {
    offset: i64,
    resume_offset: Option<i64>,
    cause: Cause,
}

impl BatchError {
    pub(super) fn new(offset: i64, resume_offset: Option<i64>, cause: Cause) -> Self {
        Self { offset, resume_offset, cause }
    }

    /// The first offset that could not be read. Everything before it was returned.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The offset to seek to in order to skip this batch, and nothing else.
    ///
    /// It is always above [`offset`](Self::offset). It is `None` when the header may be damaged
    /// and no intact batch follows in the same bytes to show where this one ends.
    pub fn resume_offset(&self) -> Option<i64> {
        self.resume_offset
    }

    /// What kind of fault this is.
    pub fn kind(&self) -> BatchErrorKind {
        match self.cause {
            Cause::Checksum { .. } => BatchErrorKind::Checksum,
            Cause::Length(_) | Cause::Malformed(_) | Cause::Record { .. } => {
                BatchErrorKind::Malformed
            }
            Cause::Magic(_) | Cause::UnknownCodec(_) => BatchErrorKind::UnknownFormat,
            #[cfg(not(all(
                feature = "gzip",
                feature = "snappy",
                feature = "lz4",
                feature = "zstd"
            )))]
            Cause::CodecDisabled(_) => BatchErrorKind::CodecDisabled,
            Cause::Decompression { .. } => BatchErrorKind::Decompression,
            Cause::TooLarge { .. } | Cause::TooManyRecords { .. } => BatchErrorKind::TooLarge,
        }
    }
}

/// The kinds of [`BatchError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BatchErrorKind {
    /// The bytes do not match their CRC.
    Checksum,
    /// A length, count or offset is impossible.
    Malformed,
    /// The format version or the codec is not one that Kafka defines.
    UnknownFormat,
    /// The crate was built without the feature for the batch's codec.
    CodecDisabled,
    /// The compressed data is invalid.
    Decompression,
    /// The batch needs more memory than
    /// [`Decoder::max_decompressed_bytes`](super::Decoder::max_decompressed_bytes) allows.
    TooLarge,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("its CRC is {stored:#010x} but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("its length of {0} bytes is too short for a header")]
    Length(i32),
    #[error("{0}")]
    Malformed(&'static str),
    #[error("record {number} of {count} {problem}")]
    Record { number: usize, count: usize, problem: &'static str },
    #[error("its format version (magic byte) is {0}, and only 0, 1 and 2 are known")]
    Magic(u8),
    #[error("compression codec {0} is not defined for its format version")]
    UnknownCodec(u8),
    #[cfg(not(all(feature = "gzip", feature = "snappy", feature = "lz4", feature = "zstd")))]
    #[error("it is compressed with {0}, and this build lacks the `{0}` feature")]
    CodecDisabled(Compression),
    #[error("its {codec} data is invalid: {reason}")]
    Decompression { codec: Compression, reason: Box<str> },
    #[error("it decompresses to more than the limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("the index of its {count} records would pass the limit of {limit} bytes")]
    TooManyRecords { count: usize, limit: usize },
}
