use ottla_producer::{Error, Message, Producer, ProducerConfig};

use super::*;

#[tokio::test]
async fn a_producer_logs_in_with_the_consumers_settings() -> Result<()> {
    let secured = secured().await?;
    let topic = secured.kafka.topic("secured", 1).await?;
    let consumers = secured.config("LOGIN", &login("SCRAM-SHA-512"))?;
    let config = ProducerConfig::from(ottla_producer::ClientConfig::from(&consumers));
    let refusal = Producer::connect(config.clone().sasl_password("wrong-secret")).await;
    assert!(matches!(refusal, Err(Error::Authentication { .. })), "{refusal:?}");

    let producer = Producer::connect(config).await?;
    let denied = producer.send(Message::to("forbidden")).await?.await.unwrap_err();
    assert!(denied.to_string().contains("TOPIC_AUTHORIZATION_FAILED"), "{denied}");
    for _ in 0..RECORDS {
        producer.send(Message::to(&topic).value(&[7; 2000])).await?;
    }
    producer.close().await?;
    assert_eq!(secured.kafka.admin().end_offsets(&topic).await?[&0], RECORDS as i64);
    Ok(())
}
