//! The lock around the [`State`], and the means to wait for it to change.

use std::{
    sync::{Arc, Mutex, PoisonError, atomic::Ordering::Relaxed},
    task::Waker,
};

use ottla_client::{
    Failure,
    metadata::{Metadata, MetadataStore, RefreshId, Refreshed, Wanted},
    net::Dialer,
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{
    Error, Health, Stats,
    config::Settings,
    state::{Source, State, Wake},
};

pub(crate) struct Shared {
    pub(crate) settings: Arc<Settings>,
    pub(crate) dialer: Dialer,
    /// One for each flag of [`Wake`].
    pub(crate) room: Notify,
    pub(crate) control: Notify,
    /// Never held across an await, compression or application code.
    state: Mutex<State>,
}

impl Shared {
    pub(crate) fn new(settings: Settings) -> Result<Arc<Self>, Error> {
        let dialer = Dialer::new(Arc::new((*settings).clone()))?;
        let settings = Arc::new(settings);
        let state = Mutex::new(State::new(Arc::clone(&settings), &dialer));
        Ok(Arc::new(Self { settings, dialer, room: Notify::new(), control: Notify::new(), state }))
    }

    /// Runs `change` under the lock, and then wakes whomever it concerns.
    #[inline]
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        // A task that panics stops the producer, and it takes the lock to do so.
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = change(&mut state);
        if let Some(wake) = state.take_wake() {
            drop(state);
            self.wake(wake);
        }
        outcome
    }

    fn wake(&self, wake: Wake) {
        wake.senders.iter().for_each(|sender| sender.notify_one());
        wake.deliveries.into_iter().for_each(Waker::wake);
        if wake.room {
            self.room.notify_waiters();
        }
        if wake.control {
            self.control.notify_waiters();
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let counters = self.dialer.counters();
        let (sent, received) =
            (counters.bytes_sent.load(Relaxed), counters.bytes_received.load(Relaxed));
        self.with(|state| state.stats(sent, received, Instant::now()))
    }

    pub(crate) fn health(&self) -> Health {
        self.with(|state| state.health(Instant::now()))
    }

    /// Waits until `check` gives a value. Its error says when to check again without a signal.
    pub(crate) async fn wait<T>(
        &self,
        signal: &Notify,
        mut check: impl FnMut(&mut State, Instant) -> Result<T, Option<Instant>>,
    ) -> T {
        loop {
            // Made before the check, so that it sees every signal after it.
            let signalled = signal.notified();
            match self.with(|state| check(state, Instant::now())) {
                Ok(value) => return value,
                Err(Some(deadline)) => drop(timeout_at(deadline, signalled).await),
                Err(None) => signalled.await,
            }
        }
    }

    /// Waits for a condition on metadata, transactions or the producer's life.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        self.wait(&self.control, |state, _| check(state).ok_or(None)).await
    }
}

impl MetadataStore for Shared {
    type Error = Error;

    fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    fn with_metadata<T>(&self, visit: impl FnOnce(&mut Metadata) -> T) -> T {
        self.with(|state| visit(&mut state.metadata))
    }

    fn until_metadata<T: Send>(
        &self,
        mut check: impl FnMut(&Metadata) -> Option<T> + Send,
    ) -> impl Future<Output = T> + Send {
        self.until(move |state| check(&state.metadata))
    }

    fn begin_refresh(&self) -> (RefreshId, Wanted) {
        self.with(|state| state.begin_refresh(Instant::now()))
    }

    fn finish_refresh(&self, refreshed: Refreshed) {
        self.with(|state| state.finish_refresh(refreshed));
    }

    fn refresh_failed(&self, failure: Failure) {
        self.with(|state| state.raise(Source::Metadata, failure.convert()));
    }
}
