//! Which versions of each API a broker speaks.

use std::{ops::RangeInclusive, sync::Arc};

use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{ApiVersionsRequest, ApiVersionsResponse},
};

use super::channel::{self, Channel};
use crate::{Error, address::BrokerAddress};

#[derive(Clone)]
pub(super) struct Versions(Arc<ApiVersionsResponse>);

impl Versions {
    /// Asks in `version`, and in another if the broker does not know that one.
    pub(super) async fn ask(channel: &mut Channel, version: i16) -> Result<Self, Error> {
        let request = ApiVersionsRequest {
            client_software_name: "ottla".into(),
            client_software_version: env!("CARGO_PKG_VERSION").replace('+', "-"),
            ..Default::default()
        };
        let frame = channel.exchange(&request, version).await?;
        let mut response =
            match channel::decode::<ApiVersionsRequest>(&frame, version, &channel.broker) {
                // Some servers refuse a version in a form of their own. All of them speak version 0.
                Err(_) if version > 0 => channel.call(&request, 0).await?,
                decoded => decoded?,
            };
        if response.error_code == ErrorCode::UNSUPPORTED_VERSION {
            // Before Kafka 2.4, the refusal does not say which versions would do.
            let version = response.negotiate(ApiKey::ApiVersions).unwrap_or(0);
            response = channel.call(&request, version).await?;
        }
        if !response.error_code.is_ok() {
            let problem = format!("it answers ApiVersions with {}", response.error_code);
            return Err(match response.error_code {
                ErrorCode::UNSUPPORTED_VERSION | ErrorCode::INVALID_REQUEST => {
                    Error::unsupported(&channel.broker, problem)
                }
                // Any exception in a broker comes back as a code, and says nothing of its age.
                _ => Error::connection(&channel.broker, problem),
            });
        }
        // Event Hubs has an old Fetch beside newer versions of the rest, which an old Kafka has not.
        let oldest = *ApiKey::Fetch.versions().start();
        let is_old = |api: ApiKey| {
            response.versions(api).filter(|theirs| theirs.end() < api.versions().start())
        };
        if let Some(fetch) = is_old(ApiKey::Fetch).filter(|_| is_old(ApiKey::ListOffsets).is_some())
        {
            let problem = format!(
                "it is older than Kafka 2.1, the oldest that this client works with (it speaks \
                 Fetch up to version {}, and {oldest} is needed)",
                fetch.end()
            );
            return Err(Error::unsupported(&channel.broker, problem));
        }
        Ok(Self(Arc::new(response)))
    }

    pub(super) fn response(&self) -> &ApiVersionsResponse {
        &self.0
    }

    pub(super) fn highest(&self, api: ApiKey, broker: &BrokerAddress) -> Result<i16, Error> {
        let oldest = match api {
            // Azure Event Hubs has offered no more than Fetch 6 and Metadata 5. Version 4 of each
            // brought what cannot be done without: record batches, and asking not to create topics.
            ApiKey::Fetch | ApiKey::Metadata => 4,
            _ => *api.versions().start(),
        };
        self.highest_within(api, oldest..=*api.versions().end(), broker)
    }

    pub(super) fn highest_within(
        &self,
        api: ApiKey,
        ours: RangeInclusive<i16>,
        broker: &BrokerAddress,
    ) -> Result<i16, Error> {
        self.0.negotiate_within(api, ours.clone()).ok_or_else(|| {
            let (oldest, newest) = ours.into_inner();
            let problem = match self.0.versions(api).map(|theirs| theirs.into_inner()) {
                Some((from, to)) => format!(
                    "it speaks {api} in versions {from} to {to}, and this client in {oldest} to \
                     {newest}"
                ),
                None if api == ApiKey::Metadata => {
                    "it has no Metadata API, so this is probably a controller's port".into()
                }
                None => format!("it has no {api} API"),
            };
            Error::unsupported(broker, problem)
        })
    }
}
