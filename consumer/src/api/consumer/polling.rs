//! Taking records. No await lies between moving a position and returning the records.

use std::{
    sync::{Arc, PoisonError},
    time::Duration,
};

use tokio::{
    task::yield_now,
    time::{Instant, timeout_at},
};

use super::Consumer;
use crate::{
    Ack, OwnedRecord, Records, TrackedRecords,
    api::AckIssuer,
    error::{Error, Failure, Faults, Source},
    partitions::{Ends, Lease, Loan, PollLimits},
    rebalance::{Callbacks, Notice, next_revocation},
    state::{Shared, State},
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

/// What a poll must do next.
pub(super) enum PollStep {
    Taken,
    Again,
    Callback,
    Yield,
    WaitUntil(Instant),
}

/// Waiting in `poll` counts as polling, right up to its cancellation.
struct Waiting<'a>(&'a Shared);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.extend_poll_interval(now);
        state.delivery.polled_until(now);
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
    /// It does not return at the end of a log, unless `enable.partition.eof` is on. See also
    /// [`poll_until_end`](Self::poll_until_end).
    pub async fn poll(&mut self) -> Result<Records, Error> {
        self.poll_with(self.limits(self.shared().settings.max_poll_records, false)).await
    }

    /// [`poll`](Self::poll), but `None` once every assigned partition has been read to its end. That
    /// is the offset given to [`stop_at`](Self::stop_at), or else the end of its log as the consumer
    /// finds it, past any transaction markers and aborted records. Cancel-safe.
    ///
    /// The call that returns `None` declares the last records done. A paused partition is waited for.
    /// A member first waits for its assignment, and for `session.timeout.ms` more if that is empty.
    /// Its share can still grow after `None`, so use `assign` to read a whole topic.
    ///
    /// ```
    /// # use ottla_consumer::{Consumer, Error};
    /// # async fn run(mut consumer: Consumer) -> Result<(), Error> {
    /// consumer.assign(consumer.partitions_for("orders").await?)?;
    /// consumer.seek_to_beginning(consumer.assignment())?;
    /// while let Some(records) = consumer.poll_until_end().await? {
    ///     println!("{} records", records.len());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn poll_until_end(&mut self) -> Result<Option<Records>, Error> {
        let records = self.shared().settings.max_poll_records;
        let records =
            self.poll_with(PollLimits { records, tracked: false, ends: Ends::Awaited }).await?;
        Ok((!records.is_empty()).then_some(records))
    }

    #[cfg(feature = "producer")]
    pub(crate) async fn poll_at_most(&mut self, records: usize) -> Result<Records, Failure> {
        self.take(PollLimits { records, tracked: false, ends: Ends::Ignored }).await?;
        Ok(Records::new(std::mem::take(&mut self.batch.runs)))
    }

    async fn poll_with(&mut self, limits: PollLimits) -> Result<Records, Error> {
        self.take(limits).await.map_err(Failure::into_error)?;
        Ok(Records::new(std::mem::take(&mut self.batch.runs)))
    }

    /// The limits of one of the application's own calls.
    #[inline]
    pub(super) fn limits(&self, records: usize, tracked: bool) -> PollLimits {
        let ends =
            if self.shared().settings.enable_partition_eof { Ends::Errors } else { Ends::Ignored };
        PollLimits { records, tracked, ends }
    }

    /// Waits for one record. Like [`poll`](Self::poll), it declares earlier records done, and is
    /// cancel-safe.
    pub async fn recv(&mut self) -> Result<OwnedRecord, Error> {
        if let Some(record) = self.loan.as_mut().and_then(Loan::take) {
            return Ok(record);
        }
        loop {
            self.take(self.limits(1, false)).await.map_err(Failure::into_error)?;
            if let Some(run) = self.batch.runs.pop() {
                return Ok(run.into_first());
            }
        }
    }

    /// Waits for records, each of which is done only when its [`Ack`] says so, in any order and from
    /// any task or thread.
    ///
    /// Unfinished work is bounded by `max.unacked.records` and `max.unacked.bytes`, of which each
    /// partition has a share that no other can take. At the bound this waits, and the member keeps its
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
        let limits = self.limits(self.shared().settings.max_poll_records, true);
        self.take_tracked(limits).await.map_err(Failure::into_error)
    }

    /// [`poll_tracked`](Self::poll_tracked), whose errors say whether they heal by themselves.
    pub(crate) async fn poll_runs(&mut self) -> Result<TrackedRecords, Failure> {
        let records = self.shared().settings.max_poll_records;
        self.take_tracked(PollLimits { records, tracked: true, ends: Ends::Kept }).await
    }

    async fn take_tracked(&mut self, limits: PollLimits) -> Result<TrackedRecords, Failure> {
        self.take(limits).await?;
        Ok(TrackedRecords::new(self.batch.runs.drain(..).zip(self.batch.leases.drain(..))))
    }

    /// The partitions that the last [`poll_runs`](Self::poll_runs) has read to their end, if the
    /// table reports that.
    pub(crate) fn take_ends(&mut self) -> impl Iterator<Item = (Arc<Lease>, i64)> {
        self.batch.ends.drain(..)
    }

    /// The record of a tracked attempt with a limit of one.
    #[inline]
    pub(super) fn pop_tracked(&mut self) -> Option<(OwnedRecord, Ack)> {
        Some(AckIssuer::new(self.batch.leases.pop()?).pair(self.batch.runs.pop()?.into_first()))
    }

    pub(super) async fn take(&mut self, limits: PollLimits) -> Result<(), Failure> {
        loop {
            match self.step(limits)? {
                PollStep::Taken => return Ok(()),
                PollStep::Callback => {
                    let finished = self.callbacks.get_mut().finish(self.handle.shared());
                    finished.await.map_err(Failure::Persistent)?;
                }
                PollStep::Again => {}
                PollStep::Yield => self.pacer.yield_now().await,
                PollStep::WaitUntil(deadline) => {
                    let shared = self.shared();
                    let waiting = Waiting(shared);
                    let _ = timeout_at(deadline, shared.signals.poll.notified()).await;
                    std::mem::forget(waiting);
                }
            }
        }
    }

    pub(super) fn step(&mut self, limits: PollLimits) -> Result<PollStep, Failure> {
        let (shared, now) = (self.handle.shared(), Instant::now());
        let callbacks = self.callbacks.get_mut();
        self.loan = None;
        let mut state = shared.lock();
        state.table.mark_all_done();
        if callbacks.is_running() {
            return Ok(PollStep::Callback);
        }
        if self.pacer.is_due(now) {
            return Ok(PollStep::Yield);
        }
        // A blocked runtime may have kept the timer from noticing a deadline.
        state.check_deadlines(now);
        state.member.polled(now);
        let State { delivery, table, faults, .. } = &mut *state;
        delivery.polled_until(now);
        table.acks().settle(faults, now);

        let next_listener = self.next_listener.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(listener) = next_listener.take_if(|_| !state.listener_has_partitions()) {
            // The old listener's destructor is application code.
            drop(state);
            *callbacks = Callbacks::Idle(listener);
            return Ok(PollStep::Callback);
        }
        if next_listener.is_some() {
            let State { offer, table, faults, .. } = &mut *state;
            offer.offer_again(table, faults);
        }
        let records_first = std::mem::take(&mut self.after_error) && state.faults.fatal().is_none();
        let notice = match next_revocation(&state.table) {
            None if records_first => state.next_assignment(now),
            None => next_error(&mut state.faults)
                .inspect_err(|_| self.after_error = state.faults.has_report())?
                .or_else(|| state.next_assignment(now)),
            revocation => revocation,
        };
        if let Some(notice) = notice {
            drop(state);
            callbacks.start(&self.handle, notice);
            return Ok(PollStep::Callback);
        }

        let mut recheck_end_at = None;
        match limits.ends {
            Ends::Kept => {}
            Ends::Ignored => self.batch.ends.clear(),
            Ends::Errors => {
                state.table.report_ends();
                // An end that was found beside the last records is void after a seek or a revoke.
                self.batch.ends.retain(|(lease, _)| !lease.is_revoked());
                if let Some((lease, offset)) = self.batch.ends.pop() {
                    let partition = lease.partition().clone();
                    return Err(Failure::Retriable(Error::PartitionEnd { partition, offset }));
                }
            }
            Ends::Awaited => {
                state.table.report_ends();
                self.batch.ends.clear();
                let Err(recheck) = state.check_read_to_end(now) else {
                    state.table.forget_ends();
                    return Ok(PollStep::Taken);
                };
                recheck_end_at = recheck;
            }
        }

        state.delivery.begin(&mut self.batch, limits);
        let mut has_unlocked = false;
        loop {
            let State { delivery, table, faults, .. } = &mut *state;
            let Some(mut job) = delivery.fill(&mut self.batch, table, faults, now) else { break };
            drop(state);
            job.run(&mut self.decoder, 0);
            (state, has_unlocked) = (shared.lock(), true);
            state.table.check_in(job);
        }
        let has_ends = !self.batch.ends.is_empty();
        // While the lock was let go, something may have come up that the next call must see.
        if limits.records == 1 && !(records_first || has_ends || has_unlocked) {
            let State { delivery, table, faults, .. } = &mut *state;
            self.loan =
                (!faults.has_report()).then(|| delivery.lend(&self.batch, table, now)).flatten();
        }
        if !self.batch.runs.is_empty() || (has_ends && limits.ends == Ends::Kept) {
            return Ok(PollStep::Taken);
        }
        if records_first || has_ends {
            return Ok(PollStep::Again);
        }
        if state.subscription.is_none() {
            let problem = "there is nothing to poll; call `subscribe` or `assign` first";
            return Err(Failure::Persistent(Error::usage(problem)));
        }
        let stamp_at = now + shared.settings.max_poll_interval / 4;
        let retries = [state.offer.retry_at(now), state.delivery.retry_at(), recheck_end_at];
        let deadline = retries.into_iter().flatten().fold(stamp_at, Instant::min);
        state.delivery.polled_until(deadline);
        Ok(PollStep::WaitUntil(deadline))
    }
}

/// The next report. One about the rebalance itself goes through the callback first.
#[inline]
fn next_error(faults: &mut Faults) -> Result<Option<Notice>, Failure> {
    match faults.next_report() {
        Some(report) if report.source == Some(Source::Rebalance) => {
            Ok(Some(Notice::Error(report.failure.into_error())))
        }
        Some(report) => Err(report.failure),
        None => faults.check_fatal().map(|()| None).map_err(Failure::Persistent),
    }
}
