//! Locking and waiting.

use std::{
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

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
