//! Reading and building record batches.
//!
//! `--no-default-features` runs what needs no codec, and the tests of a build without one.

mod blocks;
mod builder;
#[cfg(all(feature = "gzip", feature = "snappy", feature = "lz4", feature = "zstd"))]
mod codecs;
mod damage;
#[cfg(not(all(feature = "gzip", feature = "snappy", feature = "lz4", feature = "zstd")))]
mod disabled_codecs;
#[cfg(all(feature = "gzip", feature = "snappy", feature = "lz4", feature = "zstd"))]
mod fixtures;
#[cfg(feature = "gzip")]
mod legacy;
mod log_shapes;
mod producing;
mod support;
mod transactions;
