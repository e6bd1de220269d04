use super::DescribedAssignment;
use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(ShareGroupDescribe: ShareGroupDescribeRequest => ShareGroupDescribeResponse, throttle_time_ms);

structures! {
    /// Asks a coordinator about share groups.
    pub struct ShareGroupDescribeRequest {
        /// The groups.
        group_ids: Vec<String> [0..],
        /// Also asks what the client may do with them.
        include_authorized_operations: bool [0..],
    }

    /// The share groups that were asked about.
    pub struct ShareGroupDescribeResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a group.
        groups: Vec<DescribedShareGroup> [0..],
    }

    /// One share group.
    pub struct DescribedShareGroup {
        /// The outcome: `GROUP_ID_NOT_FOUND` also for a group of another type.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
        /// The group.
        group_id: String [0..],
        /// `Empty` or `Stable`.
        group_state: String [0..],
        /// Rises when the members or their topics change.
        group_epoch: i32 [0..],
        /// The group epoch for which the assignment was made.
        assignment_epoch: i32 [0..],
        /// The broker's assignor.
        assignor_name: String [0..],
        /// One entry a member.
        members: Vec<DescribedShareGroupMember> [0..],
        /// A bit for each operation that is allowed, if that was asked.
        authorized_operations: i32 [0..] = i32::MIN,
    }

    /// One member of a share group.
    pub struct DescribedShareGroupMember {
        /// The member's id.
        member_id: String [0..],
        /// Where it runs.
        rack_id: Option<String> [0..],
        /// The group epoch that it has caught up with.
        member_epoch: i32 [0..],
        /// The client id that it joined with.
        client_id: String [0..],
        /// The address that it joined from.
        client_host: String [0..],
        /// The topics that it subscribes to.
        subscribed_topic_names: Vec<String> [0..],
        /// The partitions that it fetches from.
        assignment: DescribedAssignment [0..],
    }
}
