//! Whether to trust a broker's certificate.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error as TlsError, OtherError, RootCertStore,
    SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

/// Offered last even if the provider lacks them. A broker with only such a key would otherwise hang
/// up without a word, as if the network had failed.
const RARE_KEYS: [(SignatureScheme, &str); 2] =
    [(SignatureScheme::ECDSA_NISTP521_SHA512, "P-521"), (SignatureScheme::ED448, "Ed448")];

/// The broker has one of [`RARE_KEYS`], and the provider lacks it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct UnsupportedKey(&'static str);

/// rustls's own checks, with the two switches that Kafka's clients have.
#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` if certificates are not checked.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
#[cfg_attr(feature = "openssl", allow(dead_code, reason = "OpenSSL checks certificates then"))]
pub(super) struct Trust {
    pub(super) roots: RootCertStore,
    pub(super) certificates: Vec<CertificateDer<'static>>,
    pub(super) check_name: bool,
}

type SignatureCheck = fn(
    &[u8],
    &CertificateDer<'_>,
    &DigitallySignedStruct,
    &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, TlsError>;

impl Verifier {
    pub(super) fn new(trust: Option<Trust>, provider: &CryptoProvider) -> Self {
        Self { trust, algorithms: provider.signature_verification_algorithms }
    }

    fn missing_keys(&self) -> impl Iterator<Item = (SignatureScheme, &'static str)> {
        let supported = self.algorithms.supported_schemes();
        RARE_KEYS.into_iter().filter(move |(scheme, _)| !supported.contains(scheme))
    }

    fn verify_signature(
        &self,
        check: SignatureCheck,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, TlsError> {
        // The signature shows that the peer has the certificate's key, which proves nothing when
        // any certificate will do. Checking it would refuse those that rustls cannot parse.
        if self.trust.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        match self.missing_keys().find(|(scheme, _)| *scheme == signature.scheme) {
            Some((_, name)) => {
                Err(CertificateError::Other(OtherError(Arc::new(UnsupportedKey(name)))).into())
            }
            None => check(message, certificate, signature, &self.algorithms),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, TlsError> {
        let Some(Trust { roots, certificates, check_name }) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            // As in Java, a broker's own certificate can be trusted directly, even if it is marked
            // as an authority's or its issuer is unknown. Its dates were checked before either.
            Err(TlsError::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::Other(_),
            )) if certificates.iter().any(|trusted| trusted == leaf) => {}
            outcome => outcome?,
        }
        if *check_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, TlsError> {
        self.verify_signature(crypto::verify_tls12_signature, message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, TlsError> {
        self.verify_signature(crypto::verify_tls13_signature, message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        schemes.extend(self.missing_keys().map(|(scheme, _)| scheme));
        schemes
    }
}
