//! ottla's producer, judged by what other clients then read.

mod copiers;
mod refusals;
mod transactions;

use anyhow::{Result, ensure};
use ottla_consumer::OwnedRecord;
use ottla_interop::{
    Codec, Digest, Fields, Isolation, Kafka, Library, Record, Version, cache, within,
};
use ottla_producer::{Acks, Message, Partitioner, Producer, ProducerConfig};

use crate::support;

pub(crate) fn config(kafka: &Kafka) -> ProducerConfig {
    ProducerConfig::new(kafka.address())
}

/// All that a `read_committed` consumer finds in a topic.
pub(crate) async fn read(kafka: &Kafka, topic: &str) -> Result<Vec<OwnedRecord>> {
    let config = support::config(kafka, topic).enable_auto_commit(false);
    let mut consumer = ottla_consumer::Consumer::connect(config).await?;
    let ends = kafka.admin().end_offsets(topic).await?;
    let name = |number: &i32| ottla_consumer::TopicPartition::new(topic, *number);
    consumer.assign(ends.keys().map(|number| (name(number), 0)))?;
    let mut records = Vec::new();
    for (number, end) in &ends {
        within("the end of the topic", async {
            while consumer.position(&name(number)).await? < *end {
                let pause = std::time::Duration::from_millis(100);
                if let Ok(polled) = tokio::time::timeout(pause, consumer.poll()).await {
                    records.extend(polled?.iter().map(|record| record.copy()));
                }
            }
            anyhow::Ok(())
        })
        .await??;
    }
    Ok(records)
}

/// The values of a topic's records, in the order of its partitions and their offsets.
pub(crate) async fn values(kafka: &Kafka, topic: &str) -> Result<Vec<String>> {
    let mut records = read(kafka, topic).await?;
    records.sort_by_key(OwnedRecord::partition);
    Ok(records
        .iter()
        .map(|it| String::from_utf8_lossy(it.value().unwrap_or_default()).into())
        .collect())
}

