use std::{fmt, ops::Range, sync::Arc};

use ottla_protocol::TopicPartition;

use crate::{
    Batch, Record, Release,
    batch::Stored,
    nodes::Nodes,
    state::{Shared, State},
    topics::Replicated,
};

/// One partition of a cluster. Made by [`Cluster::partition`](crate::Cluster::partition).
///
/// It goes by name, so after a topic is recreated it means the new partition. Its methods panic
/// while there is none.
#[derive(Clone)]
pub struct Partition {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: TopicPartition,
}

impl Partition {
    /// Its topic and number.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.id
    }

    /// Appends records as one [`Batch`], and returns their offsets.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// # let cluster = ottla_testkit::Cluster::new();
    /// # cluster.create_topic("orders", 1);
    /// let orders = cluster.partition("orders", 0);
    /// assert_eq!(orders.append(["a", "b"]), 0..2);
    /// assert_eq!(orders.append([("key", "value")]), 2..3);
    /// assert_eq!(orders.append((0..100).map(|n| format!("order {n}"))), 3..103);
    /// # }
    /// ```
    #[track_caller]
    pub fn append(&self, records: impl Into<Batch>) -> Range<i64> {
        self.append_as(None, records.into())
    }

    #[track_caller]
    pub(crate) fn append_as(&self, producer: Option<i64>, batch: Batch) -> Range<i64> {
        let now = self.shared.timestamp();
        self.change(|Replicated { log, epoch, .. }, _| {
            let base = log.end();
            if !batch.records.is_empty() {
                log.push(Stored::new(base, *epoch, batch, producer, now));
            }
            base..log.end()
        })
    }

    /// Appends batches that something else has encoded, and returns the offsets that they cover.
    ///
    /// A v2 batch gets its base offset and leader epoch from the log, and is otherwise served as it
    /// is, valid or not. Messages in the older formats keep their offsets, which must not lie below
    /// the log's end. The log does not look inside: it neither compacts these records nor tracks
    /// their transactions, and [`records`](Self::records) leaves them out.
    #[track_caller]
    pub fn append_raw(&self, batches: impl AsRef<[u8]>) -> Range<i64> {
        let mut input = batches.as_ref();
        let appended = self.change(|Replicated { log, epoch, .. }, _| {
            let base = log.end();
            while !input.is_empty() {
                log.push(Stored::raw(&mut input, log.end(), *epoch)?);
            }
            Some(base..log.end())
        });
        appended.expect("the bytes are not whole batches with offsets from the log's end")
    }

    /// The oldest offset kept.
    #[track_caller]
    pub fn start_offset(&self) -> i64 {
        self.look(|partition| partition.log.start())
    }

    /// The offset that the next record will get.
    #[track_caller]
    #[doc(alias = "high_watermark")]
    pub fn end_offset(&self) -> i64 {
        self.look(|partition| partition.log.end())
    }

    /// Where the oldest open transaction starts, or else the end offset.
    #[track_caller]
    pub fn last_stable_offset(&self) -> i64 {
        self.look(|partition| partition.log.visible_end(true))
    }

    /// What a `read_committed` consumer should get from the start, with the offsets.
    #[track_caller]
    pub fn records(&self) -> Vec<(i64, Record)> {
        self.look(|partition| partition.log.records(true).cloned().collect())
    }

    /// What a `read_uncommitted` consumer should get: also aborted and undecided records.
    #[track_caller]
    pub fn all_records(&self) -> Vec<(i64, Record)> {
        self.look(|partition| partition.log.records(false).cloned().collect())
    }

    /// Runs the log cleaner up to the last stable offset. It removes aborted records, and those
    /// whose key appears again later; tombstones and records without a key stay. Batches keep their
    /// offset ranges, and emptied ones go, except the last.
    #[track_caller]
    pub fn compact(&self) {
        self.change(|partition, _| partition.log.compact());
    }

    /// Removes exactly these records, as compaction might. Their batches stay, hollow or empty.
    #[track_caller]
    pub fn remove_records(&self, offsets: impl IntoIterator<Item = i64>) {
        let offsets = offsets.into_iter().collect();
        self.change(|partition, _| partition.log.remove(&offsets));
    }

    /// Raises the start offset, as retention or `DeleteRecords` does, at most to the end.
    #[track_caller]
    pub fn trim_to(&self, offset: i64) {
        self.change(|partition, _| {
            partition.log.trim(offset);
            // Kafka 2.1 forgets a producer together with its last batch.
            if self.shared.settings.release == Release::V2_1 {
                partition.log.reload_producers();
            }
        });
    }

    /// Forgets the sequence numbers of all producers without an open transaction, as Kafka does when
    /// they have been idle for a day. A batch that is sent again is then written again.
    #[track_caller]
    #[doc(alias = "producer.id.expiration.ms")]
    pub fn forget_producers(&self) {
        self.change(|partition, _| partition.log.forget_producers());
    }

    /// An unclean election: the next running replica leads, with a log that lacks the batch that
    /// covers `offset` and all after it. Returns where the logs diverge.
    ///
    /// A transaction that loses its marker but not all its records gets the marker again, so that
    /// it does not hang.
    #[track_caller]
    pub fn truncate(&self, offset: i64) -> i64 {
        self.change(|partition, nodes| {
            partition.epoch += 1;
            partition.leader = partition.successor(nodes).filter(|_| !partition.offline);
            partition.log.truncate(offset, partition.epoch)
        })
    }

    /// Damages the batch that covers `offset`, so that its checksum fails. Doing it again repairs it.
    #[track_caller]
    pub fn corrupt(&self, offset: i64) {
        let found = self.change(|partition, _| partition.log.batch_at(offset).map(Stored::corrupt));
        assert!(found.is_some(), "no batch of {} covers offset {offset}", self.id);
    }

    /// The broker that leads it, if any does.
    #[track_caller]
    pub fn leader(&self) -> Option<i32> {
        self.look(|partition| partition.leader)
    }

    /// How many elections there have been.
    #[track_caller]
    pub fn leader_epoch(&self) -> i32 {
        self.look(|partition| partition.epoch)
    }

    /// The brokers that hold it.
    #[track_caller]
    pub fn replicas(&self) -> Vec<i32> {
        self.look(|partition| partition.replicas.clone())
    }

    /// A clean election of a running broker, in a new epoch. The old leader stays on as a follower,
    /// unless `broker` was no replica and takes its place.
    #[track_caller]
    pub fn move_leader(&self, broker: i32) {
        assert!(self.shared.state().nodes.is_running(broker), "broker {broker} is not running");
        self.change(|partition, _| {
            if !partition.replicas.contains(&broker) {
                let old = partition.replicas.iter().position(|&id| Some(id) == partition.leader);
                partition.replicas[old.unwrap_or(0)] = broker;
            }
            partition.offline = false;
            partition.set_leader(Some(broker));
        });
    }

    /// Leaves it without a leader until [`move_leader`](Self::move_leader).
    #[track_caller]
    pub fn remove_leader(&self) {
        self.change(|partition, _| {
            partition.offline = true;
            partition.set_leader(None);
        });
    }

    #[track_caller]
    pub(crate) fn require(&self) {
        self.look(|_| ());
    }

    #[track_caller]
    fn look<T>(&self, look: impl FnOnce(&Replicated) -> T) -> T {
        let seen =
            self.shared.state().topics.partition(self.id.topic(), self.id.partition()).map(look);
        self.found(seen)
    }

    #[track_caller]
    fn change<T>(&self, change: impl FnOnce(&mut Replicated, &Nodes) -> T) -> T {
        self.found(self.shared.control(|State { topics, nodes, .. }| {
            Some(change(topics.partition_mut(self.id.topic(), self.id.partition())?, nodes))
        }))
    }

    #[track_caller]
    fn found<T>(&self, result: Option<T>) -> T {
        let Some(result) = result else { panic!("there is no partition {}", self.id) };
        result
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}
