//! Bearer tokens, and where they come from.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use futures_core::future::BoxFuture;

use super::value::Secret;
use crate::BoxError;

/// A bearer token for SASL OAUTHBEARER.
/// `Debug` does not show it.
#[derive(Clone)]
#[must_use]
#[doc(alias = "OAuthBearerToken")]
pub struct OAuthToken {
    pub(crate) value: Secret,
    pub(crate) lifetime: Duration,
    pub(crate) extensions: BTreeMap<String, String>,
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
/// # use ottla_client::{BoxError, ClientConfig, OAuthToken, SaslMechanism, SecurityProtocol};
/// # async fn ask_identity_provider() -> Result<(String, u64), BoxError> { Err("offline".into()) }
/// let config = ClientConfig::new("kafka.example.com:9093")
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
    /// On an error the last token is used while it is valid; after that the application gets
    /// the error. The future is dropped if the login's deadline passes, so it must be cancel-safe.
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

pub type DynTokenProvider =
    Arc<dyn Fn() -> BoxFuture<'static, Result<OAuthToken, BoxError>> + Send + Sync>;

pub(super) fn erase_token_provider(provider: impl TokenProvider) -> DynTokenProvider {
    let provider = Arc::new(provider);
    Arc::new(move || {
        let provider = Arc::clone(&provider);
        Box::pin(async move { provider.token().await })
    })
}
