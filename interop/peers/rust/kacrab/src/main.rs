//! kacrab's side of the benchmark.

#[path = "../../../../src/bin/bench/job.rs"]
mod job;

use std::error::Error;
use std::time::Duration;

use job::{Job, Mode, STALL};
use kacrab::consumer::Consumer;
use tokio::runtime::Builder;

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let job = Job::parse(&words).ok_or("not a job")?;
    let mut builder = match job.variant.as_str() {
        "multi-thread" => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    builder.enable_all().build()?.block_on(consume(&job))
}

async fn consume(job: &Job) -> Result<(), Box<dyn Error>> {
    let mut tally = job.start();
    let mut consumer = Consumer::from_map(job.settings.iter().cloned()).await?;
    consumer.subscribe([&job.topic])?;
    while tally.wants_more() {
        for record in &consumer.poll(Duration::from_secs(1)).await? {
            tally.add(
                record.partition,
                record.offset,
                record.key.as_deref(),
                record.value.as_deref(),
            );
        }
        if job.mode == Mode::Slow {
            tokio::time::sleep(tally.work_left()).await;
        }
    }
    if job.mode == Mode::Stall {
        tokio::time::sleep(STALL).await;
    }
    tally.finish()
}
