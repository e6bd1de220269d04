use crate::{
    ErrorCode,
    declare::{api, structures},
};

api! {
    OffsetForLeaderEpoch:
    OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse, throttle_time_ms
}

structures! {
    /// Asks where a leader epoch ended, to detect truncation.
    pub struct OffsetForLeaderEpochRequest {
        /// A consumer must set -1: the default sees past the high watermark.
        replica_id: i32 [3..] = -2,
        /// One entry a topic.
        topics: Vec<OffsetForLeaderTopic> [0..],
    }

    /// The epochs to look up in one topic.
    pub struct OffsetForLeaderTopic {
        /// The topic's name.
        topic: String [0..],
        /// One entry a partition.
        partitions: Vec<OffsetForLeaderPartition> [0..],
    }

    /// One epoch to look up.
    pub struct OffsetForLeaderPartition {
        /// The partition's number.
        partition: i32 [0..],
        /// The leader's epoch as the client knows it, or -1 to skip that check.
        current_leader_epoch: i32 [2..] = -1,
        /// The epoch whose end is wanted.
        leader_epoch: i32 [0..],
    }

    /// Where the epochs ended.
    pub struct OffsetForLeaderEpochResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [2..],
        /// One entry a topic.
        topics: Vec<OffsetForLeaderTopicResult> [0..],
    }

    /// Where the epochs of one topic ended.
    pub struct OffsetForLeaderTopicResult {
        /// The topic's name.
        topic: String [0..],
        /// One entry a partition.
        partitions: Vec<EpochEndOffset> [0..],
    }

    /// Where one epoch ended.
    pub struct EpochEndOffset {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The partition's number.
        partition: i32 [0..],
        /// The highest epoch in the log up to the one asked for, or -1.
        leader_epoch: i32 [1..] = -1,
        /// The offset after that epoch's last record, or -1.
        end_offset: i64 [0..] = -1,
    }
}
