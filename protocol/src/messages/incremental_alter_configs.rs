use super::sasl_authenticate::Redacted;
use crate::{
    ErrorCode,
    declare::{api, structures},
};

api! {
    IncrementalAlterConfigs:
    IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse, throttle_time_ms
}

structures! {
    /// Changes some settings of topics, groups or brokers, and leaves the others alone.
    pub struct IncrementalAlterConfigsRequest {
        /// Whose settings change.
        resources: Vec<AlterConfigsResource> [0..],
        /// Checks the request, and changes nothing.
        validate_only: bool [0..],
    }

    /// The changes to one resource, which succeed or fail together.
    pub struct AlterConfigsResource {
        /// 2 for a topic, 4 for a broker, 32 for a group.
        resource_type: i8 [0..],
        /// Its name.
        resource_name: String [0..],
        /// One entry a setting.
        configs: Vec<AlterableConfig> [0..],
    }

    /// A change to one setting.
    pub struct AlterableConfig {
        /// The setting's name.
        name: String [0..],
        /// 0 to set it, 1 to delete it, 2 to append to a list, 3 to subtract from one.
        config_operation: i8 [0..],
        /// The value. `Debug` hides it, since a broker's settings include passwords.
        value: Option<String> as Redacted [0..] = Some(String::new()),
    }

    /// Says whose settings were changed.
    pub struct IncrementalAlterConfigsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a resource.
        responses: Vec<AlterConfigsResourceResponse> [0..],
    }

    /// The outcome for one resource.
    pub struct AlterConfigsResourceResponse {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..] = Some(String::new()),
        /// As in the request.
        resource_type: i8 [0..],
        /// As in the request.
        resource_name: String [0..],
    }
}
