//! Running `ottla`, and the cluster that it talks to.

use std::{process::Stdio, time::Duration};

use ottla_consumer::{Consumer, ConsumerConfig, OffsetReset};
use ottla_testkit::{Cluster, Record};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

/// The limit is reached only by a failure, so it allows for a very busy machine.
pub(crate) async fn within<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("gave up waiting")
}

/// Two brokers, and the topic `orders` with this many records in each partition. A record's
/// timestamp is its offset in seconds.
pub(crate) fn cluster(records: &[i64]) -> Cluster {
    let cluster = Cluster::builder().brokers(2).listen().unwrap();
    cluster.create_topic("orders", records.len().try_into().unwrap());
    for (partition, &count) in cluster.partitions("orders").iter().zip(records) {
        for n in 0..count {
            partition
                .append([Record::new().with_value(format!("order {n}")).with_timestamp(n * 1000)]);
        }
    }
    cluster
}

/// A consumer of `orders` in the group `g`, which has yet to poll.
pub(crate) async fn member(cluster: &Cluster, settings: &[(&str, &str)]) -> Consumer {
    let config = ConsumerConfig::new(cluster.bootstrap_servers()).group_id("g").client_id("worker");
    let mut config = config.auto_offset_reset(OffsetReset::Earliest);
    config.set_all(settings.iter().copied()).unwrap();
    let consumer = Consumer::connect(config).await.unwrap();
    consumer.subscribe(["orders"]).unwrap();
    consumer
}

/// `args` are separated by spaces.
pub(crate) fn command(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
    command.args(args.split(' ')).env_clear().kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn on(cluster: &Cluster, args: &str) -> Command {
    command(&format!("{args} -b {}", cluster.bootstrap_servers()))
}

pub(crate) async fn ottla(cluster: &Cluster, args: &str) -> Exit {
    run(&mut on(cluster, args), b"").await
}

pub(crate) async fn run(command: &mut Command, input: &[u8]) -> Exit {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // It need not read all of its input, if it fails.
    let feed = async move { drop(stdin.write_all(input).await) };
    tokio::join!(feed, exit(child)).1
}

pub(crate) async fn exit(child: Child) -> Exit {
    let output = within(child.wait_with_output()).await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Exit { code: output.status.code().expect("an exit status"), stdout, stderr }
}

pub(crate) fn interrupt(child: &Child) {
    let pid = Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap();
    kill_process(pid, Signal::INT).unwrap();
}

pub(crate) async fn next_json(stdout: &mut BufReader<ChildStdout>) -> Value {
    let mut line = String::new();
    within(stdout.read_line(&mut line)).await.unwrap();
    serde_json::from_str(&line).unwrap()
}

#[derive(Debug)]
pub(crate) struct Exit {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Exit {
    /// Checks the status, and that standard error has each of `words`.
    #[track_caller]
    pub(crate) fn expect(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.expect(0, &[])
    }

    /// The lines, with one space between their words.
    pub(crate) fn lines(&self) -> Vec<String> {
        self.stdout.lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")).collect()
    }

    /// These fields of each JSON line, as an array of arrays.
    pub(crate) fn fields(&self, names: &[&str]) -> Value {
        let objects = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let field = |object: &Value, name| {
            object.get(name).unwrap_or_else(|| panic!("{name} in {object}")).clone()
        };
        objects
            .map(|object| Value::from_iter(names.iter().map(|name| field(&object, *name))))
            .collect()
    }
}
