//! What real members reported, in the terms of the simulation's checker.

use std::time::{Duration, SystemTime};

use ottla_interop::{Acknowledged, EventKind, Partition, Protocol, StoredCommit};
use ottla_simulation::consumers::{Event, History, Limits, Log, Member, Written};

/// Once faults stop, the groups have only the traffic's last records to read and their members to
/// close.
const RECOVERY: Duration = Duration::from_secs(60);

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

/// A member's events. The one batch that it may report on waking counts as from before the freeze.
///
/// SIGSTOP can come between a poll and its report, which is then the first thing said on waking.
/// Under KIP-848 a member cannot know that the group's session is short, so it may also poll on
/// waking; but it commits after each poll, and the refusal tells it.
fn as_if_awake(log: &ottla_interop::Log, protocol: Protocol) -> Vec<ottla_interop::Event> {
    let may_poll = !Protocol::CLASSIC.contains(&protocol);
    let (mut events, mut latest, mut frozen_at) = (log.events(), 0, None);
    for event in &mut events {
        frozen_at = match (&event.kind, frozen_at) {
            (EventKind::Thawed, _) => Some(latest),
            (EventKind::OffsetsCommitted { success: true, .. }, _) if may_poll => frozen_at,
            (EventKind::RecordsConsumed { .. }, Some(time)) => {
                event.timestamp = time;
                None
            }
            _ => None,
        };
        latest = latest.max(event.timestamp);
    }
    events
}

/// `written` is what the logs hold in the end, and `commits` is all that the coordinator stored.
pub(super) fn history(
    members: &[ottla_interop::Log],
    protocol: Protocol,
    written: &Acknowledged,
    commits: &[StoredCommit],
    calm: u64,
) -> History {
    let mut events = vec![(Duration::from_millis(calm), Event::Calm)];
    for (member, log) in (0..).zip(members) {
        for event in as_if_awake(log, protocol) {
            let time = Duration::from_millis(event.timestamp);
            events.extend(translate(member, event.kind).into_iter().map(|event| (time, event)));
        }
    }
    events.extend(commits.iter().map(|&StoredCommit { timestamp, partition, offset }| {
        let partition = partition.unsigned_abs();
        let commit = Event::Committed { member: None, partition, offset, epoch: None };
        (Duration::from_millis(timestamp), commit)
    }));
    events.sort_by_key(|(time, _)| *time);

    let record = |&offset: &i64| Written {
        offset,
        id: offset.unsigned_abs(),
        key: 0,
        epoch: 0,
        readable: Some(Duration::ZERO),
        removed: None,
    };
    let logs = written.iter().map(|(partition, offsets)| {
        let end = offsets.last().map_or(0, |last| last + 1);
        let records = offsets.iter().map(record).collect();
        (number(partition), vec![Log { records, end, ..Log::default() }])
    });
    // Members never deliver side by side.
    let limits = Limits { overlap: Duration::ZERO, recovery: RECOVERY, ..Limits::default() };
    History { events, logs: logs.collect(), limits, ..History::default() }
}

#[test]
fn a_thawed_member_is_excused_one_batch_and_no_more() {
    use ottla_simulation::{Breach, consumers::check};

    let partition = Partition::new("t", 0);
    let read = |offset| {
        let (partition, min_offset, max_offset) = (partition.clone(), offset, offset);
        let run = ottla_interop::Consumed { partition, count: 1, min_offset, max_offset };
        EventKind::RecordsConsumed { partitions: vec![run] }
    };
    let log = |start: u64, kinds: &[EventKind]| {
        let log = ottla_interop::Log::new("member");
        let assigned = EventKind::PartitionsAssigned { partitions: vec![partition.clone()] };
        for (step, kind) in (0..).zip([&[assigned], kinds].concat()) {
            log.push(ottla_interop::Event { timestamp: start + 10 * step, kind });
        }
        log
    };
    let breach = |protocol, on_waking: &[EventKind]| {
        let frozen = log(0, &[&[EventKind::Frozen, EventKind::Thawed], on_waking].concat());
        let members = [frozen, log(15, &[read(0), read(1)])];
        let written = [(partition.clone(), [0, 1].into())].into();
        let commits = [StoredCommit { timestamp: 99, partition: 0, offset: 2 }];
        check(&history(&members, protocol, &written, &commits, 99)).err().map(|it| it.breach)
    };
    let committed = EventKind::OffsetsCommitted { offsets: Vec::new(), success: true, error: None };
    let polls_again = [committed, read(0)];

    assert_eq!(breach(Protocol::Range, &[read(0)]), None);
    assert_eq!(breach(Protocol::Range, &polls_again), Some(Breach::TwoOwners));
    assert_eq!(breach(Protocol::ConsumerUniform, &polls_again), None);
    assert_eq!(breach(Protocol::ConsumerUniform, &[read(0), read(1)]), Some(Breach::TwoOwners));
}
