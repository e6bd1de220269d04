//! Logging in, and doing so again before the broker ends the session (KIP-368).

#[cfg(feature = "aws")]
mod aws;
mod credential;
#[cfg(any(feature = "oidc", feature = "aws"))]
mod http;
#[cfg(feature = "kerberos")]
mod kerberos;
mod oauth;
#[cfg(feature = "oidc")]
mod oidc;
mod plain;
mod scram;

use std::time::Duration;

use bytes::Bytes;
use futures_core::future::BoxFuture;
use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{SaslAuthenticateRequest, SaslHandshakeRequest},
};
use tokio::time::Instant;

use self::{credential::NoCredential, oauth::OAuth, plain::Plain, scram::Scram};
use super::{channel::Channel, versions::Versions};
use crate::{
    Error,
    config::{SaslMechanism, Secret, Settings},
};

/// One way to log in, with its credentials. All of a client's connections share it.
trait Mechanism: Send + Sync {
    /// Exchanges the messages of one login. The handshake has already named the mechanism.
    fn authenticate<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<(), Error>>;
}

pub(super) struct Sasl {
    name: SaslMechanism,
    mechanism: Box<dyn Mechanism>,
}

impl Sasl {
    pub(super) fn new(settings: &Settings) -> Result<Option<Self>, Error> {
        let Some(name) = settings.sasl_mechanism else { return Ok(None) };
        let user = settings.sasl_username.as_deref().unwrap_or_default();
        let password = settings.sasl_password.as_ref().map_or("", Secret::expose);
        let is_token = settings.sasl_jaas_config.as_ref().is_some_and(|jaas| jaas.delegation_token);
        let scram = |hash| Box::new(Scram::new(hash, user, password, is_token));
        let mechanism: Box<dyn Mechanism> = match name {
            SaslMechanism::Plain => Box::new(Plain::new(user, password)),
            SaslMechanism::ScramSha256 => scram(scram::Hash::Sha256),
            SaslMechanism::ScramSha512 => scram(scram::Hash::Sha512),
            SaslMechanism::OAuthBearer => Box::new(OAuth::new(settings)?),
            #[cfg(feature = "kerberos")]
            SaslMechanism::Gssapi => Box::new(kerberos::Kerberos::new(settings)?),
            #[cfg(not(feature = "kerberos"))]
            SaslMechanism::Gssapi => return Err(needs("sasl.mechanism", name, "kerberos")),
            #[cfg(feature = "aws")]
            SaslMechanism::AwsMskIam => Box::new(aws::MskIam::new(settings)),
            #[cfg(not(feature = "aws"))]
            SaslMechanism::AwsMskIam => return Err(needs("sasl.mechanism", name, "aws")),
        };
        Ok(Some(Self { name, mechanism }))
    }

    /// Logs in on a new connection. Returns when to renew the session, if it ever ends.
    pub(super) async fn log_in(
        &self,
        channel: &mut Channel,
        versions: &Versions,
    ) -> Result<Option<Instant>, Error> {
        self.authenticate(channel, versions, |channel| {
            let protocol = channel.context.settings().security_protocol;
            let advice = format!(
                "the port does not use SASL, but `security.protocol` is {protocol}; set it to {}, \
                 or use the port that does",
                protocol.with_sasl(false)
            );
            Error::authentication(&channel.broker, advice)
        })
        .await
    }

    /// Logs in again. A broker allows that once a second; sooner, a new connection has to do.
    pub(super) async fn renew(
        &self,
        channel: &mut Channel,
        versions: &Versions,
    ) -> Result<Option<Instant>, Error> {
        self.authenticate(channel, versions, |channel| {
            Error::connection(&channel.broker, "the broker would not renew the login")
        })
        .await
    }

    /// `unexpected` makes the error for a broker that expects no login at this point.
    async fn authenticate(
        &self,
        channel: &mut Channel,
        versions: &Versions,
        unexpected: fn(&Channel) -> Error,
    ) -> Result<Option<Instant>, Error> {
        let mechanism = self.name;
        let (code, offered) = handshake(channel, versions, mechanism.to_string()).await?;
        let version = versions.highest(ApiKey::SaslAuthenticate, &channel.broker)?;
        let mut exchange =
            Exchange { channel, version, mechanism, sent_at: Instant::now(), lifetime: None };
        match code {
            ErrorCode::NONE => {}
            ErrorCode::ILLEGAL_SASL_STATE => return Err(unexpected(exchange.channel)),
            ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
                let advice = format!("it is not enabled there; set `sasl.mechanism` to {offered}");
                return Err(exchange.refusal(advice));
            }
            code => return Err(exchange.refusal(code)),
        }
        self.mechanism.authenticate(&mut exchange).await?;

