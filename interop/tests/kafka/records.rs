//! ottla reads what Java reads.

use std::time::SystemTime;

use anyhow::Result;
use ottla_consumer::{IsolationLevel, TimestampType};
use ottla_interop::*;

use crate::support::*;

#[tokio::test]
async fn a_million_records_in_every_encoding_read_as_in_java() -> Result<()> {
    const PARTITIONS: i32 = 6;
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic("million", PARTITIONS).await?;
    let write = async |library| {
        for codec in Codec::ALL {
            let producer = kafka
                .producer(library)
                .codec(codec)
                .set("linger.ms", 100)
                .set("batch.size", 65_536);
            let producer = producer.transactional().open().await?;
            for (count, commit) in [(60_000, true), (5_000, false), (40_000, true), (1_000, false)]
            {
                producer.begin().await?;
                producer.send_bulk(&topic, Bulk::new(count).varied()).await?;
                if commit { producer.commit().await? } else { producer.abort().await? }
            }
        }
        anyhow::Ok(())
    };
    // Side by side, so that transactions interleave.
    tokio::try_join!(write(Library::Java), write(Library::Librdkafka))?;
    written(kafka, &topic, 10 * (106_000 + 4 * i64::from(PARTITIONS))).await?;

    for (level, isolation, count) in [
        (IsolationLevel::ReadCommitted, Isolation::ReadCommitted, 1_000_000),
        (IsolationLevel::ReadUncommitted, Isolation::ReadUncommitted, 1_060_000),
    ] {
        let config = config(kafka, &unique("million")).isolation_level(level);
        let (ottla, java) =
            tokio::try_join!(read_all(kafka, config, &topic), kafka.digest(&topic, isolation))?;
        assert_eq!(java.len(), count);
        ottla.ensure_same_as(&java)?;
    }
    kafka.admin().delete_topic(&topic).await
}

#[tokio::test]
async fn a_compacted_topic_is_read_across_its_gaps() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let settings = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "600000"),
    ];
    let topic = kafka.topic_with("compacted", 1, &settings).await?;
    for codec in Codec::ALL {
        // Only every seventh record survives, so batches lose their first and last records.
        let key =
            |i| if i % 7 == 3 { format!("{}-{i}", codec.name()) } else { "overwritten".into() };
        let producer =
            kafka.producer(Library::Java).codec(codec).set("batch.size", 500).open().await?;
        producer
            .send(&topic, (0..140).map(|i| Record::new(format!("value {i}")).key(key(i))))
            .await?;
    }
    // A record from 20 minutes ahead closes the segment, which is then the only one that can be cleaned.
    let later = i64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_millis())? + 1_200_000;
    let tombstone = Record::default().key("last").timestamp(later);
    kafka.producer(Library::Java).open().await?.send(&topic, [tombstone]).await?;
    let java = async || kafka.digest(&topic, Isolation::ReadCommitted).await;
    eventually("compaction", || async { Ok(java().await?.len() == 5 * 20 + 2) }).await?;

    read_all(kafka, config(kafka, &unique("compacted")), &topic)
        .await?
        .ensure_same_as(&java().await?)?;
    let one_batch_a_fetch = config(kafka, &unique("compacted")).max_partition_fetch_bytes(1);
    read_all(kafka, one_batch_a_fetch, &topic).await?.ensure_same_as(&java().await?)?;

    let group = unique("compacted");
    kafka.admin().commit(&group, &topic, 0, 4, "").await?;
    let mut consumer = subscribed(config(kafka, &group), &topic).await?;
    assert_eq!(poll(&mut consumer).await?.iter().next().map(|record| record.offset()), Some(10));
    Ok(())
}

#[tokio::test]
async fn a_record_above_every_fetch_limit_is_delivered() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic_with("oversized", 3, &[("max.message.bytes", "8000000")]).await?;
    let producer = kafka.producer(Library::Java).set("max.request.size", 8_000_000).open().await?;
    for bulk in [Bulk::new(30), Bulk::new(2).value_size(5_000_000), Bulk::new(30)] {
        producer.send_bulk(&topic, bulk).await?;
    }

    let mut config =
        config(kafka, &unique("oversized")).fetch_max_bytes(2048).max_partition_fetch_bytes(1024);
    config =
        config.prefetch_partition_bytes(1024).prefetch_min_bytes(1024).prefetch_max_bytes(4096);
    let ottla = read_all(kafka, config, &topic).await?;
    assert_eq!(ottla.len(), 62);
    ottla.ensure_same_as(&kafka.digest(&topic, Isolation::ReadCommitted).await?)
}

#[tokio::test]
async fn log_append_time_replaces_the_producers_timestamps() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic =
        kafka.topic_with("appended", 1, &[("message.timestamp.type", "LogAppendTime")]).await?;
    let before = i64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_millis())?;
    for codec in Codec::ALL {
        let records = (1..=3).map(|second| Record::new("x".repeat(100)).timestamp(second * 1000));
        kafka.producer(Library::Java).codec(codec).open().await?.send(&topic, records).await?;
    }

    let mut consumer = subscribed(config(kafka, &unique("appended")), &topic).await?;
    let mut ottla = Digest::default();
    while ottla.len() < 15 {
        for record in &poll(&mut consumer).await? {
            assert_eq!(record.timestamp_type(), TimestampType::LogAppendTime);
            assert!(record.timestamp() >= Some(before));
            ottla.push(&fields(&record));
        }
    }
    ottla.ensure_same_as(&kafka.digest(&topic, Isolation::ReadCommitted).await?)
}
