//! The JWT that a client shows to the token endpoint (RFC 7523).

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use rustls::SignatureScheme;
use serde_json::{Map, Value};

use crate::{
    Error,
    config::{Secret, Settings},
    net::tls,
};

const ALGORITHM: &str = "sasl.oauthbearer.assertion.algorithm";
const TEMPLATE: &str = "sasl.oauthbearer.assertion.template.file";

/// Files are read for each token, so they may be replaced at any time.
pub(super) enum Assertion {
    /// Made by something else, such as Kubernetes.
    File(PathBuf),
    /// Signed here.
    Signed,
}

impl Assertion {
    /// Makes one as a trial, so that a mistake shows at the start.
    pub(super) fn new(settings: &Settings) -> Result<Option<Self>, Error> {
        let has_key = settings.sasl_oauthbearer_assertion_private_key_file.is_some()
            || settings.sasl_oauthbearer_assertion_private_key_pem.is_some();
        let assertion = match &settings.sasl_oauthbearer_assertion_file {
            Some(path) => Self::File(path.clone()),
            None if has_key => Self::Signed,
            None => return Ok(None),
        };
        assertion.make(settings)?;
        Ok(Some(assertion))
    }

    pub(super) fn make(&self, settings: &Settings) -> Result<String, Error> {
        let Self::File(path) = self else { return sign(settings) };
        let key = "sasl.oauthbearer.assertion.file";
        match String::from_utf8_lossy(&read(key, path)?).trim() {
            "" => Err(Error::config(key, format!("{path:?} is empty"))),
            text => Ok(text.to_owned()),
        }
    }
}

fn read(key: &str, path: &Path) -> Result<Vec<u8>, Error> {
    tls::read_file(path).map_err(|e| Error::config(key, format!("{path:?} cannot be read: {e}")))
}

fn sign(settings: &Settings) -> Result<String, Error> {
    let algorithm = settings.sasl_oauthbearer_assertion_algorithm.as_deref().unwrap_or("RS256");
    let algorithm = algorithm.to_ascii_uppercase();
    let (scheme, kind) = match &*algorithm {
        "RS256" => (SignatureScheme::RSA_PKCS1_SHA256, "RSA"),
        "ES256" => (SignatureScheme::ECDSA_NISTP256_SHA256, "P-256"),
        _ => return Err(Error::config(ALGORITHM, "expected RS256 or ES256")),
    };
    let key = tls::signing_key(
        (
            "sasl.oauthbearer.assertion.private.key.file",
            &settings.sasl_oauthbearer_assertion_private_key_file,
        ),
        (
            "sasl.oauthbearer.assertion.private.key.pem",
            &settings.sasl_oauthbearer_assertion_private_key_pem,
        ),
        (
            "sasl.oauthbearer.assertion.private.key.passphrase",
            settings.sasl_oauthbearer_assertion_private_key_passphrase.as_ref().map(Secret::expose),
        ),
    )?;
    let unfit = || Error::config(ALGORITHM, format!("{algorithm} needs a key of type {kind}"));
    let signer = key.choose_scheme(&[scheme]).ok_or_else(unfit)?;

    let [mut header, mut claims] = template(settings)?;
    header.insert("alg".into(), algorithm.clone().into());
    header.entry("typ").or_insert("JWT".into());
    add_claims(&mut claims, settings)?;
    let signed =
        [header, claims].map(|part| BASE64.encode(Value::from(part).to_string())).join(".");
    let mut signature = signer.sign(signed.as_bytes()).map_err(|_| unfit())?;
    if scheme == SignatureScheme::ECDSA_NISTP256_SHA256 {
        signature = fixed_width(&signature).ok_or_else(unfit)?;
    }
    Ok(format!("{signed}.{}", BASE64.encode(signature)))
}

/// The header and the claims to start from.
fn template(settings: &Settings) -> Result<[Map<String, Value>; 2], Error> {
    let Some(path) = &settings.sasl_oauthbearer_assertion_template_file else {
        return Ok(Default::default());
    };
    let malformed = |why: String| {
        let shape = r#"{"header": {...}, "payload": {...}}"#;
        Error::config(TEMPLATE, format!("{path:?} is not JSON like {shape}: {why}"))
    };
    let bytes = read(TEMPLATE, path)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let mut file: Map<_, _> = serde_json::from_slice(text).map_err(|e| malformed(e.to_string()))?;
    let mut part = |name| match file.remove(name) {
        None => Ok(Map::new()),
        Some(Value::Object(part)) => Ok(part),
        Some(_) => Err(malformed(format!("`{name}` is not an object"))),
    };
    Ok([part("header")?, part("payload")?])
}

fn add_claims(claims: &mut Map<String, Value>, settings: &Settings) -> Result<(), Error> {
    for (name, value) in [
        ("iss", &settings.sasl_oauthbearer_assertion_claim_iss),
        ("sub", &settings.sasl_oauthbearer_assertion_claim_sub),
        ("aud", &settings.sasl_oauthbearer_assertion_claim_aud),
    ] {
        claims.extend(value.as_deref().map(|value| (name.into(), value.into())));
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let after = settings.sasl_oauthbearer_assertion_claim_exp_seconds.unwrap_or(300) as u64;
    let before = settings.sasl_oauthbearer_assertion_claim_nbf_seconds.unwrap_or(60) as u64;
    let times = [("iat", now), ("exp", now + after), ("nbf", now.saturating_sub(before))];
    claims.extend(times.map(|(name, time)| (name.into(), time.into())));
    if settings.sasl_oauthbearer_assertion_claim_jti_include == Some(true) {
        let mut id = [0; 16];
        getrandom::fill(&mut id).map_err(|error| {
            Error::config("sasl.oauthbearer.assertion.claim.jti.include", error.to_string())
        })?;
        claims.insert("jti".into(), BASE64.encode(id).into());
    }
    Ok(())
}

/// TLS writes an ECDSA signature as two ASN.1 integers, and a JWT as two of 32 bytes each.
fn fixed_width(der: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut fixed) = (der.get(2..)?, Vec::new());
    for _ in 0..2 {
        let length = *rest.split_off(..2)?.last()?;
        let padded = [&[0; 32], rest.split_off(..length.into())?].concat();
        fixed.extend(padded.last_chunk::<32>()?);
    }
    Some(fixed)
}

#[test]
fn short_and_signed_integers_both_become_32_bytes() {
    let der = [&[0x30, 38, 2, 33, 0][..], &[0xff; 32], &[2, 1, 7]].concat();
    assert_eq!(fixed_width(&der).unwrap(), [&[0xff; 32][..], &[0; 31], &[7]].concat());
}
