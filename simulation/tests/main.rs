//! Clients under faults, on a paused clock, each from one seed.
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

mod clock;
mod consumers;
mod dice;
mod journal;
mod outages;
mod patience;
mod producers;
mod records;
mod runner;
mod seeds;
mod share;
mod traffic;
