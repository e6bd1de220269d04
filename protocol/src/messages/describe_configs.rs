use crate::{
    ErrorCode,
    declare::{api, structures},
};

api!(DescribeConfigs: DescribeConfigsRequest => DescribeConfigsResponse, throttle_time_ms);

structures! {
    /// Asks for the settings of topics, groups or brokers.
    pub struct DescribeConfigsRequest {
        /// Whose settings are wanted.
        resources: Vec<DescribeConfigsResource> [0..],
        /// Also asks for the values that each setting overrides.
        include_synonyms: bool [1..],
        /// Also asks what each setting means.
        include_documentation: bool [3..],
    }

    /// Something whose settings are wanted.
    pub struct DescribeConfigsResource {
        /// 2 for a topic, 4 for a broker, 32 for a group.
        resource_type: i8 [0..],
        /// Its name.
        resource_name: String [0..],
        /// The settings; `None` for all.
        configuration_keys: Option<Vec<String>> [0..] = Some(Vec::new()),
    }

    /// The settings that were asked for.
    pub struct DescribeConfigsResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a resource.
        results: Vec<DescribeConfigsResult> [0..],
    }

    /// The settings of one resource.
    pub struct DescribeConfigsResult {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..] = Some(String::new()),
        /// As in the request.
        resource_type: i8 [0..],
        /// As in the request.
        resource_name: String [0..],
        /// One entry a setting.
        configs: Vec<DescribeConfigsResourceResult> [0..],
    }

    /// One setting and its value.
    pub struct DescribeConfigsResourceResult {
        /// The setting's name.
        name: String [0..],
        /// Its value; `None` if it has none, or is a secret.
        value: Option<String> [0..] = Some(String::new()),
        /// Whether it cannot be changed.
        read_only: bool [0..],
        /// Where the value comes from: 1 for the topic itself, 8 for the group itself, 5 for
        /// Kafka's default.
        config_source: i8 [1..] = -1,
        /// Whether it is a secret.
        is_sensitive: bool [0..],
        /// Its values at each level, if those were asked for.
        synonyms: Vec<DescribeConfigsSynonym> [1..],
        /// The type of its value; 0 if unknown.
        config_type: i8 [3..],
        /// What it means, if that was asked for.
        documentation: Option<String> [3..] = Some(String::new()),
    }

    /// A setting's value at one level.
    pub struct DescribeConfigsSynonym {
        /// The setting's name at that level.
        name: String [1..],
        /// Its value there.
        value: Option<String> [1..] = Some(String::new()),
        /// The level, numbered as `config_source` is.
        source: i8 [1..],
    }
}
