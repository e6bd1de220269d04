use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api! {
    DeleteShareGroupOffsets:
    DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse, throttle_time_ms
}

structures! {
    /// Makes a share group that has no members forget topics.
    pub struct DeleteShareGroupOffsetsRequest {
        /// The group.
        group_id: String [0..],
        /// One entry a topic.
        topics: Vec<DeleteShareGroupOffsetsRequestTopic> [0..],
    }

    /// A topic to forget.
    pub struct DeleteShareGroupOffsetsRequestTopic {
        /// The topic's name.
        topic_name: String [0..],
    }

    /// Says which topics were forgotten.
    pub struct DeleteShareGroupOffsetsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
        /// One entry a topic.
        responses: Vec<DeleteShareGroupOffsetsResponseTopic> [0..],
    }

    /// The outcome for one topic.
    pub struct DeleteShareGroupOffsetsResponseTopic {
        /// The topic's name.
        topic_name: String [0..],
        /// The topic's id.
        topic_id: TopicId [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
    }
}
