//! What the application calls, and what it gets back.

mod ack;
mod commits;
mod consumer;
mod handle;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
mod offset;
pub(crate) mod record_builder;
mod records;
mod stats;

pub(crate) use self::{
    ack::TrackedRun,
    handle::collect,
    records::{Block, Run},
};
pub use self::{
    ack::{Ack, TrackedRecords},
    consumer::{Consumer, RecordStream},
    handle::ConsumerHandle,
    offset::PartitionStart,
    record_builder::RecordBuilder,
    records::{OwnedRecord, PartitionRecords, Record, RecordIter, Records},
    stats::{GroupState, PartitionStats, Stats},
};
