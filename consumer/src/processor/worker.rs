//! A task that runs the handler on one job after another.

use std::{io, sync::Arc, time::Duration};

use futures_core::future::BoxFuture;
use ottla_client::unwind;
use tokio::{
    task::yield_now,
    time::{Instant, timeout},
};

use super::{
    Attempt,
    dispatcher::Dispatcher,
    schedule::{Done, FailureKind, Job, Queue, Slot, Verdict, Work},
};
use crate::{
    OwnedRecord,
    error::{BoxError, Cause, Error},
};

/// Handlers that never wait would otherwise keep heartbeats from the runtime's threads.
pub(super) const YIELD_INTERVAL: Duration = Duration::from_millis(1);

pub(super) type RetryTest<E> = Box<dyn Fn(&E) -> bool + Send + Sync>;
pub(super) type FailureHook =
    Box<dyn Fn(OwnedRecord, Error) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

/// The application's code, which all workers share.
pub(super) struct Callbacks<H, E> {
    pub(super) handler: H,
    pub(super) retry_if: RetryTest<E>,
    pub(super) on_failure: Option<FailureHook>,
    pub(super) timeout: Option<Duration>,
}

pub(super) struct Worker<Q: Queue, H, E> {
    pub(super) slot: Slot,
    pub(super) dispatcher: Arc<Dispatcher<Q>>,
    pub(super) callbacks: Arc<Callbacks<H, E>>,
}

/// A job that is finished, or `None` if the scheduler has it back. An error stops the processor.
type Step<W> = Result<Option<Done<W>>, Error>;

impl<Q, H, F, E> Worker<Q, H, E>
where
    Q: Queue,
    H: Fn(<Q::Work as Work>::Input, Attempt) -> F,
    F: Future<Output = Result<(), E>>,
    E: Into<BoxError>,
{
    pub(super) async fn run(self) -> Result<(), Error> {
        let (mut done, mut last_yield) = (None, Instant::now());
        while let Some((job, started)) = self.dispatcher.next(self.slot, done).await {
            // Failures are handled in boxes of their own, which keeps the way of a success short.
            done = if job.set_aside_for().is_some() {
                Box::pin(self.set_aside(job)).await?
            } else {
                let Callbacks { handler, retry_if, .. } = &*self.callbacks;
                let call = || handler(job.work.input(), job.work.attempt(job.attempts()));
                match self.guard(call, retry_if).await {
                    Ok(()) => Some(job.finish()),
                    Err((kind, cause)) => Box::pin(self.failed(job, kind, cause)).await?,
                }
            };
            if started - last_yield >= YIELD_INTERVAL {
                yield_now().await;
                last_yield = Instant::now();
            }
        }
        Ok(())
    }

    async fn failed(&self, job: Job<Q::Work>, kind: FailureKind, cause: Cause) -> Step<Q::Work> {
        let (lease, offset) = job.work.heads().next().expect("work is never empty");
        let (partition, attempts) = (lease.partition().clone(), job.attempts());
        let error = Error::Handler { partition, offset, attempts, cause, hook: None };
        let verdict = self.dispatcher.with(|it, now| it.failed(self.slot, job, kind, &error, now));
        match follow(verdict, error)? {
            Some(job) => self.set_aside(job).await,
            None => Ok(None),
        }
    }

    async fn set_aside(&self, job: Job<Q::Work>) -> Step<Q::Work> {
        let parts = (&self.callbacks.on_failure, job.work.only_record(), job.set_aside_for());
        let (Some(on_failure), Some(record), Some(error)) = parts else {
            unreachable!("only a single record that has failed is set aside, and only with a hook");
        };
        let mut error = error.clone();
        let Err((kind, cause)) = self.guard(|| on_failure(record, error.clone()), |_| true).await
        else {
            tracing::warn!(%error, "skipping a record");
            return Ok(Some(job.finish()));
        };
        if let Error::Handler { hook, .. } = &mut error {
            *hook = Some(cause);
        }
        let verdict = self.dispatcher.with(|it, now| it.hook_failed(self.slot, job, kind, now));
        follow(verdict, error).map(|_| None)
    }

    /// Runs the application's code within the timeout, and classifies whatever goes wrong.
    async fn guard<T: Into<BoxError>, C: Future<Output = Result<(), T>>>(
        &self,
        call: impl FnOnce() -> C,
        retry_if: impl Fn(&T) -> bool,
    ) -> Result<(), (FailureKind, Cause)> {
        let limited = async {
            match self.callbacks.timeout {
                Some(limit) => timeout(limit, call()).await.map_err(|_| limit),
                None => Ok(call().await),
            }
        };
        let (kind, error): (_, BoxError) = match unwind::catch_async(limited).await {
            Ok(Ok(Ok(()))) => return Ok(()),
            Ok(Ok(Err(error))) => match unwind::catch(|| retry_if(&error)) {
                Ok(true) => (FailureKind::Retriable, error.into()),
                Ok(false) => (FailureKind::Permanent, error.into()),
                Err(panic) => (
                    FailureKind::Panic,
                    format!("{}; then `retry_if` {panic}", error.into()).into(),
                ),
            },
            Ok(Err(limit)) => {
                let message = format!("timed out after {limit:?}");
                (FailureKind::Retriable, io::Error::new(io::ErrorKind::TimedOut, message).into())
            }
            Err(panic) => (FailureKind::Panic, panic),
        };
        Err((kind, Cause::new(error)))
    }
}

/// Traces a verdict, and returns the job if it is for the `on_failure` hook.
fn follow<W>(verdict: Verdict<W>, error: Error) -> Result<Option<Job<W>>, Error> {
    match verdict {
        Verdict::Retry(pause) => tracing::info!(%error, ?pause, "will retry"),
        Verdict::Split => tracing::info!(%error, "halving a batch to find the record at fault"),
        Verdict::Revoked => tracing::info!(%error, "leaving revoked records to their next owner"),
        Verdict::SetAside(job) => return Ok(Some(job)),
        Verdict::Stop => return Err(error),
    }
    Ok(None)
}
