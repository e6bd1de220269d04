//! Where the tasks of a run write down what happens.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use ottla_consumer::TopicPartition;
use ottla_simulation::{Event, Member, Partition};
use tokio::time::Instant;

use crate::plan::TOPICS;

/// Partition 2 of the second topic is 102.
pub(crate) fn number(name: &TopicPartition) -> Partition {
    let topic = TOPICS.iter().position(|topic| *topic == name.topic()).expect("a known topic");
    topic as Partition * 100 + name.partition().unsigned_abs()
}

#[derive(Default)]
struct Pages {
    events: Vec<(Duration, Event)>,
    finished: BTreeSet<u64>,
    owners: BTreeSet<(Member, Partition)>,
    calm: bool,
}

#[derive(Clone)]
pub(crate) struct Journal {
    pages: Arc<Mutex<Pages>>,
    began: Instant,
    /// Prints as it goes, so that a run which hangs has a trace too.
    pub(crate) trace: bool,
}

impl Journal {
    pub(crate) fn new(trace: bool) -> Self {
        Self { pages: Arc::default(), began: Instant::now(), trace }
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap()
    }

    pub(crate) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn write(&self, event: Event) {
        self.print(|| format!("{event:?}"));
        let mut pages = self.pages();
        match event {
            Event::Assigned { member, partition } => _ = pages.owners.insert((member, partition)),
            Event::AssignFailed { member, partition }
            | Event::Unassigned { member, partition, .. } => {
                pages.owners.remove(&(member, partition));
            }
            Event::Calm => pages.calm = true,
            _ => {}
        }
        pages.events.push((self.now(), event));
    }

    pub(crate) fn print(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:>6} {}", self.now().as_millis(), line());
        }
    }

    pub(crate) fn is_calm(&self) -> bool {
        self.pages().calm
    }

    pub(crate) fn owns(&self, member: Member, name: &TopicPartition) -> bool {
        self.pages().owners.contains(&(member, number(name)))
    }

    pub(crate) fn mark_finished(&self, id: u64) {
        self.pages().finished.insert(id);
    }

    pub(crate) fn is_finished(&self, id: u64) -> bool {
        self.pages().finished.contains(&id)
    }

    pub(crate) fn take_events(&self) -> Vec<(Duration, Event)> {
        std::mem::take(&mut self.pages().events)
    }
}
