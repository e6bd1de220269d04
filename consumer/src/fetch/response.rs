//! Splits a fetch response into the partitions that were asked for. No record is decoded here.

use ottla_client::metadata::{Leader, NodeId};
use ottla_protocol::{
    ErrorCode, TopicPartition, messages::FetchableTopicResponse, records::LogReader,
};

use super::{plan::Want, session::Session};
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
    /// `None` if no bytes came.
    pub(super) reader: Option<LogReader>,
}

impl Fetched {
    /// The offset after the data, if that gets anywhere. A malformed first batch gets nowhere.
    pub(super) fn end_offset(&self) -> Option<i64> {
        self.reader.as_ref()?.end_offset().filter(|end| *end > self.want.offset)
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
                reader: records
                    .map(|records| LogReader::new(records, want.offset).hide_aborted(aborted)),
            });
        }
    }
    (parts, bytes)
}
