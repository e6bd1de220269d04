//! What real members reported, in the terms of the simulation's checker.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use ottla_interop::{Acknowledged, EventKind, PATIENCE, Partition};

use super::history::{Event, History, Limits, Log, Member, Written};

/// The time as members write it.
pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn number(partition: &Partition) -> u32 {
    partition.partition.unsigned_abs()
}

/// A member's work is to report a record, so each is finished as it is delivered. No log is
/// truncated, so an offset identifies a record.
fn translate(member: Member, kind: EventKind) -> Vec<Event> {
    match kind {
        EventKind::PartitionsAssigned { partitions } => {
            partitions.iter().map(|p| Event::Assigned { member, partition: number(p) }).collect()
        }
        EventKind::PartitionsRevoked { partitions } => (partitions.iter())
            .map(|p| Event::Unassigned { member, partition: number(p), lost: false })
            .collect(),
        EventKind::RecordsConsumed { partitions } => (partitions.iter())
            .flat_map(|run| (run.min_offset..=run.max_offset).map(|o| (number(&run.partition), o)))
            .flat_map(|(partition, offset)| {
                let (id, ticket) = (offset.unsigned_abs(), 0);
                let delivered = Event::Delivered { member, partition, offset, id, ticket };
                [delivered, Event::Finished { member, ticket }]
            })
            .collect(),
        EventKind::OffsetsCommitted { offsets, success: true, .. } => (offsets.iter())
            .map(|commit| Event::Committed {
                member: Some(member),
                partition: number(&commit.partition),
                offset: commit.offset,
                epoch: None,
            })
            .collect(),
        EventKind::Killed => vec![Event::Abandoned { member }],
        EventKind::ShutdownComplete => vec![Event::Closed { member }],
        _ => Vec::new(),
    }
}

/// `written` is what the logs hold in the end, and `committed` what the coordinator does.
pub(super) fn history(
    members: &[ottla_interop::Log],
    written: &Acknowledged,
    committed: &BTreeMap<i32, i64>,
    calm: u64,
) -> History {
    let mut events = vec![(Duration::from_millis(calm), Event::Calm)];
    for (member, log) in (0..).zip(members) {
        for event in log.events() {
            let time = Duration::from_millis(event.timestamp);
            events.extend(translate(member, event.kind).into_iter().map(|event| (time, event)));
        }
    }
    events.extend(committed.iter().map(|(partition, &offset)| {
        let partition = partition.unsigned_abs();
        let commit = Event::Committed { member: None, partition, offset, epoch: None };
        (Duration::from_millis(now()), commit)
    }));
    events.sort_by_key(|(time, _)| *time);

    let record = |&offset: &i64| Written {
        offset,
        id: offset.unsigned_abs(),
        epoch: 0,
        readable: Some(Duration::ZERO),
        removed: None,
    };
    let logs = written.iter().map(|(partition, offsets)| {
        let end = offsets.last().map_or(0, |last| last + 1);
        (number(partition), Log { records: offsets.iter().map(record).collect(), end })
    });
    // A thawed member reads until it learns of its loss. The check of the logs themselves, which
    // knows of freezes, is the strict one about owners.
    let limits = Limits { overlap: Duration::from_secs(60), recovery: PATIENCE };
    History { events, logs: logs.collect(), limits }
}
