//! Settings that are one of a few words.

use super::value::{Value, expected, join, list};
use crate::ConfigError;

/// Whether connections are encrypted, and whether they log in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SecurityProtocol {
    /// Neither TLS nor SASL.
    #[default]
    Plaintext,
    /// TLS, with or without a client certificate.
    Ssl,
    /// A SASL login over an unencrypted connection.
    SaslPlaintext,
    /// A SASL login over TLS.
    SaslSsl,
}

impl SecurityProtocol {
    pub(crate) fn uses_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub(crate) fn uses_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    pub(crate) fn with_tls(self, tls: bool) -> Self {
        Self::of(tls, self.uses_sasl())
    }

    pub(crate) fn with_sasl(self, sasl: bool) -> Self {
        Self::of(self.uses_tls(), sasl)
    }

    fn of(tls: bool, sasl: bool) -> Self {
        match (tls, sasl) {
            (false, false) => Self::Plaintext,
            (true, false) => Self::Ssl,
            (false, true) => Self::SaslPlaintext,
            (true, true) => Self::SaslSsl,
        }
    }
}

/// How to log in to a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// Sends the user name and password as they are.
    Plain,
    /// Proves that both sides know the password, with SHA-256.
    ScramSha256,
    /// Proves that both sides know the password, with SHA-512.
    ScramSha512,
    /// Sends a token from a [`TokenProvider`](crate::TokenProvider).
    OAuthBearer,
    /// Shows a Kerberos ticket. Needs the `kerberos` feature.
    #[doc(alias = "Kerberos")]
    Gssapi,
    /// Signs with AWS credentials, for Amazon MSK. Needs the `aws` feature.
    AwsMskIam,
}

/// A version of TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TlsVersion {
    /// TLS 1.2.
    Tls12,
    /// TLS 1.3.
    Tls13,
}

/// Whether to go back to the bootstrap servers.
#[derive(Clone, Copy, PartialEq)]
pub struct Recovery(pub bool);

/// Whether a certificate must name the broker's host.
#[derive(Clone, Copy, PartialEq)]
pub struct HostnameCheck(pub bool);

/// Case, and `-` for `_`, make no difference.
pub fn fold(word: &str) -> String {
    word.to_ascii_lowercase().replace('-', "_")
}

/// Finds `text` among `words`, in which the first word for a value is its proper name.
pub fn pick<T: Copy + PartialEq>(words: &[(&str, T)], text: &str) -> Result<T, String> {
    let folded = fold(text);
    let found = words.iter().find(|(word, _)| fold(word) == folded);
    found.map(|&(_, value)| value).ok_or_else(|| {
        let proper = words.iter().filter(|(word, value)| name(words, *value) == *word);
        let names: Vec<_> = proper.map(|&(word, _)| word).collect();
        expected(format_args!("one of {}", names.join(", ")), text)
    })
}

pub fn name<'a, T: PartialEq>(words: &[(&'a str, T)], value: T) -> &'a str {
    words.iter().find(|(_, each)| *each == value).map_or("", |&(word, _)| word)
}

/// Gives a public enum the words of its setting, for `Display` and `FromStr` too.
#[doc(hidden)]
#[macro_export]
macro_rules! words {
    ($type:ident, $error:ty, $key:literal, $words:expr) => {
        impl $type {
            const WORDS: &[(&str, Self)] = &$words;
        }

        #[doc(hidden)]
        impl $crate::config::value::Value for $type {
            type Given = Self;

            fn accept(given: Self, _: usize) -> Result<Self, String> {
                Ok(given)
            }

            fn parse(text: &str, _: usize) -> Result<Self, String> {
                $crate::config::choices::pick(Self::WORDS, text)
            }

            fn show(&self) -> Option<String> {
                Some(self.to_string())
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($crate::config::choices::name(Self::WORDS, *self))
            }
        }

        impl std::str::FromStr for $type {
            type Err = $error;

            fn from_str(text: &str) -> Result<Self, $error> {
                <Self as $crate::config::value::Value>::parse(text, 0)
                    .map_err(|problem| $crate::Error::config($key, problem).into())
            }
        }
    };
}

words!(
    SecurityProtocol,
    ConfigError,
    "security.protocol",
    [
        ("PLAINTEXT", Self::Plaintext),
        ("SSL", Self::Ssl),
        ("SASL_PLAINTEXT", Self::SaslPlaintext),
        ("SASL_SSL", Self::SaslSsl),
    ]
);
words!(
    SaslMechanism,
    ConfigError,
    "sasl.mechanism",
    [
        ("PLAIN", Self::Plain),
        ("SCRAM-SHA-256", Self::ScramSha256),
        ("SCRAM-SHA-512", Self::ScramSha512),
        ("OAUTHBEARER", Self::OAuthBearer),
        ("GSSAPI", Self::Gssapi),
        ("AWS_MSK_IAM", Self::AwsMskIam),
    ]
);
words!(
    TlsVersion,
    ConfigError,
    "ssl.enabled.protocols",
    [("TLSv1.2", Self::Tls12), ("TLSv1.3", Self::Tls13)]
);

impl Value for Vec<TlsVersion> {
    type Given = Self;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        if given.is_empty() { Err("expected TLSv1.2, TLSv1.3 or both".into()) } else { Ok(given) }
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        // Java's old default lists these beside TLSv1.2. They are never offered.
        let current = list(text).filter(|word| !["tlsv1", "tlsv1.1"].contains(&&*fold(word)));
        let versions = current.map(|word| TlsVersion::parse(word, least));
        Self::accept(versions.collect::<Result<_, _>>()?, least)
    }

    fn show(&self) -> Option<String> {
        join(self.iter())
    }
}

/// A switch that Kafka spells with words of its own.
macro_rules! switch {
    ($type:ident, $words:expr) => {
        impl Value for $type {
            type Given = bool;

            fn accept(given: bool, _: usize) -> Result<Self, String> {
                Ok(Self(given))
            }

            fn parse(text: &str, _: usize) -> Result<Self, String> {
                pick(&$words, text).map(Self)
            }

            fn show(&self) -> Option<String> {
                Some(name(&$words, self.0).into())
            }
        }
    };
}

switch!(Recovery, [("rebootstrap", true), ("none", false)]);
switch!(HostnameCheck, [("https", true), ("none", false), ("", false)]);
