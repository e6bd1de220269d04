use ottla_protocol::{
    ErrorCode,
    messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse},
};

use super::{Call, Handler, share_session::is_member_id};
use crate::state::State;

impl Handler for ShareGroupHeartbeatRequest {
    async fn handle(&self, call: &Call<'_>) -> ShareGroupHeartbeatResponse {
        let refused = |error_code| ShareGroupHeartbeatResponse { error_code, ..Default::default() };
        call.shared.update(|state| heartbeat(self, call, state)).unwrap_or_else(refused)
    }
}

fn heartbeat(
    request: &ShareGroupHeartbeatRequest,
    call: &Call<'_>,
    State { groups, nodes, topics, denied_topics, shares, .. }: &mut State,
) -> Result<ShareGroupHeartbeatResponse, ErrorCode> {
    call.check()?;
    let names = request.subscribed_topic_names.as_deref().unwrap_or_default();
    let joining = request.member_epoch == 0;
    if !is_member_id(&request.member_id)
        || request.group_id.trim().is_empty()
        || request.rack_id.as_deref().is_some_and(|rack| rack.trim().is_empty())
        || request.member_epoch < -1
        || joining && names.is_empty()
    {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let group = groups.at(call.broker, &request.group_id, nodes)?;
    if names.iter().any(|name| denied_topics.contains(name)) {
        return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    }
    let settings = shares.settings(&request.group_id);
    group.share(joining)?.heartbeat(request, call.client_id, &settings, topics)
}