async fn librdkafkas_digest(kafka: &Kafka, topic: &str) -> Result<Digest> {
    let mut command = cache::python("reader.py").await?;
    command.args([kafka.address(), topic]);
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Compares what was sent, at the offsets that the producer gave, with what others read.
async fn others_read_every_codec(kafka: &Kafka) -> Result<()> {
    let (topic, mut sent) = (kafka.topic("codecs", 3).await?, Digest::default());
    let mut rng = fastrand::Rng::with_seed(1);
    for codec in Codec::ALL {
        let mut config = config(kafka);
        config.set("compression.type", codec.name())?;
        let producer = Producer::connect(config).await?;
        let mut deliveries = Vec::new();
        for number in 0..600 {
            // Some records span several blocks of lz4 and snappy.
            let size = if number % 200 == 7 { 150_000 } else { rng.usize(..300) };
            let value =
                (number % 11 != 0).then(|| (0..size).map(|_| rng.u8(..16)).collect::<Vec<_>>());
            let key = (number % 3 != 0).then(|| "k".repeat(number % 20));
            let headers = [("é", Some(&b"\xff"[..])), ("é", None), ("", Some(b""))];
            let headers = headers[..number % 4].to_vec();
            let message = Message::to(&topic).key(key.as_ref()).value(value.as_ref());
            let message = headers.iter().fold(message, |it, &(name, value)| it.header(name, value));
            let timestamp =
                (number % 2 == 0).then(|| rng.i64(1_700_000_000_000..1_700_000_900_000));
            deliveries.push((
                producer.send(message.timestamp(timestamp)).await?,
                key,
                value,
                headers,
            ));
        }
        producer.close().await?;
        for (delivery, key, value, headers) in deliveries {
            let written = delivery.await?;
            sent.push(&Fields {
                partition: written.partition(),
                offset: written.offset().unwrap(),
                timestamp: written.timestamp(),
                log_append_time: false,
                leader_epoch: Some(0),
                key: key.as_deref().map(str::as_bytes),
                value: value.as_deref(),
                headers: headers.iter().map(|(name, value)| (name.as_bytes(), *value)).collect(),
            });
        }
    }
    assert_eq!(sent.len(), 3000);
    kafka.digest(&topic, Isolation::ReadCommitted).await?.ensure_same_as(&sent)?;
    librdkafkas_digest(kafka, &topic).await?.ensure_same_as(&sent)
}

#[tokio::test]
async fn java_and_librdkafka_read_every_codec() -> Result<()> {
    others_read_every_codec(Kafka::shared().await?).await
}

#[tokio::test]
async fn keys_land_where_java_and_librdkafka_put_them() -> Result<()> {
    let kafka = Kafka::shared().await?;
    for (library, name, partitioner) in [
        (Library::Java, None, Partitioner::default()),
        (Library::Librdkafka, None, Partitioner::ConsistentRandom),
        (Library::Librdkafka, Some("consistent"), Partitioner::Consistent),
        (Library::Librdkafka, Some("murmur2"), Partitioner::Murmur2),
        (Library::Librdkafka, Some("fnv1a"), Partitioner::Fnv1a),
    ] {
        let topic = kafka.topic("keys", 7).await?;
        let peer =
            name.iter().fold(kafka.producer(library), |it, name| it.set("partitioner", name));
        let keys = (0..100_usize).map(|number| format!("{}{number}", "é".repeat(number % 9)));
        peer.open()
            .await?
            .send(&topic, keys.map(|key| Record::new("").key(key).partition(-1)))
            .await?;
        let producer =
            Producer::connect(config(kafka).partitioner(partitioner).linger(Default::default()))
                .await?;
        let theirs = read(kafka, &topic).await?;
        assert_eq!(theirs.len(), 100);
        for record in theirs {
            let written = producer.send(Message::to(&topic).key(record.key())).await?.await?;
            assert_eq!(written.partition(), record.partition(), "{partitioner:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn weaker_acks_and_the_brokers_own_timestamps_work() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic_with("acks", 1, &[("message.timestamp.type", "LogAppendTime")]).await?;
    let leader = Producer::connect(config(kafka).acks(Acks::Leader)).await?;
    let written = leader.send(Message::to(&topic).value("0").timestamp(5)).await?.await?;
    let nobody = Producer::connect(config(kafka).acks(Acks::None).batch_size(100)).await?;
    for number in 1..100 {
        nobody.send(Message::to(&topic).value(number.to_string())).await?;
    }
    nobody.close().await?;
    support::written(kafka, &topic, 100).await?;
    assert_eq!(values(kafka, &topic).await?, (0..100).map(|it| it.to_string()).collect::<Vec<_>>());
    assert_eq!(read(kafka, &topic).await?[0].timestamp(), Some(written.timestamp()));
    Ok(())
}

#[tokio::test]
async fn a_throttled_producer_writes_each_record_once() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic("quota", 2).await?;
    kafka.admin().set_quota(&topic, "producer_byte_rate", 100_000).await?;

    // A quota allows a burst of about ten seconds' worth. The rest takes about ten seconds more.
    let producer =
        Producer::connect(config(kafka).client_id(&topic).max_request_size(50_000)).await?;
    let start = std::time::Instant::now();
    for _ in 0..2000 {
        producer.send(Message::to(&topic).value(&[0; 1000])).await?;
    }
    producer.flush().await?;
    assert!(start.elapsed().as_secs() >= 2, "the broker did not throttle");
    assert_eq!(kafka.admin().end_offsets(&topic).await?.values().sum::<i64>(), 2000);
    assert_eq!(producer.stats().faults, 0);
    Ok(())
}

/// Everything that one broker can show. `tests/kafka/releases.rs` has a broker of each old release.
pub(crate) async fn works_on(kafka: &Kafka, version: Version) -> Result<()> {
    tokio::try_join!(
        others_read_every_codec(kafka),
        refusals::bad_records_fail_alone(kafka),
        refusals::goes_on_after_its_records_or_its_topic_are_deleted(kafka),
        transactions::commits_and_aborts(kafka),
        transactions::fences(kafka),
        transactions::aborts_when_a_record_fails(kafka, version > Version::V2_1),
    )?;
    // Version 1 of the transaction protocol.
    if version == Version::V3_9 {
        copiers::copy_each_record_once(kafka, copiers::EAGER).await?;
    }
    Ok(())
}
