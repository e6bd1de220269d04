use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(LeaveGroup: LeaveGroupRequest => LeaveGroupResponse, throttle_time_ms);

structures! {
    /// Leaves a classic group.
    pub struct LeaveGroupRequest {
        /// The group.
        group_id: String [0..],
        /// The member's id.
        member_id: String [0..=2],
        /// Who leaves.
        members: Vec<MemberIdentity> [3..],
    }

    /// A member that leaves.
    pub struct MemberIdentity {
        /// The member's id.
        member_id: String [3..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [3..],
        /// Why, for the broker's log. At most 255 characters.
        reason: Option<String> [5..],
    }

    /// Says who has left.
    pub struct LeaveGroupResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// One entry a member.
        members: Vec<MemberResponse> [3..],
    }

    /// Whether one member has left.
    pub struct MemberResponse {
        /// The member's id.
        member_id: String [3..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [3..] = Some(String::new()),
        /// The outcome.
        error_code: ErrorCode [3..],
    }
}
