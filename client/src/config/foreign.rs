//! What other clients' files hold that is not a setting here, or not a value that it takes.
//!
//! What Java or librdkafka reads is read here too, with a warning for a line that is ignored. A line
//! is refused only if ignoring it would weaken security or change which records are read.

use super::{
    Config, Role,
    batch::{Entry, Origin},
    guarded::Condition,
    guarded_keys, spelling,
    value::MOST,
};
use crate::trace::event;

/// Keys that change nothing that an application relies on. `*` stands for any ending.
#[rustfmt::skip]
pub const IGNORED: &[&str] = &[
    // Serialization, and libraries that share the file.
    "key.deserializer*", "value.deserializer*", "key.serializer*", "value.serializer*",
    "key.converter*", "value.converter*", "deserializer.encoding", "serializer.encoding",
    "schema.registry.*", "basic.auth.*", "bearer.auth.*", "specific.avro.reader",
    "auto.register.schemas", "use.latest.version", "confluent.*", "spring.json.*",
    "spring.deserializer.*", "dotnet.*", "go.*", "application.id", "admin.*",
    // Brokers, Connect workers and old clients that share the file.
    "zookeeper.*", "listeners*", "listener.*", "advertised.listeners", "rest.*", "config.providers.*",
    "config.storage.*", "offset.storage.*", "status.storage.*", "offset.flush.*", "plugin.path",
    "security.inter.broker.protocol", "sasl.enabled.mechanisms", "sasl.mechanism.inter.broker.protocol",
    "sasl.mechanism.controller.protocol", "ssl.principal.mapping.rules",
    // Other clients' metrics, logs and plug-ins.
    "interceptor.classes", "plugin.library.paths", "metric.reporters", "metrics.*",
    "auto.include.jmx.reporter", "enable.metrics.push", "statistics.interval.ms", "debug", "log.*",
    "log_level", "client.software.*", "builtin.features", "internal.*", "share.*",
    // Other clients' tuning.
    "api.version.*", "broker.version.fallback", "broker.address.*", "client.dns.lookup",
    "coordinator.query.interval.ms", "enable.random.seed", "enable.sparse.connections",
    "fetch.error.backoff.ms", "fetch.queue.backoff.ms", "max.in.flight*", "queued.*",
    "consume.callback.max.messages", "metadata.request.timeout.ms",
    "socket.blocking.max.ms", "socket.connection.setup.timeout.max.ms", "socket.keepalive.enable",
    "socket.max.fails", "socket.nagle.disable", "topic.metadata.propagation.max.ms",
    "topic.metadata.refresh.fast.*", "topic.metadata.refresh.sparse", "offset.store.path",
    "offset.store.sync.interval.ms",
    "bootstrap.resolve.timeout.ms", "reconnect.backoff.jitter.ms", "enabled_events",
    // These only matter with a mechanism or a handler, whose absence is reported where it counts.
    "sasl.kerberos.*", "sasl.login.*", "sasl.oauthbearer.*", "sasl.client.callback.handler.class",
    "enable.sasl.oauthbearer.unsecure.jwt",
    // The choice of a cryptographic library.
    "security.providers", "ssl.provider", "ssl.providers", "ssl.keymanager.algorithm",
    "ssl.trustmanager.algorithm", "ssl.secure.random.implementation", "ssl.ca.certificate.stores",
    "ssl.client.auth", "ssl.engine.id",
];

/// Kafka's settings for producers, which other kinds of client pass over in a shared file.
#[rustfmt::skip]
pub const PRODUCER_KEYS: &[&str] = &[
    "producer.*",
    "acks", "request.required.acks", "retries", "message.send.max.retries", "batch.size",
    "batch.num.messages", "linger.ms", "buffer.memory", "compression.*", "delivery.*",
    "enable.idempotence", "enable.gapless.guarantee", "max.block.ms", "max.request.size",
    "message.max.bytes", "message.copy.max.bytes", "message.timeout.ms", "metadata.max.idle.ms",
    "partitioner*", "queue.buffering.*", "queuing.strategy", "sticky.partitioning.linger.ms",
    "transaction.*", "transactional.id",
];

