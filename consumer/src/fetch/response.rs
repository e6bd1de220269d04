//! Splits a fetch response into the partitions that were asked for. No record is decoded here.

use ottla_client::metadata::{Leader, NodeId};
use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::FetchableTopicResponse,
    records::{Batches, LogReader},
};

use super::session::{Session, Want};
use crate::config::IsolationLevel;

/// One partition of a response.
#[derive(Debug)]
pub(super) struct Fetched {
    pub(super) name: TopicPartition,
    pub(super) want: Want,
    pub(super) error: ErrorCode,
    pub(super) leader_hint: Leader,
    pub(super) replica: Option<NodeId>,
    pub(super) log_end: Option<i64>,
    /// The log goes on beyond `log_end`, behind an open transaction.
    pub(super) has_undecided: bool,
    /// The size of the first batch, or zero.
    pub(super) batch_bytes: usize,
    /// `None` if no bytes came.
    pub(super) reader: Option<LogReader>,
}

impl Fetched {
    /// The offset after the data, if that gets anywhere. A malformed first batch gets nowhere.
    pub(super) fn end_offset(&self) -> Option<i64> {
        self.reader.as_ref()?.end_offset().filter(|end| *end > self.want.offset)
    }

    /// Whether the broker has more to read than it has sent.
    pub(super) fn has_backlog(&self) -> bool {
        let next = self.end_offset().unwrap_or(self.want.offset);
        self.error.is_ok() && self.replica.is_none() && self.log_end.is_some_and(|end| end > next)
    }
}

/// Also gives the bytes that the parts keep alive.
pub(super) fn split(
    topics: Vec<FetchableTopicResponse>,
    session: &Session,
    isolation: IsolationLevel,
) -> (Vec<Fetched>, usize) {
    /// About what a partition takes in a response, beside its records.
    const OVERHEAD: usize = 40;

    let read_committed = isolation == IsolationLevel::ReadCommitted;
    let (mut parts, mut bytes) = (Vec::new(), 0);
    for topic in topics {
        let Some(sibling) = session.topic(&topic.topic, topic.topic_id) else { continue };
        for data in topic.partitions {
            let records = data.records.filter(|records| !records.is_empty());
            bytes += OVERHEAD + records.as_ref().map_or(0, |records| records.len());
            let name = sibling.with_partition(data.partition_index);
            let Some(want) = session.want(&name) else { continue };
            let aborted =
                data.aborted_transactions.filter(|_| read_committed).into_iter().flatten();
            let aborted = aborted.map(|aborted| (aborted.producer_id, aborted.first_offset));
            let log_end =
                if read_committed { data.last_stable_offset } else { data.high_watermark };
            let first = records.as_ref().and_then(|records| Batches::new(records).next()?.ok());
            let batch_bytes = first.map_or(0, |batch| batch.size());
            parts.push(Fetched {
                name,
                want,
                error: data.error_code,
                leader_hint: Leader::from_wire(
                    data.current_leader.leader_id,
                    data.current_leader.leader_epoch,
                ),
                replica: NodeId::from_wire(data.preferred_read_replica),
                log_end: (log_end >= 0).then_some(log_end),
                has_undecided: data.high_watermark > log_end,
                batch_bytes,
                reader: records
                    .map(|records| LogReader::new(records, want.offset).hide_aborted(aborted)),
            });
        }
    }
    (parts, bytes)
}
