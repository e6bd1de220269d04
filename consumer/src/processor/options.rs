//! The options that the processors of records and of batches share.

use std::fmt;

use super::{
    ProcessorHandle,
    engine::OnError,
    schedule::Policy,
    worker::{FailureHook, RetryTest},
};
use crate::error::Error;

pub(super) struct Options<E> {
    pub(super) concurrency: usize,
    pub(super) policy: Policy,
    pub(super) retry_if: RetryTest<E>,
    pub(super) on_failure: Option<FailureHook>,
    pub(super) on_error: OnError,
    pub(super) handle: ProcessorHandle,
}

impl<E> Options<E> {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            policy: Policy::default(),
            retry_if: Box::new(|_| true),
            on_failure: None,
            on_error: OnError::default(),
            handle: ProcessorHandle::new(),
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let problem = if self.concurrency == 0 {
            "a processor needs a `concurrency` of at least 1"
        } else if self.policy.rate.is_some_and(|rate| rate.starts == 0 || rate.per.is_zero()) {
            "a `rate_limit` needs at least 1 start, and a time above zero; to start nothing, call \
             `pause` on the processor's handle"
        } else if self.policy.timeout.is_some_and(|timeout| timeout.is_zero()) {
            "a processor's `timeout` must be above zero; leave it unset for none"
        } else {
            return Ok(());
        };
        Err(Error::usage(problem))
    }

    pub(super) fn describe(&self, fields: &mut fmt::DebugStruct<'_, '_>) -> fmt::Result {
        fields
            .field("concurrency", &self.concurrency)
            .field("retries", &self.policy.retry.limit)
            .field("skips_failures", &self.on_failure.is_some())
            .finish_non_exhaustive()
    }
}

/// The methods that set [`Options`], for a type with a field `options` and an error type `E`.
macro_rules! option_methods {
    () => {
        /// How often the handler is tried again after an error: 5 times by default, and without end
        /// for `u32::MAX`. Records that are ordered later wait meanwhile. A panic is never retried.
        pub fn retries(mut self, retries: u32) -> Self {
            self.options.policy.retry.limit = retries;
            self
        }

        /// The pause before the first retry, and the longest that it doubles to: 100 ms and 10 s by
        /// default. Each is shortened by up to a fifth, at random.
        pub fn retry_backoff(mut self, first: Duration, max: Duration) -> Self {
            let retry = &mut self.options.policy.retry;
            (retry.first_pause, retry.max_pause) = (first, max);
            self
        }

        /// Retries only the errors that `test` accepts, so that a record which can never succeed
        /// fails at once, and is never taken for an outage.
        pub fn retry_if(mut self, test: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
            self.options.retry_if = Box::new(test);
            self
        }

        /// Cancels a call of the handler, or of the `on_failure` hook, that takes longer than this.
        /// There is no limit by default.
        ///
        /// That is a failure which is retried without asking `retry_if`. Its cause is an
        /// [`io::Error`](std::io::Error) of the kind `TimedOut`.
        pub fn timeout(mut self, limit: Duration) -> Self {
            self.options.policy.timeout = Some(limit);
            self
        }

        /// Calls the handler at most `calls` times in any span of `per`, evenly spread. Retries
        /// count. Work that waits for the limit takes no slot, and does not hold up a rebalance.
        #[doc(alias = "throttle")]
        pub fn rate_limit(mut self, calls: u32, per: Duration) -> Self {
            self.options.policy.rate = Some(super::schedule::Rate { starts: calls, per });
            self
        }

        /// **Skips** a record whose handler has panicked or has no retry left, once `hook` has
        /// returned `Ok` for it. The hook gets the record and its [`Error::Handler`], to put in a
        /// dead-letter store, and runs in the handler's slot and place in the order.
        ///
        /// Without a hook, or if it panics or has no [retry](Self::on_failure_retries) left, the
        /// processor stops and no commit passes the record.
        #[doc(alias = "dead_letter", alias = "skip")]
        pub fn on_failure<S>(
            mut self,
            hook: impl Fn(OwnedRecord, Error) -> S + Send + Sync + 'static,
        ) -> Self
        where
            S: Future<Output = Result<(), BoxError>> + Send + 'static,
        {
            self.options.policy.sets_aside = true;
            self.options.on_failure =
                Some(Box::new(move |record, error| Box::pin(hook(record, error))));
            self
        }

        /// How often the [`on_failure`](Self::on_failure) hook is tried again after an error, with
        /// the handler's back-off: 5 times by default, and without end for `u32::MAX`.
        pub fn on_failure_retries(mut self, retries: u32) -> Self {
            self.options.policy.hook_retries = retries;
            self
        }

        /// How long the processor may brake: 5 minutes by default. `None` turns the brake off.
        ///
        /// When the records that fail with a retriable error outnumber those that succeed by ten, it
        /// takes that for an outage. It traces a warning and starts new records only now and then, as
        /// probes. Failed ones go on being retried, and do not run out of retries if that would send
        /// them to `on_failure`. Without that hook they do, and stop the processor as usual.
        ///
        /// A run of poison records looks the same. So once records have been kept from `on_failure`
        /// for `limit`, [`on_error`](Self::on_error) gets the latest [`Error::Handler`]. `Ok` releases
        /// the brake until handlers succeed again. By default the processor stops.
        #[doc(alias = "circuit_breaker")]
        pub fn brake(mut self, limit: Option<Duration>) -> Self {
            self.options.policy.brake_limit = limit;
            self
        }

        /// Decides about each error that polling reports, and about a [brake](Self::brake) that has
        /// reached its limit: `Ok` goes on, and `Err` stops the processor with that error.
        /// [Fatal](Error::is_fatal) errors and misuse always stop it, without asking.
        ///
        /// By default it goes on after what passes by itself: an outage of brokers, a commit that
        /// timed out, a missed poll interval and a [slow record](Error::Stalled). It stops at what
        /// needs somebody to act, such as a bad batch, a missing topic, a refused login or a failed
        /// callback. What it goes on after is traced as a warning; a hook of your own does its own
        /// logging.
        pub fn on_error(
            mut self,
            hook: impl FnMut(Error) -> Result<(), Error> + Send + Sync + 'static,
        ) -> Self {
            self.options.on_error.0 = Some(Box::new(hook));
            self
        }

        /// A handle with which other tasks can pause and resume this processor.
        pub fn handle(&self) -> super::ProcessorHandle {
            self.options.handle.clone()
        }
    };
}
pub(super) use option_methods;
