//! ottla's consumer, joined to the types of the harness.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, OffsetReset, Partitions, RebalanceListener,
    Record, Records, TimestampType, TopicPartition,
};
use ottla_interop::*;
use tokio::time::timeout;

/// Default settings, but for starting at the earliest offset.
pub(crate) fn config(kafka: &Kafka, group: &str) -> ConsumerConfig {
    ConsumerConfig::new(kafka.address()).group_id(group).auto_offset_reset(OffsetReset::Earliest)
}

pub(crate) async fn subscribed(config: ConsumerConfig, topic: &str) -> Result<Consumer> {
    let consumer = Consumer::connect(config).await?;
    consumer.subscribe([topic])?;
    Ok(consumer)
}

/// A new topic with `records` records of 100 bytes.
pub(crate) async fn filled(
    kafka: &Kafka,
    prefix: &str,
    partitions: i32,
    records: u64,
) -> Result<String> {
    let topic = kafka.topic(prefix, partitions).await?;
    kafka.producer(Library::Java).open().await?.send_bulk(&topic, Bulk::new(records)).await?;
    Ok(topic)
}

/// Waits until the logs hold `total` offsets, as the markers of a transaction are written after it has ended.
pub(crate) async fn written(kafka: &Kafka, topic: &str, total: i64) -> Result<()> {
    eventually("the markers", || async {
        Ok(kafka.admin().end_offsets(topic).await?.values().sum::<i64>() == total)
    })
    .await
}

pub(crate) fn fields<'a>(record: &Record<'a>) -> Fields<'a> {
    Fields {
        partition: record.partition(),
        offset: record.offset(),
        timestamp: record.timestamp().unwrap_or(-1),
        log_append_time: record.timestamp_type() == TimestampType::LogAppendTime,
        leader_epoch: record.leader_epoch(),
        key: record.key(),
        value: record.value(),
        headers: record.headers().map(|header| (header.key_bytes(), header.value())).collect(),
    }
}

pub(crate) async fn poll(consumer: &mut Consumer) -> Result<Records> {
    Ok(within("records", consumer.poll()).await??)
}

/// Polls until no record comes for a moment and `done` holds. It cancels `poll` over and over.
pub(crate) async fn read_until(
    consumer: &mut Consumer,
    digest: &mut Digest,
    done: impl AsyncFn(&Consumer) -> Result<bool>,
) -> Result<()> {
    let read = async {
        loop {
            match timeout(Duration::from_millis(100), consumer.poll()).await {
                Ok(records) => records?.iter().for_each(|record| digest.push(&fields(&record))),
                Err(_) if done(consumer).await? => return Ok(()),
                Err(_) => {}
            }
        }
    };
    within("the consumer to finish reading", read).await?
}

/// Polls until the consumer's positions in `topic` are `ends`.
pub(crate) async fn read_to(
    consumer: &mut Consumer,
    digest: &mut Digest,
    topic: &str,
    ends: &BTreeMap<i32, i64>,
) -> Result<()> {
    read_until(consumer, digest, async |consumer| {
        for (&partition, &end) in ends {
            let partition = TopicPartition::new(topic, partition);
            if !consumer.assignment().contains(&partition)
                || consumer.position(&partition).await? != end
            {
                return Ok(false);
            }
        }
        Ok(true)
    })
    .await
}

/// All that a new consumer reads of `topic`.
pub(crate) async fn read_all(kafka: &Kafka, config: ConsumerConfig, topic: &str) -> Result<Digest> {
    let (mut consumer, mut digest) = (subscribed(config, topic).await?, Digest::default());
    read_to(&mut consumer, &mut digest, topic, &kafka.admin().end_offsets(topic).await?).await?;
    consumer.close().await?;
    Ok(digest)
}

fn partition(partition: &TopicPartition) -> Partition {
    Partition::new(partition.topic(), partition.partition())
}

/// A listener that writes what happens to a [`Log`].
#[derive(Clone)]
pub(crate) struct Reporter(pub(crate) Log);

impl Reporter {
    pub(crate) fn consumed(&self, records: &Records) {
        let runs = records.partitions().filter_map(|run| {
            Some(Consumed {
                partition: partition(run.topic_partition()),
                count: run.len(),
                min_offset: run.iter().next()?.offset(),
                max_offset: run.iter().last()?.offset(),
            })
        });
        self.0.record(EventKind::RecordsConsumed { partitions: runs.collect() });
    }
}

impl RebalanceListener for Reporter {
    async fn on_partitions_assigned(
        &mut self,
        _: &ConsumerHandle,
        assigned: &Partitions,
    ) -> Result<(), BoxError> {
        self.0.record(EventKind::PartitionsAssigned {
            partitions: assigned.iter().map(partition).collect(),
        });
        Ok(())
    }

    async fn on_partitions_revoked(
        &mut self,
        _: &ConsumerHandle,
        revoked: &Partitions,
    ) -> Result<(), BoxError> {
        self.0.record(EventKind::PartitionsRevoked {
            partitions: revoked.iter().map(partition).collect(),
        });
        Ok(())
    }

    async fn on_partitions_lost(
        &mut self,
        consumer: &ConsumerHandle,
        lost: &Partitions,
    ) -> Result<(), BoxError> {
        self.on_partitions_revoked(consumer, lost).await
    }
}

/// An example's program, which cargo builds beside this test's.
pub(crate) fn example_path(name: &str) -> Result<std::path::PathBuf> {
    let mut path = std::env::current_exe()?;
    path.pop();
    path.set_file_name("examples");
    path.push(name);
    anyhow::ensure!(path.exists(), "{name} is not built; run `cargo build --examples`");
    Ok(path)
}
