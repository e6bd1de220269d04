//! Stands in for Kafka's `VerifiableProducer` in system tests: the same flags, the same JSON events.
//!
//! Events go to standard output, and the producer's trace to standard error.

use std::{
    io::{self, Write},
    num::NonZeroU64,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use clap::Parser;
use ottla_producer::{Delivery, Error, Message, Producer, ProducerConfig};
use serde_json::{Value, json};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{Instant, sleep_until},
};

/// Produces rising integers, and prints what becomes of each as JSON lines.
#[derive(Parser)]
#[command(name = "verifiable_producer", allow_negative_numbers = true)]
struct Args {
    /// The brokers to find the cluster by
    #[arg(long, visible_alias = "broker-list", value_name = "HOST:PORT,...")]
    bootstrap_server: String,
    /// The topic to write to
    #[arg(long)]
    topic: String,
    /// Stop after this many records, unless it is negative
    #[arg(long, default_value_t = -1)]
    max_messages: i64,
    /// Send at most this many records a second, unless it is negative
    #[arg(long, default_value_t = -1)]
    throughput: i64,
    /// Who must have a record before it is acknowledged
    #[arg(long, default_value = "-1", value_parser = ["0", "1", "-1"])]
    acks: String,
    /// Put this number and a dot before each value
    #[arg(long)]
    value_prefix: Option<i32>,
    /// Give the records keys that count from 0 to below this, over and over
    #[arg(long)]
    repeating_keys: Option<NonZeroU64>,
    /// The first record's timestamp, in milliseconds since 1970, unless it is negative
    #[arg(long, default_value_t = -1)]
    message_create_time: i64,
    /// A properties file, which overrides the flags
    #[arg(long, visible_alias = "producer.config", value_name = "FILE")]
    command_config: Option<PathBuf>,
}

impl Args {
    fn config(&self) -> Result<ProducerConfig> {
        // As in Kafka's program, a failure is reported and not retried, unless the file says so.
        let mut config = ProducerConfig::new(&self.bootstrap_server).retries(0);
        config.set("acks", &self.acks)?;
        if let Some(file) = &self.command_config {
            config.set_from_file(file)?;
        }
        Ok(config)
    }
}

/// An event's `key`, `value` and `topic`, and what `send` said.
type Sent = (Value, Result<Delivery, Error>);

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let producer = Producer::connect(args.config()?).await?;
    emit("startup_complete", json!({}))?;

    let (start, (queue, queued)) = (Instant::now(), mpsc::channel(100_000));
    let sending = async {
        tokio::select! {
            () = send(&producer, &args, queue) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        // Each failure is in the events, whether or not it has been printed yet.
        let _ = producer.close().await;
    };
    let ((), counts) = tokio::join!(sending, report(queued));
    let (sent, acked) = counts?;
    emit("shutdown_complete", json!({}))?;
    let rate = acked as f64 / start.elapsed().as_secs_f64();
    emit(
        "tool_data",
        json!({ "sent": sent, "acked": acked, "target_throughput": args.throughput, "avg_throughput": rate }),
    )
}

async fn send(producer: &Producer, args: &Args, queue: mpsc::Sender<Sent>) {
    let start = Instant::now();
    for number in 0..u64::try_from(args.max_messages).unwrap_or(u64::MAX) {
        match args.throughput {
            0 if number > 0 => std::future::pending().await,
            rate @ 1.. => {
                sleep_until(start + Duration::from_secs_f64(number as f64 / rate as f64)).await
            }
            _ => {}
        }
        let key = args.repeating_keys.map(|keys| (number % keys).to_string());
        let value =
            args.value_prefix.map_or(number.to_string(), |prefix| format!("{prefix}.{number}"));
        let timestamp = (args.message_create_time >= 0)
            .then(|| args.message_create_time.saturating_add(start.elapsed().as_millis() as i64));
        // The place in the queue comes first, so that a signal cannot part a record from its event.
        let Ok(place) = queue.reserve().await else { return };
        let message = Message::to(&args.topic).key(key.as_ref()).value(&value).timestamp(timestamp);
        let delivery = producer.send(message).await;
        place.send((json!({ "key": key, "value": value, "topic": args.topic }), delivery));
    }
}

/// Prints each record's outcome, and returns how many were sent and how many acknowledged.
async fn report(mut queued: mpsc::Receiver<Sent>) -> Result<(u64, u64)> {
    let (mut sent, mut acked) = (0, 0);
    while let Some((mut event, delivery)) = queued.recv().await {
        sent += 1;
        match async { delivery?.await }.await {
            Ok(written) => {
                acked += 1;
                event["partition"] = written.partition().into();
                event["offset"] = written.offset().unwrap_or(-1).into();
                emit("producer_send_success", event)?;
            }
            Err(error) => {
                event["exception"] = "class ottla_producer::Error".into();
                event["message"] = error.to_string().into();
                emit("producer_send_error", event)?;
            }
        }
    }
    Ok((sent, acked))
}

fn emit(name: &str, mut event: Value) -> Result<()> {
    event["name"] = name.into();
    event["timestamp"] = u64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_millis())?.into();
    // One write for the line, so that SIGKILL cannot leave half of it.
    Ok(io::stdout().write_all(format!("{event}\n").as_bytes())?)
}
