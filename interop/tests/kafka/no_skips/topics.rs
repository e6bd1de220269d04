//! Topics that are recreated, grow or appear.

use std::sync::Mutex;

use ottla_consumer::Processor;
use tokio::time::sleep;

use super::*;

pub(super) async fn backlog_is_not_committed_to_a_recreated_topic(stage: &Stage<'_>) -> Result<()> {
    const NEW_SIZE: usize = 10;
    let fill = async |bulk| {
        // If a new partition refuses the first batch and takes the second, Java never recovers.
        let producer = stage.kafka.producer(Library::Java).set("batch.size", 256 << 10);
        let producer = producer.set("max.in.flight.requests.per.connection", 1).open().await?;
        producer.send_bulk(&stage.topic, bulk).await
    };
    let handled = Arc::new(Mutex::new(BTreeSet::new()));
    let processor = || {
        let handled = Arc::clone(&handled);
        let processor = Processor::new(move |record, _| {
            let handled = Arc::clone(&handled);
            async move {
                sleep(Duration::from_millis(20)).await;
                if record.value().is_some_and(|value| value.len() == NEW_SIZE) {
                    handled.lock().unwrap().insert(record.offset());
                }
                Ok(())
            }
        });
        // The topic is missing for a moment.
        processor.concurrency(2).on_error(|_| Ok(()))
    };
    fill(Bulk::new(15_000).value_size(1000)).await?;

    let first = stage.member(stage.earliest()).await?;
    let (handle, mut played) = (first.handle(), Ok(()));
    let recreation = async {
        // Nothing more is fetched while this much waits.
        eventually("a backlog", || async { Ok(handle.stats().unacked_records > 1000) }).await?;
        sleep(secs(2)).await;
        stage.recreate().await?;
        fill(Bulk::new(1500).value_size(NEW_SIZE)).await?;
        sleep(secs(7)).await;
        anyhow::Ok(())
    };
    let stopped = processor().run(first, async { played = recreation.await }).await;
    played?;
    ensure!(matches!(stopped, Ok(()) | Err(Error::Commit { .. })), "{stopped:?}");

    let is_through = || async { Ok(stage.committed().await? >= Some(1500)) };
    let successor = stage.member(stage.earliest().auto_commit_interval(secs(1))).await?;
    processor().run(successor, eventually("the last record", is_through)).await?;
    let count = handled.lock().unwrap().len();
    ensure!(count == 1500, "{count} of 1,500 were handled");
    Ok(())
}

pub(super) async fn successor_reads_a_recreated_topic_from_its_start(
    stage: &Stage<'_>,
) -> Result<()> {
    let partition = &stage.partition(0);
    let mut config = stage.config().auto_commit_interval(secs(3000));
    if stage.protocol != Protocol::ConsumerUniform {
        config = config.session_timeout(secs(10));
    }
    stage.write(partition, 10).await?;
    let network = Network::new(stage.kafka).await?;
    let mut killed = stage.member(network.carry(config.clone())).await?;
    read_to(&mut killed, &[(partition, 10)]).await?;
    // A member that sees the topic missing rebalances, and the revoke would commit its start.
    network.set(ProxyMode::Closed);
    stage.recreate().await?;
    network.set(ProxyMode::Forward);
    stage.write(partition, 1500).await?;
    let first = loop {
        match within("a record", killed.recv()).await? {
            Err(Error::UnknownTopic { .. }) => {}
            record => break record?,
        }
    };
    ensure!(first.offset() == 0, "it started at {}", first.offset());
    // Time enough for a commit that is sent at once.
    sleep(secs(5)).await;
    drop(killed);

    let ends = [(partition, 1500)];
    let read = read_to(&mut stage.member(config).await?, &ends).await?;
    ensure!(read == all_below(&ends), "its successor read {} of 1,500", read.len());
    Ok(())
}

/// What a member reads of an old partition, an added one, and a topic that did not exist, if three
/// records are written to each before it can notice.
async fn read_of_what_appears(stage: &Stage<'_>, config: ConsumerConfig) -> Result<Seen> {
    let (old, added, late) = (&stage.partition(0), &stage.partition(1), &late_partition(stage));
    stage.write(old, 3).await?;
    let mut consumer = Consumer::connect(config.metadata_max_age(secs(2))).await?;
    consumer.subscribe([old.topic(), late.topic()])?;
    let mut read = read_to(&mut consumer, &[(old, 3)]).await?;
    if let Ok(Ok(records)) = timeout(secs(3), consumer.poll()).await {
        anyhow::bail!("{records:?}");
    }

    stage.admin.add_partitions(&stage.topic, 2).await?;
    stage.admin.create_topic(late.topic(), 1, &[]).await?;
    stage.write(added, 3).await?;
    stage.write(late, 3).await?;
    read.extend(read_to(&mut consumer, &[(old, 3), (added, 3), (late, 3)]).await?);
    consumer.close().await?;
    Ok(read)
}

fn late_partition(stage: &Stage<'_>) -> TopicPartition {
    TopicPartition::new(format!("{}-late", stage.topic), 0)
}

pub(super) async fn what_appears_is_read_from_its_start(stage: &Stage<'_>) -> Result<()> {
    let read = read_of_what_appears(stage, stage.config()).await?;
    let expected = all_below(&[(&stage.partition(1), 3), (&late_partition(stage), 3)]);
    ensure!(read == expected, "it read {read:?}");
    Ok(())
}

pub(super) async fn what_appears_is_read_from_its_end_under_latest(
    stage: &Stage<'_>,
) -> Result<()> {
    let config = stage.config().auto_offset_reset(OffsetReset::Latest);
    let read = read_of_what_appears(stage, config).await?;
    ensure!(read.is_empty(), "it read {read:?}");
    Ok(())
}

pub(super) async fn patterns_new_match_is_read_from_when_it_was_missing(
    stage: &Stage<'_>,
) -> Result<()> {
    let (old, late) = (&stage.partition(0), &late_partition(stage));
    stage.write(old, 3).await?;
    let mut consumer = Consumer::connect(stage.config().metadata_max_age(secs(2))).await?;
    consumer.subscribe_pattern(format!("{}.*", stage.topic))?;
    let mut read = read_to(&mut consumer, &[(old, 3)]).await?;

    // By its first two records, this could be an old topic that was hidden until now.
    stage.admin.create_topic(late.topic(), 1, &[]).await?;
    let ancient = vec![Record::new("order").timestamp(1_000_000); 2];
    stage.kafka.producer(Library::Java).open().await?.send(late.topic(), ancient).await?;
    stage.write(late, 3).await?;
    read.extend(read_to(&mut consumer, &[(old, 3), (late, 5)]).await?);
    ensure!(read == (2..5).map(|offset| (late.clone(), offset)).collect(), "it read {read:?}");
    Ok(consumer.close().await?)
}
