//! The errors of rustls, in words.

use rustls::{CertificateError, Error, OtherError};

use super::verifier::UnsupportedKey;
use crate::net::tls::refusal::{self, EXPIRED, NOT_TLS, NOT_YET_VALID, UNTRUSTED};

/// With the feature on, rustls runs only a ready configuration.
const USE_OPENSSL: &str = match cfg!(feature = "openssl") {
    true => "give `ssl.*` settings in place of `rustls_config`",
    false => "turn on the `openssl` feature",
};

/// `None` if the failure is retriable.
pub(in crate::net::tls) fn explain(error: &Error) -> Option<String> {
    match error {
        // Bytes were damaged on the way.
        Error::DecryptError => None,
        Error::AlertReceived(alert) => refusal::alert(*alert),
        Error::InvalidCertificate(error) => Some(certificate(error)),
        Error::InvalidMessage(_) => Some(NOT_TLS.into()),
        other => Some(format!("rustls refuses the handshake ({other}); {USE_OPENSSL}")),
    }
}

fn certificate(error: &CertificateError) -> String {
    use CertificateError::*;

    let (fault, remedy) = match error {
        UnknownIssuer | BadSignature => return UNTRUSTED.into(),
        Expired | ExpiredContext { .. } => return EXPIRED.into(),
        NotValidYet | NotValidYetContext { .. } => return NOT_YET_VALID.into(),
        NotValidForNameContext { expected, presented } if !presented.is_empty() => {
            // Each reads like `DnsName("kafka")` or `IpAddress(10.0.0.1)`.
            let bare = |name: &String| {
                let inner = name.split_once('(').map_or(&**name, |(_, inner)| inner);
                inner.trim_matches(['"', ')']).to_owned()
            };
            let names: Vec<_> = presented.iter().map(bare).collect();
            return refusal::wrong_name(expected.to_str(), &names);
        }
        NotValidForName | NotValidForNameContext { .. } => (
            "has no subject alternative name, and rustls does not read the common name".into(),
            "with the broker's host as one",
        ),
        InvalidPurpose | InvalidPurposeContext { .. } => {
            return "the broker's certificate is not meant for a server; issue it again with \
                    `serverAuth` among its extended key usages"
                .into();
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => (
            "is signed in a way that rustls's provider lacks, such as P-521 or SHA-1".into(),
            "with SHA-256 and an RSA, P-256 or P-384 key",
        ),
        Other(OtherError(other)) => match (other.downcast_ref(), other.downcast_ref()) {
            (Some(webpki::Error::UnsupportedCertVersion), _) => (
                "is X.509 version 1, which rustls refuses".into(),
                "with a subject alternative name, which makes it version 3",
            ),
            (Some(webpki::Error::CaUsedAsEndEntity), _) => (
                "is marked as an authority's, which rustls refuses unless it is itself trusted"
                    .into(),
                "with `basicConstraints=CA:FALSE`",
            ),
            (_, Some(key @ UnsupportedKey { .. })) => (
                format!("has a key of type {key}, which rustls's provider lacks"),
                "with an RSA, P-256 or P-384 key",
            ),
            _ => (format!("is refused by rustls as {other}"), "without that fault"),
        },
        other => (format!("is refused by rustls as {other}"), "without that fault"),
    };
    format!("the broker's certificate {fault}; {USE_OPENSSL}, or issue it again {remedy}")
}
