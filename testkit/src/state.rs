//! Everything that the brokers know, behind one lock that is never held across an await or a
//! call of the test's own code.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::{
    runtime::Handle,
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{
    builder::Settings, coordinator::Groups, fetch_session::Sessions, hooks::Hooks,
    network::Network, topics::Topics, traffic::Traffic,
};

pub(crate) struct Node {
    pub(crate) id: i32,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
    pub(crate) running: bool,
    pub(crate) sessions: Sessions,
}

/// The brokers, indexed by id.
#[derive(Default)]
pub(crate) struct Nodes(pub(crate) Vec<Node>);

impl Nodes {
    pub(crate) fn get(&self, id: i32) -> Option<&Node> {
        self.0.get(usize::try_from(id).ok()?)
    }

    /// For ids that the cluster itself handed out.
    pub(crate) fn known(&mut self, id: i32) -> &mut Node {
        &mut self.0[id as usize]
    }

    pub(crate) fn is_running(&self, id: i32) -> bool {
        self.get(id).is_some_and(|node| node.running)
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Node> {
        self.0.iter().filter(|node| node.running)
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) nodes: Nodes,
    pub(crate) topics: Topics,
    pub(crate) groups: Groups,
    pub(crate) network: Network,
    pub(crate) traffic: Traffic,
    pub(crate) denied_topics: BTreeSet<String>,
    /// Rises when a regular expression or a subscription may have come to mean other partitions.
    pub(crate) metadata_version: u64,
    pub(crate) producers: i64,
    /// When the timer task wakes next.
    alarm: Option<Instant>,
}

// `Notify` wakes in a fixed order. `watch` picks at random, which would make runs differ.
pub(crate) struct Shared {
    pub(crate) settings: Settings,
    pub(crate) runtime: Handle,
    pub(crate) hooks: Hooks,
    started: Instant,
    state: Mutex<State>,
    /// Anything changed.
    pub(crate) changed: Notify,
    /// The test changed something. Requests cannot add records or mend links, so parked fetches and
    /// silenced connections wait for this alone.
    pub(crate) controlled: Notify,
    alarm_moved: Notify,
}

/// A test that panics under a lock has failed already; its clean-up should not panic again.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tries `check` now and after each notification, until it gives a value.
pub(crate) async fn wait_for<T>(signal: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        let notified = pin!(signal.notified());
        if let Some(value) = check() {
            return value;
        }
        notified.await;
    }
}

impl Shared {
    #[track_caller]
    pub(crate) fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            runtime: Handle::current(),
            hooks: Hooks::default(),
            started: Instant::now(),
            state: Mutex::default(),
            changed: Notify::new(),
            controlled: Notify::new(),
            alarm_moved: Notify::new(),
        })
    }

    /// For looking only: nobody is woken.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// A change made by a request or a timer.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let result = change(&mut state);
        let deadline = state.groups.next_deadline();
        if deadline.is_some_and(|deadline| state.alarm.is_none_or(|alarm| deadline < alarm)) {
            state.alarm = deadline;
            self.alarm_moved.notify_one();
        }
        drop(state);
        self.changed.notify_waiters();
        result
    }

    /// A change made by the test.
    pub(crate) fn control<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = self.update(change);
        self.controlled.notify_waiters();
        result
    }

    /// The cluster's clock starts at a fixed date, so that equal runs write equal bytes.
    pub(crate) fn timestamp(&self) -> i64 {
        crate::START_TIMESTAMP + self.started.elapsed().as_millis() as i64
    }

    /// The one timer of all groups.
    pub(crate) async fn expire_members(self: Arc<Self>) {
        loop {
            let Some(alarm) = self.state().alarm else {
                self.alarm_moved.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                () = self.alarm_moved.notified() => {}
                () = sleep_until(alarm) => self.update(|state| {
                    state.groups.expire(Instant::now());
                    state.alarm = state.groups.next_deadline();
                }),
            }
        }
    }
}
