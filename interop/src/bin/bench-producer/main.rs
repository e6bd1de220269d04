//! Measures ottla's producer beside four other clients and the floor, on one real broker.

mod floor;
#[path = "../../../peers/rust/produce_job.rs"]
mod job;
mod ottla;

use std::{collections::BTreeMap, fs, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use ottla_interop::{
    Kafka, Listener, ProxyMode, Version, cache,
    process::{Process, Scratch},
};
use tokio::{runtime::Builder, sync::mpsc};

use self::job::{Job, KEY_SIZE};

/// The listener behind the delayed link.
const FAR: &str = "FAR";

struct Shape {
    name: &'static str,
    value_size: usize,
    records: usize,
    partitions: i32,
    codec: &'static str,
    /// Each record is awaited before the next is sent, with no linger.
    single: bool,
    round_trip: Duration,
}

const BASE: Shape = Shape {
    name: "100b",
    value_size: 100,
    records: 3_000_000,
    partitions: 16,
    codec: "none",
    single: false,
    round_trip: Duration::ZERO,
};

const SHAPES: &[Shape] = &[
    BASE,
    Shape { name: "100b-lz4", codec: "lz4", ..BASE },
    Shape { name: "100b-zstd", codec: "zstd", ..BASE },
    Shape { name: "1k", value_size: 1000, records: 400_000, ..BASE },
    Shape { name: "200p", partitions: 200, ..BASE },
    Shape { name: "far", records: 1_000_000, round_trip: Duration::from_millis(50), ..BASE },
    Shape { name: "latency", records: 5_000, single: true, ..BASE },
];

/// Prints a table for each shape: the median of the rounds, and each client's CPU as a multiple of ottla's.
#[derive(Parser)]
#[command(name = "bench-producer")]
struct Args {
    /// The shapes to run [default: all]
    #[arg(long, value_delimiter = ',', value_parser = clap::builder::PossibleValuesParser::new(SHAPES.iter().map(|it| it.name)))]
    shapes: Vec<String>,
    /// The clients to run; `kacrab` is a choice too, but fails with `Backpressure` under this load
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "ottla,ottla-threads,floor,rdkafka,franz-go,java"
    )]
    clients: Vec<String>,
    /// How often each runs
    #[arg(long, default_value = "3")]
    rounds: std::num::NonZeroUsize,
    /// A factor on the number of records
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let job = |words| Job::parse(words).context("not a job");
    let (mut one_thread, mut threads) =
        (Builder::new_current_thread(), Builder::new_multi_thread());
    match words.first().map(String::as_str) {
        Some("ottla") => one_thread.enable_all().build()?.block_on(ottla::run(job(&words[1..])?)),
        Some("ottla-threads") => {
            let runtime = threads.enable_all().build()?;
            runtime.block_on(runtime.spawn(ottla::run(job(&words[1..])?)))?
        }
        Some("floor") if words.len() > 1 => floor::run(&job(&words[2..])?, words[1].parse()?),
        _ => threads.enable_all().build()?.block_on(compare(Args::parse())),
    }
}

async fn compare(args: Args) -> Result<()> {
    let far = Listener::new(FAR, "PLAINTEXT").proxied();
    let kafka = Kafka::builder().full_speed().listener(far).property("file.delete.delay.ms", 0);
    let (kafka, scratch) =
        (kafka.property("log.segment.delete.delay.ms", 0).start().await?, Scratch::new()?);
    for shape in SHAPES
        .iter()
        .filter(|it| args.shapes.is_empty() || args.shapes.iter().any(|name| name == it.name))
    {
        let corpus = scratch.path().join(shape.name);
        fs::write(&corpus, corpus_of(shape.value_size))?;
        kafka.broker(1).proxy(FAR).set(ProxyMode::Delay(shape.round_trip / 2));
        let mut runs: BTreeMap<&str, Vec<[f64; 4]>> = BTreeMap::new();
        // Rounds are interleaved, so that a machine whose speed drifts treats all clients alike.
        for client in (0..args.rounds.get()).flat_map(|_| &args.clients) {
            let run = measure(&kafka, shape, client, &corpus, args.scale).await;
            runs.entry(client)
                .or_default()
                .push(run.with_context(|| format!("{client} on {}", shape.name))?);
        }
        let median = |client: &str, column: usize| {
            let mut values: Vec<_> = runs.get(client)?.iter().map(|run| run[column]).collect();
            values.sort_by(f64::total_cmp);
            Some(values[values.len() / 2])
        };
        println!(
            "\n| {} | CPU ns a record | x ottla | Records/s | Median latency, µs | Peak MiB |",
            shape.name
        );
        println!("|---|---|---|---|---|---|");
        for client in &args.clients {
            let [cpu, rate, latency, memory] =
                [0, 1, 2, 3].map(|it| median(client, it).unwrap_or(f64::NAN));
            let ratio = cpu / median("ottla", 0).unwrap_or(f64::NAN);
            let latency = if shape.single { format!("{latency:.0}") } else { String::new() };
            println!("| {client} | {cpu:.0} | {ratio:.2} | {rate:.0} | {latency} | {memory:.0} |");
        }
    }
    Ok(())
}

