//! The task that owns a connection's socket: it writes requests in order, matches responses to
//! them, keeps their deadlines and renews the login.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, OnceLock, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use ottla_protocol::ApiKey;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    SendError,
    channel::{Channel, Frame},
    context::{Suspicion, lock},
    sasl::Sasl,
    versions::Versions,
};
use crate::{Error, address::BrokerAddress, trace::event};

/// What the task and its callers tell each other, beside requests and responses.
pub(super) struct Status {
    /// Set once a request has succeeded.
    pub(super) served: OnceLock<()>,
    /// Why the task ended, unless it did so while idle. Set before any caller learns of it.
    pub(super) failure: OnceLock<Error>,
    pub(super) throttled_until: Mutex<Instant>,
    /// `None` while there is a request.
    pub(super) idle_since: Mutex<Option<Instant>>,
    pub(super) time_to_first_byte: Mutex<Duration>,
}

impl Status {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            served: OnceLock::new(),
            failure: OnceLock::new(),
            throttled_until: Mutex::new(now),
            idle_since: Mutex::new(Some(now)),
            time_to_first_byte: Mutex::default(),
        }
    }

    /// The error for a request that comes after the one that failed.
    pub(super) fn why_closed(&self, broker: &BrokerAddress) -> Error {
        match self.failure.get() {
            Some(error @ Error::Connection { .. }) => error.clone(),
            Some(error) => Error::connection(broker, format!("an earlier request failed: {error}")),
            None => Error::connection(broker, "the connection was closed while idle"),
        }
    }
}

/// A connection's SASL session.
pub(super) struct Login {
    pub(super) sasl: Arc<Sasl>,
    pub(super) renew_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// It is written only when no response is outstanding.
    Alone,
    Pipelined,
    /// Pipelined, and the broker does not answer it.
    OneWay,
}

type Reply = oneshot::Sender<Result<Bytes, SendError>>;

/// A request that has not been begun.
pub(super) struct Call {
    frame: Frame,
    caller: Caller,
}

struct Caller {
    api: ApiKey,
    mode: Mode,
    patience: Duration,
    queued_at: Instant,
    reply: Reply,
}

impl Call {
    pub(super) fn new(
        api: ApiKey,
        frame: Frame,
        mode: Mode,
        patience: Duration,
        reply: Reply,
    ) -> Self {
        Self { frame, caller: Caller { api, mode, patience, queued_at: Instant::now(), reply } }
    }
}

/// The times that decide when the oldest request in flight expires. A broker works on one request of
/// a connection at a time, so those behind it have no deadline yet.
#[derive(Clone, Copy)]
struct Clock {
    /// When it became the oldest, or when the last of its bytes was written.
    started: Instant,
    /// When a part of its response last arrived.
    heard: Option<Instant>,
    /// When its caller went away.
    abandoned: Option<Instant>,
}

impl Clock {
    fn starting(started: Instant) -> Self {
        Self { started, heard: None, abandoned: None }
    }
}

