//! A loopback TCP proxy that plays a bad network.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

/// What a [`Proxy`] does with bytes, on old connections and new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyMode {
    /// Passes them on.
    Forward,
    /// Passes them on after this long, in each direction.
    Delay(Duration),
    /// Holds them, and any close, until the mode changes. Connections are still accepted.
    Silent,
    /// Closes every connection.
    Closed,
}

/// Forwards connections to one address, on the runtime that started it, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    mode: watch::Sender<ProxyMode>,
    cut: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Listens on a free port.
    pub async fn start(target: SocketAddr) -> Result<Self> {
        ensure!(target.ip().is_loopback(), "{target} is not a loopback address");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (mode, modes) = watch::channel(ProxyMode::Forward);
        let cut = watch::Sender::new(());
        let cuts = cut.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(connection(client, target, modes.clone(), cuts.subscribe()));
            }
        });
        Ok(Self { address, mode, cut, task })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Changes what it does from now on.
    pub fn set(&self, mode: ProxyMode) {
        self.mode.send_replace(mode);
    }

    /// Closes the connections that are open now.
    pub fn disconnect(&self) {
        self.cut.send_replace(());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn connection(
    client: TcpStream,
    target: SocketAddr,
    modes: watch::Receiver<ProxyMode>,
    mut cut: watch::Receiver<()>,
) -> io::Result<()> {
    let server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let mut closed = modes.clone();
    tokio::select! {
        biased;
        _ = cut.changed() => Ok(()),
        _ = closed.wait_for(|mode| *mode == ProxyMode::Closed) => Ok(()),
        result = relay(from_client, to_server, modes.clone()) => result,
        result = relay(from_server, to_client, modes.clone()) => result,
    }
}

/// Reading runs ahead of writing, so a delay adds latency without limiting throughput.
async fn relay(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut modes: watch::Receiver<ProxyMode>,
) -> io::Result<()> {
    let (queue, mut queued) = mpsc::channel(256);
    let read = async move {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let count = from.read(&mut buffer).await.unwrap_or(0);
            if queue.send((Instant::now(), buffer[..count].to_vec())).await.is_err() || count == 0 {
                return Ok(());
            }
        }
    };
    let write = async move {
        while let Some((arrival, bytes)) = queued.recv().await {
            let mode = *modes
                .wait_for(|mode| *mode != ProxyMode::Silent)
                .await
                .map_err(io::Error::other)?;
            if let ProxyMode::Delay(delay) = mode {
                sleep_until(arrival + delay).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::within;

    async fn connected() -> Result<(Proxy, TcpStream, TcpStream)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let proxy = Proxy::start(listener.local_addr()?).await?;
        let client = TcpStream::connect(proxy.address()).await?;
        Ok((proxy, client, within("the proxy", listener.accept()).await??.0))
    }

    #[tokio::test]
    async fn a_delay_holds_bytes_back() -> Result<()> {
        let (proxy, mut client, mut server) = connected().await?;
        proxy.set(ProxyMode::Delay(Duration::from_millis(50)));
        let start = Instant::now();
        client.write_u8(7).await?;
        assert_eq!(within("the byte", server.read_u8()).await??, 7);
        assert!(start.elapsed() >= Duration::from_millis(50));
        Ok(())
    }

    #[tokio::test]
    async fn silence_hides_bytes_and_a_close_until_it_ends() -> Result<()> {
        let (proxy, mut client, mut server) = connected().await?;
        proxy.set(ProxyMode::Silent);
        server.write_u8(7).await?;
        drop(server);
        assert!(tokio::time::timeout(Duration::from_millis(50), client.read_u8()).await.is_err());
        proxy.set(ProxyMode::Forward);
        let mut received = Vec::new();
        within("the close", client.read_to_end(&mut received)).await??;
        assert_eq!(received, [7]);
        Ok(())
    }

    #[tokio::test]
    async fn disconnect_closes_both_ends() -> Result<()> {
        let (proxy, mut client, mut server) = connected().await?;
        proxy.disconnect();
        assert!(within("the close", client.read_u8()).await?.is_err());
        assert!(within("the close", server.read_u8()).await?.is_err());
        Ok(())
    }
}
