//! The brokers, and connections to them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use ottla_client::{
    Error,
    address::BrokerAddress,
    config::Settings,
    metadata::{Metadata, MetadataCache, MetadataStore, RefreshTask},
    net::{Dialer, Link},
};
use ottla_protocol::Request;

pub(crate) struct Cluster {
    /// Only its list of brokers is used. What a call reports of topics, it has asked for itself.
    metadata: Arc<MetadataCache>,
    _refresh: RefreshTask,
    /// At most one idle connection to each broker. A request takes it out while it uses it, so a
    /// call that the application has suspended holds up no other.
    idle: Mutex<BTreeMap<BrokerAddress, Link>>,
    /// Picks the broker for the requests that any can answer.
    turn: AtomicUsize,
}

impl Cluster {
    pub(crate) async fn connect(settings: Settings) -> Result<Self, Error> {
        let (metadata, _refresh) = MetadataCache::connect(settings).await?;
        let turn = usize::from(metadata.dialer().rng().u16(..)).into();
        Ok(Self { metadata, _refresh, idle: Mutex::default(), turn })
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        self.metadata.dialer()
    }

    /// The same broker until [`move_on`](Self::move_on), so that successive answers do not go back
    /// in time.
    pub(crate) fn any_broker(&self) -> Option<BrokerAddress> {
        self.metadata.with_metadata(|metadata| {
            let brokers = metadata.brokers();
            let index = self.turn.load(Relaxed).checked_rem(brokers.len())?;
            brokers.values().nth(index).map(|broker| broker.address.clone())
        })
    }

    /// After a failure: the broker that was relied on may be down, or out of date.
    pub(crate) fn move_on(&self) {
        self.turn.fetch_add(1, Relaxed);
        self.metadata.with_metadata(Metadata::request_refresh);
    }

    /// One attempt at a request, in its highest version.
    pub(crate) async fn send<R: Request>(
        &self,
        broker: &BrokerAddress,
        request: &R,
    ) -> Result<R::Response, Error> {
        let idle = self.idle().remove(broker);
        let mut link = idle.unwrap_or_else(|| Link::new(self.dialer(), "admin"));
        let reply = link.call(broker, request).await;
        let mut idle = self.idle();
        idle.retain(|_, link| link.connection().is_some());
        idle.insert(broker.clone(), link);
        reply
    }

    fn idle(&self) -> MutexGuard<'_, BTreeMap<BrokerAddress, Link>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
