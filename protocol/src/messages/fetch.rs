use bytes::Bytes;

use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(Fetch: FetchRequest => FetchResponse, throttle_time_ms);

structures! {
    /// Asks for records.
    ///
    /// Versions 4 to 9 are opt-in. They cannot fetch zstd batches, and lack leader epochs before
    /// version 9 and sessions before version 7.
    pub struct FetchRequest {
        /// -1 for a consumer.
        replica_id: i32 [0..=14] = -1,
        /// How long the broker may wait for `min_bytes`.
        max_wait_ms: i32 [0..],
        /// How much is worth answering for.
        min_bytes: i32 [0..],
        /// A limit on all records together, which the first batch may pass.
        max_bytes: i32 [3..] = i32::MAX,
        /// 0 for `read_uncommitted`, 1 for `read_committed`.
        isolation_level: i8 [4..],
        /// The fetch session, or 0.
        session_id: i32 [7..],
        /// 0 opens a session, -1 closes it or uses none; otherwise counts its requests.
        session_epoch: i32 [7..] = -1,
        /// What to fetch. Within a session, only what is new or changed.
        topics: Vec<FetchTopic> [0..],
        /// What to remove from the session.
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        /// The client's rack, so that the leader can name a nearer replica.
        rack_id: String [11..],
    }

    /// The partitions to fetch of one topic.
    pub struct FetchTopic {
        /// The topic's name.
        topic: String [0..=12],
        /// The topic's id.
        topic_id: TopicId [13..],
        /// One entry a partition.
        partitions: Vec<FetchPartition> [0..],
    }

    /// Where to read one partition.
    pub struct FetchPartition {
        /// The partition's number.
        partition: i32 [0..],
        /// The leader's epoch as the client knows it, or -1 to skip that check.
        current_leader_epoch: i32 [9..] = -1,
        /// The first offset wanted.
        fetch_offset: i64 [0..],
        /// For replicas; a consumer leaves it.
        last_fetched_epoch: i32 [12..] = -1,
        /// For replicas; a consumer leaves it.
        log_start_offset: i64 [5..] = -1,
        /// A limit on this partition's records, which the response's first batch may pass.
        partition_max_bytes: i32 [0..],
    }

    /// The partitions of one topic that leave a fetch session.
    pub struct ForgottenTopic {
        /// The topic's name.
        topic: String [7..=12],
        /// The topic's id.
        topic_id: TopicId [13..],
        /// The partitions' numbers.
        partitions: Vec<i32> [7..],
    }

    /// Records, by topic and partition.
    pub struct FetchResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
        /// What is wrong with the session, if anything.
        error_code: ErrorCode [7..],
        /// The fetch session, or 0 if there is none.
        session_id: i32 [7..],
        /// Within a session, only partitions with news. A topic can appear more than once.
        responses: Vec<FetchableTopicResponse> [0..],
    } + tagged {
        /// The addresses of the leaders named in `current_leader`.
        0 => node_endpoints: Vec<NodeEndpoint> [16..],
    }

    /// What was fetched of one topic.
    pub struct FetchableTopicResponse {
        /// The topic's name.
        topic: String [0..=12],
        /// The topic's id.
        topic_id: TopicId [13..],
        /// One entry a partition.
        partitions: Vec<PartitionData> [0..],
    }

    /// What was fetched of one partition.
    pub struct PartitionData {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The offset after the last replicated record.
        high_watermark: i64 [0..],
        /// Where the oldest open transaction starts, or else the high watermark.
        last_stable_offset: i64 [4..] = -1,
        /// The oldest offset kept.
        log_start_offset: i64 [5..] = -1,
        /// Under `read_committed`, the transactions in `records` to skip.
        aborted_transactions: Option<Vec<AbortedTransaction>> [4..] = Some(Vec::new()),
        /// The broker to fetch from instead, or -1.
        preferred_read_replica: i32 [11..] = -1,
        /// Record batches, of which the last may be cut off. Shares the frame's buffer.
        records: Option<Bytes> [0..],
    } + tagged {
        /// Who leads now, when the error says that the client is behind (KIP-951).
        1 => current_leader: LeaderIdAndEpoch [12..],
    }

    /// A transaction whose records must not be delivered.
    pub struct AbortedTransaction {
        /// Who wrote it.
        producer_id: i64 [4..],
        /// Where it starts.
        first_offset: i64 [4..],
    }

    /// A partition's leader.
    pub struct LeaderIdAndEpoch {
        /// The broker, or -1 if unknown.
        leader_id: i32 [0..] = -1,
        /// Its epoch, or -1 if unknown.
        leader_epoch: i32 [0..] = -1,
    }

    /// The address of a new leader.
    pub struct NodeEndpoint {
        /// The broker's id.
        node_id: i32 [0..],
        /// Its host name or address.
        host: String [0..],
        /// Its port.
        port: i32 [0..],
        /// Its rack.
        rack: Option<String> [0..],
    }
}
