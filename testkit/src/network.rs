//! Addresses, open connections and the faults on the way to them.

use std::{collections::BTreeMap, io, net::Ipv4Addr, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::AbortHandle,
};

use crate::{
    connection,
    state::{Shared, State},
};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Transport {
    #[default]
    Memory,
    Tcp,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Broker(i32),
    AnyBroker,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Condition {
    Healthy,
    Refusing,
    Silent,
}

/// Some connections; `None` stands for all labels or all brokers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    pub(crate) label: Option<Arc<str>>,
    pub(crate) broker: Option<i32>,
}

impl Route {
    fn covers(&self, label: Option<&str>, broker: Option<i32>) -> bool {
        self.label.as_deref().is_none_or(|ours| label == Some(ours))
            && self.broker.is_none_or(|ours| broker == Some(ours))
    }
}

/// An open connection, as [`Cluster::connections`](crate::Cluster::connections) lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Connection {
    /// Counts the cluster's connections, from 0.
    pub id: u64,
    /// The broker at its end.
    pub broker: i32,
    /// The label of the [`Link`](crate::Link) that made it.
    pub label: Option<Arc<str>>,
    /// The client id in its latest request.
    pub client_id: Option<String>,
}

pub(crate) struct Open {
    pub(crate) connection: Connection,
    /// The client has closed its end, though the broker may still be working on its request.
    pub(crate) abandoned: bool,
    task: AbortHandle,
}

#[derive(Default)]
pub(crate) struct Network {
    pub(crate) transport: Transport,
    pub(crate) any_broker_address: (String, u16),
    pub(crate) open: BTreeMap<u64, Open>,
    pub(crate) accepted: u64,
    /// An address that a broker has left stays here, leading nowhere, so it is never reused.
    addresses: BTreeMap<(String, u16), Option<Target>>,
    listeners: Vec<AbortHandle>,
    /// The last entry that covers a connection decides.
    conditions: Vec<(Route, Condition)>,
}

impl Network {
    pub(crate) fn condition(&self, label: Option<&str>, broker: i32) -> Condition {
        let entry = self.conditions.iter().rfind(|(route, _)| route.covers(label, Some(broker)));
        entry.map_or(Condition::Healthy, |(_, condition)| *condition)
    }

    pub(crate) fn set_condition(&mut self, route: &Route, condition: Condition) {
        self.conditions.retain(|(old, _)| !route.covers(old.label.as_deref(), old.broker));
        self.conditions.push((route.clone(), condition));
    }

    pub(crate) fn on<'a>(&'a self, route: &'a Route) -> impl Iterator<Item = &'a Connection> {
        let live = self.open.values().filter(|open| !open.abandoned).map(|open| &open.connection);
        live.filter(|open| route.covers(open.label.as_deref(), Some(open.broker)))
    }

    pub(crate) fn cut(&mut self, route: &Route) {
        self.open.retain(|_, Open { connection, task, .. }| {
            let cut = route.covers(connection.label.as_deref(), Some(connection.broker));
            if cut {
                task.abort();
            }
            !cut
        });
    }

    pub(crate) fn shut_down(&mut self) {
        self.cut(&Route::default());
        self.addresses.clear();
        self.conditions.clear();
        self.listeners.drain(..).for_each(|listener| listener.abort());
    }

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
    /// The running broker at an address.
    pub(crate) fn resolve(&self, address: &(String, u16)) -> Option<i32> {
        match (*self.network.addresses.get(address)?)? {
            Target::Broker(id) => self.nodes.is_running(id).then_some(id),
            Target::AnyBroker => self.nodes.running().next().map(|node| node.id),
        }
    }

    pub(crate) fn serve(
        &mut self,
        shared: &Arc<Shared>,
        broker: i32,
        label: Option<Arc<str>>,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
    ) {
        let id = self.network.accepted;
        self.network.accepted += 1;
        let connection = Connection { id, broker, label, client_id: None };
        let serving = connection::serve(shared.clone(), connection.clone(), stream);
        let task = shared.runtime.spawn(serving).abort_handle();
        self.network.open.insert(id, Open { connection, abandoned: false, task });
    }
}

async fn accept(shared: Arc<Shared>, listener: TcpListener, address: (String, u16)) {
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => panic!("the test cluster cannot accept on {address:?}: {error}"),
        };
        shared.update(|state| {
            if let Some(broker) = state.resolve(&address)
                && state.network.condition(None, broker) != Condition::Refusing
                && stream.set_nodelay(true).is_ok()
            {
                state.serve(&shared, broker, None, stream);
            }
        });
    }
}
