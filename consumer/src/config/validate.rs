//! Settings that depend on each other.
//!
//! A default gives way to a setting that was given. Two given settings that disagree are an error.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    GroupProtocol, SaslMechanism, Settings,
    settings::{self, ASSIGNORS, BOOTSTRAP_SERVERS},
    value::MOST,
};
use crate::Error;

/// The settings that were given a value.
struct Given(BTreeSet<&'static str>);

impl Given {
    fn has(&self, key: &str) -> bool {
        debug_assert!(settings::find(key).is_some_and(|setting| setting.key == key));
        self.0.contains(key)
    }

    fn first(&self, keys: &[&'static str]) -> Option<&'static str> {
        keys.iter().copied().find(|key| self.has(key))
    }

    /// Refuses the first of `keys` that was given.
    fn refuse(&self, keys: &[&'static str], problem: impl Into<String>) -> Result<(), Error> {
        self.first(keys).map_or(Ok(()), |key| Err(Error::config(key, problem)))
    }

    fn at_most_one(&self, keys: &[&'static str]) -> Result<(), Error> {
        match keys.iter().filter(|key| self.has(key)).collect::<Vec<_>>()[..] {
            [one, other, ..] => Err(Error::config(*one, format!("`{other}` is set too; keep one"))),
            _ => Ok(()),
        }
    }

    /// Makes `low` at most `high`.
    fn order<T: Copy + Ord>(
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

pub(super) fn settle(
    mut settings: Settings,
    outcomes: BTreeMap<&'static str, Result<(), String>>,
) -> Result<Settings, Error> {
    let mut given = Given(BTreeSet::new());
    for (key, outcome) in outcomes {
        outcome.map_err(|problem| Error::config(key, problem))?;
        if settings::find(key).is_some_and(|setting| (setting.show)(&settings).is_some()) {
            given.0.insert(key);
        }
    }
    if settings.bootstrap_servers.is_empty() {
        return Err(Error::config(BOOTSTRAP_SERVERS, "is required: a list of host:port"));
    }
    group(&mut settings, &given)?;
    assignors(&settings)?;
    limits(&mut settings, &given)?;
    let protocol = settings.security_protocol;
    if let Some(prefix) = settings.bootstrap_protocols.iter().find(|&&prefix| prefix != protocol) {
        let problem = format!("has the prefix {prefix}://, but `security.protocol` is {protocol}");
        return Err(Error::config(BOOTSTRAP_SERVERS, problem));
    }
    sasl(&mut settings, &given)?;
    tls(&settings, &given)?;
    Ok(settings)
}

fn group(s: &mut Settings, given: &Given) -> Result<(), Error> {
    if s.group_id.is_none() {
        given.refuse(&["group.instance.id"], "needs `group.id`")?;
        if s.enable_auto_commit {
            given.refuse(&["enable.auto.commit"], "needs `group.id`, the group to commit for")?;
        }
        s.enable_auto_commit = false;
    }
    match s.group_protocol {
        GroupProtocol::Classic => given.refuse(
            &["group.remote.assignor"],
            "needs `group.protocol=consumer`; a classic group uses `partition.assignment.strategy`",
        )?,
        GroupProtocol::Consumer => {
            given.refuse(
                &[ASSIGNORS],
                "with `group.protocol=consumer` the broker assigns partitions; choose its assignor \
                 with `group.remote.assignor`, or use `group.protocol=classic`",
            )?;
            for key in ["session.timeout.ms", "heartbeat.interval.ms"] {
                let problem = format!(
                    "with `group.protocol=consumer` the broker decides this; remove it and set \
                     `group.consumer.{key}` on the broker, or use `group.protocol=classic`"
                );
                given.refuse(&[key], problem)?;
            }
        }
    }
    if !given.has("heartbeat.interval.ms") {
        s.heartbeat_interval = s.heartbeat_interval.min(s.session_timeout / 3);
    } else if s.heartbeat_interval >= s.session_timeout {
        let session = s.session_timeout.as_millis();
        let problem = format!("must be below `session.timeout.ms`, which is {session}");
        return Err(Error::config("heartbeat.interval.ms", problem));
    }
    Ok(())
}

fn assignors(s: &Settings) -> Result<(), Error> {
    let refuse = |problem: String| Err(Error::config(ASSIGNORS, problem));
    let mut names = BTreeSet::new();
    for name in s.assignors.iter().map(|assignor| assignor.name()) {
        if name.is_empty() || name.len() > i16::MAX as usize {
            return refuse(format!("an assignor's name must have 1 to {} bytes", i16::MAX));
        }
        if !names.insert(name) {
            return refuse(format!("lists {name:?} twice"));
        }
    }
    if names.is_empty() { refuse("needs at least one assignor".into()) } else { Ok(()) }
}

fn limits(s: &mut Settings, given: &Given) -> Result<(), Error> {
    /// What a fetch response holds beside records, for some ten thousand partitions.
    const ENVELOPE: usize = 1 << 20;

    given.order(
        ("retry.backoff.ms", &mut s.retry_backoff),
        ("retry.backoff.max.ms", &mut s.retry_backoff_max),
    )?;
    given.order(
        ("reconnect.backoff.ms", &mut s.reconnect_backoff),
        ("reconnect.backoff.max.ms", &mut s.reconnect_backoff_max),
    )?;
    given.order(
        ("prefetch.min.bytes", &mut s.prefetch_min_bytes),
        ("prefetch.max.bytes", &mut s.prefetch_max_bytes),
    )?;

    if !given.has("receive.message.max.bytes") {
        let largest = s.fetch_max_bytes.max(s.max_partition_fetch_bytes);
        s.max_response_bytes = s.max_response_bytes.max(largest + ENVELOPE).min(MOST);
    } else if !given.has("fetch.max.bytes") {
        let room = s.max_response_bytes - ENVELOPE.min(s.max_response_bytes / 2);
        s.fetch_max_bytes = s.fetch_max_bytes.min(room);
    } else if s.fetch_max_bytes >= s.max_response_bytes {
        return Err(Error::config("fetch.max.bytes", "must be below `receive.message.max.bytes`"));
    }

    if s.decode_tasks > 256 {
        return Err(Error::config("decode.tasks", "expected a whole number from 0 to 256"));
    }
    // librdkafka turns the trigger off with zero.
    s.rebootstrap_trigger =
        s.rebootstrap_trigger.filter(|after| s.rebootstrap.0 && !after.is_zero());
    Ok(())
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
        return given.refuse(&keys, problem);
    }

    let Some(mechanism) = s.sasl_mechanism else {
        let problem = format!(
            "is required, since `security.protocol` is {protocol}: PLAIN, SCRAM-SHA-256, \
             SCRAM-SHA-512 or OAUTHBEARER. Kerberos, which other clients default to, is not supported"
        );
        return Err(Error::config("sasl.mechanism", problem));
    };
    match (mechanism, &s.token_provider) {
        (SaslMechanism::OAuthBearer, _) => return Ok(()),
        (_, Some(_)) => {
            let problem = format!("would be ignored, since `sasl.mechanism` is {mechanism}");
            return Err(Error::config("token_provider", problem));
        }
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
    let material = [TRUST, CERTIFICATE, KEY].concat();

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
        let keys: Vec<_> = given.0.iter().copied().filter(|key| key.contains("ssl.")).collect();
        return given.refuse(&keys, "would be ignored, since `rustls_config` is set too; keep one");
    }
    if !protocol.uses_tls() {
        return given.refuse(&material, unused);
    }
    if cfg!(not(feature = "tls")) {
        let problem = format!("{protocol} needs the `tls` feature of ottla-consumer");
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

impl Settings {
    /// As in Java, the member's own list decides, and not the assignor that the group elects.
    pub(crate) fn rebalance_protocol(&self) -> ottla_assignor::RebalanceProtocol {
        use ottla_assignor::RebalanceProtocol::{Cooperative, Eager};
        let eager = self.assignors.iter().any(|assignor| assignor.protocol() == Eager);
        if eager && self.group_protocol == GroupProtocol::Classic { Eager } else { Cooperative }
    }
}
