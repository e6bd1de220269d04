//! Tells TLS's refusals, which will be repeated, from retriable failures.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError};

/// If `error` is one side refusing the other: why, and what to do.
pub(super) fn explain(error: &io::Error) -> Option<String> {
    use rustls::Error::{AlertReceived, DecryptError, InvalidCertificate, InvalidMessage};

    let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    let advice = match error {
        // A broker that is shutting down, and bytes damaged on the way, are retriable failures.
        AlertReceived(Alert::UserCanceled | Alert::InternalError | Alert::BadRecordMac)
        | DecryptError => return None,
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "the broker's certificate is not from a trusted authority; give its authority in \
             `ssl.ca.location` or `ssl.truststore.location`"
        }
        InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => {
            "connect by one of the certificate's subject alternative names (its common name does \
             not count), or set `ssl.endpoint.identification.algorithm=none`"
        }
        InvalidCertificate(CertificateError::Other(_) | CertificateError::BadEncoding) => {
            "the broker needs an X.509 version 3 certificate, which is either not an authority's \
             own or is itself among those trusted"
        }
        AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::UnsupportedCertificate
            | Alert::UnknownCA,
        ) => {
            "the broker wants a valid client certificate from an authority that it trusts; see \
             `ssl.keystore.location`, or `ssl.certificate.location` and `ssl.key.location`"
        }
        AlertReceived(Alert::ProtocolVersion | Alert::HandshakeFailure) => {
            "the broker wants a client certificate, or shares no version of TLS or cipher suite; \
             see `ssl.keystore.location` and `ssl.enabled.protocols`"
        }
        InvalidMessage(_) => "the port does not seem to use TLS; check it and `security.protocol`",
        _ => return Some(error.to_string()),
    };
    Some(format!("{error}; {advice}"))
}
