//! The `transactional_copier` example in a group, whose members abort, die and freeze.

use std::{
    collections::BTreeMap,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use ottla_interop::{
    Isolation, Kafka, eventually,
    process::{Process, Scratch},
};
use ottla_producer::{Message, Producer};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{config, read};
use crate::support::example_path;

const PARTITIONS: i32 = 6;

/// Members that are started again whenever they exit, as they do when they catch up or are fenced.
struct Copiers<'a> {
    kafka: &'a Kafka,
    input: &'a str,
    output: &'a str,
    properties: &'a Path,
    running: BTreeMap<usize, Copier>,
}

struct Copier {
    process: Process,
    /// The records that it has reported as committed.
    copied: Arc<AtomicU64>,
}

impl Copiers<'_> {
    fn start(&mut self, number: usize) -> Result<()> {
        let mut command = Command::new(example_path("transactional_copier")?);
        command.args(["--broker-list", self.kafka.address(), "--input-partition", "-1"]);
        command.args(["--input-topic", self.input, "--output-topic", self.output]);
        command.args(["--consumer-group", self.input, "--group-mode", "--use-group-metadata"]);
        command.args(["--transactional-id", &format!("{}-{number}", self.input)]);
        command.args(["--transaction-size", "10", "--transaction-timeout", "10000"]);
        command.args(["--enable-random-aborts", "--command-config"]).arg(self.properties);
        let copied = Arc::<AtomicU64>::default();
        let total = Arc::clone(&copied);
        let process = Process::spawn("copier", &mut command, move |line| {
            let line: serde_json::Value = serde_json::from_str(&line).expect("a line of JSON");
            total.store(line["totalProcessed"].as_u64().expect("a total"), Relaxed);
        })?;
        self.running.insert(number, Copier { process, copied });
        Ok(())
    }

    fn restart_those_that_ended(&mut self) -> Result<()> {
        for number in self.running.keys().copied().collect::<Vec<_>>() {
            let process = &self.running[&number].process;
            if let Some(status) = process.status()? {
                let words = process.last_words();
                ensure!(status.success() || words.contains("fenced"), "a copier failed: {words}");
                self.start(number)?;
            }
        }
        Ok(())
    }

    async fn until(&mut self, what: &str, done: impl AsyncFn(&Self) -> Result<bool>) -> Result<()> {
        let waiting = async {
            while !done(self).await? {
                self.restart_those_that_ended()?;
                sleep(Duration::from_millis(50)).await;
            }
            Ok(())
        };
        ottla_interop::within(what, waiting).await?
    }

    /// Waits until a member is at work, and so most likely inside a transaction.
    async fn working(&mut self, number: usize) -> Result<&Process> {
        let copied = |all: &Self| all.running[&number].copied.load(Relaxed);
        let before = copied(self);
        self.until("a commit", async |all| Ok(![0, before].contains(&copied(all)))).await?;
        sleep(Duration::from_millis(fastrand::u64(..20))).await;
        Ok(&self.running[&number].process)
    }

    async fn members(&mut self, count: usize) -> Result<()> {
        self.until("the group to change", async |all| {
            Ok(all.kafka.admin().describe_group(all.input).await?.members.len() == count)
        })
        .await
    }

    async fn suffer(&mut self) -> Result<()> {
        self.start(0)?;
        self.working(0).await?;
        self.start(1)?;
        self.working(1).await?.signal(Signal::KILL)?;
        // Its successor has the same transactional id, and so aborts what it left open.
        self.start(1)?;
        self.working(1).await?;
        self.members(2).await?;

        self.working(0).await?.signal(Signal::STOP)?;
        self.members(1).await?;
        self.working(1).await?;
        self.running[&0].process.signal(Signal::CONT)?;
        self.working(0).await?;

        // This one has no successor, so only the timeout ends its transaction.
        self.working(1).await?.signal(Signal::KILL)?;
        self.running.remove(&1);
        self.start(2)?;
        self.working(2).await?.signal(Signal::TERM)
    }
}

async fn feed(producer: &Producer, topic: &str) -> Result<()> {
    for number in 0.. {
        let text = number.to_string();
        producer
            .send(Message::to(topic).partition(number % PARTITIONS).key(&text).value(&text))
            .await?;
        // A backlog at first, so that no copier starts out with nothing to do.
        if number > 600 {
            sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}

async fn contents(kafka: &Kafka, topic: &str) -> Result<Vec<(i32, String)>> {
    let records = read(kafka, topic).await?;
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
    let mut contents: Vec<_> = records
        .iter()
        .map(|it| (it.partition(), text(it.key()) + "=" + &text(it.value())))
        .collect();
    contents.sort_by_key(|(partition, _)| *partition);
    Ok(contents)
}

pub(super) async fn copy_each_record_once(kafka: &Kafka, properties: &str) -> Result<()> {
    let (input, output) =
        (kafka.topic("input", PARTITIONS).await?, kafka.topic("output", PARTITIONS).await?);
    let scratch = Scratch::new()?;
    let file = scratch.path().join("client.properties");
    std::fs::write(&file, properties)?;
    let (running, producer) = (BTreeMap::new(), Producer::connect(config(kafka)).await?);
    let mut copiers = Copiers { kafka, input: &input, output: &output, properties: &file, running };
    tokio::select! {
        outcome = feed(&producer, &input) => outcome?,
        outcome = copiers.suffer() => outcome?,
    }
    producer.close().await?;
    let (admin, ends) = (kafka.admin(), kafka.admin().end_offsets(&input).await?);
    copiers
        .until("the last commit", async |_| {
            Ok(admin.committed_offsets(&input, &input).await? == ends)
        })
        .await?;
    drop(copiers);

    let expected = contents(kafka, &input).await?;
    let visible = async |isolation| anyhow::Ok(kafka.digest(&output, isolation).await?.len());
    eventually("Java to read the copies", || async {
        Ok(visible(Isolation::ReadCommitted).await? >= expected.len())
    })
    .await?;
    ensure!(contents(kafka, &output).await? == expected, "the output differs from the input");
    let aborted = visible(Isolation::ReadUncommitted).await? - expected.len();
    println!("{} records copied once, and {aborted} aborted", expected.len());
    ensure!(aborted > 0, "no transaction was aborted");
    Ok(())
}

pub(super) const EAGER: &str =
    "session.timeout.ms=6000\nheartbeat.interval.ms=500\npartition.assignment.strategy=range";

#[tokio::test]
async fn eager_copiers_copy_each_record_once() -> Result<()> {
    copy_each_record_once(Kafka::shared().await?, EAGER).await
}

#[tokio::test]
async fn cooperative_copiers_copy_each_record_once() -> Result<()> {
    copy_each_record_once(Kafka::shared().await?, &EAGER.replace("range", "cooperative-sticky"))
        .await
}

#[tokio::test]
async fn kip_848_copiers_copy_each_record_once() -> Result<()> {
    copy_each_record_once(Kafka::shared().await?, "group.protocol=consumer").await
}
