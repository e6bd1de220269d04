use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse, throttle_time_ms);

structures! {
    /// Asks which broker coordinates a group.
    pub struct FindCoordinatorRequest {
        /// The group.
        key: String [0..=3],
        /// 0 for groups.
        key_type: i8 [1..],
        /// The groups.
        coordinator_keys: Vec<String> [4..],
    }

    /// The coordinator: in the top-level fields up to version 3, then in a list.
    pub struct FindCoordinatorResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
        /// The outcome.
        error_code: ErrorCode [0..=3],
        /// The broker's words for the error.
        error_message: Option<String> [1..=3] = Some(String::new()),
        /// The broker's id.
        node_id: i32 [0..=3],
        /// Its host name or address.
        host: String [0..=3],
        /// Its port.
        port: i32 [0..=3],
        /// One entry a key.
        coordinators: Vec<Coordinator> [4..],
    }

    /// The coordinator of one group.
    pub struct Coordinator {
        /// The group.
        key: String [4..],
        /// The broker's id.
        node_id: i32 [4..],
        /// Its host name or address.
        host: String [4..],
        /// Its port.
        port: i32 [4..],
        /// The outcome.
        error_code: ErrorCode [4..],
        /// The broker's words for the error.
        error_message: Option<String> [4..] = Some(String::new()),
    }
}
