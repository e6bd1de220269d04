//! Plain threads work through one partition, and only what they have finished is committed.
//!
//! `cargo run --example worker_pool` needs no Kafka: it starts a cluster inside the process.

use std::{pin::pin, thread, time::Duration};

use anyhow::Result;
use clap::Parser;
use ottla_consumer::{Ack, Consumer, ConsumerConfig, OffsetReset, OwnedRecord};
use ottla_testkit::Cluster;

/// Hands a topic's records to four threads.
#[derive(Parser)]
#[command(name = "worker_pool")]
struct Args {
    /// Read an existing topic of a real cluster, until Ctrl-C
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// The group to join and to commit for
    #[arg(short, long, default_value = "ottla-worker-pool")]
    group: String,
    /// The topic to read
    #[arg(default_value = "orders")]
    topic: String,
}

fn work(number: usize, jobs: crossbeam_channel::Receiver<(OwnedRecord, Ack)>) {
    for (record, ack) in jobs {
        // The partition's next owner gets this record, and the rebalance need not wait for it.
        if ack.is_revoked() {
            continue;
        }
        thread::sleep(Duration::from_millis(record.offset().unsigned_abs() * 7 % 20));
        println!(
            "thread {number} finished {} offset {}",
            record.topic_partition(),
            record.offset()
        );
        ack.done();
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { bootstrap_server, group, topic } = Args::parse();
    let (servers, cluster) = match bootstrap_server {
        Some(servers) => (servers, None),
        None => {
            let cluster = Cluster::builder().listen()?;
            cluster.create_topic(&topic, 1);
            cluster.partition(&topic, 0).append(["order"; 20]);
            (cluster.bootstrap_servers(), Some(cluster))
        }
    };
    let mut shutdown = pin!(async {
        let Some(cluster) = &cluster else { return tokio::signal::ctrl_c().await };
        cluster.wait_until(|| cluster.group(&group).committed(&topic, 0) == Some(20)).await;
        println!("all 20 are committed");
        Ok(())
    });

    let config = ConsumerConfig::new(servers)
        .group_id(&group)
        .auto_offset_reset(OffsetReset::Earliest)
        .auto_commit_interval(Duration::from_millis(500))
        .max_unacked_records(1000);
    let mut consumer = Consumer::connect(config).await?;
    consumer.subscribe([&topic])?;

    // The consumer bounds unfinished records, so the channel need not, and sending never blocks.
    let (sender, jobs) = crossbeam_channel::unbounded();
    for number in 0..4 {
        let jobs = jobs.clone();
        thread::spawn(move || work(number, jobs));
    }
    loop {
        tokio::select! {
            records = consumer.poll_tracked() => records?.try_for_each(|job| sender.send(job))?,
            outcome = &mut shutdown => {
                consumer.finish_rebalance().await?;
                // This waits for the records that threads are working on, and commits them.
                consumer.close().await?;
                return Ok(outcome?);
            }
        }
    }
}
