//! OAUTHBEARER (RFC 7628).

use std::{collections::BTreeMap, time::Duration};

use futures_core::future::BoxFuture;
use tokio::{sync::Mutex, time::Instant};

use super::{Exchange, Mechanism};
use crate::{
    BoxError, Error,
    config::{DynTokenProvider, OAuthToken, Settings},
    trace::event,
};

pub(super) struct OAuth {
    provider: DynTokenProvider,
    /// How long the provider may take. Less than a login may, so that the error names the culprit.
    patience: Duration,
    /// Those from the settings.
    extensions: BTreeMap<String, String>,
    /// The latest token, and when it was asked for. Locked while the provider runs.
    latest: Mutex<Option<(OAuthToken, Instant)>>,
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
        let provider = settings.token_provider.clone().ok_or_else(|| {
            let problem = "OAUTHBEARER needs a `token_provider`; login handler \
                           classes and token endpoints in the settings are not used";
            Error::config("sasl.mechanism", problem)
        })?;
        let java = settings.sasl_jaas_config.iter().flat_map(|jaas| jaas.extensions.clone());
        let librdkafka = settings.sasl_oauthbearer_extensions.iter().flat_map(|e| e.0.clone());
        let extensions = java.chain(librdkafka).collect();
        let patience = settings.connection_setup_timeout.min(settings.request_timeout).mul_f64(0.8);
        Ok(Self { provider, patience, extensions, latest: Mutex::new(None) })
    }

    async fn log_in(&self, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let token = self.token(exchange.channel.context.settings()).await;
        let token =
            token.map_err(|e| exchange.refusal(format!("the token provider failed: {e}")))?;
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
        self.latest.lock().await.take_if(|(latest, _)| latest.value == token.value);
        Err(refusal)
    }

    /// A session ends no later than its token, and is renewed after 85% of its time. By then the
    /// token is past four fifths of its own, so a renewal never repeats one that is about to expire.
    async fn token(&self, settings: &Settings) -> Result<OAuthToken, BoxError> {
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
                event!(settings, Warn, error = display(&error);
                    "the token provider failed; using the last token meanwhile");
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
