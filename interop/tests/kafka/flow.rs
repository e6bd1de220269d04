//! Flow control behind slow or stuck work, and over a narrow link.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use ottla_consumer::{BatchErrorKind, Consumer, Error, Processor, TopicPartition};
use ottla_interop::*;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::support::*;

const MB: usize = 1_000_000;

/// A new topic with `bulk` in batches of up to `batch_size` bytes before compression.
async fn backlog(partitions: i32, bulk: Bulk, batch_size: usize, codec: Codec) -> Result<String> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic_with("flow", partitions, &[("max.message.bytes", "8000000")]).await?;
    let producer = kafka.producer(Library::Java).codec(codec).set("batch.size", batch_size);
    let producer = producer.set("linger.ms", 10_000).set("max.request.size", 8 * MB);
    producer.open().await?.send_bulk(&topic, bulk).await?;
    Ok(topic)
}

async fn read(consumer: &mut Consumer, records: usize) -> Result<()> {
    let mut count = 0;
    while count < records {
        count += poll(consumer).await?.len();
    }
    Ok(())
}

#[tokio::test]
async fn a_slow_processor_downloads_its_backlog_once() -> Result<()> {
    const RECORDS: u64 = 3200;
    let kafka = Kafka::shared().await?;
    let bulk = Bulk::new(RECORDS).value_size(10_000).run(RECORDS / 16);
    let topic = backlog(16, bulk, 64 << 10, Codec::None).await?;
    let config = config(kafka, &unique("flow")).prefetch_max_bytes(8 * MB).max_unacked_records(800);
    let consumer = subscribed(config, &topic).await?;

    let (handle, handled) = (consumer.handle(), Arc::new(AtomicU64::new(0)));
    let counter = handled.clone();
    let processor = Processor::new(move |_, _| {
        counter.fetch_add(1, Relaxed);
        async {
            sleep(Duration::from_millis(23)).await;
            Ok(())
        }
    });
    let all = eventually("every record", || async { Ok(handled.load(Relaxed) == RECORDS) });
    processor.run(consumer, all).await?;
    assert_eq!(handled.load(Relaxed), RECORDS);
    let times = handle.stats().bytes_received as f64 / (RECORDS * 10_000) as f64;
    assert!(times <= 1.1, "the backlog was downloaded {times:.2} times");
    Ok(())
}

#[tokio::test]
async fn stuck_partitions_are_named_and_the_rest_flow() -> Result<()> {
    const HEALTHY: u64 = 2000;
    let kafka = Kafka::shared().await?;
    let hot = backlog(14, Bulk::new(14 * 6000).keys(1), 16 << 10, Codec::None).await?;
    let healthy = kafka.topic("flow", 2).await?;
    let config = config(kafka, &unique("flow")).fault_report_interval(Duration::from_secs(2));
    let consumer = Consumer::connect(config).await?;
    consumer.subscribe([&hot, &healthy])?;

    let (handled, named) = (Arc::new(AtomicU64::new(0)), Arc::new(Mutex::new(BTreeSet::new())));
    let (counter, names, stuck) = (handled.clone(), named.clone(), hot.clone());
    let processor = Processor::new(move |record, _| {
        let (counter, is_stuck) = (counter.clone(), record.topic() == stuck);
        async move {
            if is_stuck {
                std::future::pending::<()>().await;
            }
            counter.fetch_add(1, Relaxed);
            Ok(())
        }
    });
    let processor = processor.on_error(move |error| {
        if let Error::Stalled { partition, .. } = error {
            names.lock().unwrap().insert(partition);
        }
        Ok(())
    });
    let scene = async {
        let are_named = || {
            let named = named.lock().unwrap();
            (0..14).all(|number| named.contains(&TopicPartition::new(&*hot, number)))
        };
        eventually("a report of each stuck partition", || async { Ok(are_named()) }).await?;
        kafka.producer(Library::Java).open().await?.send_bulk(&healthy, Bulk::new(HEALTHY)).await?;
        eventually("the healthy records", || async { Ok(handled.load(Relaxed) == HEALTHY) }).await
    };
    tokio::select! {
        outcome = scene => outcome,
        outcome = processor.run(consumer, std::future::pending::<()>()) => bail!("{outcome:?}"),
    }
}

