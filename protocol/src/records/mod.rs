//! Record batches: reading what a Fetch response holds, and building batches.
//!
//! A [`LogReader`] takes the records field of one partition and yields [`RecordBlock`]s. A block is
//! checked and indexed before it is returned, so reading its records cannot fail, and keys and
//! values are slices of the response or of one decompression buffer.
//!
//! ```
//! use ottla_protocol::records::{BatchBuilder, Decoder, LogReader, NewRecord};
//!
//! let log = BatchBuilder::new(40)
//!     .record(NewRecord::new().value("already consumed"))
//!     .record(NewRecord::new().key("order-7").value("paid"))
//!     .build()?;
//!
//! let mut decoder = Decoder::new();
//! let mut reader = LogReader::new(log, 41);
//! assert_eq!(reader.end_offset(), Some(42));
//! while let Some(block) = reader.next_block(&mut decoder) {
//!     for record in &block? {
//!         assert_eq!((record.offset(), record.value()), (41, Some(&b"paid"[..])));
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A producer fills a [`BatchWriter`], and gives the result to a [`BatchEncoder`] each time that it
//! sends it.
//!
//! All three formats are read: v2, and the v0 and v1 message sets that remain in segments written
//! before Kafka 0.11. Each codec is a Cargo feature: `gzip`, `snappy`, `lz4` and `zstd`.

mod aborted;
mod batch;
mod block;
mod buffer;
mod builder;
mod codec;
mod cursor;
mod decoder;
mod draft;
mod encoder;
mod error;
mod index;
mod legacy;
mod reader;
mod record;
mod v2;
mod writer;

pub use batch::{BatchHeader, Batches};
pub use block::{RecordBlock, RecordIter};
pub use buffer::BufferPool;
pub use builder::{BatchBuilder, BuildError, Marker, NewRecord};
pub use codec::Compression;
pub use decoder::Decoder;
// For `ottla-producer`, which pins this crate's version. Others build batches with `BatchBuilder`.
#[doc(hidden)]
pub use encoder::{BatchEncoder, Sequence};
pub use error::{BatchError, BatchErrorKind};
pub use reader::LogReader;
pub use record::{Header, Headers, RecordView, TimestampType};
#[doc(hidden)]
pub use writer::{BatchWriter, RecordFields, UnsentBatch};
