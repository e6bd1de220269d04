//! A service for the chaos test, with a pipeline, a processor and a share group, all with slow handlers.
//!
//! `relay ADDRESS NAME INPUT OUTPUT ORDERED SHARED` copies INPUT to OUTPUT exactly once. From there an
//! ordinary group copies to ORDERED and a share group to SHARED, each at least once. A stage's group
//! is named after the topic that it writes. It prints its number of tasks, and stops on SIGTERM.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, bail};
use ottla_consumer::{
    Attempt, BoxError, ClientConfig, Consumer, ConsumerConfig, GroupProtocol, OffsetReset,
    OwnedRecord, Pipeline, Processor, Record, ShareConsumer, ShareConsumerConfig,
};
use ottla_producer::{Message, Producer, ProducerConfig};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

const SESSION: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, address, name, input, output, ordered, shared] =
        &std::env::args().collect::<Vec<_>>()[..]
    else {
        bail!("usage: relay ADDRESS NAME INPUT OUTPUT ORDERED SHARED")
    };
    let is_stopping = &Cell::new(false);
    let terminated = || {
        let mut signal = signal(SignalKind::terminate())?;
        anyhow::Ok(async move { is_stopping.set(signal.recv().await.is_some()) })
    };
    let stops = (terminated()?, terminated()?, terminated()?);
    let cluster = ClientConfig::new(address).client_id(name);
    let member = |group| ConsumerConfig::from(cluster.clone()).group_id(group);

    let transactional = ProducerConfig::from(cluster.clone()).transactional_id(name);
    let pipeline =
        Pipeline::connect(member(output).session_timeout(SESSION), transactional).await?;
    pipeline.consumer().subscribe([input])?;
    let piping = pipeline.run(stops.0, async |record, transaction| {
        sleep(Duration::from_millis(5)).await;
        transaction.send(copy(record, output)).await?;
        Ok(())
    });

    let producer = Producer::connect(cluster.clone()).await?;
    let processor = |topic: &String| {
        Processor::with_state((producer.clone(), topic.clone()), copy_slowly).concurrency(32)
    };
    let config = member(ordered).group_protocol(GroupProtocol::Consumer);
    let consumer = Consumer::connect(config.auto_offset_reset(OffsetReset::Earliest)).await?;
    consumer.subscribe([output])?;
    let ordering = processor(ordered).run(consumer, stops.1);

    let config = ShareConsumerConfig::from(cluster.clone()).group_id(shared);
    let consumer = ShareConsumer::connect(config).await?;
    consumer.subscribe([output])?;
    let sharing = processor(shared).run_share_group(consumer, stops.2);

    tokio::spawn(async {
        loop {
            println!("{}", tokio::runtime::Handle::current().metrics().num_alive_tasks());
            sleep(Duration::from_millis(500)).await;
        }
    });
    tokio::try_join!(
        async { anyhow::Ok(piping.await?) },
        async { forgive_late_acks(ordering.await, is_stopping.get()) },
        async { forgive_late_acks(sharing.await, is_stopping.get()) },
    )?;
    Ok(producer.close().await?)
}

/// A shutdown that meets a dead broker says so, and those records come again.
fn forgive_late_acks(outcome: Result<(), ottla_consumer::Error>, is_stopping: bool) -> Result<()> {
    use ottla_consumer::Error::{AckFailed, Cancelled, Commit, Timeout};
    match outcome {
        Err(AckFailed { .. } | Cancelled { .. } | Commit { .. } | Timeout { .. })
            if is_stopping =>
        {
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}

fn copy<'a>(record: Record<'a>, topic: &'a str) -> Message<'a> {
    Message::to(topic).partition(record.partition()).key(record.key()).value(record.value())
}

async fn copy_slowly(
    (producer, topic): (Producer, String),
    record: OwnedRecord,
    _: Attempt,
) -> Result<(), BoxError> {
    sleep(Duration::from_millis(fastrand::u64(..200))).await;
    producer.send(copy(record.as_record(), &topic)).await?.await?;
    Ok(())
}
