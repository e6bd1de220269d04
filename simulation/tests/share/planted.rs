//! The checker is shown runs with a fault planted in them: in what brokers tell the real consumer, or
//! in the history of a good run.

use std::time::Duration;

use ottla_simulation::{
    Breach,
    share::{Ack, Acquisition, Event, History, Place, check},
};
use ottla_testkit::{
    Cluster,
    protocol::{ErrorCode, messages::*},
};

use super::{
    plan::GROUP,
    run::{simulate, simulate_with},
};

/// Plays seeds on a cluster that `sabotage` has rigged, until the checker finds `breach` in one.
fn is_found_with(breach: Breach, sabotage: fn(&Cluster)) {
    let verdict = |seed| {
        let mut history = simulate_with(seed, false, sabotage);
        // The breach must show in the records, even if the consumer had said nothing.
        history.events.retain(|(_, it)| !matches!(it, Event::Failed { .. } | Event::Overdue(_)));
        check(&history)
    };
    assert!((0..100).any(|seed| verdict(seed).is_err_and(|found| found.breach == breach)));
}

/// Plants a fault in each of a few histories. The checker must find `breach` in all that `plant`
/// says it has changed, and there must be some.
fn is_found_after(breach: Breach, plant: impl Fn(&mut History) -> Option<()>) {
    let planted = (0..100).filter_map(|seed| {
        let mut history = simulate(seed, false);
        plant(&mut history).map(|()| (seed, check(&history).err().map(|found| found.breach)))
    });
    let verdicts: Vec<_> = planted.take(3).collect();
    assert!(verdicts.len() == 3 && verdicts.iter().all(|it| it.1 == Some(breach)), "{verdicts:?}");
}

/// A record that was acquired once, and whose accept was confirmed. It comes with the index of the
/// event in which it was accepted.
fn confirmed_accept(history: &History) -> Option<(Place, usize)> {
    let find = |wanted: Event| history.events.iter().position(|(_, event)| *event == wanted);
    history.events.iter().find_map(|(_, event)| {
        let Event::Delivered { job, place, .. } = *event else { return None };
        find(Event::Confirmed { job }).filter(|_| history.acquisitions(place).len() == 1)?;
        Some((place, find(Event::Acked { job, ack: Ack::Accept })?))
    })
}

#[test]
fn the_checker_sees_a_renewal_that_comes_too_late() {
    is_found_with(Breach::LockLost, |cluster| {
        let rule = cluster.on::<ShareFetchRequest>().times(100);
        rule.rewrite(|_, reply| reply.acquisition_lock_timeout_ms *= 4);
    });
}

#[test]
fn the_checker_sees_a_refused_ack_that_is_taken_for_a_success() {
    is_found_with(Breach::Replayed, |cluster| {
        let group = cluster.share_group(GROUP);
        cluster.on::<ShareFetchRequest>().times(20).rewrite(move |_, _| group.expire_locks());
        cluster.on::<ShareAcknowledgeRequest>().always().rewrite(|_, reply| {
            let outcomes = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
            outcomes.for_each(|outcome| outcome.error_code = ErrorCode::NONE);
        });
    });
}

#[test]
fn the_checker_sees_records_that_are_taken_for_gaps() {
    is_found_with(Breach::Skipped, |cluster| {
        // Of an acquired range, the first batch is missing.
        cluster.on::<ShareFetchRequest>().always().rewrite(|_, reply| {
            for part in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
                let Some(batches) = part.records.as_mut().filter(|it| !it.is_empty()) else {
                    continue;
                };
                let first = 12 + u32::from_be_bytes(batches[8..12].try_into().unwrap()) as usize;
                if first < batches.len() {
                    *batches = batches.slice(first..);
                }
            }
        });
    });
}

#[test]
fn the_checker_sees_an_accept_that_no_application_gave() {
    is_found_after(Breach::Skipped, |history| {
        let (_, accepted) = confirmed_accept(history)?;
        history.events.remove(accepted);
        Some(())
    });
}

#[test]
fn the_checker_sees_a_delivery_after_a_confirmed_accept() {
    is_found_after(Breach::Replayed, |history| {
        let (place, _) = confirmed_accept(history)?;
        let all = history.logs[place.partition].acquisitions.get_mut(&place.offset)?;
        all.push(Acquisition { delivery_count: 2, at: Duration::MAX, ..all[0] });
        Some(())
    });
}

#[test]
fn the_checker_sees_a_confirmed_accept_that_the_broker_never_took() {
    is_found_after(Breach::UnreportedAck, |history| {
        let (place, _) = confirmed_accept(history)?;
        history.logs[place.partition].acquisitions.get_mut(&place.offset)?[0].ending = None;
        Some(())
    });
}

#[test]
fn the_checker_sees_a_record_that_was_never_delivered() {
    is_found_after(Breach::Lost, |history| {
        history.logs[0].records.insert(i64::MAX, u64::MAX);
        Some(())
    });
}
