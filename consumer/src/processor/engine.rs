//! The poll loop and the shutdown that every form of processing shares.
//!
//! The task that awaits [`run`] polls, and supervises the form meanwhile. The application's code runs
//! on tasks of its own, so it goes on while a rebalance callback waits for it.

use std::pin::pin;

use ottla_assignor::Partitions;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, timeout_at},
};

use super::consumer_state::{self, Polled};
use crate::{
    Consumer,
    error::{Cause, Error, Failure},
};

/// A way of running the application's code over records.
pub(super) trait Form: Send {
    /// What each of its tasks ends with.
    type Exit: Send + 'static;

    fn add(&mut self, polled: Polled);

    /// Whether an error from polling is one that this form is about to put right.
    fn expects(&self, _: &Error) -> bool {
        false
    }

    /// Keeps timers and follows rebalances, and returns only when something fails. Cancel-safe.
    fn supervise(&mut self, on_error: &mut OnError) -> impl Future<Output = Error> + Send;

    /// Starts none of the application's code from here on.
    fn stop(&mut self);

    fn tasks(&mut self) -> &mut JoinSet<Self::Exit>;

    /// Takes note of a task's end.
    fn exited(&mut self, exit: Self::Exit) -> Result<(), Error>;

    /// The partitions that the application's code is running on.
    fn running(&self) -> Partitions;
}

type ErrorHook = Box<dyn FnMut(Error) -> Result<(), Error> + Send + Sync>;

/// Decides whether to go on after an error.
#[derive(Default)]
pub(super) struct OnError(pub(super) Option<ErrorHook>);

impl OnError {
    pub(super) fn decide(&mut self, failure: Failure) -> Result<(), Error> {
        let is_retriable = matches!(failure, Failure::Retriable(_));
        let error = failure.into_error();
        match &mut self.0 {
            _ if error.is_fatal() || matches!(error, Error::Usage { .. }) => Err(error),
            Some(hook) => hook(error),
            None if is_retriable => {
                tracing::warn!(%error, "the processor goes on");
                Ok(())
            }
            None => Err(error),
        }
    }
}

/// The error to return. Any others are traced.
#[derive(Default)]
pub(super) struct FirstFailure(pub(super) Option<Error>);

impl FirstFailure {
    pub(super) fn note(&mut self, outcome: Result<(), Error>) {
        let Err(error) = outcome else { return };
        match (&self.0, &error) {
            // A task that fails drops its batch on the way out, and that can be noticed first.
            (None, _) | (Some(Error::AckDropped { .. }), Error::PartitionTask { .. }) => {
                self.0 = Some(error);
            }
            _ => tracing::warn!(%error, "another failure while the processor stops"),
        }
    }
}

pub(super) async fn run(
    mut form: impl Form,
    mut consumer: Consumer,
    mut on_error: OnError,
    shutdown: impl Future,
) -> Result<(), Error> {
    let settings = consumer_state::settings(&consumer);
    if !settings.enable_auto_commit && settings.group_id.is_some() {
        let problem = "a processor commits finished records through it, so it must be true; use \
                       `poll_tracked` to commit by hand";
        return refuse(consumer, Error::config("enable.auto.commit", problem)).await;
    }
    let mut failure = FirstFailure::default();
    let fed = feed(&mut form, &mut consumer, &mut on_error, shutdown).await;
    if fed.is_err() {
        form.stop();
    }
    failure.note(fed);

    // Closing revokes every partition, which ends the forms as a rebalance would.
    let start = Instant::now();
    let mut closing = pin!(consumer.close());
    let closed = loop {
        tokio::select! {
            biased;
            closed = &mut closing => break closed,
            error = form.supervise(&mut on_error) => {
                form.stop();
                failure.note(Err(error));
            }
        }
    };
    form.stop();

    // Closing does not wait for handlers whose partitions had gone already.
    let grace = start + settings.close_drain();
    while let Ok(Some(exit)) = timeout_at(grace, form.tasks().join_next()).await {
        failure.note(exit.map_err(panicked).and_then(|exit| form.exited(exit)));
    }
    let partitions = form.running();
    if timeout_at(start + settings.close_timeout, form.tasks().shutdown()).await.is_err() {
        tracing::warn!("a handler blocks its thread, so it cannot be cancelled");
    }
    failure.note(closed);
    if !partitions.is_empty() {
        failure.note(Err(Error::Cancelled { partitions }));
    }
    failure.0.map_or(Ok(()), Err)
}

/// Polls until `shutdown` completes or something fails.
async fn feed(
    form: &mut impl Form,
    consumer: &mut Consumer,
    on_error: &mut OnError,
    shutdown: impl Future,
) -> Result<(), Error> {
    let mut shutdown = pin!(async { drop(shutdown.await) });
    loop {
        // Polling is cancelled only in order to stop.
        let polled = tokio::select! {
            biased;
            () = &mut shutdown => return Ok(()),
            error = form.supervise(on_error) => return Err(error),
            polled = consumer_state::poll(consumer) => polled,
        };
        match polled {
            Ok(polled) => form.add(polled),
            Err(failure) if form.expects(failure.error()) => {}
            Err(failure) => on_error.decide(failure)?,
        }
    }
}

/// Closes a consumer that cannot be run as asked, and returns why.
pub(super) async fn refuse(consumer: Consumer, error: Error) -> Result<(), Error> {
    let mut failure = FirstFailure(Some(error));
    failure.note(consumer.close().await);
    failure.0.map_or(Ok(()), Err)
}

pub(super) fn panicked(panic: JoinError) -> Error {
    Error::Internal { task: "processor", cause: Cause::new(panic) }
}
