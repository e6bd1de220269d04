//! Writes to the partitions and damages them, and keeps the truth about what they held.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ottla_consumer::TopicPartition;
use ottla_simulation::consumers::{Event, Log, Written};
use ottla_testkit::{Batch, Cluster, Compression, Group, Partition, Record, TransactionalProducer};

use super::{
    journal::{Journal, number, topic_number},
    plan::{GROUP, Plan},
};
use crate::{dice::Dice, records::id_of};

const CODECS: &[Compression] = &[Compression::None, Compression::Lz4];

/// A consumer that starts at a time reads the real clock, which the paused one has no bearing on.
/// So records of the run are later than any such time, and those from before it are earlier.
const DURING_THE_RUN: i64 = 1 << 43;

/// Sizes in bytes, of which the second is an upper bound for a record without padding.
const BATCH_HEADER: usize = 61;
const SMALL_RECORD: usize = 20;

struct Tracked {
    partition: Partition,
    /// Its `end` is set when the log is deleted, or the run is over.
    truth: Log,
    /// Where batches start.
    bases: BTreeSet<i64>,
    /// The highest end that a truncation or a deletion has cut off.
    former_end: i64,
}

pub(crate) struct Logs {
    cluster: Cluster,
    group: Group,
    journal: Journal,
    plan: Plan,
    /// Every log that there has been, and the indexes of those that are not deleted.
    logs: Vec<Tracked>,
    present: Vec<usize>,
    has_begun: bool,
    /// Each with the log and the index of every record in its open transaction.
    producers: [(TransactionalProducer, Vec<(usize, usize)>); 2],
    last_id: u64,
    /// In bytes, before compression.
    pub(crate) largest_batch: usize,
}

impl Logs {
    pub(crate) fn new(cluster: &Cluster, journal: &Journal, plan: Plan, rng: &mut Rng) -> Self {
        let mut logs = Self {
            cluster: cluster.clone(),
            group: cluster.group(GROUP),
            journal: journal.clone(),
            plan,
            logs: Vec::new(),
            present: Vec::new(),
            has_begun: false,
            producers: [(); 2].map(|()| (cluster.transactional_producer(), Vec::new())),
            last_id: 0,
            largest_batch: 0,
        };
        for topic in plan.topics {
            match rng.one_in(12) {
                true => journal.note_missing_topic(),
                false => logs.create_topic(topic, rng),
            }
        }
        (0..rng.u32(..if plan.backlog { 30 } else { 8 })).for_each(|_| logs.produce(rng));
        for Tracked { partition, truth, .. } in &mut logs.logs {
            truth.first_end = partition.last_stable_offset();
            if plan.has_commits {
                let name = partition.topic_partition();
                logs.group.set_committed(name.topic(), name.partition(), 0);
                let partition = number(name);
                journal.write(Event::Committed { member: None, partition, offset: 0, epoch: None });
            }
        }
        logs.has_begun = true;
        logs
    }

    fn create_topic(&mut self, topic: &str, rng: &mut Rng) {
        self.cluster.create_topic(topic, rng.i32(1..=4 / self.plan.topics.len() as i32));
        self.cluster.partitions(topic).into_iter().for_each(|partition| self.track(partition));
    }

    fn track(&mut self, partition: Partition) {
        let name = partition.topic_partition();
        if self.has_begun {
            self.journal.write(Event::Created { partition: number(name) });
        }
        let earlier = self.logs.iter().rfind(|log| log.partition.topic_partition() == name);
        let former_end = earlier.map_or(0, |log| log.former_end.max(log.truth.end));
        let truth = Log { topic: topic_number(name.topic()), ..Log::default() };
        self.present.push(self.logs.len());
        self.logs.push(Tracked { partition, truth, bases: BTreeSet::new(), former_end });
    }

    /// Creates the topics that do not exist, and writes to some logs before anyone can notice.
    pub(crate) fn create_topics(&mut self, rng: &mut Rng) {
        for topic in self.plan.topics {
            if self.cluster.topic_id(topic).is_none() {
                self.create_topic(topic, rng);
                (0..rng.u32(..8)).for_each(|_| self.produce(rng));
            }
        }
    }

