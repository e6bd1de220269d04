//! Stands in for Kafka's `TransactionalMessageCopier` in system tests: the same flags, the same
//! JSON lines. It exits with 0 once it has copied all that was there, and with 1 if it is fenced.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Parser;
use ottla_consumer::{
    BoxError, ConsumerConfig, ConsumerHandle, Partitions, Pipeline, PipelineError, Record,
    TopicPartition,
    producer::{Message, ProducerConfig, Transaction},
};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

/// Copies a topic in transactions, keeping each record's key, value and partition.
#[derive(Parser)]
#[command(name = "transactional_copier", allow_negative_numbers = true)]
struct Args {
    /// The brokers to find the cluster by
    #[arg(long, visible_alias = "bootstrap-server", value_name = "HOST:PORT,...")]
    broker_list: String,
    /// The topic to read
    #[arg(long)]
    input_topic: String,
    /// The partition to read, unless in group mode
    #[arg(long)]
    input_partition: i32,
    /// The topic to write
    #[arg(long)]
    output_topic: String,
    /// The producer's transactional id
    #[arg(long)]
    transactional_id: String,
    /// The group that keeps the offsets
    #[arg(long, default_value = "-1")]
    consumer_group: String,
    /// Stop after about this many records, unless it is negative
    #[arg(long, default_value_t = -1)]
    max_messages: i64,
    /// The most records in a transaction
    #[arg(long, default_value_t = 200)]
    transaction_size: usize,
    /// How long a transaction may stay open
    #[arg(long, default_value_t = 60_000, value_name = "MS")]
    transaction_timeout: u64,
    /// Abort about a third of the transactions
    #[arg(long)]
    enable_random_aborts: bool,
    /// Share the input topic's partitions with the group
    #[arg(long)]
    group_mode: bool,
    /// Accepted for Kafka's tests. A member always commits in its own name
    #[arg(long)]
    use_group_metadata: bool,
    /// A properties file for both clients, which Kafka's program does not take
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
}

impl Args {
    async fn connect(&self) -> Result<Pipeline> {
        let file = self.command_config.as_ref();
        let input = (file.map(ConsumerConfig::from_file).transpose()?.unwrap_or_default())
            .bootstrap_servers(&self.broker_list)
            .group_id(&self.consumer_group)
            .max_poll_records(self.transaction_size);
        let output = (file.map(ProducerConfig::from_file).transpose()?.unwrap_or_default())
            .bootstrap_servers(&self.broker_list)
            .transactional_id(&self.transactional_id)
            .transaction_timeout(Duration::from_millis(self.transaction_timeout));
        let pipeline = Pipeline::connect(input, output).await?;
        match self.group_mode {
            true => pipeline.consumer().subscribe([&self.input_topic])?,
            false => pipeline
                .consumer()
                .assign([TopicPartition::new(&*self.input_topic, self.input_partition)])?,
        }
        Ok(pipeline)
    }
}

#[derive(Default)]
struct Progress {
    total: u64,
    /// Since the assignment last changed.
    consumed: u64,
    assignment: Partitions,
    /// Where the assigned partitions ended at that time.
    ends: BTreeMap<TopicPartition, i64>,
    /// `None` while nothing is assigned.
    remaining: Option<u64>,
}

impl Progress {
    /// Returns whether the assignment has changed.
    async fn update(
        &mut self,
        consumer: &ConsumerHandle,
        most: u64,
    ) -> Result<bool, ottla_consumer::Error> {
        let assignment = consumer.assignment();
        let changed = assignment != self.assignment;
        if changed {
            self.ends = consumer.end_offsets(&assignment).await?;
            (self.assignment, self.consumed) = (assignment, 0);
        }
        let mut unread = 0;
        for (partition, end) in &self.ends {
            unread += u64::try_from(end - consumer.position(partition).await?).unwrap_or(0);
        }
        self.remaining =
            (!self.ends.is_empty()).then(|| unread.min(most.saturating_sub(self.total)));
        Ok(changed)
    }

    fn print(&self, args: &Args, stage: &str) -> io::Result<()> {
        let now = time::UtcDateTime::now();
        let ((year, month, day), (hour, minute, second, milli)) =
            (now.to_calendar_date(), now.as_hms_milli());
        let line = json!({
            "transactionalId": args.transactional_id,
            "stage": stage,
            "time": format!("{year}/{:02}/{day:02} {hour:02}:{minute:02}:{second:02}:{milli:03}", u8::from(month)),
            "totalProcessed": self.total,
            "consumed": self.consumed,
            "remaining": self.remaining.unwrap_or(i64::MAX.cast_unsigned()),
        });
        // One write for the line, so that SIGKILL cannot leave half of it.
        io::stdout().write_all(format!("{line}\n").as_bytes())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut pipeline, mut progress) = (args.connect().await?, Progress::default());
    // A step may be cancelled at any point: what it has not committed is aborted.
    let outcome = tokio::select! {
        outcome = copy(&mut pipeline, &mut progress, &args) => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    let closed = pipeline.close().await;
    progress.print(&args, "ShutdownComplete")?;
    outcome.and(closed.map_err(Into::into))
}

async fn copy(pipeline: &mut Pipeline, progress: &mut Progress, args: &Args) -> Result<()> {
    let most = u64::try_from(args.max_messages).unwrap_or(u64::MAX);
    while progress.remaining != Some(0) && progress.total < most {
        progress.print(args, "ProcessLoop")?;
        let aborts = args.enable_random_aborts && fastrand::u8(..3) == 0;
        let transform = async |record: Record<'_>,
                               transaction: &Transaction|
               -> Result<(), BoxError> {
            let copy = Message::to(&args.output_topic).partition(record.partition());
            let delivery = transaction.send(copy.key(record.key()).value(record.value())).await?;
            if aborts {
                // So that the log has something for readers to pass over.
                delivery.await?;
                return Err("a random abort".into());
            }
            Ok(())
        };
        match pipeline.step(sleep(Duration::from_millis(200)), transform).await {
            Ok(committed) => {
                let committed = committed.unwrap_or(0) as u64;
                (progress.total, progress.consumed) =
                    (progress.total + committed, progress.consumed + committed);
            }
            Err(PipelineError::Transform { .. }) if aborts => {}
            Err(error) if error.is_retriable() => tracing::warn!(%error, "a step failed"),
            Err(error) => bail!(error),
        }
        match progress.update(&pipeline.consumer().handle(), most).await {
            Ok(true) if args.group_mode => progress.print(args, "RebalanceComplete")?,
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "cannot tell how much remains"),
        }
    }
    Ok(())
}
