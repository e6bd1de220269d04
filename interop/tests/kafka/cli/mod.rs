//! The `ottla` command and `ottla-admin`, judged by Kafka's own tools and by Java's clients.
//! Build the command first, with `cargo build --bin ottla`.

mod admin;
mod copying;
mod groups;
mod testkit;

use std::{
    collections::BTreeMap,
    process::{Command, Output},
};

use anyhow::{Context, Result, anyhow, ensure};
use ottla_interop::{Kafka, Version, cache, within};
use serde_json::Value;
use tokio::{sync::OnceCell, task::spawn_blocking};

/// One broker for these tests, on which share groups work.
async fn kafka() -> Result<&'static Kafka> {
    static SHARED: OnceCell<Result<Kafka>> = OnceCell::const_new();
    let builder = Kafka::builder()
        .property("group.share.assignment.interval.ms", 0)
        .property("share.coordinator.state.topic.num.partitions", 1)
        .property("share.coordinator.state.topic.replication.factor", 1);
    let started = SHARED.get_or_init(|| builder.start()).await;
    started.as_ref().map_err(|error| anyhow!("cannot start Kafka: {error:#}"))
}

/// `args` are separated by spaces.
pub(crate) fn command(args: &str) -> Result<Command> {
    let test = std::env::current_exe()?;
    let path = test.ancestors().nth(2).context("no target folder")?.join("ottla");
    ensure!(path.exists(), "ottla is not built; run `cargo build --bin ottla`");
    let mut command = Command::new(path);
    command.args(args.split_whitespace()).env_clear();
    Ok(command)
}

fn ottla(kafka: &Kafka, args: &str) -> Result<Command> {
    command(&format!("{args} -b {}", kafka.address()))
}

pub(crate) async fn output(mut command: Command) -> Result<Output> {
    Ok(within("a command", spawn_blocking(move || command.output())).await???)
}

/// What a command prints before it ends well.
async fn stdout(command: Command) -> Result<String> {
    let (shown, output) = (format!("{command:?}"), output(command).await?);
    ensure!(output.status.success(), "{shown}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The objects that `ottla ... --format json` prints.
async fn json(kafka: &Kafka, args: &str) -> Result<Vec<Value>> {
    let lines = stdout(ottla(kafka, &format!("{args} --format json"))?).await?;
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// The rows that `kafka-consumer-groups` or `kafka-share-groups` prints, in the order of their
/// partitions, each with its cells by column.
async fn tool(kafka: &Kafka, class: &str, args: &str) -> Result<Vec<BTreeMap<String, String>>> {
    let mut java = cache::java(Version::default()).await?;
    java.arg(format!("org.apache.kafka.tools.consumer.group.{class}"));
    java.args(["--bootstrap-server", kafka.address(), "--timeout", "60000"]).args(args.split(' '));
    let text = stdout(java).await?;
    let mut lines = text.lines().skip_while(|line| !line.starts_with("GROUP"));
    let header = lines.next().with_context(|| format!("no table in {text:?}"))?;
    let cells = |line: &str| Vec::from_iter(line.split_whitespace().map(String::from));
    let rows = lines.filter(|line| !line.is_empty());
    let mut rows: Vec<BTreeMap<_, _>> =
        rows.map(|line| cells(header).into_iter().zip(cells(line)).collect()).collect();
    rows.sort_by_key(|row| row.get("PARTITION").cloned());
    Ok(rows)
}
