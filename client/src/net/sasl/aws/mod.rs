//! Amazon MSK's IAM login, as `AWS_MSK_IAM` and as a token for `OAUTHBEARER`.
//!
//! Both are the request `GET /?Action=kafka-cluster:Connect`, signed but never sent.

mod credentials;
mod sdk_http;

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_core::future::BoxFuture;
use serde_json::{Map, Value};

use self::credentials::Sdk;
use super::{
    Exchange, Mechanism,
    credential::{Cached, NoCredential, in_time},
};
use crate::{BoxError, Error, OAuthToken, config::Settings};

const ACTION: &str = "kafka-cluster:Connect";
const USER_AGENT: &str = concat!("ottla/", env!("CARGO_PKG_VERSION"));
/// How long a signature is good for.
const VALIDITY: Duration = Duration::from_secs(900);

pub(super) struct MskIam {
    sdk: Sdk,
    /// For `AWS_MSK_IAM`. A token is cached as any other is.
    credentials: Cached<Credentials>,
}

impl Mechanism for MskIam {
    fn authenticate<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.log_in(exchange))
    }
}

impl MskIam {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { sdk: Sdk::new(settings), credentials: Cached::new() }
    }

    /// Credentials for the broker at `host`, and their lifetime.
    async fn fetch(
        &self,
        settings: &Settings,
        host: &str,
    ) -> Result<(Credentials, Duration), NoCredential> {
        let credentials = self.sdk.credentials(region_in(host));
        let credentials = in_time(settings, "AWS's credential providers", credentials).await?;
        let left =
            |expiry: SystemTime| expiry.duration_since(SystemTime::now()).unwrap_or_default();
        let lifetime = credentials.expiry().map_or(VALIDITY, left);
        Ok((credentials, lifetime))
    }

    async fn region(&self, host: &str) -> Result<String, NoCredential> {
        match region_in(host) {
            Some(region) => Ok(region.to_owned()),
            None => self.sdk.region().await.ok_or_else(|| {
                NoCredential::Refused(format!("{host} does not name a region; set `AWS_REGION`"))
            }),
        }
    }

    pub(super) async fn token(
        &self,
        settings: &Settings,
        host: &str,
    ) -> Result<OAuthToken, NoCredential> {
        let (credentials, lifetime) = self.fetch(settings, host).await?;
        let region = self.region(host).await?;
        let endpoint = format!("kafka.{region}.amazonaws.com");
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(signed_query(&credentials, &region, &endpoint)?);
        let url =
            format!("https://{endpoint}/?{}", query.append_pair("User-Agent", USER_AGENT).finish());
        // The signature's time is rounded down to a second.
        let lifetime = lifetime.min(VALIDITY - Duration::from_secs(1));
        Ok(OAuthToken::new(BASE64_URL_SAFE_NO_PAD.encode(url)).expires_in(lifetime))
    }

    /// The mechanism's one message, and the credentials that signed it.
    async fn message(
        &self,
        settings: &Settings,
        host: &str,
    ) -> Result<(String, Credentials), NoCredential> {
        let credentials = self.credentials.get(settings, self.fetch(settings, host)).await?;
        let query = signed_query(&credentials, &self.region(host).await?, host)?;
        let fixed = [("version", "2020_10_22"), ("host", host), ("user-agent", USER_AGENT)];
        let fields = query.iter().map(|(name, value)| (&**name, &**value)).chain(fixed);
        let fields: Map<_, _> = fields.map(|(k, v)| (k.to_ascii_lowercase(), v.into())).collect();
        Ok((Value::from(fields).to_string(), credentials))
    }

    async fn log_in(&self, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let (settings, host) = (exchange.channel.context.settings(), &exchange.channel.broker.host);
        let message = self.message(settings, host).await;
        let (message, credentials) = message.map_err(|why| exchange.without_credential(why))?;
        match exchange.step(message).await {
            Err(Error::Authentication { broker, cause }) => {
                self.credentials.forget(|latest| *latest == credentials).await;
                // MSK refuses credentials that are about to expire. The next ones will do.
                Err(match cause.to_string().contains("Session too short") {
                    true => Error::Connection { broker, cause },
                    false => Error::Authentication { broker, cause },
                })
            }
            outcome => outcome.map(drop),
        }
    }
}

/// As in `b-1.orders.x1y2z3.c2.kafka.eu-west-1.amazonaws.com`.
fn region_in(host: &str) -> Option<&str> {
    let host = host.trim_end_matches('.').trim_end_matches(".cn");
    let rest = host.strip_suffix(".amazonaws.com").or(host.strip_suffix(".api.aws"))?;
    let mut labels = rest.rsplit('.');
    let (region, service) = (labels.next()?, labels.next()?);
    service.starts_with("kafka").then_some(region)
}

/// The action, and what signing it for `host` adds.
fn signed_query(
    credentials: &Credentials,
    region: &str,
    host: &str,
) -> Result<Vec<(String, String)>, NoCredential> {
    let attempt = || {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(VALIDITY);
        let identity = credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name("kafka-cluster")
            .time(SystemTime::now())
            .settings(settings)
            .build()?;
        let url = format!("https://{host}/?Action={ACTION}");
        let request = SignableRequest::new("GET", url, [].into_iter(), SignableBody::Bytes(&[]))?;
        let (added, _) = sign(request, &parameters.into())?.into_parts();
        let added = added.params().iter().map(|(name, value)| (*name, &**value));
        let query = [("Action", ACTION)].into_iter().chain(added);
        Ok(query.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    };
    attempt().map_err(|error: BoxError| {
        NoCredential::Refused(format!("cannot sign for {host}: {error}"))
    })
}

#[test]
fn the_region_is_read_from_msks_own_host_names_only() {
    for (host, region) in [
        ("b-1.orders.x1y2z3.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
        ("boot-x1y2z3.c1.kafka-serverless.us-east-2.amazonaws.com.", Some("us-east-2")),
        ("b-2.orders.x1y2z3.c3.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
        ("orders-1234.us-east-1.elb.amazonaws.com", None),
        ("kafka.eu-west-1.example.com", None),
    ] {
        assert_eq!(region_in(host), region, "{host}");
    }
}
