//! What all of a client's connections share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
};

use super::{backoff::Backoff, buffers::Buffers, cluster_check::ClusterCheck, tcp::Tcp};
use crate::{
    Error,
    address::BrokerAddress,
    config::Settings,
    connector::{DynConnector, Stream, erase_connector},
};

/// Totals over all connections. Bytes are those of Kafka's frames, without TLS's overhead.
#[derive(Debug, Default)]
pub struct Counters {
    pub bytes_received: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub connections_opened: AtomicU64,
    /// Attempts that failed, and connections lost in the middle of a request.
    pub connections_failed: AtomicU64,
}

/// A broker that dislikes a request hangs up without a word, just as one that is restarting does.
/// The next attempt on that address is made in a way that tells the two apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Suspicion {
    /// It hung up on the newest version of ApiVersions.
    ApiVersionsTooNew,
    /// It hung up on the first request of a connection that had not logged in.
    LoginRequired,
}

pub struct Context {
    settings: Arc<Settings>,
    connector: DynConnector,
    buffers: Arc<Buffers>,
    counters: Counters,
    cluster_check: ClusterCheck,
    rng: Mutex<fastrand::Rng>,
    suspicions: Mutex<BTreeMap<BrokerAddress, Suspicion>>,
}

impl Context {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let connector = settings.connector.clone();
        let rng = settings.random_seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self {
            connector: connector.unwrap_or_else(|| erase_connector(Tcp::new(&settings))),
            buffers: Buffers::new(),
            counters: Counters::default(),
            cluster_check: ClusterCheck::new(&settings),
            rng: Mutex::new(rng),
            suspicions: Mutex::default(),
            settings,
        }
    }

    pub fn buffers(&self) -> Arc<Buffers> {
        Arc::clone(&self.buffers)
    }

    /// A generator of its own for the caller, which follows from `random.seed`.
    pub fn rng(&self) -> fastrand::Rng {
        lock(&self.rng).fork()
    }

    /// The pauses between tries of a request.
    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.settings().retry_backoff, self.settings().retry_backoff_max, self.rng())
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(crate) fn cluster_check(&self) -> &ClusterCheck {
        &self.cluster_check
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(super) async fn open(&self, broker: &BrokerAddress) -> Result<Stream, Error> {
        let stream = (self.connector)(broker.host.clone(), broker.port).await;
        stream.map_err(|error| Error::connection(broker, error))
    }

    pub(super) fn suspect(&self, broker: &BrokerAddress, suspicion: Suspicion) {
        lock(&self.suspicions).insert(broker.clone(), suspicion);
    }

    pub(super) fn take_suspicion(&self, broker: &BrokerAddress) -> Option<Suspicion> {
        lock(&self.suspicions).remove(broker)
    }
}

/// Nothing under these locks can panic halfway through a change.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