/// Why the task stops moving requests.
enum Interruption {
    RenewLogin,
    /// The connection has ended with nobody waiting on it.
    Idle,
    Failed(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Driver {
    channel: Channel,
    versions: Versions,
    login: Option<Login>,
    status: Arc<Status>,
    queue: mpsc::UnboundedReceiver<Call>,
    waiting: VecDeque<Call>,
    /// By correlation id, oldest first. Only the last may be partly written.
    in_flight: VecDeque<(i32, Caller)>,
    is_writing: bool,
    /// With nothing in flight, `started` is when the last request ended.
    clock: Clock,
    /// The login has been renewed for the next request, which is sent however short the session is.
    just_renewed: bool,
}

impl Driver {
    pub(super) fn new(
        channel: Channel,
        versions: Versions,
        login: Option<Login>,
        queue: mpsc::UnboundedReceiver<Call>,
        status: Arc<Status>,
    ) -> Self {
        Self {
            channel,
            versions,
            login,
            status,
            queue,
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            is_writing: false,
            clock: Clock::starting(Instant::now()),
            just_renewed: false,
        }
    }

    pub(super) async fn run(mut self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        let failure = loop {
            let interruption = poll_fn(|cx| {
                loop {
                    let due = match self.advance(cx, Instant::now()) {
                        Ok(Some(due)) => due,
                        Ok(None) => return Poll::Pending,
                        Err(interruption) => return Poll::Ready(interruption),
                    };
                    // Deadlines move on with every read. A timer that rings early costs less.
                    if timer.is_elapsed() || due < timer.deadline() {
                        timer.as_mut().reset(due);
                    }
                    std::task::ready!(timer.as_mut().poll(cx));
                }
            });
            match interruption.await {
                // Boxed, so that this rare and large future does not burden every connection.
                Interruption::RenewLogin => match Box::pin(self.renew_login()).await {
                    Ok(()) => self.just_renewed = true,
                    Err(error) => break Some(error),
                },
                Interruption::Idle => break None,
                Interruption::Failed(error) => break Some(error),
            }
        };
        self.close(failure);
    }

    /// Does all that can be done now. Returns when to look again, should nothing else happen.
    fn advance(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
    ) -> Result<Option<Instant>, Interruption> {
        while let Poll::Ready(Some(call)) = self.queue.poll_recv(cx) {
            self.waiting.push_back(call);
        }
        loop {
            self.waiting.retain(|call| !call.caller.reply.is_closed());
            self.read(cx, now)?;
            if !self.write(cx, now)? {
                break;
            }
        }
        let is_idle = self.in_flight.is_empty() && self.waiting.is_empty();
        *lock(&self.status.idle_since) = is_idle.then_some(self.clock.started);
        if is_idle {
            let max_idle = self.channel.context.settings().connection_max_idle.0;
            let end = max_idle.map(|limit| self.clock.started + limit);
            return if end.is_some_and(|end| end <= now) {
                Err(Interruption::Idle)
            } else {
                Ok(end)
            };
        }
        let throttle = Some(*lock(&self.status.throttled_until)).filter(|&until| until > now);
        Ok([self.deadline(cx, now)?, throttle].into_iter().flatten().min())
    }

    /// Hands over the responses that have arrived.
    fn read(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<(), Interruption> {
        while let Some((id, oldest)) = self.in_flight.front() {
            if oldest.mode == Mode::OneWay || (self.is_writing && self.in_flight.len() == 1) {
                // It is still being written.
                return Ok(());
            }
            let before = self.channel.bytes_read;
            let received = self.channel.poll_receive(cx, *id)?;
            if self.channel.bytes_read > before && self.clock.heard.replace(now).is_none() {
                *lock(&self.status.time_to_first_byte) = now - self.clock.started;
            }
            let Poll::Ready(response) = received else { return Ok(()) };
            if let Some((_, caller)) = self.in_flight.pop_front() {
                self.answer(caller, response);
            }
            self.clock = Clock::starting(now);
        }
        match self.channel.poll_ended(cx) {
            Poll::Pending => Ok(()),
            Poll::Ready(()) if self.waiting.is_empty() => Err(Interruption::Idle),
            Poll::Ready(()) => {
                Err(Error::connection(&self.channel.broker, "the broker closed the connection")
                    .into())
            }
        }
    }

    /// Writes one request, or as much of it as fits. Returns whether it was finished.
    fn write(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<bool, Interruption> {
        if !self.is_writing {
            let Some(Call { frame, caller }) = self.next_call(now)? else { return Ok(false) };
            if self.in_flight.is_empty() {
                self.clock = Clock::starting(now);
            }
            self.in_flight.push_back((self.channel.start_send(frame), caller));
            (self.is_writing, self.just_renewed) = (true, false);
        }
        let before = self.channel.bytes_written;
        self.is_writing = self.channel.poll_send(cx)?.is_pending();
        if self.in_flight.len() == 1 && self.channel.bytes_written > before {
            self.clock.started = now;
        }
        if !self.is_writing
            && self.in_flight.back().is_some_and(|(_, last)| last.mode == Mode::OneWay)
            && let Some((_, caller)) = self.in_flight.pop_back()
        {
            self.answer(caller, Bytes::new());
        }
        Ok(!self.is_writing)
    }

    /// The next request, if it may be begun now.
    fn next_call(&mut self, now: Instant) -> Result<Option<Call>, Interruption> {
        let Some(next) = self.waiting.front() else { return Ok(None) };
        let renew_at = self.login.as_ref().and_then(|login| login.renew_at);
        let must_renew = !self.just_renewed && renew_at.is_some_and(|at| at <= now);
        // No other traffic may come between the messages of a login.
        let needs_quiet = must_renew || next.caller.mode == Mode::Alone;
        if now < *lock(&self.status.throttled_until) || (needs_quiet && !self.in_flight.is_empty())
        {
            return Ok(None);
        }
        if must_renew { Err(Interruption::RenewLogin) } else { Ok(self.waiting.pop_front()) }
    }

    fn answer(&self, caller: Caller, response: Bytes) {
        self.status.served.get_or_init(|| ());
        // The caller may have gone.
        let _ = caller.reply.send(Ok(response));
    }

    /// When the oldest request in flight expires. An error if it has.
    fn deadline(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<Option<Instant>, Error> {
        let Some((_, oldest)) = self.in_flight.front_mut() else { return Ok(None) };
        if oldest.reply.poll_closed(cx).is_ready() {
            self.clock.abandoned.get_or_insert(now);
        }
        let (api, mut waited) = (oldest.api, oldest.patience);
        let mut deadline = self.clock.started + waited;

        // The response to an abandoned request may be minutes away. It must not hold up the next
        // request for longer than that one allows.
        let behind = self.in_flight.iter().map(|(_, caller)| caller);
        let mut behind = behind.chain(self.waiting.iter().map(|call| &call.caller));
        if let Some(abandoned) = self.clock.abandoned
            && let Some(next) = behind.find(|caller| !caller.reply.is_closed())
        {
            let expires = abandoned.max(next.queued_at).max(self.clock.started) + next.patience;
            (deadline, waited) = (deadline, waited).min((expires, next.patience));
        }

        let timeout = self.channel.context.settings().request_timeout;
        let deadline = self.clock.heard.map_or(deadline, |heard| deadline.max(heard + timeout));
        if now < deadline {
            return Ok(Some(deadline));
        }
        let what = match self.clock.heard {
            Some(heard) => {
                format!("the response to {api} stopped arriving for {:.0?}", now - heard)
            }
            None => format!("no response to {api} within {waited:?}"),
        };
        Err(Error::timed_out(&self.channel.broker, what))
    }

    /// Any failure here is retriable, since a new connection may succeed where a renewal is
    /// refused: Kafka lets no connection change its principal, and renews at most once a second.
    /// Credentials that are really wrong are then refused on that new connection.
    async fn renew_login(&mut self) -> Result<(), Error> {
        let Some(Login { sasl, renew_at }) = &mut self.login else { return Ok(()) };
        let patience = self.channel.context.settings().request_timeout;
        let renewal = timeout(patience, sasl.renew(&mut self.channel, &self.versions)).await;
        let broker = &self.channel.broker;
        *renew_at = match renewal {
            Ok(Err(Error::Authentication { cause, .. })) => {
                Err(Error::connection(broker, format!("the login was not renewed: {cause}")))
            }
            Ok(outcome) => outcome,
            Err(_) => Err(Error::timed_out(
                broker,
                format!("the login was not renewed within {patience:?}"),
            )),
        }?;
        event!(self.channel.context.settings(), Debug, broker = display(broker); "renewed the login");
        Ok(())
    }

    /// Tells every caller. `failure` is for the oldest request in flight.
    fn close(mut self, mut failure: Option<Error>) {
        let Channel { broker, context, .. } = &self.channel;
        context.cluster_check().note_loss(broker);
        if let Some(error) = &failure {
            context.counters().connections_failed.fetch_add(1, Relaxed);
            let hung_up = matches!(error, Error::Connection { .. }) && !error.is_timed_out();
            if hung_up && self.status.served.get().is_none() && self.login.is_none() {
                context.suspect(broker, Suspicion::LoginRequired);
            }
            self.status.failure.get_or_init(|| error.clone());
        }
        self.queue.close();
        self.waiting.extend(std::iter::from_fn(|| self.queue.try_recv().ok()));
        let sent = self.in_flight.into_iter().map(|(_, caller)| (caller, true));
        let unsent = self.waiting.into_iter().map(|call| (call.caller, false));
        for (caller, maybe_sent) in sent.chain(unsent) {
            let error = failure.take().unwrap_or_else(|| self.status.why_closed(broker));
            let _ = caller.reply.send(Err(SendError { error, maybe_sent }));
        }
    }
}
