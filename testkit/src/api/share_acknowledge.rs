use ottla_protocol::{
    ErrorCode,
    messages::{
        ShareAcknowledgePartitionResponse, ShareAcknowledgeRequest, ShareAcknowledgeResponse,
        ShareAcknowledgeTopicResponse,
    },
};

use super::{
    Call, Handler, code,
    share_session::{acknowledge, current_leader, session_key},
};
use crate::{share::CLOSE, state::State};

impl Handler for ShareAcknowledgeRequest {
    async fn handle(&self, call: &Call<'_>) -> ShareAcknowledgeResponse {
        let refused = |error_code| ShareAcknowledgeResponse { error_code, ..Default::default() };
        call.shared.update(|state| answer(self, call, state)).unwrap_or_else(refused)
    }
}

fn answer(
    request: &ShareAcknowledgeRequest,
    call: &Call<'_>,
    state: &mut State,
) -> Result<ShareAcknowledgeResponse, ErrorCode> {
    let session =
        session_key(call, state, request.group_id.as_deref(), request.member_id.as_deref())?;
    state.shares.sessions.advance(&session, request.share_session_epoch)?;
    let mut response = ShareAcknowledgeResponse {
        acquisition_lock_timeout_ms: state.shares.settings(&session.group).lock_duration_ms(),
        ..Default::default()
    };
    for topic in &request.topics {
        // A partition without acknowledgements gets no answer.
        let listed = topic.partitions.iter().filter(|it| !it.acknowledgement_batches.is_empty());
        let partitions = listed.map(|partition| {
            let key = (topic.topic_id, partition.partition_index);
            let batches = &partition.acknowledgement_batches;
            let error_code =
                code(&acknowledge(call, state, &session, key, batches, request.is_renew_ack));
            ShareAcknowledgePartitionResponse {
                partition_index: partition.partition_index,
                error_code,
                current_leader: current_leader(
                    state,
                    key,
                    error_code,
                    &mut response.node_endpoints,
                ),
                ..Default::default()
            }
        });
        let partitions = partitions.collect();
        response.responses.push(ShareAcknowledgeTopicResponse {
            topic_id: topic.topic_id,
            partitions,
            ..Default::default()
        });
    }
    response.responses.retain(|topic| !topic.partitions.is_empty());
    if request.share_session_epoch == CLOSE {
        state.shares.close(&session);
    }
    Ok(response)
}
