use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api! {
    ConsumerGroupHeartbeat:
    ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse, throttle_time_ms
}

structures! {
    /// Joins, stays in or leaves a KIP-848 group. `None` and -1 mean "as before".
    pub struct ConsumerGroupHeartbeatRequest {
        /// The group.
        group_id: String [0..],
        /// An id that the client makes up once.
        member_id: String [0..],
        /// The last epoch received; or 0 to join, -1 to leave, -2 to leave for a while as a static
        /// member.
        member_epoch: i32 [0..],
        /// A static member's lasting name.
        instance_id: Option<String> [0..],
        /// Where the member runs.
        rack_id: Option<String> [0..],
        /// How long it may take to give partitions up.
        rebalance_timeout_ms: i32 [0..] = -1,
        /// The topics to consume.
        subscribed_topic_names: Option<Vec<String>> [0..],
        /// An RE2 expression that the broker matches against whole topic names.
        subscribed_topic_regex: Option<String> [1..],
        /// The broker's assignor to vote for.
        server_assignor: Option<String> [0..],
        /// What the member owns. Empty, not `None`, when joining.
        topic_partitions: Option<Vec<TopicPartitions>> [0..],
    }

    /// The member's epoch, and its assignment if that is news.
    pub struct ConsumerGroupHeartbeatResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
        /// The member's id.
        member_id: Option<String> [0..],
        /// The epoch to use from now on.
        member_epoch: i32 [0..],
        /// When to send the next heartbeat.
        heartbeat_interval_ms: i32 [0..],
        /// What the member should own; `None` means no change.
        assignment: Option<ConsumerGroupAssignment> [0..],
    }

    /// What a member of a KIP-848 group should own.
    pub struct ConsumerGroupAssignment {
        /// One entry a topic.
        topic_partitions: Vec<TopicPartitions> [0..],
    }

    /// Some partitions of one topic.
    pub struct TopicPartitions {
        /// The topic's id.
        topic_id: TopicId [0..],
        /// The partitions' numbers.
        partitions: Vec<i32> [0..],
    }
}
