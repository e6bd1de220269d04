//! The table of settings. A row gives a field, its default, its builder method and its names.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use ottla_assignor::Assignor;

use super::{
    ConsumerConfig, GroupProtocol, IsolationLevel, Jaas, OffsetReset, SaslMechanism, Secret,
    SecurityProtocol, TlsVersion,
    choices::{HostnameCheck, Recovery},
    jaas::Extensions,
    servers,
    token::DynTokenProvider,
    value::{self, Form, Value},
};
use crate::{address::BrokerAddress, connector::DynConnector};

pub(super) const BOOTSTRAP_SERVERS: &str = "bootstrap.servers";
pub(super) const ASSIGNORS: &str = "partition.assignment.strategy";

const MIB: usize = 1 << 20;

/// A setting as text sees it.
pub(super) struct Setting {
    pub(super) key: &'static str,
    pub(super) aliases: &'static [&'static str],
    /// The builder method, which the manual must name.
    #[cfg(test)]
    pub(super) method: &'static str,
    pub(super) form: Form,
    pub(super) set: fn(&mut Settings, &str) -> Result<(), String>,
    pub(super) show: fn(&Settings) -> Option<String>,
}

impl Setting {
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.key).chain(self.aliases.iter().copied())
    }
}

pub(super) fn find(key: &str) -> Option<&'static Setting> {
    TABLE.iter().find(|setting| setting.names().any(|name| name == key))
}

