//! Records and topics that a broker refuses.

use std::time::Duration;

use anyhow::Result;
use ottla_interop::{Kafka, eventually, unique};
use ottla_producer::{Error, ErrorCode, Message, Producer};

use super::{config, values};

pub(super) async fn bad_records_fail_alone(kafka: &Kafka) -> Result<()> {
    let settings = [("max.message.bytes", "3000"), ("cleanup.policy", "compact")];
    let topic = kafka.topic_with("picky", 1, &settings).await?;
    let producer = Producer::connect(config(kafka).linger(Duration::from_secs(1))).await?;
    let mut deliveries = Vec::new();
    for number in 0..1000 {
        let (key, value) = match number % 250 {
            0 => (None, "a compacted topic needs keys".to_owned()),
            100 => (Some("large".to_owned()), "x".repeat(4000)),
            _ => (Some(number.to_string()), number.to_string()),
        };
        deliveries.push(producer.send(Message::to(&topic).key(key).value(value)).await?);
    }
    let error = producer.flush().await.unwrap_err();
    assert!(
        matches!(error, Error::Undelivered { records: 8, .. }) && !error.is_in_doubt(),
        "{error}"
    );

    let mut expected = Vec::new();
    for (delivery, number) in deliveries.into_iter().zip(0..) {
        use ErrorCode as E;
        match (number % 250, delivery.await) {
            (0, Err(Error::Partition { code: E::INVALID_RECORD | E::CORRUPT_MESSAGE, .. })) => {}
            (100, Err(Error::Partition { code: E::MESSAGE_TOO_LARGE, .. })) => {}
            (_, outcome) => {
                assert_eq!(outcome?.offset(), Some(expected.len() as i64));
                expected.push(number.to_string());
            }
        }
    }
    assert_eq!(values(kafka, &topic).await?, expected);
    Ok(producer.close().await?)
}

pub(super) async fn goes_on_after_its_records_or_its_topic_are_deleted(
    kafka: &Kafka,
) -> Result<()> {
    let (admin, topic) = (kafka.admin(), kafka.topic("deleted", 1).await?);
    let config = config(kafka).batch_size(0).missing_topic_timeout(Duration::from_secs(60));
    let producer = Producer::connect(config).await?;
    let write = async |count: i64| {
        for number in 0..count {
            producer.send(Message::to(&topic).value(number.to_string())).await?;
        }
        producer.flush().await
    };
    write(10).await?;
    admin.delete_records(&topic, 0, 10).await?;
    write(10).await?;
    assert_eq!(admin.end_offsets(&topic).await?[&0], 20);

    admin.delete_topic(&topic).await?;
    eventually("the topic's successor", || async {
        admin.create_topic(&topic, 1, &[]).await.map(|()| true)
    })
    .await?;
    write(3).await?;
    assert_eq!(values(kafka, &topic).await?, ["0", "1", "2"]);
    Ok(producer.close().await?)
}

#[tokio::test]
async fn a_bad_record_fails_alone() -> Result<()> {
    bad_records_fail_alone(Kafka::shared().await?).await
}

#[tokio::test]
async fn deleted_records_and_a_recreated_topic_do_not_stop_the_producer() -> Result<()> {
    goes_on_after_its_records_or_its_topic_are_deleted(Kafka::shared().await?).await
}

#[tokio::test]
async fn a_missing_topic_fails_and_a_new_partition_is_found() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, absent) = (kafka.topic("growing", 1).await?, unique("absent"));
    let producer = Producer::connect(config(kafka)).await?;
    let missing = producer.send(Message::to(&absent)).await?;
    producer.send(Message::to(&topic)).await?.await?;
    kafka.admin().add_partitions(&topic, 2).await?;
    assert_eq!(producer.send(Message::to(&topic).partition(1)).await?.await?.offset(), Some(0));

    let future =
        producer.send(Message::to(&topic).timestamp(i64::MAX / 2)).await?.await.unwrap_err();
    assert!(
        matches!(future, Error::Partition { code: ErrorCode::INVALID_TIMESTAMP, .. }),
        "{future}"
    );
    assert!(matches!(missing.await, Err(Error::UnknownTopic { topic, .. }) if topic == absent));
    Ok(producer.close().await?)
}