/// Kafka's settings for consumers, which other kinds of client pass over in a shared file.
#[rustfmt::skip]
pub const CONSUMER_KEYS: &[&str] = &[
    "consumer.*", "group.*", "session.timeout.ms", "heartbeat.interval.ms", "max.poll.*", "auto.commit.*",
    "enable.auto.commit", "enable.auto.offset.store", "enable.partition.eof", "auto.offset.reset",
    "partition.assignment.strategy", "isolation.level", "check.crcs", "fetch.*", "client.rack",
    "max.partition.fetch.bytes", "exclude.internal.topics", "offset.store.method", "topic.blacklist",
];

impl<R: Role> Config<R> {
    /// Decides about a key that is not a setting. Its value may be a secret, so it is never shown.
    ///
    /// `has_placeholder` says whether a setting that came with it holds `${...}`.
    pub(super) fn admit(
        &mut self,
        entry: &Entry,
        origin: Origin,
        has_placeholder: bool,
    ) -> Result<(), String> {
        let (key, is_shared) = (entry.key.as_str(), origin == Origin::Shared);
        let ignore = |settings: &R, what: &str| {
            entry.warn(settings, what);
            Ok(())
        };
        if let Some(guarded) = guarded_keys::<R>().find(|guarded| guarded.key == key) {
            self.tolerated.remove(guarded.key);
            let is_harmless = |word: &&str| word.eq_ignore_ascii_case(&entry.value);
            if entry.value.is_empty() || guarded.harmless.iter().any(is_harmless) {
                return Ok(());
            }
            let may_ignore = match guarded.ignored_if {
                Condition::Never => false,
                Condition::InFile => is_shared,
                Condition::NoPlaceholder => is_shared && !has_placeholder,
                Condition::Setting(other, value) => self.get(other).is_some_and(|it| it == value),
            };
            if !may_ignore {
                return Err(guarded.advice.into());
            }
            self.tolerated.insert(guarded.key);
            return ignore(&self.settings, "ignoring a setting of another client");
        }

        let mut patterns = IGNORED.iter().chain(R::IGNORED.iter().copied().flatten());
        let is_known = patterns.any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => key.starts_with(prefix) && !spelling::is_slip::<R>(key),
            None => key == *pattern,
        });
        if is_known && is_shared {
            return ignore(&self.settings, "ignoring a setting of another client");
        } else if is_known {
            let key = looks_like_key(key).then_some(key);
            event!(self.settings, Debug, key = key; "ignoring a setting of another client");
            return Ok(());
        }

        if let Some(meant) = spelling::probably_meant::<R>(key) {
            // A Connect worker's file has `consumer.security.protocol` beside `security.protocol`.
            let is_beside_it = self.given.contains_key(meant) && spelling::is_prefixed(key, meant);
            return if is_beside_it {
                ignore(&self.settings, &format!("ignoring a setting in favour of `{meant}`"))
            } else if is_shared && !is_vital::<R>(meant) {
                ignore(
                    &self.settings,
                    &format!("ignoring an unknown setting; did you mean `{meant}`?"),
                )
            } else {
                Err(format!("no such setting; did you mean `{meant}`?"))
            };
        }

        // With a word before it, as in `database.ssl.mode`, it is some other program's.
        let words = spelling::words(key);
        let is_ours = !is_shared || !self.given.contains_key("security.protocol");
        let words = &words[..if is_ours { words.len() } else { words.len().min(1) }];
        if looks_like_key(key) && words.iter().any(|word| SECURITY.contains(&&**word)) {
            let nearest = spelling::nearest::<R>(key);
            return Err(format!(
                "no such setting, and one about security is never ignored; the nearest is `{nearest}`"
            ));
        }
        ignore(&self.settings, "ignoring an unknown setting")
    }

    /// Refuses a key that was let through for the sake of a setting that has changed since.
    pub(super) fn check_tolerated(&self) -> Result<(), crate::Error> {
        for guarded in guarded_keys::<R>().filter(|guarded| self.tolerated.contains(guarded.key)) {
            if let Condition::Setting(other, value) = guarded.ignored_if
                && self.get(other).is_none_or(|it| it != value)
            {
                return Err(crate::Error::config(guarded.key, guarded.advice));
            }
        }
        Ok(())
    }
}

