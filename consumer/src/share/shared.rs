//! The lock around the [`State`], and the means to wait for it to change.

use std::sync::{Arc, Mutex, PoisonError};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ottla_client::{
    metadata::{Metadata, MetadataStore, RefreshId, Refreshed, Wanted},
    net::Dialer,
    unwind,
};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, timeout_at},
};
use tracing::Instrument;

use super::{config::Settings, state::State};
use crate::{
    error::{Cause, Error, Source},
    state::flush_log,
};

pub(super) struct Shared {
    pub(super) settings: Arc<Settings>,
    pub(super) dialer: Dialer,
    pub(super) member_id: String,
    /// Wakes the application.
    pub(super) poll: Notify,
    /// Wakes whatever waits on the group, the metadata or closing.
    pub(super) control: Notify,
    /// Wakes the brokers' tasks. Acks do so too, without the lock.
    pub(super) sessions: Arc<Notify>,
    /// Never held across an await, decoding or application code.
    state: Mutex<State>,
}

impl Shared {
    pub(super) fn new(settings: Settings) -> Result<Arc<Self>, Error> {
        let settings = Arc::new(settings);
        let dialer = Dialer::new(Arc::new((**settings).clone()))?;
        let mut id = [0; 16];
        dialer.rng().fill(&mut id);
        Ok(Arc::new(Self {
            member_id: URL_SAFE_NO_PAD.encode(id),
            poll: Notify::new(),
            control: Notify::new(),
            sessions: Arc::default(),
            state: Mutex::new(State::new(Arc::clone(&settings))),
            settings,
            dialer,
        }))
    }

    /// Runs `visit` under the lock. Then it wakes whomever the changes concern, and emits the traces
    /// that were deferred.
    pub(super) fn with<T>(&self, visit: impl FnOnce(&mut State, Instant) -> T) -> T {
        // A task that panics fails the consumer, and it takes the lock to do so.
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let (value, wake) = (visit(&mut state, Instant::now()), state.take_wake());
        drop(state);
        for (is_due, signal) in [
            (wake.poll, &self.poll),
            (wake.control, &self.control),
            (wake.fetchers, &self.sessions),
        ] {
            if is_due {
                signal.notify_waiters();
            }
        }
        flush_log();
        value
    }

    /// Waits until `check` gives a value. Its error says when to check again without a signal.
    pub(super) async fn wait<T>(
        &self,
        signal: &Notify,
        mut check: impl FnMut(&mut State, Instant) -> Result<T, Option<Instant>>,
    ) -> T {
        loop {
            // Made before the check, so that it sees every signal after it.
            let signalled = signal.notified();
            match self.with(&mut check) {
                Ok(value) => return value,
                Err(Some(deadline)) => drop(timeout_at(deadline, signalled).await),
                Err(None) => signalled.await,
            }
        }
    }

    /// Waits for a condition on the group, the metadata or closing.
    pub(super) async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        self.wait(&self.control, |state, _| check(state).ok_or(None)).await
    }

    /// A panic fails the consumer, since a dead task would be a silent stall.
    pub(super) fn spawn<T>(
        self: &Arc<Self>,
        tasks: &mut JoinSet<()>,
        task: &'static str,
        work: impl Future<Output = T> + Send + 'static,
    ) {
        let shared = Arc::clone(self);
        let guarded = async move {
            if let Err(panic) = unwind::catch_async(work).await {
                let error = Error::Internal { task, cause: Cause::new(panic) };
                shared.with(|state, _| state.faults.fail(error));
            }
        };
        tasks.spawn(guarded.in_current_span());
    }
}

impl MetadataStore for Shared {
    type Error = Error;

    fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    fn with_metadata<T>(&self, visit: impl FnOnce(&mut Metadata) -> T) -> T {
        self.with(|state, _| visit(&mut state.metadata))
    }

    async fn until_metadata<T: Send>(
        &self,
        mut check: impl FnMut(&Metadata) -> Option<T> + Send,
    ) -> T {
        self.until(|state| check(&state.metadata)).await
    }

    fn begin_refresh(&self) -> (RefreshId, Wanted) {
        self.with(|state, _| {
            let names = state.membership.topics().clone();
            state.metadata.begin_refresh(Wanted { all: false, names })
        })
    }

    fn finish_refresh(&self, refreshed: Refreshed) {
        self.with(|state, now| {
            state.metadata.finish_refresh(refreshed);
            state.faults.clear(&Source::Metadata);
            state.route(now);
        });
    }

    fn refresh_failed(&self, failure: ottla_client::Failure) {
        self.with(|state, now| state.faults.raise(Source::Metadata, failure.convert(), now));
    }
}
