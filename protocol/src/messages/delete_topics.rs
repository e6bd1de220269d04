use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(DeleteTopics: DeleteTopicsRequest => DeleteTopicsResponse, throttle_time_ms);

structures! {
    /// Asks the controller to delete topics.
    pub struct DeleteTopicsRequest {
        /// The topics.
        topic_names: Vec<String> [0..=5],
        /// How long the controller may take.
        timeout_ms: i32 [0..],
    }

    /// Says which topics were deleted.
    pub struct DeleteTopicsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a topic.
        responses: Vec<DeletableTopicResult> [0..],
    }

    /// The outcome of deleting one topic.
    pub struct DeletableTopicResult {
        /// The topic's name.
        name: Option<String> [0.., null 6..] = Some(String::new()),
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [5..],
    }
}
