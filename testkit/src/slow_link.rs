//! Latency and limited bandwidth, played by a relay between a client and its broker.

use std::{collections::VecDeque, future::pending, io, pin::Pin, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{Connection, network::Condition, state::Shared, sync::wait_for};

/// The most that the relay moves at once.
const MAX_SEGMENT: usize = 64 << 10;
/// How long a connection uses a limited link before the next one has a turn. It is well above
/// the millisecond to which tokio rounds its timers.
const TURN: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
enum Direction {
    ToBroker,
    ToClient,
}

/// A bottleneck that several connections share.
pub(crate) struct Bandwidth {
    bytes_per_second: u64,
    /// For each direction, when the bytes that it has accepted will have passed.
    busy_until: [Instant; 2],
}

impl Bandwidth {
    pub(crate) fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second, busy_until: [Instant::now(); 2] }
    }

    /// Queues up to one turn's worth of `bytes`. Returns how many, and when they will have passed.
    fn book(&mut self, direction: Direction, bytes: usize) -> (usize, Instant) {
        let rate = self.bytes_per_second as f64;
        let bytes = bytes.min((rate * TURN.as_secs_f64()).ceil() as usize);
        let busy_until = &mut self.busy_until[direction as usize];
        *busy_until =
            Instant::now().max(*busy_until) + Duration::from_secs_f64(bytes as f64 / rate);
        (bytes, *busy_until)
    }
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send {}
impl<S: AsyncRead + AsyncWrite + Send> Stream for S {}

/// The link that one connection goes over.
#[derive(Clone)]
pub(crate) struct Path {
    pub(crate) shared: Arc<Shared>,
    pub(crate) connection: Connection,
}

impl Path {
    /// Waits while the link is silenced.
    pub(crate) async fn audible(&self) {
        let Connection { label, broker, .. } = &self.connection;
        let condition = || self.shared.state().network.condition(label.as_deref(), *broker);
        wait_for(&self.shared.controlled, || (condition() != Condition::Silent).then_some(()))
            .await;
    }

    fn is_slow(&self) -> bool {
        let (label, broker) = (self.connection.label.as_deref(), self.connection.broker);
        let network = &self.shared.state().network;
        !network.round_trip(label, broker).is_zero()
            || network.bandwidths.get(label, broker).is_some_and(Option::is_some)
    }

    /// Waits until the link has a delay or a limit.
    pub(crate) async fn slowed(&self) {
        wait_for(&self.shared.link_slowed, || self.is_slow().then_some(())).await;
    }

    /// Puts the start of `unsent` on the link. Returns it, with when it has left and when it arrives.
    fn send(&self, direction: Direction, unsent: &mut BytesMut) -> (Bytes, Instant, Instant) {
        let (label, broker) = (self.connection.label.as_deref(), self.connection.broker);
        let network = &mut self.shared.state().network;
        let (count, left) = match network.bandwidths.get_mut(label, broker) {
            Some(Some(bandwidth)) => bandwidth.book(direction, unsent.len()),
            _ => (unsent.len(), Instant::now()),
        };
        (unsent.split_to(count).freeze(), left, left + network.round_trip(label, broker) / 2)
    }

    /// Carries one direction until its sender has closed and everything has arrived.
    async fn carry(
        &self,
        direction: Direction,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (mut unsent, mut in_flight) = (BytesMut::new(), VecDeque::<(Instant, Bytes)>::new());
        let (mut next_turn, mut is_open) = (Instant::now(), true);
        loop {
            if is_open && unsent.is_empty() {
                unsent.reserve(MAX_SEGMENT);
            }
            let arrival = in_flight.front().map(|(arrival, _)| *arrival);
            tokio::select! {
                biased;
                () = reached(arrival.unwrap_or(next_turn)), if arrival.is_some() => {
                    self.audible().await;
                    to.write_all(&in_flight.pop_front().map(|it| it.1).unwrap_or_default()).await?;
                }
                () = reached(next_turn), if !unsent.is_empty() => {
                    let (bytes, left, arrival) = self.send(direction, &mut unsent);
                    in_flight.push_back((arrival, bytes));
                    // Booking one turn ahead keeps the link busy although timers fire late.
                    next_turn = left.checked_sub(TURN).unwrap_or(left);
                }
                read = from.read_buf(&mut unsent), if is_open && unsent.is_empty() => {
                    is_open = matches!(read, Ok(1..));
                }
                else => return to.shutdown().await,
            }
        }
    }
}

/// Unlike `sleep_until`, it does not round a time that has come up to the next millisecond.
async fn reached(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}

/// A broker's end of a connection. It is direct until the link is first slowed, so that other tests
/// pay nothing for the relay. Dropping it loses what the relay has not delivered.
pub(crate) struct Socket {
    pub(crate) stream: Pin<Box<dyn Stream>>,
    relay: JoinSet<()>,
}

impl Socket {
    pub(crate) fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::pin(stream), relay: JoinSet::new() }
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.relay.is_empty()
    }

    /// Starts the relay, if the link has become slow.
    pub(crate) fn follow(&mut self, path: &Path) {
        if !self.is_direct() || !path.is_slow() {
            return;
        }
        let (broker_end, relay_end) = duplex(MAX_SEGMENT);
        let (from_client, to_client) =
            split(std::mem::replace(&mut self.stream, Box::pin(broker_end)));
        let (from_broker, to_broker) = split(relay_end);
        let path = path.clone();
        self.relay.spawn(async move {
            let requests = async {
                let _ = path.carry(Direction::ToBroker, from_client, to_broker).await;
                pending().await
            };
            tokio::select! {
                biased;
                () = requests => {}
                _ = path.carry(Direction::ToClient, from_broker, to_client) => {}
            }
        });
    }

    /// Closes it once the client has been sent everything.
    pub(crate) async fn close(self) {
        let Self { stream, mut relay } = self;
        drop(stream);
        relay.join_next().await;
    }
}
