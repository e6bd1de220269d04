//! Runs rebalance callbacks so that cancelling the caller only suspends them.
//!
//! The listener moves into a boxed future that is stored here, and that hands it back at its end.

use std::any::Any;

use futures_core::future::BoxFuture;
use ottla_client::unwind;
use tokio::time::Instant;

use super::{Notice, Rebalance, RebalanceCallback, RebalanceEvent, listener::Silent};
use crate::{
    ConsumerHandle,
    error::{BoxError, CallbackKind, Cause, Error},
    state::Shared,
};

/// A [`RebalanceCallback`] of any type.
pub(crate) trait AnyCallback: Any + Send {
    fn call<'a>(
        &'a mut self,
        consumer: &'a mut Rebalance,
        event: RebalanceEvent,
    ) -> BoxFuture<'a, Result<(), BoxError>>;
}

impl<C: RebalanceCallback> AnyCallback for C {
    fn call<'a>(
        &'a mut self,
        consumer: &'a mut Rebalance,
        event: RebalanceEvent,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move { self.rebalance(consumer, event).await })
    }
}

pub(crate) type Listener = Box<dyn AnyCallback>;

pub(crate) enum Callbacks {
    Idle(Listener),
    Running(BoxFuture<'static, (Listener, Result<(), Error>)>),
}

impl Default for Callbacks {
    fn default() -> Self {
        Self::Idle(Box::new(Silent))
    }
}

impl Callbacks {
    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        matches!(self, Self::Running(_))
    }

    /// Prepares the callback for `notice`, which [`finish`](Self::finish) then runs.
    pub(crate) fn start(&mut self, handle: &ConsumerHandle, notice: Notice) {
        *self = match std::mem::take(self) {
            Self::Idle(listener) => Self::Running(Box::pin(run(listener, handle.clone(), notice))),
            running => running,
        };
    }

    /// Drives the running callback, if any, to its end.
    pub(crate) async fn finish(&mut self, shared: &Shared) -> Result<(), Error> {
        let Self::Running(callback) = self else { return Ok(()) };
        shared.lock().offer.set_callback_suspended(None);
        let suspension = NoteSuspension(shared);
        let (listener, outcome) = callback.await;
        std::mem::forget(suspension);
        *self = Self::Idle(listener);
        outcome
    }
}

struct NoteSuspension<'a>(&'a Shared);

impl Drop for NoteSuspension<'_> {
    fn drop(&mut self) {
        self.0.lock().offer.set_callback_suspended(Some(Instant::now()));
    }
}

async fn run(
    mut listener: Listener,
    handle: ConsumerHandle,
    notice: Notice,
) -> (Listener, Result<(), Error>) {
    let (kind, event) = match notice.clone() {
        Notice::Assign(partitions) => (CallbackKind::Assign, RebalanceEvent::Assign(partitions)),
        Notice::Revoke(partitions) => (CallbackKind::Revoke, RebalanceEvent::Revoke(partitions)),
        Notice::Lost(partitions) => (CallbackKind::Lost, RebalanceEvent::Revoke(partitions)),
        Notice::Error(error) => (CallbackKind::Error, RebalanceEvent::Error(error)),
    };
    if let RebalanceEvent::Assign(partitions) | RebalanceEvent::Revoke(partitions) = &event {
        let settings = &handle.shared().settings;
        tracing::info!(client_id = settings.client_id, %partitions, "running the {kind} callback");
    }
    let mut consumer = Rebalance::new(handle, notice.clone());
    let mut outcome = unwind::catch_async(listener.call(&mut consumer, event)).await.flatten();
    if outcome.is_ok() && consumer.left_unassigned() {
        outcome = Err("it returned without calling `assign` or `incremental_assign`".into());
    }
    consumer.shared().lock().finish_notice(&notice, outcome.is_ok(), Instant::now());
    let outcome = match (outcome, notice) {
        (Err(cause), _) => Err(Error::Callback { kind, cause: Cause::new(cause) }),
        (Ok(()), Notice::Error(error)) => Err(error),
        (Ok(()), _) => Ok(()),
    };
    (listener, outcome)
}
