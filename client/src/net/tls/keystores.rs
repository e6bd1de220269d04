//! JKS and PKCS#12.

use jks::{Entry, decoder::Decoder};
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::PrivateKeyDer;

use super::{
    encrypted_key,
    store::{Passwords, Store},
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

pub(super) fn from_pkcs12(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
    let explain = |error| match error {
        p12_keystore::error::Error::MacError(_) => passwords.wrong(),
        other => format!(
            "cannot be read as PKCS#12 ({other}); a lone certificate or key must be PEM, not DER"
        ),
    };
    let password = passwords.store().unwrap_or_default();
    let der = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
    if let Passwords::TrustStore(_) = passwords {
        let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(explain)?;
        let certificates = archive.certs.iter().map(|bag| der(&bag.cert)).collect();
        return Ok(Store { key: None, certificates });
    }
    let store =
        KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict).map_err(explain)?;
    Ok(store.private_key_chain().map_or_else(Store::default, |(_, chain)| Store {
        key: Some(PrivateKeyDer::Pkcs8(chain.key().as_der().to_vec().into())),
        certificates: chain.certs().iter().map(der).collect(),
    }))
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
    let mut store = Store::default();
    for _ in 0..entries {
        match (decoder.read_entry(version).map_err(damaged)?.1, passwords) {
            (Entry::TrustedCertificate(entry), Passwords::TrustStore(_)) => {
                store.certificates.push(entry.certificate.content.into());
            }
            (Entry::PrivateKey(entry), Passwords::TrustStore(_)) => {
                let own = entry.certificate_chain.into_iter().next();
                store.certificates.extend(own.map(|certificate| certificate.content.into()));
            }
            (Entry::PrivateKey(entry), Passwords::KeyStore { key, .. }) => {
                let password = utf16(key.unwrap_or_default());
                let key = jks::keyprotector::decrypt(&entry.private_key, &password, <[u8]>::to_vec)
                    .map_err(|_| encrypted_key::WRONG_PASSWORD)?;
                let chain = entry.certificate_chain.into_iter();
                store.certificates = chain.map(|certificate| certificate.content.into()).collect();
                store.key = Some(PrivateKeyDer::Pkcs8(key.into()));
                break;
            }
            (Entry::TrustedCertificate(_), Passwords::KeyStore { .. }) => {}
        }
    }
    Ok(store)
}
