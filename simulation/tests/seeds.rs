//! Which seeds are run, and how their results are told.

use std::{
    env,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use ottla_simulation::Violation;

use crate::runner::Runner;

fn variable(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// Simulates the seeds that the environment names, and fails if `check` finds fault with any.
pub(crate) fn check_all<H: Hash + 'static>(
    simulate: fn(u64, bool) -> H,
    check: fn(&H) -> Result<(), Violation>,
) {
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

pub(crate) fn check_replay<H: PartialEq + Send + 'static>(simulate: fn(u64, bool) -> H) {
    for seed in 0..20 {
        let elsewhere = thread::spawn(move || simulate(seed, false));
        assert!(simulate(seed, false) == elsewhere.join().unwrap(), "seed {seed} differs");
    }
}
