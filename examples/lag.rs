//! Prints a group's lag. It never subscribes, so it joins nothing and starts no rebalance.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use clap::Parser;
use ottla_consumer::{CommitOffset, Consumer, ConsumerConfig, Partitions};

/// Prints how far a group's commits are behind the end of each partition.
///
/// Lag counts the offsets that the log still has past the commit, or all of them if there is none.
#[derive(Parser)]
#[command(name = "lag")]
struct Args {
    /// The topics to look at
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// The brokers to find the cluster by
    #[arg(short, long, value_name = "HOST:PORT,...", required_unless_present = "config")]
    bootstrap_server: Option<String>,
    /// The group to look at
    #[arg(short, long)]
    group: String,
    /// A Java or librdkafka properties file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let file = args.config.map(ConsumerConfig::from_file).transpose()?;
    let mut config = file.unwrap_or_default().group_id(args.group);
    if let Some(servers) = args.bootstrap_server {
        config = config.bootstrap_servers(servers);
    }
    let consumer = Consumer::connect(config).await?;

    let mut partitions = Partitions::new();
    for topic in args.topics {
        partitions.extend(consumer.partitions_for(topic).await?);
    }
    // Commits first, so that none can be newer than the end that it is compared with.
    let commits = consumer.committed(&partitions).await?;
    let starts = consumer.beginning_offsets(&partitions).await?;
    let ends = consumer.end_offsets(&partitions).await?;
    consumer.close().await?;

    let width = partitions.iter().map(|p| p.topic().len()).fold("TOPIC".len(), usize::max);
    let mut out = io::stdout().lock();
    let mut row = |topic: &str, [partition, commit, end, lag]: [String; 4]| {
        writeln!(out, "{topic:width$} {partition:>9} {commit:>12} {end:>12} {lag:>12}")
    };
    row("TOPIC", ["PARTITION", "COMMITTED", "END", "LAG"].map(String::from))?;
    let mut total = 0;
    for (partition, end) in ends {
        let commit = commits.get(&partition).map(CommitOffset::offset);
        let lag = (end - starts[&partition].max(commit.unwrap_or(0))).max(0);
        total += lag;
        let cells = [Some(partition.partition().into()), commit, Some(end), Some(lag)];
        row(partition.topic(), cells.map(|cell| cell.map_or("-".into(), |n| n.to_string())))?;
    }
    Ok(row("total", [String::new(), String::new(), String::new(), total.to_string()])?)
}
