//! Writes to the partitions and damages them, and keeps the truth about what they held.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ottla_simulation::{Event, Log, Written};
use ottla_testkit::{Batch, Cluster, Compression, Group, Partition, Record, TransactionalProducer};

use crate::{
    journal::{Journal, number},
    plan::{Dice, GROUP, Plan},
};

const CODECS: &[Compression] = &[Compression::None, Compression::Lz4];

/// A record's value is its id.
pub(crate) fn id_of(value: Option<&[u8]>) -> u64 {
    value.and_then(|value| value.try_into().ok()).map_or(u64::MAX, u64::from_be_bytes)
}

struct Tracked {
    partition: Partition,
    records: Vec<Written>,
    /// Where batches start.
    bases: BTreeSet<i64>,
    /// The highest end that a truncation has cut off.
    former_end: i64,
}

pub(crate) struct Logs {
    cluster: Cluster,
    group: Group,
    journal: Journal,
    plan: Plan,
    logs: Vec<Tracked>,
    /// Each with the log and the index of every record in its open transaction.
    producers: [(TransactionalProducer, Vec<(usize, usize)>); 2],
    last_id: u64,
}

impl Logs {
    pub(crate) fn new(cluster: &Cluster, journal: &Journal, plan: Plan, rng: &mut Rng) -> Self {
        let mut logs = Self {
            cluster: cluster.clone(),
            group: cluster.group(GROUP),
            journal: journal.clone(),
            plan,
            logs: Vec::new(),
            producers: [(); 2].map(|()| (cluster.transactional_producer(), Vec::new())),
            last_id: 0,
        };
        for topic in plan.topics {
            cluster.create_topic(topic, rng.i32(1..=4 / plan.topics.len() as i32));
            cluster.partitions(topic).into_iter().for_each(|partition| logs.track(partition));
        }
        (0..rng.u32(..8)).for_each(|_| logs.produce(rng));
        logs
    }

    fn track(&mut self, partition: Partition) {
        if self.plan.default_reset {
            self.group.set_committed(
                partition.topic_partition().topic(),
                partition.topic_partition().partition(),
                0,
            );
        }
        let (records, bases) = Default::default();
        self.logs.push(Tracked { partition, records, bases, former_end: 0 });
    }

    fn any(&self, rng: &mut Rng) -> usize {
        rng.u32(..self.logs.len() as u32) as usize
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.logs.iter().map(|log| &log.partition)
    }

    pub(crate) fn pick(&self, rng: &mut Rng) -> Partition {
        self.logs[self.any(rng)].partition.clone()
    }

    pub(crate) fn add_partition(&mut self, rng: &mut Rng) {
        let topic = rng.pick(self.plan.topics);
        self.cluster.add_partitions(topic, 1);
        self.track(self.cluster.partitions(topic).pop().unwrap());
    }

    /// Writes a batch, in a transaction or not, or ends a transaction.
    pub(crate) fn produce(&mut self, rng: &mut Rng) {
        let (log, count, producer) = (self.any(rng), rng.u64(1..=5), usize::from(rng.bool()));
        match rng.u32(..6) {
            0 => self.append(log, count, Some(producer), rng),
            1 | 2 if !self.producers[producer].1.is_empty() => self.end(producer, rng.bool()),
            _ => self.append(log, count, None, rng),
        }
    }

    fn append(&mut self, index: usize, count: u64, producer: Option<usize>, rng: &mut Rng) {
        let ids = self.last_id + 1..=self.last_id + count;
        self.last_id += count;
        let records = ids.clone().map(|id| Record::from(([rng.u8(..12)], id.to_be_bytes())));
        let batch = Batch::new(records).with_compression(rng.pick(CODECS));
        let log = &mut self.logs[index];
        let offsets = match producer.map(|producer| &mut self.producers[producer]) {
            Some((producer, open)) => {
                open.extend((log.records.len()..).take(count as usize).map(|at| (index, at)));
                producer.append(&log.partition, batch)
            }
            None => log.partition.append(batch),
        };
        self.journal.print(|| format!("{:?} gets {offsets:?} from {producer:?}", log.partition));
        log.bases.insert(offsets.start);
        let epoch = log.partition.leader_epoch();
        let readable =
            (producer.is_none() || !self.plan.read_committed).then(|| self.journal.now());
        let written = |(offset, id)| Written { offset, id, epoch, readable, removed: None };
        log.records.extend(offsets.zip(ids).map(written));
    }

    fn end(&mut self, producer: usize, commit: bool) {
        self.journal.print(|| format!("producer {producer} commits: {commit}"));
        let (producer, open) = &mut self.producers[producer];
        for (log, index) in open.drain(..).filter(|_| commit) {
            self.logs[log].records[index].readable.get_or_insert(self.journal.now());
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
            journal.write(Event::Truncated {
                partition: number(log.partition.topic_partition()),
                offset,
            });
        });
    }

    fn shrink(&mut self, rng: &mut Rng, change: impl FnOnce(&mut Tracked, &mut Rng)) {
        let index = self.any(rng);
        let log = &mut self.logs[index];
        change(log, rng);
        let left = log.partition.all_records();
        let ids: BTreeSet<_> = left.iter().map(|(_, record)| id_of(record.value())).collect();
        for record in log.records.iter_mut().filter(|record| !ids.contains(&record.id)) {
            record.removed.get_or_insert(self.journal.now());
        }
        self.journal.print(|| {
            let offsets: Vec<_> = left.iter().map(|(offset, _)| offset).collect();
            format!("{:?} keeps {offsets:?} from {}", log.partition, log.partition.start_offset())
        });
    }

    /// Ends every log with a record above any offset that it ever had, and gives their ids.
    /// Some logs get a transaction's marker after that, which the commit must pass too.
    pub(crate) fn conclude(&mut self, rng: &mut Rng) -> Vec<u64> {
        self.end(1, rng.bool());
        let mut ids = Vec::new();
        for index in 0..self.logs.len() {
            let log = &self.logs[index];
            let missing = u64::try_from(log.former_end - log.partition.end_offset()).unwrap_or(0);
            self.append(index, missing + 1, rng.bool().then_some(0), rng);
            ids.push(self.last_id);
        }
        self.end(0, true);
        ids
    }

    pub(crate) fn are_committed(&self) -> bool {
        self.partitions().all(|log| {
            self.group.committed(log.topic_partition().topic(), log.topic_partition().partition())
                == Some(log.end_offset())
        })
    }

    pub(crate) fn into_truth(self) -> BTreeMap<ottla_simulation::Partition, Log> {
        let truth = |Tracked { partition, records, .. }| {
            (number(partition.topic_partition()), Log { records, end: partition.end_offset() })
        };
        self.logs.into_iter().map(truth).collect()
    }
}
