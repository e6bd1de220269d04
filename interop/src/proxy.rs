//! A loopback TCP proxy that plays a bad network.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until};

const READ_SIZE: usize = 256 << 10;
/// How many reads a connection may have under way in one direction. That is more than any client
/// asks for at once.
const READS_AHEAD: usize = 4096;
/// How long one connection uses a limited link before the next has its turn.
const TURN: Duration = Duration::from_millis(20);

/// What a [`Proxy`] does with bytes, on old connections and new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyMode {
    /// Passes them on.
    Forward,
    /// Passes them on after this long, in each direction.
    Delay(Duration),
    /// Passes on this many a second in each direction, which the connections share.
    Limit(NonZeroU64),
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
    directions: Arc<Directions>,
    task: JoinHandle<()>,
}

#[derive(Debug)]
struct Directions {
    to_server: Direction,
    to_client: Direction,
}

impl Proxy {
    /// Listens on a free port.
    pub async fn start(target: SocketAddr) -> Result<Self> {
        Self::start_at(0, target).await
    }

    /// Listens on a given loopback port, such as one that a broker advertises.
    pub async fn start_at(port: u16, target: SocketAddr) -> Result<Self> {
        ensure!(target.ip().is_loopback(), "{target} is not a loopback address");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let address = listener.local_addr()?;
        let (mode, modes) = watch::channel(ProxyMode::Forward);
        let cut = watch::Sender::new(());
        let directions =
            Arc::new(Directions { to_server: Direction::new(), to_client: Direction::new() });
        let (cuts, shared) = (cut.clone(), directions.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let (modes, cut) = (modes.clone(), cuts.subscribe());
                connections.spawn(connection(client, target, shared.clone(), modes, cut));
            }
        });
        Ok(Self { address, mode, cut, directions, task })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Changes what it does from now on.
    pub fn set(&self, mode: ProxyMode) {
        self.mode.send_replace(mode);
    }

    /// How many bytes it has passed on to clients.
    pub fn downloaded(&self) -> u64 {
        self.directions.to_client.passed.load(Relaxed)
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

/// What the connections of a proxy share in one direction.
#[derive(Debug)]
struct Direction {
    passed: AtomicU64,
    /// Under a limit, when the bytes that have had their turn will have passed.
    busy_until: Mutex<Instant>,
}

impl Direction {
    fn new() -> Self {
        Self { passed: AtomicU64::new(0), busy_until: Mutex::new(Instant::now()) }
    }

    /// Books the link for `time`, and returns when that ends.
    fn book(&self, time: Duration) -> Instant {
        let mut busy_until = self.busy_until.lock().unwrap();
        // A turn that starts late is made up for, but an idle link saves nothing up.
        *busy_until = (*busy_until).max(Instant::now() - TURN) + time;
        *busy_until
    }
}

async fn connection(
    client: TcpStream,
    target: SocketAddr,
    directions: Arc<Directions>,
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
        result = relay(from_client, to_server, &directions.to_server, modes.clone()) => result,
        result = relay(from_server, to_client, &directions.to_client, modes.clone()) => result,
    }
}

/// Reading runs ahead of writing, so a delay adds latency without limiting throughput.
async fn relay(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    direction: &Direction,
    mut modes: watch::Receiver<ProxyMode>,
) -> io::Result<()> {
    let (queue, mut queued) = mpsc::channel(READS_AHEAD);
    // Mapping fresh memory for each read would cost more than the read.
    let (recycle, mut recycled) = mpsc::unbounded_channel::<Vec<u8>>();
    let read = async move {
        loop {
            let mut buffer = recycled.try_recv().unwrap_or_else(|_| Vec::with_capacity(READ_SIZE));
            let count = from.read_buf(&mut buffer).await.unwrap_or(0);
            if queue.send((Instant::now(), buffer)).await.is_err() || count == 0 {
                return Ok(());
            }
        }
    };
    let write = async move {
        while let Some((arrival, mut buffer)) = queued.recv().await {
            let mut rest = &buffer[..];
            // At least once, so that the empty read of a close waits as bytes do.
            loop {
                let audible = modes.wait_for(|mode| *mode != ProxyMode::Silent);
                let mode = *audible.await.map_err(io::Error::other)?;
                let (due, later) = rest.split_at(admit(mode, arrival, rest.len(), direction).await);
                direction.passed.fetch_add(due.len() as u64, Relaxed);
                to.write_all(due).await?;
                rest = later;
                if rest.is_empty() {
                    break;
                }
            }
            buffer.clear();
            let _ = recycle.send(buffer);
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}

/// Waits until some of `count` bytes may pass, and returns how many.
async fn admit(mode: ProxyMode, arrival: Instant, count: usize, direction: &Direction) -> usize {
    match mode {
        ProxyMode::Delay(delay) if arrival.elapsed() < delay => {
            // tokio's timers are up to a millisecond late, which would double a short delay.
            let sleep = move || std::thread::sleep(delay.saturating_sub(arrival.elapsed()));
            let _ = spawn_blocking(sleep).await;
            count
        }
        ProxyMode::Limit(bytes_per_second) => {
            let rate = bytes_per_second.get() as f64;
            let count = count.min((rate * TURN.as_secs_f64()).ceil() as usize);
            sleep_until(direction.book(Duration::from_secs_f64(count as f64 / rate))).await;
            count
        }
        _ => count,
    }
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
    async fn a_limit_spreads_bytes_out_and_they_are_counted() -> Result<()> {
        let (proxy, mut client, mut server) = connected().await?;
        proxy.set(ProxyMode::Limit(100_000.try_into()?));
        let (sent, start) = (Vec::from_iter((0..10_000).map(|n| n as u8)), Instant::now());
        server.write_all(&sent).await?;
        drop(server);
        let mut received = Vec::new();
        within("the bytes", client.read_to_end(&mut received)).await??;
        assert!(start.elapsed() + TURN >= Duration::from_millis(100));
        assert_eq!((received, proxy.downloaded()), (sent, 10_000));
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
