//! Writes jobs to the partitions, and reads back what the brokers did with them.

use std::collections::BTreeMap;

use fastrand::Rng;
use ottla_simulation::share::{Ack, Acquisition, Ending, Log};
use ottla_testkit::{
    Batch, Cluster, Compression, Partition, ShareDelivery, ShareDeliveryState,
    TransactionalProducer,
};
use tokio::time::Instant;

use super::{
    Journal,
    plan::{GROUP, TOPIC},
};
use crate::{dice::Dice, records::id_of};

/// Ends the value of a job that takes three times as long as a lock lasts.
pub(super) const SLOW: &[u8] = b"slow";

pub(super) struct Logs {
    cluster: Cluster,
    journal: Journal,
    producer: TransactionalProducer,
    has_open_transaction: bool,
}

impl Logs {
    pub(super) fn new(cluster: &Cluster, journal: &Journal) -> Self {
        let (cluster, journal) = (cluster.clone(), journal.clone());
        let producer = cluster.transactional_producer();
        Self { cluster, journal, producer, has_open_transaction: false }
    }

    fn value(&self, is_slow: bool) -> Vec<u8> {
        [&self.journal.number().to_be_bytes()[..], if is_slow { SLOW } else { b"" }].concat()
    }

    /// Writes a batch, in a transaction or not, or ends a transaction.
    pub(super) fn produce(&mut self, rng: &mut Rng) {
        if self.has_open_transaction && rng.one_in(3) {
            return self.end_transaction(rng);
        }
        let partition = rng.pick(&self.cluster.partitions(TOPIC));
        let values: Vec<_> = (0..rng.u32(1..=6)).map(|_| self.value(rng.one_in(40))).collect();
        let batch =
            Batch::new(values).with_compression(rng.pick(&[Compression::None, Compression::Lz4]));
        let is_transactional = rng.one_in(5);
        self.has_open_transaction |= is_transactional;
        let offsets = match is_transactional {
            true => self.producer.append(&partition, batch),
            false => partition.append(batch),
        };
        self.journal.print(|| format!("{partition:?} gets {offsets:?}"));
        // Compaction comes before any fetch, so that a record is either there for all or for none.
        if !self.has_open_transaction && rng.one_in(5) {
            partition.remove_records(offsets.filter(|_| rng.bool()));
        }
    }

    fn end_transaction(&mut self, rng: &mut Rng) {
        self.has_open_transaction = false;
        if rng.bool() { self.producer.commit() } else { self.producer.abort() }
    }

    /// Gives each partition a last job, so that none ends in a batch that compaction has removed.
    pub(super) fn finish(&mut self, rng: &mut Rng) {
        if self.has_open_transaction {
            self.end_transaction(rng);
        }
        for partition in self.cluster.partitions(TOPIC) {
            partition.append([self.value(rng.one_in(8))]);
        }
    }

    /// Whether the group has finished every offset.
    pub(super) fn are_drained(&self) -> bool {
        let group = self.cluster.share_group(GROUP);
        let mut partitions = (0..).zip(self.cluster.partitions(TOPIC));
        partitions.all(|(index, it)| group.start_offset(TOPIC, index) == Some(it.end_offset()))
    }

    pub(super) fn read(&self, read_committed: bool) -> Vec<Log> {
        let (group, began) = (self.cluster.share_group(GROUP), Instant::now() - self.journal.now());
        let read = |(index, partition): (i32, Partition)| {
            let all = if read_committed { partition.records() } else { partition.all_records() };
            let records = all.iter().map(|(offset, it)| (*offset, id_of(it.value()))).collect();
            let mut acquisitions = BTreeMap::<_, Vec<_>>::new();
            for delivery in group.deliveries(TOPIC, index) {
                acquisitions.entry(delivery.offset).or_default().push(acquired(&delivery, began));
            }
            Log { records, acquisitions }
        };
        (0..).zip(self.cluster.partitions(TOPIC)).map(read).collect()
    }
}

fn acquired(delivery: &ShareDelivery, began: Instant) -> Acquisition {
    Acquisition {
        member: delivery.client_id.parse().unwrap(),
        delivery_count: delivery.delivery_count.try_into().unwrap(),
        at: delivery.at - began,
        ending: match delivery.state {
            ShareDeliveryState::Acquired => None,
            ShareDeliveryState::Accepted => Some(Ending::Acked(Ack::Accept)),
            ShareDeliveryState::Released => Some(Ending::Acked(Ack::Release)),
            ShareDeliveryState::Rejected => Some(Ending::Acked(Ack::Reject)),
            ShareDeliveryState::Gap => Some(Ending::Gap),
            ShareDeliveryState::Expired => Some(Ending::Expired),
            ShareDeliveryState::SessionClosed | ShareDeliveryState::LeaderChanged => {
                Some(Ending::Dropped)
            }
            other => panic!("the history has no word for {other:?}"),
        },
    }
}
