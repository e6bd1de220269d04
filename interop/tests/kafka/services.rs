//! The three example services as real processes, through rebalances, SIGKILL and outages. Build them
//! first, with `cargo build --examples`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ottla_interop::process::{Process, Scratch, Signal};
use ottla_interop::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::*;

const PARTITIONS: i32 = 4;
const SETTINGS: &str = "session.timeout.ms=3000\nheartbeat.interval.ms=200\n\
                        auto.commit.interval.ms=200\npartition.assignment.strategy=";

/// A topic, a group, and a folder in which its members run.
struct Stage {
    kafka: &'static Kafka,
    topic: String,
    group: String,
    folder: Scratch,
}

struct Program {
    process: Process,
    lines: UnboundedReceiver<String>,
}

impl Program {
    async fn line(&mut self) -> Result<String> {
        within("a line", self.lines.recv()).await?.with_context(|| self.process.last_words())
    }

    /// The lines that it had left, once it has ended well.
    async fn output(mut self) -> Result<Vec<String>> {
        ensure!(self.process.wait().await?.success(), "{}", self.process.last_words());
        let mut lines = Vec::new();
        while let Some(line) = self.lines.recv().await {
            lines.push(line);
        }
        Ok(lines)
    }

    async fn stop(self) -> Result<Vec<String>> {
        self.process.signal(Signal::TERM)?;
        self.output().await
    }

    async fn logs(&self, text: &str) -> Result<()> {
        eventually(text, || async { Ok(self.process.stderr().contains(text)) }).await
    }
}

impl Stage {
    async fn new(name: &str, assignor: &str, topic_settings: &[(&str, &str)]) -> Result<Self> {
        let (kafka, folder) = (Kafka::shared().await?, Scratch::new()?);
        fs::write(folder.path().join("settings"), format!("{SETTINGS}{assignor}"))?;
        let topic = kafka.topic_with(name, PARTITIONS, topic_settings).await?;
        Ok(Self { kafka, topic, group: unique(name), folder })
    }

    fn spawn(&self, name: &str, command: &mut Command) -> Result<Program> {
        let (sender, lines) = unbounded_channel();
        let command = command.current_dir(self.folder.path());
        Ok(Program {
            process: Process::spawn(name, command, move |l| drop(sender.send(l)))?,
            lines,
        })
    }

    fn member(&self, example: &str, args: &[&str]) -> Result<Program> {
        let mut command = Command::new(example_path(example)?);
        command.args([&self.topic, "-b", self.kafka.address(), "-g", &self.group]);
        self.spawn(example, command.args(["-c", "settings"]).args(args))
    }

    /// Runs Python with the SQLite file open as `db`.
    fn python(&self, script: &str) -> Result<Program> {
        let script = format!("import sqlite3\ndb = sqlite3.connect('db', 60)\n{script}");
        self.spawn("python3", Command::new("python3").args(["-u", "-c", &script]))
    }

    async fn rows(&self, table: &str) -> Result<BTreeSet<(i32, i64)>> {
        let script =
            format!("for r in db.execute('SELECT partition, offset FROM {table}'): print(*r)");
        self.python(&script)?.output().await?.iter().map(|line| place(line)).collect()
    }

    async fn has_members(&self, count: usize) -> Result<()> {
        eventually("the group to settle", || async {
            let group = self.kafka.admin().describe_group(&self.group).await?;
            Ok(group.state == "Stable" && group.members.len() == count)
        })
        .await
    }

    /// Waits until all is committed, and returns the partition and offset of every record.
    async fn committed_to_the_end(&self) -> Result<BTreeSet<(i32, i64)>> {
        let admin = self.kafka.admin();
        let ends = admin.end_offsets(&self.topic).await?;
        eventually("the last commits", || async {
            Ok(admin.committed_offsets(&self.group, &self.topic).await? == ends)
        })
        .await?;
        Ok(ends
            .into_iter()
            .flat_map(|(number, end)| (0..end).map(move |at| (number, at)))
            .collect())
    }

    async fn send(&self, records: impl IntoIterator<Item = Record>) -> Result<Vec<i64>> {
        self.kafka.producer(Library::Java).open().await?.send(&self.topic, records).await
    }
}

/// Reads "partition offset".
fn place(line: &str) -> Result<(i32, i64)> {
    let (partition, offset) = line.split_once(' ').context("no space")?;
    Ok((partition.parse()?, offset.parse()?))
}

#[tokio::test]
async fn bulk_sink_loses_nothing() -> Result<()> {
    let stage = Stage::new("sink", "cooperative-sticky", &[]).await?;
    let traffic = stage.kafka.traffic(&stage.topic, 500).await?;
    let grows = async || {
        let before = stage.rows("records").await?.len();
        eventually("more rows", || async { Ok(stage.rows("records").await?.len() > before) }).await
    };
    let first = stage.member("bulk_sink", &["db"])?;
    stage.has_members(1).await?;
    let second = stage.member("bulk_sink", &["db"])?;
    stage.has_members(2).await?;
    grows().await?;
    let poison = (2, stage.send([Record::new([0xff]).partition(2)]).await?[0]);

    // While the database is down, one member is killed and the other takes its partitions.
    let mut outage = stage.python("db.execute('BEGIN EXCLUSIVE')\nprint('locked')\ninput()")?;
    outage.line().await?;
    second.logs("database is locked").await?;
    first.process.signal(Signal::KILL)?;
    stage.has_members(1).await?;
    drop(outage);
    grows().await?;

    let third = stage.member("bulk_sink", &["db"])?;
    stage.has_members(2).await?;
    second.stop().await?;
    traffic.stop().await?;
    let mut expected = stage.committed_to_the_end().await?;
    third.stop().await?;
    expected.remove(&poison);
    assert_eq!(stage.rows("dead_letters").await?, [poison].into());
    assert_eq!(stage.rows("records").await?, expected);
    Ok(())
}

