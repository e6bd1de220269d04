//! Reads certificates and keys again when their files change.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
};

use super::{engine::Engine, material};
use crate::{Error, config::Settings, net::lock, trace::event};

pub(super) struct Rotating {
    /// The engine, and the fingerprint of the files when they were last tried.
    latest: Mutex<(Arc<Engine>, u64)>,
}

impl Rotating {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        if !settings.ssl_verify_certificate {
            event!(settings, Warn;
                "`enable.ssl.certificate.verification` is off: anyone can pose as a broker"
            );
        }
        // Taken before the files are read, so that a change in between is seen next time.
        let fingerprint = fingerprint(settings);
        Ok(Self { latest: Mutex::new((Arc::new(Engine::new(settings)?), fingerprint)) })
    }

    /// The engine for a new connection. A key and its certificate are not replaced at the same
    /// instant, so files that cannot be used leave the last good ones in force.
    pub(super) fn current(&self, settings: &Settings) -> Arc<Engine> {
        let fingerprint = fingerprint(settings);
        let (mut engine, tried) = lock(&self.latest).clone();
        if fingerprint != tried {
            match Engine::new(settings) {
                Ok(new) => {
                    event!(settings, Info; "read the changed certificates");
                    engine = Arc::new(new);
                }
                Err(error) => event!(settings, Warn, error = display(&error);
                    "the changed certificates cannot be used; keeping the earlier ones"),
            }
            *lock(&self.latest) = (Arc::clone(&engine), fingerprint);
        }
        engine
    }
}

/// Of the files' contents, since a copy can keep both the time and the size of what it replaces.
fn fingerprint(settings: &Settings) -> u64 {
    let paths = [
        &settings.ssl_ca_location,
        &settings.ssl_truststore_location,
        &settings.ssl_certificate_location,
        &settings.ssl_key_location,
        &settings.ssl_keystore_location,
        &settings.ssl_crl_location,
    ];
    let mut hasher = DefaultHasher::new();
    for path in paths.into_iter().flatten() {
        match fs::metadata(path) {
            Ok(directory) if directory.is_dir() => directory.modified().ok().hash(&mut hasher),
            Ok(file) if file.is_file() => material::read(path).ok().hash(&mut hasher),
            // A pipe can be read only once.
            _ => {}
        }
    }
    hasher.finish()
}
