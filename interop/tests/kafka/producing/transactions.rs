//! Transactions. Kafka 4 has version 2 of the protocol, and the older releases version 1.

use std::time::Duration;

use anyhow::Result;
use ottla_interop::{Isolation, Kafka, eventually};
use ottla_producer::{
    Error, GroupMetadata, Message, ProducerConfig, TopicPartition, Transaction,
    TransactionalProducer,
};

use super::values;

/// The topic's name is also the transactional id and the group.
fn config(kafka: &Kafka, topic: &str) -> ProducerConfig {
    super::config(kafka).transactional_id(topic)
}

/// A transaction that has written `number` to both partitions, and sends it as the group's offset.
async fn writing(
    producer: &TransactionalProducer,
    topic: &str,
    number: i64,
) -> Result<Transaction> {
    let transaction = producer.begin().await?;
    for partition in 0..2 {
        let message = Message::to(topic).partition(partition).value(number.to_string());
        transaction.send(message).await?.await?;
    }
    let group = GroupMetadata::new(topic, "", -1, None);
    transaction.send_offsets([(TopicPartition::new(topic, 0), number)], &group)?;
    Ok(transaction)
}

async fn ensure_committed(kafka: &Kafka, topic: &str, numbers: &[i64]) -> Result<()> {
    let expected: Vec<_> = numbers.repeat(2).iter().map(i64::to_string).collect();
    eventually("the markers", || async {
        let offsets = kafka.admin().committed_offsets(topic, topic).await?;
        let java = kafka.digest(topic, Isolation::ReadCommitted).await?;
        Ok(offsets.get(&0) == numbers.last() && java.len() >= expected.len())
    })
    .await?;
    assert_eq!(values(kafka, topic).await?, expected);
    Ok(())
}

pub(super) async fn commits_and_aborts(kafka: &Kafka) -> Result<()> {
    let topic = kafka.topic("ledger", 2).await?;
    let producer = TransactionalProducer::connect(config(kafka, &topic)).await?;
    for number in 0..12 {
        let transaction = writing(&producer, &topic, number).await?;
        match number % 4 {
            0 => transaction.abort().await?,
            1 => drop(transaction),
            _ => transaction.commit().await?,
        }
        producer.begin().await?.commit().await?;
    }
    producer.close().await?;
    ensure_committed(kafka, &topic, &[2, 3, 6, 7, 10, 11]).await
}

pub(super) async fn fences(kafka: &Kafka) -> Result<()> {
    let topic = kafka.topic("zombie", 2).await?;
    let zombie = TransactionalProducer::connect(config(kafka, &topic)).await?;
    let transaction = writing(&zombie, &topic, 1).await?;
    let successor = TransactionalProducer::connect(config(kafka, &topic)).await?;
    let open = writing(&successor, &topic, 2).await?;
    let _ = transaction.send(Message::to(&topic).value("late")).await;
    let error = transaction.commit().await.unwrap_err();
    assert!(matches!(error, Error::Fenced { .. }), "{error}");
    open.commit().await?;
    ensure_committed(kafka, &topic, &[2]).await
}

/// Before Kafka 2.5 the producer cannot go on afterwards.
pub(super) async fn aborts_when_a_record_fails(kafka: &Kafka, recovers: bool) -> Result<()> {
    let topic = kafka.topic_with("failing", 2, &[("max.message.bytes", "1000")]).await?;
    let mut producer = TransactionalProducer::connect(config(kafka, &topic)).await?;
    let transaction = writing(&producer, &topic, 1).await?;
    transaction.send(Message::to(&topic).value(vec![0; 2000])).await?;
    let error = transaction.commit().await.unwrap_err();
    assert!(
        matches!(error, Error::Aborted { .. }) && error.to_string().contains("TOO_LARGE"),
        "{error}"
    );
    if !recovers {
        assert!(producer.begin().await.is_err_and(|error| error.is_fatal()));
        producer = TransactionalProducer::connect(config(kafka, &topic)).await?;
    }
    writing(&producer, &topic, 2).await?.commit().await?;
    ensure_committed(kafka, &topic, &[2]).await
}

#[tokio::test]
async fn only_committed_records_and_offsets_take_effect() -> Result<()> {
    commits_and_aborts(Kafka::shared().await?).await
}

#[tokio::test]
async fn a_successor_fences_its_predecessor() -> Result<()> {
    fences(Kafka::shared().await?).await
}

#[tokio::test]
async fn a_failed_record_aborts_its_transaction() -> Result<()> {
    aborts_when_a_record_fails(Kafka::shared().await?, true).await
}

#[tokio::test]
async fn a_producer_outlives_a_transaction_that_timed_out() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic("slow", 2).await?;
    let config = config(kafka, &topic).transaction_timeout(Duration::from_secs(8));
    let producer = TransactionalProducer::connect(config).await?;
    let transaction = writing(&producer, &topic, 1).await?;
    crate::support::written(kafka, &topic, 4).await?;
    let error = transaction.commit().await.unwrap_err();
    assert!(matches!(error, Error::Aborted { .. }), "{error}");
    writing(&producer, &topic, 2).await?.commit().await?;
    ensure_committed(kafka, &topic, &[2]).await
}
