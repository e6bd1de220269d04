//! An open connection, as its callers see it. A [task](super::driver) owns the socket, so no caller
//! can leave half a frame on it.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use bytes::Bytes;
use ottla_protocol::{
    Request, Response,
    messages::{ApiVersionsRequest, ApiVersionsResponse},
};
use tokio::{
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::{Instant, timeout},
};

use super::{
    channel::{self, Channel},
    context::{Context, lock},
    driver::{Call, Driver, Login, Mode, Status},
    versions::Versions,
};
use crate::{Error, address::BrokerAddress, trace::event};

/// A broker's word is not enough to silence a connection for longer.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);

/// Load balancers and NAT forget a connection that is idle for some minutes, and tell neither end.
/// One that has been idle for this long must answer a probe before it is used.
const PROBE_AFTER: Duration = Duration::from_secs(60);

/// How long the probe may take. A connection that is only slow is replaced too, which does no harm.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection that has agreed on versions and logged in. Dropping it closes the socket.
///
/// Requests are written in the order in which they were given, and the broker answers in that order.
/// Each has `request.timeout.ms`, plus the `wait` for which it lets the broker hold it. That time
/// counts from when the one before it was answered, and does not run out while bytes keep moving.
/// If one fails or expires, the connection is closed and all that follow it fail too.
pub struct Connection {
    broker: BrokerAddress,
    pub(super) context: Arc<Context>,
    versions: Versions,
    calls: mpsc::UnboundedSender<Call>,
    status: Arc<Status>,
    task: AbortHandle,
}

/// A request that has no response to show.
#[derive(Clone, Debug)]
pub struct SendError {
    pub error: Error,
    /// If not, the broker has certainly not seen it.
    pub maybe_sent: bool,
}

impl From<SendError> for Error {
    fn from(failed: SendError) -> Self {
        failed.error
    }
}

impl Connection {
    pub(super) fn spawn(channel: Channel, versions: Versions, login: Option<Login>) -> Self {
        let (broker, context) = (channel.broker.clone(), Arc::clone(&channel.context));
        let (calls, queue) = mpsc::unbounded_channel();
        let status = Arc::new(Status::new());
        let driver = Driver::new(channel, versions.clone(), login, queue, Arc::clone(&status));
        let task = tokio::spawn(driver.run()).abort_handle();
        Self { broker, context, versions, calls, status, task }
    }

    pub fn address(&self) -> &BrokerAddress {
        &self.broker
    }

    /// The highest version of `R` that both sides speak, short of those that change its meaning.
    pub fn version<R: Request>(&self) -> Result<i16, Error> {
        self.versions.highest(R::KEY, &self.broker)
    }

    /// The highest version of `R` among `ours` that the broker speaks. They may be opt-in ones.
    pub fn version_within<R: Request>(&self, ours: RangeInclusive<i16>) -> Result<i16, Error> {
        self.versions.highest_within(R::KEY, ours, &self.broker)
    }

    /// What the broker said of itself when the connection was opened, such as its feature levels.
    pub fn api_versions(&self) -> &ApiVersionsResponse {
        self.versions.response()
    }

    /// Sends a request once all earlier ones are answered, and waits for its response.
    ///
    /// Cancel-safe: a request is sent whole or not at all, and an unwanted response is discarded.
    pub async fn call<R: Request>(
        &self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> Result<R::Response, Error> {
        Ok(self.request(request, version, wait, Mode::Alone).await?)
    }

    /// Queues a request at once, to be sent without waiting for the responses to earlier ones.
    ///
    /// Long byte fields, such as record batches, are written from where they are. If the future is
    /// dropped before the request's turn, it is not sent.
    pub fn send<R: Request>(
        &self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> impl Future<Output = Result<R::Response, SendError>> + Send + use<R> {
        self.request(request, version, wait, Mode::Pipelined)
    }

    /// As [`send`](Self::send), for a request that the broker does not answer: Produce with
    /// `acks=0`. It is done once it is written.
    pub fn send_one_way<R: Request>(
        &self,
        request: &R,
        version: i16,
    ) -> impl Future<Output = Result<(), SendError>> + Send + use<R> {
        let written = self.enqueue(request, version, Duration::ZERO, Mode::OneWay);
        async { written.await.map(drop) }
    }

    fn request<R: Request>(
        &self,
        request: &R,
        version: i16,
        wait: Duration,
        mode: Mode,
    ) -> impl Future<Output = Result<R::Response, SendError>> + Send + use<R> {
        let response = self.enqueue(request, version, wait, mode);
        let (broker, context) = (self.broker.clone(), Arc::clone(&self.context));
        let status = Arc::clone(&self.status);
        async move {
            let response = channel::decode::<R>(&response.await?, version, &broker);
            let response = response.map_err(|error| SendError { error, maybe_sent: true })?;
            let pause = response.throttle_time().min(LONGEST_THROTTLE);
            if !pause.is_zero() {
                event!(context.settings(), Debug, broker = display(&broker), api = display(R::KEY),
                    pause = debug(pause); "throttled by the broker");
                *lock(&status.throttled_until) = Instant::now() + pause;
            }
            Ok(response)
        }
    }

    fn enqueue<R: Request>(
        &self,
        request: &R,
        version: i16,
        wait: Duration,
        mode: Mode,
    ) -> impl Future<Output = Result<Bytes, SendError>> + Send + use<R> {
        let (reply, response) = oneshot::channel();
        let patience = self.context.settings().request_timeout.saturating_add(wait);
        let queued =
            channel::encode(request, version, &self.context, &self.broker).and_then(|frame| {
                let call = Call::new(R::KEY, frame, mode, patience, reply);
                self.calls.send(call).map_err(|_| self.status.why_closed(&self.broker))
            });
        let broker = self.broker.clone();
        async move {
            queued.map_err(|error| SendError { error, maybe_sent: false })?;
            response.await.unwrap_or_else(|_| {
                let error = Error::connection(broker, "the client closed the connection");
                Err(SendError { error, maybe_sent: true })
            })
        }
    }

    /// No request is sent before this.
    pub fn throttled_until(&self) -> Instant {
        *lock(&self.status.throttled_until)
    }

    /// How long the last response took to begin. Unlike its whole time, that leaves its size out.
    pub fn time_to_first_byte(&self) -> Duration {
        *lock(&self.status.time_to_first_byte)
    }

    pub fn is_open(&self) -> bool {
        !self.calls.is_closed()
    }

    /// Whether it has been unused for so long that it may have been dropped in silence.
    pub(super) fn needs_probe(&self) -> bool {
        let idle_since = lock(&self.status.idle_since).map(|at| at.max(self.throttled_until()));
        idle_since.is_some_and(|since| since.elapsed() >= PROBE_AFTER)
    }

    /// Whether the broker still answers, and soon.
    pub(super) async fn probe(&self) -> bool {
        let answer = self.send(&ApiVersionsRequest::default(), 0, Duration::ZERO);
        matches!(timeout(PROBE_TIMEOUT, answer).await, Ok(Ok(_)))
    }

    pub(super) fn has_served(&self) -> bool {
        self.status.served.get().is_some()
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.status.failure.get()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}
