//! Everything that the brokers know, behind one lock that is never held across an await or a
//! call of the test's own code.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::{
    runtime::Handle,
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{
    coordinator::Groups,
    hooks::Hooks,
    network::Network,
    nodes::Nodes,
    settings::Settings,
    share::Shares,
    sync::lock,
    topics::Topics,
    traffic::Traffic,
    transaction_coordinator::{Markers, Transactions},
};

#[derive(Default)]
pub(crate) struct State {
    pub(crate) nodes: Nodes,
    pub(crate) topics: Topics,
    pub(crate) groups: Groups,
    pub(crate) shares: Shares,
    pub(crate) transactions: Transactions,
    pub(crate) network: Network,
    pub(crate) traffic: Traffic,
    pub(crate) denied_topics: BTreeSet<String>,
    /// Rises when a regular expression or a subscription may have come to mean other partitions.
    pub(crate) metadata_version: u64,
    /// When the timer task wakes next.
    alarm: Option<Instant>,
}

impl State {
    fn next_deadline(&self, settings: &Settings) -> Option<Instant> {
        let groups = self.groups.next_deadline(settings.offsets_retention);
        [groups, self.shares.next_deadline(), self.transactions.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Writes the markers of transactions that have ended, and applies them to their offsets.
    /// Returns whether there were any.
    fn write_markers(&mut self) -> bool {
        let due = self.transactions.take_due_markers();
        for Markers { producer, marker, scope } in &due {
            for &(topic, index) in &scope.partitions {
                if let Some(partition) = self.topics.partition_by_id(topic, index) {
                    partition.log.write_marker(*producer, *marker, partition.epoch);
                }
            }
            for group in &scope.groups {
                self.groups.entry(group, &self.nodes).end_transaction(producer.id, *marker);
            }
        }
        !due.is_empty()
    }
}

// The signals are `Notify`s because those wake their waiters in a fixed order. A `watch` channel
// wakes them in a random one, so two runs of a test would differ.
pub(crate) struct Shared {
    pub(crate) settings: Settings,
    pub(crate) runtime: Handle,
    pub(crate) hooks: Hooks,
    started: Instant,
    state: Mutex<State>,
    /// Anything changed.
    pub(crate) changed: Notify,
    /// A log has grown, a share group has more to acquire, or the test changed something. Parked
    /// fetches and silenced connections wait for this, so that other requests do not wake them.
    pub(crate) controlled: Notify,
    /// A link was given a delay or a bandwidth.
    pub(crate) link_slowed: Notify,
    alarm_moved: Notify,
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
            link_slowed: Notify::new(),
            alarm_moved: Notify::new(),
        })
    }

    /// Locks the state without waking anyone. For a change that others wait for, use `update`.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// A change made by a request or a timer.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let result = change(&mut state);
        let wrote_markers = state.write_markers();
        let State { shares, topics, network, .. } = &mut *state;
        let wakes_share_fetches = shares.follow(topics, network);
        let deadline = state.next_deadline(&self.settings);
        if deadline.is_some_and(|deadline| state.alarm.is_none_or(|alarm| deadline < alarm)) {
            state.alarm = deadline;
            self.alarm_moved.notify_one();
        }
        drop(state);
        self.changed.notify_waiters();
        if wrote_markers || wakes_share_fetches {
            self.controlled.notify_waiters();
        }
        result
    }

    /// A change made by the test, or a write to a log.
    pub(crate) fn control<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = self.update(change);
        self.controlled.notify_waiters();
        result
    }

    /// The cluster's clock starts at a fixed date, so that equal runs write equal bytes.
    pub(crate) fn timestamp(&self) -> i64 {
        crate::START_TIMESTAMP + self.started.elapsed().as_millis() as i64
    }

    /// The cluster's one timer, which ends whatever has run out of time.
    pub(crate) async fn run_timer(self: Arc<Self>) {
        loop {
            let Some(alarm) = self.state().alarm else {
                self.alarm_moved.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                () = self.alarm_moved.notified() => {}
                () = sleep_until(alarm) => self.update(|state| {
                    state.groups.expire(Instant::now(), self.settings.offsets_retention);
                    state.shares.expire(Instant::now());
                    state.transactions.expire(Instant::now());
                    state.alarm = None;
                }),
            }
        }
    }
}
