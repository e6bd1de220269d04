//! The records of one poll, until it is known how much of them is committed.

use std::collections::BTreeMap;

use ottla_client::metadata::TopicIdentity;

use crate::{
    CommitOffset, Records, TopicPartition,
    state::{Shared, State},
};

pub(super) type Offsets = BTreeMap<TopicPartition, CommitOffset>;

pub(super) struct Input {
    partitions: BTreeMap<TopicPartition, Polled>,
    /// The offsets that were sent, and a test of whether their transaction has committed.
    commit: Option<(Offsets, Box<dyn Fn() -> bool + Send + Sync>)>,
}

struct Polled {
    /// The topic that the records are from, unless the partition was moved right after the poll.
    topic: Option<TopicIdentity>,
    /// One past the last record.
    end: i64,
}

impl Input {
    pub(super) fn new(records: &Records, consumer: &Shared) -> Self {
        let table = &consumer.lock().table;
        let partitions = records.partitions().map(|run| {
            let name = run.topic_partition();
            let topic = table.undone_from(name).and_then(|_| table.get(name)?.topic());
            (name.clone(), Polled { topic, end: run.next_offset() })
        });
        Self { partitions: partitions.collect(), commit: None }
    }

    /// Leaves out the offsets of a topic that was recreated, which would skip records of the new one.
    pub(super) fn retain_current(&self, offsets: &mut Offsets, consumer: &Shared) {
        let table = &consumer.lock().table;
        offsets.retain(|name, _| {
            let (then, now) =
                (self.partitions[name].topic, table.get(name).and_then(|it| it.topic()));
            then.is_some_and(|then| now.is_none_or(|now| !now.replaces(then)))
        });
    }

    pub(super) fn committing(
        &mut self,
        offsets: Offsets,
        test: Box<dyn Fn() -> bool + Send + Sync>,
    ) {
        self.commit = Some((offsets, test));
    }

    /// Puts each partition at its first record that is not known to be committed. One that a seek or
    /// a new topic has moved since the poll stays where it is.
    pub(super) fn rewind(&self, consumer: &Shared) {
        let committed = self.commit.as_ref().filter(|(_, has_committed)| has_committed());
        let State { table, faults, .. } = &mut *consumer.lock();
        for (name, polled) in &self.partitions {
            let Some(first) = table.undone_from(name) else { continue };
            let Some(mut entry) = table.entry(name, faults) else { continue };
            let position = entry.position().unwrap_or(first);
            match committed.and_then(|(offsets, _)| offsets.get(name)) {
                // Only markers lie between the two, and moving would drop the prefetch.
                Some(next) if next.offset() == polled.end && position >= polled.end => {}
                Some(next) => entry.resume_at(next.offset(), next.leader_epoch()),
                // A truncation may have moved it further back already.
                None => entry.resume_at(first.min(position), None),
            }
        }
    }
}
