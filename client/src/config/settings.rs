//! The settings that every kind of client has. Each is declared here, once.

use std::{collections::BTreeSet, fmt};

use super::{DynTokenProvider, servers::Servers};
use crate::{connector::DynConnector, trace::Tracer};

/// What the rows name. Their macro is expanded in other crates too, with this module in scope.
pub mod row {
    pub use std::{path::PathBuf, time::Duration};

    pub use crate::config::{
        choices::{HostnameCheck, Recovery, SaslMechanism, SecurityProtocol, TlsVersion},
        jaas::{Extensions, Jaas},
        value::{Limit, Secret},
    };

    pub const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }
}

/// Calls the macro `then` with `$before` and the rows, whose form [`config!`](crate::config!) explains.
///
/// The three types are what the methods take for a protocol, a mechanism and the versions of TLS.
/// The function makes a `Vec` of those versions.
#[doc(hidden)]
#[macro_export]
macro_rules! with_shared_rows {
    ($($then:ident)::+, ($protocol:ty, $mechanism:ty, $versions:ty, $to_list:path), $($before:tt)*) => { $($then)::+! {
        $($before)*
        /// the name in brokers' logs and quotas. Default `ottla`.
        "client.id" => client_id(impl Into<String>): String = "ottla".into();
        /// the largest response accepted. Default 100 MB, or what a larger fetch needs.
        "receive.message.max.bytes" => max_response_bytes(usize): usize = 100_000_000, at_least 1000;

        /// whether asking for a missing topic may create it. Default off.
        "allow.auto.create.topics" => allow_auto_create_topics(bool): bool = false;
        /// how often metadata is refreshed when nothing prompts it. Default 5 min.
        "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms" =>
            metadata_max_age(row::Duration): row::Duration = row::ms(300_000), at_least 1;
        /// whether to refuse a broker of another cluster than the first that answered. Default on.
        "metadata.cluster.check.enable" => check_cluster_id(bool): bool = true;
        /// whether to go back to the bootstrap servers when every known broker is gone. Default on.
        "metadata.recovery.strategy" => rebootstrap(bool): row::Recovery = row::Recovery(true);
        /// how long without metadata before going back to the bootstrap servers. Default 5 min.
        "metadata.recovery.rebootstrap.trigger.ms" =>
            rebootstrap_trigger(row::Duration): Option<row::Duration> = Some(row::ms(300_000));

        /// how long a broker has to answer, beyond any time it was asked to wait. Default 30 s.
        "request.timeout.ms" | "socket.timeout.ms" =>
            request_timeout(row::Duration): row::Duration = row::ms(30_000), at_least 1;
        /// the deadline of a call that asks a broker, retries included. Default 60 s.
        "default.api.timeout.ms" => api_timeout(row::Duration): row::Duration = row::ms(60_000), at_least 1;
        /// how long a retriable fault, or work that does not finish, may last before it is reported,
        /// and how often it is reported again. Default 60 s.
        "fault.report.interval.ms" =>
            fault_report_interval(row::Duration): row::Duration = row::ms(60_000), at_least 1;
        /// the first pause before a failed request is repeated. Default 100 ms.
        "retry.backoff.ms" => retry_backoff(row::Duration): row::Duration = row::ms(100);
        /// the longest pause before a failed request is repeated. Default 1 s.
        "retry.backoff.max.ms" => retry_backoff_max(row::Duration): row::Duration = row::ms(1_000);
        /// the first pause before connecting again. Default 50 ms.
        "reconnect.backoff.ms" => reconnect_backoff(row::Duration): row::Duration = row::ms(50);
        /// the longest pause before connecting again. Default 1 s.
        "reconnect.backoff.max.ms" => reconnect_backoff_max(row::Duration): row::Duration = row::ms(1_000);
        /// the time allowed to connect, TLS and login included. Default 10 s.
        "socket.connection.setup.timeout.ms" =>
            connection_setup_timeout(row::Duration): row::Duration = row::ms(10_000), at_least 1;
        /// how long an unused connection stays open, or zero for no limit. Default 9 min.
        "connections.max.idle.ms" =>
            connection_max_idle(row::Duration): row::Limit<row::Duration> = row::Limit(Some(row::ms(540_000)));
        /// the socket's receive buffer. Default 0: the system sizes it.
        "receive.buffer.bytes" | "socket.receive.buffer.bytes" =>
            receive_buffer_bytes(usize): row::Limit<usize> = row::Limit(None);
        /// the socket's send buffer. Default 0: the system sizes it.
        "send.buffer.bytes" | "socket.send.buffer.bytes" =>
            send_buffer_bytes(usize): row::Limit<usize> = row::Limit(None);
        /// makes jitter and other random choices repeatable, for tests. SCRAM's nonces never use it.
        "random.seed" => random_seed(u64): Option<u64> = None;

        /// whether connections use TLS, SASL, both or neither (default).
        "security.protocol" =>
            security_protocol($protocol): row::SecurityProtocol = row::SecurityProtocol::Plaintext;
        /// how to log in.
        "sasl.mechanism" | "sasl.mechanisms" =>
            sasl_mechanism($mechanism): Option<row::SaslMechanism> = None;
        /// the user, for PLAIN and SCRAM.
        "sasl.username" => sasl_username(impl Into<String>): Option<String> = None;
        /// the password, for PLAIN and SCRAM.
        "sasl.password" => sasl_password(impl Into<String>): Option<row::Secret> = None;
        /// Java's login line, from which the user, the password and any extensions are taken.
        "sasl.jaas.config" => sasl_jaas_config(impl Into<String>): Option<row::Jaas> = None;
        /// `name=value` pairs, separated by commas, to send with each OAUTHBEARER token.
        "sasl.oauthbearer.extensions" =>
            sasl_oauthbearer_extensions(impl Into<String>): Option<row::Extensions> = None;

        /// Java's handler for OAUTHBEARER. That of AWS's library chooses MSK's IAM login; any other is not
        /// used.
        "sasl.login.callback.handler.class" =>
            sasl_login_callback_handler_class(impl Into<String>): Option<String> = None;
        /// where OAUTHBEARER gets its tokens, or a `file:` URL that holds one. Needs the `oidc` feature.
        "sasl.oauthbearer.token.endpoint.url" =>
            sasl_oauthbearer_token_endpoint_url(impl Into<String>): Option<String> = None;
        /// the client's name at the token endpoint.
        "sasl.oauthbearer.client.id" | "sasl.oauthbearer.client.credentials.client.id" =>
            sasl_oauthbearer_client_id(impl Into<String>): Option<String> = None;
        /// the client's secret at the token endpoint.
        "sasl.oauthbearer.client.secret" | "sasl.oauthbearer.client.credentials.client.secret" =>
            sasl_oauthbearer_client_secret(impl Into<String>): Option<row::Secret> = None;
        /// the scope to ask the token endpoint for.
        "sasl.oauthbearer.scope" => sasl_oauthbearer_scope(impl Into<String>): Option<String> = None;
        /// whether the client's id and secret are URL-encoded in their header. Off unless set.
        "sasl.oauthbearer.header.urlencode" => sasl_oauthbearer_header_urlencode(bool): Option<bool> = None;
        /// `client_credentials` unless set, or `urn:ietf:params:oauth:grant-type:jwt-bearer`.
        "sasl.oauthbearer.grant.type" => sasl_oauthbearer_grant_type(impl Into<String>): Option<String> = None;
        /// Java's way to choose the grant: its `JwtBearerJwtRetriever` stands for `jwt-bearer`.
        "sasl.oauthbearer.jwt.retriever.class" =>
            sasl_oauthbearer_jwt_retriever_class(impl Into<String>): Option<String> = None;
        /// a file with a ready assertion for the token endpoint.
        "sasl.oauthbearer.assertion.file" =>
            sasl_oauthbearer_assertion_file(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// a PEM file with the key that signs assertions.
        "sasl.oauthbearer.assertion.private.key.file" =>
            sasl_oauthbearer_assertion_private_key_file(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// the key that signs assertions, as PEM text.
        "sasl.oauthbearer.assertion.private.key.pem" =>
            sasl_oauthbearer_assertion_private_key_pem(impl Into<String>): Option<row::Secret> = None;
        /// the password of the key that signs assertions.
        "sasl.oauthbearer.assertion.private.key.passphrase" =>
            sasl_oauthbearer_assertion_private_key_passphrase(impl Into<String>): Option<row::Secret> = None;
        /// how assertions are signed: `RS256` unless set, or `ES256`.
        "sasl.oauthbearer.assertion.algorithm" =>
            sasl_oauthbearer_assertion_algorithm(impl Into<String>): Option<String> = None;
        /// a JSON file with the `header` and the `payload` that assertions start from.
        "sasl.oauthbearer.assertion.template.file" | "sasl.oauthbearer.assertion.jwt.template.file" =>
            sasl_oauthbearer_assertion_template_file(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// the issuer of assertions.
        "sasl.oauthbearer.assertion.claim.iss" =>
            sasl_oauthbearer_assertion_claim_iss(impl Into<String>): Option<String> = None;
        /// the subject of assertions.
        "sasl.oauthbearer.assertion.claim.sub" =>
            sasl_oauthbearer_assertion_claim_sub(impl Into<String>): Option<String> = None;
        /// the audience of assertions.
        "sasl.oauthbearer.assertion.claim.aud" =>
            sasl_oauthbearer_assertion_claim_aud(impl Into<String>): Option<String> = None;
        /// for how many seconds an assertion is valid. 300 unless set.
        "sasl.oauthbearer.assertion.claim.exp.seconds" =>
            sasl_oauthbearer_assertion_claim_exp_seconds(usize): Option<usize> = None;
        /// from how many seconds ago an assertion is valid. 60 unless set.
        "sasl.oauthbearer.assertion.claim.nbf.seconds" =>
            sasl_oauthbearer_assertion_claim_nbf_seconds(usize): Option<usize> = None;
        /// whether each assertion has a random id. Off unless set.
        "sasl.oauthbearer.assertion.claim.jti.include" =>
            sasl_oauthbearer_assertion_claim_jti_include(bool): Option<bool> = None;
        /// a PEM file, or a directory of them, with the token endpoint's authorities.
        "https.ca.location" => https_ca_location(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// the token endpoint's authorities, as PEM text.
        "https.ca.pem" => https_ca_pem(impl Into<String>): Option<row::Secret> = None;
        /// the first part of the brokers' principals. Default `kafka`.
        "sasl.kerberos.service.name" => sasl_kerberos_service_name(impl Into<String>): String = "kafka".into();
        /// who to log in as with Kerberos. Unless set, whoever the ticket cache holds.
        "sasl.kerberos.principal" => sasl_kerberos_principal(impl Into<String>): Option<String> = None;
        /// the keytab from which Kerberos tickets are renewed.
        "sasl.kerberos.keytab" => sasl_kerberos_keytab(impl Into<row::PathBuf>): Option<row::PathBuf> = None;

        /// a PEM file, or a directory of them, with the authorities to trust in place of the system's.
        "ssl.ca.location" => ssl_ca_location(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// the authorities to trust in place of the system's, as PEM text.
        "ssl.ca.pem" | "ssl.truststore.certificates" =>
            ssl_ca_pem(impl Into<String>): Option<row::Secret> = None;
        /// a JKS, PKCS#12 or PEM file with the authorities to trust in place of the system's.
        /// The first two need the `keystores` feature.
        "ssl.truststore.location" =>
            ssl_truststore_location(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// the trust store's password.
        "ssl.truststore.password" => ssl_truststore_password(impl Into<String>): Option<row::Secret> = None;
        /// a PEM file with the client's certificate, followed by any intermediates.
        "ssl.certificate.location" =>
            ssl_certificate_location(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// the client's certificate, followed by any intermediates, as PEM text.
        "ssl.certificate.pem" | "ssl.keystore.certificate.chain" =>
            ssl_certificate_pem(impl Into<String>): Option<row::Secret> = None;
        /// a PEM file with the client's private key.
        "ssl.key.location" => ssl_key_location(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// the client's private key, as PEM text.
        "ssl.key.pem" | "ssl.keystore.key" => ssl_key_pem(impl Into<String>): Option<row::Secret> = None;
        /// the password of an encrypted private key.
        "ssl.key.password" => ssl_key_password(impl Into<String>): Option<row::Secret> = None;
        /// a JKS, PKCS#12 or PEM file with the client's private key and certificate chain.
        /// The first two need the `keystores` feature.
        "ssl.keystore.location" => ssl_keystore_location(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
        /// the key store's password.
        "ssl.keystore.password" => ssl_keystore_password(impl Into<String>): Option<row::Secret> = None;
        /// whether a broker's certificate must name the host that was dialled. Default on.
        "ssl.endpoint.identification.algorithm" =>
            ssl_verify_hostname(bool): row::HostnameCheck = row::HostnameCheck(true);
        /// whether a broker's certificate is checked at all. Default on. With it off, anyone on the
        /// path can pose as a broker.
        "enable.ssl.certificate.verification" => ssl_verify_certificate(bool): bool = true;
        /// the versions of TLS to offer. Default 1.2 and 1.3.
        "ssl.enabled.protocols" => ssl_enabled_protocols($versions): Vec<row::TlsVersion> =
            vec![row::TlsVersion::Tls12, row::TlsVersion::Tls13], list_by $to_list;
        /// the cipher suites to offer: standard names as in Java, or OpenSSL's list as in librdkafka.
        "ssl.cipher.suites" => ssl_cipher_suites(impl Into<String>): Option<String> = None;
        /// the groups to offer for the key exchange, as OpenSSL lists them. Needs the `openssl` feature.
        "ssl.curves.list" => ssl_curves_list(impl Into<String>): Option<String> = None;
        /// the signature algorithms to offer, as OpenSSL lists them. Needs the `openssl` feature.
        "ssl.sigalgs.list" => ssl_sigalgs_list(impl Into<String>): Option<String> = None;
        /// a PEM file with the revocation list of the brokers' authority. Needs the `openssl` feature.
        "ssl.crl.location" => ssl_crl_location(impl Into<row::PathBuf>): Option<row::PathBuf> = None;
    }};
}

macro_rules! shared_settings {
    ($(
        $(#[doc = $doc:literal])+
        $($name:literal)|+ => $field:ident($argument:ty): $type:ty = $default:expr
            $(, at_least $least:literal)? $(, list_by $list:path)?;
    )*) => {
        /// What connections and metadata run with. Outside `config`, the values are valid and
        /// consistent. Each client's own settings dereference to these.
        #[derive(Clone)]
        pub struct Settings {
            pub bootstrap_servers: Servers,
            pub connector: Option<DynConnector>,
            pub token_provider: Option<DynTokenProvider>,
            #[cfg(feature = "tls")]
            pub rustls_config: Option<std::sync::Arc<rustls::ClientConfig>>,
            #[cfg(feature = "aws")]
            pub aws_credentials_provider:
                Option<aws_credential_types::provider::SharedCredentialsProvider>,
            pub tracer: Tracer,
            /// The keys that were given a value. Empty until the settings are settled.
            pub(super) given: BTreeSet<&'static str>,
            $(pub $field: $type,)*
        }

        impl Settings {
            /// The defaults.
            pub fn new(tracer: Tracer) -> Self {
                Self {
                    bootstrap_servers: Servers::default(),
                    connector: None,
                    token_provider: None,
                    #[cfg(feature = "tls")]
                    rustls_config: None,
                    #[cfg(feature = "aws")]
                    aws_credentials_provider: None,
                    tracer,
                    given: BTreeSet::new(),
                    $($field: $default,)*
                }
            }
        }
    };
}

with_shared_rows!(shared_settings, ((), (), (), Vec::from_iter),);

impl Settings {
    /// Whether the application chose this value, which must then be obeyed. Only defaults adapt.
    pub fn was_given(&self, key: &str) -> bool {
        self.given.contains(key)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("client_id", &self.client_id).finish_non_exhaustive()
    }
}
