//! A topic as a queue of jobs: any number of workers on one partition, in a share group.
//!
//! `cargo run --example job_queue` needs no Kafka: it starts a cluster inside the process.

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use ottla_consumer::{
    Attempt, BoxError, OwnedRecord, Processor, ShareConsumer, ShareConsumerConfig,
};
use ottla_testkit::Cluster;

/// Runs a job for each record, whose value says how many milliseconds it takes.
#[derive(Parser)]
#[command(name = "job_queue")]
struct Args {
    /// Read an existing topic of a real cluster, until Ctrl-C
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// The share group to join
    #[arg(short, long, default_value = "ottla-job-queue")]
    group: String,
    /// How many jobs to run at a time
    #[arg(short, long, default_value_t = 2)]
    concurrency: usize,
    /// The topic to read
    #[arg(default_value = "jobs")]
    topic: String,
}

/// The first outlasts its lock, which the consumer renews meanwhile.
const JOBS: [&str; 5] = ["4000", "100", "soon", "100", "100"];
const LOCK_MS: u32 = 3000;

async fn run(job: OwnedRecord, attempt: Attempt) -> Result<(), BoxError> {
    let millis = String::from_utf8_lossy(job.value().unwrap_or_default()).parse()?;
    tokio::time::sleep(Duration::from_millis(millis)).await;
    let delivery = attempt.delivery_count().unwrap_or_default();
    println!("job {} is done after {millis} ms, on delivery {delivery}", job.offset());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { bootstrap_server, group, concurrency, topic } = Args::parse();
    let (servers, cluster) = match bootstrap_server {
        Some(servers) => (servers, None),
        None => {
            let cluster = Cluster::builder().listen()?;
            cluster.create_topic(&topic, 1);
            cluster.partition(&topic, 0).append(JOBS);
            // On a real cluster, `kafka-configs.sh --entity-type groups` sets these.
            cluster.share_group(&group).set_config("share.auto.offset.reset", "earliest");
            cluster.share_group(&group).set_config("share.record.lock.duration.ms", LOCK_MS);
            (cluster.bootstrap_servers(), Some(cluster))
        }
    };
    let shutdown = async {
        let Some(cluster) = &cluster else { return tokio::signal::ctrl_c().await };
        cluster.wait_until(|| cluster.share_group(&group).start_offset(&topic, 0) == Some(5)).await;
        println!("all 5 are accepted or rejected");
        Ok(())
    };

    let config = ShareConsumerConfig::new(servers).group_id(&group);
    let consumer = ShareConsumer::connect(config).await?;
    consumer.subscribe([&topic])?;

    Processor::new(run)
        .concurrency(concurrency)
        .retry_if(|error| !error.is::<std::num::ParseIntError>())
        // Without this hook, a job that cannot be run is released, and stops the processor.
        .on_failure(|job, error| async move {
            println!("job {} is rejected: {error}", job.offset());
            Ok(())
        })
        .run_share_group(consumer, shutdown)
        .await?;
    Ok(())
}
