//! JKS, PKCS#12 and PEM.
//!
//! The content decides the format, because `ssl.*store.type` cannot: Java defaults it to JKS and
//! reads PKCS#12 under that name too. Errors complete a sentence whose subject is the file.

use jks::{Entry, decoder::Decoder};
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::encrypted_key;

#[derive(Clone, Copy)]
pub(super) enum Passwords<'a> {
    /// Only certificates are wanted.
    TrustStore(Option<&'a str>),
    /// A key and its chain are wanted.
    KeyStore { store: Option<&'a str>, key: Option<&'a str> },
}

impl<'a> Passwords<'a> {
    fn store(self) -> Option<&'a str> {
        let (Self::TrustStore(store) | Self::KeyStore { store, .. }) = self;
        store
    }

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

#[derive(Default)]
pub(super) struct Store {
    /// The first key, if one is wanted.
    pub(super) key: Option<PrivateKeyDer<'static>>,
    /// That key's chain, or every trusted certificate.
    pub(super) certificates: Vec<CertificateDer<'static>>,
}

impl Store {
    pub(super) fn open(bytes: &[u8], passwords: Passwords<'_>) -> Result<Self, String> {
        match bytes {
            [0xfe, 0xed, 0xfe, 0xed, ..] => from_jks(bytes, passwords),
            [0xce, 0xce, 0xce, 0xce, ..] => {
                Err("is a JCEKS store; convert it to PKCS#12 with `keytool -importkeystore`".into())
            }
            // An ASN.1 sequence, with a length that no text would have.
            [0x30, 0x80..=0x84, ..] => from_pkcs12(bytes, passwords),
            _ => from_pem(bytes, passwords),
        }
    }
}

fn from_pem(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
    // Environment variables often carry line breaks as a backslash and an n.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\\n", "\n");
    let sections = pem::parse_many(text).map_err(|_| "holds malformed PEM")?;
    if sections.is_empty() {
        return Err("is not JKS or PKCS#12, and has no PEM section from BEGIN to END".into());
    }
    let mut store = Store::default();
    for section in sections {
        if section.tag() == "CERTIFICATE" {
            store.certificates.push(section.into_contents().into());
        } else if let Passwords::KeyStore { key: password, .. } = passwords
            && section.tag().ends_with("PRIVATE KEY")
            && store.key.is_none()
        {
            store.key = Some(encrypted_key::open(&section, password)?);
        }
    }
    Ok(store)
}

fn from_pkcs12(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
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
fn from_jks(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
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
