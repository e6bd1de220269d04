//! One public call: its deadline, and single attempts at its requests.

use ottla_client::{
    address::BrokerAddress, metadata::Broker, net::Backoff, reaction::Reaction, wire::millis,
};
use ottla_protocol::{
    ApiKey, ErrorCode, Request,
    messages::{FindCoordinatorRequest, MetadataRequest, MetadataRequestTopic, MetadataResponse},
};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{Cause, Error, cluster::Cluster};

pub(crate) type Failure = ottla_client::Failure<Error>;

/// Turns a reply's code into a result. `error` says what the code is about.
pub(crate) fn check(
    api: ApiKey,
    code: ErrorCode,
    error: impl FnOnce() -> Error,
) -> Result<(), Failure> {
    match code {
        ErrorCode::NONE => Ok(()),
        // A member waits for these to pass, or joins again. To an operator they are the answer.
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
        | ErrorCode::INVALID_TOPIC_EXCEPTION
        | ErrorCode::GROUP_ID_NOT_FOUND
        | ErrorCode::UNKNOWN_MEMBER_ID => Err(Failure::Persistent(error())),
        _ => Err(Failure::new(Reaction::to(api, code), error())),
    }
}

pub(crate) struct Call<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    deadline: Instant,
    backoff: Backoff,
    /// The last retriable failure that [`conclude`](Self::conclude) was given.
    cause: Option<Error>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(cluster: &'a Cluster, name: &'static str) -> Self {
        let deadline = Instant::now() + cluster.dialer().settings().api_timeout;
        Self { cluster, name, deadline, backoff: cluster.dialer().backoff(), cause: None }
    }

    /// Waits before the next attempt. Returns false if the deadline comes first.
    pub(crate) async fn back_off(&mut self) -> bool {
        self.cluster.move_on();
        let retry_at = Instant::now() + self.backoff.next();
        sleep_until(retry_at.min(self.deadline)).await;
        retry_at < self.deadline
    }

    /// The call's result, or `None` if it is time for another attempt.
    pub(crate) async fn conclude<T>(
        &mut self,
        attempt: Result<T, Failure>,
    ) -> Option<Result<T, Error>> {
        match attempt {
            Ok(value) => return Some(Ok(value)),
            Err(Failure::Persistent(error)) => return Some(Err(error)),
            Err(Failure::Retriable(Error::Timeout { .. })) => {}
            Err(Failure::Retriable(error)) => self.cause = Some(error),
        }
        if self.back_off().await {
            return None;
        }
        let cause = self.cause.take();
        Some(Err(self.timeout(cause)))
    }

    pub(crate) fn timeout(&self, cause: Option<Error>) -> Error {
        let limit = self.cluster.dialer().settings().api_timeout;
        Error::Timeout { call: self.name, limit, cause: cause.map(Cause::new) }
    }

    /// How long the controller may take. It is to answer before the connection gives up on it.
    pub(crate) fn controller_timeout_ms(&self) -> i32 {
        let request_timeout = self.cluster.dialer().settings().request_timeout;
        let left = self.deadline.saturating_duration_since(Instant::now());
        millis(request_timeout.min(left).mul_f64(0.9)).max(1)
    }

    pub(crate) async fn ask<R: Request>(
        &self,
        broker: &BrokerAddress,
        request: &R,
    ) -> Result<R::Response, Failure> {
        if Instant::now() < self.deadline
            && let Ok(reply) = timeout_at(self.deadline, self.cluster.send(broker, request)).await
        {
            return Ok(reply?);
        }
        Err(Failure::Retriable(self.timeout(None)))
    }

    pub(crate) async fn ask_any<R: Request>(&self, request: &R) -> Result<R::Response, Failure> {
        let broker = self
            .cluster
            .any_broker()
            .ok_or_else(|| unavailable(ErrorCode::BROKER_NOT_AVAILABLE))?;
        self.ask(&broker, request).await
    }

    /// Under KRaft, metadata names any broker as the controller, and that one forwards the request.
    pub(crate) async fn ask_controller<R: Request>(
        &self,
        request: &R,
    ) -> Result<R::Response, Failure> {
        let metadata = self.metadata(Some(&[])).await?;
        let controller = address_of(&metadata, metadata.controller_id);
        self.ask(&controller.ok_or_else(|| unavailable(ErrorCode::NOT_CONTROLLER))?, request).await
    }

    /// The brokers, and these topics or all. It never creates one.
    pub(crate) async fn metadata(
        &self,
        topics: Option<&[String]>,
    ) -> Result<MetadataResponse, Failure> {
        let topic =
            |name: &String| MetadataRequestTopic { name: Some(name.clone()), ..Default::default() };
        let request = MetadataRequest {
            topics: topics.map(|names| names.iter().map(topic).collect()),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        let reply = self.ask_any(&request).await?;
        check(ApiKey::Metadata, reply.error_code, || Error::Cluster { code: reply.error_code })?;
        if reply.brokers.is_empty() {
            return Err(unavailable(ErrorCode::BROKER_NOT_AVAILABLE));
        }
        Ok(reply)
    }

    pub(crate) async fn coordinator(&self, group: &str) -> Result<BrokerAddress, Failure> {
        let request = FindCoordinatorRequest {
            key: group.to_owned(),
            coordinator_keys: vec![group.to_owned()],
            ..Default::default()
        };
        let mut reply = self.ask_any(&request).await?;
        let (code, detail, host, port) = match reply.coordinators.pop() {
            Some(found) => (found.error_code, found.error_message, found.host, found.port),
            None => (reply.error_code, reply.error_message, reply.host, reply.port),
        };
        check(ApiKey::FindCoordinator, code, || Error::group(group, code, detail))?;
        let found = Broker::from_wire(host, port, None).map(|broker| broker.address);
        found.ok_or_else(|| unavailable(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }
}

pub(crate) fn address_of(metadata: &MetadataResponse, node: i32) -> Option<BrokerAddress> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == node)?;
    Some(Broker::from_wire(broker.host.clone(), broker.port, None)?.address)
}

fn unavailable(code: ErrorCode) -> Failure {
    Failure::Retriable(Error::Cluster { code })
}
