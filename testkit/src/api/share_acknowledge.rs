use ottla_protocol::{
    ErrorCode,
    messages::{ShareAcknowledgeRequest, ShareAcknowledgeResponse},
};

use super::{Call, Handler};

/// Answers like a broker whose `share.version` is 0.
impl Handler for ShareAcknowledgeRequest {
    async fn handle(&self, call: &Call<'_>) -> ShareAcknowledgeResponse {
        let error_code = call.failure.unwrap_or(ErrorCode::UNSUPPORTED_VERSION);
        ShareAcknowledgeResponse { error_code, ..Default::default() }
    }
}
