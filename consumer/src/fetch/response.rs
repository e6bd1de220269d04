//! Splits a fetch response into the partitions that were asked for. No record is decoded here.

use ottla_client::metadata::{Leader, NodeId};
use ottla_protocol::{messages::FetchableTopicResponse, records::LogReader};

use super::session::Session;
use crate::{config::IsolationLevel, state::Fetched};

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
                by_id: session.uses_ids(),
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
