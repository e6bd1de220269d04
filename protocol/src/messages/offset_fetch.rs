use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, throttle_time_ms);

structures! {
    /// Asks for committed offsets: of one group up to version 7, then of a list of groups.
    ///
    /// Version 10 is opt-in: it has topic ids in place of names.
    pub struct OffsetFetchRequest {
        /// The group.
        group_id: String [0..=7],
        /// `None` means all that have a commit.
        topics: Option<Vec<OffsetFetchRequestTopic>> [0..=7] = Some(Vec::new()),
        /// One entry a group.
        groups: Vec<OffsetFetchRequestGroup> [8..],
        /// Refuses an offset that an open transaction is about to replace.
        require_stable: bool [7..],
    }

    /// The offsets wanted of one group.
    pub struct OffsetFetchRequestGroup {
        /// The group.
        group_id: String [8..],
        /// A KIP-848 member's id; otherwise `None`.
        member_id: Option<String> [9..],
        /// A KIP-848 member's epoch; otherwise -1.
        member_epoch: i32 [9..] = -1,
        /// `None` means all that have a commit.
        topics: Option<Vec<OffsetFetchRequestTopic>> [8..] = Some(Vec::new()),
    }

    /// The offsets wanted of one topic.
    pub struct OffsetFetchRequestTopic {
        /// The topic's name.
        name: String [0..=9],
        /// The topic's id.
        topic_id: TopicId [10..],
        /// The partitions' numbers.
        partition_indexes: Vec<i32> [0..],
    }

    /// Committed offsets: in the top-level fields up to version 7, then by group.
    pub struct OffsetFetchResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [3..],
        /// One entry a topic.
        topics: Vec<OffsetFetchResponseTopic> [0..=7],
        /// The outcome.
        error_code: ErrorCode [2..=7],
        /// One entry a group.
        groups: Vec<OffsetFetchResponseGroup> [8..],
    }

    /// The committed offsets of one group.
    pub struct OffsetFetchResponseGroup {
        /// The group.
        group_id: String [8..],
        /// One entry a topic.
        topics: Vec<OffsetFetchResponseTopic> [8..],
        /// The outcome.
        error_code: ErrorCode [8..],
    }

    /// The committed offsets of one topic.
    pub struct OffsetFetchResponseTopic {
        /// The topic's name.
        name: String [0..=9],
        /// The topic's id.
        topic_id: TopicId [10..],
        /// One entry a partition.
        partitions: Vec<OffsetFetchResponsePartition> [0..],
    }

    /// One committed offset.
    pub struct OffsetFetchResponsePartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The next offset to read; -1 without an error means that there is no commit.
        committed_offset: i64 [0..],
        /// The leader epoch committed with it, or -1.
        committed_leader_epoch: i32 [5..] = -1,
        /// The text committed with it.
        metadata: Option<String> [0..] = Some(String::new()),
        /// The outcome.
        error_code: ErrorCode [0..],
    }
}
