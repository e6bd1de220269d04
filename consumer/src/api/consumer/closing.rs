//! Giving everything up and leaving the group.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::Consumer;
use crate::{
    ConsumerHandle,
    commit::Uncommitted,
    error::{Cause, Error},
    rebalance::{Callbacks, next_revocation},
    state::Shared,
};

/// The most that is kept of `close.timeout.ms` for leaving the group.
const LEAVING: Duration = Duration::from_secs(5);

impl Consumer {
    /// Gives up every partition, as a revoke does, and leaves the group. It also undoes
    /// [`assign`](Self::assign). **It marks no record done.**
    ///
    /// Cancel-safe: if it is cancelled or passes `default.api.timeout.ms`, the next call goes on with it.
    pub async fn unsubscribe(&self) -> Result<(), Error> {
        let shared = self.shared();
        let mut callbacks = self.callbacks.lock().await;
        callbacks.finish(shared).await?;
        {
            let (mut state, now) = (shared.lock(), Instant::now());
            state.extend_poll_interval(now);
            state.unsubscribe(now);
        }
        let limit = shared.settings.api_timeout;
        let Ok(outcome) = timeout(limit, wind_down(&mut callbacks, &self.handle)).await else {
            {
                let mut state = shared.lock();
                let left = state.table.names();
                state.note_uncommitted(&left, Uncommitted::OutOfTime, Instant::now());
            }
            return Err(shared.timed_out("unsubscribe", limit, uncommitted(shared)));
        };
        outcome?;
        uncommitted(shared).map_or(Ok(()), Err)
    }

    /// Runs the revoke callback, drains acks, commits what is done if auto-commit is on, and leaves
    /// the group, all within `close.timeout.ms`. It leaves even if a step fails, and returns the
    /// first failure.
    ///
    /// With auto-commit on, finished work that it cannot commit is an [`Error::Commit`] that names the
    /// partitions, or an [`Error::Timeout`] with that as its cause. This includes partitions that were
    /// lost to an outage and have not been assigned since. If the group itself dropped the member
    /// before this call, the lost notice is all that is said.
    ///
    /// **It marks no record done**, so the records of the last `poll` are delivered again unless
    /// [`commit`](Self::commit) came first. That is what makes it safe after a handler has failed.
    ///
    /// Not cancel-safe: cancelling it drops the consumer, and nothing more is committed.
    pub async fn close(mut self) -> Result<(), Error> {
        self.shared().lock().begin_close(Instant::now());
        let outcome = self.finish_closing("close").await;
        match (outcome, uncommitted(self.shared())) {
            (Ok(()), Some(error)) => Err(error),
            (Err(Error::Timeout { call, limit, .. }), Some(error)) => {
                Err(Error::Timeout { call, limit, cause: Some(Cause::new(error)) })
            }
            (outcome, _) => outcome,
        }
    }

    /// Leaves the group and commits nothing. The listener is told that its partitions are lost.
    ///
    /// Not cancel-safe: cancelling it drops the consumer.
    pub async fn close_without_commit(mut self) -> Result<(), Error> {
        self.shared().lock().abandon(Instant::now());
        self.finish_closing("close_without_commit").await
    }

    async fn finish_closing(&mut self, call: &'static str) -> Result<(), Error> {
        let shared = self.handle.shared();
        let (start, limit) = (Instant::now(), shared.settings.close_timeout);
        // The end is kept for leaving, so that the group need not wait out the session.
        let orderly = wind_down(self.callbacks.get_mut(), &self.handle);
        if let Ok(outcome) = timeout_at(start + limit - LEAVING.min(limit / 10), orderly).await {
            return outcome;
        }
        let error = shared.timed_out(call, limit, None);
        shared.lock().abandon(Instant::now());
        *self.callbacks.get_mut() = Callbacks::default();
        shared.lock().forget_partitions(Instant::now());
        let _ =
            timeout_at(start + limit, shared.until(|state| state.is_unsubscribed().then_some(())))
                .await;
        Err(error)
    }
}

/// Runs the callbacks that are owed until everything is given up and the group is left.
async fn wind_down(callbacks: &mut Callbacks, handle: &ConsumerHandle) -> Result<(), Error> {
    let shared = handle.shared();
    let mut outcome = Ok(());
    loop {
        outcome = outcome.and(callbacks.finish(shared).await);
        let next = shared.until(|state| match next_revocation(&state.table) {
            None => state.is_unsubscribed().then_some(None),
            revocation => Some(revocation),
        });
        match next.await {
            Some(notice) => callbacks.start(handle, notice),
            None => return outcome,
        }
    }
}

/// The error for work that was left uncommitted when the last partition went.
fn uncommitted(shared: &Shared) -> Option<Error> {
    let state = &mut *shared.lock();
    state.releases.take_failure(&mut state.faults)
}
