//! Keys of other clients that are refused, since ignoring them would be unsafe.

/// A key that would be unsafe to ignore, unless its value is empty or one of `harmless`.
pub struct Guarded {
    pub key: &'static str,
    pub harmless: &'static [&'static str],
    pub advice: &'static str,
    pub ignored_if: Condition,
}

/// When a guarded key is ignored with a warning, whatever its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Never,
    /// It is in a file or the environment. In code it is refused, for the sake of the advice.
    InFile,
    /// It is in a file or the environment, where no setting holds `${...}`.
    NoPlaceholder,
    /// This setting has this value.
    Setting(&'static str, &'static str),
}

impl Guarded {
    pub const fn ignored_if(self, ignored_if: Condition) -> Self {
        Self { ignored_if, ..self }
    }
}

pub const fn guard(key: &'static str, harmless: &'static [&str], advice: &'static str) -> Guarded {
    Guarded { key, harmless, advice, ignored_if: Condition::Never }
}

const STORES: &[&str] = &["JKS", "PKCS12", "PEM"];
const STORE_ADVICE: &str = "only JKS, PKCS12 and PEM stores can be read";
const USE_RUSTLS: &str = "not supported as a setting; build it into `rustls_config`";

/// The keys that every kind of client refuses.
pub(super) const GUARDED: &[Guarded] = &[
    guard("config.providers", &[], "placeholders are not expanded; `set` the values themselves")
        .ignored_if(Condition::NoPlaceholder),
    guard("ssl.truststore.type", STORES, STORE_ADVICE),
    guard("ssl.keystore.type", STORES, STORE_ADVICE),
    guard(
        "ssl.protocol",
        &["TLS", "SSL", "TLSv1.2", "TLSv1.3"],
        "only TLSv1.2 and TLSv1.3 are spoken; `ssl.enabled.protocols` chooses between them",
    )
    .ignored_if(Condition::InFile),
    guard(
        "sasl.oauthbearer.method",
        &["default", "oidc"],
        "tokens come from the token endpoint, if one is set",
    )
    .ignored_if(Condition::InFile),
    guard("ssl.engine.factory.class", &[], USE_RUSTLS),
    guard("ssl.engine.location", &[], USE_RUSTLS),
];
