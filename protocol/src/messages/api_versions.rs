use std::ops::RangeInclusive;

use crate::{
    ApiKey, ErrorCode,
    declare::{api, structures},
};

api!(ApiVersions: ApiVersionsRequest => ApiVersionsResponse, throttle_time_ms);

structures! {
    /// Asks which APIs and versions a broker speaks.
    pub struct ApiVersionsRequest {
        /// ASCII letters, digits, `-` and `.`, with a letter or digit at both ends.
        client_software_name: String [3..],
        /// Under the same rules as the name.
        client_software_version: String [3..],
    }

    /// What a broker speaks.
    pub struct ApiVersionsResponse {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// One entry an API.
        api_keys: Vec<ApiVersion> [0..],
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [1..],
    }

    /// The versions that a broker speaks of one API.
    pub struct ApiVersion {
        /// The API's number.
        api_key: i16 [0..],
        /// The oldest.
        min_version: i16 [0..],
        /// The newest.
        max_version: i16 [0..],
    }
}

impl ApiVersionsResponse {
    /// The versions that the broker speaks of an API, if it has it.
    pub fn versions(&self, key: ApiKey) -> Option<RangeInclusive<i16>> {
        let api = self.api_keys.iter().find(|api| api.api_key == key.code())?;
        Some(api.min_version..=api.max_version)
    }

    /// The highest version of an API that both the broker and this crate speak.
    pub fn negotiate(&self, key: ApiKey) -> Option<i16> {
        let (ours, theirs) = (key.versions(), self.versions(key)?);
        let highest = *ours.end().min(theirs.end());
        (ours.contains(&highest) && theirs.contains(&highest)).then_some(highest)
    }
}
