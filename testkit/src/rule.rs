use std::{
    fmt,
    marker::PhantomData,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use ottla_protocol::{ErrorCode, Request};
use tokio::sync::mpsc;

use crate::{
    Received,
    hooks::{Action, Effect, Filter, Gate, Installed, Rewrite},
    state::Shared,
};

/// Picks requests and does something to them. Made by [`Cluster::on`](crate::Cluster::on).
///
/// Narrow the rule down, say how often it applies (once, unless told otherwise), and end with an
/// action, which installs it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let cluster = ottla_testkit::Cluster::new();
/// use ottla_testkit::protocol::{ErrorCode, messages::OffsetCommitRequest};
///
/// // The first two commits fail; the third is stored, but its answer never arrives.
/// cluster.on::<OffsetCommitRequest>().times(2).fail(ErrorCode::NOT_COORDINATOR);
/// cluster.on::<OffsetCommitRequest>().lose_reply();
/// # }
/// ```
///
/// Counted hooks queue up like that: a request meets only the oldest one that matches. It also
/// meets every matching hook that applies [`always`](Self::always).
#[must_use = "a rule does nothing until an action such as `fail` or `hold` installs it"]
pub struct Rule<R> {
    shared: Arc<Shared>,
    filters: Vec<Filter>,
    times: Option<usize>,
    request: PhantomData<fn() -> R>,
}

impl<R> Rule<R> {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, filters: Vec::new(), times: Some(1), request: PhantomData }
    }

    /// Only requests to this broker.
    pub fn broker(self, broker: i32) -> Self {
        self.when(move |received| received.broker == broker)
    }

    /// Only requests with this client id.
    pub fn client_id(self, client_id: impl Into<String>) -> Self {
        let client_id = Some(client_id.into());
        self.when(move |received| received.client_id == client_id)
    }

    /// Only requests over the [`Link`](crate::Link) with this label.
    pub fn link(self, label: impl Into<String>) -> Self {
        let label = label.into();
        self.when(move |received| received.label.as_deref() == Some(&label))
    }

    /// Only requests that `filter` accepts. It may use the cluster, but not add or clear hooks.
    pub fn when(mut self, filter: impl FnMut(&Received) -> bool + Send + 'static) -> Self {
        self.filters.push(Box::new(filter));
        self
    }

    /// Applies to the next `count` matching requests.
    pub fn times(self, count: usize) -> Self {
        Self { times: Some(count), ..self }
    }

    /// Applies until it is removed.
    pub fn always(self) -> Self {
        Self { times: None, ..self }
    }

    /// Changes nothing, but lets the test wait until the request has been handled.
    pub fn observe(self) -> Hook<R> {
        self.install(Action::Observe)
    }

    /// Keeps the request from being handled until it is released. It is handled then even if the
    /// client has given up, as a request that was slow to arrive would be.
    pub fn hold(self) -> Hold<R> {
        let gate = Arc::<Gate>::default();
        Hold { hook: self.install(Action::Hold(gate.clone())), gate }
    }

    /// Handles the request, and keeps the reply back until it is released.
    pub fn hold_reply(self) -> Hold<R> {
        let gate = Arc::<Gate>::default();
        Hold { hook: self.install(Action::HoldReply(gate.clone())), gate }
    }

    /// Waits before handling the request.
    pub fn delay(self, time: Duration) -> Hook<R> {
        self.install(Action::Delay(time))
    }

    /// Handles the request, and waits before replying.
    pub fn delay_reply(self, time: Duration) -> Hook<R> {
        self.install(Action::DelayReply(time))
    }

    /// Answers with an error instead of handling the request. The code goes where Kafka would put
    /// it: on the whole response, or on each topic, partition or group in it.
    pub fn fail(self, code: ErrorCode) -> Hook<R> {
        self.install(Action::Fail(code))
    }

    /// Answers as to a client over its quota: with a throttle time, for which the connection is
    /// then not read. A fetch is answered at once and with nothing.
    pub fn throttle(self, time: Duration) -> Hook<R> {
        self.install(Action::Throttle(time))
    }

    /// Closes the connection instead of handling the request.
    pub fn disconnect(self) -> Hook<R> {
        self.install(Action::Disconnect)
    }

    /// Neither handles nor answers the request, or any that follow it on its connection.
    pub fn never_answer(self) -> Hook<R> {
        self.install(Action::Ignore)
    }

    /// Handles the request, and closes the connection instead of replying.
    pub fn lose_reply(self) -> Hook<R> {
        self.cut_reply(0)
    }

    /// Handles the request, and closes the connection after this many bytes of the reply. The
    /// last byte is never sent.
    pub fn cut_reply(self, bytes: usize) -> Hook<R> {
        self.install(Action::CutReply(bytes))
    }

    fn install(self, action: Action) -> Hook<R> {
        let (sender, fired) = mpsc::unbounded_channel();
        let effect =
            Arc::new(Effect { action, count: 0.into(), removed: false.into(), fired: sender });
        let Self { shared, filters, times, request } = self;
        shared.hooks.install(Installed { filters, remaining: times, effect: effect.clone() });
        Hook { effect, fired, request }
    }
}

