use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse, FinalizedFeatureKey},
};

use super::{Call, Handler};
use crate::{Release, settings::Settings};

impl Handler for ApiVersionsRequest {
    async fn handle(&self, call: &Call<'_>) -> ApiVersionsResponse {
        let settings = &call.shared.settings;
        let is_valid = call.version < 3
            || is_software(&self.client_software_name)
                && is_software(&self.client_software_version);
        match call.failure {
            Some(ErrorCode::UNSUPPORTED_VERSION) => unsupported_api_versions(settings),
            Some(error_code) => listing(settings, error_code, &[]),
            None if !is_valid => listing(settings, ErrorCode::INVALID_REQUEST, &[]),
            None => with_features(listing(settings, ErrorCode::NONE, ApiKey::ALL), call),
        }
    }
}

fn with_features(mut response: ApiVersionsResponse, call: &Call<'_>) -> ApiVersionsResponse {
    let (level, epoch) = call.shared.state().transactions.version();
    response.finalized_features_epoch = epoch;
    // A feature at level 0 is off, and not listed.
    response.finalized_features.extend((level > 0).then(|| FinalizedFeatureKey {
        name: "transaction.version".to_owned(),
        max_version_level: level,
        min_version_level: level,
        ..Default::default()
    }));
    response
}

pub(crate) fn unsupported_api_versions(settings: &Settings) -> ApiVersionsResponse {
    let keys: &[_] = if settings.release == Release::V2_1 { &[] } else { &[ApiKey::ApiVersions] };
    listing(settings, ErrorCode::UNSUPPORTED_VERSION, keys)
}

fn listing(settings: &Settings, error_code: ErrorCode, keys: &[ApiKey]) -> ApiVersionsResponse {
    let entry = |&key: &ApiKey| {
        let (min_version, max_version) = settings.versions(key)?.into_inner();
        Some(ApiVersion { api_key: key.code(), min_version, max_version, ..Default::default() })
    };
    let api_keys = keys.iter().filter_map(entry).collect();
    ApiVersionsResponse { error_code, api_keys, ..Default::default() }
}

fn is_software(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || matches!(c, '-' | '.'))
}
