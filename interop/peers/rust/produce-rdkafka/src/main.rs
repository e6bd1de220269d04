//! rdkafka's side of the producer benchmark, with `BaseProducer`, which is its cheapest.

#[path = "../../produce_job.rs"]
mod job;

use std::{
    error::Error,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use job::{BUFFER_BYTES, Job, OUTSTANDING, Stopwatch};
use rdkafka::{
    ClientConfig, ClientContext,
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext},
};

#[derive(Default)]
struct Confirmed(AtomicUsize);

impl ClientContext for Confirmed {}

impl ProducerContext for Confirmed {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_ok().into(), Relaxed);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let job = Job::parse(&words).ok_or("not a job")?;
    let mut config: ClientConfig =
        job.settings().into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    config.set("queue.buffering.max.kbytes", (BUFFER_BYTES / 1024).to_string());
    config.set("queue.buffering.max.messages", OUTSTANDING.to_string());
    let producer =
        config.set("socket.nagle.disable", "true").create_with_context(Confirmed::default())?;
    send(&producer, &job, job.warm_up, &mut Stopwatch::start())?;
    let mut stopwatch = Stopwatch::start();
    send(&producer, &job, job.records, &mut stopwatch)?;
    stopwatch.finish(producer.context().0.load(Relaxed) - job.warm_up)
}

fn send(
    producer: &BaseProducer<Confirmed>,
    job: &Job,
    count: usize,
    stopwatch: &mut Stopwatch,
) -> Result<(), KafkaError> {
    for (key, value) in job.take(count) {
        let start = job.single.then(Instant::now);
        while let Err((error, _)) =
            producer.send(BaseRecord::to(&job.topic).key(key).payload(value))
        {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                return Err(error);
            }
            producer.poll(Duration::from_millis(1));
        }
        if let Some(start) = start {
            // A poll with a timeout waits all of it out, so latency is measured by spinning.
            while producer.in_flight_count() > 0 {
                producer.poll(Duration::ZERO);
                std::thread::yield_now();
            }
            stopwatch.latencies.push(start.elapsed());
        }
    }
    while producer.in_flight_count() > 0 {
        producer.poll(Duration::from_millis(1));
    }
    Ok(())
}
