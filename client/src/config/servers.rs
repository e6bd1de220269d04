//! The list of bootstrap servers.

use std::{net::Ipv6Addr, ops::Deref};

use super::{
    SecurityProtocol,
    value::{Value, expected, join, list},
};
use crate::address::BrokerAddress;

const DEFAULT_PORT: u16 = 9092;

#[derive(Clone, Default)]
pub struct Servers {
    addresses: Vec<BrokerAddress>,
    /// What prefixes such as `SASL_SSL://` in the list say.
    pub(super) protocols: Vec<SecurityProtocol>,
}

impl Deref for Servers {
    type Target = [BrokerAddress];

    fn deref(&self) -> &[BrokerAddress] {
        &self.addresses
    }
}

impl Value for Servers {
    type Given = String;

    fn accept(given: String, _: usize) -> Result<Self, String> {
        parse(&given)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        parse(text)
    }

    fn show(&self) -> Option<String> {
        join(self.iter())
    }
}

fn parse(text: &str) -> Result<Servers, String> {
    if text.contains('@') {
        return Err("expected host:port; a user and password go in `sasl.username` and \
                    `sasl.password`"
            .into());
    }
    let (mut servers, mut protocols) = (Vec::new(), Vec::new());
    for entry in list(text) {
        // The prefix may be any listener's name. It only means something if it names a protocol.
        let (listener, rest) = entry.split_once("://").unwrap_or(("", entry));
        protocols.extend(listener.parse::<SecurityProtocol>());
        let allowed = "host:port, with a port from 1 to 65535 and an IPv6 address in brackets";
        let server = address(rest.trim_end_matches('/')).ok_or_else(|| expected(allowed, entry))?;
        if !servers.contains(&server) {
            servers.push(server);
        }
    }
    if servers.is_empty() {
        return Err(expected("at least one host:port", text));
    }
    Ok(Servers { addresses: servers, protocols })
}

fn address(text: &str) -> Option<BrokerAddress> {
    let (host, port) = if let Some(bracketed) = text.strip_prefix('[') {
        let (host, port) = bracketed.split_once(']')?;
        host.split('%').next()?.parse::<Ipv6Addr>().ok()?;
        (host, port)
    } else {
        let (host, port) = text.split_at(text.find(':').unwrap_or(text.len()));
        // A bare number is a port that has lost its host, as in "kafka, 9092".
        let named = !host.chars().all(|c| c.is_ascii_digit());
        let legal = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        (named && legal).then_some((host, port))?
    };
    let port = if port.is_empty() { DEFAULT_PORT } else { port.strip_prefix(':')?.parse().ok()? };
    (port != 0).then(|| BrokerAddress::new(host, port))
}
