use ottla_protocol::{
    ErrorCode,
    messages::{ShareFetchRequest, ShareFetchResponse},
};

use super::{Call, Handler};

/// Answers like a broker whose `share.version` is 0.
impl Handler for ShareFetchRequest {
    async fn handle(&self, call: &Call<'_>) -> ShareFetchResponse {
        let error_code = call.failure.unwrap_or(ErrorCode::UNSUPPORTED_VERSION);
        ShareFetchResponse { error_code, ..Default::default() }
    }
}
