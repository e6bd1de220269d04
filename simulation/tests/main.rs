//! Whole groups of consumers under faults, on a paused clock, each from one seed.
//!
//! ```text
//! OTTLA_SEEDS=100000 OTTLA_FIRST_SEED=0 cargo test --release -p ottla-simulation every_seed
//! ```
//!
//! That uses every core, or `OTTLA_THREADS` of them. It stops at 20 failures, or
//! `OTTLA_FAILURES`. A failure names its seed, and
//! `OTTLA_TRACE=1 OTTLA_SEEDS=1 OTTLA_FIRST_SEED=<seed>` replays it with every event, request and
//! reply printed.
//!
//! With `-- --nocapture`, a run prints one digest of all its histories, which a change that only
//! moves code leaves as it was. `OTTLA_DIGEST=1` adds each seed's own, to find the one that differs.

mod dice;
mod faults;
mod group;
mod journal;
mod logs;
mod member;
mod plan;
mod planted;
mod regressions;
mod run;
mod runner;
mod wiretap;

use std::{
    collections::HashSet,
    env,
    hash::{DefaultHasher, Hash, Hasher},
    mem::discriminant,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use ottla_simulation::check;

use self::{run::simulate, runner::Runner};

fn variable(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

#[test]
fn every_seed_keeps_the_promise() {
    let first = variable("OTTLA_FIRST_SEED").unwrap_or(0);
    let seeds = first..first + variable("OTTLA_SEEDS").unwrap_or(300);
    let trace = variable("OTTLA_TRACE").is_some_and(|level| level > 0);
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let threads = variable("OTTLA_THREADS").unwrap_or(cores).max(1);
    let digest_each = variable("OTTLA_DIGEST").is_some_and(|level| level > 0);
    let digest = Arc::new(AtomicU64::new(0));
    let sum = Arc::clone(&digest);
    let max_failures = variable("OTTLA_FAILURES").unwrap_or(20) as usize;
    let runner = Runner { threads, max_failures, patience: Duration::from_secs(60) };
    let failures = runner.run(seeds.clone(), move |seed| {
        let (history, mut hasher) = (simulate(seed, trace), DefaultHasher::new());
        (seed, &history).hash(&mut hasher);
        if digest_each {
            println!("seed {seed}: digest {:016x}", hasher.finish());
        }
        // A sum does not depend on the order in which the threads finish.
        sum.fetch_add(hasher.finish(), Relaxed);
        check(&history).map_err(|found| found.to_string())
    });
    println!("seeds {seeds:?}: digest {:016x}", digest.load(Relaxed));
    let lines: Vec<_> = failures.iter().map(|(seed, why)| format!("seed {seed}: {why}")).collect();
    assert!(
        lines.is_empty(),
        "\n{}\nreplay one with OTTLA_TRACE=1 OTTLA_SEEDS=1 OTTLA_FIRST_SEED=<seed>",
        lines.join("\n")
    );
}

/// A history ends with a digest of every request's time, sender and kind.
#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let elsewhere = thread::spawn(move || simulate(seed, false));
        assert!(simulate(seed, false) == elsewhere.join().unwrap(), "seed {seed} differs");
    }
}

#[test]
fn the_first_seeds_meet_every_kind_of_event_that_a_good_run_has() {
    let mut kinds = HashSet::new();
    let mut events = (0..2000).flat_map(|seed| simulate(seed, false).events);
    assert!(events.any(|(_, event)| kinds.insert(discriminant(&event)) && kinds.len() == 26));
}

#[test]
fn a_livelock_fails_with_its_seed() {
    let released = Arc::new(AtomicBool::new(false));
    let stop = Arc::clone(&released);
    let failures = Runner { threads: 1, max_failures: 1, patience: Duration::from_millis(50) }.run(
        7..8,
        move |_| {
            run::paused(async {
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