#[tokio::test]
async fn job_runner_loses_nothing() -> Result<()> {
    const JOB: &str = r#"read -r job; [ "$job" != bad ] || exit 65
        echo "$KAFKA_PARTITION $KAFKA_OFFSET" >> store/done"#;
    let stage = Stage::new("jobs", "range", &[]).await?;
    let (store, moved) = (stage.folder.path().join("store"), stage.folder.path().join("away"));
    fs::create_dir(&store)?;
    let done = || -> Result<BTreeSet<_>> {
        fs::read_to_string(store.join("done"))?.lines().map(place).collect()
    };
    let runner = || stage.member("job_runner", &["--", "sh", "-c", JOB]);

    stage.send([Record::new("bad").partition(1)]).await?;
    let traffic = stage.kafka.traffic(&stage.topic, 30).await?;
    let mut first = runner()?;
    let given_up = first.line().await?;
    ensure!(given_up.contains("-1 offset 0, at attempt 1: the command ended with"), "{given_up}");
    let second = runner()?;
    stage.has_members(2).await?;

    // The outage lasts well beyond a job's retries, and one member is killed in it.
    fs::rename(&store, &moved)?;
    first.logs("the processor brakes").await?;
    first.process.signal(Signal::KILL)?;
    stage.has_members(1).await?;
    second.logs("at attempt 7").await?;
    fs::rename(&moved, &store)?;

    traffic.stop().await?;
    let mut expected = stage.committed_to_the_end().await?;
    let given_up = second.stop().await?;
    ensure!(given_up.iter().all(|line| line.contains("-1 offset 0,")), "{given_up:?}");
    expected.remove(&(1, 0));
    assert_eq!(done()?, expected);
    Ok(())
}

/// A member that serves a table.
struct Server {
    program: Program,
    address: String,
}

impl Server {
    async fn start(stage: &Stage) -> Result<Self> {
        let mut program = stage.member("changelog_table", &["--listen", "127.0.0.1:0"])?;
        let address = program.line().await?.replace("listening on ", "");
        Ok(Self { program, address })
    }

    async fn get(&self, path: &str) -> Result<(u16, String)> {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).await?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        stream.read_to_string(&mut reply).await?;
        let (head, body) = reply.split_once("\r\n\r\n").context("no body")?;
        Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.to_owned()))
    }

    /// Waits until it is ready with this many partitions.
    async fn serves(&self, partitions: usize) -> Result<()> {
        eventually("the tables", || async {
            let tables = self.get("/metrics").await?.1.matches("table_keys{").count();
            Ok(tables == partitions && self.get("/ready").await?.0 == 200)
        })
        .await
    }
}

/// Each key's value by partition, or `None` if it was deleted.
type Model = BTreeMap<(i32, String), Option<String>>;

/// Whether exactly one of `servers` answers for each key, and rightly.
async fn agree(servers: &[&Server], model: &Model) -> Result<bool> {
    for ((partition, key), value) in model {
        let mut answers = Vec::new();
        for server in servers {
            answers.push(server.get(&format!("/tables/{partition}/{key}")).await?);
        }
        answers.retain(|(status, _)| *status != 503);
        if answers != [value.clone().map_or((404, String::new()), |value| (200, value))] {
            return Ok(false);
        }
    }
    Ok(true)
}

#[tokio::test]
async fn changelog_table_is_whole_whenever_it_is_ready() -> Result<()> {
    let compacted = [("cleanup.policy", "compact")];
    let stage = Stage::new("table", "cooperative-sticky", &compacted).await?;
    let (mut model, mut rng) = (Model::new(), fastrand::Rng::with_seed(1));
    // The last partition stays empty, and the others end in an aborted transaction.
    let producer = stage.kafka.producer(Library::Java).transactional().open().await?;
    let mut update = async |model: &mut Model| {
        let records = (0..2000).map(|n| {
            let (partition, key) = (rng.i32(0..PARTITIONS - 1), format!("k{}", rng.u8(..10)));
            let value = (n % 5 > 0).then(|| rng.u32(..).to_string());
            model.insert((partition, key.clone()), value.clone());
            value.map_or_else(Record::default, Record::new).partition(partition).key(key)
        });
        producer.begin().await?;
        producer.send(&stage.topic, records.collect::<Vec<_>>()).await?;
        producer.commit().await?;
        producer.begin().await?;
        let aborted = (0..PARTITIONS - 1).map(|n| Record::new("aborted").partition(n).key("k0"));
        producer.send(&stage.topic, aborted).await?;
        producer.abort().await
    };

    update(&mut model).await?;
    written(stage.kafka, &stage.topic, 2009).await?;
    let first = Server::start(&stage).await?;
    first.serves(4).await?;
    ensure!(agree(&[&first], &model).await?, "it was ready before it had caught up");

    let second = Server::start(&stage).await?;
    second.serves(2).await?;
    first.serves(2).await?;
    ensure!(agree(&[&first, &second], &model).await?, "a partition that moved is incomplete");
    update(&mut model).await?;
    eventually("the updates", || async { agree(&[&first, &second], &model).await }).await?;

    first.program.process.signal(Signal::KILL)?;
    second.serves(4).await?;
    ensure!(agree(&[&second], &model).await?, "a killed member's partition is incomplete");
    assert_eq!(second.get("/live").await?.0, 200);
    eventually("no lag", || async {
        let (_, metrics) = second.get("/metrics").await?;
        Ok((0..PARTITIONS).all(|n| metrics.contains(&format!("lag{{partition=\"{n}\"}} 0\n"))))
    })
    .await?;
    second.program.stop().await.map(drop)
}
