//! TLS by the system's OpenSSL, which takes the certificates that librdkafka takes.

use std::{
    io,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, OnceLock},
};

use openssl::{
    error::ErrorStack,
    nid::Nid,
    pkey::PKey,
    ssl::{
        self, Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslVerifyMode, SslVersion,
    },
    x509::{
        X509, X509Ref, X509VerifyResult,
        store::X509Lookup,
        verify::{X509CheckFlags, X509VerifyFlags},
    },
};
use rustls::pki_types::ServerName;
use tokio_openssl::SslStream;

use super::{
    cipher_suites::{self, CipherSuites},
    material::{Material, Unusable},
    refusal::{self, Refusal},
    store::{Identity, Issuers},
};
use crate::{
    Error,
    config::{Settings, TlsVersion},
    connector::{Io, Stream},
};

pub(in crate::net) struct OpenSsl {
    /// One for each of the client's keys, or one without a key.
    contexts: Vec<(SslContext, Issuers)>,
    check_certificate: bool,
    check_name: bool,
}

impl OpenSsl {
    pub(super) fn new(settings: &Settings, material: Material) -> Result<Self, Error> {
        let parsed = material.authorities.map(|all| all.parse(|der| X509::from_der(&der).ok()));
        let authorities = parsed.transpose()?;
        let builder = || context(settings, authorities.as_deref());
        // A fault in the settings is reported as such, and not against a key.
        let keyless = builder()?;
        let contexts = match material.keys {
            None => vec![(keyless.build(), Issuers::default())],
            Some(keys) => keys.parse(|identity| {
                with_key(builder().map_err(|error| Unusable::Key(error.to_string()))?, identity)
            })?,
        };
        let check_name = settings.ssl_verify_hostname.0;
        Ok(Self { contexts, check_certificate: authorities.is_some(), check_name })
    }

    pub(super) fn has_choice_of_keys(&self) -> bool {
        self.contexts.len() > 1
    }

    /// Presents a key from one of `authorities`, or else the first.
    pub(super) async fn connect(
        &self,
        stream: impl Io + 'static,
        name: &ServerName<'_>,
        authorities: &[Vec<u8>],
    ) -> io::Result<Stream> {
        let asked_for = self.contexts.iter().find(|(_, issuers)| issuers.include_any(authorities));
        let mut ssl = Ssl::new(&asked_for.unwrap_or(&self.contexts[0]).0)?;
        let host = name.to_str().into_owned();
        let address = host.parse::<IpAddr>().ok();
        if address.is_none() {
            ssl.set_hostname(&host)?;
        }
        if self.check_name {
            ssl.param_mut().set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            match address {
                Some(address) => ssl.param_mut().set_ip(address)?,
                None => ssl.param_mut().set_host(&host)?,
            }
        }
        // The callback leaves OpenSSL's verdict as it is. It is the only place where the
        // certificate that was refused can be seen.
        let objection = Arc::new(OnceLock::new());
        if self.check_certificate {
            let objection = Arc::clone(&objection);
            ssl.set_verify_callback(SslVerifyMode::PEER, move |passed, check| {
                if !passed {
                    objection.get_or_init(|| refused(check.error(), check.current_cert(), &host));
                }
                passed
            });
        }
        let mut stream = SslStream::new(ssl, stream)?;
        match (Pin::new(&mut stream).connect().await, objection.get()) {
            (Ok(()), _) => Ok(Box::new(stream)),
            (Err(_), Some(sentence)) => Err(Refusal(sentence.clone()).into()),
            (Err(error), None) if explain(&error).is_some() => Err(io::Error::other(error)),
            (Err(error), None) => {
                Err(error.into_io_error().unwrap_or_else(|_| io::ErrorKind::UnexpectedEof.into()))
            }
        }
    }
}

fn reason(errors: &ErrorStack) -> &str {
    errors.errors().first().and_then(|error| error.reason()).unwrap_or("no reason given")
}

fn refuses(key: &'static str) -> impl Fn(ErrorStack) -> Error {
    move |errors| Error::config(key, format!("OpenSSL refuses it: {}", reason(&errors)))
}

fn context(settings: &Settings, authorities: Option<&[X509]>) -> Result<SslContextBuilder, Error> {
    let mut context =
        SslContextBuilder::new(SslMethod::tls_client()).map_err(refuses("security.protocol"))?;
    // What a stream that may not be ready needs. A chain is sent as it was given.
    context.set_mode(
        SslMode::AUTO_RETRY
            | SslMode::ACCEPT_MOVING_WRITE_BUFFER
            | SslMode::ENABLE_PARTIAL_WRITE
            | SslMode::NO_AUTO_CHAIN,
    );
    for authority in authorities.unwrap_or_default() {
        context.cert_store_mut().add_cert(authority.clone()).map_err(refuses("ssl.ca.location"))?;
    }
    // As in Java and with rustls, any trusted certificate ends a chain, and not only a root.
    let mut flags = X509VerifyFlags::PARTIAL_CHAIN;
    if let Some(path) = &settings.ssl_crl_location {
        let path = path.to_str().filter(|path| !path.contains('\0'));
        let path =
            path.ok_or_else(|| Error::config("ssl.crl.location", "is not a path in UTF-8"))?;
        (context.cert_store_mut().add_lookup(X509Lookup::file()))
            .and_then(|lookup| lookup.load_crl_file(path, ssl::SslFiletype::PEM))
            .map_err(|errors| {
                let problem = format!("{path:?} is not a PEM file of lists: {}", reason(&errors));
                Error::config("ssl.crl.location", problem)
            })?;
        flags |= X509VerifyFlags::CRL_CHECK;
    }
    context.verify_param_mut().set_flags(flags).map_err(refuses("ssl.ca.location"))?;
    if let Some(curves) = &settings.ssl_curves_list {
        context.set_groups_list(curves).map_err(refuses("ssl.curves.list"))?;
    }
    if let Some(algorithms) = &settings.ssl_sigalgs_list {
        context.set_sigalgs_list(algorithms).map_err(refuses("ssl.sigalgs.list"))?;
    }

    let versions = choose_suites(&mut context, settings)?;
    let offers = |version| versions.contains(&version);
    let oldest = if offers(TlsVersion::Tls12) { SslVersion::TLS1_2 } else { SslVersion::TLS1_3 };
    let newest = if offers(TlsVersion::Tls13) { SslVersion::TLS1_3 } else { SslVersion::TLS1_2 };
    (context.set_min_proto_version(Some(oldest)))
        .and_then(|()| context.set_max_proto_version(Some(newest)))
        .map_err(refuses("ssl.enabled.protocols"))?;
    Ok(context)
}

