//! OAUTHBEARER (RFC 7628).

use std::{collections::BTreeMap, time::Duration};

use futures_core::future::BoxFuture;

use super::{
    Exchange, Mechanism,
    credential::{self, Cached, NoCredential},
};
use crate::{
    Error,
    config::{DynTokenProvider, OAuthToken, Settings, TokenSource},
};

pub(super) struct OAuth {
    issuer: Issuer,
    /// Those from the settings.
    extensions: BTreeMap<String, String>,
    latest: Cached<OAuthToken>,
}

enum Issuer {
    Application(DynTokenProvider),
    #[cfg(feature = "oidc")]
    Oidc(super::oidc::Oidc),
    #[cfg(feature = "aws")]
    Aws(Box<super::aws::MskIam>),
}

impl Issuer {
    fn new(settings: &Settings) -> Result<Self, Error> {
        match settings.token_source() {
            Some(TokenSource::Application(provider)) => Ok(Self::Application(provider.clone())),
            #[cfg(feature = "oidc")]
            Some(TokenSource::Endpoint) => super::oidc::Oidc::new(settings).map(Self::Oidc),
            #[cfg(not(feature = "oidc"))]
            Some(TokenSource::Endpoint) => {
                Err(super::needs("sasl.oauthbearer.token.endpoint.url", "a token endpoint", "oidc"))
            }
            #[cfg(feature = "aws")]
            Some(TokenSource::Aws) => Ok(Self::Aws(Box::new(super::aws::MskIam::new(settings)))),
            #[cfg(not(feature = "aws"))]
            Some(TokenSource::Aws) => {
                Err(super::needs("sasl.login.callback.handler.class", "MSK's IAM login", "aws"))
            }
            None => Err(Error::config(
                "sasl.mechanism",
                "OAUTHBEARER needs `sasl.oauthbearer.token.endpoint.url`, or a `token_provider` \
                 to do what a login handler class does in Java",
            )),
        }
    }

    /// A new token for the broker at `host` and its like, and how long it lasts.
    #[cfg_attr(not(feature = "aws"), expect(unused_variables))]
    async fn token(
        &self,
        settings: &Settings,
        host: &str,
    ) -> Result<(OAuthToken, Duration), NoCredential> {
        let token = match self {
            Self::Application(provider) => {
                let patience = credential::patience(settings);
                let token = tokio::time::timeout(patience, provider()).await;
                let token =
                    token.unwrap_or_else(|_| Err(format!("no token in {patience:?}").into()));
                token
                    .map_err(|e| NoCredential::Refused(format!("the token provider failed: {e}")))?
            }
            #[cfg(feature = "oidc")]
            Self::Oidc(oidc) => oidc.token(settings).await?,
            #[cfg(feature = "aws")]
            Self::Aws(aws) => aws.token(settings, host).await?,
        };
        let lifetime = token.lifetime;
        Ok((token, lifetime))
    }
}

impl Mechanism for OAuth {
    fn authenticate<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.log_in(exchange))
    }
}

impl OAuth {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let java = settings.sasl_jaas_config.iter().flat_map(|jaas| jaas.extensions.clone());
        let librdkafka = settings.sasl_oauthbearer_extensions.iter().flat_map(|e| e.0.clone());
        let extensions = java.chain(librdkafka).collect();
        Ok(Self { issuer: Issuer::new(settings)?, extensions, latest: Cached::new() })
    }

    async fn log_in(&self, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let (settings, host) = (exchange.channel.context.settings(), &exchange.channel.broker.host);
        let token = self.latest.get(settings, self.issuer.token(settings, host)).await;
        let token = token.map_err(|why| exchange.without_credential(why))?;
        let message = self.message(&token).map_err(|problem| exchange.refusal(problem))?;
        let refusal = match exchange.step(message).await {
            Ok(response) if response.is_empty() => return Ok(()),
            Ok(response) => {
                // The broker waits for this acknowledgement, and then repeats its refusal.
                let _ = exchange.step("\x01").await;
                let reason = String::from_utf8_lossy(&response);
                let reason = reason.replace(token.value.expose(), "[redacted]");
                exchange.refusal(format!("the broker refused the token: {reason}"))
            }
            Err(refusal @ Error::Authentication { .. }) => refusal,
            Err(other) => return Err(other),
        };
        self.latest.forget(|latest| latest.value == token.value).await;
        Err(refusal)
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
