//! The brokers have plain listeners, on which SASL is out of place.

use ottla_protocol::{
    ErrorCode,
    messages::{
        SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
        SaslHandshakeResponse,
    },
};

use super::{Call, Handler};

impl Handler for SaslHandshakeRequest {
    async fn handle(&self, call: &Call<'_>) -> SaslHandshakeResponse {
        let error_code = call.failure.unwrap_or(ErrorCode::ILLEGAL_SASL_STATE);
        SaslHandshakeResponse { error_code, ..Default::default() }
    }
}

impl Handler for SaslAuthenticateRequest {
    async fn handle(&self, call: &Call<'_>) -> SaslAuthenticateResponse {
        let error_code = call.failure.unwrap_or(ErrorCode::ILLEGAL_SASL_STATE);
        SaslAuthenticateResponse { error_code, ..Default::default() }
    }
}
