//! What it takes to explain a failure, in a folder that only a failure leaves behind.

use std::cell::RefCell;
use std::fmt::{Display, Write as _};
use std::fs::{self, File};
use std::io::Write as _;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use ottla_interop::{Broker, Kafka, Log, Member};
use ottla_simulation::consumers::History;
use tempfile::TempDir;

use super::transcript;

pub(super) struct Evidence {
    folder: TempDir,
    start: Instant,
    faults: RefCell<String>,
    /// Everyone who ever took part, by the stem of their files' names.
    logs: RefCell<Vec<(String, Log)>>,
    /// The processes whose traces are not in the folder yet.
    processes: RefCell<Vec<(String, Arc<Member>)>>,
}

impl Evidence {
    pub(super) fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("ottla-chaos-")?;
        let (faults, logs, processes) = Default::default();
        Ok(Self { folder, start: Instant::now(), faults, logs, processes })
    }

    /// Tells of a fault, with the time as members' events have it.
    pub(super) fn note(&self, fault: impl Display) {
        let line = format!("{:4}s {} {fault}\n", self.start.elapsed().as_secs(), transcript::now());
        print!("{line}");
        self.faults.borrow_mut().push_str(&line);
    }

    pub(super) fn watch_log(&self, group: &str, log: &Log) -> String {
        let stem = format!("{group}.{}", log.name());
        self.logs.borrow_mut().push((stem.clone(), log.clone()));
        stem
    }

    /// Also lets go of the processes that have ended, each of which holds files and a watchdog.
    pub(super) fn watch(&self, group: &str, member: &Arc<Member>) -> Result<()> {
        let stem = self.watch_log(group, member.log());
        self.processes.borrow_mut().push((stem, member.clone()));
        self.keep_traces(|member| member.process().ensure_alive().is_err())
    }

    fn keep_traces(&self, of: impl Fn(&Member) -> bool) -> Result<()> {
        for (stem, member) in self.processes.borrow_mut().extract_if(.., |(_, member)| of(member)) {
            fs::write(self.path(stem, "trace"), member.process().take_stderr()?)?;
        }
        Ok(())
    }

    /// A broker forgets its log when it starts again.
    pub(super) fn keep_log(&self, broker: &Broker) -> Result<()> {
        let path = self.path(format!("broker-{}", broker.id()), "log");
        let mut file = File::options().create(true).append(true).open(path)?;
        Ok(file.write_all(broker.log().as_bytes())?)
    }

    /// What the checker read, after the names of the members that it knows by number.
    pub(super) fn keep_history(&self, group: &str, logs: &[Log], history: &History) -> Result<()> {
        let mut text = String::new();
        for (number, log) in logs.iter().enumerate() {
            writeln!(text, "member {number} is {}", log.name())?;
        }
        for (time, event) in &history.events {
            writeln!(text, "{} {event:?}", time.as_millis())?;
        }
        Ok(fs::write(self.path(group, "history"), text)?)
    }

    fn path(&self, stem: impl Display, kind: &str) -> PathBuf {
        self.folder.path().join(format!("{stem}.{kind}"))
    }

    pub(super) fn discard(self) -> Result<()> {
        self.keep_traces(|_| true)
    }

    pub(super) fn keep(self, kafka: &Kafka) -> Result<PathBuf> {
        self.keep_traces(|_| true)?;
        kafka.brokers().iter().try_for_each(|broker| self.keep_log(broker))?;
        fs::write(self.path("faults", "log"), &*self.faults.borrow())?;
        for (stem, log) in self.logs.borrow().iter() {
            let mut text = String::new();
            for event in log.events() {
                writeln!(text, "{} {:?}", event.timestamp, event.kind)?;
            }
            fs::write(self.path(stem, "events"), text)?;
        }
        Ok(self.folder.keep())
    }
}
