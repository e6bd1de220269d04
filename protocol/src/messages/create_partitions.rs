use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(CreatePartitions: CreatePartitionsRequest => CreatePartitionsResponse, throttle_time_ms);

structures! {
    /// Asks the controller to add partitions to topics.
    pub struct CreatePartitionsRequest {
        /// One entry a topic.
        topics: Vec<CreatePartitionsTopic> [0..],
        /// How long the controller may take.
        timeout_ms: i32 [0..],
        /// Checks the request, and adds nothing.
        validate_only: bool [0..],
    }

    /// A topic to grow.
    pub struct CreatePartitionsTopic {
        /// The topic's name.
        name: String [0..],
        /// How many partitions it is to have in all.
        count: i32 [0..],
        /// Where each new partition is to live; `None` to let the controller choose.
        assignments: Option<Vec<CreatePartitionsAssignment>> [0..] = Some(Vec::new()),
    }

    /// Where an added partition is to live.
    pub struct CreatePartitionsAssignment {
        /// Its replicas, with the preferred leader first.
        broker_ids: Vec<i32> [0..],
    }

    /// Says which topics have grown.
    pub struct CreatePartitionsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a topic.
        results: Vec<CreatePartitionsTopicResult> [0..],
    }

    /// The outcome of growing one topic.
    pub struct CreatePartitionsTopicResult {
        /// The topic's name.
        name: String [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
    }
}
