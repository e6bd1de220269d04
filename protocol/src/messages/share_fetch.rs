use bytes::Bytes;

use super::{AcknowledgementBatch, NodeEndpoint, ShareLeaderIdAndEpoch, TopicPartitions};
use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(ShareFetch: ShareFetchRequest => ShareFetchResponse, throttle_time_ms);

structures! {
    /// Acquires records for a member of a share group, and can acknowledge earlier ones.
    ///
    /// A member has one share session with each leader. This request and
    /// [`ShareAcknowledgeRequest`](super::ShareAcknowledgeRequest) advance the same epoch, so keep
    /// only one of them in flight.
    pub struct ShareFetchRequest {
        /// The group.
        group_id: Option<String> [0..],
        /// The member, as in its heartbeats.
        member_id: Option<String> [0..] = Some(String::new()),
        /// 0 opens the session and allows no acknowledgements, -1 closes it and releases its
        /// records; otherwise counts its requests.
        share_session_epoch: i32 [0..],
        /// How long the broker may wait for `min_bytes`.
        max_wait_ms: i32 [0..],
        /// How much is worth answering for.
        min_bytes: i32 [0..],
        /// A limit on all records together, which the first batch may pass.
        max_bytes: i32 [0..] = i32::MAX,
        /// How many records to acquire. See `share_acquire_mode`.
        max_records: i32 [1..],
        /// How many records the broker should keep under one lock.
        batch_size: i32 [1..],
        /// 0 rounds `max_records` up to whole record batches, 1 keeps to it (KIP-1206).
        share_acquire_mode: i8 [2..],
        /// Whether any acknowledgement is a renewal (KIP-1222). Such a request fetches nothing, and
        /// its wait, bytes and records must be zero.
        is_renew_ack: bool [2..],
        /// What to add to the session, and what to acknowledge. A partition that is listed only for
        /// its acknowledgements is added too.
        topics: Vec<ShareFetchTopic> [0..],
        /// What to remove from the session.
        forgotten_topics_data: Vec<TopicPartitions> [0..],
    }

    /// The listed partitions of one topic.
    pub struct ShareFetchTopic {
        /// The topic's id.
        topic_id: TopicId [0..],
        /// One entry a partition.
        partitions: Vec<ShareFetchPartition> [0..],
    }

    /// A partition to fetch.
    pub struct ShareFetchPartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// By rising offset, without overlap. They succeed or fail together.
        acknowledgement_batches: Vec<AcknowledgementBatch> [0..],
    }

    /// The acquired records, and the outcome of the acknowledgements.
    pub struct ShareFetchResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// What is wrong with the session or the whole request, if anything.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
        /// How long the acquired records stay locked.
        acquisition_lock_timeout_ms: i32 [1..],
        /// A partition without news may be left out.
        responses: Vec<ShareFetchTopicResponse> [0..],
        /// The addresses of the leaders named in `current_leader`.
        node_endpoints: Vec<NodeEndpoint> [0..],
    }

    /// What was acquired of one topic.
    pub struct ShareFetchTopicResponse {
        /// The topic's id.
        topic_id: TopicId [0..],
        /// One entry a partition.
        partitions: Vec<ShareFetchPartitionResponse> [0..],
    }

    /// What was acquired of one partition.
    pub struct ShareFetchPartitionResponse {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome of the fetch.
        error_code: ErrorCode [0..],
        /// The broker's words for the fetch's error.
        error_message: Option<String> [0..],
        /// The outcome of the acknowledgements.
        acknowledge_error_code: ErrorCode [0..],
        /// The broker's words for the acknowledgements' error.
        acknowledge_error_message: Option<String> [0..],
        /// Who leads now, when an error says that the client is behind.
        current_leader: ShareLeaderIdAndEpoch [0..],
        /// Whole record batches, of which only the offsets in `acquired_records` belong to this
        /// member. Shares the frame's buffer.
        records: Option<Bytes> [0.., null 0] = Some(Bytes::new()),
        /// The offsets that are now locked for this member.
        acquired_records: Vec<AcquiredRecords> [0..],
    }

    /// A range of locked offsets. It can include transaction markers and offsets that compaction
    /// has emptied, which the member acknowledges as gaps.
    pub struct AcquiredRecords {
        /// The first offset.
        first_offset: i64 [0..],
        /// The last offset, inclusive.
        last_offset: i64 [0..],
        /// How often these records have been delivered, counting this time.
        delivery_count: i16 [0..],
    }
}
