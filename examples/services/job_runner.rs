//! Runs a command for each record, several at a time.
//!
//! The command gets the value on its standard input, and `KAFKA_TOPIC`, `KAFKA_PARTITION` and
//! `KAFKA_OFFSET` in its environment. It may be run twice for a record, as after a crash. Exit code 65
//! says that the job can never succeed. Any other failure is retried, and when most jobs fail, the
//! runner brakes until they work again. Jobs that are given up are printed, one a line.

mod service;

use std::{
    io::{self, Write},
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use clap::Parser;
use ottla_consumer::{Attempt, Order, OwnedRecord, Processor};
use tokio::{io::AsyncWriteExt, process::Command};

/// Runs a command for each record of a topic until Ctrl-C or SIGTERM.
#[derive(Parser)]
#[command(name = "job_runner")]
struct Args {
    #[command(flatten)]
    kafka: service::Kafka,
    /// How many jobs may run at a time
    #[arg(short, long, default_value_t = 16)]
    jobs: usize,
    /// How many jobs may start in a second
    #[arg(long, default_value_t = 100)]
    rate: u32,
    /// How long a job may take before it is killed and tried again
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// `EX_DATAERR` of sysexits.h.
const BAD_JOB: i32 = 65;

#[derive(Debug, thiserror::Error)]
enum JobError {
    #[error("cannot run the command: {0}")]
    Io(#[from] io::Error),
    #[error("the command ended with {0}")]
    Failed(ExitStatus),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let (consumer, shutdown) = service::start(args.kafka).await?;

    Processor::with_state(Arc::from(args.command), run)
        .order(Order::Unordered)
        .concurrency(args.jobs)
        .rate_limit(args.rate, Duration::from_secs(1))
        .timeout(Duration::from_secs(args.timeout))
        .retry_if(|error| !matches!(error, JobError::Failed(exit) if exit.code() == Some(BAD_JOB)))
        .on_failure(|_, error| async move { Ok(writeln!(io::stdout(), "given up: {error}")?) })
        .run(consumer, shutdown)
        .await?;
    Ok(())
}

async fn run(command: Arc<[String]>, job: OwnedRecord, _: Attempt) -> Result<(), JobError> {
    let mut child = Command::new(&command[0])
        .args(&command[1..])
        .env("KAFKA_TOPIC", job.topic())
        .env("KAFKA_PARTITION", job.partition().to_string())
        .env("KAFKA_OFFSET", job.offset().to_string())
        .stdin(Stdio::piped())
        // A timeout cancels this function, and that must end the command too.
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // A command need not read its input, so only its exit status says how it went.
        let _ = stdin.write_all(job.value().unwrap_or_default()).await;
    }
    match child.wait().await? {
        exit if exit.success() => Ok(()),
        exit => Err(JobError::Failed(exit)),
    }
}