/// Rows read `"key" | "alias" => field(builder's argument): Type = default, at_least N;`.
macro_rules! settings {
    ($(
        $(#[doc = $doc:literal])+
        $key:literal $(| $alias:literal)* =>
            $field:ident($argument:ty): $type:ty = $default:expr $(, at_least $least:literal)?;
    )*) => {
        /// What a consumer runs with. Outside this module, the values are valid and consistent.
        #[derive(Clone)]
        pub(crate) struct Settings {
            pub(crate) bootstrap_servers: Vec<BrokerAddress>,
            /// What prefixes such as `SASL_SSL://` in the list of servers say.
            pub(super) bootstrap_protocols: Vec<SecurityProtocol>,
            pub(crate) assignors: Vec<Arc<dyn Assignor>>,
            pub(crate) connector: Option<DynConnector>,
            pub(crate) token_provider: Option<DynTokenProvider>,
            #[cfg(feature = "tls")]
            pub(crate) rustls_config: Option<Arc<rustls::ClientConfig>>,
            $(pub(crate) $field: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    bootstrap_servers: Vec::new(),
                    bootstrap_protocols: Vec::new(),
                    assignors: value::default_assignors(),
                    connector: None,
                    token_provider: None,
                    #[cfg(feature = "tls")]
                    rustls_config: None,
                    $($field: $default,)*
                }
            }
        }

        pub(super) static TABLE: &[Setting] = &[
            Setting {
                key: BOOTSTRAP_SERVERS,
                aliases: &["metadata.broker.list"],
                #[cfg(test)]
                method: "bootstrap_servers",
                form: Form::Token,
                set: servers::set,
                show: servers::show,
            },
            Setting {
                key: ASSIGNORS,
                aliases: &[],
                #[cfg(test)]
                method: "assignor",
                form: Form::Token,
                set: |settings, text| value::assignors(text).map(|list| settings.assignors = list),
                show: |settings| value::join(settings.assignors.iter().map(|each| each.name())),
            },
            $(Setting {
                key: $key,
                aliases: &[$($alias),*],
                #[cfg(test)]
                method: stringify!($field),
                form: <$type>::FORM,
                set: |settings, text| {
                    <$type as Value>::parse(text, 0 $(+ $least)?).map(|new| settings.$field = new)
                },
                show: |settings| settings.$field.show(),
            },)*
        ];

        impl ConsumerConfig {
            $(
                #[doc = concat!("`", $key, "`:")]
                $(#[doc = $doc])+
                #[doc(alias = $key $(, alias = $alias)*)]
                pub fn $field(mut self, value: $argument) -> Self {
                    let accepted = <$type>::accept(value.into(), 0 $(+ $least)?);
                    self.given.insert($key, accepted.map(|new| self.settings.$field = new));
                    self
                }
            )*
        }
    };
}

impl Settings {
    /// `group.id` as requests and errors carry it: empty if there is none.
    pub(crate) fn group(&self) -> String {
        self.group_id.clone().unwrap_or_default()
    }
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

settings! {
    /// the name in brokers' logs and quotas. Default `ottla`.
    "client.id" => client_id(impl Into<String>): String = "ottla".into();
    /// where this consumer runs, so that it can fetch from the nearest replica.
    "client.rack" => client_rack(impl Into<String>): Option<String> = None;

    /// the group to join and to commit for.
    "group.id" => group_id(impl Into<String>): Option<String> = None;
    /// makes this a static member, which keeps its partitions over a restart.
    "group.instance.id" => group_instance_id(impl Into<String>): Option<String> = None;
    /// the classic protocol (default), or that of Kafka 4.
    "group.protocol" => group_protocol(GroupProtocol): GroupProtocol = GroupProtocol::Classic;
    /// the broker's assignor under [`GroupProtocol::Consumer`], such as `uniform` or `range`.
    "group.remote.assignor" => group_remote_assignor(impl Into<String>): Option<String> = None;
    /// how long a classic group waits for a heartbeat before it drops the member. Default 45 s.
    "session.timeout.ms" => session_timeout(Duration): Duration = ms(45_000), at_least 3;
    /// the time between heartbeats in a classic group. Default 3 s, or a third of a short session.
    "heartbeat.interval.ms" => heartbeat_interval(Duration): Duration = ms(3_000), at_least 1;
    /// how long the application may go without polling before it leaves the group. Default 5 min.
    "max.poll.interval.ms" => max_poll_interval(Duration): Duration = ms(300_000), at_least 1;

    /// whether finished work is committed on a timer, on revoke and on close. Default on.
    "enable.auto.commit" | "auto.commit.enable" => enable_auto_commit(bool): bool = true;
    /// the time between automatic commits. Default 5 s.
    "auto.commit.interval.ms" => auto_commit_interval(Duration): Duration = ms(5_000), at_least 1;
    /// where to read when there is no committed offset, or it is out of range. If never set, a new
    /// group starts at the end, and a position below the start of the log resumes at that start.
    "auto.offset.reset" => auto_offset_reset(OffsetReset): Option<OffsetReset> = None;
    /// how long a revoke or a close waits for unfinished acks. Default 30 s.
    "ack.drain.timeout.ms" => drain_timeout(Duration): Duration = ms(30_000);
    /// whether a commit's metadata lists the offsets finished beyond it, so that the next owner
    /// does not repeat them. Default on.
    "commit.finished.offsets" => commit_finished_offsets(bool): bool = true;
    /// how many tracked records may be unfinished. Default 10,000.
    "max.unacked.records" => max_unacked_records(usize): usize = 10_000, at_least 1;
    /// how much memory unfinished tracked records may hold. Default 64 MiB.
    "max.unacked.bytes" => max_unacked_bytes(usize): usize = 64 * MIB, at_least 1;

    /// the most records that one poll returns. Default 500.
    "max.poll.records" => max_poll_records(usize): usize = 500, at_least 1;
    /// whether records of open and aborted transactions are hidden. By default they are.
    "isolation.level" =>
        isolation_level(IsolationLevel): IsolationLevel = IsolationLevel::ReadCommitted;
    /// whether each batch's checksum is verified. Default on.
    "check.crcs" => check_crcs(bool): bool = true;
    /// how much data a broker waits for before it answers a fetch. Default 1.
    "fetch.min.bytes" => fetch_min_bytes(usize): usize = 1;
    /// how long a broker waits for that much data. Default 500 ms.
    "fetch.max.wait.ms" | "fetch.wait.max.ms" => fetch_max_wait(Duration): Duration = ms(500);
    /// the most to ask for in one fetch. A larger batch still arrives. Default 50 MiB.
    "fetch.max.bytes" => fetch_max_bytes(usize): usize = 50 * MIB, at_least 1;
    /// the most to ask for from one partition. A larger batch still arrives. Default 1 MiB.
    "max.partition.fetch.bytes" | "fetch.message.max.bytes" =>
        max_partition_fetch_bytes(usize): usize = MIB, at_least 1;
    /// the largest response accepted. Default 100 MB, or what a larger fetch needs.
    "receive.message.max.bytes" => max_response_bytes(usize): usize = 100_000_000, at_least 1000;
    /// the largest size that a batch may decompress to. Default 256 MiB.
    "batch.decompressed.max.bytes" =>
        max_decompressed_bytes(usize): usize = 256 * MIB, at_least 1;
    /// how much is fetched ahead of `poll` for each assigned partition. Default 1 MiB.
    "prefetch.partition.bytes" => prefetch_partition_bytes(usize): usize = MIB, at_least 1;
    /// the lower bound on the room for prefetching, over all partitions. Default 4 MiB.
    "prefetch.min.bytes" => prefetch_min_bytes(usize): usize = 4 * MIB;
    /// the upper bound on the room for prefetching, over all partitions. Default 64 MiB.
    "prefetch.max.bytes" => prefetch_max_bytes(usize): usize = 64 * MIB, at_least 1;
    /// how many tokio tasks decompress ahead of `poll`. Default 0: `poll` does it.
    "decode.tasks" => decode_tasks(usize): usize = 0;

    /// whether asking for a missing topic may create it. Default off.
    "allow.auto.create.topics" => allow_auto_create_topics(bool): bool = false;
    /// whether patterns pass over Kafka's internal topics. Default on.
    "exclude.internal.topics" => exclude_internal_topics(bool): bool = true;
    /// how often metadata is refreshed when nothing prompts it. Default 5 min.
    "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms" =>
        metadata_max_age(Duration): Duration = ms(300_000), at_least 1;
    /// whether to go back to the bootstrap servers when every known broker is gone. Default on.
    "metadata.recovery.strategy" => rebootstrap(bool): Recovery = Recovery(true);
    /// how long without metadata before going back to the bootstrap servers. Default 5 min.
    "metadata.recovery.rebootstrap.trigger.ms" =>
        rebootstrap_trigger(Duration): Option<Duration> = Some(ms(300_000));

    /// how long a broker has to answer, beyond any time it was asked to wait. Default 30 s.
    "request.timeout.ms" | "socket.timeout.ms" =>
        request_timeout(Duration): Duration = ms(30_000), at_least 1;
    /// the deadline of a call such as `commit` or `position`, retries included. Default 60 s.
    "default.api.timeout.ms" => api_timeout(Duration): Duration = ms(60_000), at_least 1;
    /// the deadline of `close`. Default 45 s.
    "close.timeout.ms" => close_timeout(Duration): Duration = ms(45_000);
    /// how long a passing fault or an unfinished record may last before `poll` reports it, and how
    /// often it does so again. Default 60 s.
    "fault.report.interval.ms" =>
        fault_report_interval(Duration): Duration = ms(60_000), at_least 1;
    /// the first pause before a failed request is repeated. Default 100 ms.
    "retry.backoff.ms" => retry_backoff(Duration): Duration = ms(100);
    /// the longest pause before a failed request is repeated. Default 1 s.
    "retry.backoff.max.ms" => retry_backoff_max(Duration): Duration = ms(1_000);
    /// the first pause before connecting again. Default 50 ms.
    "reconnect.backoff.ms" => reconnect_backoff(Duration): Duration = ms(50);
    /// the longest pause before connecting again. Default 1 s.
    "reconnect.backoff.max.ms" => reconnect_backoff_max(Duration): Duration = ms(1_000);
    /// the time allowed to connect, TLS and login included. Default 10 s.
    "socket.connection.setup.timeout.ms" =>
        connection_setup_timeout(Duration): Duration = ms(10_000), at_least 1;
    /// how long an unused connection stays open, or zero for no limit. Default 9 min.
    "connections.max.idle.ms" =>
        connection_max_idle(Duration): value::Limit<Duration> = value::Limit(Some(ms(540_000)));
    /// the socket's receive buffer. Default 0: the system sizes it.
    "receive.buffer.bytes" | "socket.receive.buffer.bytes" =>
        receive_buffer_bytes(usize): value::Limit<usize> = value::Limit(None);
    /// the socket's send buffer. Default 0: the system sizes it.
    "send.buffer.bytes" | "socket.send.buffer.bytes" =>
        send_buffer_bytes(usize): value::Limit<usize> = value::Limit(None);
    /// makes jitter and other random choices repeatable, for tests. SCRAM's nonces never use it.
    "random.seed" => random_seed(u64): Option<u64> = None;

    /// whether connections use TLS, SASL, both or neither (default).
    "security.protocol" =>
        security_protocol(SecurityProtocol): SecurityProtocol = SecurityProtocol::Plaintext;
    /// how to log in.
    "sasl.mechanism" | "sasl.mechanisms" =>
        sasl_mechanism(SaslMechanism): Option<SaslMechanism> = None;
    /// the user, for PLAIN and SCRAM.
    "sasl.username" => sasl_username(impl Into<String>): Option<String> = None;
    /// the password, for PLAIN and SCRAM.
    "sasl.password" => sasl_password(impl Into<String>): Option<Secret> = None;
    /// Java's login line, from which the user, the password and any extensions are taken.
    "sasl.jaas.config" => sasl_jaas_config(impl Into<String>): Option<Jaas> = None;
    /// `name=value` pairs, separated by commas, to send with each OAUTHBEARER token.
    "sasl.oauthbearer.extensions" =>
        sasl_oauthbearer_extensions(impl Into<String>): Option<Extensions> = None;

    /// a PEM file, or a directory of them, with the authorities to trust in place of the system's.
    "ssl.ca.location" => ssl_ca_location(impl Into<PathBuf>): Option<PathBuf> = None;
    /// the authorities to trust in place of the system's, as PEM text.
    "ssl.ca.pem" | "ssl.truststore.certificates" =>
        ssl_ca_pem(impl Into<String>): Option<Secret> = None;
    /// a JKS, PKCS#12 or PEM file with the authorities to trust in place of the system's.
    /// The first two need the `keystores` feature.
    "ssl.truststore.location" =>
        ssl_truststore_location(impl Into<PathBuf>): Option<PathBuf> = None;
    /// the trust store's password.
    "ssl.truststore.password" => ssl_truststore_password(impl Into<String>): Option<Secret> = None;
    /// a PEM file with the client's certificate, followed by any intermediates.
    "ssl.certificate.location" =>
        ssl_certificate_location(impl Into<PathBuf>): Option<PathBuf> = None;
    /// the client's certificate, followed by any intermediates, as PEM text.
    "ssl.certificate.pem" | "ssl.keystore.certificate.chain" =>
        ssl_certificate_pem(impl Into<String>): Option<Secret> = None;
    /// a PEM file with the client's private key.
    "ssl.key.location" => ssl_key_location(impl Into<PathBuf>): Option<PathBuf> = None;
    /// the client's private key, as PEM text.
    "ssl.key.pem" | "ssl.keystore.key" => ssl_key_pem(impl Into<String>): Option<Secret> = None;
    /// the password of an encrypted private key.
    "ssl.key.password" => ssl_key_password(impl Into<String>): Option<Secret> = None;
    /// a JKS, PKCS#12 or PEM file with the client's private key and certificate chain.
    /// The first two need the `keystores` feature.
    "ssl.keystore.location" => ssl_keystore_location(impl Into<PathBuf>): Option<PathBuf> = None;
    /// the key store's password.
    "ssl.keystore.password" => ssl_keystore_password(impl Into<String>): Option<Secret> = None;
    /// whether a broker's certificate must name the host that was dialled. Default on.
    "ssl.endpoint.identification.algorithm" =>
        ssl_verify_hostname(bool): HostnameCheck = HostnameCheck(true);
    /// whether a broker's certificate is checked at all. Default on. With it off, anyone on the
    /// path can pose as a broker.
    "enable.ssl.certificate.verification" => ssl_verify_certificate(bool): bool = true;
    /// the versions of TLS to offer. Default 1.2 and 1.3.
    "ssl.enabled.protocols" => ssl_enabled_protocols(impl Into<Vec<TlsVersion>>): Vec<TlsVersion> =
        vec![TlsVersion::Tls12, TlsVersion::Tls13];
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = TABLE.iter().filter_map(|setting| Some((setting.key, (setting.show)(self)?)));
        f.debug_map().entries(values).finish()
    }
}
