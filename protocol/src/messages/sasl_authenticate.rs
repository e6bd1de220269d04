use std::fmt;

use bytes::Bytes;

use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse);

structures! {
    /// The client's next step of a SASL exchange.
    pub struct SaslAuthenticateRequest {
        /// What the mechanism sends. `Debug` does not show it.
        auth_bytes: Bytes as Redacted [0..],
    }

    /// The broker's next step of a SASL exchange.
    pub struct SaslAuthenticateResponse {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..] = Some(String::new()),
        /// What the mechanism answers. `Debug` does not show it.
        auth_bytes: Bytes as Redacted [0..],
        /// How soon to authenticate again, or 0 for never.
        session_lifetime_ms: i64 [1..],
    }
}

pub(super) struct Redacted<T>(pub(super) T);

impl<T> fmt::Debug for Redacted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<redacted>")
    }
}
