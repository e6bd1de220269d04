//! A table to try components on, without a consumer.

use std::sync::Arc;

use ottla_assignor::Partitions;
use ottla_client::metadata::{Leader, Metadata, Refreshed, Wanted};
use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition,
    messages::{MetadataResponse, MetadataResponsePartition, MetadataResponseTopic},
    records::{BatchBuilder, Decoder, LogReader, NewRecord},
};
use tokio::time::Instant;

use super::{Delivery, Entry, PartitionTable, PollBatch, PollLimits, Stage, Usage};
use crate::{ConsumerConfig, commit::PendingCommits, config::Settings, error::Faults};

const TOPIC: &str = "t";
pub(crate) const TOPIC_ID: TopicId = TopicId::from_bytes([7; 16]);

pub(crate) fn name(number: i32) -> TopicPartition {
    TopicPartition::new(TOPIC, number)
}

pub(crate) fn names(numbers: impl IntoIterator<Item = i32>) -> Partitions {
    numbers.into_iter().map(name).collect()
}

/// Metadata in which the topic has so many partitions, or does not exist.
pub(crate) fn metadata(partitions: Option<i32>) -> Metadata {
    let partition =
        |partition_index| MetadataResponsePartition { partition_index, ..Default::default() };
    let topic = MetadataResponseTopic {
        name: Some(TOPIC.into()),
        topic_id: TOPIC_ID,
        error_code: partitions.map_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, |_| ErrorCode::NONE),
        partitions: (0..partitions.unwrap_or(0)).map(partition).collect(),
        ..Default::default()
    };
    let mut metadata = Metadata::default();
    let (id, wanted) = metadata.begin_refresh(Wanted::default());
    let reply = MetadataResponse { topics: vec![topic], ..Default::default() };
    metadata.finish_refresh(Refreshed { id, wanted, reply, version: 12, at: Instant::now() });
    metadata
}

pub(crate) struct Fixture {
    pub(crate) settings: Arc<Settings>,
    pub(crate) table: PartitionTable,
    pub(crate) delivery: Delivery,
    pub(crate) commits: PendingCommits,
    pub(crate) faults: Faults,
    pub(crate) now: Instant,
}

impl Fixture {
    /// So many active partitions, each at offset 0.
    pub(crate) fn new(partitions: i32) -> Self {
        Self::with(partitions, ConsumerConfig::new("localhost:9092").group_id("g"))
    }

    pub(crate) fn with(partitions: i32, config: ConsumerConfig) -> Self {
        let settings = Arc::new(config.into_settings().unwrap());
        let limit =
            Usage { records: settings.max_unacked_records, bytes: settings.max_unacked_bytes };
        let mut fixture = Self {
            table: PartitionTable::new(limit),
            delivery: Delivery::default(),
            commits: PendingCommits::new(Arc::clone(&settings)),
            faults: Faults::new(settings.fault_report_interval),
            now: Instant::now(),
            settings,
        };
        let metadata = metadata(Some(partitions));
        for name in &names(0..partitions) {
            fixture.table.insert(name, Stage::Active, metadata.last_refresh());
            let mut entry = fixture.entry(name);
            entry.identify(metadata.topic(TOPIC).unwrap().identity());
            entry.follow(Leader::from_wire(0, 0));
            entry.seek(0);
        }
        fixture
    }

    pub(crate) fn entry<'a>(&'a mut self, name: &'a TopicPartition) -> Entry<'a> {
        self.table.entry(name, &mut self.faults).unwrap()
    }

    /// Buffers a fetched batch of `records` for a partition.
    pub(crate) fn feed(&mut self, number: i32, records: i64) {
        let name = name(number);
        let start = self.entry(&name).fetch_offset();
        let mut batch = BatchBuilder::new(start);
        (0..records).for_each(|_| batch.push(NewRecord::new()));
        let batch = batch.build().unwrap();
        let charge = self.table.charge_response(batch.len());
        let size = batch.len();
        self.entry(&name).append(LogReader::new(batch, start), start + records, size, &charge);
        self.delivery.data_arrived();
    }

    pub(crate) fn poll(&mut self, records: usize, tracked: bool) -> PollBatch {
        let Self { table, delivery, faults, now, .. } = self;
        let (mut batch, limits) =
            (PollBatch::default(), PollLimits { records, tracked, ..Default::default() });
        table.acks().settle(faults, *now);
        delivery.begin(&mut batch, limits);
        while let Some(mut job) = delivery.fill(&mut batch, table, faults, *now) {
            job.run(&mut Decoder::new(), 0);
            table.check_in(job);
        }
        table.check_invariants();
        batch
    }
}
