//! Where streams come from.

use std::{io, sync::Arc};

use futures_core::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

/// Opens the byte stream to a broker: through a proxy, say, or to a test's in-memory cluster.
///
/// TLS and SASL run on top of the stream, and the client sets the deadline. Closures that take
/// a host and a port implement this trait.
///
/// ```
/// # use ottla_client::ClientConfig;
/// use tokio::net::TcpStream;
///
/// // Each broker's port is forwarded to the same port on this machine.
/// let config = ClientConfig::new("kafka-1.internal:9092")
///     .connector(|_host, port| TcpStream::connect(("127.0.0.1", port)));
/// ```
pub trait Connector: Send + Sync + 'static {
    /// The stream that it opens.
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// Opens a stream to a bootstrap server, or to an address that the cluster advertises.
    ///
    /// An error is retried. The future may be dropped at any await, so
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

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Io for S {}

pub type Stream = Box<dyn Io>;

pub type DynConnector =
    Arc<dyn Fn(String, u16) -> BoxFuture<'static, io::Result<Stream>> + Send + Sync>;

pub(crate) fn erase_connector(connector: impl Connector) -> DynConnector {
    let connector = Arc::new(connector);
    Arc::new(move |host, port| {
        let connector = Arc::clone(&connector);
        Box::pin(async move { Ok(Box::new(connector.connect(host, port).await?) as Stream) })
    })
}
