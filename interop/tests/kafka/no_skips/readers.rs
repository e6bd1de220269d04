//! What a running consumer knows, keeps and reports.

use std::time::Instant;

use ottla_consumer::{Ack, Processor};
use tokio::runtime::{Builder, Runtime};

use super::*;
use crate::support::Reporter;

pub(super) async fn silent_network_is_reported_after_a_minute(stage: &Stage<'_>) -> Result<()> {
    let network = Network::new(stage.kafka).await?;
    let mut consumer = stage.member(network.carry(stage.earliest())).await?;
    read_to(&mut consumer, &[(&stage.partition(0), 0)]).await?;
    network.set(ProxyMode::Silent);
    let start = Instant::now();
    let (outcome, after) = (within("a report", consumer.poll()).await?, start.elapsed());
    ensure!(matches!(outcome, Err(Error::Connection { .. })), "{outcome:?}");
    ensure!((secs(50)..secs(75)).contains(&after), "it was reported after {after:.0?}");
    Ok(())
}

pub(super) async fn processor_outlasts_a_transaction_that_holds_its_offsets(
    stage: &Stage<'_>,
) -> Result<()> {
    stage.write(&stage.partition(0), 10).await?;
    let producer = stage.kafka.producer(Library::Java).transactional().open().await?;
    let outsider = GroupMetadata {
        group_id: stage.topic.clone(),
        generation: -1,
        member_id: String::new(),
        instance_id: None,
    };
    producer.begin().await?;
    producer.send_offsets(&outsider, &stage.topic, &[(0, 7)]).await?;

    let consumer = stage.member(stage.earliest().fault_report_interval(secs(3))).await?;
    let (handle, mut played) = (consumer.handle(), Ok(()));
    let transaction = async {
        eventually("two reports", || async { Ok(handle.stats().errors >= 2) }).await?;
        producer.commit().await?;
        eventually("the rest", || async { Ok(stage.committed().await? == Some(10)) }).await
    };
    let processor = Processor::new(|_, _| async { Ok(()) });
    processor.run(consumer, async { played = transaction.await }).await?;
    ensure!(handle.stats().records == 3, "it read {}", handle.stats().records);
    played
}

pub(super) async fn end_of_a_quiet_partition_is_known_after_a_rebalance(
    stage: &Stage<'_>,
) -> Result<()> {
    let partition = &stage.partition(0);
    stage.write(partition, 10).await?;
    let mut consumer = stage.member(stage.earliest().fetch_max_wait(secs(2))).await?;
    read_to(&mut consumer, &[(partition, 10)]).await?;
    for _ in 0..3 {
        consumer.request_rebalance()?;
        idle(&mut consumer, secs(3)).await?;
        read_to(&mut consumer, &[(partition, 10)]).await?;
        idle(&mut consumer, secs(8)).await?;
        let end = consumer.stats().partitions[partition].end_offset;
        ensure!(end == Some(10), "the end is {end:?}");
    }
    Ok(consumer.close().await?)
}

pub(super) async fn listener_that_never_ran_leaves_assigned_partitions_alone(
    stage: &Stage<'_>,
) -> Result<()> {
    stage.write(&stage.partition(0), 1500).await?;
    let mut consumer = Consumer::connect(stage.earliest()).await?;
    consumer.subscribe_with_listener([&stage.topic], Reporter(Log::new("unheard")))?;
    consumer.unsubscribe().await?;
    consumer.assign([(stage.partition(0), 1200)])?;
    let first = within("a record", consumer.recv()).await??;
    ensure!(first.offset() == 1200, "it started at {}", first.offset());
    Ok(())
}

pub(super) async fn advised_seek_keeps_unfinished_work_after_the_leader_has_moved(
    stage: &Stage<'_>,
) -> Result<()> {
    let partition = &stage.partition(0);
    stage.write(partition, 1).await?;
    let producer = stage.kafka.producer(Library::Java).codec(Codec::Gzip).open().await?;
    producer.send(&stage.topic, [Record::new(vec![0; 500_000])]).await?;
    stage.write(partition, 1).await?;

    let config = stage.earliest().max_decompressed_bytes(100_000).metadata_max_age(secs(1));
    let mut consumer = Consumer::connect(config).await?;
    consumer.assign([partition])?;
    let _unfinished = within("the first record", consumer.poll_tracked()).await??;
    let outcome = within("the large batch", consumer.poll_tracked()).await?;
    ensure!(matches!(outcome, Err(Error::BadBatch { resume_offset: Some(2), .. })), "{outcome:?}");
    consumer.pause([partition])?;
    let leader = stage.admin.partition(&stage.topic, 0).await?.leader.context("no leader")?;
    stage.admin.move_leader(&stage.topic, 0, if leader == 1 { 2 } else { 1 }).await?;
    idle(&mut consumer, secs(5)).await?;

    consumer.seek(partition, 2)?;
    consumer.resume([partition])?;
    let last = within("the last record", consumer.poll_tracked()).await??;
    last.into_iter().map(|(_, ack)| ack).for_each(Ack::done);
    consumer.commit().await?;
    let committed = stage.committed().await?;
    ensure!(committed == Some(0), "{committed:?} was committed, past an unfinished record");
    Ok(())
}

/// A consumer that is alone on a runtime, whose tasks are therefore its own.
struct Isolated(Option<Runtime>);

impl Isolated {
    async fn start(kafka: &Kafka, topic: &str) -> Result<Self> {
        let config = ConsumerConfig::new(kafka.address()).metadata_max_age(secs(1));
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (topic, (reached, at_the_end)) = (topic.to_owned(), tokio::sync::oneshot::channel());
        runtime.spawn(async move {
            let mut consumer = Consumer::connect(config).await?;
            let partitions = consumer.partitions_for(&topic).await?;
            consumer.assign(&partitions)?;
            read_to(&mut consumer, &Vec::from_iter(partitions.iter().map(|it| (it, 0)))).await?;
            idle(&mut consumer, secs(1)).await?;
            let _ = reached.send(());
            idle(&mut consumer, secs(3000)).await
        });
        let this = Self(Some(runtime));
        at_the_end.await.context("the consumer failed")?;
        Ok(this)
    }

    fn tasks(&self) -> usize {
        self.0.iter().map(|runtime| runtime.metrics().num_alive_tasks()).sum()
    }
}

impl Drop for Isolated {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub(super) async fn broker_that_left_costs_no_task(kafka: &Kafka) -> Result<()> {
    let topic = unique("departure");
    kafka.admin().create_topic_on(&topic, &[&[1, 2], &[2, 1]], &[]).await?;
    let veteran = Isolated::start(kafka, &topic).await?;
    kafka.broker(2).stop().await?;
    let newcomer = Isolated::start(kafka, &topic).await?;
    let is_even = || async { Ok(veteran.tasks() <= newcomer.tasks()) };
    timeout(secs(60), eventually("its tasks to end", is_even)).await.with_context(|| {
        format!("it has {} tasks, where {} will do", veteran.tasks(), newcomer.tasks())
    })??;
    ensure!(veteran.tasks() > 0, "the consumer failed");
    Ok(())
}
