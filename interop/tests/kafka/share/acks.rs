//! Each kind of ack, and what the share consumer reports.

use std::time::Duration;

use anyhow::{Context, Result};
use ottla_consumer::Error;
use ottla_interop::*;

use super::*;
use crate::support::{self, filled};

async fn next_error(consumer: &mut ShareConsumer) -> Result<Error> {
    within("an error", consumer.poll()).await?.err().context("expected an error, got records")
}

#[tokio::test]
async fn only_released_records_come_again_and_markers_hold_nothing_back() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic("acks", 1).await?;
    let producer = kafka.producer(Library::Java).codec(Codec::Lz4).transactional().open().await?;
    for _ in 0..3 {
        producer.begin().await?;
        producer.send(&topic, (0..80).map(|_| Record::new("job"))).await?;
        producer.commit().await?;
    }
    // A marker that was left locked would keep the records past this window back.
    let configs =
        [("share.partition.max.record.locks", "100"), ("share.record.lock.duration.ms", "60000")];
    let group = group(kafka, &configs).await?;
    let mut consumer = member(config(kafka, &group), &topic).await?;

    let mut again = Vec::new();
    for _ in 0..(240 + 2) / 2 {
        for ack in take(&mut consumer, 2).await? {
            match (ack.offset(), ack.delivery_count()) {
                (offset, 2..) => again.push((offset, ack.accept()).0),
                (3, _) => ack.reject().await?,
                (5, _) => ack.release().await?,
                (90, _) => drop(ack),
                _ => drop(ack.accept()),
            }
        }
    }
    consumer.close().await?;
    assert_eq!(again, [5, 90]);
    assert_eq!(unfinished(kafka, &group, &topic).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_group_that_forbids_renewal_is_reported_and_so_is_the_late_ack() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = filled(kafka, "late", 1, 1).await?;
    let configs =
        [("share.renew.acknowledge.enable", "false"), ("share.record.lock.duration.ms", "4000")];
    let mut consumer = member(config(kafka, &group(kafka, &configs).await?), &topic).await?;
    let late = take(&mut consumer, 1).await?.remove(0);
    let error = next_error(&mut consumer).await?;
    assert!(matches!(error, Error::LockNotRenewed { offset: 0, .. }), "{error}");

    let again = take(&mut consumer, 1).await?.remove(0);
    assert!(again.delivery_count() == 2 && late.is_lost());
    late.accept();
    again.accept().await?;
    let error = consumer.close().await.unwrap_err();
    assert!(matches!(&error, Error::AckFailed { offsets, .. } if offsets == &[0]), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_record_that_holds_the_lock_window_shut_is_reported() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic("window", 1).await?;
    let producer = kafka.producer(Library::Java).open().await?;
    for _ in 0..2 {
        producer.send(&topic, (0..100).map(|_| Record::new("job"))).await?;
    }
    let group = group(kafka, &[("share.partition.max.record.locks", "100")]).await?;
    let config = config(kafka, &group).fault_report_interval(Duration::from_secs(2));
    let mut consumer = member(config, &topic).await?;
    let mut slow = None;
    loop {
        match within("the report", consumer.poll()).await? {
            Ok(records) => records.for_each(|(_, ack)| match ack.offset() {
                0 => slow = Some(ack),
                _ => drop(ack.accept()),
            }),
            Err(Error::LockWindowFull { offset: 0, .. }) => break,
            // With so short an interval, a slow start is reported too.
            Err(error) => assert!(slow.is_none() && !error.is_fatal(), "{error}"),
        }
    }
    slow.context("the first record")?.accept().await?;
    consumer.close().await?;
    let rest = Vec::from_iter((100..200).map(|offset| (0, offset)));
    assert_eq!(unfinished(kafka, &group, &topic).await?, rest);
    Ok(())
}

#[tokio::test]
async fn awaiting_each_ack_starves_no_partition() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "turns", 2, 5000).await?, group(kafka, &[]).await?);
    let mut consumer = member(config(kafka, &group), &topic).await?;
    // The second partition may be assigned late, so the count starts once both have been seen.
    let (mut last, mut changes, mut counted) = (None, 0, 0);
    while counted < 60 {
        for ack in take(&mut consumer, 1).await? {
            let partition = ack.topic_partition().partition();
            changes += usize::from(last.replace(partition).is_some_and(|it| it != partition));
            counted += usize::from(changes > 0);
            ack.accept().await?;
        }
    }
    assert!(changes >= 4, "the partition changed only {changes} times");
    Ok(consumer.close().await?)
}

#[tokio::test]
async fn a_group_of_another_kind_is_a_fatal_error() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "kinds", 1, 1).await?, unique("ordinary"));
    let mut ordinary = support::subscribed(support::config(kafka, &group), &topic).await?;
    drop(support::poll(&mut ordinary).await?);
    let error = next_error(&mut member(config(kafka, &group), &topic).await?).await?;
    assert!(error.is_fatal() && error.to_string().contains("not a share group"), "{error}");
    Ok(ordinary.close().await?)
}
