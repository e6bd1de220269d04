use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(AddOffsetsToTxn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse, throttle_time_ms);

structures! {
    /// Names a group whose offsets a transaction is about to commit, and begins it if need be.
    pub struct AddOffsetsToTxnRequest {
        /// The producer's `transactional.id`.
        transactional_id: String [0..],
        /// The producer's id.
        producer_id: i64 [0..],
        /// The producer's epoch.
        producer_epoch: i16 [0..],
        /// The group.
        group_id: String [0..],
    }

    /// Says whether the group was added.
    pub struct AddOffsetsToTxnResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
    }
}
