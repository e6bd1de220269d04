//! Stands in for Kafka's `VerifiableConsumer` in system tests: the same flags, the same JSON events.
//!
//! Events go to standard output, and the consumer's trace to standard error.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use clap::Parser;
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, Error, Partitions, RebalanceListener,
    Records, TopicPartition,
};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

/// Consumes a topic, and prints what happens as JSON lines.
#[derive(Parser)]
#[command(name = "verifiable_consumer")]
struct Args {
    /// The brokers to find the cluster by
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_server: String,
    /// The topic to read
    #[arg(long)]
    topic: String,
    /// The group to join
    #[arg(long)]
    group_id: String,
    /// The group's protocol
    #[arg(long, default_value = "classic", value_parser = ["classic", "consumer"], ignore_case = true)]
    group_protocol: String,
    /// The broker's assignor, under the consumer protocol
    #[arg(long)]
    group_remote_assignor: Option<String>,
    /// The assignors' Java class names, under the classic protocol
    #[arg(long, default_value = "org.apache.kafka.clients.consumer.RangeAssignor")]
    assignment_strategy: String,
    /// Be a static member
    #[arg(long)]
    group_instance_id: Option<String>,
    /// Stop after this many records, unless it is negative
    #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
    max_messages: i64,
    /// The session timeout, under the classic protocol
    #[arg(long, value_name = "MS")]
    session_timeout: Option<u64>,
    /// How long closing may take
    #[arg(long, value_name = "MS")]
    close_timeout: Option<u64>,
    /// Print every record
    #[arg(long)]
    verbose: bool,
    /// Commit on a timer, and not after each poll
    #[arg(long)]
    enable_autocommit: bool,
    /// Where to start without a commit: earliest, latest or none
    #[arg(long, default_value = "earliest")]
    reset_policy: String,
    /// A properties file, which the flags and their defaults override
    #[arg(long, visible_alias = "consumer.config", value_name = "FILE")]
    command_config: Option<PathBuf>,
}

impl Args {
    fn config(&self) -> Result<ConsumerConfig> {
        let file = self.command_config.as_ref().map(ConsumerConfig::from_file).transpose()?;
        let mut config = file
            .unwrap_or_default()
            .bootstrap_servers(&self.bootstrap_server)
            .group_id(&self.group_id)
            .enable_auto_commit(self.enable_autocommit);
        config.set("auto.offset.reset", &self.reset_policy)?;
        config.set("group.protocol", &self.group_protocol)?;
        if self.group_protocol.eq_ignore_ascii_case("classic") {
            config.set("partition.assignment.strategy", &self.assignment_strategy)?;
        } else if let Some(assignor) = &self.group_remote_assignor {
            config = config.group_remote_assignor(assignor);
        }
        if let Some(id) = &self.group_instance_id {
            config = config.group_instance_id(id);
        }
        if let Some(millis) = self.session_timeout {
            config = config.session_timeout(Duration::from_millis(millis));
        }
        if let Some(millis) = self.close_timeout {
            config = config.close_timeout(Duration::from_millis(millis));
        }
        Ok(config)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut shutdown_requested = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        emit("shutdown_requested", json!({}))
    };

    let mut consumer = tokio::select! {
        consumer = Consumer::connect(args.config()?) => consumer?,
        outcome = shutdown_requested() => return outcome.and(emit("shutdown_complete", json!({}))),
    };
    consumer.subscribe_with_listener([&args.topic], Reporter::default())?;
    emit("startup_complete", json!({}))?;
    let mut outcome = tokio::select! {
        outcome = consume(&mut consumer, &args) => outcome,
        outcome = shutdown_requested() => {
            consumer.finish_rebalance().await.map_err(Into::into).and(outcome)
        }
    };
    if outcome.is_ok() && args.enable_autocommit {
        outcome = consumer.commit_nowait().map_err(Into::into);
    }
    let closed = consumer.close().await;
    emit("shutdown_complete", json!({}))?;
    outcome.and(closed.map_err(Into::into))
}