impl<R: Request> Rule<R> {
    /// Only requests whose body `filter` accepts.
    pub fn matching(self, mut filter: impl FnMut(&R) -> bool + Send + 'static) -> Self {
        self.when(move |received| received.body().is_some_and(&mut filter))
    }

    /// Handles the request, and lets `edit` change the response. If the request's version cannot
    /// carry the result, the connection is closed.
    pub fn rewrite(self, edit: impl FnMut(&R, &mut R::Response) + Send + 'static) -> Hook<R> {
        self.install(Action::Rewrite(Rewrite::new(edit)))
    }
}

/// An installed [`Rule`]. Dropping this handle leaves it in place.
pub struct Hook<R> {
    effect: Arc<Effect>,
    fired: mpsc::UnboundedReceiver<Received>,
    request: PhantomData<fn() -> R>,
}

impl<R> Hook<R> {
    /// How many times it has fired.
    pub fn count(&self) -> usize {
        self.effect.count.load(SeqCst)
    }

    /// Spares all further requests.
    pub fn remove(&self) {
        self.effect.removed.store(true, SeqCst);
    }

    /// Like [`fired`](Self::fired), but also tells who sent the request, where and when.
    /// Cancel-safe.
    pub async fn received(&mut self) -> Received {
        self.fired.recv().await.expect("the hook keeps its own sender")
    }
}

impl<R: Request> Hook<R> {
    /// Waits until the hook has acted on a request, and returns it. Each firing is returned once,
    /// in order, including those from before the call. A delay fires as it begins. Cancel-safe.
    pub async fn fired(&mut self) -> R {
        self.received().await.body().cloned().expect("the rule matches only this type")
    }
}

/// Requests or replies that are kept back. Dropping it releases them.
#[must_use = "dropping a hold releases it"]
pub struct Hold<R> {
    hook: Hook<R>,
    gate: Arc<Gate>,
}

impl<R> Hold<R> {
    /// How many it has caught.
    pub fn count(&self) -> usize {
        self.hook.count()
    }

    /// Lets them all go, and catches no more.
    pub fn release(self) {}

    /// Like [`arrived`](Self::arrived), but also tells who sent the request, where and when.
    /// Cancel-safe.
    pub async fn received(&mut self) -> Received {
        self.hook.received().await
    }
}

impl<R: Request> Hold<R> {
    /// Waits until a request, or the reply to it, is being held, and returns the request. Each is
    /// returned once. Cancel-safe.
    pub async fn arrived(&mut self) -> R {
        self.hook.fired().await
    }
}

impl<R> Drop for Hold<R> {
    fn drop(&mut self) {
        self.hook.remove();
        self.gate.open();
    }
}

impl<R> fmt::Debug for Rule<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule").field("times", &self.times).finish_non_exhaustive()
    }
}

impl<R> fmt::Debug for Hook<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hook").field("count", &self.count()).finish_non_exhaustive()
    }
}

impl<R> fmt::Debug for Hold<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").field("count", &self.count()).finish_non_exhaustive()
    }
}
