use ottla_protocol::records::{BatchBuilder, BatchErrorKind, Decoder, Marker, NewRecord};

use crate::support::*;

fn marker(offset: i64, producer_id: i64, marker: Marker) -> BatchBuilder {
    BatchBuilder::marker(offset, producer_id, 0, marker)
}

fn read_committed(log: &[u8], position: i64, aborted: &[(i64, i64)]) -> Read {
    drain(reader(log, position).hide_aborted(aborted.iter().copied()), &mut Decoder::new())
}

/// A control batch of producer 1 with any key.
fn control(offset: i64, key: &[u8]) -> Vec<u8> {
    let mut batch =
        log([BatchBuilder::new(offset).transactional(1, 0).record(NewRecord::new().key(key))]);
    batch[22] |= 0x20;
    reseal(batch)
}

#[test]
fn read_committed_hides_exactly_the_aborted_spans_whatever_the_lists_order() {
    for &codec in CODECS {
        let log = log([
            batch(0..2).transactional(1, 0),
            marker(2, 1, Marker::Commit),
            batch(3..5).transactional(1, 0),
            batch(5..6).transactional(2, 0),
            batch(6..7),
            batch(7..8).transactional(1, 0),
            marker(8, 1, Marker::Abort),
            batch(9..10).transactional(1, 0),
            marker(10, 1, Marker::Commit),
            marker(11, 2, Marker::Commit),
            batch(12..13).transactional(1, 0),
            marker(13, 1, Marker::Abort),
        ]
        .map(|batch| batch.compression(codec)));

        for aborted in [[(1, 3), (1, 12)], [(1, 12), (1, 3)]] {
            for position in 0..14 {
                let read = read_committed(&log, position, &aborted);
                let expected = [0, 1, 5, 6, 9].into_iter().filter(|offset| *offset >= position);
                assert_eq!(read.offsets(), Vec::from_iter(expected), "{codec}");
                assert_eq!(read.next_offset(), Some(14));
                read.assert_values_are_offsets();
            }
        }
        assert_eq!(read(&log, 0).offsets(), [0, 1, 3, 4, 5, 6, 7, 9, 12]);
    }
}

#[test]
fn transaction_aborted_since_before_the_response_is_hidden() {
    let log = log([
        batch(50..52).transactional(1, 0),
        marker(52, 1, Marker::Abort),
        batch(53..54).transactional(1, 0),
    ]);
    assert_eq!(read_committed(&log, 50, &[(1, 7)]).offsets(), [53]);
}

#[test]
fn aborted_transaction_stays_hidden_across_blocks() {
    let data = (0..40).map(|n| batch(n * 400..(n + 1) * 400).transactional(1, 0));
    let log = log(data.chain([marker(16_000, 1, Marker::Abort), batch(16_001..16_002)]));
    let read = read_committed(&log, 0, &[(1, 0)]);
    assert_eq!(read.offsets(), [16_001]);
    let hidden = &read.blocks[0];
    assert!(hidden.is_empty() && !hidden.borrows_input() && hidden.pinned_bytes() == 0);
}

#[test]
fn idempotent_batch_of_an_aborting_producer_is_delivered() {
    let mut idempotent = log([batch(1..2).transactional(1, 0)]);
    idempotent[22] = 0;
    let log = [log([batch(0..1).transactional(1, 0)]), reseal(idempotent)].concat();
    assert_eq!(read_committed(&log, 0, &[(1, 0)]).offsets(), [1]);
}

#[test]
fn marker_alone_moves_the_position_and_gives_its_epoch() {
    let read = read(&log([marker(7, 1, Marker::Commit).leader_epoch(3)]), 7);
    assert_eq!((read.offsets(), read.next_offset()), (vec![], Some(8)));
    assert_eq!(read.blocks[0].leader_epoch(), Some(3));
}

#[test]
fn only_an_abort_marker_of_any_version_ends_an_aborted_transaction() {
    let data = |offset| log([batch(offset..offset + 1).transactional(1, 0)]);
    let unknown_type = control(1, &[0, 0, 0, 9]);
    let newer_abort = control(3, &[0, 5, 0, 0, 1, 2]);
    let log = [data(0), unknown_type, data(2), newer_abort, data(4)].concat();
    assert_eq!(read_committed(&log, 0, &[(1, 0)]).offsets(), [4]);
}

#[test]
fn unreadable_marker_is_an_error_instead_of_hiding_what_follows() {
    let log = [control(0, &[0]), log([batch(1..2).transactional(1, 0)])].concat();
    assert_eq!(read_committed(&log, 0, &[(1, 0)]).error().kind(), BatchErrorKind::Malformed);
}
