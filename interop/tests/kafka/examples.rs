//! The examples as real processes. Build them first, with `cargo build --examples`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use ottla_interop::process::{Process, Scratch, Signal};
use ottla_interop::*;
use serde_json::Value;

use crate::support::*;

/// `args` are separated by spaces.
fn example(kafka: &Kafka, name: &str, args: &str) -> Result<Command> {
    let mut command = Command::new(example_path(name)?);
    command.args(["--bootstrap-server", kafka.address()]).args(args.split_whitespace());
    Ok(command)
}

/// The lines that a program prints before it ends well.
async fn output(mut command: Command) -> Result<Vec<String>> {
    let (sender, lines) = mpsc::channel();
    let process = Process::spawn("a program", &mut command, move |line| drop(sender.send(line)))?;
    ensure!(process.wait().await?.success(), "{command:?}: {}", process.last_words());
    Ok(lines.into_iter().collect())
}

#[tokio::test]
async fn quickstart_reads_and_commits_a_real_topic() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "quickstart", 4, 100).await?, unique("quickstart"));
    let lines =
        output(example(kafka, "quickstart", &format!("--topic {topic} --group {group}"))?).await?;
    let count = |start: &str| lines.iter().filter(|line| line.starts_with(start)).count();
    assert_eq!((count("alice reads"), count("bob reads"), count("bob is assigned")), (100, 0, 1));
    let committed = kafka.admin().committed_offsets(&group, &topic).await?;
    assert_eq!(committed, kafka.admin().end_offsets(&topic).await?);
    Ok(())
}

#[tokio::test]
async fn consume_resumes_where_it_stopped_and_lag_shows_the_rest() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "consume", 3, 3000).await?, unique("consume"));
    // Every log ends in an aborted record and its marker, but for an empty one.
    let producer = kafka.producer(Library::Java).transactional().open().await?;
    producer.begin().await?;
    producer.send_bulk(&topic, Bulk::new(3)).await?;
    producer.abort().await?;
    written(kafka, &topic, 3006).await?;
    kafka.admin().add_partitions(&topic, 4).await?;

    let run = async |name, flags: &str| {
        output(example(kafka, name, &format!("{topic} --group {group} {flags}"))?).await
    };
    let lag = async || {
        let total = run("lag", "").await?.pop().context("no output")?;
        anyhow::Ok(total.trim_start_matches("total").trim().parse::<i64>()?)
    };
    let mut lines = run("consume", "--format json --max-messages 777").await?;
    assert_eq!((lines.len(), lag().await?), (777, 3006 - 777));
    lines.extend(run("consume", "--format json --stop-at-end").await?);
    assert_eq!((lines.len(), lag().await?), (3000, 0));

    let mut read = BTreeSet::new();
    for line in lines {
        let record: Value = serde_json::from_str(&line)?;
        assert_eq!(record["value"].as_str().map(str::len), Some(100));
        read.insert((record["partition"].as_i64(), record["offset"].as_i64()));
    }
    assert!(read.into_iter().eq((0..3000).map(|n| (Some(n / 1000), Some(n % 1000)))));
    Ok(())
}

/// One number from the database, through Python, which these tests need anyway.
async fn query(folder: &Path, sql: &str) -> Result<i64> {
    let script =
        "import sqlite3, sys; print(*sqlite3.connect('db', 60).execute(sys.argv[1]).fetchone())";
    let mut python = Command::new("python3");
    python.args(["-c", script, sql]).current_dir(folder);
    Ok(output(python).await?.concat().parse()?)
}

#[tokio::test]
async fn sql_offsets_stores_each_record_once_across_sigkill() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (kafka.topic("sql", 4).await?, unique("sql"));
    let scratch = Scratch::new()?;
    let folder = scratch.path();
    std::fs::write(folder.join("settings"), "session.timeout.ms=3000\nheartbeat.interval.ms=200")?;
    let start = async || {
        let args = format!("{topic} db --group {group} --config settings --flush-interval 50");
        let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
        let mut command = example(kafka, "sql_offsets", &args)?;
        let process = Process::spawn("sql_offsets", command.current_dir(folder), move |l| {
            drop(sender.send(l))
        })?;
        within("an assignment", lines.recv()).await?.with_context(|| process.last_words())?;
        anyhow::Ok(process)
    };
    let rows = async || query(folder, "SELECT count(*) FROM records").await;

    let traffic = kafka.traffic(&topic, 500).await?;
    let mut older = start().await?;
    for _ in 0..2 {
        let newer = start().await?;
        let before = rows().await?;
        eventually("more rows", || async { Ok(rows().await? > before + 100) }).await?;
        older.signal(Signal::KILL)?;
        older = newer;
    }
    traffic.stop().await?;

    let total: i64 = kafka.admin().end_offsets(&topic).await?.values().sum();
    eventually("every record", || async { Ok(rows().await? >= total) }).await?;
    older.signal(Signal::TERM)?;
    ensure!(older.wait().await?.success(), "{}", older.last_words());
    let distinct = "SELECT count(*) FROM (SELECT DISTINCT partition, offset FROM records)";
    assert_eq!((rows().await?, query(folder, distinct).await?), (total, total));
    Ok(())
}
