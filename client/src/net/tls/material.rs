//! Finds the authorities and the client's identity that the settings point to.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use rustls::{
    InconsistentKeys, RootCertStore, crypto::CryptoProvider, pki_types::CertificateDer,
    sign::CertifiedKey,
};

use super::{
    formats,
    store::{Passwords, Store},
};
use crate::{
    Error,
    config::{Secret, Settings},
};

/// Many times the size of a bundle of all public authorities.
const MAX_FILE_BYTES: usize = 16 << 20;

/// The bytes that one setting gives.
struct Source<'a> {
    key: &'static str,
    path: Option<&'a Path>,
    bytes: Vec<u8>,
}

impl<'a> Source<'a> {
    fn file(key: &'static str, path: &'a Option<PathBuf>) -> Result<Option<Self>, Error> {
        let Some(path) = path else { return Ok(None) };
        let mut source = Self { key, path: Some(path), bytes: Vec::new() };
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut source.bytes))
            .map_err(|error| source.error(format!("cannot be read: {error}")))?;
        if source.bytes.len() > MAX_FILE_BYTES {
            return Err(source.error("is larger than the 16 MiB that a store may have"));
        }
        Ok(Some(source))
    }

    fn text(key: &'static str, text: &Option<Secret>) -> Option<Self> {
        text.as_ref().map(|text| Self { key, path: None, bytes: text.expose().into() })
    }

    fn error(&self, problem: impl AsRef<str>) -> Error {
        let subject = self.path.map_or("the value".into(), |path| format!("{path:?}"));
        Error::config(self.key, format!("{subject} {}", problem.as_ref()))
    }

    fn open(&self, passwords: Passwords<'_>) -> Result<Store, Error> {
        formats::open(&self.bytes, passwords).map_err(|problem| self.error(problem))
    }
}

/// The trusted certificates, parsed and as they came: those of every setting, else the system's.
pub(super) fn authorities(
    settings: &Settings,
) -> Result<(RootCertStore, Vec<CertificateDer<'static>>), Error> {
    // librdkafka's word for the system's authorities.
    let location = settings.ssl_ca_location.clone().filter(|path| path != Path::new("probe"));
    let (directory, file) = match location {
        Some(path) if path.is_dir() => (Some(path), None),
        other => (None, other),
    };
    let sources = [
        Source::file("ssl.ca.location", &file)?,
        Source::text("ssl.ca.pem", &settings.ssl_ca_pem),
        Source::file("ssl.truststore.location", &settings.ssl_truststore_location)?,
    ];

    let (mut roots, mut all) = (RootCertStore::empty(), Vec::new());
    let mut add = |certificates: Vec<CertificateDer<'static>>| {
        let (usable, _) = roots.add_parsable_certificates(certificates.iter().cloned());
        all.extend(certificates);
        usable > 0
    };
    let password = settings.ssl_truststore_password.as_ref().map(Secret::expose);
    for source in sources.iter().flatten() {
        if !add(source.open(Passwords::TrustStore(password))?.certificates) {
            return Err(source.error("holds no usable certificate"));
        }
    }
    if let Some(directory) = directory {
        if !add(rustls_native_certs::load_certs_from_paths(None, Some(&directory)).certs) {
            let problem = format!("{directory:?} holds no usable PEM certificate");
            return Err(Error::config("ssl.ca.location", problem));
        }
    } else if sources.iter().all(Option::is_none) {
        let system = rustls_native_certs::load_native_certs();
        if !add(system.certs) {
            let why = system.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
            let problem = format!("is needed, since this system has no trusted authorities{why}");
            return Err(Error::config("ssl.ca.location", problem));
        }
    }
    Ok((roots, all))
}

/// The client's key and certificate chain, if it has them.
pub(super) fn identity(
    settings: &Settings,
    provider: &CryptoProvider,
) -> Result<Option<CertifiedKey>, Error> {
    let key_source = Source::file("ssl.keystore.location", &settings.ssl_keystore_location)?
        .or(Source::file("ssl.key.location", &settings.ssl_key_location)?)
        .or(Source::text("ssl.key.pem", &settings.ssl_key_pem));
    let Some(key_source) = key_source else { return Ok(None) };
    let chain_source =
        Source::file("ssl.certificate.location", &settings.ssl_certificate_location)?
            .or(Source::text("ssl.certificate.pem", &settings.ssl_certificate_pem));

    // Either password stands in for the other, since they are usually the same.
    let store = settings.ssl_keystore_password.as_ref().map(Secret::expose);
    let key = settings.ssl_key_password.as_ref().map(Secret::expose);
    let passwords = Passwords::KeyStore { store: store.or(key), key: key.or(store) };
    let Store { key, mut certificates } = key_source.open(passwords)?;
    let key = key.ok_or_else(|| key_source.error("holds no private key"))?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        key_source
            .error("holds a key that is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
    })?;
    if let Some(source) = &chain_source {
        certificates = source.open(Passwords::TrustStore(None))?.certificates;
    }

    let chain_source = chain_source.as_ref().unwrap_or(&key_source);
    if certificates.is_empty() {
        return Err(chain_source.error("holds no certificate"));
    }
    let identity = CertifiedKey::new(certificates, key);
    // Other failures only mean that rustls cannot tell. A broker takes certificates that rustls
    // does not parse, such as those of X.509 version 1.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        let problem =
            format!("does not start with the certificate of the key in `{}`", key_source.key);
        return Err(chain_source.error(problem));
    }
    Ok(Some(identity))
}
