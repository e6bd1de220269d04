//! Where the tasks of a run write down what happens.

use std::{
    fmt::Debug,
    ops::Deref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::clock::Clock;

/// It derefs to the run's clock.
#[derive(Clone)]
pub(crate) struct Journal<Event> {
    events: Arc<Mutex<Vec<(Duration, Event)>>>,
    numbers: Arc<AtomicU64>,
    clock: Clock,
}

impl<Event> Deref for Journal<Event> {
    type Target = Clock;

    fn deref(&self) -> &Clock {
        &self.clock
    }
}

impl<Event: Debug> Journal<Event> {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { events: Arc::default(), numbers: Arc::default(), clock }
    }

    /// A number that no other record, transaction or job of the run has.
    pub(crate) fn number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed)
    }

    pub(crate) fn write(&self, event: Event) {
        self.print(|| format!("{event:?}"));
        self.events.lock().unwrap().push((self.now(), event));
    }

    pub(crate) fn take_events(&self) -> Vec<(Duration, Event)> {
        std::mem::take(&mut self.events.lock().unwrap())
    }
}
