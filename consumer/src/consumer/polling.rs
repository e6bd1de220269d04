//! Taking records. No await lies between moving a position and returning the records.

use std::{sync::PoisonError, time::Duration};

use tokio::{
    task::yield_now,
    time::{Instant, timeout_at},
};

use super::Consumer;
use crate::{
    ack::{Ack, TrackedRecords},
    callbacks::Callbacks,
    error::Error,
    records::{OwnedRecord, Records},
    shared::Shared,
    state::Subscription,
};

const YIELD_INTERVAL: Duration = Duration::from_millis(10);

/// With records always at hand, a poll loop would never wait, and on a current-thread runtime
/// nothing else would run. tokio's own budget counts calls, not time, so it is not enough.
#[derive(Debug, Default)]
pub(super) struct Pacer {
    /// `None` after a yield that was cancelled, so that an impatient caller still gets records.
    last_yield: Option<Instant>,
}

impl Pacer {
    #[inline]
    fn is_due(&mut self, now: Instant) -> bool {
        now >= *self.last_yield.get_or_insert(now) + YIELD_INTERVAL
    }

    async fn yield_now(&mut self) {
        self.last_yield = None;
        // The first lets the runtime look at sockets and timers, the second runs what they woke.
        yield_now().await;
        yield_now().await;
    }
}

/// How an attempt at taking records ended.
pub(super) enum Attempt {
    Taken,
    Callback,
    Yield,
    WaitUntil(Instant),
}

/// Waiting in `poll` counts as polling, right up to its cancellation.
struct Waiting<'a>(&'a Shared);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.lock().showed_life(Instant::now());
    }
}

impl Consumer {
    /// Waits for records, and returns up to `max.poll.records` of them.
    ///
    /// **Calling it declares the records of the last call done**, and auto-commit may then commit
    /// them. Code that keeps records past the next `poll` must use
    /// [`poll_tracked`](Self::poll_tracked), or turn auto-commit off.
    ///
    /// Rebalance callbacks run inside it. It is cancel-safe, so bound it with
    /// [`tokio::time::timeout`] or use it in `select!`: no record is lost, and a callback is only
    /// suspended. After an error that [is not fatal](Error::is_fatal), just poll again,
    /// unless it is [`Error::Usage`] because nothing is subscribed or assigned.
    ///
    /// It does not return at the end of a log, though it does move the position past transaction
    /// markers there. To stop at the end, interrupt it with a timer and compare
    /// [`position`](Self::position) with [`end_offsets`](Self::end_offsets).
    pub async fn poll(&mut self) -> Result<Records, Error> {
        self.take(self.shared().settings.max_poll_records, false).await?;
        Ok(Records::new(std::mem::take(&mut self.haul.runs)))
    }

    /// Waits for one record. Like [`poll`](Self::poll), it declares earlier records done, and is
    /// cancel-safe.
    pub async fn recv(&mut self) -> Result<OwnedRecord, Error> {
        loop {
            self.take(1, false).await?;
            if let Some(run) = self.haul.runs.pop() {
                return Ok(run.into_first());
            }
        }
    }

    /// Waits for records, each of which is done only when its [`Ack`] says so, in any order and from
    /// any task or thread.
    ///
    /// Unfinished work is bounded by `max.unacked.records` and `max.unacked.bytes`, and one
    /// partition may hold no more than stays free. At the bound this waits, and the member keeps its
    /// place in the group. Otherwise it is like [`poll`](Self::poll), and cancel-safe.
    ///
    /// ```no_run
    /// # async fn handle(record: ottla_consumer::OwnedRecord) {}
    /// # async fn run(mut consumer: ottla_consumer::Consumer) -> Result<(), ottla_consumer::Error> {
    /// loop {
    ///     for (record, ack) in consumer.poll_tracked().await? {
    ///         tokio::spawn(async move {
    ///             handle(record).await;
    ///             ack.done();
    ///         });
    ///     }
    /// }
    /// # }
    /// ```
    pub async fn poll_tracked(&mut self) -> Result<TrackedRecords, Error> {
        self.take(self.shared().settings.max_poll_records, true).await?;
        Ok(TrackedRecords::new(self.haul.runs.drain(..).zip(self.haul.leases.drain(..))))
    }

    /// The record of a tracked attempt with a limit of one.
    #[inline]
    pub(super) fn pop_tracked(&mut self) -> Option<(OwnedRecord, Ack)> {
        Some(Ack::pair(self.haul.runs.pop()?.into_first(), self.haul.leases.pop()?))
    }

    pub(super) async fn take(&mut self, limit: usize, tracked: bool) -> Result<(), Error> {
        loop {
            match self.attempt(limit, tracked)? {
                Attempt::Taken => return Ok(()),
                Attempt::Callback => self.callbacks.get_mut().finish(self.handle.shared()).await?,
                Attempt::Yield => self.pacer.yield_now().await,
                Attempt::WaitUntil(deadline) => {
                    let shared = self.shared();
                    let waiting = Waiting(shared);
                    let _ = timeout_at(deadline, shared.signals.poll.notified()).await;
                    std::mem::forget(waiting);
                }
            }
        }
    }

    pub(super) fn attempt(&mut self, limit: usize, tracked: bool) -> Result<Attempt, Error> {
        let (shared, now) = (self.handle.shared(), Instant::now());
        let callbacks = self.callbacks.get_mut();
        let mut state = shared.lock();
        state.mark_done();
        if callbacks.is_running() {
            return Ok(Attempt::Callback);
        }
        if self.pacer.is_due(now) {
            return Ok(Attempt::Yield);
        }
        state.polled(now);
        state.settle_for_haul(limit, now);

        let next_listener = self.next_listener.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(listener) = next_listener.take_if(|_| !state.has_announced()) {
            // The old listener's destructor is application code.
            drop(state);
            *callbacks = Callbacks::Idle(listener);
            return Ok(Attempt::Callback);
        }
        if next_listener.is_some() {
            state.reoffer();
        }
        let notice = match state.next_farewell() {
            None => state.next_error()?.or_else(|| state.next_offer(now)),
            farewell => farewell,
        };
        if let Some(notice) = notice {
            drop(state);
            callbacks.start(&self.handle, notice);
            return Ok(Attempt::Callback);
        }

        state.begin_haul(&mut self.haul, limit, tracked);
        while let Some(mut job) = state.fill(&mut self.haul, now) {
            drop(state);
            job.run(&mut self.decoder, 0);
            state = shared.lock();
            state.check_in(job);
        }
        if !self.haul.runs.is_empty() {
            return Ok(Attempt::Taken);
        }
        if matches!(state.subscription(), Subscription::None) {
            return Err(Error::usage(
                "there is nothing to poll; call `subscribe` or `assign` first",
            ));
        }
        let stamp_at = now + shared.settings.max_poll_interval / 4;
        Ok(Attempt::WaitUntil(state.offer_retry_at(now).map_or(stamp_at, |at| at.min(stamp_at))))
    }
}
