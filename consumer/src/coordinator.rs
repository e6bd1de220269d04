//! A connection that follows the group's coordinator.

use std::{sync::Arc, time::Duration};

use ottla_protocol::{ApiKey, ErrorCode, Request, messages::FindCoordinatorRequest};
use tokio::time::timeout;

use crate::{
    address::BrokerAddress,
    cluster::Broker,
    error::Error,
    net::Link,
    reaction::{Reaction, Setback},
    shared::Shared,
};

pub(crate) struct Coordinator {
    shared: Arc<Shared>,
    link: Link,
    address: Option<BrokerAddress>,
    /// Picks the broker to ask. Each look-up goes to the next, since one that is cut off from the
    /// controller names the same wrong coordinator for ever.
    turn: usize,
    /// A request that the broker may hold for long was abandoned, and blocks the connection.
    blocked: bool,
}

impl Coordinator {
    pub(crate) fn new(shared: &Arc<Shared>, purpose: &'static str) -> Self {
        let (link, turn) = (Link::new(&shared.dialer, purpose), shared.dialer.rng().u16(..).into());
        Self { shared: Arc::clone(shared), link, address: None, turn, blocked: false }
    }

    /// Connects, if need be, and gives the version of `R` to use.
    pub(crate) async fn version<R: Request>(&mut self) -> Result<i16, Setback> {
        if std::mem::take(&mut self.blocked) {
            self.link.disconnect();
        }
        let address = self.address().await?;
        let version = self.link.connect(&address).await.and_then(|open| open.version::<R>());
        version.map_err(|error| self.lose(error))
    }

    /// Makes one attempt. `wait` is how long the request lets the broker hold it.
    pub(crate) async fn call<R: Request>(
        &mut self,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response, Setback> {
        let version = self.version::<R>().await?;
        let address = self.address().await?;
        self.blocked = !wait.is_zero();
        let reply = async { self.link.connect(&address).await?.call(request, version, wait).await };
        let reply = reply.await;
        self.blocked = false;
        reply.map_err(|error| self.lose(error))
    }

    /// For a heartbeat, which must leave time to find another coordinator within the session.
    pub(crate) async fn call_within<R: Request>(
        &mut self,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response, Setback> {
        if let Ok(reply) = timeout(limit, self.call(request, Duration::ZERO)).await {
            return reply;
        }
        let broker = self.describe();
        Err(self
            .lose(Error::connection(broker, format!("no response to {} within {limit:?}", R::KEY))))
    }

    pub(crate) fn describe(&self) -> String {
        self.address.as_ref().map_or("(the group's coordinator)".to_owned(), ToString::to_string)
    }

    /// Classifies a code, and forgets the coordinator if the code says to.
    pub(crate) fn react(&mut self, api: ApiKey, code: ErrorCode) -> Reaction {
        let reaction = Reaction::to(api, code);
        if reaction == Reaction::FindCoordinator {
            self.address = None;
        }
        reaction
    }

    /// The setback that a code stands for, after [`react`](Self::react).
    pub(crate) fn refusal(
        &mut self,
        api: ApiKey,
        code: ErrorCode,
        detail: Option<String>,
    ) -> Setback {
        let detail = detail.filter(|detail| !detail.is_empty());
        Setback::new(
            self.react(api, code),
            Error::Group { group: self.shared.settings.group(), code, detail },
        )
    }

    fn lose(&mut self, error: Error) -> Setback {
        self.address = None;
        self.link.disconnect();
        self.shared.lock().request_refresh();
        error.into()
    }

    async fn address(&mut self) -> Result<BrokerAddress, Setback> {
        if let Some(address) = &self.address {
            return Ok(address.clone());
        }
        let found = self.find().await?;
        tracing::debug!(coordinator = %found, "found the group's coordinator");
        Ok(self.address.insert(found).clone())
    }

    async fn find(&mut self) -> Result<BrokerAddress, Setback> {
        let turn = self.turn;
        self.turn += 1;
        let broker = (self.shared)
            .until(|state| {
                let brokers = &state.cluster.brokers;
                Some(brokers.values().nth(turn.checked_rem(brokers.len())?)?.address.clone())
            })
            .await;
        let key = self.shared.settings.group();
        let request = FindCoordinatorRequest {
            key: key.clone(),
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
