//! Looks at a member's figures throughout its life: for what it holds, and for how long it waits.

use std::{collections::BTreeMap, time::Duration};

use ottla_consumer::{ConsumerHandle, GroupState, Stats, TopicPartition};
use ottla_simulation::consumers::{Event, Holding};

use super::{journal::number, logs::Logs, member::Persona};

#[derive(Default)]
pub(super) struct Gauges {
    most_prefetched: usize,
    most_unacked: usize,
    /// How many records the member had got at the last look.
    records: u64,
    /// Since when each partition has been at a position from which it could go on.
    waiting: BTreeMap<TopicPartition, (i64, Duration)>,
    longest_wait: Option<(Duration, TopicPartition)>,
}

impl Gauges {
    pub(super) fn look(&mut self, consumer: &ConsumerHandle, persona: &Persona, logs: &Logs) {
        let (stats, now) = (consumer.stats(), persona.journal.now());
        self.most_prefetched = self.most_prefetched.max(stats.prefetched_bytes);
        self.most_unacked = self.most_unacked.max(stats.unacked_records);

        let mut earlier = std::mem::take(&mut self.waiting);
        if std::mem::replace(&mut self.records, stats.records) != stats.records {
            earlier.clear();
        }
        if !could_take_records(&stats, persona) {
            return;
        }
        for (name, partition) in stats.partitions {
            let Some((position, log)) = partition.position.zip(logs.find(&name)) else { continue };
            if partition.paused
                || partition.unacked_records > 0
                || position >= log.last_stable_offset()
            {
                continue;
            }
            let since = earlier.get(&name).filter(|it| it.0 == position).map_or(now, |it| it.1);
            self.longest_wait = self.longest_wait.take().max(Some((now - since, name.clone())));
            self.waiting.insert(name, (position, since));
        }
    }

    pub(super) fn report(&self, Persona { member, habits, journal, .. }: &Persona) {
        let member = *member;
        for (what, most, bound) in [
            (Holding::PrefetchedBytes, self.most_prefetched, habits.prefetch_bytes),
            (Holding::UnackedRecords, self.most_unacked, habits.unacked_records),
        ] {
            journal.write(Event::Held { member, what, most, bound });
        }
        if let Some((time, name)) = &self.longest_wait {
            journal.write(Event::Starved { member, partition: number(name), time: *time });
        }
    }
}

/// Whether nothing but flow control could be keeping records from the member.
fn could_take_records(stats: &Stats, persona: &Persona) -> bool {
    !persona.rough
        && !persona.journal.topic_was_missing()
        && stats.group_state == GroupState::Stable
        && stats.unacked_records < persona.habits.unacked_records
        && stats.unacked_bytes <= persona.habits.unacked_bytes / 2
}
