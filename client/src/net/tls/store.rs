//! What is asked of a file of keys and certificates, and what it gives.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone, Copy)]
pub(super) enum Passwords<'a> {
    /// Only certificates are wanted.
    TrustStore(Option<&'a str>),
    /// Keys and their chains are wanted.
    KeyStore { store: Option<&'a str>, key: Option<&'a str> },
}

#[derive(Default)]
pub(super) struct Store {
    /// The keys of a key store.
    pub(super) identities: Vec<Identity>,
    /// The certificates of a trust store.
    pub(super) trusted: Vec<CertificateDer<'static>>,
}

/// A key, and the certificates that vouch for it.
pub(super) struct Identity {
    pub(super) key: PrivateKeyDer<'static>,
    /// The key's own certificate comes first.
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) issuers: Issuers,
}

/// The names of a chain's issuers, in DER. Known only for a store that can hold several keys.
#[derive(Debug, Default)]
pub(super) struct Issuers(pub(super) Vec<Vec<u8>>);

impl Issuers {
    /// Whether a peer that names these authorities would take the chain.
    pub(super) fn include_any(&self, authorities: &[impl AsRef<[u8]>]) -> bool {
        authorities.iter().any(|name| self.0.iter().any(|issuer| issuer == name.as_ref()))
    }
}

impl<'a> Passwords<'a> {
    pub(super) fn store(self) -> Option<&'a str> {
        let (Self::TrustStore(store) | Self::KeyStore { store, .. }) = self;
        store
    }
}
