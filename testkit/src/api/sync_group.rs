use ottla_protocol::{
    ErrorCode,
    messages::{SyncGroupRequest, SyncGroupResponse},
};
use tokio::sync::oneshot;

use super::{Call, Handler};

impl Handler for SyncGroupRequest {
    async fn handle(&self, call: &Call<'_>) -> SyncGroupResponse {
        let (reply, replied) = oneshot::channel();
        let is_unnamed = self.protocol_type.is_none() || self.protocol_name.is_none();
        let parked = match call.version >= 5 && is_unnamed {
            true => Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
            false => call.in_group(&self.group_id, |group| group.classic()?.sync(self, reply)),
        };
        let outcome = match parked {
            // The reply is dropped only when the same member syncs again on another connection.
            Ok(()) => replied.await.unwrap_or(Err(ErrorCode::REBALANCE_IN_PROGRESS)),
            Err(code) => Err(code),
        };
        outcome.unwrap_or_else(|error_code| SyncGroupResponse { error_code, ..Default::default() })
    }
}
