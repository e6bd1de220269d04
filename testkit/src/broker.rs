use std::{fmt, sync::Arc};

use crate::{
    network::{Route, Target},
    nodes::Status,
    state::Shared,
};

/// One broker of a cluster. Made by [`Cluster::broker`](crate::Cluster::broker).
#[derive(Clone)]
pub struct Broker {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: i32,
}

impl Broker {
    /// Its node id.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// Its present `host:port`.
    pub fn address(&self) -> String {
        let mut state = self.shared.state();
        let node = state.nodes.known(self.id);
        format!("{}:{}", node.host, node.port)
    }

    /// Whether it accepts connections.
    pub fn is_running(&self) -> bool {
        self.shared.state().nodes.is_running(self.id)
    }

    /// Closes its connections, refuses new ones and leaves metadata. Running replicas take over its
    /// partitions, and running brokers its groups. Over TCP its port stays bound, and connections
    /// to it are closed at once.
    pub fn stop(&self) {
        self.stop_as(Status::Stopped);
    }

    /// Takes it out of the cluster, as an operator who shrinks one would: it stops, and its
    /// replicas move to the other brokers.
    ///
    /// # Panics
    /// If it is the last broker.
    #[track_caller]
    #[doc(alias = "decommission")]
    pub fn remove(&self) {
        let has_others = self.shared.state().nodes.members().any(|node| node.id != self.id);
        assert!(has_others, "a cluster needs at least one broker");
        self.stop_as(Status::Removed);
    }

    /// Stops it, and lets `other` answer at its address, as when an IP address is given to another
    /// machine. `other` may belong to another cluster. [`start`](Self::start) takes the address
    /// back for new connections.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// # use ottla_testkit::Cluster;
    /// let ours = Cluster::builder().brokers(3).start();
    /// let theirs = Cluster::builder().cluster_id("staging").start();
    /// ours.broker(1).give_address_to(&theirs.broker(0));
    /// # }
    /// ```
    pub fn give_address_to(&self, other: &Broker) {
        self.stop_as(Status::Replaced { cluster: Arc::downgrade(&other.shared), broker: other.id });
    }

    fn stop_as(&self, status: Status) {
        self.shared.control(|state| {
            let is_removed = matches!(status, Status::Removed);
            let node = state.nodes.known(self.id);
            node.status = status;
            node.sessions.clear();
            if is_removed {
                state.reassign_from(self.id);
            }
            state.network.cut(&Route { label: None, broker: Some(self.id) });
            state.elect();
        });
    }

    /// Starts it again after [`stop`](Self::stop). It takes back only what has no other broker.
    pub fn start(&self) {
        self.shared.control(|state| {
            state.nodes.known(self.id).status = Status::Running;
            state.elect();
        });
    }

    /// Stops it if it is running, and starts it again.
    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Restarts it on another port. Nothing answers at the old one again.
    ///
    /// # Panics
    /// If the cluster listens on TCP and no port is free.
    pub fn restart_at_new_address(&self) {
        self.stop();
        self.shared.control(|state| {
            let bound = state.network.bind(&self.shared, Target::Broker(self.id));
            let node = state.nodes.known(self.id);
            (node.host, node.port) = bound.expect("no loopback port is free");
        });
        self.start();
    }

    /// How many fetch sessions it holds.
    pub fn fetch_sessions(&self) -> usize {
        self.shared.state().nodes.known(self.id).sessions.len()
    }

    /// How many share sessions it holds.
    pub fn share_sessions(&self) -> usize {
        self.shared.state().shares.sessions.count_at(self.id)
    }

    /// Forgets its fetch sessions, as when its cache is full.
    pub fn evict_fetch_sessions(&self) {
        self.shared.control(|state| state.nodes.known(self.id).sessions.clear());
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Broker").field(&self.id).finish()
    }
}
