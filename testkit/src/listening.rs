//! Gives brokers addresses, and starts a task for each connection that arrives.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};

use crate::{
    Broker, connection,
    network::{Condition, Connection, Network, Open, Target, Transport},
    nodes::{Node, Status},
    state::{Shared, State},
};

impl Network {
    /// Gives `target` a new address, in place of any that it had.
    pub(crate) fn bind(
        &mut self,
        shared: &Arc<Shared>,
        target: Target,
    ) -> io::Result<(String, u16)> {
        let address = match (self.transport, target) {
            (Transport::Tcp, _) => self.listen(shared)?,
            (Transport::Memory, Target::AnyBroker) => ("bootstrap.test".to_owned(), 9092),
            (Transport::Memory, Target::Broker(id)) => {
                let host = format!("broker-{id}.test");
                let used = self.addresses.keys().filter(|(used, _)| *used == host).count();
                (host, 9092 + used as u16)
            }
        };
        for old in self.addresses.values_mut().filter(|old| **old == Some(target)) {
            *old = None;
        }
        self.addresses.insert(address.clone(), Some(target));
        Ok(address)
    }

    /// A port stays bound for the cluster's life, even while its broker is stopped: another
    /// process could take it otherwise.
    fn listen(&mut self, shared: &Arc<Shared>) -> io::Result<(String, u16)> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = (Ipv4Addr::LOCALHOST.to_string(), listener.local_addr()?.port());
        let _runtime = shared.runtime.enter();
        let accepting = accept(shared.clone(), TcpListener::from_std(listener)?, address.clone());
        self.listeners.push(tokio::spawn(accepting).abort_handle());
        Ok(address)
    }
}

impl State {
    /// The broker that an address belongs to, if anything answers there.
    fn resolve(&self, address: &(String, u16)) -> Option<&Node> {
        let is_replaced = |node: &&Node| matches!(node.status, Status::Replaced { .. });
        match (*self.network.addresses.get(address)?)? {
            Target::Broker(id) => {
                self.nodes.get(id).filter(|it| it.is_running() || is_replaced(it))
            }
            Target::AnyBroker => {
                self.nodes.running().next().or_else(|| self.nodes.members().find(is_replaced))
            }
        }
    }
}

impl Shared {
    pub(crate) fn round_trip_to(&self, address: &(String, u16), label: Option<&str>) -> Duration {
        let state = self.state();
        state
            .resolve(address)
            .map(|node| state.network.round_trip(label, node.id))
            .unwrap_or_default()
    }

    /// Who answers at an address, and the state of the link that leads there.
    pub(crate) fn reach(
        self: &Arc<Self>,
        address: &(String, u16),
        label: Option<&str>,
    ) -> Option<(Broker, Condition)> {
        let state = self.state();
        let node = state.resolve(address)?;
        let broker = match &node.status {
            Status::Replaced { cluster, broker } => {
                Broker { shared: cluster.upgrade()?, id: *broker }
            }
            _ => Broker { shared: self.clone(), id: node.id },
        };
        Some((broker, state.network.condition(label, node.id)))
    }
}

impl Broker {
    /// Starts a connection's task. Returns false if the broker or its cluster has stopped.
    pub(crate) fn serve(
        &self,
        label: Option<Arc<str>>,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
    ) -> bool {
        self.shared.update(|State { network, nodes, .. }| {
            if !nodes.is_running(self.id) || network.is_shut_down() {
                return false;
            }
            let id = network.accepted;
            network.accepted += 1;
            let connection = Connection { id, broker: self.id, label, client_id: None };
            let serving = connection::serve(self.shared.clone(), connection.clone(), stream);
            let task = self.shared.runtime.spawn(serving).abort_handle();
            network.open.insert(id, Open { connection, abandoned: false, task });
            true
        })
    }
}

async fn accept(shared: Arc<Shared>, listener: TcpListener, address: (String, u16)) {
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => panic!("the test cluster cannot accept on {address:?}: {error}"),
        };
        if let Some((broker, condition)) = shared.reach(&address, None)
            && condition != Condition::Refusing
            && stream.set_nodelay(true).is_ok()
        {
            broker.serve(None, stream);
        }
    }
}
