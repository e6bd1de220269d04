//! A task that runs the handler on one record after another.

use std::{sync::Arc, time::Duration};

use futures_core::future::BoxFuture;
use ottla_client::unwind;
use tokio::{task::yield_now, time::Instant};

use super::{
    attempt::Attempt,
    pool::{Pool, Report},
    queue::Job,
    retry::Retry,
};
use crate::{
    OwnedRecord,
    error::{BoxError, Cause, Error},
};

/// Handlers that never wait would otherwise keep heartbeats from the runtime's threads.
const YIELD_INTERVAL: Duration = Duration::from_millis(1);

pub(super) type FailureHook =
    Box<dyn Fn(OwnedRecord, Error) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

/// The application's code, which all workers share.
pub(super) struct Work<H> {
    pub(super) handler: H,
    pub(super) retry: Retry,
    pub(super) on_failure: Option<FailureHook>,
}

impl<H, F> Work<H>
where
    H: Fn(OwnedRecord, Attempt) -> F,
    F: Future<Output = Result<(), BoxError>>,
{
    pub(super) async fn run(self: Arc<Self>, pool: Arc<Pool>) {
        let (mut report, mut last_yield) = (None, Instant::now());
        while let Some(job) = pool.next(report).await {
            report = Some(self.attempt(job, &pool).await);
            if last_yield.elapsed() >= YIELD_INTERVAL {
                yield_now().await;
                last_yield = Instant::now();
            }
        }
    }

    async fn attempt(&self, mut job: Job, pool: &Pool) -> Report {
        if job.ack.is_revoked() {
            return Report::Ended(job.lane);
        }
        job.attempts = job.attempts.saturating_add(1);
        let (record, attempt) = (job.record.clone(), Attempt::new(&job));
        let outcome = unwind::catch_async(async { (self.handler)(record, attempt).await }).await;
        let (partition, offset) = (job.ack.topic_partition(), job.ack.offset());
        let cause = match outcome {
            Ok(Ok(())) => return finish(job),
            Ok(Err(error)) if job.ack.is_revoked() => {
                tracing::debug!(%partition, offset, %error, "leaving a record to its next owner");
                return Report::Ended(job.lane);
            }
            Ok(Err(error)) => {
                let mut rng = pool.fork_rng();
                match unwind::catch(|| self.retry.pause(job.attempts, &error, &mut rng)) {
                    Ok(Some(pause)) => {
                        tracing::info!(%partition, offset, %error, ?pause, "the handler will retry");
                        return Report::Retry(job, pause);
                    }
                    Ok(None) => error,
                    Err(panic) => format!("{error}; then `retry_if` {panic}").into(),
                }
            }
            Err(panic) => panic,
        };
        self.give_up(job, Cause::new(cause), pool).await
    }

    async fn give_up(&self, job: Job, cause: Cause, pool: &Pool) -> Report {
        let failure = |hook| Error::Handler {
            partition: job.ack.topic_partition().clone(),
            offset: job.ack.offset(),
            attempts: job.attempts,
            cause: cause.clone(),
            hook,
        };
        let hook_failure = match &self.on_failure {
            None => None,
            Some(_) if job.ack.is_revoked() => {
                tracing::warn!(error = %failure(None), "leaving a record to its next owner");
                return Report::Ended(job.lane);
            }
            Some(hook) => {
                let skip = async { hook(job.record.clone(), failure(None)).await };
                match unwind::catch_async(skip).await.flatten() {
                    Ok(()) => {
                        tracing::warn!(error = %failure(None), "skipping a record");
                        return finish(job);
                    }
                    Err(error) => Some(Cause::new(error)),
                }
            }
        };
        pool.fail(failure(hook_failure));
        // It cannot start again, but waits in the queue so that its ack is not reported as dropped.
        Report::Retry(job, Duration::ZERO)
    }
}

/// The ack comes before the lane is freed, so no commit lists a record as finished without those
/// that are ordered before it.
fn finish(job: Job) -> Report {
    job.ack.done();
    Report::Ended(job.lane)
}
