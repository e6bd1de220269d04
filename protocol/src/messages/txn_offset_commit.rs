use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(TxnOffsetCommit: TxnOffsetCommitRequest => TxnOffsetCommitResponse, throttle_time_ms);

structures! {
    /// Stores a group's offsets as part of a transaction. It goes to the group's coordinator.
    ///
    /// Versions 5 and 6 are opt-in. Both add the group to the transaction by themselves (KIP-890),
    /// and version 6 has topic ids in place of names.
    pub struct TxnOffsetCommitRequest {
        /// The producer's `transactional.id`.
        transactional_id: String [0..],
        /// The group.
        group_id: String [0..],
        /// The producer's id.
        producer_id: i64 [0..],
        /// The producer's epoch.
        producer_epoch: i16 [0..],
        /// That of the member that read the records; -1 from outside the group.
        generation_id_or_member_epoch: i32 [3..] = -1,
        /// The member's id; empty from outside the group.
        member_id: String [3..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [3..],
        /// One entry a topic.
        topics: Vec<TxnOffsetCommitRequestTopic> [0..],
    }

    /// The offsets to store for one topic.
    pub struct TxnOffsetCommitRequestTopic {
        /// The topic's name.
        name: String [0..=5],
        /// The topic's id.
        topic_id: TopicId [6..],
        /// One entry a partition.
        partitions: Vec<TxnOffsetCommitRequestPartition> [0..],
    }

    /// One offset to store.
    pub struct TxnOffsetCommitRequestPartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The next offset to read.
        committed_offset: i64 [0..],
        /// The leader epoch of the last record read, or -1.
        committed_leader_epoch: i32 [2..] = -1,
        /// Text to keep with the offset.
        committed_metadata: Option<String> [0..] = Some(String::new()),
    }

    /// Says which offsets are now part of the transaction.
    pub struct TxnOffsetCommitResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a topic.
        topics: Vec<TxnOffsetCommitResponseTopic> [0..],
    }

    /// The outcomes for one topic.
    pub struct TxnOffsetCommitResponseTopic {
        /// The topic's name.
        name: String [0..=5],
        /// The topic's id.
        topic_id: TopicId [6..],
        /// One entry a partition.
        partitions: Vec<TxnOffsetCommitResponsePartition> [0..],
    }

    /// The outcome for one partition.
    pub struct TxnOffsetCommitResponsePartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
    }
}
