//! The default connector.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinSet,
};

use super::socket::Socket;
use crate::{config::Settings, connector::Connector};

/// How long one address of a name has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) struct Tcp {
    receive_buffer: Option<u32>,
    send_buffer: Option<u32>,
}

impl Tcp {
    pub(super) fn new(settings: &Settings) -> Self {
        let size = |bytes: Option<usize>| bytes.and_then(|bytes| bytes.try_into().ok());
        Self {
            receive_buffer: size(settings.receive_buffer_bytes.0),
            send_buffer: size(settings.send_buffer_bytes.0),
        }
    }

    /// Connects to whichever address answers first, so that a dead one cannot use up the deadline.
    pub(super) async fn race(
        self,
        addresses: impl IntoIterator<Item = SocketAddr>,
    ) -> io::Result<TcpStream> {
        let mut addresses = addresses.into_iter().peekable();
        let mut attempts = JoinSet::new();
        let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
        loop {
            if let Some(address) = addresses.next() {
                attempts.spawn(self.open(address));
            }
            tokio::select! {
                biased;
                outcome = attempts.join_next() => match outcome {
                    Some(Ok(Ok(stream))) => return Ok(stream),
                    Some(Ok(Err(error))) => failure = error,
                    Some(Err(aborted)) => failure = aborted.into(),
                    None => return Err(failure),
                },
                () = tokio::time::sleep(HEAD_START), if addresses.peek().is_some() => {}
            }
        }
    }

    async fn open(self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_nodelay(true)?;
        socket.set_keepalive(true)?;
        if let Some(size) = self.receive_buffer {
            socket.set_recv_buffer_size(size)?;
        }
        if let Some(size) = self.send_buffer {
            socket.set_send_buffer_size(size)?;
        }
        socket.connect(address).await
    }
}

impl Connector for Tcp {
    type Stream = Socket;

    async fn connect(&self, host: String, port: u16) -> io::Result<Socket> {
        self.race(tokio::net::lookup_host((host, port)).await?).await.map(Socket::new)
    }
}