const SECURITY: [&str; 4] = ["ssl", "tls", "sasl", "security"];

/// Whether doing without this setting could weaken security, or change which records are read.
fn is_vital<R: Role>(key: &str) -> bool {
    let is_refused =
        |guarded: &super::Guarded| guarded.key == key && guarded.ignored_if != Condition::InFile;
    key == super::BOOTSTRAP_SERVERS
        || R::VITAL.contains(&key)
        || guarded_keys::<R>().any(is_refused)
        || key.split('.').any(|word| SECURITY.contains(&word))
}

/// As opposed to a stray line of PEM text, or of a password.
pub(super) fn looks_like_key(key: &str) -> bool {
    let is_dotted = key.contains(['.', '_']);
    let is_plain =
        |c: char| c.is_alphabetic() || "._-[]".contains(c) || (is_dotted && c.is_ascii_digit());
    key.chars().all(is_plain) && (is_dotted || key.len() <= 30)
}

/// Which of two names of one setting counts, if they are given different values.
pub(super) enum Precedence {
    /// Neither: it is an error.
    None,
    /// Java's name, in a file that was written for both clients.
    MainName,
    Lower,
}

pub(super) fn precedence<R: Role>(key: &str) -> Precedence {
    match key {
        // In librdkafka one is the time between refreshes and the other the age at which an entry
        // expires, so whichever is lower decides.
        "metadata.max.age.ms" => Precedence::Lower,
        // librdkafka's group consumer ignores `auto.commit.enable`, and Java does not know it.
        "enable.auto.commit" => Precedence::MainName,
        _ if is_vital::<R>(key) => Precedence::None,
        _ => Precedence::MainName,
    }
}

/// What becomes of a value that another client takes and that has no exact equal here.
pub struct Adjusted {
    /// The nearest value, or `None` to ignore the line.
    pub value: Option<String>,
    /// The warning.
    pub why: &'static str,
}

impl Adjusted {
    pub fn to(value: impl ToString, why: &'static str) -> Option<Self> {
        Some(Self { value: Some(value.to_string()), why })
    }

    pub fn ignore(why: &'static str) -> Option<Self> {
        Some(Self { value: None, why })
    }
}

/// Adjusts the values of the shared settings.
pub(super) fn adjust(key: &str, value: &str) -> Option<Adjusted> {
    /// The times that Java reads as a `long`.
    const LONG: [&str; 8] = [
        "connections.max.idle.ms",
        "metadata.max.age.ms",
        "metadata.recovery.rebootstrap.trigger.ms",
        "reconnect.backoff.max.ms",
        "reconnect.backoff.ms",
        "retry.backoff.max.ms",
        "retry.backoff.ms",
        "socket.connection.setup.timeout.ms",
    ];
    match (key, value.parse::<i64>().ok()?) {
        ("topic.metadata.refresh.interval.ms", -1 | 0) => {
            Adjusted::ignore("metadata is still refreshed every `metadata.max.age.ms`")
        }
        ("metadata.max.age.ms", 0) => {
            Adjusted::to(1, "metadata is refreshed as often as back-off allows")
        }
        ("request.timeout.ms" | "default.api.timeout.ms", 0) => {
            Adjusted::ignore("ignoring a timeout of zero, which nothing could meet")
        }
        (_, millis) if millis > MOST as i64 && LONG.contains(&key) => {
            Adjusted::to(MOST, "using the longest time there is, about 25 days")
        }
        _ => None,
    }
}
