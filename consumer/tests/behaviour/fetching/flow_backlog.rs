//! Logs of many megabytes that are cheap to make and to read, for the tests of flow control.

use std::{collections::BTreeMap, ops::Range};

use ottla_consumer::{Consumer, ConsumerConfig};
use ottla_testkit::{
    Cluster, Compression,
    protocol::records::{BatchBuilder, NewRecord},
};

use crate::support::*;

pub(super) const MB: usize = 1_000_000;
pub(super) const MIB: usize = 1 << 20;
/// The default of `prefetch.max.bytes`.
pub(super) const PREFETCH_BOUND: usize = 64 * MIB;

/// Makes a module of every `async fn NAME(batch_bytes: usize)`, with a test for two sizes of batch.
/// The large one does not divide the default limit of a partition, so a broker cuts batches short.
macro_rules! with_each_batch_size {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test(start_paused = true)]
            async fn small_batches() {
                $crate::support::limited(super::$name(16_000)).await;
            }

            #[tokio::test(start_paused = true)]
            async fn large_batches() {
                $crate::support::limited(super::$name(700_000)).await;
            }
        }
    )*};
}
pub(super) use with_each_batch_size;

/// One batch, to append again and again. All of its records have the same key.
pub(super) struct Filler {
    batch: Vec<u8>,
    records: usize,
    value_bytes: usize,
}

impl Filler {
    pub(super) fn new(value_bytes: usize, batch_bytes: usize) -> Self {
        Self::compressed(value_bytes, batch_bytes, Compression::None)
    }

    pub(super) fn compressed(value_bytes: usize, batch_bytes: usize, codec: Compression) -> Self {
        let (value, records) = (vec![b'x'; value_bytes], (batch_bytes / value_bytes).max(1));
        let mut batch = BatchBuilder::new(0).compression(codec);
        (0..records).for_each(|_| batch.push(NewRecord::new().key("hot").value(&value)));
        Self { batch: batch.build().unwrap().into(), records, value_bytes }
    }

    /// Appends values of at least `bytes` to each of `partitions`. Returns how many records in all.
    pub(super) fn fill(&self, cluster: &Cluster, partitions: Range<i32>, bytes: usize) -> usize {
        let batches = bytes.div_ceil(self.records * self.value_bytes);
        for number in partitions.clone() {
            let log = cluster.partition(TOPIC, number);
            (0..batches).for_each(|_| _ = log.append_raw(&self.batch));
        }
        partitions.len() * batches * self.records
    }

    /// How many bytes of a log this many records take.
    pub(super) fn log_bytes(&self, records: usize) -> usize {
        records * self.batch.len() / self.records
    }
}

/// One broker, so that all partitions share its responses.
pub(super) fn one_broker(partitions: i32) -> Cluster {
    let cluster = Cluster::new();
    cluster.create_topic(TOPIC, partitions);
    cluster
}

/// Commits nothing, so each reader starts at the beginning. Checksums are slow in a debug build.
pub(super) fn bulk_config(cluster: &Cluster, settings: &[(&str, &str)]) -> ConsumerConfig {
    config_with(cluster, settings).enable_auto_commit(false).check_crcs(false)
}

/// Checks that each partition is read in order and without a gap, and watches the prefetch.
#[derive(Debug, Default)]
pub(super) struct Progress {
    next: BTreeMap<i32, i64>,
    pub(super) records: usize,
    pub(super) most_prefetched: usize,
}

impl Progress {
    /// Polls once, and returns the partitions that had records.
    pub(super) async fn poll(&mut self, consumer: &mut Consumer) -> Vec<i32> {
        let records = consumer.poll().await.unwrap();
        self.watch(consumer);
        for record in &records {
            let next = self.next.entry(record.partition()).or_default();
            assert_eq!(record.offset(), *next, "in partition {}", record.partition());
            *next += 1;
        }
        self.records += records.len();
        records.partitions().map(|each| each.topic_partition().partition()).collect()
    }

    /// Polls until at least `records` have come since the start.
    pub(super) async fn reach(&mut self, records: usize, consumer: &mut Consumer) {
        while self.records < records {
            self.poll(consumer).await;
        }
    }

    pub(super) fn watch(&mut self, consumer: &Consumer) {
        self.most_prefetched = self.most_prefetched.max(consumer.stats().prefetched_bytes);
    }
}