    pub(crate) fn delete_topic(&mut self, topic: &str) {
        self.journal.note_missing_topic();
        let of_topic = |log: &Tracked| log.partition.topic_partition().topic() == topic;
        let gone: Vec<_> = self.present.extract_if(.., |at| of_topic(&self.logs[*at])).collect();
        for index in gone {
            let Tracked { partition, truth, .. } = &mut self.logs[index];
            truth.end = partition.end_offset();
            for record in &mut truth.records {
                record.removed.get_or_insert(self.journal.now());
            }
            self.journal.write(Event::Deleted { partition: number(partition.topic_partition()) });
        }
        self.cluster.delete_topic(topic);
    }

    pub(crate) fn add_partition(&mut self, topic: &str, rng: &mut Rng) {
        self.cluster.add_partitions(topic, 1);
        self.track(self.cluster.partitions(topic).pop().unwrap());
        if rng.bool() {
            self.append(self.logs.len() - 1, rng.u64(1..=5), None, rng);
        }
    }

    fn any(&self, rng: &mut Rng) -> Option<usize> {
        (!self.present.is_empty()).then(|| rng.pick(&self.present))
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.present.iter().map(|&index| &self.logs[index].partition)
    }

    pub(crate) fn find(&self, name: &TopicPartition) -> Option<&Partition> {
        self.partitions().find(|partition| partition.topic_partition() == name)
    }

    pub(crate) fn pick(&self, rng: &mut Rng) -> Option<Partition> {
        Some(self.logs[self.any(rng)?].partition.clone())
    }

    /// Writes a batch, in a transaction or not, or ends a transaction.
    pub(crate) fn produce(&mut self, rng: &mut Rng) {
        let Some(log) = self.any(rng) else { return };
        let count = rng.u64(1..=if self.plan.backlog { 12 } else { 5 });
        let producer = usize::from(rng.bool());
        match rng.u32(..6) {
            0 => self.append(log, count, Some(producer), rng),
            1 | 2 if !self.producers[producer].1.is_empty() => self.end(producer, rng.bool()),
            _ => self.append(log, count, None, rng),
        }
    }

    fn append(&mut self, index: usize, count: u64, producer: Option<usize>, rng: &mut Rng) {
        let keyed: Vec<_> = (1..=count).map(|n| (self.last_id + n, rng.u8(..12))).collect();
        self.last_id += count;
        let padding = if self.plan.backlog { rng.pick(&[0, 60, 300]) } else { 0 };
        self.largest_batch =
            self.largest_batch.max(BATCH_HEADER + keyed.len() * (SMALL_RECORD + padding));
        let records = keyed.iter().map(|(id, key)| {
            let record =
                Record::from(([*key], [&id.to_be_bytes()[..], &vec![0; padding]].concat()));
            if self.has_begun { record.with_timestamp(DURING_THE_RUN) } else { record }
        });
        let batch = Batch::new(records).with_compression(rng.pick(CODECS));
        let log = &mut self.logs[index];
        let offsets = match producer.map(|producer| &mut self.producers[producer]) {
            Some((producer, open)) => {
                open.extend((log.truth.records.len()..).take(count as usize).map(|at| (index, at)));
                producer.append(&log.partition, batch)
            }
            None => log.partition.append(batch),
        };
        self.journal.print(|| format!("{:?} gets {offsets:?} from {producer:?}", log.partition));
        log.bases.insert(offsets.start);
        let epoch = log.partition.leader_epoch();
        let readable =
            (producer.is_none() || !self.plan.read_committed).then(|| self.journal.now());
        let written =
            |(offset, (id, key))| Written { offset, id, key, epoch, readable, removed: None };
        log.truth.records.extend(offsets.zip(keyed).map(written));
    }

