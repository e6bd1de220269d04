//! What the application calls, and what it gets back.

mod ack;
mod commits;
mod consumer;
mod handle;
mod health;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
mod offset;
pub(crate) mod record_builder;
mod records;
mod stats;

pub use self::{
    ack::{Ack, TrackedRecords},
    consumer::{Consumer, OwnedRecordStream, RecordStream},
    handle::ConsumerHandle,
    health::{Health, Problem},
    offset::PartitionStart,
    record_builder::RecordBuilder,
    records::{OwnedRecord, PartitionRecords, Record, RecordIter, Records},
    stats::{BrokerState, BrokerStats, Fault, GroupState, PartitionStats, Stats},
};
pub(crate) use self::{
    ack::{AckIssuer, TrackedRun},
    handle::collect,
    records::{Block, Run},
};
