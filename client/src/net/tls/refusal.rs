//! Tells TLS's refusals, which will be repeated, from retriable failures, and words them.
//!
//! Each is one sentence with the cause and the way out. Those that both libraries have are here.

use std::{fmt::Display, io};

use rustls::AlertDescription as Alert;

/// A refusal that is already in words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refusal(pub(super) String);

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        Self::other(refusal)
    }
}

/// If `error` is one side refusing the other: why, and what to do.
pub(in crate::net) fn explain(error: &io::Error) -> Option<String> {
    let error = error.get_ref()?;
    #[cfg(feature = "openssl")]
    if let Some(error) = error.downcast_ref() {
        return super::with_openssl::explain(error);
    }
    match error.downcast_ref() {
        Some(Refusal(sentence)) => Some(sentence.clone()),
        None => super::with_rustls::explain(error.downcast_ref()?),
    }
}

pub(super) const UNTRUSTED: &str = "the broker's certificate is not from a trusted authority; give \
                                    its authority in `ssl.ca.location` or `ssl.truststore.location`";

pub(super) const EXPIRED: &str = "the broker's certificate or its authority's has expired; renew \
                                  it, or correct this machine's clock";

pub(super) const NOT_YET_VALID: &str = "the broker's certificate or its authority's is not valid \
                                        yet; correct this machine's clock, or the issuer's";

pub(super) const NOT_TLS: &str =
    "the port does not seem to use TLS; check it and `security.protocol`";

pub(super) fn wrong_name(host: impl Display, names: &[String]) -> String {
    let names: Vec<_> = names.iter().take(10).map(|name| name.escape_debug().to_string()).collect();
    format!(
        "the broker's certificate is not valid for name \"{host}\", only for {}; connect by such a \
         name, or set `ssl.endpoint.identification.algorithm=none`",
        names.join(", ")
    )
}

pub(super) fn alert(alert: Alert) -> Option<String> {
    let advice = match alert {
        // A broker that is shutting down, and bytes damaged on the way, are retriable failures.
        Alert::CloseNotify | Alert::UserCanceled | Alert::InternalError | Alert::BadRecordMac => {
            return None;
        }
        Alert::CertificateRequired
        | Alert::BadCertificate
        | Alert::CertificateUnknown
        | Alert::CertificateExpired
        | Alert::CertificateRevoked
        | Alert::UnsupportedCertificate
        | Alert::UnknownCA => {
            "the broker wants a valid client certificate from an authority that it trusts; give one \
             in `ssl.keystore.location`, or in `ssl.certificate.location` and `ssl.key.location`"
        }
        Alert::ProtocolVersion => {
            "the broker shares no version of TLS with this client; see `ssl.enabled.protocols`"
        }
        Alert::HandshakeFailure | Alert::InsufficientSecurity => {
            "the broker wants a client certificate, or shares no cipher suite with this client; \
             see `ssl.keystore.location` and `ssl.cipher.suites`"
        }
        _ => "the broker ended the handshake; its log says why",
    };
    Some(format!("{advice} (alert {alert:?})"))
}
