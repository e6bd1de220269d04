//! The consumer's own names for the client layer's choices of security.
//!
//! They cannot be re-exports, because `FromStr` on them promises the consumer's [`Error`].

use std::{fmt, str::FromStr};

use crate::Error;

/// Declares an enum with the variants and the words of its namesake in `ottla_client`.
macro_rules! mirror {
    ($(
        $(#[$attribute:meta])*
        pub enum $type:ident { $($(#[$variant_attribute:meta])* $variant:ident,)* }
    )*) => {$(
        $(#[$attribute])*
        pub enum $type { $($(#[$variant_attribute])* $variant,)* }

        impl From<$type> for ottla_client::$type {
            fn from(value: $type) -> Self {
                match value { $($type::$variant => Self::$variant,)* }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                ottla_client::$type::from(*self).fmt(f)
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                match text.parse()? {
                    $(ottla_client::$type::$variant => Ok(Self::$variant),)*
                    other => Err(Error::usage(format!("give {other} to `ConsumerConfig::set`"))),
                }
            }
        }
    )*};
}

mirror! {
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
}
