//! `ottla produce`.

mod input;
mod json;
mod progress;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use clap::{builder::NonEmptyStringValueParser, value_parser};
use ottla_producer::{Message, Producer, ProducerConfig};

use self::{input::Input, progress::Progress};
use crate::{
    cluster::ClusterArgs,
    logs,
    program::Status,
    stop::Stop,
    terminal::{self, Format},
};

/// Write the lines of standard input to a topic
///
/// It exits with status 0 only when all of them are written. It stops at the first line that is bad
/// or refused, and names it by its number. Lines after one that a broker refuses may already be
/// written.
///
/// To copy a topic, with its keys, headers, timestamps and partitions:
/// `ottla consume FROM -e -f json | ottla produce TO -f json`
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic to write to
    topic: String,
    /// What a line is: a value, or an object as `ottla consume --format json` prints it
    ///
    /// An object must have "value", and may have "key", "headers", "partition" and "timestamp".
    /// Its "topic" and "offset" are passed over.
    #[arg(short, long, value_enum, default_value = "text")]
    format: Format,
    /// Split each line into key and value where this first occurs. \t is a tab
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// The key of every record that has none
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// A header to add to every record. Without =, its value is null. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<String>,
    /// Write every record to this partition
    #[arg(short, long, value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Pass over the "partition" of each object, and choose one by the key
    #[arg(long, conflicts_with = "partition")]
    repartition: bool,
}

pub(crate) async fn run(args: &Args, cluster: &ClusterArgs, stop: &mut Stop) -> Result<Status> {
    ensure!(
        args.key_separator.is_none() || args.format == Format::Text,
        "--key-separator is for lines of text; an object has a \"key\""
    );
    // A mistyped name is not to create a topic.
    let mut config = cluster.producer(ProducerConfig::default().allow_auto_create_topics(false))?;
    // The id in a service's file is that service's, and using it would fence it.
    if config.get("transactional.id").is_some() {
        config.set("transactional.id", "")?;
    }
    let mut job = tokio::select! {
        job = Job::start(args, config) => job?,
        () = stop.requested() => return Ok(Status::Interrupted),
    };

    let outcome = tokio::select! {
        outcome = job.copy() => outcome.map(|()| Status::Done),
        // At a terminal, Ctrl-C is a usual way to say that there is no more.
        () = stop.requested() => Ok(match io::stdin().is_terminal() {
            true => Status::Done,
            false => Status::Interrupted,
        }),
    };
    let Job { producer, mut progress, .. } = job;
    let delivered = tokio::select! {
        (delivered, closed) = async { tokio::join!(progress.finish(), producer.flush()) } => {
            delivered.and(closed.map_err(Into::into))
        }
        () = stop.requested() => bail!("stopped while waiting for the brokers, so the last records may not be written"),
    };
    let written = terminal::count(progress.into_written(), "record");
    let outcome = delivered.and(outcome);
    if !matches!(outcome, Ok(Status::Done)) {
        terminal::note(format_args!("stopped with {written} written"));
    }
    outcome
}

struct Job<'a> {
    args: &'a Args,
    producer: Producer,
    partition_count: i32,
    key_separator: Option<String>,
    progress: Progress,
}

impl<'a> Job<'a> {
    async fn start(args: &'a Args, config: ProducerConfig) -> Result<Self> {
        let producer = Producer::connect(config).await?;
        let partition_count = producer.partition_count(&args.topic).await?;
        logs::pick(&args.topic, partition_count.try_into()?, args.partition.as_slice())?;
        let key_separator = args.key_separator.as_ref().map(|text| text.replace(r"\t", "\t"));
        Ok(Self { args, producer, partition_count, key_separator, progress: Progress::new()? })
    }

    async fn copy(&mut self) -> Result<()> {
        let (mut input, mut number) = (Input::start()?, 0);
        loop {
            let chunk = tokio::select! {
                biased;
                // So a refusal is reported at once, even if the input is idle.
                error = self.progress.failure() => return Err(error),
                chunk = input.next() => chunk,
            };
            let chunk = chunk.with_context(|| format!("cannot read line {}", number + 1))?;
            let Some(chunk) = chunk else { return Ok(()) };
            for line in input::lines(&chunk) {
                number += 1;
                self.send(number, line).await.with_context(|| format!("line {number}"))?;
            }
        }
    }

    async fn send(&mut self, number: u64, line: &[u8]) -> Result<()> {
        let args = self.args;
        let object;
        let mut message = Message::to(&args.topic).key(args.key.as_ref()).partition(args.partition);
        match (args.format, &self.key_separator) {
            (Format::Text, None) => message = message.value(line),
            (Format::Text, Some(separator)) => {
                let at = memchr::memmem::find(line, separator.as_bytes());
                let at = at.with_context(|| format!("it has no key separator {separator:?}"))?;
                message = message.key(&line[..at]).value(&line[at + separator.len()..]);
            }
            (Format::Json, _) => {
                let Some(parsed) = json::parse(line)? else { return Ok(()) };
                object = parsed;
                message = object.fill(message);
                if let (Some(partition), None, false) =
                    (object.partition, args.partition, args.repartition)
                {
                    let count = self.partition_count;
                    ensure!(
                        (0..count).contains(&partition),
                        "partition {partition} does not exist: the topic has {count}; \
                         --repartition chooses by the key instead"
                    );
                    message = message.partition(partition);
                }
            }
        }
        for header in &args.headers {
            message = match header.split_once('=') {
                Some((name, value)) => message.header(name, value),
                None => message.header(header, None::<&str>),
            };
        }
        let delivery = self.producer.send(message).await?;
        self.progress.add(number, delivery);
        Ok(())
    }
}
