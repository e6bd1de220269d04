//! Measures ottla beside other Kafka clients on a real broker.

mod chart;
mod client;
mod cluster;
mod floor;
mod flow;
mod job;
mod measure;
mod ottla;
mod processor;
mod replay;
mod report;
mod results;
mod shape;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand};

use crate::client::{Client, Override};
use crate::cluster::Cluster;
use crate::flow::FAR;
use crate::job::Job;
use crate::measure::{Bench, IDLE, LIVE, REPLAY};
use crate::results::Results;
use crate::shape::{BACKLOG, HANDLERS, HUGE, NARROW, PAUSED, PLAIN, SHAPES, Shape, WIDE};

const STALL: &str = "stall";
const EXPERIMENTS: [&str; 10] = [
    LIVE,
    IDLE,
    STALL,
    HANDLERS.name,
    REPLAY,
    FAR,
    BACKLOG.name,
    NARROW.name,
    PAUSED.name,
    HUGE.name,
];
const QUICK: [&str; 4] = ["100b", "100b-lz4", "1k", "1000p"];

/// Measures ottla beside other Kafka clients on a real broker, and writes a table and a chart.
///
/// Needs Linux, a JDK and Maven, and for the peers Go, make and the headers of OpenSSL and zlib.
#[derive(Parser)]
struct Options {
    /// The shapes and experiments to run [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(names()))]
    shapes: Vec<String>,
    /// The clients to run
    #[arg(long, value_delimiter = ',', default_value = "ottla,floor,kacrab,rdkafka,franz-go,java")]
    clients: Vec<Client>,
    /// How often each client reads each shape
    #[arg(long, default_value_t = 3, default_value_if("quick", "true", "1"), value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Multiplies every number of records
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// One round of four shapes, in about two minutes
    #[arg(long, conflicts_with = "shapes")]
    quick: bool,
    /// Gives up on a client that takes longer to read a shape
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    limit: u64,
    /// Changes a client's setting; may be repeated
    #[arg(long = "set", value_name = "CLIENT:KEY=VALUE")]
    overrides: Vec<Override>,
    /// The folder for results.md and cpu.svg
    #[arg(long, value_name = "FOLDER", default_value = "target/bench")]
    out: PathBuf,
    /// Measures nothing: starts the broker, fills the shapes, writes its addresses to FILE and waits for Ctrl-C
    #[arg(long, value_name = "FILE", conflicts_with = "reuse")]
    serve: Option<PathBuf>,
    /// Uses the broker of a running `--serve FILE`, and fills only the shapes that it lacks
    #[arg(long, value_name = "FILE")]
    reuse: Option<PathBuf>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Subcommand)]
enum Child {
    /// Runs ottla or the floor once, as the benchmark does; useful under a profiler
    Client {
        client: Client,
        /// MODE VARIANT TOPIC RECORDS, and then settings as KEY=VALUE
        job: Vec<String>,
    },
}

fn names() -> impl Iterator<Item = &'static str> {
    EXPERIMENTS.into_iter().chain(SHAPES.map(|shape| shape.name))
}

impl Options {
    fn wants(&self, name: &str) -> bool {
        if self.quick {
            QUICK.contains(&name)
        } else {
            self.shapes.is_empty() || self.shapes.iter().any(|s| s == name)
        }
    }

    fn shapes(&self) -> impl Iterator<Item = Shape> {
        SHAPES.into_iter().filter(|shape| self.wants(shape.name))
    }

    fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale).ceil() as u64
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(Child::Client { client, job }) = &options.child {
        let job = Job::parse(job)
            .context("expected drain|slow|stall|tail VARIANT TOPIC RECORDS [KEY=VALUE]...")?;
        return match client {
            Client::Ottla => ottla::run(&job),
            Client::Floor => floor::run(&job),
            peer => bail!("{peer} is a program of its own"),
        };
    }
    ensure!(options.scale > 0.0 && options.scale <= 25.0, "--scale must be above 0 and at most 25");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match &options.serve {
        Some(file) => runtime.block_on(serve(&options, file)),
        None => runtime.block_on(measure(&options)),
    }
}

async fn serve(options: &Options, file: &std::path::Path) -> Result<()> {
    let cluster = Cluster::start().await?;
    for shape in options.shapes() {
        cluster.fill(&shape, options.scaled(shape.records)).await?;
    }
    std::fs::write(file, serde_json::to_vec(&cluster.access)?)?;
    eprintln!("serving at {}; measure with --reuse {}", cluster.access.address, file.display());
    tokio::signal::ctrl_c().await?;
    Ok(std::fs::remove_file(file)?)
}

async fn measure(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: without --release, the figures for ottla and the floor mean nothing");
    }
    std::fs::create_dir_all(&options.out)
        .with_context(|| format!("cannot create {}", options.out.display()))?;
    for client in &options.clients {
        client.command().await?;
    }
    let started = Instant::now();
    let cluster = match &options.reuse {
        Some(file) => Cluster::reuse(file).await?,
        None => Cluster::start().await?,
    };

    let mut bench = Bench { options, cluster: &cluster, results: Results::default() };
    let steps: Vec<_> = names().filter(|name| options.wants(name)).collect();
    for (step, &name) in (1..).zip(&steps) {
        eprintln!("[{step}/{}, {} s] {name}", steps.len(), started.elapsed().as_secs());
        match (name, SHAPES.iter().find(|shape| shape.name == name)) {
            (_, Some(shape)) => bench.drain(shape).await?,
            (LIVE, _) => bench.live().await?,
            (IDLE, _) => bench.idle().await?,
            (REPLAY, _) => bench.replay().await?,
            (FAR, _) => bench.far().await?,
            _ if name == BACKLOG.name => bench.backlog().await?,
            _ if name == NARROW.name => bench.narrow().await?,
            _ if name == PAUSED.name => bench.paused().await?,
            _ if name == HUGE.name => bench.huge().await?,
            (STALL, _) => {
                bench.stall(&PLAIN).await?;
                bench.stall(&WIDE).await?;
            }
            _ => bench.handlers().await?,
        }
        // After every step, so that a run that is cut short leaves what it has.
        std::fs::write(options.out.join("results.md"), report::markdown(options, &bench.results))?;
        std::fs::write(options.out.join("cpu.svg"), chart::svg(&options.clients, &bench.results))?;
    }
    print!("{}", report::markdown(options, &bench.results));
    eprintln!(
        "wrote results.md and cpu.svg in {} after {} s",
        options.out.display(),
        started.elapsed().as_secs()
    );
    Ok(())
}
