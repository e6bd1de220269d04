//! Reading from a follower (KIP-392), and from a leader that has lost records (KIP-320).

use std::ops::Range;

use anyhow::{Result, ensure};
use ottla_consumer::{Consumer, ConsumerConfig, Error, OffsetReset, TopicPartition};
use ottla_interop::*;

use super::{PROXIED, on_three_brokers};
use crate::support::{config, subscribed};

on_three_brokers! {
    the_replica_in_the_same_rack_is_read_while_it_lasts,
    truncation_by_an_unclean_election_is_noticed,
}

async fn write(kafka: &Kafka, topic: &str, value: &str, offsets: Range<i64>) -> Result<()> {
    let producer = kafka.producer(Library::Java).open().await?;
    let written = producer.send(topic, offsets.clone().map(|_| Record::new(value))).await?;
    ensure!(written.iter().copied().eq(offsets), "{value} was written at {written:?}");
    Ok(())
}

/// The next error that is not about a broker being down, or else the next record.
async fn next(consumer: &mut Consumer) -> Result<Result<(i64, Vec<u8>), Error>> {
    let next = async {
        loop {
            match consumer.recv().await {
                Err(Error::Connection { .. } | Error::Partition { .. }) => {}
                other => {
                    return other.map(|r| (r.offset(), r.value().unwrap_or_default().to_vec()));
                }
            }
        }
    };
    within("a record", next).await
}

async fn expect(consumer: &mut Consumer, value: &str, offsets: Range<i64>) -> Result<()> {
    for offset in offsets {
        assert_eq!(next(consumer).await??, (offset, value.into()));
    }
    Ok(())
}

async fn the_replica_in_the_same_rack_is_read_while_it_lasts(kafka: &Kafka) -> Result<()> {
    let (admin, topic) = (kafka.admin(), unique("near"));
    admin.create_topic_on(&topic, &[&[1, 2, 3]], &[]).await?;
    admin.in_sync(&topic).await?;
    write(kafka, &topic, "first", 0..10).await?;
    let config = ConsumerConfig::new(kafka.address_of(PROXIED)).client_rack("rack-2");
    let mut consumer = Consumer::connect(config).await?;
    consumer.assign([(TopicPartition::new(&*topic, 0), 0)])?;
    expect(&mut consumer, "first", 0..10).await?;

    let far = [1, 3].map(|id| kafka.broker(id).proxy(PROXIED));
    far.iter().for_each(|proxy| proxy.set(ProxyMode::Silent));
    write(kafka, &topic, "from the follower", 10..20).await?;
    expect(&mut consumer, "from the follower", 10..20).await?;
    assert_eq!(admin.partition(&topic, 0).await?.leader, Some(1));
    far.iter().for_each(|proxy| proxy.set(ProxyMode::Forward));

    admin.reassign(&topic, 0, &[1, 3]).await?;
    write(kafka, &topic, "from the leader", 20..30).await?;
    expect(&mut consumer, "from the leader", 20..30).await?;
    assert_eq!(consumer.stats().offset_resets, 0);
    Ok(consumer.close().await?)
}

async fn truncation_by_an_unclean_election_is_noticed(kafka: &Kafka) -> Result<()> {
    let (admin, topic) = (kafka.admin(), unique("truncated"));
    let partition = TopicPartition::new(&*topic, 0);
    admin.create_topic_on(&topic, &[&[1, 2]], &[]).await?;
    admin.in_sync(&topic).await?;
    write(kafka, &topic, "kept", 0..10).await?;
    kafka.broker(2).stop().await?;
    write(kafka, &topic, "lost", 10..20).await?;

    let mut running = subscribed(config(kafka, &unique("running")), &topic).await?;
    let restarting = config(kafka, &unique("restarting"));
    let mut before_restart = subscribed(restarting.clone(), &topic).await?;
    let strict = ConsumerConfig::new(kafka.address()).auto_offset_reset(OffsetReset::Error);
    let mut strict = Consumer::connect(strict).await?;
    strict.assign([(&partition, 0)])?;
    for consumer in [&mut running, &mut before_restart, &mut strict] {
        expect(consumer, "kept", 0..10).await?;
        expect(consumer, "lost", 10..20).await?;
    }
    before_restart.commit().await?;
    before_restart.close().await?;

    kafka.broker(1).stop().await?;
    kafka.broker(2).start().await?;
    eventually("the stale replica to lead", || async {
        admin.elect_leader(&topic, 0, Election::Unclean).await?;
        Ok(admin.partition(&topic, 0).await?.leader == Some(2))
    })
    .await?;
    // The new log is the longer, so only leader epochs show that it is another.
    write(kafka, &topic, "new", 10..25).await?;

    let read = async {
        expect(&mut running, "new", 10..25).await?;
        assert_eq!(running.stats().offset_resets, 1);
        running.close().await?;

        let mut after_restart = subscribed(restarting, &topic).await?;
        expect(&mut after_restart, "new", 10..25).await?;
        after_restart.close().await?;

        let error = next(&mut strict).await?.unwrap_err();
        assert!(matches!(error, Error::LogTruncated { offset: 20, end_offset: 10, .. }), "{error}");
        strict.seek(&partition, 10)?;
        expect(&mut strict, "new", 10..25).await
    };
    tokio::try_join!(read, kafka.broker(1).start())?;
    admin.in_sync(&topic).await
}
