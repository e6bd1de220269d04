use super::NodeEndpoint;
use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(ShareAcknowledge: ShareAcknowledgeRequest => ShareAcknowledgeResponse, throttle_time_ms);

structures! {
    /// Says what became of acquired records, within the share session that a
    /// [`ShareFetchRequest`](super::ShareFetchRequest) opened.
    pub struct ShareAcknowledgeRequest {
        /// The group.
        group_id: Option<String> [0..],
        /// The member, as in its heartbeats.
        member_id: Option<String> [0..] = Some(String::new()),
        /// The session's next epoch, or -1 to close it and release its other records.
        share_session_epoch: i32 [0..],
        /// Whether any acknowledgement is a renewal (KIP-1222).
        is_renew_ack: bool [2..],
        /// What to acknowledge.
        topics: Vec<ShareAcknowledgeTopic> [0..],
    }

    /// The acknowledgements for one topic.
    pub struct ShareAcknowledgeTopic {
        /// The topic's id.
        topic_id: TopicId [0..],
        /// One entry a partition.
        partitions: Vec<ShareAcknowledgePartition> [0..],
    }

    /// The acknowledgements for one partition.
    pub struct ShareAcknowledgePartition {
        /// The partition's number.
        partition_index: i32 [0..],
        /// By rising offset, without overlap. They succeed or fail together.
        acknowledgement_batches: Vec<AcknowledgementBatch> [0..],
    }

    /// What became of a range of offsets.
    pub struct AcknowledgementBatch {
        /// The first offset.
        first_offset: i64 [0..],
        /// The last offset, inclusive.
        last_offset: i64 [0..],
        /// One type for the whole range, or one for each offset: [`GAP`](Self::GAP),
        /// [`ACCEPT`](Self::ACCEPT), [`RELEASE`](Self::RELEASE), [`REJECT`](Self::REJECT) or
        /// [`RENEW`](Self::RENEW).
        acknowledge_types: Vec<i8> [0..],
    }

    /// The outcome of the acknowledgements.
    pub struct ShareAcknowledgeResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// What is wrong with the session or the whole request, if anything.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
        /// How long the renewed records stay locked.
        acquisition_lock_timeout_ms: i32 [2..],
        /// One entry a topic.
        responses: Vec<ShareAcknowledgeTopicResponse> [0..],
        /// The addresses of the leaders named in `current_leader`.
        node_endpoints: Vec<NodeEndpoint> [0..],
    }

    /// The outcomes for one topic.
    pub struct ShareAcknowledgeTopicResponse {
        /// The topic's id.
        topic_id: TopicId [0..],
        /// One entry a partition.
        partitions: Vec<ShareAcknowledgePartitionResponse> [0..],
    }

    /// The outcome for one partition.
    pub struct ShareAcknowledgePartitionResponse {
        /// The partition's number.
        partition_index: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
        /// Who leads now, when the error says that the client is behind.
        current_leader: ShareLeaderIdAndEpoch [0..],
    }

    /// A partition's leader, in the responses of share groups.
    ///
    /// **Unset, it names broker 0 at epoch 0.** It means something only beside
    /// `NOT_LEADER_OR_FOLLOWER` or `FENCED_LEADER_EPOCH`.
    pub struct ShareLeaderIdAndEpoch {
        /// The broker, or -1 if unknown.
        leader_id: i32 [0..],
        /// Its epoch, or -1 if unknown.
        leader_epoch: i32 [0..],
    }
}

impl AcknowledgementBatch {
    /// The offset holds no record for the application.
    pub const GAP: i8 = 0;
    /// The record was processed.
    pub const ACCEPT: i8 = 1;
    /// The record should be delivered again, if it has deliveries left.
    pub const RELEASE: i8 = 2;
    /// The record cannot be processed, and is not to be delivered again.
    pub const REJECT: i8 = 3;
    /// The record is still being processed, and its lock starts over. Needs version 2 and
    /// `is_renew_ack`.
    pub const RENEW: i8 = 4;
}
