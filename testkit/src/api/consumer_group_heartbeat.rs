use ottla_protocol::{
    ErrorCode,
    messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse},
};
use regex_lite::Regex;

use super::{Call, Handler};
use crate::{
    coordinator::{Catalog, Heartbeat, LEAVE_FOR_A_WHILE, ServerAssignor},
    state::State,
};

/// An error code and the broker's words for it.
struct Refusal(ErrorCode, Option<String>);

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self(code, None)
    }
}

impl Handler for ConsumerGroupHeartbeatRequest {
    async fn handle(&self, call: &Call<'_>) -> ConsumerGroupHeartbeatResponse {
        call.shared.update(|state| heartbeat(self, call, state)).unwrap_or_else(
            |Refusal(error_code, error_message)| ConsumerGroupHeartbeatResponse {
                error_code,
                error_message,
                ..Default::default()
            },
        )
    }
}

fn heartbeat(
    request: &ConsumerGroupHeartbeatRequest,
    call: &Call<'_>,
    State { groups, nodes, topics, denied_topics, metadata_version, .. }: &mut State,
) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
    call.check()?;
    if let Some(problem) = invalid(request) {
        return Err(Refusal(ErrorCode::INVALID_REQUEST, Some(problem.to_owned())));
    }
    let group = groups.at(call.broker, &request.group_id, nodes)?;
    if request.subscribed_topic_names.iter().flatten().any(|name| denied_topics.contains(name)) {
        return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED.into());
    }
    let heartbeat = Heartbeat {
        request,
        assignor: request.server_assignor.as_deref().map(assignor).transpose()?,
        regex: request.subscribed_topic_regex.as_deref().map(whole_name).transpose()?,
        client_id: call.client_id,
        settings: &call.shared.settings,
        catalog: Catalog { topics, denied: denied_topics, version: *metadata_version },
    };
    Ok(group.consumer(request.member_epoch == 0)?.heartbeat(&heartbeat)?)
}

fn invalid(request: &ConsumerGroupHeartbeatRequest) -> Option<&'static str> {
    let is_blank = |text: &str| text.trim().is_empty();
    let joining = request.member_epoch == 0;
    Some(if is_blank(&request.member_id) {
        "the member id is empty"
    } else if is_blank(&request.group_id) {
        "the group id is empty"
    } else if request.instance_id.as_deref().is_some_and(is_blank) {
        "the instance id is empty"
    } else if request.rack_id.as_deref().is_some_and(is_blank) {
        "the rack is empty"
    } else if joining && request.rebalance_timeout_ms == -1 {
        "a join needs a rebalance timeout"
    } else if joining && !request.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
        "a join needs an empty list of owned partitions"
    } else if joining
        && request.subscribed_topic_names.is_none()
        && request.subscribed_topic_regex.is_none()
    {
        "a join needs topic names or a regular expression"
    } else if request.member_epoch == LEAVE_FOR_A_WHILE && request.instance_id.is_none() {
        "epoch -2 needs an instance id"
    } else if request.member_epoch < LEAVE_FOR_A_WHILE {
        "the member epoch is below -2"
    } else {
        return None;
    })
}

fn assignor(name: &str) -> Result<ServerAssignor, Refusal> {
    ServerAssignor::named(name).ok_or_else(|| {
        let message = format!("there is no assignor {name}, only uniform and range");
        Refusal(ErrorCode::UNSUPPORTED_ASSIGNOR, Some(message))
    })
}

fn whole_name(expression: &str) -> Result<Option<Regex>, Refusal> {
    if expression.is_empty() {
        return Ok(None);
    }
    // Checked alone first, because `a)(b` would be mended by the brackets.
    Regex::new(expression)
        .and_then(|_| Regex::new(&format!("^(?:{expression})$")))
        .map(Some)
        .map_err(|error| Refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, Some(error.to_string())))
}
