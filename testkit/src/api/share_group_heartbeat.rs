use ottla_protocol::{
    ErrorCode,
    messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse},
};

use super::{Call, Handler};

/// Answers like a broker whose `share.version` is 0.
impl Handler for ShareGroupHeartbeatRequest {
    async fn handle(&self, call: &Call<'_>) -> ShareGroupHeartbeatResponse {
        let error_code = call.failure.unwrap_or(ErrorCode::UNSUPPORTED_VERSION);
        ShareGroupHeartbeatResponse { error_code, ..Default::default() }
    }
}
