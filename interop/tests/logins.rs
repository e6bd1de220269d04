//! The tests of security, with TLS by OpenSSL and with the logins that need a cargo feature.
//!
//! They have a program of their own so that the rest of the suite need not be built twice.

#[path = "kafka/security/mod.rs"]
mod security;
