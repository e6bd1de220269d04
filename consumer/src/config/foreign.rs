//! Keys of other clients that are not settings here: which to pass over, and which to refuse.

use super::spelling;

/// Keys that change nothing that an application relies on. `*` stands for any ending.
#[rustfmt::skip]
pub(super) const IGNORED: &[&str] = &[
    // Serialization, and libraries that share the file.
    "key.deserializer*", "value.deserializer*", "key.serializer*", "value.serializer*",
    "key.converter*", "value.converter*", "deserializer.encoding", "serializer.encoding",
    "schema.registry.*", "basic.auth.*", "bearer.auth.*", "specific.avro.reader",
    "auto.register.schemas", "use.latest.version", "confluent.*", "spring.json.*",
    "spring.deserializer.*", "dotnet.*", "go.*", "application.id", "producer.*", "admin.*",
    // Producers.
    "acks", "request.required.acks", "retries", "message.send.max.retries", "batch.size",
    "batch.num.messages", "linger.ms", "buffer.memory", "compression.*", "delivery.*",
    "enable.idempotence", "enable.gapless.guarantee", "max.block.ms", "max.request.size",
    "message.max.bytes", "message.copy.max.bytes", "message.timeout.ms", "metadata.max.idle.ms",
    "partitioner*", "queue.buffering.*", "queuing.strategy", "sticky.partitioning.linger.ms",
    "transaction.*", "transactional.id",
    // Other clients' metrics, logs and plug-ins.
    "interceptor.classes", "plugin.library.paths", "metric.reporters", "metrics.*",
    "auto.include.jmx.reporter", "enable.metrics.push", "statistics.interval.ms", "debug", "log.*",
    "log_level", "client.software.*", "builtin.features", "internal.*", "share.*",
    // Other clients' tuning.
    "api.version.*", "broker.version.fallback", "broker.address.*", "client.dns.lookup",
    "coordinator.query.interval.ms", "enable.random.seed", "enable.sparse.connections",
    "fetch.error.backoff.ms", "fetch.queue.backoff.ms", "max.in.flight*", "queued.*",
    "consume.callback.max.messages", "metadata.cluster.check.enable", "metadata.request.timeout.ms",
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

/// A key that would be unsafe to ignore, unless its value is empty or one of `harmless`.
pub(super) struct Guarded {
    pub(super) key: &'static str,
    harmless: &'static [&'static str],
    advice: &'static str,
}

const fn guard(key: &'static str, harmless: &'static [&str], advice: &'static str) -> Guarded {
    Guarded { key, harmless, advice }
}

const STORES: &[&str] = &["JKS", "PKCS12", "PEM"];
const STORE_ADVICE: &str = "only JKS, PKCS12 and PEM stores can be read";
const USE_RUSTLS: &str =
    "not supported as a setting; build it into `ConsumerConfig::rustls_config`";

pub(super) const GUARDED: &[Guarded] = &[
    guard(
        "enable.auto.offset.store",
        &["true"],
        "there is no offset store, and ignoring this would commit unfinished work; remove it, and \
         use `poll_tracked` with acks, or `enable.auto.commit=false`",
    ),
    guard(
        "enable.partition.eof",
        &["false"],
        "there is no end-of-partition event; compare `position` with `end_offsets`",
    ),
    guard("offset.store.method", &["broker"], "offsets are only stored in the broker"),
    guard("group.protocol.type", &["consumer"], "only groups of type `consumer` can be joined"),
    guard("topic.blacklist", &[], "not supported; leave those topics out of the subscription"),
    guard("config.providers", &[], "placeholders are not expanded; `set` the values themselves"),
    guard("zookeeper.connect", &[], "consumers find the cluster through `bootstrap.servers`"),
    guard("ssl.truststore.type", STORES, STORE_ADVICE),
    guard("ssl.keystore.type", STORES, STORE_ADVICE),
    guard(
        "ssl.protocol",
        &["TLS", "SSL", "TLSv1.2", "TLSv1.3"],
        "only TLSv1.2 and TLSv1.3 are spoken; `ssl.enabled.protocols` chooses between them",
    ),
    guard("ssl.cipher.suites", &[], USE_RUSTLS),
    guard("ssl.curves.list", &[], USE_RUSTLS),
    guard("ssl.sigalgs.list", &[], USE_RUSTLS),
    guard("ssl.crl.location", &[], USE_RUSTLS),
    guard("ssl.engine.factory.class", &[], USE_RUSTLS),
    guard("ssl.engine.location", &[], USE_RUSTLS),
];

/// Decides about a key that is not a setting. Its value may be a secret, so it is never shown.
pub(super) fn admit(key: &str, value: &str) -> Result<(), String> {
    if let Some(guarded) = GUARDED.iter().find(|guarded| guarded.key == key) {
        let harmless = guarded.harmless.iter().any(|word| word.eq_ignore_ascii_case(value));
        return if harmless || value.is_empty() { Ok(()) } else { Err(guarded.advice.into()) };
    }
    let ignored = IGNORED.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix) && !spelling::is_slip(key),
        None => key == *pattern,
    });
    if ignored {
        tracing::debug!(key = spelling::printable(key), "ignoring a setting of another client");
        return Ok(());
    }
    if let Some(meant) = spelling::probably_meant(key) {
        return Err(format!("no such setting; did you mean `{meant}`?"));
    }
    if spelling::words(key).iter().any(|word| ["ssl", "tls", "sasl", "security"].contains(&&**word))
    {
        let nearest = spelling::nearest(key);
        return Err(format!(
            "no such setting, and one about security is never ignored; the nearest is `{nearest}`"
        ));
    }
    tracing::warn!(key = spelling::printable(key), "ignoring an unknown setting");
    Ok(())
}
