//! OAUTHBEARER (RFC 7628), and the tokens that it sends.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use ottla_protocol::messages::SaslAuthenticateResponse;
use tokio::{sync::Mutex, time::Instant};

use super::Exchange;
use crate::{
    BoxError, Error,
    config::{Secret, Settings},
    net::BoxFuture,
};

/// A bearer token for [`SaslMechanism::OAuthBearer`](crate::SaslMechanism::OAuthBearer).
/// `Debug` does not show it.
#[derive(Clone)]
#[must_use]
#[doc(alias = "OAuthBearerToken")]
pub struct OAuthToken {
    value: Secret,
    lifetime: Duration,
    extensions: BTreeMap<String, String>,
}

impl OAuthToken {
    /// A token that is used for one login, unless it is given a [lifetime](Self::expires_in).
    pub fn new(value: impl Into<String>) -> Self {
        let value = Secret::new(value.into().trim());
        Self { value, lifetime: Duration::ZERO, extensions: BTreeMap::new() }
    }

    /// How long the token is good for. All connections share it for four fifths of that time.
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// Adds a SASL extension (KIP-342), such as Confluent Cloud's `logicalCluster`.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.insert(name.into(), value.into());
        self
    }
}

impl fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthToken").field("lifetime", &self.lifetime).finish_non_exhaustive()
    }
}

/// Gets bearer tokens. Closures without arguments that return a future implement this trait.
///
/// ```
/// use std::time::Duration;
///
/// use ottla_consumer::{BoxError, ConsumerConfig, OAuthToken, SaslMechanism, SecurityProtocol};
///
/// # async fn ask_identity_provider() -> Result<(String, u64), BoxError> { Err("offline".into()) }
/// let config = ConsumerConfig::new("kafka.example.com:9093")
///     .security_protocol(SecurityProtocol::SaslSsl)
///     .sasl_mechanism(SaslMechanism::OAuthBearer)
///     .token_provider(|| async {
///         let (token, seconds) = ask_identity_provider().await?;
///         Ok(OAuthToken::new(token).expires_in(Duration::from_secs(seconds)))
///     });
/// ```
#[doc(alias = "AuthenticateCallbackHandler")]
pub trait TokenProvider: Send + Sync + 'static {
    /// Gets a fresh token. One call runs at a time, when a login needs it.
    ///
    /// On an error the last token is used while it is valid; after that the error comes out of
    /// `poll`. The future is dropped if the login's deadline passes, so it must be cancel-safe.
    fn token(&self) -> impl Future<Output = Result<OAuthToken, BoxError>> + Send;
}

impl<F, Fut> TokenProvider for F
where
    F: Fn() -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<OAuthToken, BoxError>> + Send,
{
    fn token(&self) -> impl Future<Output = Result<OAuthToken, BoxError>> + Send {
        self()
    }
}

pub(crate) type DynTokenProvider =
    Arc<dyn Fn() -> BoxFuture<Result<OAuthToken, BoxError>> + Send + Sync>;

pub(crate) fn erase_token_provider(provider: impl TokenProvider) -> DynTokenProvider {
    let provider = Arc::new(provider);
    Arc::new(move || {
        let provider = Arc::clone(&provider);
        Box::pin(async move { provider.token().await })
    })
}

pub(super) struct OAuth {
    provider: DynTokenProvider,
    /// How long the provider may take. Less than a login may, so that the error names the culprit.
    patience: Duration,
    /// Those from the settings.
    extensions: BTreeMap<String, String>,
    /// The latest token, and when it was asked for. Locked while the provider runs.
    latest: Mutex<Option<(OAuthToken, Instant)>>,
}

impl OAuth {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let provider = settings.token_provider.clone().ok_or_else(|| {
            let problem = "OAUTHBEARER needs `ConsumerConfig::token_provider`; login handler \
                           classes and token endpoints in the settings are not used";
            Error::config("sasl.mechanism", problem)
        })?;
        let java = settings.sasl_jaas_config.iter().flat_map(|jaas| jaas.extensions.clone());
        let librdkafka = settings.sasl_oauthbearer_extensions.iter().flat_map(|e| e.0.clone());
        let extensions = java.chain(librdkafka).collect();
        let patience = settings.connection_setup_timeout.min(settings.request_timeout).mul_f64(0.8);
        Ok(Self { provider, patience, extensions, latest: Mutex::new(None) })
    }

    pub(super) async fn authenticate(
        &self,
        exchange: &mut Exchange<'_>,
    ) -> Result<SaslAuthenticateResponse, Error> {
        let token = self.token().await;
        let token =
            token.map_err(|e| exchange.refusal(format!("the token provider failed: {e}")))?;
        let message = self.message(&token).map_err(|problem| exchange.refusal(problem))?;
        let refusal = match exchange.step(&message).await {
            Ok(response) if response.auth_bytes.is_empty() => return Ok(response),
            Ok(response) => {
                // The broker waits for this acknowledgement, and then repeats its refusal.
                let _ = exchange.step("\x01").await;
                let reason = String::from_utf8_lossy(&response.auth_bytes);
                let reason = reason.replace(token.value.expose(), "[redacted]");
                exchange.refusal(format!("the broker refused the token: {reason}"))
            }
            Err(refusal @ Error::Authentication { .. }) => refusal,
            Err(other) => return Err(other),
        };
        self.latest.lock().await.take_if(|(latest, _)| latest.value == token.value);
        Err(refusal)
    }

    /// A session ends no later than its token, and is renewed after 85% of its time. By then the
    /// token is past four fifths of its own, so a renewal never repeats one that is about to expire.
    async fn token(&self) -> Result<OAuthToken, BoxError> {
        let mut latest = self.latest.lock().await;
        let asked_at = Instant::now();
        if let Some((token, since)) = &*latest
            && asked_at - *since < token.lifetime / 5 * 4
        {
            return Ok(token.clone());
        }
        let fresh = tokio::time::timeout(self.patience, (self.provider)()).await;
        let fresh =
            fresh.unwrap_or_else(|_| Err(format!("no token in {:?}", self.patience).into()));
        match (fresh, &*latest) {
            (Ok(token), _) => Ok(latest.insert((token, asked_at)).0.clone()),
            (Err(error), Some((token, since))) if since.elapsed() < token.lifetime => {
                tracing::warn!(%error, "the token provider failed; using the last token meanwhile");
                Ok(token.clone())
            }
            (Err(error), _) => Err(error),
        }
    }

    fn message(&self, token: &OAuthToken) -> Result<String, String> {
        let value = token.value.expose();
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(
                "the token is empty, or holds more than printable ASCII without spaces".into()
            );
        }
        let mut message = format!("n,,\x01auth=Bearer {value}\x01");
        for (name, value) in
            self.extensions.iter().chain(&token.extensions).collect::<BTreeMap<_, _>>()
        {
            let letters = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
            if !letters || name == "auth" || !value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
            {
                return Err(format!(
                    "extension {name:?} needs a name of letters other than `auth`, and a value of \
                     printable ASCII"
                ));
            }
            message += &format!("{name}={value}\x01");
        }
        Ok(message + "\x01")
    }
}
