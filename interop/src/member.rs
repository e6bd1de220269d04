//! Group members in processes of their own, all driven as Kafka's `VerifiableConsumer` is.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::watch;

use crate::process::{Process, Scratch, Signal};
use crate::{EventKind, Log, Version, cache};

/// Whose consumer a member runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Client {
    /// Kafka's own `VerifiableConsumer`.
    Java,
    /// librdkafka, through its Python binding.
    Librdkafka,
    /// franz-go.
    FranzGo,
    /// Any program that takes `VerifiableConsumer`'s flags and prints its events.
    Program(PathBuf),
}

/// How a group assigns partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Classic and eager, with `range`.
    Range,
    /// Classic and eager, with `roundrobin`.
    RoundRobin,
    /// Classic, with `cooperative-sticky`.
    CooperativeSticky,
    /// KIP-848, with the broker's `uniform`.
    ConsumerUniform,
    /// KIP-848, with the broker's `range`.
    ConsumerRange,
}

impl Protocol {
    /// The three of the classic protocol.
    pub const CLASSIC: [Self; 3] = [Self::Range, Self::RoundRobin, Self::CooperativeSticky];

    /// The assignor's name, as [`Group::assignor`](crate::Group::assignor) gives it.
    pub fn assignor(self) -> &'static str {
        match self {
            Self::Range | Self::ConsumerRange => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
            Self::ConsumerUniform => "uniform",
        }
    }

    fn java_class(self) -> Option<&'static str> {
        match self {
            Self::Range => Some("org.apache.kafka.clients.consumer.RangeAssignor"),
            Self::RoundRobin => Some("org.apache.kafka.clients.consumer.RoundRobinAssignor"),
            Self::CooperativeSticky => {
                Some("org.apache.kafka.clients.consumer.CooperativeStickyAssignor")
            }
            Self::ConsumerUniform | Self::ConsumerRange => None,
        }
    }
}

/// Settings of a member. It starts at the earliest offset and commits after each poll. A classic member has a
/// session of 10 s and sends a heartbeat every 500 ms, as the launcher's brokers ask of a KIP-848 member.
#[derive(Clone, Debug)]
#[must_use]
pub struct MemberConfig {
    flags: Vec<String>,
    protocol: Protocol,
    session_timeout: Duration,
    properties: String,
}

impl MemberConfig {
    /// A member of `group` that reads `topic`.
    pub fn new(address: &str, group: &str, topic: &str, protocol: Protocol) -> Self {
        let flags = ["--bootstrap-server", address, "--group-id", group, "--topic", topic]
            .map(String::from)
            .into();
        Self {
            flags,
            protocol,
            session_timeout: Duration::from_secs(10),
            properties: String::new(),
        }
    }

    /// Changes the protocol.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// Changes a classic member's session timeout.
    pub fn session_timeout(self, session_timeout: Duration) -> Self {
        Self { session_timeout, ..self }
    }

    /// Makes it a static member.
    pub fn instance_id(self, id: &str) -> Self {
        self.flag("--group-instance-id").flag(id)
    }

    /// Leaves commits to the client's auto-commit.
    pub fn auto_commit(self) -> Self {
        self.flag("--enable-autocommit")
    }

    /// Reports every record.
    pub fn verbose(self) -> Self {
        self.flag("--verbose")
    }

    /// Adds any other word to the command line.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    /// Sets a setting by the client's own name. The franz-go member knows `heartbeat.interval.ms`, `client.id`,
    /// `client.rack` and `metadata.max.age.ms`.
    pub fn set(mut self, key: &str, value: impl std::fmt::Display) -> Self {
        self.properties += &format!("{key}={value}\n");
        self
    }
}

impl Client {
    /// Starts a member. It returns before the member has joined.
    pub async fn join(&self, config: &MemberConfig) -> Result<Member> {
        static STARTED: AtomicUsize = AtomicUsize::new(1);
        let (kind, mut command) = match self {
            Self::Java => {
                let mut command = cache::java(Version::default()).await?;
                command.args(["-Xmx256m", "org.apache.kafka.tools.VerifiableConsumer"]);
                ("java".into(), command)
            }
            Self::Librdkafka => ("librdkafka".into(), cache::python("member.py").await?),
            Self::FranzGo => ("franz-go".into(), cache::go("member").await?),
            Self::Program(path) => {
                let mut command = Command::new(path);
                // glibc's cache of freed chunks takes half an hour to fill, which looks like a leak.
                command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
                (path.file_name().unwrap_or_default().to_string_lossy(), command)
            }
        };
        let name = format!("{kind}-{}", STARTED.fetch_add(1, Ordering::Relaxed));

        let scratch = Scratch::new()?;
        let path = scratch.path().join("member.properties");
        let mut properties = std::fs::File::create(&path)?;
        writeln!(properties, "client.id={name}")?;
        command.args(&config.flags).arg("--command-config").arg(path);
        if let Some(class) = config.protocol.java_class() {
            command.args(["--group-protocol", "classic", "--assignment-strategy", class]);
            command.args(["--session-timeout", &config.session_timeout.as_millis().to_string()]);
            writeln!(properties, "heartbeat.interval.ms=500")?;
        } else {
            command.args([
                "--group-protocol",
                "consumer",
                "--group-remote-assignor",
                config.protocol.assignor(),
            ]);
        }
        properties.write_all(config.properties.as_bytes())?;

        let log = Log::new(&name);
        let (printing, printed) = watch::channel(());
        let events = log.clone();
        let process = Process::spawn(&name, &mut command, move |line| {
            match serde_json::from_str(&line) {
                Ok(event) => events.push(event),
                Err(_) => events.record(EventKind::Unreadable { line }),
            }
            printing.send_replace(());
        })?;
        Ok(Member { log, process, printed, _scratch: scratch })
    }
}

/// A running member, killed when dropped.
#[derive(Debug)]
pub struct Member {
    log: Log,
    process: Process,
    /// Closes when the last line has reached the log.
    printed: watch::Receiver<()>,
    _scratch: Scratch,
}

impl Member {
    /// Its events. The log's name is its `client.id`.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Its process, for its id, status and standard error.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Waits for it to end, and for its last event.
    pub async fn wait(&self) -> Result<ExitStatus> {
        let status = self.process.wait().await?;
        let mut printed = self.printed.clone();
        while printed.changed().await.is_ok() {}
        Ok(status)
    }

    /// Sends SIGTERM, and fails unless it then shuts down cleanly.
    pub async fn stop(&self) -> Result<()> {
        // Until it has said something, it may have no handler for the signal.
        self.log
            .until("its start", |log| log.event_count() > 0 || self.process.ensure_alive().is_err())
            .await?;
        self.process.signal(Signal::TERM)?;
        let status = self.wait().await?;
        ensure!(
            self.log.events().iter().any(|event| event.kind == EventKind::ShutdownComplete),
            "{} did not shut down cleanly ({status}):\n{}",
            self.log.name(),
            self.process.last_words()
        );
        Ok(())
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(&self) -> Result<()> {
        self.process.signal(Signal::KILL)?;
        self.wait().await?;
        self.log.record(EventKind::Killed);
        Ok(())
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.process.signal(Signal::STOP)?;
        self.log.record(EventKind::Frozen);
        Ok(())
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.log.record(EventKind::Thawed);
        self.process.signal(Signal::CONT)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let last_words = self.process.last_words();
        // The test harness shows this only for a test that fails.
        if !last_words.is_empty() {
            eprintln!("--- {} ---\n{last_words}", self.log.name());
        }
    }
}
