//! Whole groups of consumers, whose logs are written and damaged by the run itself.

mod faults;
mod gauges;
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

use ottla_simulation::consumers::Event;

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

/// That leaves out `Overdue`, which no good run has, and `Expired`, which few have.
#[test]
fn the_first_seeds_meet_every_common_kind_of_event() {
    let mut kinds = HashSet::new();
    let events = (0..1000).flat_map(|seed| simulate(seed, false).events).map(|(_, event)| event);
    let mut common = events.filter(|event| !matches!(event, Event::Expired { .. }));
    assert!(common.any(|event| kinds.insert(discriminant(&event)) && kinds.len() == 31));
}
