use std::{fmt, ops::Range, sync::Arc};

use ottla_protocol::records::Marker;

use crate::{Batch, Commit, Group, Partition, state::Shared};

/// Writes transactions, one after another. Made by
/// [`Cluster::transactional_producer`](crate::Cluster::transactional_producer).
///
/// A transaction begins with the first write, and stays open until it is committed or aborted,
/// even if the producer is dropped.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let cluster = ottla_testkit::Cluster::new();
/// # cluster.create_topic("orders", 1);
/// let orders = cluster.partition("orders", 0);
/// let producer = cluster.transactional_producer();
/// producer.append(&orders, ["never seen"]);
/// producer.abort(); // The marker takes offset 1.
/// producer.append(&orders, ["seen"]);
/// assert_eq!(orders.last_stable_offset(), 2);
/// producer.commit();
/// assert_eq!(orders.records().len(), 1);
/// # }
/// ```
pub struct TransactionalProducer {
    shared: Arc<Shared>,
    id: i64,
}

impl TransactionalProducer {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let id = shared.update(|state| state.transactions.new_producer().id);
        Self { shared, id }
    }

    /// Its producer id.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Appends records as one batch of the transaction, and returns their offsets.
    #[track_caller]
    pub fn append(&self, partition: &Partition, records: impl Into<Batch>) -> Range<i64> {
        partition.append_as(Some(self.id), records.into())
    }

    /// Commits a group's offset as part of the transaction. Until that ends, a client that asks for
    /// the stable offset gets `UNSTABLE_OFFSET_COMMIT`.
    #[doc(alias = "sendOffsetsToTransaction")]
    pub fn send_offset(&self, group: &Group, partition: &Partition, offset: i64) {
        let commit = Commit::from_outside(partition.topic_partition().clone(), offset);
        group.change(|group| group.store_pending(self.id, commit));
    }

    /// Commits the transaction, with a marker in each partition that it wrote to.
    pub fn commit(&self) {
        self.end(Marker::Commit);
    }

    /// Aborts the transaction, with a marker in each partition that it wrote to.
    pub fn abort(&self) {
        self.end(Marker::Abort);
    }

    fn end(&self, marker: Marker) {
        self.shared.control(|state| {
            for partition in state.topics.partitions_mut() {
                partition.log.end_transaction(self.id, marker, partition.epoch);
            }
            state.groups.end_transaction(self.id, marker);
        });
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransactionalProducer").field(&self.id).finish()
    }
}
