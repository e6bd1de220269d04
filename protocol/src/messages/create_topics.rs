use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(CreateTopics: CreateTopicsRequest => CreateTopicsResponse, throttle_time_ms);

structures! {
    /// Asks the controller for new topics.
    pub struct CreateTopicsRequest {
        /// One entry a topic.
        topics: Vec<CreatableTopic> [0..],
        /// How long the controller may take.
        timeout_ms: i32 [0..] = 60_000,
        /// Checks the request, and creates nothing.
        validate_only: bool [1..],
    }

    /// A topic to create.
    pub struct CreatableTopic {
        /// The topic's name.
        name: String [0..],
        /// -1 with `assignments`, or from version 4 for the broker's default.
        num_partitions: i32 [0..],
        /// -1 with `assignments`, or from version 4 for the broker's default.
        replication_factor: i16 [0..],
        /// Where each partition is to live; empty to let the controller choose.
        assignments: Vec<CreatableReplicaAssignment> [0..],
        /// The topic's own settings.
        configs: Vec<CreatableTopicConfig> [0..],
    }

    /// Where a new partition is to live.
    pub struct CreatableReplicaAssignment {
        /// The partition's number.
        partition_index: i32 [0..],
        /// Its replicas, with the preferred leader first.
        broker_ids: Vec<i32> [0..],
    }

    /// A setting of a new topic.
    pub struct CreatableTopicConfig {
        /// The setting's name.
        name: String [0..],
        /// Its value.
        value: Option<String> [0..] = Some(String::new()),
    }

    /// Says which topics were created.
    pub struct CreateTopicsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a topic.
        topics: Vec<CreatableTopicResult> [0..],
    }

    /// The outcome for one new topic.
    pub struct CreatableTopicResult {
        /// The topic's name.
        name: String [0..],
        /// The topic's id.
        topic_id: TopicId [7..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..] = Some(String::new()),
        /// How many partitions it has.
        num_partitions: i32 [5..] = -1,
        /// How many replicas each has.
        replication_factor: i16 [5..] = -1,
        /// Its settings, if the client may see them.
        configs: Option<Vec<CreatableTopicConfigs>> [5..] = Some(Vec::new()),
    }

    /// A setting that a new topic has.
    pub struct CreatableTopicConfigs {
        /// The setting's name.
        name: String [5..],
        /// Its value; `None` for a secret.
        value: Option<String> [5..] = Some(String::new()),
        /// Whether it cannot be changed.
        read_only: bool [5..],
        /// Where the value comes from: 1 for the topic itself.
        config_source: i8 [5..] = -1,
        /// Whether it is a secret.
        is_sensitive: bool [5..],
    }
}
