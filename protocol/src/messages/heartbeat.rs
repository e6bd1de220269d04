use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(Heartbeat: HeartbeatRequest => HeartbeatResponse, throttle_time_ms);

structures! {
    /// Keeps a member of a classic group alive.
    pub struct HeartbeatRequest {
        /// The group.
        group_id: String [0..],
        /// The generation that the member joined.
        generation_id: i32 [0..],
        /// The member's id.
        member_id: String [0..],
        /// A static member's lasting name.
        group_instance_id: Option<String> [3..],
    }

    /// Says whether the member has to join again.
    pub struct HeartbeatResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
        /// The outcome.
        error_code: ErrorCode [0..],
    }
}
