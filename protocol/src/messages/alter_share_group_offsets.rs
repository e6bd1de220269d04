use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api! {
    AlterShareGroupOffsets:
    AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse, throttle_time_ms
}

structures! {
    /// Sets where a share group that has no members is to resume.
    pub struct AlterShareGroupOffsetsRequest {
        /// The group.
        group_id: String [0..],
        /// One entry a topic.
        topics: Vec<AlterShareGroupOffsetsRequestTopic> [0..],
    }

    /// The start offsets to set in one topic.
    pub struct AlterShareGroupOffsetsRequestTopic {
        /// The topic's name.
        topic_name: String [0..],
        /// One entry a partition.
        partitions: Vec<AlterShareGroupOffsetsRequestPartition> [0..],
    }

    /// One start offset to set.
    pub struct AlterShareGroupOffsetsRequestPartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The first offset to deliver.
        start_offset: i64 [0..],
    }

    /// Says which start offsets were set.
    pub struct AlterShareGroupOffsetsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
        /// One entry a topic.
        responses: Vec<AlterShareGroupOffsetsResponseTopic> [0..],
    }

    /// The outcomes for one topic.
    pub struct AlterShareGroupOffsetsResponseTopic {
        /// The topic's name.
        topic_name: String [0..],
        /// The topic's id.
        topic_id: TopicId [0..],
        /// One entry a partition.
        partitions: Vec<AlterShareGroupOffsetsResponsePartition> [0..],
    }

    /// The outcome for one partition.
    pub struct AlterShareGroupOffsetsResponsePartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
    }
}
