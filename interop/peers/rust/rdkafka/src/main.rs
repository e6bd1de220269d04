//! rdkafka's side of the benchmark.

#[path = "../../../../src/bin/bench/job.rs"]
mod job;

use std::time::Duration;

use job::{Job, Mode, STALL};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let job = Job::parse(&words).filter(|job| job.variant == "plain").ok_or("not a job")?;
    let mut tally = job.start();
    let consumer: BaseConsumer = job.settings.iter().cloned().collect::<ClientConfig>().create()?;
    consumer.subscribe(&[&job.topic])?;
    while tally.wants_more() {
        if let Some(record) = consumer.poll(Duration::from_secs(1)).transpose()? {
            tally.add(record.partition(), record.offset(), record.key(), record.payload());
        }
        if job.mode == Mode::Slow {
            std::thread::sleep(tally.work_left());
        }
    }
    if job.mode == Mode::Stall {
        std::thread::sleep(STALL);
    }
    tally.finish()
}
