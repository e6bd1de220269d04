use std::{fmt, io, pin::Pin, sync::Arc, time::Duration};

use tokio::{io::DuplexStream, time::sleep};

use crate::{
    Connection,
    network::{Condition, Route},
    slow_link::Bandwidth,
    state::Shared,
    sync::wait_for,
};

/// How much a pipe holds before its writer has to wait.
const PIPE_CAPACITY: usize = 1 << 20;

/// What a connector returns: an in-memory connection being made.
pub type Connecting = Pin<Box<dyn Future<Output = io::Result<DuplexStream>> + Send>>;

/// The network between clients and brokers, to break and mend. Made by
/// [`Cluster::link`](crate::Cluster::link) for one client and by
/// [`Cluster::all_links`](crate::Cluster::all_links) for everyone.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let cluster = ottla_testkit::Cluster::new();
/// let link = cluster.link("worker-1");
/// let connector = link.connector(); // for the client under test
///
/// let coordinator = cluster.group("billing").coordinator().unwrap();
/// link.to_broker(coordinator).silence();
/// // The member's session runs out, while other brokers still serve its fetches.
/// link.restore();
/// # }
/// ```
#[derive(Clone)]
pub struct Link {
    pub(crate) shared: Arc<Shared>,
    pub(crate) route: Route,
}

impl Link {
    /// A function from host and port to an in-memory connection that belongs to this link.
    pub fn connector(
        &self,
    ) -> impl Fn(String, u16) -> Connecting + Clone + Send + Sync + 'static + use<> {
        let link = self.clone();
        move |host, port| Box::pin(link.clone().connect((host, port))) as Connecting
    }

    /// The part of this link that leads to one broker.
    #[must_use]
    pub fn to_broker(&self, broker: i32) -> Self {
        let route = Route { broker: Some(broker), ..self.route.clone() };
        Self { shared: self.shared.clone(), route }
    }

    /// Closes the open connections. New ones can be made.
    pub fn cut(&self) {
        self.shared.control(|state| state.network.cut(&self.route));
    }

    /// Closes the open connections and refuses new ones, until [`restore`](Self::restore).
    pub fn refuse(&self) {
        self.set(Condition::Refusing);
        self.cut();
    }

    /// Lets nothing through in either direction, until [`restore`](Self::restore). Connections stay
    /// open, and attempts to connect hang.
    pub fn silence(&self) {
        self.set(Condition::Silent);
    }

    /// Ends refusal and silence. What was sent meanwhile arrives now.
    pub fn restore(&self) {
        self.set(Condition::Healthy);
    }

    /// Delays every byte by half of `round_trip` in each direction, on open connections and new
    /// ones. Requests that are sent together travel together. Making an in-memory connection takes
    /// one round trip. Zero ends the delay.
    #[doc(alias = "latency")]
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.shared.state().network.round_trips.set(&self.route, round_trip);
        self.shared.link_slowed.notify_waiters();
    }

    /// Limits the link to this many bytes a second in each direction, which its connections share
    /// evenly. A long reply arrives bit by bit. `None` ends the limit.
    ///
    /// # Panics
    /// If the limit is zero. Use [`silence`](Self::silence) for that.
    #[track_caller]
    pub fn set_bandwidth(&self, bytes_per_second: impl Into<Option<u64>>) {
        let limit = bytes_per_second.into();
        assert!(limit != Some(0), "a link needs some bandwidth; silence it instead");
        self.shared.state().network.bandwidths.set(&self.route, limit.map(Bandwidth::new));
        self.shared.link_slowed.notify_waiters();
    }

    /// The open connections, oldest first.
    pub fn connections(&self) -> Vec<Connection> {
        self.shared.state().network.on(&self.route).cloned().collect()
    }

    fn set(&self, condition: Condition) {
        self.shared.control(|state| state.network.conditions.set(&self.route, condition));
    }

    async fn connect(self, address: (String, u16)) -> io::Result<DuplexStream> {
        let Self { shared, route: Route { label, .. } } = self;
        let round_trip = shared.round_trip_to(&address, label.as_deref());
        if !round_trip.is_zero() {
            sleep(round_trip).await;
        }
        let refused = || Err(io::ErrorKind::ConnectionRefused.into());
        let attempt = || match shared.reach(&address, label.as_deref()) {
            None | Some((_, Condition::Refusing)) => Some(refused()),
            Some((_, Condition::Silent)) => None,
            Some((broker, Condition::Healthy)) => {
                let (client, server) = tokio::io::duplex(PIPE_CAPACITY);
                Some(if broker.serve(label.clone(), server) { Ok(client) } else { refused() })
            }
        };
        wait_for(&shared.controlled, attempt).await
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Route { label, broker } = &self.route;
        f.debug_struct("Link").field("label", label).field("broker", broker).finish()
    }
}
