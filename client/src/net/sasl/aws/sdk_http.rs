//! The HTTP client of the AWS SDK. Its own would add a second provider to rustls, after which
//! `rustls::ClientConfig::builder()` panics in every program that has not chosen one.

use std::{sync::Arc, time::Duration};

use aws_smithy_runtime_api::client::{
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;

use crate::{config::Settings, net::sasl::http::Http};

#[derive(Clone, Debug)]
pub(super) struct SdkHttp {
    http: Arc<Http>,
    /// The SDK finds out that it is not on EC2 by a short one.
    deadline: Duration,
}

impl SdkHttp {
    pub(super) fn new(settings: &Settings) -> Self {
        let http = Http::new(
            Settings::new(settings.tracer),
            "the system's authorities, or `SSL_CERT_FILE`",
        );
        Self { http: Arc::new(http), deadline: Duration::MAX }
    }

    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request = request.try_into_http1x().map_err(|e| ConnectorError::user(e.into()))?;
        // Requests for credentials are never streamed.
        let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
        let response = tokio::time::timeout(self.deadline, self.http.send(request)).await;
        let response = response.map_err(|error| ConnectorError::timeout(error.into()))?;
        let response = response.map_err(|error| ConnectorError::io(error.into()))?;
        HttpResponse::try_from(response.map(SdkBody::from))
            .map_err(|e| ConnectorError::other(e.into(), None))
    }
}

impl HttpClient for SdkHttp {
    fn http_connector(
        &self,
        limits: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        let both = limits.connect_timeout().zip(limits.read_timeout());
        let deadline = both.map_or(Duration::MAX, |(connect, read)| connect.saturating_add(read));
        SharedHttpConnector::new(Self { deadline, ..self.clone() })
    }
}

impl HttpConnector for SdkHttp {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}
