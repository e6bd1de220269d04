//! Whole groups of consumers, whose logs are written and damaged by the run itself.

mod faults;
mod group;
mod journal;
mod logs;
mod member;
mod plan;
mod planted;
mod regressions;
mod run;
mod wiretap;

use std::{collections::HashSet, mem::discriminant};

use self::run::simulate;
use crate::seeds;

#[test]
fn every_seed_keeps_the_promise() {
    seeds::check_all(simulate, ottla_simulation::consumers::check);
}

#[test]
fn a_seed_replays_exactly() {
    seeds::check_replay(simulate);
}

#[test]
fn the_first_seeds_meet_every_kind_of_event_that_a_good_run_has() {
    let mut kinds = HashSet::new();
    let mut events = (0..2000).flat_map(|seed| simulate(seed, false).events);
    assert!(events.any(|(_, event)| kinds.insert(discriminant(&event)) && kinds.len() == 26));
}
