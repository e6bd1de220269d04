//! What the three services share: their Kafka flags, their log and their shutdown.

use std::path::PathBuf;

use anyhow::Result;
use ottla_consumer::{Consumer, ConsumerConfig, OffsetReset};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub(crate) struct Kafka {
    /// The topic to read
    topic: String,
    /// The brokers to find the cluster by
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: String,
    /// The group to join
    #[arg(short, long)]
    group: String,
    /// A Java or librdkafka properties file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// A subscribed consumer, and a future for Ctrl-C or SIGTERM. Traces go to standard error.
pub(crate) async fn start(kafka: Kafka) -> Result<(Consumer, impl Future<Output = ()>)> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let file = kafka.config.map(ConsumerConfig::from_file).transpose()?;
    let config = file
        .unwrap_or_default()
        .bootstrap_servers(kafka.bootstrap_server)
        .group_id(kafka.group)
        .auto_offset_reset(OffsetReset::Earliest);
    let consumer = Consumer::connect(config).await?;
    consumer.subscribe([kafka.topic])?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    Ok((consumer, shutdown))
}
