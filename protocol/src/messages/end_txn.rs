use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(EndTxn: EndTxnRequest => EndTxnResponse, throttle_time_ms);

structures! {
    /// Commits or aborts a transaction.
    ///
    /// Version 5 is opt-in: the producer must go on with the id and epoch in the response, and
    /// start its sequences again (KIP-890).
    pub struct EndTxnRequest {
        /// The producer's `transactional.id`.
        transactional_id: String [0..],
        /// The producer's id.
        producer_id: i64 [0..],
        /// The producer's epoch.
        producer_epoch: i16 [0..],
        /// True to commit, false to abort.
        committed: bool [0..],
    }

    /// Says whether the transaction's outcome is decided. Its markers may follow later.
    pub struct EndTxnResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The id for the next transaction.
        producer_id: i64 [5..] = -1,
        /// The epoch for the next transaction.
        producer_epoch: i16 [5..] = -1,
    }
}
