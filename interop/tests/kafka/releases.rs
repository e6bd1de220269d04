//! The oldest release that ottla supports, and the last of each later major version.

use anyhow::{Context, Result};
use ottla_consumer::{Consumer, ConsumerConfig, Error, TopicPartition};
use ottla_interop::*;

use crate::support::*;
use crate::team::*;

async fn reads_what_java_reads(kafka: &Kafka) -> Result<()> {
    let topic = kafka.topic("old", 2).await?;
    for codec in Codec::ALL {
        let producer = kafka.producer(Library::Java).codec(codec).open().await?;
        producer.send_bulk(&topic, Bulk::new(100).varied()).await?;
    }
    let producer = kafka.producer(Library::Java).transactional().open().await?;
    for commit in [false, true] {
        producer.begin().await?;
        producer.send_bulk(&topic, Bulk::new(10)).await?;
        if commit { producer.commit().await } else { producer.abort().await }?;
    }
    written(kafka, &topic, 500 + 2 * (10 + 2)).await?;

    let read = read_all(kafka, config(kafka, &topic), &topic).await?;
    assert_eq!(read.len(), 510);
    read.ensure_same_as(&kafka.digest(&topic, Isolation::ReadCommitted).await?)?;
    let admin = kafka.admin();
    assert_eq!(admin.committed_offsets(&topic, &topic).await?, admin.end_offsets(&topic).await?);
    Ok(())
}

async fn looks_offsets_up(kafka: &Kafka) -> Result<()> {
    let topic = kafka.topic("times", 1).await?;
    let records = [1000, 2000, 3000].map(|time| Record::new("tick").timestamp(time));
    kafka.producer(Library::Java).open().await?.send(&topic, records).await?;
    let (consumer, partition) =
        (Consumer::connect(config(kafka, &topic)).await?, TopicPartition::new(&*topic, 0));
    assert_eq!(consumer.beginning_offsets([&partition]).await?[&partition], 0);
    assert_eq!(consumer.end_offsets([&partition]).await?[&partition], 3);
    let found = consumer.offsets_for_times([(&partition, 1500)]).await?[&partition];
    assert_eq!((found.offset(), found.timestamp()), (1, 2000));
    Ok(())
}

async fn shares_a_topic(kafka: &Kafka, protocol: Protocol) -> Result<()> {
    let mut team = Team::new(kafka, "shared").await?;
    team.sticky = protocol == Protocol::CooperativeSticky;
    let first = team.add(team.config(protocol)).await?;
    team.add(team.config(protocol)).await?;
    team.add(team.config(protocol)).await?;
    team.remove(&first.log).await?;
    team.finish().await.map(drop)
}

/// Before JoinGroup v9 a leader that restarts is not told that it leads.
async fn restarts_a_static_leader(kafka: &Kafka) -> Result<()> {
    let mut team = Team::new(kafka, "static").await?;
    let config = team.config(Protocol::Range).metadata_max_age(5 * HEARTBEAT);
    let leader = team.add(config.clone().group_instance_id("one")).await?;
    team.add(config.clone().group_instance_id("two")).await?;
    let before = team.shares();
    team.stop(&leader.log).await?;
    team.add(config.group_instance_id("one")).await?;
    team.undisturbed_since(&before)?;
    team.grow(PARTITIONS + 4).await?;
    team.finish().await.map(drop)
}

async fn refuses(config: ConsumerConfig, topic: &str, advice: &str) -> Result<()> {
    let mut consumer = subscribed(config, topic).await?;
    let error: Error = within("the refusal", consumer.poll()).await?.err().context("no refusal")?;
    assert!(error.is_fatal() && error.to_string().contains(advice), "{error}");
    Ok(())
}

async fn smoke(version: Version) -> Result<()> {
    let kafka = &Kafka::builder().version(version).start().await?;
    let topic = kafka.topic("refused", 1).await?;
    let statics = async {
        if version > Version::V2_1 {
            return restarts_a_static_leader(kafka).await;
        }
        let config = config(kafka, &topic).group_instance_id("one");
        refuses(config, &topic, "need Kafka 2.3; unset `group.instance.id`").await
    };
    let next_gen = speaking(config(kafka, &topic), Protocol::ConsumerUniform);
    tokio::try_join!(
        reads_what_java_reads(kafka),
        looks_offsets_up(kafka),
        shares_a_topic(kafka, Protocol::Range),
        shares_a_topic(kafka, Protocol::CooperativeSticky),
        statics,
        crate::producing::works_on(kafka, version),
        refuses(next_gen, &topic, "set `group.protocol=classic`"),
    )?;
    Ok(())
}

#[tokio::test]
async fn works_on_kafka_2_1() -> Result<()> {
    smoke(Version::V2_1).await
}

#[tokio::test]
async fn works_on_kafka_2_8() -> Result<()> {
    smoke(Version::V2_8).await
}

#[tokio::test]
async fn works_on_kafka_3_9() -> Result<()> {
    smoke(Version::V3_9).await
}
