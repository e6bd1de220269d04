//! Loopback ports that stay free while a broker is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result};

/// A TCP port that nothing listens on, and that no other `Port` on this machine has while this one lives.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the token that other processes see.
    _claim: UdpSocket,
}

impl Port {
    /// Finds one.
    pub fn reserve() -> Result<Self> {
        // Below the range that the system gives to outgoing connections.
        let claim = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(12_000..32_000)));
            let claim = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok()?;
            Some(Self { address, _claim: claim })
        };
        (0..100).find_map(claim).context("no free loopback port")
    }

    /// `127.0.0.1` and the port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