        // The broker only looks at the session when a request arrives, so it is enough to renew
        // before sending. The spread keeps connections from all renewing at once.
        let share = 0.85 + exchange.channel.context.rng().f64() * 0.05;
        let renew_after = exchange.lifetime.map(|lifetime| lifetime.mul_f64(share));
        Ok(renew_after.and_then(|after| exchange.sent_at.checked_add(after)))
    }
}

#[cfg(not(all(feature = "oidc", feature = "kerberos", feature = "aws")))]
fn needs(key: &str, what: impl std::fmt::Display, feature: &str) -> Error {
    Error::config(key, format!("{what} needs the `{feature}` feature"))
}

/// Asks a broker, on a connection without SASL, whether it wants a login.
pub(super) async fn check_not_required(
    channel: &mut Channel,
    versions: &Versions,
) -> Result<(), Error> {
    if versions.highest(ApiKey::SaslHandshake, &channel.broker).is_err() {
        return Ok(());
    }
    // A port with SASL refuses the empty name and lists its mechanisms. One without it objects to
    // the handshake as such, and carries on.
    let (code, offered) = handshake(channel, versions, String::new()).await?;
    if code != ErrorCode::UNSUPPORTED_SASL_MECHANISM {
        return Ok(());
    }
    let protocol = channel.context.settings().security_protocol;
    let advice = format!(
        "the port requires SASL, but `security.protocol` is {protocol}; set it to {}, and \
         `sasl.mechanism` to {offered}",
        protocol.with_sasl(true)
    );
    Err(Error::authentication(&channel.broker, advice))
}

/// Returns the outcome, and the broker's mechanisms as text for a message.
async fn handshake(
    channel: &mut Channel,
    versions: &Versions,
    mechanism: String,
) -> Result<(ErrorCode, String), Error> {
    let version = versions.highest(ApiKey::SaslHandshake, &channel.broker)?;
    let mut response =
        channel.call(&SaslHandshakeRequest { mechanism, ..Default::default() }, version).await?;
    response.mechanisms.sort();
    Ok((response.error_code, printable(&response.mechanisms.join(" or "))))
}

/// A broker's words, made fit for one line of a log.
fn printable(text: &str) -> String {
    text.chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The messages of one login.
struct Exchange<'a> {
    channel: &'a mut Channel,
    version: i16,
    mechanism: SaslMechanism,
    /// When the latest message was sent. A session cannot have begun earlier.
    sent_at: Instant,
    /// How long the session lasts, by the latest reply, if it ever ends.
    lifetime: Option<Duration>,
}

impl Exchange<'_> {
    /// Sends one message, and returns the broker's.
    async fn step(&mut self, message: impl Into<Bytes>) -> Result<Bytes, Error> {
        let request = SaslAuthenticateRequest { auth_bytes: message.into(), ..Default::default() };
        self.sent_at = Instant::now();
        let response = self.channel.call(&request, self.version).await?;
        let millis = u64::try_from(response.session_lifetime_ms).ok().filter(|&millis| millis > 0);
        self.lifetime = millis.map(Duration::from_millis);
        match (response.error_code, response.error_message.as_deref()) {
            (ErrorCode::NONE, _) => Ok(response.auth_bytes),
            (code, None | Some("")) => Err(self.refusal(code)),
            (_, Some(reason)) => Err(self.refusal(reason)),
        }
    }

    fn without_credential(&self, why: NoCredential) -> Error {
        match why {
            NoCredential::Refused(reason) => self.refusal(reason),
            NoCredential::Unavailable(reason) => {
                let reason = format!("{}: {}", self.mechanism, printable(&reason));
                Error::connection(&self.channel.broker, reason)
            }
        }
    }

    fn refusal(&self, reason: impl ToString) -> Error {
        let reason = format!("{}: {}", self.mechanism, printable(&reason.to_string()));
        Error::authentication(&self.channel.broker, reason)
    }
}
