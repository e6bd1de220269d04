//! Steering a processor from another task.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::Notify;

/// Pauses and resumes a whole [`Processor`](crate::Processor) or
/// [`BatchProcessor`](crate::BatchProcessor), before or while it runs. It is cheap to clone.
#[derive(Clone)]
pub struct ProcessorHandle(Arc<Flags>);

#[derive(Default)]
struct Flags {
    paused: AtomicBool,
    pause_changed: Notify,
    braking: AtomicBool,
}

impl ProcessorHandle {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// Starts no handler, and no retry, until [`resume`](Self::resume). Those that run go on.
    ///
    /// Unlike [`ConsumerHandle::pause`](crate::ConsumerHandle::pause), it covers partitions that are
    /// assigned later, and no rebalance undoes it. The member stays in its group.
    pub fn pause(&self) {
        self.set_paused(true);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.set_paused(false);
    }

    /// Whether [`pause`](Self::pause) is in force.
    pub fn is_paused(&self) -> bool {
        self.0.paused.load(Ordering::Acquire)
    }

    /// Whether so many handlers fail that the processor's [brake](crate::Processor::brake) holds new
    /// records back.
    pub fn is_braking(&self) -> bool {
        self.0.braking.load(Ordering::Relaxed)
    }

    fn set_paused(&self, paused: bool) {
        self.0.paused.store(paused, Ordering::Release);
        self.0.pause_changed.notify_one();
    }

    /// Has one waiter at most, and remembers a change that finds none.
    pub(super) async fn pause_changed(&self) {
        self.0.pause_changed.notified().await;
    }

    /// Returns whether that is news.
    pub(super) fn set_braking(&self, braking: bool) -> bool {
        self.is_braking() != braking && self.0.braking.swap(braking, Ordering::Relaxed) != braking
    }
}

impl fmt::Debug for ProcessorHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessorHandle")
            .field("paused", &self.is_paused())
            .field("braking", &self.is_braking())
            .finish()
    }
}
