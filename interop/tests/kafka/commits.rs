//! What a consumer leaves behind for the next one.

use std::time::Duration;

use anyhow::Result;
use ottla_consumer::{CommitOffset, Consumer};
use ottla_interop::*;

use crate::support::*;

#[tokio::test]
async fn a_restart_resumes_with_no_gap_and_no_replay() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "restart", 4, 10_000).await?, unique("restart"));
    let mut read = Digest::default();
    // Each life ends in the middle of a batch, with more prefetched.
    for _ in 0..3 {
        let mut consumer = subscribed(config(kafka, &group).max_poll_records(333), &topic).await?;
        for _ in 0..4 {
            poll(&mut consumer).await?.iter().for_each(|record| read.push(&fields(&record)));
        }
        read.push(&fields(&within("a record", consumer.recv()).await??.as_record()));
        consumer.commit().await?;
        consumer.close().await?;

        let committed = kafka.admin().committed_offsets(&group, &topic).await?;
        assert_eq!(committed.values().sum::<i64>(), i64::try_from(read.len())?);
        assert_eq!(kafka.admin().describe_group(&group).await?.state, "Empty");
    }

    let ends = kafka.admin().end_offsets(&topic).await?;
    let mut consumer = subscribed(config(kafka, &group), &topic).await?;
    read_to(&mut consumer, &mut read, &topic, &ends).await?;
    consumer.commit().await?;
    consumer.close().await?;
    read.ensure_same_as(&kafka.digest(&topic, Isolation::ReadCommitted).await?)?;
    let commits = kafka.admin().committed(&group, &topic).await?;
    let at_the_end = Committed { offset: 2500, leader_epoch: Some(0), metadata: String::new() };
    assert_eq!(commits.into_values().collect::<Vec<_>>(), vec![at_the_end; 4]);
    Ok(())
}

#[tokio::test]
async fn closing_after_a_handler_fails_loses_nothing() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "failing", 1, 2000).await?, unique("failing"));
    let committed = async || kafka.admin().committed_offsets(&group, &topic).await;
    let eager_commits = config(kafka, &group).auto_commit_interval(Duration::from_millis(10));
    let mut consumer = subscribed(eager_commits, &topic).await?;
    let handled = i64::try_from(poll(&mut consumer).await?.len())?;
    let unfinished = poll(&mut consumer).await?;
    assert!(unfinished.len() > 2);

    // The handler is slow enough for the timer to commit, and then fails on the third record.
    eventually("an automatic commit", || async { Ok(!committed().await?.is_empty()) }).await?;
    assert_eq!(unfinished.iter().nth(2).map(|record| record.offset()), Some(handled + 2));
    consumer.close().await?;

    assert_eq!(committed().await?, [(0, handled)].into());
    let rest = read_all(kafka, config(kafka, &group), &topic).await?;
    assert_eq!(
        rest.offsets(&topic),
        [(Partition::new(&topic, 0), (handled..2000).collect())].into()
    );
    Ok(())
}

#[tokio::test]
async fn a_commit_larger_than_the_brokers_batch_limit_succeeds() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (kafka.topic("large-commit", 300).await?, unique("large-commit"));
    let consumer = Consumer::connect(config(kafka, &group)).await?;
    let offset = CommitOffset::new(0).with_metadata("x".repeat(4000));
    let partitions = consumer.partitions_for(&topic).await?;
    consumer.commit_offsets(partitions.iter().map(|partition| (partition, offset.clone()))).await?;

    let commits = kafka.admin().committed(&group, &topic).await?;
    assert_eq!(commits.values().filter(|commit| commit.metadata == offset.metadata()).count(), 300);
    kafka.admin().delete_topic(&topic).await
}
