//! The paused time of one run, and its trace.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{runtime, time::Instant};

/// Runs `work` on one thread, on a clock that jumps to the next timer whenever all tasks wait.
pub(crate) fn paused<T>(work: impl Future<Output = T>) -> T {
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(work)
}

#[derive(Clone)]
pub(crate) struct Clock {
    began: Instant,
    /// Prints as it goes, so that a run which hangs has a trace too.
    pub(crate) trace: bool,
    calm: Arc<AtomicBool>,
}

impl Clock {
    pub(crate) fn new(trace: bool) -> Self {
        Self { began: Instant::now(), trace, calm: Arc::default() }
    }

    pub(crate) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn print(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:>6} {}", self.now().as_millis(), line());
        }
    }

    /// Whether faults have stopped for good, and applications behave.
    pub(crate) fn is_calm(&self) -> bool {
        self.calm.load(Relaxed)
    }

    pub(crate) fn calm_down(&self) {
        self.calm.store(true, Relaxed);
    }
}
