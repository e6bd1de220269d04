use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse);

structures! {
    /// Chooses a SASL mechanism.
    pub struct SaslHandshakeRequest {
        /// Its name, such as `SCRAM-SHA-256`.
        mechanism: String [0..],
    }

    /// Says whether the broker has that mechanism.
    pub struct SaslHandshakeResponse {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// Those that it has.
        mechanisms: Vec<String> [0..],
    }
}
