//! Producers, with and without transactions, and pipelines, whose replies are lost and whose leaders move.

mod copier;
mod faults;
mod fleet;
mod plan;
mod planted;
mod run;
mod writer;

use self::run::simulate;
use crate::seeds;

type Journal = crate::journal::Journal<ottla_simulation::producers::Event>;

#[test]
fn every_seed_keeps_the_promise() {
    seeds::check_all(simulate, ottla_simulation::producers::check);
}

#[test]
fn a_seed_replays_exactly() {
    seeds::check_replay(simulate);
}
