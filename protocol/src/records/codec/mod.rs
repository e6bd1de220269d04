//! The compression codecs, each behind the feature of its name.

#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "lz4")]
mod lz4;
#[cfg(feature = "snappy")]
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;

use std::fmt;

use super::buffer::Sink;
use super::error::Cause;
use super::{BatchHeader, BuildError};

/// How the records of a batch are compressed. `Display` gives Kafka's name for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[doc(alias = "CompressionType")]
#[non_exhaustive]
pub enum Compression {
    /// Not compressed.
    #[default]
    None,
    /// Needs the `gzip` feature.
    Gzip,
    /// Needs the `snappy` feature.
    Snappy,
    /// Needs the `lz4` feature.
    Lz4,
    /// Needs the `zstd` feature.
    Zstd,
}

impl Compression {
    /// Every codec that Kafka defines, whether or not its feature is on.
    pub const ALL: &'static [Self] = &[Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(super) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    pub(super) fn id(self) -> u8 {
        self as u8
    }

    #[cold]
    fn invalid(self, reason: impl fmt::Display) -> Cause {
        Cause::Decompression { codec: self, reason: reason.to_string().into() }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// The contexts of the codecs that have one, each made on first use.
#[derive(Default)]
pub(super) struct Codecs {
    #[cfg(feature = "gzip")]
    gzip: Option<Box<gzip::Context>>,
    #[cfg(feature = "zstd")]
    zstd: Option<zstd::Context>,
}

impl Codecs {
    /// Writes what the `payload` of `batch` stands for to `sink`.
    pub(super) fn decode(
        &mut self,
        batch: &BatchHeader<'_>,
        payload: &[u8],
        sink: &mut Sink<'_>,
    ) -> Result<(), Cause> {
        match batch.codec()? {
            Compression::None => sink.write(payload),
            codec if payload.is_empty() => Err(codec.invalid("there is none")),
            #[cfg(feature = "gzip")]
            Compression::Gzip => self.gzip.get_or_insert_default().decompress(payload, sink),
            #[cfg(feature = "snappy")]
            Compression::Snappy => snappy::decompress(payload, sink),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => lz4::decompress(payload, batch.magic(), sink),
            #[cfg(feature = "zstd")]
            Compression::Zstd => self.zstd.get_or_insert_default().decompress(payload, sink),
            #[cfg(not(all(
                feature = "gzip",
                feature = "snappy",
                feature = "lz4",
                feature = "zstd"
            )))]
            disabled => Err(Cause::CodecDisabled(disabled)),
        }
    }
}

/// A codec at a level, with the context that it keeps from one batch to the next.
pub(super) struct Compressor {
    pub(super) codec: Compression,
    /// `None` is the codec's default.
    pub(super) level: Option<i32>,
    #[cfg(feature = "zstd")]
    zstd: Option<zstd::Compressor>,
}

impl Compressor {
    pub(super) fn new(codec: Compression) -> Self {
        Self {
            codec,
            level: None,
            #[cfg(feature = "zstd")]
            zstd: None,
        }
    }

    /// Appends the compressed form of `input` to `out`.
    pub(super) fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<(), BuildError> {
        let outcome = match self.codec {
            Compression::None => std::io::Write::write_all(out, input),
            #[cfg(feature = "gzip")]
            Compression::Gzip => gzip::compress(input, self.level, out),
            #[cfg(feature = "snappy")]
            Compression::Snappy => snappy::compress(input, out),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => lz4::compress(input, out),
            #[cfg(feature = "zstd")]
            Compression::Zstd => self.zstd.get_or_insert_default().compress(input, self.level, out),
            #[cfg(not(all(
                feature = "gzip",
                feature = "snappy",
                feature = "lz4",
                feature = "zstd"
            )))]
            disabled => return Err(BuildError::CodecDisabled(disabled)),
        };
        outcome.map_err(|error| BuildError::Compression(error.to_string()))
    }
}
