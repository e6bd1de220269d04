use ottla_protocol::{
    ErrorCode,
    messages::{JoinGroupRequest, JoinGroupResponse},
};
use tokio::sync::oneshot;

use super::{Call, Handler};
use crate::coordinator::{Join, millis};

impl Handler for JoinGroupRequest {
    async fn handle(&self, call: &Call<'_>) -> JoinGroupResponse {
        let settings = &call.shared.settings;
        let (reply, replied) = oneshot::channel();
        let parked = call.in_group(&self.group_id, |group| {
            if !settings.session_timeouts.contains(&millis(self.session_timeout_ms)) {
                return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
            }
            let Call { version, client_id, .. } = *call;
            let initial_delay = settings.initial_rebalance_delay;
            let join = Join { request: self, version, client_id, initial_delay };
            group.classic_to_join(&self.member_id)?.join(&join, reply)
        });
        let outcome = match parked {
            // The reply is dropped only when the same member joins again on another connection.
            Ok(()) => replied.await.unwrap_or(Err(ErrorCode::REBALANCE_IN_PROGRESS)),
            Err(code) => Err(code),
        };
        let mut response = outcome.unwrap_or_else(|error_code| {
            let mut member_id = self.member_id.clone();
            if matches!(
                error_code,
                ErrorCode::GROUP_AUTHORIZATION_FAILED
                    | ErrorCode::NOT_COORDINATOR
                    | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
            ) {
                // Kafka raises these errors before it reads the member id, so it does not echo it.
                member_id.clear();
            }
            JoinGroupResponse { error_code, member_id, ..Default::default() }
        });
        if !response.error_code.is_ok() && call.version >= 7 {
            response.protocol_name = None;
        }
        response
    }
}
