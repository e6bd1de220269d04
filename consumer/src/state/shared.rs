//! The lock around the [`State`], and the means to wait for it to change.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
    time::Duration,
};

use ottla_client::{
    coordinator::{self, CoordinatorKey},
    metadata::{self, Metadata, MetadataStore, RefreshId, Refreshed, Wanted},
    net::Dialer,
};
use ottla_protocol::records::Decoder;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{State, Wake, deferred_log};
use crate::{
    Health, Stats,
    config::Settings,
    error::{Cause, Error, Source},
};

/// One for each kind of [`Wake`].
#[derive(Default)]
pub(crate) struct Signals {
    /// Has one waiter at most, and remembers a wake-up that finds none.
    pub(crate) poll: Notify,
    pub(crate) control: Notify,
    pub(crate) fetchers: Notify,
    pub(crate) decoders: Notify,
    /// Most consumers have no decoding task, and need not pay for waking one at every block.
    has_decoders: bool,
}

pub(crate) struct Shared {
    pub(crate) settings: Arc<Settings>,
    pub(crate) dialer: Dialer,
    pub(crate) signals: Signals,
    /// Never held across an await, decoding or application code.
    state: Mutex<State>,
}

impl Shared {
    pub(crate) fn new(settings: Settings) -> Result<Arc<Self>, Error> {
        let settings = Arc::new(settings);
        Ok(Arc::new(Self {
            dialer: Dialer::new(Arc::new((**settings).clone()))?,
            signals: Signals { has_decoders: settings.decode_tasks > 0, ..Signals::default() },
            state: Mutex::new(State::new(Arc::clone(&settings), Instant::now())),
            settings,
        }))
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_> {
        // A task that panics fails the consumer, and it takes the lock to do so.
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let State { delivery, table, .. } = &mut *state;
        delivery.call_in_loan(table);
        Locked { state, waker: WakeOnDrop { signals: &self.signals, wake: Wake::default() } }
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
            let outcome = check(&mut self.lock(), Instant::now());
            match outcome {
                Ok(value) => return value,
                Err(Some(deadline)) => drop(timeout_at(deadline, signalled).await),
                Err(None) => signalled.await,
            }
        }
    }

    /// Waits for a condition on groups, commits, positions or metadata.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        self.wait(&self.signals.control, |state, _| check(state).ok_or(None)).await
    }

    /// Waits for the answer to a metadata request that is sent after this call.
    pub(crate) async fn refresh_metadata(&self) {
        let id = self.lock().metadata.request_refresh_now();
        self.until(|state| state.metadata.has_refreshed(id).then_some(())).await;
    }

    /// Keeps `topics` in the metadata for as long as the result lives.
    pub(crate) fn follow_topics(self: &Arc<Self>, topics: Vec<String>) -> Interest {
        Interest::new(self, topics)
    }

    /// A new connection that follows the group's coordinator.
    pub(crate) fn coordinator(self: &Arc<Self>, purpose: &'static str) -> Coordinator {
        Coordinator::new(self, CoordinatorKey::Group(self.settings.group()), purpose)
    }

    pub(crate) fn decoder(&self) -> Decoder {
        Decoder::new()
            .check_crcs(self.settings.check_crcs)
            .max_decompressed_bytes(self.settings.max_decompressed_bytes)
            .buffer_pool(self.dialer.buffers())
    }

    pub(crate) fn stats(&self) -> Stats {
        let counters = self.dialer.counters();
        let (received, sent) =
            (counters.bytes_received.load(Relaxed), counters.bytes_sent.load(Relaxed));
        self.lock().stats(received, sent, Instant::now())
    }

    pub(crate) fn health(&self) -> Health {
        self.lock().health(Instant::now())
    }

    /// Blames `last`, the call's own last fault, or else whatever ails the consumer.
    pub(crate) fn timed_out(
        &self,
        call: &'static str,
        limit: Duration,
        last: Option<Error>,
    ) -> Error {
        let cause = last.or_else(|| self.lock().faults.root_cause()).map(Cause::new);
        Error::Timeout { call, limit, cause }
    }
}

pub(crate) type Coordinator = coordinator::Coordinator<Shared>;
pub(crate) type Interest = metadata::Interest<Shared>;

impl MetadataStore for Shared {
    type Error = Error;

    fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    fn with_metadata<T>(&self, visit: impl FnOnce(&mut Metadata) -> T) -> T {
        visit(&mut self.lock().metadata)
    }

    async fn until_metadata<T: Send>(
        &self,
        mut check: impl FnMut(&Metadata) -> Option<T> + Send,
    ) -> T {
        self.until(|state| check(&state.metadata)).await
    }

    fn begin_refresh(&self) -> (RefreshId, Wanted) {
        self.lock().begin_refresh(Instant::now())
    }

    fn finish_refresh(&self, refreshed: Refreshed) {
        self.lock().finish_refresh(refreshed);
    }

    fn refresh_failed(&self, failure: ottla_client::Failure) {
        self.lock().faults.raise(Source::Metadata, failure.convert(), Instant::now());
    }
}

/// The locked state. Dropping it unlocks, wakes whomever the changes concern, and emits
/// the traces that were deferred.
pub(crate) struct Locked<'a> {
    state: MutexGuard<'a, State>,
    waker: WakeOnDrop<'a>,
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.waker.wake = self.state.finish_step();
    }
}

struct WakeOnDrop<'a> {
    signals: &'a Signals,
    wake: Wake,
}

impl Drop for WakeOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.wake.poll {
            self.signals.poll.notify_one();
        }
        if self.wake.control {
            self.signals.control.notify_waiters();
        }
        if self.wake.fetchers {
            self.signals.fetchers.notify_waiters();
        }
        if self.wake.decoders && self.signals.has_decoders {
            self.signals.decoders.notify_waiters();
        }
        deferred_log::flush();
    }
}
