//! A connection that follows the coordinator of a group or a transactional id.

use std::{fmt, sync::Arc, time::Duration};

use ottla_protocol::{ApiKey, ErrorCode, Request, messages::FindCoordinatorRequest};
use tokio::time::timeout;

use crate::{
    Error, Failure,
    address::BrokerAddress,
    metadata::{Broker, Metadata, MetadataStore},
    net::{Connection, Link},
    reaction::Reaction,
    trace::event,
};

/// What a coordinator is in charge of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CoordinatorKey {
    Group(String),
    Transaction(String),
}

impl CoordinatorKey {
    pub fn name(&self) -> &str {
        let (Self::Group(name) | Self::Transaction(name)) = self;
        name
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Group(_) => "group",
            Self::Transaction(_) => "transaction",
        }
    }

    fn key_type(&self) -> i8 {
        match self {
            Self::Group(_) => 0,
            Self::Transaction(_) => 1,
        }
    }
}

impl fmt::Display for CoordinatorKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind(), self.name())
    }
}

/// Each method makes one attempt. After a failure the next one looks the coordinator up again.
pub struct Coordinator<S> {
    store: Arc<S>,
    key: CoordinatorKey,
    link: Link,
    address: Option<BrokerAddress>,
    /// Picks the broker to ask. Each look-up goes to the next, since one that is cut off from the
    /// controller names the same wrong coordinator for ever.
    turn: usize,
    /// A request that the broker may hold for long was abandoned, and blocks the connection.
    blocked: bool,
}

impl<S: MetadataStore> Coordinator<S> {
    /// `purpose` names the connection in traces.
    pub fn new(store: &Arc<S>, key: CoordinatorKey, purpose: &'static str) -> Self {
        let (link, turn) =
            (Link::new(store.dialer(), purpose), store.dialer().rng().u16(..).into());
        Self { store: Arc::clone(store), key, link, address: None, turn, blocked: false }
    }

    pub fn key(&self) -> &CoordinatorKey {
        &self.key
    }

    /// Connects, if need be, and looks at the connection, such as for the versions that it has.
    pub async fn inspect<T>(
        &mut self,
        look: impl FnOnce(&Connection) -> Result<T, Error>,
    ) -> Result<T, Failure<S::Error>> {
        if std::mem::take(&mut self.blocked) {
            self.link.disconnect();
        }
        let address = self.address().await?;
        let seen = self.link.connect(&address).await.and_then(look);
        seen.map_err(|error| self.lose(error))
    }

    /// Connects, if need be, and gives the version of `R` to use.
    pub async fn version<R: Request>(&mut self) -> Result<i16, Failure<S::Error>> {
        self.inspect(Connection::version::<R>).await
    }

    /// Sends a request in its highest version. `wait` is how long the request lets the broker hold it.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response, Failure<S::Error>> {
        let version = self.version::<R>().await?;
        self.call_in(request, version, wait).await
    }

    /// Sends a request in a version that was chosen with [`inspect`](Self::inspect).
    pub async fn call_in<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> Result<R::Response, Failure<S::Error>> {
        let address = self.address().await?;
        self.blocked = !wait.is_zero();
        let reply = async { self.link.connect(&address).await?.call(request, version, wait).await };
        let reply = reply.await;
        self.blocked = false;
        reply.map_err(|error| self.lose(error))
    }

    /// For a heartbeat, which must leave time to find another coordinator within the session.
    pub async fn call_within<R: Request>(
        &mut self,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response, Failure<S::Error>> {
        if let Ok(reply) = timeout(limit, self.call(request, Duration::ZERO)).await {
            return reply;
        }
        let broker = self.describe();
        Err(self
            .lose(Error::connection(broker, format!("no response to {} within {limit:?}", R::KEY))))
    }

    pub fn describe(&self) -> String {
        self.address
            .as_ref()
            .map_or_else(|| format!("(the {}'s coordinator)", self.key.kind()), ToString::to_string)
    }

    /// Classifies a code, and forgets the coordinator or requests a refresh if the code says to.
    pub fn react(&mut self, api: ApiKey, code: ErrorCode) -> Reaction {
        let reaction = Reaction::to(api, code);
        match reaction {
            Reaction::FindCoordinator => self.address = None,
            Reaction::Refresh => _ = self.store.with_metadata(Metadata::request_refresh),
            _ => {}
        }
        reaction
    }

    /// The failure that a code stands for, after [`react`](Self::react).
    pub fn refusal(
        &mut self,
        api: ApiKey,
        code: ErrorCode,
        detail: Option<String>,
    ) -> Failure<S::Error> {
        let detail = detail.filter(|detail| !detail.is_empty());
        Failure::new(
            self.react(api, code),
            Error::Coordinator { key: self.key.clone(), code, detail }.into(),
        )
    }

    fn lose(&mut self, error: Error) -> Failure<S::Error> {
        self.address = None;
        self.link.disconnect();
        self.store.with_metadata(Metadata::request_refresh);
        error.into()
    }

    async fn address(&mut self) -> Result<BrokerAddress, Failure<S::Error>> {
        if let Some(address) = &self.address {
            return Ok(address.clone());
        }
        let found = self.find().await?;
        event!(self.store.dialer().settings(), Debug, coordinator = display(&found);
            "found the {}'s coordinator", self.key.kind());
        Ok(self.address.insert(found).clone())
    }

    async fn find(&mut self) -> Result<BrokerAddress, Failure<S::Error>> {
        let turn = self.turn;
        self.turn += 1;
        let broker = (self.store)
            .until_metadata(|metadata| {
                let brokers = metadata.brokers();
                Some(brokers.values().nth(turn.checked_rem(brokers.len())?)?.address.clone())
            })
            .await;
        let key = self.key.name().to_owned();
        let request = FindCoordinatorRequest {
            key: key.clone(),
            key_type: self.key.key_type(),
            coordinator_keys: vec![key],
            ..Default::default()
        };
        let reply = self.link.call(&broker, &request).await;
        let mut reply = reply.map_err(|error| self.lose(error))?;
        let (code, detail, host, port) = match reply.coordinators.pop() {
            Some(found) => (found.error_code, found.error_message, found.host, found.port),
            None => (reply.error_code, reply.error_message, reply.host, reply.port),
        };
        match Broker::from_wire(host, port, None).filter(|found| !found.address.host.is_empty()) {
            Some(found) if code.is_ok() => Ok(found.address),
            _ => {
                let code = if code.is_ok() { ErrorCode::COORDINATOR_NOT_AVAILABLE } else { code };
                Err(self.refusal(ApiKey::FindCoordinator, code, detail))
            }
        }
    }
}
