//! Stands in for Kafka's `VerifiableShareConsumer` in system tests: the same flags, the same JSON
//! events.
//!
//! Events go to standard output, and the consumer's trace to standard error. The consumer renews
//! locks by itself, so `renew` in a pattern stands for the entry that follows it.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    path::PathBuf,
    time::SystemTime,
};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use ottla_admin::{Admin, ClientConfig, ConfigChange, ConfigResource};
use ottla_consumer::{
    Confirmation, ShareAck, ShareConsumer, ShareConsumerConfig, ShareRecords, TopicPartition,
};
use serde_json::{Value, json};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

/// Consumes a topic in a share group, and prints what happens as JSON lines.
#[derive(Parser)]
#[command(name = "verifiable_share_consumer")]
struct Args {
    /// The brokers to find the cluster by
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_server: String,
    /// The topic to read
    #[arg(long)]
    topic: String,
    /// The share group to join
    #[arg(long)]
    group_id: String,
    /// Stop once this many acks are confirmed, unless it is negative
    #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
    max_messages: i64,
    /// Print every record
    #[arg(long)]
    verbose: bool,
    /// With `sync`, each poll waits until the acks of the last are answered
    #[arg(long, value_enum, default_value_t = Mode::Auto, ignore_case = true)]
    acknowledgement_mode: Mode,
    /// Sets the group's `share.auto.offset.reset` first, such as to `earliest`
    #[arg(long)]
    offset_reset_strategy: Option<String>,
    /// A cycle of acks, from which a record's offset picks one
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    ack_pattern: Vec<AckType>,
    /// A properties file, which the flags override
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Auto,
    Sync,
    Async,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum AckType {
    Accept,
    Release,
    Reject,
    Renew,
}

impl Args {
    fn config(&self) -> Result<ShareConsumerConfig> {
        if !self.ack_pattern.is_empty() {
            let mode = self.acknowledgement_mode;
            ensure!(mode != Mode::Auto, "--ack-pattern needs --acknowledgement-mode sync or async");
            let ends = self.ack_pattern.iter().any(|it| *it != AckType::Renew);
            ensure!(ends, "--ack-pattern needs an entry other than renew");
        }
        let file = self.command_config.as_ref().map(ShareConsumerConfig::from_file).transpose()?;
        Ok(file
            .unwrap_or_default()
            .bootstrap_servers(&self.bootstrap_server)
            .group_id(&self.group_id))
    }

    fn ack(&self, ack: ShareAck) -> Sent {
        let (partition, offset) = (ack.topic_partition().clone(), ack.offset());
        let start = offset.checked_rem(self.ack_pattern.len() as i64).unwrap_or(0) as usize;
        let mut cycle = self.ack_pattern.iter().copied().cycle().skip(start);
        let ack_type = cycle.find(|it| *it != AckType::Renew);
        let confirmation = match ack_type {
            Some(AckType::Release) => ack.release(),
            Some(AckType::Reject) => ack.reject(),
            _ => ack.accept(),
        };
        Sent { partition, offset, ack_type, confirmation }
    }
}

/// An ack that awaits its answer. It has a type only if there is a pattern.
struct Sent {
    partition: TopicPartition,
    offset: i64,
    ack_type: Option<AckType>,
    confirmation: Confirmation,
}

/// Each task prints the answers to one poll's acks, and counts those that were confirmed.
type Reports = JoinSet<Result<usize>>;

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
        consumer = ShareConsumer::connect(args.config()?) => consumer?,
        outcome = shutdown_requested() => return outcome.and(emit("shutdown_complete", json!({}))),
    };
    emit("startup_complete", json!({}))?;
    if let Some(strategy) = &args.offset_reset_strategy {
        let admin = Admin::connect(ClientConfig::from(&args.config()?)).await?;
        let group = ConfigResource::Group(args.group_id.clone());
        let change = ConfigChange::set(group, "share.auto.offset.reset", strategy);
        admin.alter_configs([change]).await.all()?;
        emit("offset_reset_strategy_set", json!({ "offsetResetStrategy": strategy }))?;
    }
    consumer.subscribe([&args.topic])?;
    let mut reports = Reports::new();
    let outcome = tokio::select! {
        outcome = consume(&mut consumer, &args, &mut reports) => outcome,
        outcome = shutdown_requested() => outcome,
    };
    let closed = consumer.close().await;
    reports.join_all().await.into_iter().try_for_each(|report| report.map(drop))?;
    emit("shutdown_complete", json!({}))?;
    outcome.and(closed.map_err(Into::into))
}

