//! kacrab's side of the producer benchmark.

#[path = "../../produce_job.rs"]
mod job;

use std::{collections::VecDeque, error::Error, sync::Arc, time::Instant};

use bytes::Bytes;
use job::{BUFFER_BYTES, Job, OUTSTANDING, Stopwatch};
use kacrab::producer::{Producer, ProducerRecord};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let job = Job::parse(&words).ok_or("not a job")?;
    let builder =
        job.settings().into_iter().fold(Producer::builder(), |it, (key, value)| it.set(key, value));
    // Like Java, it sets a whole batch aside for each partition, so it gets smaller ones.
    let builder =
        builder.set("batch.size", "131072").set("buffer.memory", BUFFER_BYTES.to_string());
    let producer = builder.build().await?;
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
) -> Result<(), Box<dyn Error>> {
    let (topic, mut deliveries) = (Arc::<str>::from(&*job.topic), VecDeque::new());
    for (key, value) in job.take(count) {
        let start = job.single.then(Instant::now);
        let record = ProducerRecord::unassigned(Arc::clone(&topic));
        deliveries.push_back(
            producer.send(record.key(Bytes::from_static(key)).value(Bytes::from_static(value)))?,
        );
        // Its `send` does not wait for room.
        if job.single || deliveries.len() >= OUTSTANDING.min(BUFFER_BYTES / 2 / value.len()) {
            deliveries.pop_front().ok_or("no delivery")?.await?;
        }
        stopwatch.latencies.extend(start.map(|start| start.elapsed()));
    }
    for delivery in deliveries {
        delivery.await?;
    }
    Ok(())
}
