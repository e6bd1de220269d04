//! The connections for commits and for questions about offsets.
//!
//! Only spawned tasks may use them. A future of the application's can be suspended for long, and
//! must not hold a connection that commits need meanwhile.

use std::sync::Arc;

use ottla_client::{
    broker_links::BrokerLinks,
    metadata::NodeId,
    offset_requests::{Answers, Query},
};
use ottla_protocol::{TopicId, TopicPartition};
use tokio::sync::Mutex;

use super::{Coordinator, Shared};
use crate::{
    CommitOffset, TimedOffset,
    error::{Error, Failure},
    wire,
};

pub(crate) struct Brokers {
    pub(crate) shared: Arc<Shared>,
    /// Apart from the group task's connection, so that it works during a join.
    pub(crate) coordinator: Mutex<Coordinator>,
    /// Apart from the fetch connections, where a request may wait for data.
    pub(crate) leaders: BrokerLinks<Shared>,
}

impl Brokers {
    pub(crate) fn new(shared: &Arc<Shared>) -> Arc<Self> {
        Arc::new(Self {
            shared: Arc::clone(shared),
            coordinator: Mutex::new(shared.coordinator("offsets")),
            leaders: BrokerLinks::new(shared, "offset look-ups"),
        })
    }

    pub(crate) async fn committed<'a>(
        &self,
        partitions: impl IntoIterator<Item = (&'a TopicPartition, TopicId)>,
    ) -> Result<Answers<Option<CommitOffset>, Error>, Failure> {
        self.coordinator.lock().await.committed_by_id(partitions).await
    }

    pub(crate) async fn list_offsets(
        &self,
        node: NodeId,
        queries: &[Query<i64>],
    ) -> Result<Answers<Option<TimedOffset>, Error>, Failure> {
        let isolation = wire::isolation(self.shared.settings.isolation_level);
        self.leaders.list_offsets(node, isolation, queries).await
    }
}
