//! What ShareFetch and ShareAcknowledge have in common.

use ottla_protocol::{
    ErrorCode, TopicId,
    messages::{AcknowledgementBatch, NodeEndpoint, ShareLeaderIdAndEpoch},
};

use super::{Call, leader_hint};
use crate::{
    share::{PartitionKey, SessionKey},
    state::State,
    topics::Replicated,
};

pub(super) fn is_member_id(id: &str) -> bool {
    (1..=36).contains(&id.len())
}

/// The session that a request names, if the client may use it. A hook's error is given here if it is
/// one that Kafka gives for a whole request, and otherwise for each partition.
pub(super) fn session_key(
    call: &Call<'_>,
    state: &mut State,
    group: Option<&str>,
    member: Option<&str>,
) -> Result<SessionKey, ErrorCode> {
    if let Some(
        code @ (ErrorCode::SHARE_SESSION_NOT_FOUND
        | ErrorCode::INVALID_SHARE_SESSION_EPOCH
        | ErrorCode::SHARE_SESSION_LIMIT_REACHED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED
        | ErrorCode::UNSUPPORTED_VERSION
        | ErrorCode::INVALID_REQUEST),
    ) = call.failure
    {
        return Err(code);
    }
    let group = group.ok_or(ErrorCode::INVALID_REQUEST)?;
    if state.groups.entry(group, &state.nodes).denied {
        return Err(ErrorCode::GROUP_AUTHORIZATION_FAILED);
    }
    let member = member.filter(|id| is_member_id(id)).ok_or(ErrorCode::INVALID_REQUEST)?;
    Ok(SessionKey { broker: call.broker, group: group.to_owned(), member: member.to_owned() })
}

pub(super) fn find(state: &State, (topic, index): PartitionKey) -> Result<&Replicated, ErrorCode> {
    state.visible(state.topics.name(topic).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?, index)
}

/// Checks and applies the acknowledgements for one partition.
pub(super) fn acknowledge(
    call: &Call<'_>,
    state: &mut State,
    session: &SessionKey,
    key: PartitionKey,
    batches: &[AcknowledgementBatch],
    is_renew_ack: bool,
) -> Result<(), ErrorCode> {
    call.check()?;
    let leader = find(state, key)?.leader;
    if !are_well_formed(batches, is_renew_ack) {
        Err(ErrorCode::INVALID_REQUEST)
    } else if leader != Some(call.broker) {
        // A former leader has dropped the share partition, and answers as if it had never had one.
        Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    } else {
        state.shares.acknowledge(session, key, batches)
    }
}

fn are_well_formed(batches: &[AcknowledgementBatch], is_renew_ack: bool) -> bool {
    let highest =
        if is_renew_ack { AcknowledgementBatch::RENEW } else { AcknowledgementBatch::REJECT };
    let is_whole = |batch: &AcknowledgementBatch| {
        let types = &batch.acknowledge_types;
        let span = batch.last_offset.abs_diff(batch.first_offset);
        batch.first_offset <= batch.last_offset
            && (types.len() == 1 || types.len() as u64 == span.saturating_add(1))
            && types.iter().all(|kind| (AcknowledgementBatch::GAP..=highest).contains(kind))
    };
    batches.iter().all(is_whole)
        && batches.windows(2).all(|pair| pair[0].last_offset <= pair[1].first_offset)
}

/// The hint that goes with an error, whose leader is added to `endpoints`. Without one the field
/// keeps its default, which reads as broker 0.
pub(super) fn current_leader(
    state: &State,
    key: PartitionKey,
    error: ErrorCode,
    endpoints: &mut Vec<NodeEndpoint>,
) -> ShareLeaderIdAndEpoch {
    if !matches!(error, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH) {
        return ShareLeaderIdAndEpoch::default();
    }
    let hint = leader_hint::of(find(state, key).ok(), error);
    if endpoints.iter().all(|known| known.node_id != hint.leader_id) {
        endpoints.extend(leader_hint::endpoints(state, [&hint].into_iter()));
    }
    let (leader_id, leader_epoch) = (hint.leader_id, hint.leader_epoch);
    ShareLeaderIdAndEpoch { leader_id, leader_epoch, ..Default::default() }
}

/// Gathers the results of partitions under their topics, in the order in which those first appear.
pub(super) fn by_topic<T>(results: Vec<(PartitionKey, T)>) -> Vec<(TopicId, Vec<T>)> {
    let mut topics = Vec::<(TopicId, Vec<T>)>::new();
    for ((topic, _), result) in results {
        match topics.iter_mut().find(|(id, _)| *id == topic) {
            Some((_, results)) => results.push(result),
            None => topics.push((topic, vec![result])),
        }
    }
    topics
}
