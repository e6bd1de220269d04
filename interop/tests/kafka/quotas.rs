//! A broker that throttles its consumer (KIP-219).

use std::time::{Duration, Instant};

use anyhow::Result;
use ottla_interop::*;

use crate::support::*;

#[tokio::test]
async fn a_throttled_member_reads_everything_and_keeps_its_partitions() -> Result<()> {
    const RATE: u64 = 100_000;
    // A quota allows a burst of about ten seconds' worth. The rest takes about ten seconds more.
    const RECORDS: u64 = 20 * RATE / 100;
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "quota", 4, RECORDS).await?, unique("quota"));
    kafka.admin().set_quota(&group, "consumer_byte_rate", RATE).await?;
    let mut config = config(kafka, &group).client_id(&group);
    config.set("fetch.max.bytes", "100000")?;
    let log = Log::new(&group);
    let mut consumer = ottla_consumer::Consumer::connect(config).await?;
    consumer.subscribe_with_listener([&topic], Reporter(log.clone()))?;

    let (mut read, start) = (Digest::default(), Instant::now());
    read_to(&mut consumer, &mut read, &topic, &kafka.admin().end_offsets(&topic).await?).await?;
    assert!(start.elapsed() > Duration::from_secs(5), "the broker did not throttle");
    read.ensure_same_as(&kafka.digest(&topic, Isolation::ReadCommitted).await?)?;
    let stats = consumer.stats();
    assert_eq!((stats.rebalances, stats.errors, log.event_count()), (1, 0, 1));
    Ok(consumer.close().await?)
}

#[tokio::test]
async fn a_quota_that_lets_no_fetch_through_is_reported_while_one_throttle_lasts() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "starved", 1, 1000).await?, unique("starved"));
    // 100 kB at this rate earn a throttle of a quarter of an hour.
    kafka.admin().set_quota(&group, "consumer_byte_rate", 100).await?;
    let config = config(kafka, &group).client_id(&group);
    let config = config.fault_report_interval(Duration::from_secs(2));
    let mut consumer = ottla_consumer::Consumer::connect(config).await?;
    consumer.assign([ottla_consumer::TopicPartition::new(&*topic, 0)])?;
    let reports = async {
        let mut reports = 0;
        while reports < 2 {
            match consumer.poll().await {
                Err(error) => reports += usize::from(error.to_string().contains("quota")),
                // The broker had not yet heard of the quota.
                Ok(_) => consumer.seek_to_beginning(consumer.assignment())?,
            }
        }
        anyhow::Ok(())
    };
    within("two reports", reports).await?
}
