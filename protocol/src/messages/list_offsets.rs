use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(ListOffsets: ListOffsetsRequest => ListOffsetsResponse, throttle_time_ms);

structures! {
    /// Asks for the offset at a time, or at either end of a log.
    pub struct ListOffsetsRequest {
        /// A consumer must set -1, which is not the default.
        replica_id: i32 [0..],
        /// 0 for `read_uncommitted`, 1 for `read_committed`.
        isolation_level: i8 [2..],
        /// One entry a topic.
        topics: Vec<ListOffsetsTopic> [0..],
    }

    /// The look-ups in one topic.
    pub struct ListOffsetsTopic {
        /// The topic's name.
        name: String [0..],
        /// One entry a partition.
        partitions: Vec<ListOffsetsPartition> [0..],
    }

    /// One look-up.
    pub struct ListOffsetsPartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The leader's epoch as the client knows it, or -1 to skip that check.
        current_leader_epoch: i32 [4..] = -1,
        /// Milliseconds since 1970; or -1 for the end, -2 for the start, and from version 7, -3 for
        /// the record with the highest timestamp.
        timestamp: i64 [0..],
    }

    /// The offsets found.
    pub struct ListOffsetsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [2..],
        /// One entry a topic.
        topics: Vec<ListOffsetsTopicResponse> [0..],
    }

    /// The offsets found in one topic.
    pub struct ListOffsetsTopicResponse {
        /// The topic's name.
        name: String [0..],
        /// One entry a partition.
        partitions: Vec<ListOffsetsPartitionResponse> [0..],
    }

    /// The offset found in one partition.
    pub struct ListOffsetsPartitionResponse {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The record's timestamp, or -1 for either end.
        timestamp: i64 [1..] = -1,
        /// The offset, or -1 if no record is that late.
        offset: i64 [1..] = -1,
        /// The epoch that the offset belongs to.
        leader_epoch: i32 [4..] = -1,
    }
}
