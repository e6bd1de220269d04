use super::*;
use crate::{Event, Offset};

fn partition() -> Partition {
    Partition::new("t", 0)
}

fn assigned() -> EventKind {
    EventKind::PartitionsAssigned { partitions: vec![partition()] }
}

fn revoked() -> EventKind {
    EventKind::PartitionsRevoked { partitions: vec![partition()] }
}

fn read_only(count: usize, min_offset: i64, max_offset: i64) -> EventKind {
    EventKind::RecordsConsumed {
        partitions: vec![Consumed { partition: partition(), count, min_offset, max_offset }],
    }
}

fn read(min: i64, max: i64) -> EventKind {
    read_only((min..=max).count(), min, max)
}

fn committed(offset: i64) -> EventKind {
    EventKind::OffsetsCommitted {
        offsets: vec![Offset { partition: partition(), offset }],
        success: true,
        error: None,
    }
}

/// Members `a` and `b`, one event a millisecond.
fn history<const N: usize>(events: [(&str, EventKind); N]) -> History {
    let logs = [Log::new("a"), Log::new("b")];
    for (timestamp, (member, kind)) in (0..).zip(events) {
        logs[usize::from(member == "b")].push(Event { timestamp, kind });
    }
    History::of(&logs)
}

/// Checks against offsets 0 to 9.
fn verdict<const N: usize>(events: [(&str, EventKind); N]) -> String {
    let acknowledged = [(partition(), (0..10).collect())].into();
    history(events).check(&acknowledged).map_or_else(|violation| violation.0, |()| "ok".into())
}

#[test]
fn a_clean_handover_passes() {
    let events = [
        ("a", assigned()),
        ("a", read(0, 4)),
        ("a", committed(5)),
        ("a", revoked()),
        ("b", assigned()),
        ("b", read(5, 9)),
    ];
    assert_eq!(verdict(events.clone()), "ok");
    let (from, to) = ("a".into(), "b".into());
    let handover = Handover {
        partition: partition(),
        from,
        to,
        ending: Ending::Released,
        replayed: 0,
        pause: 4,
    };
    assert_eq!(history(events).handovers(), [handover]);
}

#[test]
fn two_owners_fail() {
    let events = [("a", assigned()), ("b", assigned()), ("a", revoked()), ("b", read(0, 9))];
    assert_eq!(verdict(events), "b was given t-0 at 1 while a owned it");
}

#[test]
fn reading_after_a_revoke_fails() {
    assert_eq!(
        verdict([("a", assigned()), ("a", revoked()), ("a", read(0, 9))]),
        "a read t-0 without owning it"
    );
}

#[test]
fn a_frozen_member_may_read_on_after_its_successor_starts() {
    let events = [
        ("a", assigned()),
        ("a", EventKind::Frozen),
        ("b", assigned()),
        ("b", read(0, 9)),
        ("a", read(0, 3)),
    ];
    assert_eq!(verdict(events), "ok");
}

#[test]
fn a_skip_fails_wherever_it_is() {
    assert_eq!(
        verdict([("a", assigned()), ("a", read(0, 3)), ("a", read(5, 9))]),
        "a jumped from 3 to 5 in t-0"
    );
    assert_eq!(
        verdict([("a", assigned()), ("a", read_only(9, 0, 9))]),
        "a got 9 of 10 in 0..=9 of t-0"
    );
    assert_eq!(verdict([("a", assigned()), ("a", read(1, 9))]), "nobody read offset 0 of t-0");
    assert_eq!(verdict([("a", assigned()), ("a", read(0, 8))]), "nobody read offset 9 of t-0");
    assert_eq!(verdict([]), "nobody read offset 0 of t-0");
    let between_owners = [
        ("a", assigned()),
        ("a", read(0, 3)),
        ("a", revoked()),
        ("b", assigned()),
        ("b", read(5, 9)),
    ];
    assert_eq!(verdict(between_owners), "nobody read offset 4 of t-0");
}

#[test]
fn offsets_that_hold_no_record_may_be_passed() {
    let history =
        history([("a", assigned()), ("a", read(0, 0)), ("a", committed(2)), ("a", read(2, 2))]);
    assert_eq!(history.check(&[(partition(), [0, 2].into())].into()), Ok(()));
}

#[test]
fn a_repeat_within_an_ownership_fails() {
    assert_eq!(
        verdict([("a", assigned()), ("a", read(0, 5)), ("a", read(5, 9))]),
        "a went back from 5 to 5 in t-0"
    );
}

#[test]
fn a_commit_ahead_of_reading_fails_even_if_reading_catches_up() {
    let events = [("a", assigned()), ("a", read(0, 4)), ("a", committed(6)), ("a", read(5, 9))];
    assert_eq!(verdict(events), "a committed 6 in t-0 before 5 was read");
}

#[test]
fn starting_below_a_commit_fails() {
    let events = [
        ("a", assigned()),
        ("a", read(0, 4)),
        ("a", committed(5)),
        ("a", revoked()),
        ("b", assigned()),
        ("b", read(4, 9)),
    ];
    assert_eq!(verdict(events), "b started t-0 at 4, below the commit 5");
}

#[test]
fn a_replay_is_held_only_against_a_judged_member_that_released() {
    let after = |end| {
        history([
            ("a", assigned()),
            ("a", read(0, 4)),
            ("a", end),
            ("b", assigned()),
            ("b", read(3, 9)),
        ])
    };
    let violation = after(revoked()).no_replay_after(|member| member == "a").unwrap_err();
    assert_eq!(violation.0, "b replayed 2 of t-0 after a released it");
    assert_eq!(after(revoked()).no_replay_after(|member| member == "b"), Ok(()));
    assert_eq!(after(EventKind::Killed).no_replay_after(|_| true), Ok(()));
}

#[test]
fn a_line_that_is_no_event_fails() {
    assert_eq!(
        verdict([("a", EventKind::Unreadable { line: "oops".into() })]),
        r#"a printed "oops""#
    );
}
