use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(DeleteGroups: DeleteGroupsRequest => DeleteGroupsResponse, throttle_time_ms);

structures! {
    /// Asks a coordinator to delete groups that have no members, with their offsets.
    pub struct DeleteGroupsRequest {
        /// The groups.
        groups_names: Vec<String> [0..],
    }

    /// Says which groups were deleted.
    pub struct DeleteGroupsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a group.
        results: Vec<DeletableGroupResult> [0..],
    }

    /// The outcome of deleting one group.
    pub struct DeletableGroupResult {
        /// The group.
        group_id: String [0..],
        /// The outcome.
        error_code: ErrorCode [0..],
    }
}
