use bytes::Bytes;

use super::{LeaderIdAndEpoch, NodeEndpoint};
use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(Produce: ProduceRequest => ProduceResponse, throttle_time_ms);

structures! {
    /// Appends records. [`encode_request_chunks`](crate::frame::encode_request_chunks) encodes it
    /// without copying them.
    ///
    /// Versions 12 and 13 are opt-in. Both add a partition to a transaction by writing to it
    /// (KIP-890), and version 13 has topic ids in place of names. Batches in zstd need version 7.
    pub struct ProduceRequest {
        /// The producer's `transactional.id`, if the batches are transactional.
        transactional_id: Option<String> [3..],
        /// -1 waits for all replicas in sync, and 1 for the leader. With 0 there is no response.
        acks: i16 [0..],
        /// How long the broker may wait for replicas.
        timeout_ms: i32 [0..],
        /// One entry a topic.
        topic_data: Vec<TopicProduceData> [0..],
    }

    /// What to append to one topic.
    pub struct TopicProduceData {
        /// The topic's name.
        name: String [0..=12],
        /// The topic's id.
        topic_id: TopicId [13..],
        /// One entry a partition.
        partition_data: Vec<PartitionProduceData> [0..],
    }

    /// What to append to one partition.
    pub struct PartitionProduceData {
        /// The partition's number.
        index: i32 [0..],
        /// Exactly one record batch.
        records: Option<Bytes> [0..],
    }

    /// Says where each batch was appended, or why it was not.
    pub struct ProduceResponse {
        /// One entry a topic.
        responses: Vec<TopicProduceResponse> [0..],
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
    } + tagged {
        /// The addresses of the leaders named in `current_leader`.
        0 => node_endpoints: Vec<NodeEndpoint> [10..],
    }

    /// The outcomes for one topic.
    pub struct TopicProduceResponse {
        /// The topic's name.
        name: String [0..=12],
        /// The topic's id.
        topic_id: TopicId [13..],
        /// One entry a partition.
        partition_responses: Vec<PartitionProduceResponse> [0..],
    }

    /// The outcome for one partition.
    pub struct PartitionProduceResponse {
        /// The partition's number.
        index: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The offset of the batch's first record.
        base_offset: i64 [0..],
        /// The time that the broker gave the records, or -1 if they keep their own.
        log_append_time_ms: i64 [2..] = -1,
        /// The oldest offset kept.
        log_start_offset: i64 [5..] = -1,
        /// The records for which the whole batch was refused.
        record_errors: Vec<BatchIndexAndErrorMessage> [8..],
        /// The broker's words for the error.
        error_message: Option<String> [8..],
    } + tagged {
        /// Who leads now, when the error says that the client is behind (KIP-951).
        0 => current_leader: LeaderIdAndEpoch [10..],
    }

    /// A record for which its batch was refused.
    pub struct BatchIndexAndErrorMessage {
        /// The record's place in the batch, from 0.
        batch_index: i32 [8..],
        /// What is wrong with it.
        batch_index_error_message: Option<String> [8..],
    }
}
