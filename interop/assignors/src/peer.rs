//! Another client's assignor, run as `PROGRAM FILE RUNS`.
//!
//! The file has lines `topic NAME COUNT` and `member ID GENERATION TOPIC[,OWNED]...`. The program
//! makes a plan up to `RUNS` times. It prints the least CPU time that one took, in nanoseconds, and then
//! a line `ID TOPIC PARTITION` for each partition in the plan.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
    fs,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use ottla_assignor::{ClusterView, GroupAssignment, Member, TopicPartition};

/// Commands run here, and keep what they make in `target/` below it.
const HOME: &str = env!("CARGO_MANIFEST_DIR");
const GROUP_FILE: &str = "target/group.txt";

const CPU_SECONDS: u32 = 60;
/// What a process gets when it reaches that limit.
const SIGKILL: i32 = 9;

/// A peer used up its CPU time.
#[derive(Debug)]
pub(crate) struct TooSlow;

impl fmt::Display for TooSlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stopped after {CPU_SECONDS} s")
    }
}

pub(crate) struct Peer(&'static [&'static str]);

impl Peer {
    pub(crate) fn java() -> Result<Self> {
        run(&["mvn", "-q", "-B", "-f", "java/pom.xml", "dependency:copy-dependencies"])?;
        // A heap that never has to grow, and the collector that costs the least CPU.
        Ok(Self(&[
            "java",
            "-Xms3g",
            "-XX:+AlwaysPreTouch",
            "-XX:+UseSerialGC",
            "-cp",
            "java/target/dependency/*",
            "java/Sticky.java",
        ]))
    }

    pub(crate) fn franz_go() -> Result<Self> {
        run(&["go", "build", "-C", "franz-go", "-o", "../target/franz-go"])?;
        // The collector runs between plans and not during them.
        Ok(Self(&["env", "GOGC=off", "target/franz-go"]))
    }

    pub(crate) fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
        runs: usize,
    ) -> Result<(Duration, GroupAssignment)> {
        fs::create_dir_all(Path::new(HOME).join("target"))?;
        fs::write(Path::new(HOME).join(GROUP_FILE), describe(cluster, members)?)?;
        let limit = format!("ulimit -t {CPU_SECONDS} && exec \"$@\"");
        let output =
            run(&[&["sh", "-c", &limit, "sh"], self.0, &[GROUP_FILE, &runs.to_string()]].concat())?;

        let mut lines = output.lines();
        let time = Duration::from_nanos(lines.next().context("no output")?.parse()?);
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for line in lines {
            let [id, topic, partition] = line.split(' ').collect::<Vec<_>>()[..] else {
                bail!("unexpected line {line:?}");
            };
            shares.entry(id).or_default().push(TopicPartition::new(topic, partition.parse()?));
        }
        let mut plan = GroupAssignment::new();
        shares.into_iter().for_each(|(id, partitions)| plan.assign_all(id, partitions));
        Ok((time, plan))
    }
}

fn describe(cluster: &ClusterView, members: &[Member]) -> Result<String> {
    let mut text = String::new();
    for topic in cluster.topics() {
        writeln!(text, "topic {} {}", topic.name(), topic.partition_count())?;
    }
    for member in members {
        write!(text, "member {} {}", member.id(), member.generation().unwrap_or(-1))?;
        let mut owned = member.owned().iter().peekable();
        for topic in member.topics() {
            write!(text, " {topic}")?;
            while let Some(partition) = owned.next_if(|partition| partition.topic() == topic) {
                write!(text, ",{}", partition.partition())?;
            }
        }
        text.push('\n');
    }
    Ok(text)
}

fn run(words: &[&str]) -> Result<String> {
    let output = Command::new(words[0])
        .args(&words[1..])
        .current_dir(HOME)
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {}", words[0]))?;
    ensure!(output.status.signal() != Some(SIGKILL), TooSlow);
    let text = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "`{}` failed: {}\n{text}", words.join(" "), output.status);
    Ok(text)
}
