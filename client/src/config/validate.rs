//! Settings that depend on each other.
//!
//! A default gives way to a setting that was given. Two given settings that disagree are an error.

use std::collections::{BTreeMap, BTreeSet};

use super::{BOOTSTRAP_SERVERS, Role, SaslMechanism, SecurityProtocol, Settings, find, logins};
use crate::{Error, trace::event};

/// The settings that were given a value.
pub struct Given {
    keys: BTreeSet<&'static str>,
    is_key: fn(&str) -> bool,
}

impl Given {
    pub fn has(&self, key: &str) -> bool {
        debug_assert!((self.is_key)(key), "{key} is not the name of a setting");
        self.keys.contains(key)
    }

    pub fn first(&self, keys: &[&'static str]) -> Option<&'static str> {
        keys.iter().copied().find(|key| self.has(key))
    }

    /// Refuses the first of `keys` that was given.
    pub fn refuse(&self, keys: &[&'static str], problem: impl Into<String>) -> Result<(), Error> {
        self.first(keys).map_or(Ok(()), |key| Err(Error::config(key, problem)))
    }

    /// Warns of each of `keys` that was given.
    pub fn ignore(&self, settings: &Settings, keys: &[&'static str], why: &str) {
        for key in keys.iter().filter(|key| self.has(key)) {
            event!(settings, Warn, key = *key; "ignoring a setting, since {why}");
        }
    }

    /// For settings that `security.protocol` has no use for. If that was left at its default, it was
    /// probably forgotten, and going on would connect with less security than was meant.
    fn unused(&self, s: &Settings, keys: &[&'static str], problem: String) -> Result<(), Error> {
        if !self.has("security.protocol") {
            return self.refuse(keys, problem);
        }
        self.ignore(s, keys, &format!("`security.protocol` is {}", s.security_protocol));
        Ok(())
    }

    pub fn at_most_one(&self, keys: &[&'static str]) -> Result<(), Error> {
        match keys.iter().filter(|key| self.has(key)).collect::<Vec<_>>()[..] {
            [one, other, ..] => Err(Error::config(*one, format!("`{other}` is set too; keep one"))),
            _ => Ok(()),
        }
    }

    /// Makes `low` at most `high`.
    pub fn order<T: Copy + Ord>(
        &self,
        (low_key, low): (&str, &mut T),
        (high_key, high): (&str, &mut T),
    ) -> Result<(), Error> {
        match (self.has(low_key), self.has(high_key)) {
            _ if low <= high => {}
            (true, true) => {
                return Err(Error::config(low_key, format!("must not be above `{high_key}`")));
            }
            (true, false) => *high = *low,
            (false, _) => *low = *high,
        }
        Ok(())
    }
}

pub(super) fn settle<R: Role>(
    mut settings: R,
    outcomes: BTreeMap<&'static str, Result<(), String>>,
) -> Result<R, Error> {
    let is_key = |key: &str| find::<R>(key).is_some_and(|setting| setting.key == key);
    let mut given = Given { keys: BTreeSet::new(), is_key };
    for (key, outcome) in outcomes {
        outcome.map_err(|problem| Error::config(key, problem))?;
        if find::<R>(key).is_some_and(|setting| (setting.show)(&settings).is_some()) {
            given.keys.insert(key);
        }
    }
    if settings.bootstrap_servers.is_empty() {
        return Err(Error::config(BOOTSTRAP_SERVERS, "is required: a list of host:port"));
    }
    settings.settle(&given)?;
    limits(&mut settings, &given);
    let protocol = settings.security_protocol;
    // Java ignores a prefix, and so may we unless it asks for more security than the protocol gives.
    let asks_more = |prefix: &&SecurityProtocol| {
        prefix.uses_tls() && !protocol.uses_tls() || prefix.uses_sasl() && !protocol.uses_sasl()
    };
    if let Some(prefix) = settings.bootstrap_servers.protocols.iter().find(asks_more) {
        let problem = format!("has the prefix {prefix}://, but `security.protocol` is {protocol}");
        return Err(Error::config(BOOTSTRAP_SERVERS, problem));
    }
    sasl(&mut settings, &given)?;
    #[cfg(feature = "aws")]
    logins::check_aws(&settings)?;
    tls(&settings, &given)?;
    settings.given = given.keys;
    Ok(settings)
}

fn limits(s: &mut Settings, given: &Given) {
    // As in Java, a first pause above the longest is cut down to it.
    if given.has("retry.backoff.max.ms") && s.retry_backoff > s.retry_backoff_max {
        given.ignore(s, &["retry.backoff.ms"], "it is above `retry.backoff.max.ms`");
        s.retry_backoff = s.retry_backoff_max;
    }
    if given.has("reconnect.backoff.max.ms") && s.reconnect_backoff > s.reconnect_backoff_max {
        given.ignore(s, &["reconnect.backoff.ms"], "it is above `reconnect.backoff.max.ms`");
        s.reconnect_backoff = s.reconnect_backoff_max;
    }
    s.retry_backoff_max = s.retry_backoff_max.max(s.retry_backoff);
    s.reconnect_backoff_max = s.reconnect_backoff_max.max(s.reconnect_backoff);

    // librdkafka turns the trigger off with zero.
    s.rebootstrap_trigger =
        s.rebootstrap_trigger.filter(|after| s.rebootstrap.0 && !after.is_zero());
}

fn sasl(s: &mut Settings, given: &Given) -> Result<(), Error> {
    let protocol = s.security_protocol;
    if !protocol.uses_sasl() {
        let problem = format!(
            "would be ignored, since `security.protocol` is {protocol}; set that to {}",
            if protocol.uses_tls() { "SASL_SSL" } else { "SASL_SSL or SASL_PLAINTEXT" }
        );
        if s.token_provider.is_some() {
            return Err(Error::config("token_provider", problem));
        }
        let keys = ["sasl.mechanism", "sasl.jaas.config", "sasl.username", "sasl.password"];
        s.sasl_mechanism = None;
        return given.unused(s, &keys, problem);
    }

    s.sasl_mechanism = s.sasl_mechanism.or_else(|| logins::implied_mechanism(s, given));
    let Some(mechanism) = s.sasl_mechanism else {
        let problem = format!(
            "is required, since `security.protocol` is {protocol}: PLAIN, SCRAM-SHA-256, \
             SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM, or GSSAPI, which other clients default to"
        );
        return Err(Error::config("sasl.mechanism", problem));
    };
    match (mechanism, &s.token_provider) {
        (SaslMechanism::OAuthBearer, _) => return Ok(()),
        (_, Some(_)) => {
            let problem = format!("would be ignored, since `sasl.mechanism` is {mechanism}");
            return Err(Error::config("token_provider", problem));
        }
        (SaslMechanism::Gssapi | SaslMechanism::AwsMskIam, None) => return Ok(()),
        (_, None) => {}
    }

    if let Some(jaas) = &s.sasl_jaas_config {
        s.sasl_username = s.sasl_username.take().or_else(|| jaas.username.clone());
        s.sasl_password = s.sasl_password.take().or_else(|| jaas.password.clone());
    }
    let password = s.sasl_password.as_ref().map(|password| password.expose());
    for (key, text) in [("sasl.username", s.sasl_username.as_deref()), ("sasl.password", password)]
    {
        if text.is_none_or(str::is_empty) {
            let problem = format!("{mechanism} needs it, here or in `sasl.jaas.config`");
            return Err(Error::config(key, problem));
        }
        if text.is_some_and(|text| text.contains('\0')) {
            return Err(Error::config(key, "must not hold a NUL character"));
        }
    }
    Ok(())
}

fn tls(s: &Settings, given: &Given) -> Result<(), Error> {
    const TRUST: [&str; 3] = ["ssl.ca.location", "ssl.ca.pem", "ssl.truststore.location"];
    const CERTIFICATE: [&str; 3] =
        ["ssl.certificate.location", "ssl.certificate.pem", "ssl.keystore.location"];
    const KEY: [&str; 3] = ["ssl.key.location", "ssl.key.pem", "ssl.keystore.location"];
    let material = [&TRUST[..], &CERTIFICATE, &KEY[..2]].concat();

    let protocol = s.security_protocol;
    let unused = format!(
        "would be ignored, since `security.protocol` is {protocol}; set that to {}",
        protocol.with_tls(true)
    );
    #[cfg(feature = "tls")]
    if s.rustls_config.is_some() {
        if !protocol.uses_tls() {
            return Err(Error::config("rustls_config", unused));
        }
        let keys: Vec<_> = given.keys.iter().copied().filter(|key| key.contains("ssl.")).collect();
        return given.refuse(&keys, "would be ignored, since `rustls_config` is set too; keep one");
    }
    if !protocol.uses_tls() {
        return given.unused(s, &material, unused);
    }
    if cfg!(not(feature = "tls")) {
        let problem = format!("{protocol} needs the `tls` feature");
        return Err(Error::config("security.protocol", problem));
    }

    given.at_most_one(&CERTIFICATE)?;
    given.at_most_one(&KEY)?;
    if given.first(&KEY).is_none() {
        given.refuse(
            &CERTIFICATE,
            "needs its private key, in `ssl.key.location` or `ssl.key.pem`",
        )?;
    }
    if given.first(&CERTIFICATE).is_none() {
        let problem =
            "needs its certificate, in `ssl.certificate.location` or `ssl.certificate.pem`";
        given.refuse(&KEY, problem)?;
    }
    Ok(())
}
