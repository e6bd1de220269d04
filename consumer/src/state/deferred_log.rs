//! Traces that are made under the lock, and emitted after it is released.
//!
//! A `tracing` subscriber is application code. It may be slow, or call the consumer and so deadlock.

use std::cell::{Cell, RefCell};

thread_local! {
    static EVENTS: RefCell<Vec<Box<dyn FnOnce()>>> = const { RefCell::new(Vec::new()) };
    /// Spares every unlock a look at `EVENTS`, which costs more since it has a destructor.
    static ANY: Cell<bool> = const { Cell::new(false) };
}

/// Runs `event` when this thread next releases the lock. Code under the lock traces only this way.
pub(crate) fn log(event: impl FnOnce() + 'static) {
    // A thread that is exiting has nowhere to keep the event.
    ANY.set(EVENTS.try_with(|events| events.borrow_mut().push(Box::new(event))).is_ok());
}

#[inline]
pub(crate) fn flush() {
    if ANY.replace(false) {
        EVENTS.try_with(RefCell::take).into_iter().flatten().for_each(|event| event());
    }
}
