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
    } + tagged {
        /// Rises when `finalized_features` change. Of two brokers' answers, trust the higher.
        1 => finalized_features_epoch: i64 [3..] = -1,
        /// The features that the whole cluster has turned on.
        2 => finalized_features: Vec<FinalizedFeatureKey> [3..],
    }

    /// A feature that the whole cluster has turned on, such as `transaction.version`.
    pub struct FinalizedFeatureKey {
        /// The feature's name.
        name: String [3..],
        /// The level in use.
        max_version_level: i16 [3..],
        /// The lowest level in use. KRaft clusters repeat `max_version_level`.
        min_version_level: i16 [3..],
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

    /// The highest of an API's [usual versions](ApiKey::versions) that the broker speaks. It is
    /// never an opt-in version.
    pub fn negotiate(&self, key: ApiKey) -> Option<i16> {
        self.negotiate_within(key, key.versions())
    }

    /// The highest version in `wanted` that both the broker and this crate speak. This is how a
    /// program opts in to [further versions](ApiKey::all_versions).
    ///
    /// ```
    /// use ottla_protocol::{ApiKey, messages::{ApiVersion, ApiVersionsResponse}};
    ///
    /// let commit = ApiVersion { api_key: 8, min_version: 2, max_version: 10, ..Default::default() };
    /// let broker = ApiVersionsResponse { api_keys: vec![commit], ..Default::default() };
    /// assert_eq!(broker.negotiate(ApiKey::OffsetCommit), Some(9));
    /// assert_eq!(broker.negotiate_within(ApiKey::OffsetCommit, 6..=10), Some(10));
    /// ```
    pub fn negotiate_within(&self, key: ApiKey, wanted: RangeInclusive<i16>) -> Option<i16> {
        let ranges = [wanted, key.all_versions(), self.versions(key)?];
        let highest = ranges.iter().map(|range| *range.end()).min()?;
        ranges.iter().all(|range| range.contains(&highest)).then_some(highest)
    }

    /// The level at which the cluster runs a feature such as `transaction.version`, if it is on.
    pub fn finalized_level(&self, feature: &str) -> Option<i16> {
        let found = self.finalized_features.iter().find(|it| it.name == feature)?;
        Some(found.max_version_level)
    }
}