    fn end(&mut self, producer: usize, commit: bool) {
        self.journal.print(|| format!("producer {producer} commits: {commit}"));
        let (producer, open) = &mut self.producers[producer];
        for (log, index) in open.drain(..).filter(|_| commit) {
            self.logs[log].truth.records[index].readable.get_or_insert(self.journal.now());
        }
        if commit { producer.commit() } else { producer.abort() }
    }

    /// Makes a partition's committed offset unstable, until the result is called.
    pub(crate) fn unsettle_commit(&self, partition: &Partition) -> impl FnOnce() + use<> {
        let producer = self.cluster.transactional_producer();
        producer.send_offset(&self.group, partition, partition.end_offset());
        move || producer.abort()
    }

    pub(crate) fn compact(&mut self, rng: &mut Rng) {
        self.shrink(rng, |log, _| log.partition.compact());
    }

    /// Leaves batches hollow or empty.
    pub(crate) fn hollow(&mut self, rng: &mut Rng) {
        self.shrink(rng, |log, rng| {
            let from = rng.i64(0..=log.partition.last_stable_offset());
            log.partition.remove_records(from..log.partition.last_stable_offset().min(from + 5));
        });
    }

    pub(crate) fn trim(&mut self, rng: &mut Rng) {
        self.shrink(rng, |log, rng| {
            log.partition.trim_to(rng.i64(0..=log.partition.last_stable_offset()));
        });
    }

    /// Cuts off up to three batches, but none that the log's start lies in.
    pub(crate) fn truncate(&mut self, rng: &mut Rng) {
        let journal = self.journal.clone();
        self.shrink(rng, |log, rng| {
            let whole = log.bases.range(log.partition.start_offset()..);
            let Some(&base) = whole.rev().take(rng.pick(&[1, 2, 3])).last() else { return };
            log.former_end = log.former_end.max(log.partition.end_offset());
            let offset = log.partition.truncate(base);
            log.bases.split_off(&offset);
            log.truth.is_truncated = true;
            journal.write(Event::Truncated {
                partition: number(log.partition.topic_partition()),
                offset,
            });
        });
    }

    fn shrink(&mut self, rng: &mut Rng, change: impl FnOnce(&mut Tracked, &mut Rng)) {
        let Some(index) = self.any(rng) else { return };
        let log = &mut self.logs[index];
        change(log, rng);
        let left = log.partition.all_records();
        let ids: BTreeSet<_> = left.iter().map(|(_, record)| id_of(record.value())).collect();
        for record in log.truth.records.iter_mut().filter(|record| !ids.contains(&record.id)) {
            record.removed.get_or_insert(self.journal.now());
        }
        self.journal.print(|| {
            let offsets: Vec<_> = left.iter().map(|(offset, _)| offset).collect();
            format!("{:?} keeps {offsets:?} from {}", log.partition, log.partition.start_offset())
        });
    }

    /// Ends every log with a record above any offset that it ever had.
    /// Some logs get a transaction's marker after that, which the commit must pass too.
    pub(crate) fn conclude(&mut self, rng: &mut Rng) {
        self.end(1, rng.bool());
        for index in self.present.clone() {
            let log = &self.logs[index];
            let missing = u64::try_from(log.former_end - log.partition.end_offset()).unwrap_or(0);
            self.append(index, missing + 1, rng.bool().then_some(0), rng);
        }
        self.end(0, true);
    }

    pub(crate) fn are_committed(&self) -> bool {
        self.partitions().all(|log| {
            self.group.committed(log.topic_partition().topic(), log.topic_partition().partition())
                == Some(log.end_offset())
        })
    }

    pub(crate) fn into_truth(
        mut self,
    ) -> BTreeMap<ottla_simulation::consumers::Partition, Vec<Log>> {
        for &index in &self.present {
            self.logs[index].truth.end = self.logs[index].partition.end_offset();
        }
        let mut logs = BTreeMap::<_, Vec<_>>::new();
        for Tracked { partition, truth, .. } in self.logs {
            logs.entry(number(partition.topic_partition())).or_default().push(truth);
        }
        logs
    }
}
