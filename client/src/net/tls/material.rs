//! Finds the authorities and the client's keys that the settings point to.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use rustls::pki_types::CertificateDer;

use super::{
    formats,
    store::{Identity, Passwords, Store},
};
use crate::{
    Error,
    config::{Secret, Settings},
};

/// Many times the size of a bundle of all public authorities.
const MAX_FILE_BYTES: usize = 16 << 20;

pub(in crate::net) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the 16 MiB that such a file may have"));
    }
    Ok(bytes)
}

/// The setting that something came from, for errors.
#[derive(Clone)]
pub(super) struct Origin {
    key: &'static str,
    subject: String,
}

impl Origin {
    /// `problem` completes a sentence whose subject is the file or the value.
    pub(super) fn error(&self, problem: impl AsRef<str>) -> Error {
        Error::config(self.key, format!("{} {}", self.subject, problem.as_ref()))
    }
}

/// The bytes that one setting gives.
pub(super) struct Source {
    pub(super) origin: Origin,
    pub(super) bytes: Vec<u8>,
}

impl Source {
    pub(super) fn file(key: &'static str, path: &Option<PathBuf>) -> Result<Option<Self>, Error> {
        let Some(path) = path else { return Ok(None) };
        let origin = Origin { key, subject: format!("{path:?}") };
        let bytes = read(path).map_err(|error| origin.error(format!("cannot be read: {error}")))?;
        Ok(Some(Self { origin, bytes }))
    }

    pub(super) fn text(key: &'static str, text: &Option<Secret>) -> Option<Self> {
        let origin = Origin { key, subject: "the value".into() };
        text.as_ref().map(|text| Self { origin, bytes: text.expose().into() })
    }

    pub(super) fn open(&self, passwords: Passwords<'_>) -> Result<Store, Error> {
        formats::open(&self.bytes, passwords).map_err(|problem| self.origin.error(problem))
    }
}

/// A key that signs something other than a handshake. Each argument comes with its setting's name.
#[cfg(feature = "oidc")]
pub(in crate::net) fn signing_key(
    file: (&'static str, &Option<PathBuf>),
    text: (&'static str, &Option<Secret>),
    password: (&'static str, Option<&str>),
) -> Result<std::sync::Arc<dyn rustls::sign::SigningKey>, Error> {
    let source = Source::file(file.0, file.1)?.or(Source::text(text.0, text.1));
    let Source { origin, bytes } = source.ok_or_else(|| Error::config(file.0, "is needed"))?;
    let store = formats::open(&bytes, Passwords::KeyStore { store: password.1, key: password.1 });
    let store =
        store.map_err(|problem| origin.error(problem.replace("ssl.key.password", password.0)))?;
    let identity = store.identities.into_iter().next();
    let key = identity.ok_or_else(|| origin.error("holds no private key"))?.key;
    let key = super::provider().key_provider.load_private_key(key);
    key.map_err(|_| origin.error("holds a key that is not RSA of 2048 to 4096 bits, or P-256"))
}

/// What the files hold, before a library of TLS has looked at it.
pub(super) struct Material {
    /// `None` if certificates are not checked.
    pub(super) authorities: Option<Authorities>,
    pub(super) keys: Option<Keys>,
}

impl Material {
    pub(super) fn load(settings: &Settings) -> Result<Self, Error> {
        let authorities = settings.ssl_verify_certificate.then(|| Authorities::load(settings));
        Ok(Self { authorities: authorities.transpose()?, keys: Keys::load(settings)? })
    }
}

/// The trusted certificates: those of every setting, else the system's.
pub(super) struct Authorities(Vec<(Origin, Vec<CertificateDer<'static>>)>);

impl Authorities {
    fn load(settings: &Settings) -> Result<Self, Error> {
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

        let mut all = Vec::new();
        let password = settings.ssl_truststore_password.as_ref().map(Secret::expose);
        for source in sources.into_iter().flatten() {
            let trusted = source.open(Passwords::TrustStore(password))?.trusted;
            all.push((source.origin, trusted));
        }
        let origin = |subject| Origin { key: "ssl.ca.location", subject };
        if let Some(directory) = directory {
            let found = rustls_native_certs::load_certs_from_paths(None, Some(&directory));
            all.push((origin(format!("{directory:?}")), found.certs));
        } else if all.is_empty() {
            let system = rustls_native_certs::load_native_certs();
            let why = system.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
            all.push((origin(format!("is needed, since the system's store{why}")), system.certs));
        }
        Ok(Self(all))
    }

    /// Those that `parse` takes. Each source must have one.
    pub(super) fn parse<T>(
        self,
        mut parse: impl FnMut(CertificateDer<'static>) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        for (origin, certificates) in self.0 {
            let before = all.len();
            all.extend(certificates.into_iter().filter_map(&mut parse));
            if all.len() == before {
                return Err(origin.error("holds no usable certificate"));
            }
        }
        Ok(all)
    }
}

/// The client's keys, of which there is at least one.
pub(super) struct Keys {
    identities: Vec<Identity>,
    key_origin: Origin,
    chain_origin: Origin,
}

/// Why a library of TLS cannot use an identity.
pub(super) enum Unusable {
    /// Completes a sentence about the key's file.
    Key(String),
    /// The certificate is of another key.
    Mismatch,
}

impl Keys {
    fn load(settings: &Settings) -> Result<Option<Self>, Error> {
        let source = Source::file("ssl.keystore.location", &settings.ssl_keystore_location)?
            .or(Source::file("ssl.key.location", &settings.ssl_key_location)?)
            .or(Source::text("ssl.key.pem", &settings.ssl_key_pem));
        let Some(source) = source else { return Ok(None) };
        let chain_source =
            Source::file("ssl.certificate.location", &settings.ssl_certificate_location)?
                .or(Source::text("ssl.certificate.pem", &settings.ssl_certificate_pem));

        // Either password stands in for the other, since they are usually the same.
        let store = settings.ssl_keystore_password.as_ref().map(Secret::expose);
        let key = settings.ssl_key_password.as_ref().map(Secret::expose);
        let passwords = Passwords::KeyStore { store: store.or(key), key: key.or(store) };
        let mut identities = source.open(passwords)?.identities;
        let Some(first) = identities.first_mut() else {
            return Err(source.origin.error("holds no private key"));
        };
        if let Some(source) = &chain_source {
            first.chain = source.open(Passwords::TrustStore(None))?.trusted;
            identities.truncate(1);
        }
        let chain_origin = chain_source.map_or(source.origin.clone(), |source| source.origin);
        identities.retain(|identity| !identity.chain.is_empty());
        if identities.is_empty() {
            return Err(chain_origin.error("holds no certificate"));
        }
        Ok(Some(Self { identities, key_origin: source.origin, chain_origin }))
    }

    /// Those that `parse` takes, of which there must be one.
    pub(super) fn parse<T>(
        self,
        parse: impl FnMut(Identity) -> Result<T, Unusable>,
    ) -> Result<Vec<T>, Error> {
        let (mut usable, mut objection) = (Vec::new(), None);
        for outcome in self.identities.into_iter().map(parse) {
            match outcome {
                Ok(identity) => usable.push(identity),
                Err(why) => objection = objection.or(Some(why)),
            }
        }
        match objection.filter(|_| usable.is_empty()) {
            None => Ok(usable),
            Some(Unusable::Key(problem)) => Err(self.key_origin.error(problem)),
            Some(Unusable::Mismatch) => Err(self.chain_origin.error(format!(
                "does not start with the certificate of the key in `{}`",
                self.key_origin.key
            ))),
        }
    }
}
