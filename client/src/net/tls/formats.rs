//! Tells the format of a file of keys and certificates, and reads PEM.
//!
//! The content decides the format, because `ssl.*store.type` cannot: Java defaults it to JKS and
//! reads PKCS#12 under that name too. Errors complete a sentence whose subject is the file.

use pem::Pem;
use rustls::pki_types::PrivateKeyDer;

#[cfg(not(feature = "keystores"))]
use self::disabled::{decrypt, refuse_store as from_jks, refuse_store as from_pkcs12};
use super::store::{Identity, Issuers, Passwords, Store};
#[cfg(feature = "keystores")]
use super::{
    encrypted_key::open as decrypt,
    keystores::{from_jks, from_pkcs12},
};

pub(super) fn open(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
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

fn from_pem(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
    // Environment variables often carry line breaks as a backslash and an n.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\\n", "\n");
    let sections = pem::parse_many(text).map_err(|_| "holds malformed PEM")?;
    if sections.is_empty() {
        return Err("is not JKS or PKCS#12, and has no PEM section from BEGIN to END".into());
    }
    let (mut certificates, mut key) = (Vec::new(), None);
    for section in sections {
        if section.tag() == "CERTIFICATE" {
            certificates.push(section.into_contents().into());
        } else if let Passwords::KeyStore { key: password, .. } = passwords
            && section.tag().ends_with("PRIVATE KEY")
            && key.is_none()
        {
            key = Some(private_key(section, password)?);
        }
    }
    Ok(match key {
        Some(key) => {
            let identity = Identity { key, chain: certificates, issuers: Issuers::default() };
            Store { identities: vec![identity], trusted: Vec::new() }
        }
        None => Store { identities: Vec::new(), trusted: certificates },
    })
}

fn private_key(section: Pem, password: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    if section.tag() == "ENCRYPTED PRIVATE KEY" || section.headers().get("DEK-Info").is_some() {
        return decrypt(&section, password);
    }
    PrivateKeyDer::try_from(section.into_contents()).map_err(|_| "holds a malformed key".into())
}

#[cfg(not(feature = "keystores"))]
mod disabled {
    use super::{Passwords, Pem, PrivateKeyDer, Store};

    const ADVICE: &str = "needs the `keystores` feature";

    pub(super) fn refuse_store(_: &[u8], passwords: Passwords<'_>) -> Result<Store, String> {
        Err(match passwords.store() {
            Some(_) => format!("is a JKS or PKCS#12 store, which {ADVICE}"),
            None => format!("is DER, which must be converted to PEM, or a store, which {ADVICE}"),
        })
    }

    pub(super) fn decrypt(_: &Pem, _: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
        Err(format!("holds an encrypted key, which {ADVICE}"))
    }

    #[test]
    fn stores_and_encrypted_keys_name_the_feature() {
        let encrypted = pem::encode(&Pem::new("ENCRYPTED PRIVATE KEY", [0]));
        let passwords = Passwords::KeyStore { store: None, key: Some("secret") };
        for bytes in [&[0xfe, 0xed, 0xfe, 0xed], &[0x30, 0x82, 0, 0], encrypted.as_bytes()] {
            assert!(super::open(bytes, passwords).err().unwrap().ends_with(ADVICE));
        }
    }
}
