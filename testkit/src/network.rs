//! Addresses, open connections and the faults on the way to them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::task::AbortHandle;

use crate::slow_link::Bandwidth;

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

/// A property of links. The last entry that covers a connection decides.
pub(crate) struct ByRoute<T>(Vec<(Route, T)>);

impl<T> Default for ByRoute<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByRoute<T> {
    pub(crate) fn get(&self, label: Option<&str>, broker: i32) -> Option<&T> {
        let entry = self.0.iter().rfind(|(route, _)| route.covers(label, Some(broker)));
        entry.map(|(_, value)| value)
    }

    pub(crate) fn get_mut(&mut self, label: Option<&str>, broker: i32) -> Option<&mut T> {
        let entry = self.0.iter_mut().rfind(|(route, _)| route.covers(label, Some(broker)));
        entry.map(|(_, value)| value)
    }

    pub(crate) fn set(&mut self, route: &Route, value: T) {
        self.0.retain(|(old, _)| !route.covers(old.label.as_deref(), old.broker));
        self.0.push((route.clone(), value));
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
    pub(crate) task: AbortHandle,
}

#[derive(Default)]
pub(crate) struct Network {
    pub(crate) transport: Transport,
    pub(crate) any_broker_address: (String, u16),
    pub(crate) open: BTreeMap<u64, Open>,
    pub(crate) accepted: u64,
    /// An address that a broker has left stays here as `None`, so that it is never handed out again.
    pub(crate) addresses: BTreeMap<(String, u16), Option<Target>>,
    pub(crate) listeners: Vec<AbortHandle>,
    pub(crate) conditions: ByRoute<Condition>,
    pub(crate) round_trips: ByRoute<Duration>,
    pub(crate) bandwidths: ByRoute<Option<Bandwidth>>,
}

impl Network {
    pub(crate) fn condition(&self, label: Option<&str>, broker: i32) -> Condition {
        self.conditions.get(label, broker).copied().unwrap_or(Condition::Healthy)
    }

    pub(crate) fn round_trip(&self, label: Option<&str>, broker: i32) -> Duration {
        self.round_trips.get(label, broker).copied().unwrap_or_default()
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

    pub(crate) fn is_shut_down(&self) -> bool {
        self.addresses.is_empty()
    }

    pub(crate) fn shut_down(&mut self) {
        self.cut(&Route::default());
        self.addresses.clear();
        self.conditions.0.clear();
        self.listeners.drain(..).for_each(|listener| listener.abort());
    }
}
