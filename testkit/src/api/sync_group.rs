use ottla_protocol::{
    ErrorCode,
    messages::{SyncGroupRequest, SyncGroupResponse},
};
use tokio::sync::oneshot;

use super::{Call, Handler};

impl Handler for SyncGroupRequest {
    async fn handle(&self, call: &Call<'_>) -> SyncGroupResponse {
        let (reply, replied) = oneshot::channel();
        let outcome =
            match call.in_group(&self.group_id, |group| group.classic()?.sync(self, reply)) {
                // The reply is dropped only when the same member syncs again on another connection.
                Ok(()) => replied.await.unwrap_or(Err(ErrorCode::REBALANCE_IN_PROGRESS)),
                Err(code) => Err(code),
            };
        outcome.unwrap_or_else(|error_code| SyncGroupResponse { error_code, ..Default::default() })
    }
}
