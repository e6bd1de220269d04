use ottla_protocol::records::{
    BatchBuilder, Batches, BuildError, Decoder, Marker, NewRecord, TimestampType,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

#[test]
fn header_holds_what_the_builder_was_given() {
    let data = batch(10..13).leader_epoch(7).log_append_time(99).transactional(42, 1);
    let log = log([data.last_offset(15), BatchBuilder::marker(16, 42, 1, Marker::Abort)]);
    let batches: Vec<_> = Batches::new(&log).map(Result::unwrap).collect();
    let [data, marker] = batches[..] else { panic!("{batches:?}") };

    assert_eq!((data.magic(), data.base_offset(), data.last_offset()), (2, 10, 15));
    assert_eq!((data.record_count(), data.leader_epoch()), (Some(3), Some(7)));
    assert_eq!(data.max_timestamp(), Some(99));
    assert_eq!(data.timestamp_type(), TimestampType::LogAppendTime);
    assert_eq!((data.producer_id(), data.is_transactional()), (Some(42), true));
    assert_eq!((data.is_control(), marker.is_control()), (false, true));
    assert_eq!([data.as_bytes(), marker.as_bytes()].concat(), log);
}

#[test]
fn offsets_that_the_format_cannot_hold_are_refused() {
    let at = |offset| NewRecord::new().offset(offset);
    for (batch, offset) in [
        (BatchBuilder::new(-1), -1),
        (BatchBuilder::new(i64::MAX).record(NewRecord::new()), i64::MAX),
        (BatchBuilder::new(5).record(at(4)), 4),
        (BatchBuilder::new(5).record(at(6)).record(at(6)), 6),
        (BatchBuilder::new(0).record(at(1 << 31)), 1 << 31),
        (batch(0..5).last_offset(3), 3),
    ] {
        assert_eq!(batch.build(), Err(BuildError::Offset(offset)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_log_reads_back_from_any_position(
        batches in vec((0..CODECS.len(), 0..3i64, vec(record(), 0..8)), 1..12),
        position in 0..100i64,
    ) {
        let (mut next, mut bytes, mut expected) = (0, Vec::new(), Vec::new());
        for (codec, tail, records) in batches {
            let mut batch = BatchBuilder::new(next).compression(CODECS[codec]);
            for (gap, fields) in records {
                let (timestamp, key, value, headers) = &fields;
                let mut record = NewRecord::new().offset(next + gap).timestamp(*timestamp);
                record = key.iter().fold(record, NewRecord::key);
                record = value.iter().fold(record, NewRecord::value);
                batch.push(headers.iter().fold(record, |r, (k, v)| r.header(k, v.as_deref())));
                expected.push((next + gap, fields));
                next += gap + 1;
            }
            bytes.extend(batch.last_offset(next + tail).build().unwrap());
            next += tail + 1;
        }
        expected.retain(|(offset, _)| *offset >= position);

        let read = drain(reader(&bytes, position), &mut Decoder::new());
        let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        let actual = Vec::from_iter(read.records().iter().map(|r| {
            let headers = r.headers().map(|h| (h.key_bytes().to_vec(), owned(h.value()))).collect();
            (r.offset(), (r.timestamp().unwrap(), owned(r.key()), owned(r.value()), headers))
        }));
        prop_assert_eq!(actual, expected);
        prop_assert_eq!(read.next_offset(), Some(next.max(position)));
    }
}

type Field = Option<Vec<u8>>;
type Fields = (i64, Field, Field, Vec<(Vec<u8>, Field)>);

/// The gap before a record, and its fields. Lengths lie on both sides of each varint boundary.
fn record() -> impl Strategy<Value = (i64, Fields)> {
    let bytes = || {
        let len = prop_oneof![0..3usize, 62..66usize, 8190..8194usize];
        (any::<u8>(), len).prop_map(|(byte, len)| vec![byte; len])
    };
    let headers = vec((bytes(), option::of(bytes())), 0..3);
    (0..3i64, (0..i64::MAX, option::of(bytes()), option::of(bytes()), headers))
}
