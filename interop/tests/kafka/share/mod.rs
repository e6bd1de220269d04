//! Share groups: the share consumer and its processor, alone and beside other clients.

mod acks;
mod members;
mod mixed;
mod workers;

use anyhow::Result;
use ottla_consumer::{ShareAck, ShareConsumer, ShareConsumerConfig};
use ottla_interop::*;

/// A new share group that starts at the earliest offset, with further settings.
async fn group(kafka: &Kafka, configs: &[(&str, &str)]) -> Result<String> {
    let (group, earliest) = (unique("workers"), [("share.auto.offset.reset", "earliest")]);
    kafka.admin().alter_configs(Resource::Group(&group), &[&earliest, configs].concat()).await?;
    Ok(group)
}

fn config(kafka: &Kafka, group: &str) -> ShareConsumerConfig {
    ShareConsumerConfig::new(kafka.address()).group_id(group)
}

async fn member(config: ShareConsumerConfig, topic: &str) -> Result<ShareConsumer> {
    let consumer = ShareConsumer::connect(config).await?;
    consumer.subscribe([topic])?;
    Ok(consumer)
}

/// Polls for exactly `count` records.
async fn take(consumer: &mut ShareConsumer, count: usize) -> Result<Vec<ShareAck>> {
    let mut acks = Vec::new();
    while acks.len() < count {
        let records = within("records", consumer.poll_at_most(count - acks.len())).await??;
        acks.extend(records.map(|(_, ack)| ack));
    }
    Ok(acks)
}

/// The partitions and offsets that a group without members has yet to accept or reject.
///
/// A broker hands out a partition's lowest free offset first, so they are what comes before a new
/// record at the end of each partition.
async fn unfinished(kafka: &Kafka, group: &str, topic: &str) -> Result<Vec<(i32, i64)>> {
    let ends = kafka.admin().end_offsets(topic).await?;
    let last = ends.keys().map(|&partition| Record::new("last").partition(partition));
    kafka.producer(Library::Java).open().await?.send(topic, last).await?;
    let mut consumer = member(config(kafka, group), topic).await?;
    let (mut unfinished, mut reached) = (Vec::new(), 0);
    while reached < ends.len() {
        for (record, ack) in within("records", consumer.poll()).await?? {
            match record.offset() >= ends[&record.partition()] {
                true => reached += 1,
                false => unfinished.push((record.partition(), record.offset())),
            }
            ack.accept();
        }
    }
    consumer.close().await?;
    Ok(unfinished)
}
