//! Running an example, and the cluster that it talks to.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use ottla_testkit::{Cluster, Group};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdout, Command},
    task::JoinHandle,
};

/// The limit is reached only by a failure, so it allows for a very busy machine.
pub(crate) async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(90), future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Two brokers, and the topic `orders` with this many records in each partition.
pub(crate) fn cluster(records: &[i64]) -> Cluster {
    let cluster = Cluster::builder().brokers(2).listen().unwrap();
    cluster.create_topic("orders", records.len().try_into().unwrap());
    for (partition, &count) in cluster.partitions("orders").iter().zip(records) {
        if count > 0 {
            partition.append(values(0..count));
        }
    }
    cluster
}

pub(crate) fn values(numbers: Range<i64>) -> impl Iterator<Item = String> {
    numbers.map(|n| format!("order {n}"))
}

/// The group's commits in the first `N` partitions of `orders`, with 0 for none.
pub(crate) fn commits<const N: usize>(group: &Group) -> [i64; N] {
    std::array::from_fn(|n| group.committed("orders", n.try_into().unwrap()).unwrap_or(0))
}

fn path(example: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path = test.ancestors().nth(2).unwrap().join("examples").join(example);
    assert!(path.exists(), "`cargo test` builds {example} only when it is not given `--test`");
    path
}

/// A running example, killed when dropped. Its output is read only on demand, so it can block.
pub(crate) struct Program {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: JoinHandle<String>,
    lines: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Exit {
    status: ExitStatus,
    pub(crate) lines: Vec<String>,
    pub(crate) stderr: String,
}

impl Program {
    /// `args` are separated by spaces.
    pub(crate) fn start(example: &str, args: &str) -> Self {
        Self::start_in(&std::env::temp_dir(), example, args)
    }

    pub(crate) fn start_in(folder: &Path, example: &str, args: &str) -> Self {
        let mut child = Command::new(path(example))
            .args(args.split_whitespace())
            .current_dir(folder)
            .env_remove("RUST_BACKTRACE")
            .env_remove("RUST_LIB_BACKTRACE")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut stderr = child.stderr.take().unwrap();
        let stderr = tokio::spawn(async move {
            let mut text = String::new();
            stderr.read_to_string(&mut text).await.unwrap();
            text
        });
        Self { stdout: child.stdout.take().map(BufReader::new), child, stderr, lines: Vec::new() }
    }

    async fn read_line(&mut self) -> bool {
        let (Some(stdout), mut line) = (&mut self.stdout, String::new()) else { return false };
        if stdout.read_line(&mut line).await.unwrap() == 0 {
            return false;
        }
        self.lines.push(line.strip_suffix('\n').expect("a whole line").to_owned());
        true
    }

    /// Reads on to the next line that contains `text`.
    pub(crate) async fn prints(&mut self, text: &str) -> &str {
        while within(text, self.read_line()).await {
            if self.lines[self.lines.len() - 1].contains(text) {
                return &self.lines[self.lines.len() - 1];
            }
        }
        let stderr = (&mut self.stderr).await.unwrap();
        panic!("it ended without printing {text:?}: {:#?}\n{stderr}", self.lines);
    }

    pub(crate) fn close_stdout(&mut self) {
        self.stdout = None;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap();
        kill_process(pid, signal).unwrap();
    }

    /// Waits for the exit without reading any output.
    pub(crate) async fn ends_unread(&mut self) {
        within("the exit", self.child.wait()).await.unwrap();
    }

    pub(crate) async fn exit(mut self) -> Exit {
        within("the end of the output", async { while self.read_line().await {} }).await;
        let status = within("the exit", self.child.wait()).await.unwrap();
        Exit { status, lines: self.lines, stderr: self.stderr.await.unwrap() }
    }

    pub(crate) async fn stop(self, signal: Signal) -> Vec<String> {
        self.signal(signal);
        self.exit().await.success()
    }
}

impl Exit {
    #[track_caller]
    pub(crate) fn success(self) -> Vec<String> {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        self.lines
    }

    /// Checks that it failed without a panic, and that its last words contain each of `words`.
    #[track_caller]
    pub(crate) fn failure(self, words: &[&str]) -> Vec<String> {
        assert_eq!(self.status.code(), Some(1), "{}", self.stderr);
        let last = self.stderr.lines().last().unwrap_or_default();
        assert!(words.iter().all(|word| last.contains(word)), "{words:?} in {}", self.stderr);
        self.lines
    }
}
