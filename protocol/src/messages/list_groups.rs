use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(ListGroups: ListGroupsRequest => ListGroupsResponse, throttle_time_ms);

structures! {
    /// Asks one broker for the groups that it coordinates.
    pub struct ListGroupsRequest {
        /// Only groups in these states; empty for all.
        states_filter: Vec<String> [4..],
        /// Only groups of these types; empty for all.
        types_filter: Vec<String> [5..],
    }

    /// The groups of one broker that the client may see.
    pub struct ListGroupsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
        /// The outcome.
        error_code: ErrorCode [0..],
        /// One entry a group.
        groups: Vec<ListedGroup> [0..],
    }

    /// One group in a list.
    pub struct ListedGroup {
        /// The group.
        group_id: String [0..],
        /// What its members are, such as `consumer` or `connect`; empty if it only has commits.
        protocol_type: String [0..],
        /// Its state, such as `Stable`.
        group_state: String [4..],
        /// `classic`, `consumer`, `share` or `streams`, in either case.
        group_type: String [5..],
    }
}
