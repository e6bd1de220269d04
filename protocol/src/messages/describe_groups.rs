use bytes::Bytes;

use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse, throttle_time_ms);

structures! {
    /// Asks who is in classic groups, and what each member has.
    pub struct DescribeGroupsRequest {
        /// The groups.
        groups: Vec<String> [0..],
        /// Also asks what the client may do with them.
        include_authorized_operations: bool [3..],
    }

    /// The groups that were asked about.
    pub struct DescribeGroupsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
        /// One entry a group.
        groups: Vec<DescribedGroup> [0..],
    }

    /// One classic group.
    pub struct DescribedGroup {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The group.
        group_id: String [0..],
        /// `Empty`, `PreparingRebalance`, `CompletingRebalance` or `Stable`; or `Dead` if there is
        /// no classic group of that name.
        group_state: String [0..],
        /// The kind of group: `consumer`.
        protocol_type: String [0..],
        /// The elected assignor, while the group is stable.
        protocol_data: String [0..],
        /// One entry a member.
        members: Vec<DescribedGroupMember> [0..],
        /// A bit for each operation that is allowed, if that was asked.
        authorized_operations: i32 [3..] = i32::MIN,
    }

    /// One member of a classic group.
    pub struct DescribedGroupMember {
        /// The member's id.
        member_id: String [0..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [4..],
        /// The client id that it joined with.
        client_id: String [0..],
        /// The address that it joined from.
        client_host: String [0..],
        /// Its encoded [`Subscription`](crate::group::Subscription), while the group is stable.
        member_metadata: Bytes [0..],
        /// Its encoded [`Assignment`](crate::group::Assignment), while the group is stable.
        member_assignment: Bytes [0..],
    }
}
