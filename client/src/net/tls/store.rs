//! What is asked of a file of keys and certificates, and what it gives.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone, Copy)]
pub(super) enum Passwords<'a> {
    /// Only certificates are wanted.
    TrustStore(Option<&'a str>),
    /// A key and its chain are wanted.
    KeyStore { store: Option<&'a str>, key: Option<&'a str> },
}

#[derive(Default)]
pub(super) struct Store {
    /// The first key, if one is wanted.
    pub(super) key: Option<PrivateKeyDer<'static>>,
    /// That key's chain, or every trusted certificate.
    pub(super) certificates: Vec<CertificateDer<'static>>,
}

impl<'a> Passwords<'a> {
    pub(super) fn store(self) -> Option<&'a str> {
        let (Self::TrustStore(store) | Self::KeyStore { store, .. }) = self;
        store
    }
}