/// Returns the enabled versions of TLS that still have a suite.
fn choose_suites(
    context: &mut SslContextBuilder,
    settings: &Settings,
) -> Result<Vec<TlsVersion>, Error> {
    let mut versions = settings.ssl_enabled_protocols.clone();
    // Suites without a certificate would get round its check, and `ALL` includes them.
    let mut set_older = |list: &str| context.set_cipher_list(&format!("{list}:!aNULL"));
    match CipherSuites::of(settings) {
        None => {}
        Some(CipherSuites::OpenSsl(list)) => {
            set_older(list).map_err(refuses("ssl.cipher.suites"))?
        }
        Some(CipherSuites::Standard(names)) => {
            let known = names.iter().map(|name| ssl::cipher_name(name)).filter(|&n| n != "(NONE)");
            let (newer, older): (Vec<_>, Vec<_>) = known.partition(|name| name.starts_with("TLS_"));
            let has_older = !older.is_empty() && set_older(&older.join(":")).is_ok();
            let has_newer = !newer.is_empty() && context.set_ciphersuites(&newer.join(":")).is_ok();
            versions.retain(|&each| if each == TlsVersion::Tls12 { has_older } else { has_newer });
        }
    }
    if versions.is_empty() {
        let problem = "names no suite that OpenSSL has for `ssl.enabled.protocols`; `openssl \
                       ciphers -stdname` lists them";
        return Err(cipher_suites::error(problem));
    }
    Ok(versions)
}

fn with_key(
    mut context: SslContextBuilder,
    Identity { key, chain, issuers }: Identity,
) -> Result<(SslContext, Issuers), Unusable> {
    let unusable = |errors: ErrorStack| {
        Unusable::Key(format!(
            "holds a key or goes with a chain that OpenSSL refuses: {}",
            reason(&errors)
        ))
    };
    let key = PKey::private_key_from_der(key.secret_der()).map_err(unusable)?;
    for (index, der) in chain.iter().enumerate() {
        let certificate = X509::from_der(der).map_err(unusable)?;
        if index > 0 {
            context.add_extra_chain_cert(certificate).map_err(unusable)?;
        } else if certificate.public_key().map_err(unusable)?.public_eq(&key) {
            context.set_certificate(&certificate).map_err(unusable)?;
        } else {
            return Err(Unusable::Mismatch);
        }
    }
    context.set_private_key(&key).map_err(unusable)?;
    Ok((context.build(), issuers))
}

/// Why OpenSSL refused a certificate, by the numbers in its `x509_vfy.h`.
fn refused(verdict: X509VerifyResult, certificate: Option<&X509Ref>, host: &str) -> String {
    match verdict.as_raw() {
        2 | 7 | 18..=21 => refusal::UNTRUSTED.into(),
        9 => refusal::NOT_YET_VALID.into(),
        10 => refusal::EXPIRED.into(),
        3 | 8 | 11 | 12 => format!(
            "the broker's certificate cannot be checked ({verdict}); put its authority's current \
             list in `ssl.crl.location`"
        ),
        62 | 64 => refusal::wrong_name(host, &certificate.map(names).unwrap_or_default()),
        _ => format!("OpenSSL refuses the broker's certificate ({verdict}); issue it again"),
    }
}

/// The subject alternative names, or else the common name.
fn names(certificate: &X509Ref) -> Vec<String> {
    let Some(names) = certificate.subject_alt_names() else {
        let common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        return common.map(|name| String::from_utf8_lossy(name.data().as_slice()).into()).collect();
    };
    let address = |bytes: &[u8]| {
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
    };
    let names = names.iter();
    names
        .filter_map(|name| name.dnsname().map(Into::into).or_else(|| address(name.ipaddress()?)))
        .collect()
}

/// `None` if the failure is retriable. The numbers are those of OpenSSL's `sslerr.h`.
pub(super) fn explain(error: &ssl::Error) -> Option<String> {
    const ALERTS: i32 = 1000;
    const WRONG_VERSION_NUMBER: i32 = 267;
    const BAD_RECORD_MAC: i32 = 281;
    const UNEXPECTED_EOF: i32 = 294;

    let errors = error.ssl_error()?;
    match errors.errors().first()?.reason_code() {
        BAD_RECORD_MAC | UNEXPECTED_EOF => None,
        WRONG_VERSION_NUMBER => Some(refusal::NOT_TLS.into()),
        code => match u8::try_from(code - ALERTS) {
            Ok(alert) => refusal::alert(alert.into()),
            Err(_) => Some(format!(
                "OpenSSL refuses the handshake ({}); compare the broker's `ssl.*` settings with \
                 these and with the system's `openssl.cnf`",
                reason(errors)
            )),
        },
    }
}
