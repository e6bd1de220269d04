//! Members of a share group in processes of their own, which print the events of Kafka's
//! `VerifiableShareConsumer`.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use ottla_interop::{
    process::{Process, Signal},
    *,
};
use serde::Deserialize;

use crate::support::example_path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Ottla,
    Java,
    FranzGo,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Event {
    pub(super) name: String,
    pub(super) timestamp: u64,
    #[serde(default)]
    pub(super) success: bool,
    #[serde(default)]
    partitions: Vec<Offsets>,
}

#[derive(Clone, Debug, Deserialize)]
struct Offsets {
    partition: i32,
    offsets: Vec<i64>,
}

impl Event {
    /// The partition and offset of each record that it names.
    pub(super) fn records(&self) -> impl Iterator<Item = (i32, i64)> {
        self.partitions
            .iter()
            .flat_map(|it| it.offsets.iter().map(|&offset| (it.partition, offset)))
    }
}

/// It accepts or rejects every record, and is killed when dropped.
pub(super) struct ShareMember {
    pub(super) kind: Kind,
    process: Process,
    events: Arc<Mutex<Vec<Event>>>,
}

impl ShareMember {
    pub(super) async fn start(kind: Kind, kafka: &Kafka, group: &str, topic: &str) -> Result<Self> {
        let pattern = ["--ack-pattern", "accept,accept,accept,reject"];
        let mut command = match kind {
            Kind::Ottla => Command::new(example_path("verifiable_share_consumer")?),
            Kind::Java => cache::java(Version::default()).await?,
            Kind::FranzGo => cache::go("share-member").await?,
        };
        match kind {
            Kind::Ottla => command.args(pattern),
            Kind::Java => {
                command.args(["-Xmx256m", "org.apache.kafka.tools.VerifiableShareConsumer"])
            }
            Kind::FranzGo => &mut command,
        };
        command.args([
            "--bootstrap-server",
            kafka.address(),
            "--group-id",
            group,
            "--topic",
            topic,
        ]);
        command.args(["--acknowledgement-mode", "sync"]);
        let events = Arc::new(Mutex::new(Vec::new()));
        let printed = Arc::clone(&events);
        // A line that SIGKILL has cut short is no event.
        let on_line =
            move |line: String| printed.lock().unwrap().extend(serde_json::from_str(&line));
        let process = Process::spawn(&format!("{kind:?}"), &mut command, on_line)?;
        Ok(Self { kind, process, events })
    }

    pub(super) fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    fn confirmed(&self) -> usize {
        let events = self.events.lock().unwrap();
        events.iter().filter(|event| event.success).flat_map(Event::records).count()
    }

    /// Waits until some more of its acks are confirmed.
    pub(super) async fn works(&self) -> Result<()> {
        let goal = self.confirmed() + 20;
        let has_worked =
            || async { Ok(self.confirmed() >= goal || self.process.status()?.is_some()) };
        eventually(&format!("{:?} to ack records", self.kind), has_worked).await?;
        self.process.ensure_alive()
    }

    pub(super) async fn kill(&self) -> Result<()> {
        self.process.signal(Signal::KILL)?;
        self.process.wait().await.map(drop)
    }

    /// Sends SIGTERM, and waits for the last event of a clean shutdown.
    pub(super) async fn stop(&self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        let status = self.process.wait().await?;
        ensure!(self.kind != Kind::Ottla || status.success(), "{}", self.process.last_words());
        let is_complete = |event: &Event| event.name == "shutdown_complete";
        eventually("the last event", || async { Ok(self.events().iter().any(is_complete)) }).await
    }
}
