//! What the application calls, and what it gets back.

mod ack;
mod commits;
mod consumer;
mod handle;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
mod offset;
mod records;
mod stats;

pub use self::{
    ack::{Ack, TrackedRecords},
    consumer::{Consumer, RecordStream},
    handle::ConsumerHandle,
    offset::PartitionStart,
    records::{OwnedRecord, PartitionRecords, Record, RecordIter, Records},
    stats::{GroupState, PartitionStats, Stats},
};
pub(crate) use self::{
    handle::collect,
    records::{Block, Run},
};
