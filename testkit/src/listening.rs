//! Gives brokers addresses, and starts a task for each connection that arrives.

use std::{io, net::Ipv4Addr, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};

use crate::{
    connection,
    network::{Condition, Connection, Network, Open, Target, Transport},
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
