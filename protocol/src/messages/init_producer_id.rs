use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(InitProducerId: InitProducerIdRequest => InitProducerIdResponse, throttle_time_ms);

structures! {
    /// Asks for a producer id. With a transactional id it goes to that id's coordinator, which
    /// aborts any open transaction and fences the previous producer.
    pub struct InitProducerIdRequest {
        /// `None` for a producer without transactions. Brokers refuse the empty default.
        transactional_id: Option<String> [0..] = Some(String::new()),
        /// How long a transaction may stay open before the coordinator aborts it.
        transaction_timeout_ms: i32 [0..],
        /// The id that the producer has now, if it only wants a new epoch; otherwise -1.
        producer_id: i64 [3..] = -1,
        /// The epoch that the producer has now, or -1.
        producer_epoch: i16 [3..] = -1,
    }

    /// The id and epoch to write with.
    pub struct InitProducerIdResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The producer's id.
        producer_id: i64 [0..] = -1,
        /// The producer's epoch.
        producer_epoch: i16 [0..],
    }
}
