//! JKS and PKCS#12.

use jks::{Entry, decoder::Decoder};
use p12_keystore::{
    CertificateBag, KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy,
    error::Error as Pkcs12Error,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::{Decode, Encode};

use super::{
    encrypted_key, pkcs12_ber,
    store::{Identity, Issuers, Passwords, Store},
};

impl Passwords<'_> {
    fn wrong(self) -> String {
        let setting = match self {
            Self::TrustStore(_) => "ssl.truststore.password",
            Self::KeyStore { .. } => "ssl.keystore.password",
        };
        match self.store() {
            Some(_) => format!("does not open with `{setting}`, or is damaged"),
            None => format!("needs `{setting}`"),
        }
    }
}

fn identity(key: Vec<u8>, chain: Vec<CertificateDer<'static>>) -> Identity {
    let issuers = chain.iter().filter_map(|der| {
        x509_cert::Certificate::from_der(der).ok()?.tbs_certificate().issuer().to_der().ok()
    });
    Identity { key: PrivateKeyDer::Pkcs8(key.into()), issuers: Issuers(issuers.collect()), chain }
}

pub(super) fn from_pkcs12(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
    let password = passwords.store().unwrap_or_default();
    let store = match read_pkcs12(bytes, passwords) {
        Err(error @ Pkcs12Error::DerError(_)) => pkcs12_ber::to_der(bytes, password)
            .and_then(|der| read_pkcs12(&der.ok_or(error)?, passwords)),
        other => other,
    };
    store.map_err(|error| match error {
        Pkcs12Error::MacError(_) => passwords.wrong(),
        other => format!(
            "cannot be read as PKCS#12 ({other}); a lone certificate or key must be PEM, not DER"
        ),
    })
}

fn read_pkcs12(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, Pkcs12Error> {
    let password = passwords.store().unwrap_or_default();
    let der = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
    let mut store = Store::default();
    if let Passwords::TrustStore(_) = passwords {
        // As in Java, a key's entry lends trust to its own certificate and not to its issuers.
        // OpenSSL does not mark certificates as trusted, so without keys all of them count.
        let Pkcs12Archive { keys, certs, .. } = Pkcs12Archive::from_pkcs12(bytes, password)?;
        let counts =
            |bag: &&CertificateBag| keys.is_empty() || bag.trusted || bag.local_key_id.is_some();
        store.trusted = certs.iter().filter(counts).map(|bag| der(&bag.cert)).collect();
        return Ok(store);
    }
    for (_, entry) in KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict)?.entries()
    {
        if let KeyStoreEntry::PrivateKeyChain(entry) = entry {
            let chain = entry.certs().iter().map(der).collect();
            store.identities.push(identity(entry.key().as_der().to_vec(), chain));
        }
    }
    Ok(store)
}

/// Uses the crate's decoder directly: its `KeyStore` mangles passwords beyond ASCII, and parses
/// before it verifies.
pub(super) fn from_jks(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>();
    let damaged = |error: jks::KeyStoreError| format!("is a damaged JKS store: {error}");
    let (mut body, mut digest) = bytes.split_at(bytes.len().saturating_sub(20));
    match (passwords.store(), passwords) {
        (Some(password), _) => {
            let mut check = Decoder::new(&mut digest);
            for part in [&utf16(password), jks::common::WHITENER_MESSAGE, body] {
                check.update_digest(part);
            }
            check.verify_digest().map_err(|_| passwords.wrong())?;
        }
        // As in Java, certificates can be read without the password, which only guards integrity.
        (None, Passwords::TrustStore(_)) => {}
        (None, Passwords::KeyStore { .. }) => return Err(passwords.wrong()),
    }

    let mut decoder = Decoder::new(&mut body);
    let mut word = || decoder.read_u32().map_err(damaged);
    let (_magic, version, entries) = (word()?, word()?, word()?);
    let (mut store, mut locked_key) = (Store::default(), false);
    for _ in 0..entries {
        match (decoder.read_entry(version).map_err(damaged)?.1, passwords) {
            (Entry::TrustedCertificate(entry), Passwords::TrustStore(_)) => {
                store.trusted.push(entry.certificate.content.into());
            }
            (Entry::PrivateKey(entry), Passwords::TrustStore(_)) => {
                let own = entry.certificate_chain.into_iter().next();
                store.trusted.extend(own.map(|certificate| certificate.content.into()));
            }
            (Entry::PrivateKey(entry), Passwords::KeyStore { key, .. }) => {
                let password = utf16(key.unwrap_or_default());
                let chain = entry.certificate_chain.into_iter();
                let chain = chain.map(|certificate| certificate.content.into()).collect();
                match jks::keyprotector::decrypt(&entry.private_key, &password, <[u8]>::to_vec) {
                    Ok(key) => store.identities.push(identity(key, chain)),
                    // Each key may have a password of its own.
                    Err(_) => locked_key = true,
                }
            }
            (Entry::TrustedCertificate(_), Passwords::KeyStore { .. }) => {}
        }
    }
    if locked_key && store.identities.is_empty() {
        return Err(encrypted_key::WRONG_PASSWORD.into());
    }
    Ok(store)
}
