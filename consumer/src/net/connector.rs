//! Where streams come from.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpSocket, TcpStream},
    task::JoinSet,
};

use super::BoxFuture;
use crate::config::Settings;

/// Opens the byte stream to a broker: through a proxy, say, or to a test's in-memory cluster.
///
/// TLS and SASL run on top of the stream, and the consumer sets the deadline. Closures that take
/// a host and a port implement this trait.
///
/// ```
/// use ottla_consumer::ConsumerConfig;
/// use tokio::net::TcpStream;
///
/// // Each broker's port is forwarded to the same port on this machine.
/// let config = ConsumerConfig::new("kafka-1.internal:9092")
///     .connector(|_host, port| TcpStream::connect(("127.0.0.1", port)));
/// ```
pub trait Connector: Send + Sync + 'static {
    /// The stream that it opens.
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// Opens a stream to a bootstrap server, or to an address that the cluster advertises.
    ///
    /// An error is a passing fault, and is retried. The future may be dropped at any await, so
    /// it must be cancel-safe.
    fn connect(
        &self,
        host: String,
        port: u16,
    ) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

impl<F, Fut, S> Connector for F
where
    F: Fn(String, u16) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = io::Result<S>> + Send,
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    type Stream = S;

    fn connect(&self, host: String, port: u16) -> impl Future<Output = io::Result<S>> + Send {
        self(host, port)
    }
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Io for S {}

pub(super) type Stream = Box<dyn Io>;

pub(crate) type DynConnector =
    Arc<dyn Fn(String, u16) -> BoxFuture<io::Result<Stream>> + Send + Sync>;

pub(crate) fn erase_connector(connector: impl Connector) -> DynConnector {
    let connector = Arc::new(connector);
    Arc::new(move |host, port| {
        let connector = Arc::clone(&connector);
        Box::pin(async move { Ok(Box::new(connector.connect(host, port).await?) as Stream) })
    })
}

/// How long one address of a name has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// The default connector.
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
    type Stream = TcpStream;

    async fn connect(&self, host: String, port: u16) -> io::Result<TcpStream> {
        self.race(tokio::net::lookup_host((host, port)).await?).await
    }
}
