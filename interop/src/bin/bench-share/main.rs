//! Measures ottla's share consumer beside Java's and franz-go's, on one real broker.
//!
//! Each client is a process with the arguments `ADDRESS TOPIC RECORDS MAX_RECORDS GROUP`, where a
//! `MAX_RECORDS` of 0 leaves its default. It reads and accepts that many records, and waits until
//! the broker has confirmed the last. It then prints `COUNT CHECKSUM CPU_NS WALL_NS`, and waits to
//! be killed. CPU counts from the creation of the client, and wall time from its first record.
//! Java takes a second group, and reports on that one, so that it is measured warm.

mod ottla;

use std::{collections::BTreeMap, fs, num::NonZeroUsize, process::Command, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, builder::PossibleValuesParser};
use ottla_interop::{Bulk, Kafka, Library, Resource, Version, cache, process::Process, unique};
use tokio::{runtime::Builder, sync::mpsc, time::timeout};

const PARTITIONS: i32 = 6;

struct Shape {
    name: &'static str,
    value_size: usize,
    records: u64,
    /// How many records a client may ask for at once. `None` leaves each client its default.
    max_records: Option<u32>,
}

const BASE: Shape = Shape { name: "100b", value_size: 100, records: 2_000_000, max_records: None };

const SHAPES: &[Shape] = &[
    BASE,
    Shape { name: "100b-large", max_records: Some(10_000), ..BASE },
    Shape { name: "1k", value_size: 1000, records: 400_000, ..BASE },
];

/// Prints a table for each shape: the median of the rounds, and each client's CPU as a multiple of ottla's.
#[derive(Parser)]
#[command(name = "bench-share")]
struct Args {
    /// The shapes to run [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(SHAPES.iter().map(|it| it.name)))]
    shapes: Vec<String>,
    /// The clients to run
    #[arg(long, value_delimiter = ',', default_value = "ottla,franz-go,java", value_parser = ["ottla", "franz-go", "java"])]
    clients: Vec<String>,
    /// How often each runs
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// A factor on the number of records
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
}

/// A filled topic, and how it is to be read.
struct Backlog {
    topic: String,
    records: u64,
    max_records: Option<u32>,
}

struct Run {
    checksum: u64,
    cpu_nanos_a_record: f64,
    records_a_second: f64,
    peak_mib: f64,
}

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [client, address, topic, records, max_records, group] if client == "ottla" => {
            let drain = ottla::drain(address, topic, records.parse()?, max_records.parse()?, group);
            Builder::new_current_thread().enable_all().build()?.block_on(drain)
        }
        _ => Builder::new_multi_thread().enable_all().build()?.block_on(compare(Args::parse())),
    }
}

async fn compare(args: Args) -> Result<()> {
    let kafka = Kafka::builder().full_speed().start().await?;
    let is_wanted =
        |it: &&Shape| args.shapes.is_empty() || args.shapes.iter().any(|name| name == it.name);
    for shape in SHAPES.iter().filter(is_wanted) {
        let backlog = fill(&kafka, shape, args.scale).await?;
        let mut runs: BTreeMap<&str, Vec<Run>> = BTreeMap::new();
        let mut checksum = None;
        // Rounds are interleaved, so that a machine whose speed drifts treats all clients alike.
        for client in (0..args.rounds.get()).flat_map(|_| &args.clients) {
            let run = measure(&kafka, &backlog, client).await;
            let run = run.with_context(|| format!("{client} on {}", shape.name))?;
            ensure!(
                run.checksum == *checksum.get_or_insert(run.checksum),
                "{client} read other records of {} than the first client did",
                shape.name
            );
            runs.entry(client).or_default().push(run);
        }
        print_table(shape, &args.clients, &runs);
        kafka.admin().delete_topic(&backlog.topic).await?;
    }
    Ok(())
}

async fn fill(kafka: &Kafka, shape: &Shape, scale: f64) -> Result<Backlog> {
    let topic = kafka.topic("bench", PARTITIONS).await?;
    let records = ((shape.records as f64 * scale) as u64).max(10);
    let producer = kafka.producer(Library::Java).set("batch.size", 65_536).set("linger.ms", 1000);
    // A partition at a time makes full batches.
    let run = records.div_ceil(PARTITIONS as u64);
    let bulk = Bulk::new(records).value_size(shape.value_size).run(run);
    producer.open().await?.send_bulk(&topic, bulk).await?;
    Ok(Backlog { topic, records, max_records: shape.max_records })
}

async fn measure(kafka: &Kafka, backlog: &Backlog, client: &str) -> Result<Run> {
    let (mut command, first_word, passes) = match client {
        "ottla" => (Command::new(std::env::current_exe()?), Some("ottla"), 1),
        "franz-go" => (cache::go("share-bench").await?, None, 1),
        _ => (cache::java_at_full_speed(Version::default()).await?, Some("ShareBench"), 2),
    };
    command.args(first_word).args([kafka.address(), &backlog.topic]);
    command.args([backlog.records.to_string(), backlog.max_records.unwrap_or(0).to_string()]);
    for _ in 0..passes {
        let (group, from_the_start) = (unique("bench"), [("share.auto.offset.reset", "earliest")]);
        kafka.admin().alter_configs(Resource::Group(&group), &from_the_start).await?;
        command.arg(group);
    }

    let (lines, mut printed) = mpsc::unbounded_channel();
    let process = Process::spawn(client, &mut command, move |line| drop(lines.send(line)))?;
    let line = timeout(Duration::from_secs(900), printed.recv()).await?;
    let line = line.with_context(|| process.last_words())?;
    let numbers: Vec<u64> = line.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let [count, checksum, cpu, wall] = numbers[..] else { bail!("it printed {line:?}") };
    ensure!(count == backlog.records, "it read {count} records of {}", backlog.records);
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    Ok(Run {
        checksum,
        cpu_nanos_a_record: cpu as f64 / count as f64,
        records_a_second: count as f64 / wall as f64 * 1e9,
        peak_mib: peak.context("no peak of memory")?.parse::<f64>()? / 1024.0,
    })
}

fn print_table(shape: &Shape, clients: &[String], runs: &BTreeMap<&str, Vec<Run>>) {
    let median = |client: &str, figure: fn(&Run) -> f64| {
        let mut values: Vec<_> = runs.get(client).into_iter().flatten().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
    };
    println!("\n| {} | CPU ns a record | x ottla | Records/s | Peak MiB |", shape.name);
    println!("|---|---|---|---|---|");
    for client in clients {
        let cpu = median(client, |run| run.cpu_nanos_a_record);
        let ratio = cpu / median("ottla", |run| run.cpu_nanos_a_record);
        let rate = median(client, |run| run.records_a_second);
        let memory = median(client, |run| run.peak_mib);
        println!("| {client} | {cpu:.0} | {ratio:.2} | {rate:.0} | {memory:.0} |");
    }
}
