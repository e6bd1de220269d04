use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(OffsetCommit: OffsetCommitRequest => OffsetCommitResponse, throttle_time_ms);

structures! {
    /// Stores where a group is to resume.
    ///
    /// Version 10 is opt-in: it has topic ids in place of names.
    pub struct OffsetCommitRequest {
        /// The group.
        group_id: String [0..],
        /// -1 from outside the group. A member epoch needs version 9.
        generation_id_or_member_epoch: i32 [1..] = -1,
        /// The member's id; empty from outside the group.
        member_id: String [1..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [7..],
        /// One entry a topic.
        topics: Vec<OffsetCommitRequestTopic> [0..],
    }

    /// The offsets to store for one topic.
    pub struct OffsetCommitRequestTopic {
        /// The topic's name.
        name: String [0..=9],
        /// The topic's id.
        topic_id: TopicId [10..],
        /// One entry a partition.
        partitions: Vec<OffsetCommitRequestPartition> [0..],
    }

    /// One offset to store.
    pub struct OffsetCommitRequestPartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The next offset to read.
        committed_offset: i64 [0..],
        /// The leader epoch of the last record read, or -1.
        committed_leader_epoch: i32 [6..] = -1,
        /// Text to keep with the offset.
        committed_metadata: Option<String> [0..] = Some(String::new()),
    }

    /// Says which offsets were stored. A commit can partly succeed.
    pub struct OffsetCommitResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [3..],
        /// One entry a topic.
        topics: Vec<OffsetCommitResponseTopic> [0..],
    }

    /// The outcomes for one topic.
    pub struct OffsetCommitResponseTopic {
        /// The topic's name.
        name: String [0..=9],
        /// The topic's id.
        topic_id: TopicId [10..],
        /// One entry a partition.
        partitions: Vec<OffsetCommitResponsePartition> [0..],
    }

    /// The outcome for one partition.
    pub struct OffsetCommitResponsePartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
    }
}
