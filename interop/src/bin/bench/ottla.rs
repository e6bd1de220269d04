//! ottla's consumer, called as an application calls it.

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use ottla_consumer::{Consumer, ConsumerConfig};
use tokio::runtime::Builder;

use crate::job::{Job, Mode, STALL};
use crate::{processor, replay};

pub(crate) fn run(job: &Job) -> Result<()> {
    let mut builder = match job.variant.as_str() {
        "plain" | "processor-alone" => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;
    match job.variant.as_str() {
        "replay" => runtime.block_on(replay::run(job)),
        _ => runtime.block_on(consume(job)),
    }
}

async fn consume(job: &Job) -> Result<()> {
    let mut tally = job.start();
    let mut consumer =
        Consumer::connect(ConsumerConfig::from_pairs(job.settings.iter().cloned())?).await?;
    consumer.subscribe([&job.topic])?;
    match job.variant.as_str() {
        "plain" if job.mode == Mode::Slow => {
            while tally.wants_more() {
                for record in &consumer.poll().await? {
                    tally.add(record.partition(), record.offset(), record.key(), record.value());
                }
                tokio::time::sleep(tally.work_left()).await;
            }
        }
        "plain" | "multi-thread" => {
            while tally.wants_more() {
                for record in &consumer.poll().await? {
                    tally.add(record.partition(), record.offset(), record.key(), record.value());
                }
            }
        }
        "recv" => {
            while tally.wants_more() {
                let record = consumer.recv().await?;
                tally.add(record.partition(), record.offset(), record.key(), record.value());
            }
        }
        "tracked" => {
            while tally.wants_more() {
                for (record, ack) in consumer.poll_tracked().await? {
                    tally.add(record.partition(), record.offset(), record.key(), record.value());
                    ack.done();
                }
            }
        }
        "stream" => {
            let mut stream = std::pin::pin!(consumer.stream());
            while tally.wants_more() {
                let (record, ack) = stream.next().await.context("the stream ended")??;
                tally.add(record.partition(), record.offset(), record.key(), record.value());
                ack.done();
            }
        }
        // Pauses each partition that a poll returns. RECORDS is the number of partitions.
        "pause" => {
            while (consumer.paused().len() as u64) < job.records {
                let records = consumer.poll().await?;
                consumer.pause(records.partitions().map(|each| each.topic_partition().clone()))?;
            }
            tokio::time::sleep(STALL).await;
        }
        // Reports before its first poll, which joins the group, and after its last record. Then it
        // goes on polling.
        "linger" => {
            tally.print();
            tokio::time::sleep(STALL).await;
            while tally.wants_more() {
                for record in &consumer.poll().await? {
                    tally.add(record.partition(), record.offset(), record.key(), record.value());
                }
            }
            tally.print();
            bail!("a poll past the last record returned {:?}", consumer.poll().await?.len());
        }
        "processor" if job.mode == Mode::Slow => {
            return processor::slow(consumer, job.records, tally).await;
        }
        "processor" | "processor-alone" => {
            return processor::empty(consumer, job.records, tally).await;
        }
        "batches" => return processor::batches(consumer, job.records, tally).await,
        "partitions" => return processor::partitions(consumer, job.records, tally).await,
        "handlers" => return processor::busy(consumer, job.records).await,
        other => bail!("unknown variant {other}"),
    }
    if job.mode == Mode::Stall {
        tokio::time::sleep(STALL).await;
    }
    tally.finish()
}
