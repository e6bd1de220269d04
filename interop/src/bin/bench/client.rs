//! The clients, their settings, and running one as a process.

use std::fmt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use ottla_interop::process::Process;
use ottla_interop::{Version, cache, unique};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::cluster::Access;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Client {
    Ottla,
    Floor,
    Kacrab,
    Rdkafka,
    FranzGo,
    Java,
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Client {
    pub(crate) fn is_peer(self) -> bool {
        !matches!(self, Self::Ottla | Self::Floor)
    }

    /// What is measured, for the report.
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Ottla => "`poll` on a current-thread runtime",
            Self::Floor => {
                "one blocking socket, fetches as large as ottla's into a reused buffer, CRC, decompression and a walk"
            }
            Self::Kacrab => "0.4, `poll` on a current-thread runtime",
            Self::Rdkafka => "0.40 with librdkafka 2.16, `BaseConsumer::poll`",
            Self::FranzGo => "1.22.3, `PollRecords`, with pools for records and buffers",
            Self::Java => {
                "4.4.0, `ByteBuffer` keys and values, after a warm-up pass that its memory leaves out"
            }
        }
    }

    /// Where it differs from its defaults: to check CRCs, or to go faster.
    fn tuning(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Ottla | Self::Floor | Self::FranzGo => &[],
            Self::Kacrab => &[
                ("fetch.max.bytes", "4194304"),
                ("max.poll.records", "10000"),
                ("receive.buffer.bytes", "-1"),
            ],
            Self::Java => &[("max.poll.records", "10000"), ("receive.buffer.bytes", "-1")],
            Self::Rdkafka => &[
                ("check.crcs", "true"),
                ("fetch.max.bytes", "4194304"),
                ("fetch.queue.backoff.ms", "1"),
                ("queued.min.messages", "10000"),
            ],
        }
    }

    /// Builds it if need be.
    pub(crate) async fn command(self) -> Result<Command> {
        match self {
            Self::Ottla | Self::Floor => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["client", &self.to_string()]);
                Ok(command)
            }
            Self::Kacrab | Self::Rdkafka => cache::rust(&format!("bench-{self}")).await,
            Self::FranzGo => cache::go("bench").await,
            Self::Java => {
                let mut command = cache::java_at_full_speed(Version::default()).await?;
                command.arg("Bench");
                Ok(command)
            }
        }
    }
}

/// A setting from the command line.
#[derive(Clone, Debug)]
pub(crate) struct Override {
    client: Client,
    key: String,
    value: String,
}

impl std::str::FromStr for Override {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text
            .split_once(':')
            .and_then(|(client, setting)| Some((client, setting.split_once('=')?)));
        let (client, (key, value)) = parts.context("expected CLIENT:KEY=VALUE")?;
        let client = Client::from_str(client, true).map_err(anyhow::Error::msg)?;
        Ok(Self { client, key: key.to_owned(), value: value.to_owned() })
    }
}

/// One client's settings for one group.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    client: Client,
    settings: std::collections::BTreeMap<String, String>,
}

impl Setup {
    /// Only the settings that the report states.
    pub(crate) fn tuned(client: Client, overrides: &[Override]) -> Self {
        let mut setup = Self::untuned(client, overrides);
        for &(key, value) in client.tuning() {
            setup.settings.entry(key.into()).or_insert(value.into());
        }
        setup
    }

    /// The client's defaults, but for the command line.
    pub(crate) fn untuned(client: Client, overrides: &[Override]) -> Self {
        let overrides = overrides.iter().filter(|o| o.client == client);
        Self { client, settings: overrides.map(|o| (o.key.clone(), o.value.clone())).collect() }
    }

    pub(crate) fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = String> {
        self.settings.iter().map(|(key, value)| format!("{key}={value}"))
    }

    /// In a new group, which starts at `reset`.
    pub(crate) fn connect(self, access: &Access, reset: &str) -> Self {
        self.set("bootstrap.servers", &access.address)
            .set("group.id", unique("bench"))
            .set("auto.offset.reset", reset)
    }

    pub(crate) fn over_tls(self, access: &Access) -> Self {
        let setup =
            self.set("bootstrap.servers", &access.tls_address).set("security.protocol", "SSL");
        let certificate = access.certificate.display();
        match setup.client {
            Client::Java | Client::Kacrab => {
                setup.set("ssl.truststore.type", "PEM").set("ssl.truststore.location", certificate)
            }
            _ => setup.set("ssl.ca.location", certificate),
        }
    }

    pub(crate) fn cooperative(self) -> Self {
        let assignor = match self.client {
            Client::Java => "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
            _ => "cooperative-sticky",
        };
        self.set("partition.assignment.strategy", assignor)
    }

    pub(crate) fn group(&self) -> &str {
        self.settings.get("group.id").map_or("", String::as_str)
    }

    /// Starts the client on the [`Job`](crate::job::Job) that these words describe.
    pub(crate) async fn start(
        &self,
        mode: &str,
        variant: &str,
        topic: &str,
        records: u64,
    ) -> Result<Running> {
        let mut command = self.client.command().await?;
        command.args([mode, variant, topic, &records.to_string()]).args(self.pairs());
        let (printed, lines) = mpsc::unbounded_channel();
        let process = Process::spawn(&self.client.to_string(), &mut command, move |line| {
            drop(printed.send(line))
        })?;
        Ok(Running { process, lines })
    }
}

pub(crate) struct Running {
    process: Process,
    lines: mpsc::UnboundedReceiver<String>,
}

impl Running {
    /// The next line that it prints. Cancel-safe.
    pub(crate) async fn numbers<const N: usize>(&mut self) -> Result<[u64; N]> {
        let line = self
            .lines
            .recv()
            .await
            .with_context(|| format!("it ended: {}", self.process.last_words()))?;
        let numbers: Option<Vec<u64>> = line.split(' ').map(|word| word.parse().ok()).collect();
        numbers
            .and_then(|numbers| numbers.try_into().ok())
            .with_context(|| format!("it printed {line:?}"))
    }

    /// What it prints when it has done its job.
    pub(crate) async fn cost(&mut self, limit: Duration) -> Result<[u64; 5]> {
        let numbers = timeout(limit, self.numbers()).await;
        numbers.ok().with_context(|| format!("not done in {limit:?}"))?
    }

    pub(crate) fn peak_mib(&self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    pub(crate) fn resident_mib(&self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    fn status_mib(&self, label: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let size = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
        Ok(size.with_context(|| format!("no {label} in /proc"))?.trim().parse::<f64>()? / 1024.0)
    }

    /// Nanoseconds of CPU that its live threads have used. The process's own figure is only good to 10 ms.
    pub(crate) fn cpu(&self) -> Result<u64> {
        self.process.ensure_alive()?;
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.id()))?;
        let used = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        Ok(threads.flatten().filter_map(used).sum())
    }
}
