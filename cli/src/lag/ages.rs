//! Lag in time. Kafka has no request for the timestamp at an offset, so this reads the record.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use ottla_admin::{AdminConfig, ClientConfig};
use ottla_consumer::{Consumer, ConsumerConfig, IsolationLevel, OffsetReset};
use tokio::time::timeout;

use super::PartitionLag;

/// How long to wait for the next record. The lag in records is worth showing without the times.
const PATIENCE: Duration = Duration::from_secs(10);

/// One record of each partition is wanted, so fetches are small.
const FETCH_BYTES: usize = 64 * 1024;

pub(super) struct Ages {
    config: ConsumerConfig,
    /// Connected when it is first needed, and kept for a watch.
    consumer: Option<Consumer>,
}

impl Ages {
    pub(super) fn new(config: &AdminConfig) -> Self {
        let config = ConsumerConfig::from(ClientConfig::from(config))
            .isolation_level(IsolationLevel::ReadUncommitted)
            .auto_offset_reset(OffsetReset::Earliest)
            .fetch_max_wait(Duration::from_millis(50))
            .max_partition_fetch_bytes(FETCH_BYTES);
        Self { config, consumer: None }
    }

    /// After a failure, the rows that were not reached have no lag in time.
    pub(super) async fn fill(&mut self, rows: &mut [PartitionLag]) -> Result<()> {
        let behind = rows.iter_mut().filter(|row| row.is_behind());
        let mut waiting: BTreeMap<_, _> = behind.map(|row| (row.name.clone(), row)).collect();
        if waiting.is_empty() {
            return Ok(());
        }
        let mut consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => Consumer::connect(self.config.clone()).await?,
        };
        consumer.assign(waiting.iter().map(|(name, row)| (name, row.next_offset())))?;
        consumer.stop_at(waiting.iter().map(|(name, row)| (name, row.end)))?;
        while !waiting.is_empty() {
            let polled = timeout(PATIENCE, consumer.poll_until_end()).await;
            let Some(records) = polled.ok().context("the leaders did not send the records")??
            else {
                // What is left has only transaction markers, so no record is waiting there.
                waiting.values_mut().for_each(|row| row.lag_ms = Some(0));
                consumer.incremental_unassign(waiting.keys())?;
                break;
            };
            let now = Timestamp::now().as_millisecond();
            for first in records.partitions().filter_map(|run| run.iter().next()) {
                if let Some(row) = waiting.remove(first.topic_partition()) {
                    let age = first.timestamp().map(|time| now.saturating_sub(time));
                    row.lag_ms = age.map(|age| age.try_into().unwrap_or(0));
                    consumer.incremental_unassign([&row.name])?;
                }
            }
        }
        self.consumer = Some(consumer);
        Ok(())
    }
}
