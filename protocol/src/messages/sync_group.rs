use bytes::Bytes;

use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(SyncGroup: SyncGroupRequest => SyncGroupResponse, throttle_time_ms);

structures! {
    /// Asks for the member's assignment. The leader's request carries everyone's.
    pub struct SyncGroupRequest {
        /// The group.
        group_id: String [0..],
        /// The generation that the member joined.
        generation_id: i32 [0..],
        /// The member's id.
        member_id: String [0..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [3..],
        /// The kind of group: `consumer`.
        protocol_type: Option<String> [5..],
        /// The elected assignor.
        protocol_name: Option<String> [5..],
        /// One entry a member; empty except from the leader.
        assignments: Vec<SyncGroupRequestAssignment> [0..],
    }

    /// What the leader gives one member.
    pub struct SyncGroupRequestAssignment {
        /// The member's id.
        member_id: String [0..],
        /// An encoded [`Assignment`](crate::group::Assignment).
        assignment: Bytes [0..],
    }

    /// The member's assignment.
    pub struct SyncGroupResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The kind of group: `consumer`.
        protocol_type: Option<String> [5..],
        /// The elected assignor.
        protocol_name: Option<String> [5..],
        /// An encoded [`Assignment`](crate::group::Assignment), or nothing.
        assignment: Bytes [0..],
    }
}
