//! Many records of one partition at a time, each key's in order, with retries and dead letters.
//!
//! `cargo run --example parallel_by_key` needs no Kafka: it starts a cluster inside the process.

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use ottla_consumer::{
    Attempt, BoxError, Consumer, ConsumerConfig, OffsetReset, Order, OwnedRecord, Processor,
};
use ottla_testkit::Cluster;

/// Handles a topic's records concurrently, in order for each key.
#[derive(Parser)]
#[command(name = "parallel_by_key")]
struct Args {
    /// Read an existing topic of a real cluster, until Ctrl-C
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// The group to join and to commit for
    #[arg(short, long, default_value = "ottla-parallel-by-key")]
    group: String,
    /// The topic to read
    #[arg(default_value = "orders")]
    topic: String,
}

const EVENTS: [(&str, &[u8]); 7] = [
    ("ann", b"placed"),
    ("ann", b"paid"),
    ("ann", b"shipped"),
    ("ben", b"placed"),
    ("ben", b"\xff"),
    ("ben", b"cancelled"),
    ("cat", b"placed"),
];

async fn handle(record: OwnedRecord, attempt: Attempt) -> Result<(), BoxError> {
    let customer = String::from_utf8_lossy(record.key().unwrap_or_default());
    let event = str::from_utf8(record.value().unwrap_or_default())?;
    tokio::time::sleep(Duration::from_millis(20)).await;
    if event == "paid" && attempt.number() < 3 {
        println!("{customer}: the bank is busy");
        return Err("the bank is busy".into());
    }
    println!("{customer}: {event}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { bootstrap_server, group, topic } = Args::parse();
    let (servers, cluster) = match bootstrap_server {
        Some(servers) => (servers, None),
        None => {
            let cluster = Cluster::builder().listen()?;
            cluster.create_topic(&topic, 1);
            cluster.partition(&topic, 0).append(EVENTS);
            (cluster.bootstrap_servers(), Some(cluster))
        }
    };
    let shutdown = async {
        let Some(cluster) = &cluster else { return tokio::signal::ctrl_c().await };
        cluster.wait_until(|| cluster.group(&group).committed(&topic, 0) == Some(7)).await;
        println!("all 7 are committed");
        Ok(())
    };

    let config = ConsumerConfig::new(servers)
        .group_id(&group)
        .auto_offset_reset(OffsetReset::Earliest)
        .auto_commit_interval(Duration::from_millis(500));
    let consumer = Consumer::connect(config).await?;
    consumer.subscribe([&topic])?;

    Processor::new(handle)
        .concurrency(64)
        .order(Order::ByKey)
        .retry_if(|error| !error.is::<std::str::Utf8Error>())
        // Without this hook, a record that cannot be handled stops the processor.
        .on_failure(|record, error| async move {
            println!("dead letter {:?}: {error}", record.value());
            Ok(())
        })
        .run(consumer, shutdown)
        .await?;
    Ok(())
}
