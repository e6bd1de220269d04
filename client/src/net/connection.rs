//! An open connection, and the task that owns its socket.
//!
//! A broker works on one request of a connection at a time, so the task sends one at a time. That
//! also keeps other traffic out of a renewed login.

use std::{
    io,
    sync::{Arc, Mutex, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use ottla_protocol::{ApiKey, Request, Response};
use tokio::{
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    channel::{self, Channel},
    context::{Context, Suspicion, lock},
    sasl::Sasl,
    versions::Versions,
};
use crate::{Error, address::BrokerAddress, trace::event};

/// A broker's word is not enough to silence a connection for longer.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);

/// A connection that has agreed on versions and logged in. Dropping it closes the socket.
pub struct Connection {
    broker: BrokerAddress,
    pub(super) context: Arc<Context>,
    versions: Versions,
    calls: mpsc::UnboundedSender<Call>,
    shared: Arc<Shared>,
    throttled_until: Mutex<Instant>,
    task: AbortHandle,
}

#[derive(Default)]
struct Shared {
    /// Set once the broker has answered a caller.
    served: OnceLock<()>,
    /// Why the task ended, unless it did so while idle. Set before any caller learns of it.
    failure: OnceLock<Error>,
}

/// A connection's SASL session.
pub(super) struct Login {
    pub(super) sasl: Arc<Sasl>,
    pub(super) renew_at: Option<Instant>,
}

struct Call {
    api: ApiKey,
    request: BytesMut,
    patience: Duration,
    reply: oneshot::Sender<Bytes>,
}

impl Connection {
    pub(super) fn spawn(channel: Channel, versions: Versions, login: Option<Login>) -> Self {
        let (broker, context) = (channel.broker.clone(), Arc::clone(&channel.context));
        let (calls, queue) = mpsc::unbounded_channel();
        let shared = Arc::<Shared>::default();
        let task = Task { channel, versions: versions.clone(), login, queue, next: None };
        let task = tokio::spawn(task.run(Arc::clone(&shared))).abort_handle();
        Self {
            broker,
            context,
            versions,
            calls,
            shared,
            throttled_until: Mutex::new(Instant::now()),
            task,
        }
    }

    pub fn address(&self) -> &BrokerAddress {
        &self.broker
    }

    /// The highest version of `R` that both sides speak.
    pub fn version<R: Request>(&self) -> Result<i16, Error> {
        self.versions.highest(R::KEY, &self.broker)
    }

    /// Sends a request and waits for its response.
    ///
    /// `wait` is how long the request allows the broker to hold it. The broker has
    /// `request.timeout.ms` beyond that, from the time of sending. If the exchange fails or
    /// expires, the connection is closed.
    ///
    /// Cancel-safe: a request is sent whole or not at all, and an unwanted response is discarded.
    pub async fn call<R: Request>(
        &self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> Result<R::Response, Error> {
        let request = channel::encode(request, version, &self.context, &self.broker)?;
        let until = self.throttled_until();
        if until > Instant::now() {
            sleep_until(until).await;
        }

        let (reply, response) = oneshot::channel();
        let patience = self.context.settings().request_timeout.saturating_add(wait);
        // If the task is gone, this drops `reply`, which is noticed next.
        let _ = self.calls.send(Call { api: R::KEY, request, patience, reply });
        let response = response.await.map_err(|_| {
            let closed = || Error::connection(&self.broker, "the connection was closed while idle");
            self.failure().cloned().unwrap_or_else(closed)
        })?;

        let response = channel::decode::<R>(&response, version, &self.broker)?;
        let pause = response.throttle_time().min(LONGEST_THROTTLE);
        if !pause.is_zero() {
            event!(self.context.settings(), Debug, broker = display(&self.broker), api = display(R::KEY),
                pause = debug(pause); "throttled by the broker");
            *lock(&self.throttled_until) = Instant::now() + pause;
        }
        Ok(response)
    }

    /// No request is sent before this.
    pub fn throttled_until(&self) -> Instant {
        *lock(&self.throttled_until)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.calls.is_closed() && self.failure().is_none()
    }

    pub(super) fn has_served(&self) -> bool {
        self.shared.served.get().is_some()
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.shared.failure.get()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Task {
    channel: Channel,
    versions: Versions,
    login: Option<Login>,
    queue: mpsc::UnboundedReceiver<Call>,
    /// A call that was taken from the queue early.
    next: Option<Call>,
}

impl Task {
    async fn run(mut self, shared: Arc<Shared>) {
        while let Some(Call { api, request, patience, mut reply }) = self.next_call().await {
            if reply.is_closed() {
                continue;
            }
            match self.serve(api, request, patience, &mut reply).await {
                Ok(response) => {
                    shared.served.get_or_init(|| ());
                    // The caller may have gone.
                    let _ = reply.send(response);
                }
                Err(error) => {
                    self.note_loss(&error, shared.served.get().is_some());
                    shared.failure.get_or_init(|| error);
                    return;
                }
            }
        }
    }

    /// The connection failed in the middle of a request. `served` is whether any had succeeded.
    fn note_loss(&self, error: &Error, served: bool) {
        let Channel { broker, context, .. } = &self.channel;
        context.counters().connections_failed.fetch_add(1, Relaxed);
        let hung_up = matches!(error, Error::Connection { .. }) && !is_timeout(error);
        if hung_up && !served && self.login.is_none() {
            context.suspect(broker, Suspicion::LoginRequired);
        }
    }

    /// `None` when the connection ends while idle.
    async fn next_call(&mut self) -> Option<Call> {
        if let Some(call) = self.next.take() {
            return Some(call);
        }
        let max_idle = self.channel.context.settings().connection_max_idle.0;
        tokio::select! {
            biased;
            call = self.queue.recv() => call,
            () = self.channel.ended() => None,
            () = sleep(max_idle.unwrap_or_default()), if max_idle.is_some() => None,
        }
    }

    async fn serve(
        &mut self,
        api: ApiKey,
        request: BytesMut,
        patience: Duration,
        reply: &mut oneshot::Sender<Bytes>,
    ) -> Result<Bytes, Error> {
        let renew_at = self.login.as_ref().and_then(|login| login.renew_at);
        if renew_at.is_some_and(|at| at <= Instant::now()) {
            // Boxed, so that this rare and large future does not burden every call.
            Box::pin(self.renew_login()).await?;
        }
        // The response to an abandoned request may be minutes away. It must not hold up the next
        // request for longer than that one allows.
        let next_expires = async {
            reply.closed().await;
            loop {
                let Some(call) = self.queue.recv().await else { return Duration::ZERO };
                let next = self.next.insert(call);
                if timeout(next.patience, next.reply.closed()).await.is_err() {
                    return next.patience;
                }
            }
        };
        let waited = tokio::select! {
            biased;
            outcome = self.channel.exchange(request) => return outcome,
            () = sleep(patience) => patience,
            waited = next_expires => waited,
        };
        Err(timed_out(&self.channel.broker, format!("no response to {api} within {waited:?}")))
    }

    async fn renew_login(&mut self) -> Result<(), Error> {
        let Some(Login { sasl, renew_at }) = &mut self.login else { return Ok(()) };
        let patience = self.channel.context.settings().request_timeout;
        let renewal = timeout(patience, sasl.renew(&mut self.channel, &self.versions)).await;
        let broker = &self.channel.broker;
        *renew_at = renewal.map_err(|_| {
            timed_out(broker, format!("the login was not renewed within {patience:?}"))
        })??;
        event!(self.channel.context.settings(), Debug, broker = display(broker); "renewed the login");
        Ok(())
    }
}

pub(super) fn timed_out(broker: &BrokerAddress, what: String) -> Error {
    Error::connection(broker, io::Error::new(io::ErrorKind::TimedOut, what))
}

/// Whether `error` is a deadline's expiry, as opposed to something that the peer did.
fn is_timeout(error: &Error) -> bool {
    matches!(error, Error::Connection { cause, .. }
        if cause.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::TimedOut))
}