/// 2 MiB of keys and JSON values: more than a codec's window, and little beside a client's own memory.
fn corpus_of(value_size: usize) -> Vec<u8> {
    const STATES: [&str; 5] = ["created", "paid", "packed", "shipped", "returned"];
    let (mut rng, mut corpus) = (fastrand::Rng::with_seed(1), Vec::new());
    for number in 0..(2 << 20) / (KEY_SIZE + value_size) {
        let mut record = format!("user-{number:07}");
        while record.len() < KEY_SIZE + value_size {
            let (id, state, cents) = (rng.u32(..), STATES[rng.usize(..5)], rng.u16(..));
            record += &format!(r#"{{"order":{id},"state":"{state}","cents":{cents}}}"#);
        }
        corpus.extend(&record.as_bytes()[..KEY_SIZE + value_size]);
    }
    corpus
}

/// CPU nanoseconds a record, records a second, median latency in µs, and peak memory in MiB.
async fn measure(
    kafka: &Kafka,
    shape: &Shape,
    client: &str,
    corpus: &Path,
    scale: f64,
) -> Result<[f64; 4]> {
    let mut command = match client {
        "ottla" | "ottla-threads" | "floor" => Command::new(std::env::current_exe()?),
        "kacrab" | "rdkafka" => cache::rust(&format!("produce-{client}")).await?,
        "franz-go" => cache::go("produce").await?,
        "java" => cache::java_at_full_speed(Version::default()).await?,
        _ => bail!("there is no such client"),
    };
    match client {
        "ottla" | "ottla-threads" => command.arg(client),
        "floor" => command.args([client, &shape.partitions.to_string()]),
        "java" => command.arg("ProducerBench"),
        _ => &mut command,
    };
    let topic = kafka.topic("bench", shape.partitions).await?;
    let records = ((shape.records as f64 * scale) as usize).max(10);
    let warm_up = if client == "java" { records } else { records / 5 };
    let address =
        if shape.round_trip.is_zero() { kafka.address().to_owned() } else { kafka.address_of(FAR) };
    command.args([&address, &topic]).arg(corpus);
    command
        .args([shape.value_size, warm_up, records].map(|number| number.to_string()))
        .arg(shape.codec);
    command.args(if shape.single { ["0", "single"] } else { ["5", "stream"] });

    let (lines, mut printed) = mpsc::unbounded_channel();
    let process = Process::spawn(client, &mut command, move |line| drop(lines.send(line)))?;
    let line = tokio::time::timeout(Duration::from_secs(900), printed.recv()).await?;
    let line = line.with_context(|| process.last_words())?;
    let numbers: Vec<f64> = line.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let [confirmed, cpu, wall, latency] = numbers[..] else { bail!("it printed {line:?}") };
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    let peak: f64 = peak.context("no peak of memory")?.parse()?;
    drop(process);

    let stored: i64 = kafka.admin().end_offsets(&topic).await?.values().sum();
    ensure!(
        (confirmed as usize, stored as usize) == (records, warm_up + records),
        "{confirmed} confirmed, {stored} stored"
    );
    kafka.admin().delete_topic(&topic).await?;
    Ok([cpu / confirmed, confirmed / wall * 1e9, latency / 1e3, peak / 1024.0])
}
