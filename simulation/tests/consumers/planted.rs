//! The checker is shown good histories with a fault planted in them.

use std::{collections::BTreeSet, time::Duration};

use ottla_simulation::{
    Breach,
    consumers::{Event, History, Holding, Reset, check},
};

use super::run::simulate;

/// What the checker says of good runs in which `damage` has been done to the events.
fn verdicts(damage: impl Fn(&mut Vec<(Duration, Event)>)) -> BTreeSet<Breach> {
    let verdict = |mut history: History| {
        damage(&mut history.events);
        check(&history).err().map(|violation| violation.breach)
    };
    (0..8).filter_map(|seed| verdict(simulate(seed, false))).collect()
}

#[test]
fn the_checker_sees_a_commit_that_is_one_too_far() {
    let found = verdicts(|events| {
        for (_, event) in events {
            if let Event::Committed { offset, .. } = event {
                *offset += 1;
            }
        }
    });
    assert!(found.contains(&Breach::CommitPastUnfinished), "{found:?}");
}

#[test]
fn the_checker_sees_a_missing_notice() {
    let found = verdicts(|events| events.retain(|(_, e)| !matches!(e, Event::Unassigned { .. })));
    assert_eq!(found, [Breach::Notices].into());
}

#[test]
fn the_checker_sees_a_group_that_never_commits() {
    let found = verdicts(|events| events.retain(|(_, e)| !matches!(e, Event::Committed { .. })));
    assert!(found.contains(&Breach::Stalled), "{found:?}");
}

/// Fails unless, within a few hundred seeds, `damage` makes the checker find `breach`.
fn is_found(breach: Breach, damage: impl Fn(&mut History)) {
    let found = |seed| {
        let mut history = simulate(seed, false);
        damage(&mut history);
        check(&history).is_err_and(|violation| violation.breach == breach)
    };
    assert!((0..500).any(found), "no seed shows {breach:?}");
}

#[test]
fn the_checker_sees_a_handler_that_overtakes_its_key() {
    is_found(Breach::Skipped, |history| {
        history
            .logs
            .values_mut()
            .flatten()
            .flat_map(|log| &mut log.records)
            .for_each(|r| r.key = 0);
    });
}

#[test]
fn the_checker_sees_a_start_at_the_end_of_a_log_that_is_new() {
    is_found(Breach::CommitPastUnfinished, |history| {
        if history.limits.reset == Reset::Latest {
            history.limits.reset = Reset::Unset;
        }
    });
}

#[test]
fn the_checker_sees_a_new_group_that_does_not_start_at_the_end() {
    is_found(Breach::Replayed, |history| history.limits.reset = Reset::Unset);
}

#[test]
fn the_checker_sees_a_start_that_is_not_stored() {
    is_found(Breach::PlaceNotKept, |history| history.auto_committers.extend(0..100));
}

#[test]
fn the_checker_sees_a_close_that_hides_its_failed_commit() {
    is_found(Breach::FalseOk, |history| {
        for (_, event) in &mut history.events {
            if let Event::Closed { member } = *event {
                *event = Event::ClosedOk { member };
            }
        }
    });
}

#[test]
fn the_checker_sees_batches_that_are_fetched_twice() {
    is_found(Breach::Refetched, |history| {
        let events = std::mem::take(&mut history.events).into_iter();
        let copies = |event: &Event| 1 + usize::from(matches!(event, Event::Fetched { .. }));
        history.events = events.flat_map(|it| vec![it.clone(); copies(&it.1)]).collect();
    });
}

#[test]
fn the_checker_sees_prefetch_that_ignores_its_bound() {
    is_found(Breach::Memory, |history| {
        for (_, event) in &mut history.events {
            if let Event::Held { what: Holding::PrefetchedBytes, bound, .. } = event {
                *bound = 0;
            }
        }
    });
}

#[test]
fn the_checker_sees_a_partition_that_waits() {
    is_found(Breach::Stalled, |history| history.limits.starvation = Duration::ZERO);
}
