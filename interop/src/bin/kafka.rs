//! Runs Apache Kafka on loopback ports until Ctrl-C.

use anyhow::{Context, Result};
use clap::Parser;
use ottla_interop::{Bulk, Kafka, Library, Version};
use tokio::signal::unix::{SignalKind, signal};

/// Runs Apache Kafka on free loopback ports until Ctrl-C, and prints its address. Needs a JDK and Maven.
#[derive(Parser)]
struct Options {
    /// The release of Apache Kafka
    #[arg(long, default_value_t, value_enum)]
    version: Version,
    /// The number of brokers
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..=9))]
    brokers: i32,
    /// A topic to create; may be repeated
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,
    /// The number of partitions in each topic
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(i32).range(1..))]
    partitions: i32,
    /// The number of sample records in each topic
    #[arg(long, default_value_t = 1000)]
    records: u64,
    /// A broker setting; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    eprintln!("starting Kafka {}", options.version);
    let builder = Kafka::builder().version(options.version).brokers(options.brokers);
    let kafka =
        options.settings.iter().fold(builder, |builder, (key, value)| builder.property(key, value));
    let kafka = kafka.start().await?;
    for topic in &options.topics {
        kafka.admin().create_topic(topic, options.partitions, &[]).await?;
        kafka
            .producer(Library::Java)
            .open()
            .await?
            .send_bulk(topic, Bulk::new(options.records))
            .await?;
        eprintln!("{topic}: {} records in {} partitions", options.records, options.partitions);
    }

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    println!("{}", kafka.address());
    eprintln!("ready; Ctrl-C stops it and deletes its data");
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}
