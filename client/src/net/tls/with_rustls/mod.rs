//! TLS by rustls. With the `openssl` feature, it serves only a ready `rustls_config`.

#[cfg(not(feature = "openssl"))]
mod config;
#[cfg(feature = "openssl")]
mod inquiry;
mod refusal;
mod verifier;

#[cfg(not(feature = "openssl"))]
pub(super) use self::config::config;
#[cfg(feature = "openssl")]
pub(super) use self::inquiry::authorities_asked_for;
pub(super) use self::refusal::explain;