async fn consume(consumer: &mut ShareConsumer, args: &Args, reports: &mut Reports) -> Result<()> {
    let mut left = usize::try_from(args.max_messages).unwrap_or(usize::MAX);
    while left > 0 {
        let may_poll = args.acknowledgement_mode != Mode::Sync || reports.is_empty();
        tokio::select! {
            biased;
            Some(confirmed) = reports.join_next() => left = left.saturating_sub(confirmed??),
            polled = consumer.poll(), if may_poll => match polled {
                Ok(records) => {
                    let acks = print(records, args.verbose)?;
                    reports.spawn(report(acks.into_iter().map(|ack| args.ack(ack)).collect()));
                }
                Err(error) if error.is_fatal() => return Err(error.into()),
                Err(error) => tracing::warn!(%error, "polling goes on"),
            },
        }
    }
    Ok(())
}

fn print(records: ShareRecords, verbose: bool) -> Result<Vec<ShareAck>> {
    let (mut acks, mut offsets) = (Vec::new(), Offsets::default());
    for (record, ack) in records {
        if verbose {
            let data = json!({
                "key": record.key().map(String::from_utf8_lossy),
                "value": record.value().map(String::from_utf8_lossy),
                "topic": record.topic(),
                "partition": record.partition(),
                "offset": record.offset(),
            });
            emit("record_data", data)?;
        }
        offsets.add(record.topic_partition().clone(), record.offset());
        acks.push(ack);
    }
    emit("records_consumed", offsets.event())?;
    Ok(acks)
}

async fn report(acks: Vec<Sent>) -> Result<usize> {
    let (mut confirmed, mut failed, mut error) = (Offsets::default(), Offsets::default(), None);
    let mut types = BTreeMap::<String, usize>::new();
    for Sent { partition, offset, ack_type, confirmation } in acks {
        if let Err(failure) = confirmation.await {
            failed.add(partition, offset);
            error.get_or_insert(failure);
            continue;
        }
        confirmed.add(partition, offset);
        if let Some(ack_type) = ack_type {
            *types.entry(format!("{ack_type:?}").to_uppercase()).or_default() += 1;
        }
    }
    if confirmed.count() > 0 {
        let mut event = confirmed.event();
        event["success"] = true.into();
        if !types.is_empty() {
            event["ackTypeCounts"] = json!(types);
        }
        emit("offsets_acknowledged", event)?;
    }
    if let Some(error) = error {
        let mut event = failed.event();
        (event["success"], event["error"]) = (false.into(), error.to_string().into());
        emit("offsets_acknowledged", event)?;
    }
    Ok(confirmed.count())
}

#[derive(Default)]
struct Offsets(BTreeMap<TopicPartition, BTreeSet<i64>>);

impl Offsets {
    fn add(&mut self, partition: TopicPartition, offset: i64) {
        self.0.entry(partition).or_default().insert(offset);
    }

    fn count(&self) -> usize {
        self.0.values().map(BTreeSet::len).sum()
    }

    fn event(&self) -> Value {
        let partitions = self.0.iter().map(|(name, offsets)| {
            let (topic, partition, count) = (name.topic(), name.partition(), offsets.len());
            json!({ "topic": topic, "partition": partition, "count": count, "offsets": offsets })
        });
        json!({ "count": self.count(), "partitions": Value::from_iter(partitions) })
    }
}

fn emit(name: &str, mut event: Value) -> Result<()> {
    event["name"] = name.into();
    event["timestamp"] = u64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_millis())?.into();
    // One write for the line, so that SIGKILL cannot leave half of it.
    Ok(io::stdout().write_all(format!("{event}\n").as_bytes())?)
}
