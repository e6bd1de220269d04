//! Runs seeds on threads, and gives up on one that never ends.

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

pub(crate) struct Runner {
    pub(crate) threads: u64,
    /// No more seeds are started once this many have failed.
    pub(crate) max_failures: usize,
    /// A livelock stops the paused clock, so only the real one can tell.
    pub(crate) patience: Duration,
}

struct Progress {
    waiting: Range<u64>,
    running: BTreeMap<u64, Instant>,
    failures: BTreeMap<u64, String>,
}

impl Progress {
    fn start(&mut self, max_failures: usize) -> Option<u64> {
        let seed = self.waiting.next().filter(|_| self.failures.len() < max_failures)?;
        self.running.insert(seed, Instant::now());
        Some(seed)
    }

    fn finish(&mut self, seed: u64, outcome: Result<(), String>) {
        self.running.remove(&seed);
        self.failures.extend(outcome.err().map(|why| (seed, why)));
    }
}

impl Runner {
    /// Gives the seeds that failed, and why. The thread of one that hangs is left behind.
    pub(crate) fn run(
        &self,
        seeds: Range<u64>,
        test: impl Fn(u64) -> Result<(), String> + Clone + Send + 'static,
    ) -> BTreeMap<u64, String> {
        let (running, failures) = Default::default();
        let progress = Arc::new(Mutex::new(Progress { waiting: seeds, running, failures }));
        let (working, all_ended) = mpsc::channel::<()>();
        let max_failures = self.max_failures;
        for _ in 0..self.threads {
            let (progress, test, working) = (Arc::clone(&progress), test.clone(), working.clone());
            thread::spawn(move || {
                let _working = working;
                let next = || progress.lock().unwrap().start(max_failures);
                while let Some(seed) = next() {
                    let outcome = catch_unwind(AssertUnwindSafe(|| test(seed)));
                    let outcome = outcome.unwrap_or_else(|panic| {
                        let text = panic.downcast_ref::<String>();
                        Err(format!("Panic: {}", text.map_or("see above", String::as_str)))
                    });
                    progress.lock().unwrap().finish(seed, outcome);
                }
            });
        }
        drop(working);
        while all_ended.recv_timeout(self.patience / 10) == Err(mpsc::RecvTimeoutError::Timeout) {
            let mut progress = progress.lock().unwrap();
            let stuck = progress.running.iter().find(|(_, since)| since.elapsed() > self.patience);
            if let Some((&seed, _)) = stuck {
                progress.finish(seed, Err(format!("Livelock: no end in {:?}", self.patience)));
                progress.waiting = 0..0;
                break;
            }
        }
        std::mem::take(&mut progress.lock().unwrap().failures)
    }
}

#[test]
fn a_livelock_fails_with_its_seed() {
    let released = Arc::new(AtomicBool::new(false));
    let stop = Arc::clone(&released);
    let failures = Runner { threads: 1, max_failures: 1, patience: Duration::from_millis(50) }.run(
        7..8,
        move |_| {
            crate::clock::paused(async {
                while !stop.load(Relaxed) {
                    tokio::task::yield_now().await;
                }
                Ok(())
            })
        },
    );
    released.store(true, Relaxed);
    assert!(failures[&7].starts_with("Livelock"), "{failures:?}");
}
