use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(AddPartitionsToTxn: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse, throttle_time_ms);

structures! {
    /// Names partitions that a transaction is about to write to, and begins it if need be.
    ///
    /// Later versions are for brokers only, so the fields here lack Kafka's `V3AndBelow` in their
    /// names.
    pub struct AddPartitionsToTxnRequest {
        /// The producer's `transactional.id`.
        transactional_id: String [0..],
        /// The producer's id.
        producer_id: i64 [0..],
        /// The producer's epoch.
        producer_epoch: i16 [0..],
        /// One entry a topic.
        topics: Vec<AddPartitionsToTxnTopic> [0..],
    }

    /// The partitions to add of one topic.
    pub struct AddPartitionsToTxnTopic {
        /// The topic's name.
        name: String [0..],
        /// The partitions' numbers.
        partitions: Vec<i32> [0..],
    }

    /// Says whether the partitions were added. If one is refused, none is added.
    pub struct AddPartitionsToTxnResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a topic.
        results_by_topic: Vec<AddPartitionsToTxnTopicResult> [0..],
    }

    /// The outcomes for one topic.
    pub struct AddPartitionsToTxnTopicResult {
        /// The topic's name.
        name: String [0..],
        /// One entry a partition.
        results_by_partition: Vec<AddPartitionsToTxnPartitionResult> [0..],
    }

    /// The outcome for one partition.
    pub struct AddPartitionsToTxnPartitionResult {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome.
        partition_error_code: ErrorCode [0..],
    }
}
