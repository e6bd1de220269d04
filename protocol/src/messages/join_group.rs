use bytes::Bytes;

use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(JoinGroup: JoinGroupRequest => JoinGroupResponse, throttle_time_ms);

structures! {
    /// Joins a classic group. The answer comes when every member has joined.
    pub struct JoinGroupRequest {
        /// The group.
        group_id: String [0..],
        /// How long the member may go without a heartbeat.
        session_timeout_ms: i32 [0..],
        /// How long a rebalance waits for it to join again.
        rebalance_timeout_ms: i32 [1..] = -1,
        /// The id that the broker gave, or empty at first.
        member_id: String [0..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [5..],
        /// The kind of group: `consumer`.
        protocol_type: String [0..],
        /// The assignors that the member has, favourite first.
        protocols: Vec<JoinGroupRequestProtocol> [0..],
        /// Why, for the broker's log. At most 255 characters.
        reason: Option<String> [8..],
    }

    /// An assignor that a member offers.
    pub struct JoinGroupRequestProtocol {
        /// The assignor's name.
        name: String [0..],
        /// An encoded [`Subscription`](crate::group::Subscription).
        metadata: Bytes [0..],
    }

    /// A new generation of a classic group.
    pub struct JoinGroupResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [2..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The generation that the member joined.
        generation_id: i32 [0..] = -1,
        /// The kind of group: `consumer`.
        protocol_type: Option<String> [7..],
        /// The elected assignor.
        protocol_name: Option<String> [0.., null 7..] = Some(String::new()),
        /// The id of the member that assigns.
        leader: String [0..],
        /// Tells a restarted static leader to sync without assigning.
        skip_assignment: bool [9..],
        /// The member's id.
        member_id: String [0..],
        /// Every member; empty except for the leader.
        members: Vec<JoinGroupResponseMember> [0..],
    }

    /// A member, as the leader sees it.
    pub struct JoinGroupResponseMember {
        /// The member's id.
        member_id: String [0..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [5..],
        /// Its encoded [`Subscription`](crate::group::Subscription) for the elected assignor.
        metadata: Bytes [0..],
    }
}
