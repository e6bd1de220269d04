//! A producer whose brokers are killed under it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use ottla_interop::{Kafka, eventually, unique};
use ottla_producer::{Delivery, Message, Producer};
use tokio::time::sleep;

use super::on_three_brokers;
use crate::producing::{config, read};

on_three_brokers! {
    every_record_is_at_its_offset_after_each_broker_is_killed,
}

/// Sends rising numbers for as long as it is polled, in batches so small that several are in flight.
async fn traffic(producer: &Producer, topic: &str, deliveries: &mut Vec<Delivery>) -> Result<()> {
    loop {
        for _ in 0..50 {
            let number = deliveries.len().to_string();
            deliveries.push(producer.send(Message::to(topic).key(&number).value(&number)).await?);
        }
        sleep(Duration::from_millis(20)).await;
    }
}

async fn every_record_is_at_its_offset_after_each_broker_is_killed(kafka: &Kafka) -> Result<()> {
    let (admin, topic) = (kafka.admin(), unique("killed"));
    admin.create_topic(&topic, 6, &[("min.insync.replicas", "2")]).await?;
    let config = config(kafka).linger(Duration::ZERO).delivery_timeout(Duration::from_secs(600));
    let (producer, mut deliveries) = (Producer::connect(config).await?, Vec::new());
    let catches_up = async || {
        let stats = producer.stats();
        let taken = stats.records_written + stats.pending_records + 500;
        eventually("writes to go on", || async { Ok(producer.stats().records_written > taken) })
            .await?;
        anyhow::Ok(producer.flush().await?)
    };
    let faults = async {
        for broker in kafka.brokers() {
            catches_up().await?;
            // Frozen first, so that it dies with requests that it has not answered.
            broker.freeze()?;
            sleep(Duration::from_millis(200)).await;
            broker.kill().await?;
            catches_up().await?;
            broker.start().await?;
            admin.in_sync(&topic).await?;
            admin.in_sync(super::OFFSETS).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = traffic(&producer, &topic, &mut deliveries) => outcome?,
        outcome = faults => outcome?,
    }
    producer.close().await?;
    let stats = producer.stats();
    println!("{stats:?}");
    assert!(stats.retries > 0, "no batch was ever sent again");

    let mut promised: BTreeMap<i32, Vec<(i64, String)>> = BTreeMap::new();
    for (delivery, number) in deliveries.into_iter().zip(0..) {
        let written = delivery.await?;
        promised
            .entry(written.partition())
            .or_default()
            .push((written.offset().unwrap(), number.to_string()));
    }
    let mut found: BTreeMap<i32, Vec<(i64, String)>> = BTreeMap::new();
    for record in read(kafka, &topic).await? {
        let value = String::from_utf8_lossy(record.value().unwrap_or_default()).into();
        found.entry(record.partition()).or_default().push((record.offset(), value));
    }
    assert!(found == promised, "the log is not what the deliveries said, in the order of sending");
    Ok(())
}
