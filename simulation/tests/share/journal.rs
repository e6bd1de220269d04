//! Where the tasks of a run write down what happens.

use std::{
    ops::Deref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ottla_simulation::share::Event;

use crate::clock::Clock;

/// It derefs to the run's clock.
#[derive(Clone)]
pub(super) struct Journal {
    events: Arc<Mutex<Vec<(Duration, Event)>>>,
    numbers: Arc<AtomicU64>,
    clock: Clock,
}

impl Deref for Journal {
    type Target = Clock;

    fn deref(&self) -> &Clock {
        &self.clock
    }
}

impl Journal {
    pub(super) fn new(clock: Clock) -> Self {
        Self { events: Arc::default(), numbers: Arc::default(), clock }
    }

    /// A number that no other record or job of the run has.
    pub(super) fn number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed)
    }

    pub(super) fn write(&self, event: Event) {
        self.print(|| format!("{event:?}"));
        self.events.lock().unwrap().push((self.now(), event));
    }

    pub(super) fn take_events(&self) -> Vec<(Duration, Event)> {
        std::mem::take(&mut self.events.lock().unwrap())
    }
}