async fn consume(consumer: &mut Consumer, args: &Args) -> Result<()> {
    let mut left = usize::try_from(args.max_messages).unwrap_or(usize::MAX);
    while left > 0 {
        let records = match consumer.poll().await {
            Ok(records) => records,
            Err(error @ Error::Callback { .. }) => return Err(error.into()),
            Err(error) if error.is_fatal() => return Err(error.into()),
            // It is in the trace, and the consumer keeps trying.
            Err(_) => continue,
        };
        let (reporter, handle) = consumer.listener::<Reporter>().await?;
        let printed = print(&records, left, args.verbose)?;
        for run in records.partitions() {
            // What is past the limit stays for the next consumer.
            if let Some(unprinted) = run.iter().nth(left) {
                handle.seek(run.topic_partition(), unprinted.offset())?;
            }
            left = left.saturating_sub(run.len());
        }
        if !args.enable_autocommit {
            reporter.uncommitted.extend(printed);
            reporter.commit(handle).await?;
        }
    }
    Ok(())
}

/// Prints up to `limit` records, and returns the offsets that follow them.
fn print(records: &Records, limit: usize, verbose: bool) -> Result<Vec<(TopicPartition, i64)>> {
    let (mut count, mut summaries, mut next_offsets) = (0, Vec::new(), Vec::new());
    for run in records.partitions() {
        let taken: Vec<_> = run.iter().take(limit - count).collect();
        let (Some(first), Some(last)) = (taken.first(), taken.last()) else { break };
        for record in taken.iter().filter(|_| verbose) {
            let data = json!({
                "key": record.key().map(String::from_utf8_lossy),
                "value": record.value().map(String::from_utf8_lossy),
                "topic": record.topic(),
                "partition": record.partition(),
                "offset": record.offset(),
            });
            emit("record_data", data)?;
        }
        count += taken.len();
        next_offsets.push((run.topic_partition().clone(), last.offset() + 1));
        summaries.push(json!({
            "topic": first.topic(),
            "partition": first.partition(),
            "count": taken.len(),
            "minOffset": first.offset(),
            "maxOffset": last.offset(),
        }));
    }
    emit("records_consumed", json!({ "count": count, "partitions": summaries }))?;
    Ok(next_offsets)
}

#[derive(Default)]
struct Reporter {
    /// What is printed, but whose commit failed or was interrupted. A revoke tries it once more.
    uncommitted: BTreeMap<TopicPartition, i64>,
}

impl Reporter {
    async fn commit(&mut self, consumer: &ConsumerHandle) -> Result<()> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let offsets = self.uncommitted.iter().map(|(partition, offset)| {
            json!({ "topic": partition.topic(), "partition": partition.partition(), "offset": offset })
        });
        let mut event = json!({ "offsets": Value::from_iter(offsets), "success": true });
        match consumer.commit_offsets(&self.uncommitted).await {
            Ok(()) => self.uncommitted.clear(),
            Err(error) => {
                event["success"] = false.into();
                event["error"] = error.to_string().into();
            }
        }
        emit("offsets_committed", event)
    }
}

impl RebalanceListener for Reporter {
    async fn on_partitions_assigned(
        &mut self,
        _: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        Ok(emit_partitions("partitions_assigned", partitions)?)
    }

    async fn on_partitions_revoked(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        self.commit(consumer).await?;
        self.on_partitions_lost(consumer, partitions).await
    }

    async fn on_partitions_lost(
        &mut self,
        _: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        self.uncommitted.retain(|partition, _| !partitions.contains(partition));
        Ok(emit_partitions("partitions_revoked", partitions)?)
    }
}

fn emit_partitions(name: &str, partitions: &Partitions) -> Result<()> {
    let list = partitions.iter().map(|p| json!({ "topic": p.topic(), "partition": p.partition() }));
    emit(name, json!({ "partitions": Value::from_iter(list) }))
}

fn emit(name: &str, mut event: Value) -> Result<()> {
    event["name"] = name.into();
    event["timestamp"] = u64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_millis())?.into();
    // One write for the line, so that SIGKILL cannot leave half of it.
    Ok(io::stdout().write_all(format!("{event}\n").as_bytes())?)
}
