//! Writes the lines of a file, or of standard input, to a topic.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, builder::NonEmptyStringValueParser};
use ottla_producer::{Message, Producer, ProducerConfig};
use tokio::runtime::Runtime;

/// Writes each line as a record, and fails unless all of them were written. Empty lines are skipped.
#[derive(Parser)]
#[command(name = "produce")]
struct Args {
    /// The topic to write to
    topic: String,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    /// The brokers to find the cluster by
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// Each line has a key, then this, then a value
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Write an empty value as null, which deletes its key from a compacted topic
    #[arg(short = 'Z', long, requires = "key_separator")]
    tombstones: bool,
    /// Write to this partition, whatever the key
    #[arg(short, long)]
    partition: Option<i32>,
    /// A header for every record. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<String>,
    /// A Java or librdkafka properties file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, which overrides the file. May be repeated
    #[arg(short = 'X', long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

impl Args {
    fn config(&self) -> Result<ProducerConfig> {
        let mut config =
            self.config.as_ref().map(ProducerConfig::from_file).transpose()?.unwrap_or_default();
        config.set_all(pairs(&self.settings).context("`--set` takes KEY=VALUE")?)?;
        Ok(self.bootstrap_server.iter().fold(config, ProducerConfig::bootstrap_servers))
    }

    fn message<'a>(&'a self, line: &'a [u8]) -> Result<Message<'a>> {
        let message = Message::to(&self.topic).partition(self.partition);
        let Some(separator) = &self.key_separator else { return Ok(message.value(line)) };
        let at = line.windows(separator.len()).position(|window| window == separator.as_bytes());
        let at = at.with_context(|| format!("there is no {separator:?} after a key"))?;
        let value =
            Some(&line[at + separator.len()..]).filter(|it| !(self.tombstones && it.is_empty()));
        Ok(message.key(&line[..at]).value(value))
    }
}

/// Checked here and not by clap, whose error would repeat what may be a password.
fn pairs(arguments: &[String]) -> Option<Vec<(&str, &str)>> {
    arguments.iter().map(|pair| pair.split_once('=')).collect()
}

fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let input: Box<dyn BufRead> = match &args.file {
        Some(path) => Box::new(BufReader::new(
            File::open(path).with_context(|| format!("cannot open {}", path.display()))?,
        )),
        None => Box::new(io::stdin().lock()),
    };
    // Reading blocks this thread, while the producer's tasks run on the runtime's own.
    Runtime::new()?.block_on(async {
        let producer = Producer::connect(args.config()?).await?;
        let sent = send_lines(&producer, &args, input).await;
        // The deliveries were dropped, so this is where their failures come out.
        let closed = producer.close().await;
        let stats = producer.stats();
        eprintln!("{} written, {} failed", stats.records_written, stats.records_failed);
        sent.and(closed.map_err(Into::into))
    })
}

async fn send_lines(producer: &Producer, args: &Args, input: impl BufRead) -> Result<()> {
    let headers = pairs(&args.headers).context("`--header` takes NAME=VALUE")?;
    // A wrong topic is better found before anything is typed.
    let partitions = producer.partition_count(&args.topic).await?;
    ensure!(args.partition < Some(partitions), "the topic has only {partitions} partitions");

    for (line, number) in input.split(b'\n').zip(1_u64..) {
        let line = line.context("cannot read the input")?;
        let mut line = line.strip_suffix(b"\r").unwrap_or(&line);
        if number == 1 {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if line.is_empty() {
            continue;
        }
        let send = async {
            let message = args.message(line)?;
            let message = headers.iter().fold(message, |it, &(name, value)| it.header(name, value));
            anyhow::Ok(producer.send(message).await?)
        };
        send.await.map_err(|error| anyhow::anyhow!("line {number}: {error}"))?;
    }
    Ok(())
}
