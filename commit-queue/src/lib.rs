//! Tells which Kafka offset is safe to commit when records finish out of order.
//!
//! A committed offset says that everything before it is done. When records are handled in
//! parallel, committing the one that just finished would skip those still running. Keep one
//! [`UnorderedOffsetCommitQueue`] for each partition, and commit only what it returns.
//!
//! ```
//! use ottla_commit_queue::UnorderedOffsetCommitQueue;
//!
//! let mut queue = UnorderedOffsetCommitQueue::new("orders", 0);
//! for offset in [10, 11, 15] { // Compaction and transactions leave gaps.
//!     queue.wait_offset(offset)?;
//! }
//!
//! queue.ack_offset(11)?;
//! assert_eq!(queue.pop_offset_to_commit(), None); // 10 is still running.
//! assert_eq!(queue.first_unacked(), Some(10));
//!
//! queue.ack_offset(10)?;
//! assert_eq!(queue.pop_offset_to_commit(), Some(12)); // The next to read, as Kafka expects.
//!
//! queue.ack_offset(15)?;
//! assert_eq!(queue.pop_offset_to_commit(), Some(16));
//! assert!(queue.is_empty());
//! # Ok::<(), ottla_commit_queue::Error>(())
//! ```
//!
//! Start a new queue after a seek and each time the partition is assigned, and keep acks for the
//! old queue away from it: they would finish records that were delivered again and still run.
//!
//! The crate works with any Kafka client. It is `no_std`, needs `alloc` and has no dependency.

#![no_std]

extern crate alloc;

mod acked_ranges;
mod block;
mod error;
mod queue;

pub use acked_ranges::AckedRanges;
pub use error::{Error, ErrorKind};
pub use queue::UnorderedOffsetCommitQueue;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
