use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(OffsetDelete: OffsetDeleteRequest => OffsetDeleteResponse, throttle_time_ms);

structures! {
    /// Deletes a group's commits, in topics to which none of its members subscribes.
    pub struct OffsetDeleteRequest {
        /// The group.
        group_id: String [0..],
        /// One entry a topic.
        topics: Vec<OffsetDeleteRequestTopic> [0..],
    }

    /// The commits to delete in one topic.
    pub struct OffsetDeleteRequestTopic {
        /// The topic's name.
        name: String [0..],
        /// One entry a partition.
        partitions: Vec<OffsetDeleteRequestPartition> [0..],
    }

    /// One commit to delete.
    pub struct OffsetDeleteRequestPartition {
        /// The partition's number.
        partition_index: i32 [0..],
    }

    /// Says which commits were deleted.
    pub struct OffsetDeleteResponse {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a topic.
        topics: Vec<OffsetDeleteResponseTopic> [0..],
    }

    /// The outcomes for one topic.
    pub struct OffsetDeleteResponseTopic {
        /// The topic's name.
        name: String [0..],
        /// One entry a partition.
        partitions: Vec<OffsetDeleteResponsePartition> [0..],
    }

    /// The outcome for one partition.
    pub struct OffsetDeleteResponsePartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
    }
}
