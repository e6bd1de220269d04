//! Keys of other clients that are not settings here: which to pass over, and which to refuse.

use super::{Role, guarded_keys, spelling};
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
    // These only matter with a mechanism or a handler, whose absence is reported where it counts.
    "sasl.kerberos.*", "sasl.login.*", "sasl.oauthbearer.*", "sasl.client.callback.handler.class",
    "enable.sasl.oauthbearer.unsecure.jwt", "https.ca.*",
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

/// Decides about a key that is not a setting. Its value may be a secret, so it is never shown.
pub(super) fn admit<R: Role>(settings: &R, key: &str, value: &str) -> Result<(), String> {
    if let Some(guarded) = guarded_keys::<R>().find(|guarded| guarded.key == key) {
        let harmless = guarded.harmless.iter().any(|word| word.eq_ignore_ascii_case(value));
        return if harmless || value.is_empty() { Ok(()) } else { Err(guarded.advice.into()) };
    }
    let mut patterns = IGNORED.iter().chain(R::IGNORED.iter().copied().flatten());
    let ignored = patterns.any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix) && !spelling::is_slip::<R>(key),
        None => key == *pattern,
    });
    if ignored {
        event!(settings, Debug, key = spelling::printable(key);
            "ignoring a setting of another client");
        return Ok(());
    }
    if let Some(meant) = spelling::probably_meant::<R>(key) {
        return Err(format!("no such setting; did you mean `{meant}`?"));
    }
    if spelling::words(key).iter().any(|word| ["ssl", "tls", "sasl", "security"].contains(&&**word))
    {
        let nearest = spelling::nearest::<R>(key);
        return Err(format!(
            "no such setting, and one about security is never ignored; the nearest is `{nearest}`"
        ));
    }
    event!(settings, Warn, key = spelling::printable(key); "ignoring an unknown setting");
    Ok(())
}
