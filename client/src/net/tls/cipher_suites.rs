//! `ssl.cipher.suites`, which Java and librdkafka write in different languages.

use crate::{
    Error,
    config::{Settings, value::list},
};

pub(super) enum CipherSuites<'a> {
    /// Java's: standard names, which choose the suites of both versions of TLS.
    Standard(Vec<&'a str>),
    /// librdkafka's: a cipher list of OpenSSL, which leaves TLS 1.3 as it is.
    OpenSsl(&'a str),
}

impl<'a> CipherSuites<'a> {
    pub(super) fn of(settings: &'a Settings) -> Option<Self> {
        let text = settings.ssl_cipher_suites.as_deref()?;
        let is_standard = |name: &str| name.starts_with("TLS_") || name.starts_with("SSL_");
        Some(match words(text).all(is_standard) {
            true => Self::Standard(words(text).collect()),
            false => Self::OpenSsl(text),
        })
    }
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(':').flat_map(list)
}

pub(super) fn error(problem: impl Into<String>) -> Error {
    Error::config("ssl.cipher.suites", problem)
}
