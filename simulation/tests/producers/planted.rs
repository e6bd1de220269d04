//! The checker is shown good histories with a fault planted in them.

use ottla_simulation::{
    Breach,
    producers::{Event, History, Stored, check},
};

use super::simulate;

/// Plants a fault in each of a few histories. The checker must find `breach` in all that `plant`
/// says it has changed, and there must be some.
fn is_found(breach: Breach, plant: impl Fn(&mut History) -> Option<()>) {
    let planted = (0..200).filter_map(|seed| {
        let mut history = simulate(seed, false);
        plant(&mut history).map(|()| (seed, check(&history).err().map(|found| found.breach)))
    });
    let verdicts: Vec<_> = planted.take(8).collect();
    assert!(verdicts.len() == 8 && verdicts.iter().all(|it| it.1 == Some(breach)), "{verdicts:?}");
}

/// The partition and index of the first of two neighbours that one producer is sure it has written.
fn neighbours(history: &History) -> Option<(usize, usize)> {
    let events = || history.events.iter().map(|(_, event)| event);
    let writer = |stored: &Stored| {
        events().find(|event| matches!(event, Event::Written { id, .. } if *id == stored.id))?;
        events().find_map(|event| match event {
            Event::Sent { producer, id, .. } if *id == stored.id && stored.visible => {
                Some(*producer)
            }
            _ => None,
        })
    };
    history.logs.iter().enumerate().find_map(|(partition, log)| {
        let are_sure = |pair: &[Stored]| match history.inputs.as_deref() {
            Some(inputs) => {
                inputs.iter().any(|it| pair.iter().all(|s| s.visible && it.contains(&s.id)))
            }
            None => writer(&pair[0]).is_some() && writer(&pair[0]) == writer(&pair[1]),
        };
        Some((partition, log.windows(2).position(are_sure)?))
    })
}

#[test]
fn the_checker_sees_a_duplicate() {
    is_found(Breach::Duplicated, |history| {
        let (partition, index) = neighbours(history)?;
        let log = &mut history.logs[partition];
        log.push(Stored { offset: i64::MAX, ..log[index] });
        Some(())
    });
}

#[test]
fn the_checker_sees_a_loss() {
    is_found(Breach::Lost, |history| {
        let (partition, index) = neighbours(history)?;
        history.logs[partition].remove(index);
        Some(())
    });
}

/// The producer reports the offsets that the records really have, so only their order is wrong.
#[test]
fn the_checker_sees_a_reordering() {
    is_found(Breach::OutOfOrder, |history| {
        let (partition, index) = neighbours(history)?;
        let log = &mut history.logs[partition];
        let (one, other) = (log[index].id, log[index + 1].id);
        (log[index].id, log[index + 1].id) = (other, one);
        for (_, event) in &mut history.events {
            match event {
                Event::Written { id, offset, .. } if *id == one => *offset = log[index + 1].offset,
                Event::Written { id, offset, .. } if *id == other => *offset = log[index].offset,
                _ => {}
            }
        }
        Some(())
    });
}

#[test]
fn the_checker_sees_a_failure_that_a_flush_has_kept_quiet() {
    is_found(Breach::Lost, |history| {
        let (at, id) =
            history.events.iter().enumerate().find_map(|(at, (_, event))| match event {
                Event::Unawaited { id } => Some((at, *id)),
                _ => None,
            })?;
        let (now, Event::Sent { producer, .. }) = history.events[at - 1] else { return None };
        history.events.insert(at + 1, (now, Event::Flushed { producer, ok: true }));
        history.logs.iter_mut().for_each(|log| log.retain(|stored| stored.id != id));
        Some(())
    });
}

#[test]
fn the_checker_sees_a_commit_that_was_called_aborted() {
    is_found(Breach::Aborted, |history| {
        let mut ends = history.events.iter_mut().filter_map(|(_, event)| match event {
            Event::Ended { committed, .. } if *committed => Some(committed),
            _ => None,
        });
        ends.next_back().map(|committed| *committed = false)
    });
}

#[test]
fn the_checker_sees_a_zombie_commit() {
    is_found(Breach::TwoOwners, |history| {
        let events = &mut history.events;
        let last =
            events.iter().rposition(|it| matches!(it.1, Event::Ended { committed: true, .. }))?;
        let began =
            events[..last].iter().rposition(|it| matches!(it.1, Event::Committing { .. }))?;
        for transactional_id in 0..super::fleet::HOSTS {
            let now = events[began].0 + std::time::Duration::from_nanos(1);
            events.insert(
                began,
                (now, Event::TookOver { producer: 999, transactional_id, asked: now }),
            );
        }
        Some(())
    });
}
