use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api! {
    DescribeShareGroupOffsets:
    DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse, throttle_time_ms
}

structures! {
    /// Asks a coordinator how far share groups have got.
    pub struct DescribeShareGroupOffsetsRequest {
        /// One entry a group.
        groups: Vec<DescribeShareGroupOffsetsRequestGroup> [0..],
    }

    /// The offsets wanted of one share group.
    pub struct DescribeShareGroupOffsetsRequestGroup {
        /// The group.
        group_id: String [0..],
        /// `None` means all that the group has state for.
        topics: Option<Vec<DescribeShareGroupOffsetsRequestTopic>> [0..] = Some(Vec::new()),
    }

    /// The offsets wanted of one topic.
    pub struct DescribeShareGroupOffsetsRequestTopic {
        /// The topic's name.
        topic_name: String [0..],
        /// The partitions' numbers.
        partitions: Vec<i32> [0..],
    }

    /// How far share groups have got.
    pub struct DescribeShareGroupOffsetsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a group.
        groups: Vec<DescribeShareGroupOffsetsResponseGroup> [0..],
    }

    /// The offsets of one share group.
    pub struct DescribeShareGroupOffsetsResponseGroup {
        /// The group.
        group_id: String [0..],
        /// One entry a topic.
        topics: Vec<DescribeShareGroupOffsetsResponseTopic> [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
    }

    /// A share group's offsets in one topic.
    pub struct DescribeShareGroupOffsetsResponseTopic {
        /// The topic's name.
        topic_name: String [0..],
        /// The topic's id.
        topic_id: TopicId [0..],
        /// One entry a partition.
        partitions: Vec<DescribeShareGroupOffsetsResponsePartition> [0..],
    }

    /// A share group's offset in one partition.
    pub struct DescribeShareGroupOffsetsResponsePartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// Every record below it is finished. -1 if the group has not started here.
        start_offset: i64 [0..],
        /// The epoch of the partition's leader.
        leader_epoch: i32 [0..],
        /// How many offsets from there on are unfinished, or -1.
        lag: i64 [1..] = -1,
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
    }
}
