//! What a group member reports: the JSON lines of Kafka's `VerifiableConsumer`.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::eventually;

/// A partition of a topic.
#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    /// The topic.
    pub topic: String,
    /// The number.
    pub partition: i32,
}

impl Partition {
    /// Names a partition.
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.to_owned(), partition }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The records of one partition in one poll.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Consumed {
    /// Where they came from.
    #[serde(flatten)]
    pub partition: Partition,
    /// How many there were.
    pub count: usize,
    /// The first offset.
    pub min_offset: i64,
    /// The last offset.
    pub max_offset: i64,
}

/// An offset in a partition.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Offset {
    /// The partition.
    #[serde(flatten)]
    pub partition: Partition,
    /// The offset.
    pub offset: i64,
}

/// Something that happened to a member.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Event {
    /// When, in milliseconds since 1970.
    pub timestamp: u64,
    /// What.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// The events of `VerifiableConsumer`, and what was done to the process.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(tag = "name", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names are those of VerifiableConsumer")]
pub enum EventKind {
    StartupComplete,
    ShutdownRequested,
    ShutdownComplete,
    PartitionsAssigned {
        partitions: Vec<Partition>,
    },
    /// Revoked or lost.
    PartitionsRevoked {
        partitions: Vec<Partition>,
    },
    RecordData {
        topic: String,
        partition: i32,
        offset: i64,
        key: Option<String>,
        value: Option<String>,
    },
    RecordsConsumed {
        partitions: Vec<Consumed>,
    },
    OffsetsCommitted {
        offsets: Vec<Offset>,
        success: bool,
        error: Option<String>,
    },
    /// It was sent SIGKILL.
    Killed,
    /// It was sent SIGSTOP, or cut off from its coordinator, so others may take what it believes it owns.
    Frozen,
    /// It is about to be sent SIGCONT.
    Thawed,
    /// It printed a line that is no event.
    Unreadable {
        line: String,
    },
}

/// The events of one member. Clones share them. A member inside the test's own process can [`record`](Self::record) its own.
#[derive(Clone, Debug)]
pub struct Log {
    name: Arc<str>,
    entries: Arc<Mutex<Entries>>,
}

/// What waits ask about is kept up to date, so that they cost no more at the end of a long run.
#[derive(Debug, Default)]
struct Entries {
    events: Vec<Event>,
    owned: BTreeSet<Partition>,
    consumed: usize,
}

impl Log {
    /// An empty log for the member called `name`.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), entries: Arc::default() }
    }

    /// The member's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds an event that happens now.
    pub fn record(&self, kind: EventKind) {
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.push(Event { timestamp, kind });
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().expect("no holder panics")
    }

    /// Adds an event that has its own time.
    pub fn push(&self, event: Event) {
        let Entries { events, owned, consumed } = &mut *self.entries();
        match &event.kind {
            EventKind::PartitionsAssigned { partitions } => owned.extend(partitions.clone()),
            EventKind::PartitionsRevoked { partitions } => {
                owned.retain(|owned| !partitions.contains(owned));
            }
            EventKind::ShutdownComplete | EventKind::Killed => owned.clear(),
            EventKind::RecordsConsumed { partitions } => {
                *consumed += partitions.iter().map(|run| run.count).sum::<usize>();
            }
            _ => {}
        }
        events.push(event);
    }

    /// The events so far.
    pub fn events(&self) -> Vec<Event> {
        self.entries().events.clone()
    }

    /// How many events there are so far.
    pub fn event_count(&self) -> usize {
        self.entries().events.len()
    }

    /// The partitions that the member believes it owns.
    pub fn owned(&self) -> BTreeSet<Partition> {
        self.entries().owned.clone()
    }

    /// How many records it has consumed.
    pub fn consumed(&self) -> usize {
        self.entries().consumed
    }

    /// Waits until `condition` holds.
    pub async fn until(&self, what: &str, condition: impl Fn(&Self) -> bool) -> Result<()> {
        eventually(what, || std::future::ready(Ok(condition(self)))).await.with_context(|| {
            let events = self.events();
            format!("{} ended with {:#?}", self.name, &events[events.len().saturating_sub(3)..])
        })
    }

    /// Waits until it has consumed `count` more records than it has now.
    pub async fn consumes(&self, count: usize) -> Result<()> {
        let target = self.consumed() + count;
        self.until("more records", |log| log.consumed() >= target).await
    }
}
