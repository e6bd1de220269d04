//! Connections against a peer that each test plays by hand, over in-memory pipes.
//!
//! The clock is paused, so a test that would hang meets a deadline at once instead.

mod calls;
mod dialing;
mod login;
mod pipelining;
#[cfg(feature = "tls")]
mod tls;

use std::{io, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use ottla_protocol::{ApiKey, Request, frame, messages::*};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    time::{Instant, timeout},
};

use super::{Connection, Dialer, Link};
use crate::{ClientConfig, Error, address::BrokerAddress, connector::Stream};

const NO_WAIT: Duration = Duration::ZERO;
const FOREVER: Duration = Duration::from_secs(86_400);

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn address() -> BrokerAddress {
    BrokerAddress::new("kafka", 9092)
}

fn config() -> ClientConfig {
    ClientConfig::new("kafka:9092").random_seed(1)
}

fn dialer(config: ClientConfig) -> Dialer {
    Dialer::new(Arc::new(config.settle().unwrap())).unwrap()
}

/// A link, and the far ends of the pipes that it opens. A pipe holds `capacity` bytes.
fn wired(config: ClientConfig, capacity: usize) -> (Link, Listener) {
    let (dialed, accepted) = mpsc::unbounded_channel();
    let config = config.connector(move |_, _| {
        let (near, far) = tokio::io::duplex(capacity);
        let outcome = dialed.send(Peer(Box::new(far)));
        std::future::ready(outcome.map(|()| near).or(Err(io::ErrorKind::ConnectionRefused.into())))
    });
    (Link::new(&dialer(config), "test"), Listener(accepted))
}

fn link(config: ClientConfig) -> (Link, Listener) {
    wired(config, 1 << 16)
}

/// The error of an attempt to connect while `peer` plays the broker.
async fn refusal<T>(link: &mut Link, peer: impl Future<Output = T>) -> Error {
    let address = address();
    tokio::join!(link.connect(&address), peer).0.err().expect("connected")
}

#[track_caller]
fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}

struct Listener(mpsc::UnboundedReceiver<Peer>);

impl Listener {
    async fn accept(&mut self) -> Peer {
        timeout(FOREVER, self.0.recv()).await.expect("nobody connected").unwrap()
    }

    /// Accepts, and answers ApiVersions.
    async fn greet(&mut self) -> Peer {
        let mut peer = self.accept().await;
        peer.answer::<ApiVersionsRequest>(versions()).await;
        peer
    }

    async fn connect<'a>(&mut self, link: &'a mut Link) -> (&'a Connection, Peer) {
        let address = address();
        let (connection, peer) = tokio::join!(link.connect(&address), self.greet());
        (connection.unwrap(), peer)
    }
}

fn api(key: ApiKey, min_version: i16, max_version: i16) -> ApiVersion {
    ApiVersion { api_key: key.code(), min_version, max_version, ..Default::default() }
}

fn versions() -> ApiVersionsResponse {
    let api_keys = ApiKey::ALL.iter().map(|&key| api(key, 0, 99)).collect();
    ApiVersionsResponse { api_keys, ..Default::default() }
}

/// The broker's end of a connection.
struct Peer(Stream);

struct Asked<R> {
    request: R,
    version: i16,
    id: i32,
}

impl<R: Request> Asked<R> {
    fn response(&self, response: &R::Response) -> BytesMut {
        let mut out = BytesMut::new();
        frame::encode_response::<R>(response, self.version, self.id, &mut out).unwrap();
        out
    }
}

impl Peer {
    async fn read<R: Request>(&mut self) -> Asked<R> {
        let length = timeout(FOREVER, self.0.read_u32()).await.expect("no request").unwrap();
        let mut request = vec![0; length as usize];
        self.0.read_exact(&mut request).await.unwrap();
        let (header, body) = frame::decode_request_header(&Bytes::from(request)).unwrap();
        assert_eq!(ApiKey::from_code(header.api_key), Some(R::KEY));
        let version = header.api_version;
        Asked { request: R::decode(&body, version).unwrap(), version, id: header.correlation_id }
    }

    async fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
        self.0.flush().await.unwrap();
    }

    async fn answer<R: Request>(&mut self, response: R::Response) -> Asked<R> {
        let asked = self.read::<R>().await;
        self.write(&asked.response(&response)).await;
        asked
    }

    /// Answers a heartbeat, and returns its label.
    async fn pong(&mut self) -> String {
        self.answer::<HeartbeatRequest>(Default::default()).await.request.group_id
    }

    /// Waits for the client to hang up, and returns how long that took.
    async fn hung_up(&mut self) -> Duration {
        let (start, mut rest) = (Instant::now(), Vec::new());
        timeout(FOREVER, self.0.read_to_end(&mut rest)).await.expect("still open").unwrap();
        start.elapsed()
    }
}

async fn ping_waiting(
    connection: &Connection,
    label: &str,
    wait: Duration,
) -> Result<HeartbeatResponse, Error> {
    let request = HeartbeatRequest { group_id: label.into(), ..Default::default() };
    connection.call(&request, 4, wait).await
}

async fn ping(connection: &Connection, label: &str) -> Result<HeartbeatResponse, Error> {
    ping_waiting(connection, label, NO_WAIT).await
}

async fn ping_pong(connection: &Connection, peer: &mut Peer) {
    let (response, label) = tokio::join!(ping(connection, "ping"), peer.pong());
    response.unwrap();
    assert_eq!(label, "ping");
}
