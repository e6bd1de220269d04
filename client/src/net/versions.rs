//! Which versions of each API a broker speaks.

use std::sync::Arc;

use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{ApiVersionsRequest, ApiVersionsResponse},
};

use super::channel::Channel;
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
        let mut response = channel.call(&request, version).await?;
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
        let oldest = *ApiKey::Fetch.versions().start();
        if let Some(fetch) = response.versions(ApiKey::Fetch).filter(|fetch| *fetch.end() < oldest)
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

    pub(super) fn highest(&self, api: ApiKey, broker: &BrokerAddress) -> Result<i16, Error> {
        self.0.negotiate(api).ok_or_else(|| {
            let (oldest, newest) = api.versions().into_inner();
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
