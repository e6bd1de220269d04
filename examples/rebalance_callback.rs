//! A rebalance callback in librdkafka's style: the application applies each assignment itself.
//!
//! Start two of these in one group, with or without `--cooperative`, and watch what moves.

use anyhow::Result;
use clap::Parser;
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, CooperativeStickyAssignor, OffsetReset, RangeAssignor,
    Rebalance, RebalanceCallback, RebalanceEvent, RebalanceProtocol,
};
use tokio::signal::unix::{SignalKind, signal};

/// Reads a topic in a group until Ctrl-C, and prints each rebalance event.
#[derive(Parser)]
#[command(name = "rebalance_callback")]
struct Args {
    /// The topic to read
    topic: String,
    /// The brokers to find the cluster by
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: String,
    /// The group to join
    #[arg(short, long)]
    group: String,
    /// Give up only the partitions that move, and not all of them
    #[arg(long)]
    cooperative: bool,
}

struct Steering;

impl RebalanceCallback for Steering {
    async fn rebalance(
        &mut self,
        consumer: &mut Rebalance,
        event: RebalanceEvent,
    ) -> Result<(), BoxError> {
        let protocol = consumer.rebalance_protocol();
        match event {
            RebalanceEvent::Assign(partitions) => {
                println!("{protocol} assign {partitions}");
                // Pairs of a partition and an offset would start there, and not at the commits.
                match protocol {
                    RebalanceProtocol::Eager => consumer.assign(partitions)?,
                    RebalanceProtocol::Cooperative => consumer.incremental_assign(partitions)?,
                }
            }
            RebalanceEvent::Revoke(partitions) => {
                if consumer.assignment_lost() {
                    println!("{protocol} lost {partitions}");
                } else {
                    consumer.commit_partitions(&partitions).await?;
                    println!("{protocol} revoke {partitions}");
                }
                match protocol {
                    RebalanceProtocol::Eager => consumer.unassign()?,
                    RebalanceProtocol::Cooperative => consumer.incremental_unassign(partitions)?,
                }
            }
            RebalanceEvent::Error(error) => {
                println!("{protocol} error: {error}");
                // Under either protocol, this rejoins with nothing.
                consumer.unassign()?;
            }
            _ => {}
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let config = ConsumerConfig::new(args.bootstrap_server)
        .group_id(args.group)
        .auto_offset_reset(OffsetReset::Earliest)
        .enable_auto_commit(false);
    let config = if args.cooperative {
        config.assignor(CooperativeStickyAssignor)
    } else {
        config.assignor(RangeAssignor)
    };
    let mut consumer = Consumer::connect(config).await?;
    consumer.subscribe_with_listener([args.topic], Steering)?;

    let mut ctrl_c = signal(SignalKind::interrupt())?;
    loop {
        tokio::select! {
            polled = consumer.poll() => match polled {
                Ok(records) => {
                    for run in records.partitions() {
                        println!("read {} up to {}", run.topic_partition(), run.next_offset());
                    }
                    consumer.commit_nowait()?;
                }
                Err(error) if error.is_fatal() => return Err(error.into()),
                Err(error) => eprintln!("warning: {error}"),
            },
            _ = ctrl_c.recv() => {
                consumer.finish_rebalance().await?;
                // The last revoke runs in here.
                return Ok(consumer.close().await?);
            }
        }
    }
}
