use ottla_client::metadata::Leader;
use ottla_protocol::records::BatchErrorKind;

use crate::{
    error::{Cause, Error},
    partitions::{
        Lookup, Outcome, PollBatch, Progress,
        testing::{Fixture, name, names},
    },
};

/// Each run's partition number and its number of records.
fn shape(batch: &PollBatch) -> Vec<(i32, usize)> {
    batch.runs.iter().map(|run| (run.block.partition.partition(), run.range.len())).collect()
}

fn commit_point(fixture: &mut Fixture) -> Option<i64> {
    fixture.table.acks().settle(&mut fixture.faults, fixture.now);
    fixture.table.commit_point(fixture.table.get(&name(0))?)
}

fn finish(batch: &PollBatch, offsets: std::ops::Range<i64>) {
    let records = offsets.clone().count();
    batch.leases[0].send(Outcome { offsets, records, finished: true });
}

#[test]
fn a_seek_drops_the_prefetch_and_voids_acks_and_requests() {
    let mut fixture = Fixture::new(1);
    fixture.feed(0, 10);
    let (batch, before) = (fixture.poll(5, true), fixture.entry(&name(0)).version());
    fixture.entry(&name(0)).seek(2);
    finish(&batch, 0..5);
    assert!(batch.leases[0].is_expired() && fixture.entry(&name(0)).version() != before);
    assert_eq!((commit_point(&mut fixture), shape(&fixture.poll(5, true))), (Some(2), vec![]));
}

#[test]
fn acks_count_after_a_revoke_and_hold_the_commit_at_the_first_unfinished_record() {
    let mut fixture = Fixture::new(1);
    fixture.feed(0, 10);
    let batch = fixture.poll(10, true);
    fixture.entry(&name(0)).revoke();
    finish(&batch, 4..10);
    assert_eq!((commit_point(&mut fixture), fixture.table.running_records(&name(0))), (Some(0), 4));
    finish(&batch, 0..4);
    assert_eq!(commit_point(&mut fixture), Some(10));
    assert_eq!(fixture.table.acks().used().bytes, 0);
}

#[test]
fn a_paused_partition_keeps_its_prefetch_and_its_place() {
    let mut fixture = Fixture::new(2);
    (0..2).for_each(|number| fixture.feed(number, 3));
    fixture.entry(&name(0)).set_paused(true);
    assert_eq!(shape(&fixture.poll(10, false)), [(1, 3)]);
    fixture.entry(&name(0)).set_paused(false);
    assert_eq!(shape(&fixture.poll(10, false)), [(0, 3)]);
}

#[test]
fn a_new_leader_has_the_position_checked_and_keeps_an_advised_seek() {
    let (mut fixture, partition) = (Fixture::new(1), name(0));
    let (kind, cause, now) = (BatchErrorKind::TooLarge, Cause::new("bad"), fixture.now);
    let error =
        Error::BadBatch { partition: name(0), offset: 0, resume_offset: Some(4), kind, cause };
    let mut entry = fixture.entry(&partition);
    entry.halt(error, now);
    entry.follow(Leader::from_wire(1, 1));
    assert_eq!(entry.lookup(), Some(Lookup::OffsetForLeaderEpoch));
    assert_eq!(entry.progress().and_then(Progress::advised_seek), Some(4));
    assert!(fixture.table.resolving().contains(&partition));
}

#[test]
fn an_older_leader_is_ignored() {
    let (mut fixture, partition) = (Fixture::new(1), name(0));
    let mut entry = fixture.entry(&partition);
    entry.follow(Leader::from_wire(2, 5));
    entry.follow(Leader::from_wire(1, 4));
    assert_eq!(entry.leader(), Leader::from_wire(2, 5));
}

#[test]
fn a_removed_partition_leaves_nothing_behind() {
    let mut fixture = Fixture::new(1);
    fixture.feed(0, 10);
    let (batch, now) = (fixture.poll(5, true), fixture.now);
    fixture.entry(&name(0)).halt(Error::NoOffset { partition: name(0) }, now);
    fixture.table.remove(&names([0]), &mut fixture.faults);
    fixture.table.check_invariants();
    assert!(batch.leases[0].is_expired() && !fixture.faults.any() && !fixture.faults.has_report());
    assert_eq!((fixture.table.prefetched_bytes(), fixture.table.acks().used().records), (0, 0));
}

#[test]
fn the_end_of_the_log_is_told_once_and_after_the_last_record() {
    let mut fixture = Fixture::new(1);
    fixture.table.report_ends();
    fixture.feed(0, 10);
    fixture.entry(&name(0)).fetch_succeeded(Some(10));
    let mut ends = || Vec::from_iter(fixture.poll(6, true).ends.iter().map(|(_, offset)| *offset));
    assert_eq!([ends(), ends(), ends()], [vec![], vec![10], vec![]]);
    fixture.entry(&name(0)).fetch_succeeded(Some(10));
    assert!(fixture.poll(6, true).ends.is_empty());
}