#[tokio::test]
async fn the_lag_of_a_paused_and_of_a_held_partition_follows_the_log() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = filled(kafka, "flow", 2, 2000).await?;
    let config = config(kafka, &unique("flow")).max_unacked_records(100).prefetch_max_bytes(MB);
    let mut consumer = Consumer::connect(config).await?;
    let [paused, held] = [0, 1].map(|number| TopicPartition::new(&*topic, number));
    consumer.assign([paused.clone(), held])?;
    within("a position", consumer.position(&paused)).await??;
    consumer.pause([paused])?;
    let unfinished = within("records", consumer.poll_tracked()).await??;

    kafka.producer(Library::Java).open().await?.send_bulk(&topic, Bulk::new(60_000)).await?;
    let behind = 62_000 - unfinished.len() as u64;
    eventually("the true lag", || async { Ok(consumer.stats().total_lag() == behind) }).await?;
    assert!(consumer.stats().bytes_received < 3 * MB as u64, "it is known without the records");
    Ok(())
}

#[tokio::test]
async fn paused_partitions_keep_no_more_than_the_bound_decompressed() -> Result<()> {
    const RECORDS: usize = 8 * 200;
    let kafka = Kafka::shared().await?;
    let bulk = Bulk::new(RECORDS as u64).value_size(10_000).run(200);
    let topic = backlog(8, bulk, 3 * MB, Codec::Zstd).await?;
    let config = config(kafka, &unique("flow")).prefetch_max_bytes(4 * MB).max_poll_records(10);
    let (mut consumer, mut digest) = (subscribed(config, &topic).await?, Digest::default());
    while consumer.paused().len() < 8 {
        let records = poll(&mut consumer).await?;
        records.iter().for_each(|record| digest.push(&fields(&record)));
        consumer.pause(records.partitions().map(|each| each.topic_partition().clone()))?;
        let prefetched = consumer.stats().prefetched_bytes;
        assert!(prefetched <= 7 * MB, "{prefetched} bytes are more than the bound and a batch");
    }
    consumer.resume(consumer.paused())?;
    read_to(&mut consumer, &mut digest, &topic, &kafka.admin().end_offsets(&topic).await?).await?;
    digest.ensure_same_as(&kafka.digest(&topic, Isolation::ReadCommitted).await?)
}

#[tokio::test]
async fn an_oversized_record_stops_only_its_partition_until_a_seek() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = filled(kafka, "flow", 3, 30).await?;
    let producer = kafka.producer(Library::Java).open().await?;
    producer.send_bulk(&topic, Bulk::new(1).value_size(900_000)).await?;
    producer.send_bulk(&topic, Bulk::new(3000)).await?;
    let config = config(kafka, &unique("flow")).max_response_bytes(500_000);
    let mut consumer = subscribed(config, &topic).await?;

    let (mut counts, mut report) = ([0; 3], None);
    while counts != [10, 1010, 1010] || report.is_none() {
        match within("records or a report", consumer.recv()).await? {
            Ok(record) => counts[record.partition() as usize] += 1,
            Err(Error::BadBatch { partition, offset, resume_offset, kind, .. }) => {
                report = Some((partition, offset, resume_offset, kind));
            }
            Err(error) => return Err(error.into()),
        }
    }
    let first = TopicPartition::new(&*topic, 0);
    assert_eq!(report, Some((first.clone(), 10, Some(11), BatchErrorKind::TooLarge)));
    consumer.seek(&first, 11)?;
    read(&mut consumer, 1000).await
}

#[tokio::test]
async fn a_large_minimum_is_waited_for_and_no_longer() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = backlog(1, Bulk::new(400).value_size(10_000), 64 << 10, Codec::None).await?;
    // A fetch that asks for less than its minimum would wait for longer than this test.
    let config = config(kafka, &unique("flow")).fetch_min_bytes(8 * MB);
    let mut consumer = Consumer::connect(config.fetch_max_wait(2 * PATIENCE)).await?;
    consumer.assign([(TopicPartition::new(&*topic, 0), 0)])?;
    assert!(timeout(Duration::from_secs(2), consumer.poll()).await.is_err(), "4 MB were enough");
    let more = Bulk::new(2000).value_size(10_000);
    kafka.producer(Library::Java).open().await?.send_bulk(&topic, more).await?;
    read(&mut consumer, 1200).await
}

#[tokio::test]
async fn a_response_that_takes_longer_than_the_request_timeout_arrives() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = backlog(1, Bulk::new(1).value_size(3 * MB), 0, Codec::None).await?;
    let proxy = Proxy::start(kafka.address().parse()?).await?;
    proxy.set(ProxyMode::Limit(450_000.try_into()?));
    let address = proxy.address();
    let config = config(kafka, &unique("flow")).connector(move |_, _| TcpStream::connect(address));
    read(&mut subscribed(config.request_timeout(Duration::from_secs(3)), &topic).await?, 1).await
}
