//! Share groups, whose members are slow, fail, restart and lose their locks.

mod faults;
mod fleet;
mod logs;
mod member;
mod plan;
mod planted;
mod run;

use self::run::simulate;
use crate::seeds;

type Journal = crate::journal::Journal<ottla_simulation::share::Event>;

#[test]
fn every_seed_keeps_the_promise() {
    seeds::check_all(simulate, ottla_simulation::share::check);
}

#[test]
fn a_seed_replays_exactly() {
    seeds::check_replay(simulate);
}
