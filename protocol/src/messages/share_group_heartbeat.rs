use super::TopicPartitions;
use crate::{
    ErrorCode,
    declare::{api, structures},
};

api! {
    ShareGroupHeartbeat:
    ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse, throttle_time_ms
}

structures! {
    /// Joins, stays in or leaves a share group (KIP-932). It goes to the group's coordinator, which
    /// is found like that of any other group. `None` means "as before".
    pub struct ShareGroupHeartbeatRequest {
        /// The group.
        group_id: String [0..],
        /// An id of at most 36 characters that the client makes up once.
        member_id: String [0..],
        /// The last epoch received; or 0 to join, -1 to leave.
        member_epoch: i32 [0..],
        /// Where the member runs.
        rack_id: Option<String> [0..],
        /// The topics to consume. A join needs at least one.
        subscribed_topic_names: Option<Vec<String>> [0..],
    }

    /// The member's epoch, and its assignment if that is news.
    pub struct ShareGroupHeartbeatResponse {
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
        /// What the member should fetch; `None` means no change.
        assignment: Option<ShareGroupAssignment> [0..],
    }

    /// What a member of a share group should fetch. Other members may have the same partitions.
    pub struct ShareGroupAssignment {
        /// One entry a topic.
        topic_partitions: Vec<TopicPartitions> [0..],
    }
}
