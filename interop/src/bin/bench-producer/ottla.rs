//! ottla's side of the benchmark. It awaits every delivery, as the peers confirm every record.

use std::{collections::VecDeque, time::Instant};

use anyhow::Result;
use ottla_producer::{Message, Producer, ProducerConfig};

use crate::job::{BUFFER_BYTES, Job, OUTSTANDING, Stopwatch};

pub(crate) async fn run(job: Job) -> Result<()> {
    let config = ProducerConfig::from_pairs(job.settings())?.buffer_memory(BUFFER_BYTES);
    let producer = Producer::connect(config).await?;
    send(&producer, &job, job.warm_up, &mut Stopwatch::start()).await?;
    let mut stopwatch = Stopwatch::start();
    send(&producer, &job, job.records, &mut stopwatch).await?;
    stopwatch.finish(job.records)
}

async fn send(
    producer: &Producer,
    job: &Job,
    count: usize,
    stopwatch: &mut Stopwatch,
) -> Result<()> {
    let window = if job.single { 1 } else { OUTSTANDING };
    let mut deliveries = VecDeque::with_capacity(window);
    for (key, value) in job.take(count) {
        let start = job.single.then(Instant::now);
        deliveries.push_back(producer.send(Message::to(&job.topic).key(key).value(value)).await?);
        if deliveries.len() == window
            && let Some(oldest) = deliveries.pop_front()
        {
            oldest.await?;
        }
        stopwatch.latencies.extend(start.map(|start| start.elapsed()));
    }
    for delivery in deliveries {
        delivery.await?;
    }
    Ok(())
}
