//! A configuration of rustls, from the settings.

use std::sync::Arc;

use rustls::{
    CipherSuite, ClientConfig, InconsistentKeys, RootCertStore, SignatureScheme,
    SupportedCipherSuite, client::ResolvesClientCert, crypto::CryptoProvider, sign::CertifiedKey,
};

use super::verifier::{Trust, Verifier};
use crate::{
    Error,
    config::{Settings, TlsVersion},
    net::tls::{
        cipher_suites::{self, CipherSuites},
        material::{Authorities, Material, Unusable},
        provider,
        store::{Identity, Issuers},
    },
};

pub(in crate::net::tls) fn config(
    settings: &Settings,
    material: Material,
) -> Result<ClientConfig, Error> {
    let only_openssl = ["ssl.crl.location", "ssl.curves.list", "ssl.sigalgs.list"];
    if let Some(key) = only_openssl.into_iter().find(|key| settings.was_given(key)) {
        let problem = "needs the `openssl` feature, or must be built into `rustls_config`";
        return Err(Error::config(key, problem));
    }
    let mut provider = CryptoProvider::clone(&provider());
    let trust = material.authorities.map(|all| trust(all, settings)).transpose()?;
    let verifier = Verifier::new(trust, &provider);
    let keys = material.keys.map(|keys| keys.parse(|identity| certified(identity, &provider)));
    let keys = keys.transpose()?;

    let mut versions: Vec<_> = (settings.ssl_enabled_protocols.iter())
        .map(|version| match version {
            TlsVersion::Tls12 => &rustls::version::TLS12,
            TlsVersion::Tls13 => &rustls::version::TLS13,
        })
        .collect();
    if let Some(wanted) = CipherSuites::of(settings) {
        provider.cipher_suites.retain(|suite| versions.contains(&suite.version()));
        provider.cipher_suites = choose_suites(&provider.cipher_suites, &wanted)?;
        versions.retain(|&version| provider.cipher_suites.iter().any(|s| s.version() == version));
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&versions)
        .map_err(|error| Error::config("ssl.enabled.protocols", error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match keys {
        Some(keys) => builder.with_client_cert_resolver(Arc::new(ClientKeys(keys))),
        None => builder.with_no_client_auth(),
    })
}

fn trust(authorities: Authorities, settings: &Settings) -> Result<Trust, Error> {
    let mut roots = RootCertStore::empty();
    let certificates = authorities.parse(|der| roots.add(der.clone()).ok().map(|()| der))?;
    Ok(Trust { roots, certificates, check_name: settings.ssl_verify_hostname.0 })
}

fn certified(
    Identity { key, chain, issuers }: Identity,
    provider: &CryptoProvider,
) -> Result<(Arc<CertifiedKey>, Issuers), Unusable> {
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        let problem = "holds a key that is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519; \
                       others need the `openssl` feature";
        Unusable::Key(problem.into())
    })?;
    let key = CertifiedKey::new(chain, key);
    // Other failures only mean that rustls cannot tell. A broker takes certificates that rustls
    // does not parse, such as those of X.509 version 1.
    if key.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(Unusable::Mismatch);
    }
    Ok((Arc::new(key), issuers))
}

#[derive(Debug)]
struct ClientKeys(Vec<(Arc<CertifiedKey>, Issuers)>);

impl ResolvesClientCert for ClientKeys {
    /// Prefers a key that the broker can check, from an authority that it names. Failing that it
    /// presents one anyway, as librdkafka does, since the broker's list is only a hint.
    fn resolve(&self, asked: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let best = self.0.iter().min_by_key(|(key, issuers)| {
            (key.key.choose_scheme(schemes).is_none(), !issuers.include_any(asked))
        });
        best.map(|(key, _)| Arc::clone(key))
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// A name that rustls lacks is passed over, since lists are written for several clients.
fn choose_suites(
    offered: &[SupportedCipherSuite],
    wanted: &CipherSuites<'_>,
) -> Result<Vec<SupportedCipherSuite>, Error> {
    let named = |name: &str, name_of: fn(CipherSuite) -> String| {
        offered.iter().copied().find(|suite| name_of(suite.suite()) == name)
    };
    let chosen: Vec<_> = match wanted {
        CipherSuites::Standard(names) => {
            names.iter().filter_map(|name| named(name, standard_name)).collect()
        }
        CipherSuites::OpenSsl(text) => {
            let is_rule = |word: &str| word.contains(['!', '+', '@']) || word.starts_with('-');
            if cipher_suites::words(text).any(|word| is_rule(word) || !word.contains(['-', '_'])) {
                let problem = "holds rules such as `HIGH` or `!MD5`, which need the `openssl` \
                               feature; turn it on, or name each suite";
                return Err(cipher_suites::error(problem));
            }
            let newer = offered.iter().copied().filter(|suite| suite.tls13().is_some());
            let older = cipher_suites::words(text).filter_map(|name| named(name, openssl_name));
            newer.chain(older).collect()
        }
    };
    if chosen.is_empty() {
        let names: Vec<_> = offered.iter().map(|suite| standard_name(suite.suite())).collect();
        return Err(cipher_suites::error(format!(
            "names no suite that rustls has for `ssl.enabled.protocols`; turn on the `openssl` \
             feature, or add one of {}",
            names.join(", ")
        )));
    }
    Ok(chosen)
}

fn standard_name(suite: CipherSuite) -> String {
    suite.as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

/// Right for the suites of TLS 1.2 that rustls has: ECDHE, with AES-GCM or ChaCha20.
fn openssl_name(suite: CipherSuite) -> String {
    let name = suite.as_str().unwrap_or_default().trim_start_matches("TLS_");
    let name = name.replace("WITH_", "").replace("AES_", "AES");
    name.replace("POLY1305_SHA256", "POLY1305").replace('_', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(wanted: CipherSuites<'_>) -> Result<Vec<String>, Error> {
        let suites = choose_suites(&provider().cipher_suites, &wanted)?;
        Ok(suites.iter().map(|suite| standard_name(suite.suite())).collect())
    }

    #[test]
    fn javas_names_choose_among_all_suites_and_openssls_among_those_of_tls_1_2() {
        let java = vec!["TLS_RSA_WITH_AES_128_CBC_SHA", "TLS_AES_128_GCM_SHA256"];
        assert_eq!(chosen(CipherSuites::Standard(java)).unwrap(), ["TLS_AES_128_GCM_SHA256"]);

        let list = "ECDHE-RSA-CHACHA20-POLY1305:AES128-SHA:ECDHE-ECDSA-AES256-GCM-SHA384";
        let older = [
            "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
            "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
        ];
        assert_eq!(chosen(CipherSuites::OpenSsl(list)).unwrap()[3..], older);
    }

    #[test]
    fn a_list_that_cannot_be_obeyed_names_the_feature() {
        for wanted in [
            CipherSuites::OpenSsl("HIGH"),
            CipherSuites::OpenSsl("ECDHE-RSA-AES128-GCM-SHA256:!ECDHE-RSA-AES128-GCM-SHA256"),
            CipherSuites::Standard(vec!["TLS_RSA_WITH_AES_128_CBC_SHA"]),
        ] {
            assert!(chosen(wanted).unwrap_err().to_string().contains("`openssl` feature"));
        }
    }
}
