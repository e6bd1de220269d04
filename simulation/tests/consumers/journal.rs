//! Where the tasks of a run write down what happens.

use std::{
    collections::BTreeSet,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use ottla_consumer::TopicPartition;
use ottla_simulation::consumers::{Event, Member, Partition, Topic};

use super::plan::TOPICS;
use crate::clock::Clock;

pub(crate) fn topic_number(name: &str) -> Topic {
    TOPICS.iter().position(|topic| *topic == name).expect("a known topic") as Topic
}

/// Partition 2 of the second topic is 102.
pub(crate) fn number(name: &TopicPartition) -> Partition {
    topic_number(name.topic()) * 100 + name.partition().unsigned_abs()
}

/// The events, and what follows from them that the run itself must know.
#[derive(Default)]
struct Pages {
    events: Vec<(Duration, Event)>,
    owners: BTreeSet<(Member, Partition)>,
    informed: BTreeSet<(Member, Topic)>,
    committed: BTreeSet<Partition>,
    /// Those in which an offset has named more than one record.
    rewritten: BTreeSet<Partition>,
    /// Members that a coordinator has told of their removal, since their last assignment.
    dropped: BTreeSet<Member>,
    seeks: u32,
    topic_was_missing: bool,
}

impl Pages {
    /// Returns whether the event is news.
    fn apply(&mut self, event: &Event) -> bool {
        match *event {
            Event::Subscribed { member } => self.informed.retain(|(who, _)| *who != member),
            Event::Informed { member, topic } => return self.informed.insert((member, topic)),
            Event::Assigned { member, partition } | Event::AssignedByHand { member, partition } => {
                self.owners.insert((member, partition));
                self.dropped.remove(&member);
            }
            Event::AssignFailed { member, partition }
            | Event::Unassigned { member, partition, .. } => {
                self.owners.remove(&(member, partition));
            }
            // For such a member, the lost notice says that its work is not committed.
            Event::ClosedOk { member } => return !self.dropped.contains(&member),
            Event::Sought { .. } => self.seeks += 1,
            Event::Committed { partition, .. } => _ = self.committed.insert(partition),
            Event::Expired { partition } => return self.committed.remove(&partition),
            Event::Truncated { partition, .. } => _ = self.rewritten.insert(partition),
            Event::Deleted { partition } => {
                self.committed.remove(&partition);
                self.rewritten.insert(partition);
            }
            _ => {}
        }
        true
    }
}

/// It derefs to the run's clock.
#[derive(Clone)]
pub(crate) struct Journal {
    pages: Arc<Mutex<Pages>>,
    clock: Clock,
}

impl Deref for Journal {
    type Target = Clock;

    fn deref(&self) -> &Clock {
        &self.clock
    }
}

impl Journal {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { pages: Arc::default(), clock }
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap()
    }

    pub(crate) fn write(&self, event: Event) {
        let mut pages = self.pages();
        if pages.apply(&event) {
            self.print(|| format!("{event:?}"));
            pages.events.push((self.now(), event));
        }
    }

    pub(crate) fn owns(&self, member: Member, name: &TopicPartition) -> bool {
        self.pages().owners.contains(&(member, number(name)))
    }

    pub(crate) fn is_rewritten(&self, name: &TopicPartition) -> bool {
        self.pages().rewritten.contains(&number(name))
    }

    /// How many seeks all members have made.
    pub(crate) fn seeks(&self) -> u32 {
        self.pages().seeks
    }

    pub(crate) fn note_dropped(&self, member: Member) {
        self.pages().dropped.insert(member);
    }

    pub(crate) fn note_missing_topic(&self) {
        self.pages().topic_was_missing = true;
    }

    pub(crate) fn topic_was_missing(&self) -> bool {
        self.pages().topic_was_missing
    }

    pub(crate) fn take_events(&self) -> Vec<(Duration, Event)> {
        std::mem::take(&mut self.pages().events)
    }
}
