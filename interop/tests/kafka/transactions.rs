//! Consuming beside transactional producers.

use std::time::Duration;

use anyhow::Result;
use ottla_interop::*;

use crate::support::*;

fn offsets(digest: &Digest) -> Vec<i64> {
    digest.offsets("").into_values().flatten().collect()
}

#[tokio::test]
async fn a_commit_passes_trailing_markers_and_aborted_records() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (kafka.topic("markers", 1).await?, unique("markers"));
    let producer = kafka.producer(Library::Java).transactional().open().await?;
    producer.begin().await?;
    producer.send_bulk(&topic, Bulk::new(3)).await?;
    producer.commit().await?;
    producer.begin().await?;
    producer.send_bulk(&topic, Bulk::new(3)).await?;
    producer.abort().await?;
    written(kafka, &topic, 8).await?;

    let (mut consumer, mut read) =
        (subscribed(config(kafka, &group), &topic).await?, Digest::default());
    read_to(&mut consumer, &mut read, &topic, &[(0, 8)].into()).await?;
    consumer.commit().await?;
    assert_eq!(offsets(&read), [0, 1, 2]);
    assert_eq!(kafka.admin().committed_offsets(&group, &topic).await?, [(0, 8)].into());
    Ok(())
}

#[tokio::test]
async fn an_open_transaction_holds_back_the_records_behind_it() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "open", 1, 2).await?, unique("open"));
    let transactional = kafka.producer(Library::Librdkafka).transactional().open().await?;
    transactional.begin().await?;
    transactional.send_bulk(&topic, Bulk::new(2)).await?;
    kafka.producer(Library::Java).open().await?.send_bulk(&topic, Bulk::new(2)).await?;

    let (mut consumer, mut read) =
        (subscribed(config(kafka, &group), &topic).await?, Digest::default());
    read_to(&mut consumer, &mut read, &topic, &[(0, 2)].into()).await?;
    consumer.commit().await?;
    assert_eq!(offsets(&read), [0, 1]);
    assert_eq!(kafka.admin().committed_offsets(&group, &topic).await?, [(0, 2)].into());
    assert_eq!(
        consumer.end_offsets(consumer.assignment()).await?.into_values().collect::<Vec<_>>(),
        [2]
    );

    transactional.abort().await?;
    read_to(&mut consumer, &mut read, &topic, &[(0, 7)].into()).await?;
    assert_eq!(offsets(&read), [0, 1, 4, 5]);
    Ok(())
}

#[tokio::test]
async fn a_new_owner_waits_for_offsets_in_an_open_transaction() -> Result<()> {
    let kafka = Kafka::shared().await?;
    for (commit, start) in [(true, 7), (false, 2)] {
        let (topic, group) = (filled(kafka, "pending", 1, 10).await?, unique("pending"));
        kafka.admin().commit(&group, &topic, 0, 2, "").await?;
        let producer = kafka.producer(Library::Java).transactional().open().await?;
        let outsider = GroupMetadata {
            group_id: group.clone(),
            generation: -1,
            member_id: String::new(),
            instance_id: None,
        };
        producer.begin().await?;
        producer.send_offsets(&outsider, &topic, &[(0, 7)]).await?;

        let (mut consumer, mut read) =
            (subscribed(config(kafka, &group), &topic).await?, Digest::default());
        read_until(&mut consumer, &mut read, async |consumer| {
            Ok(!consumer.assignment().is_empty())
        })
        .await?;
        assert!(tokio::time::timeout(Duration::from_secs(1), consumer.poll()).await.is_err());
        assert_eq!(offsets(&read), [0; 0]);

        if commit {
            producer.commit().await?
        } else {
            producer.abort().await?
        }
        read_to(&mut consumer, &mut read, &topic, &[(0, 10)].into()).await?;
        assert_eq!(offsets(&read), (start..10).collect::<Vec<_>>());
    }
    Ok(())
}

#[tokio::test]
async fn group_metadata_lets_a_transaction_commit_offsets_until_the_generation_moves() -> Result<()>
{
    let kafka = Kafka::shared().await?;
    for library in [Library::Java, Library::Librdkafka] {
        let (topic, group) = (filled(kafka, "fenced", 1, 10).await?, unique("fenced"));
        let mut consumer =
            subscribed(config(kafka, &group).enable_auto_commit(false), &topic).await?;
        drop(poll(&mut consumer).await?);
        let ours = consumer.group_metadata().expect("it has joined");
        let metadata = GroupMetadata {
            group_id: ours.group_id().to_owned(),
            generation: ours.generation(),
            member_id: ours.member_id().to_owned(),
            instance_id: ours.instance_id().map(str::to_owned),
        };

        let producer = kafka.producer(library).transactional().open().await?;
        producer.begin().await?;
        producer.send_offsets(&metadata, &topic, &[(0, 6)]).await?;
        producer.commit().await?;
        let committed = consumer.committed(consumer.assignment()).await?;
        assert_eq!(committed.values().map(|commit| commit.offset()).collect::<Vec<_>>(), [6]);

        consumer.request_rebalance()?;
        read_until(&mut consumer, &mut Digest::default(), async |consumer| {
            Ok(consumer.group_metadata().is_some_and(|now| now.generation() > metadata.generation))
        })
        .await?;
        producer.begin().await?;
        let refusal =
            producer.send_offsets(&metadata, &topic, &[(0, 10)]).await.unwrap_err().to_string();
        assert!(refusal.contains("generation"), "{refusal}");
        producer.abort().await?;
        consumer.close().await?;
        assert_eq!(kafka.admin().committed_offsets(&group, &topic).await?, [(0, 6)].into());
    }
    Ok(())
}
