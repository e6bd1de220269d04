//! What brokers legitimately send.

use ottla_protocol::records::{BatchBuilder, Batches, NewRecord, TimestampType};

use crate::support::*;

#[test]
fn records_below_the_position_are_hidden() {
    for &codec in CODECS {
        let log = log([batch(10..15).compression(codec), batch(15..17).compression(codec)]);
        for position in 0..20 {
            let read = read(&log, position);
            assert_eq!(read.offsets(), Vec::from_iter(position.max(10)..17));
            assert_eq!(read.next_offset(), Some(position.max(17)));
            assert_eq!(reader(&log, position).end_offset(), read.next_offset());
            read.assert_values_are_offsets();
        }
    }
}

#[test]
fn position_passes_the_hollow_tail_of_a_compacted_batch() {
    for &codec in CODECS {
        let log = log([BatchBuilder::new(10)
            .compression(codec)
            .record(NewRecord::new().offset(12))
            .record(NewRecord::new().offset(15))
            .last_offset(19)]);
        for (position, offsets) in [(10, &[12, 15][..]), (13, &[15]), (16, &[]), (19, &[])] {
            let read = read(&log, position);
            assert_eq!((&read.offsets()[..], read.next_offset()), (offsets, Some(20)));
        }
    }
}

#[test]
fn empty_batch_moves_the_position_and_is_not_decompressed() {
    // The codec and control bits, over no payload.
    for attributes in [0x00, 0x01, 0x02, 0x03, 0x04, 0x30] {
        let mut empty = log([BatchBuilder::new(5).transactional(1, 0).last_offset(8)]);
        empty[22] = attributes;
        let reader = reader(&reseal(empty), 5).hide_aborted([(1, 0)]);
        let read = drain(reader, &mut Default::default());
        assert_eq!((read.offsets(), read.next_offset()), (vec![], Some(9)));
    }
}

#[test]
fn batch_cut_at_any_byte_is_dropped_and_whole_ones_are_delivered() {
    for &codec in CODECS {
        let batches = [0..3, 3..4, 4..9].map(|offsets| batch(offsets).compression(codec));
        let ends = [1, 2, 3].map(|count| log(batches[..count].to_vec()).len());
        let log = log(batches);
        for cut in 0..=log.len() {
            let end = [None, Some(3), Some(4), Some(9)][ends.partition_point(|end| *end <= cut)];
            let reader = reader(&log[..cut], 0);
            assert_eq!((reader.end_offset(), reader.is_finished()), (end, end.is_none()));
            let read = read(&log[..cut], 0);
            assert_eq!(read.offsets(), Vec::from_iter(0..end.unwrap_or(0)), "{codec} at {cut}");
            assert_eq!(read.next_offset(), end);
            let last = Batches::new(&log[..cut]).last();
            assert_eq!(last.map(|batch| batch.unwrap().next_offset()), end);
        }
    }
}

#[test]
fn padding_of_a_down_converted_response_is_a_fragment() {
    let padding = [&(-1i64).to_be_bytes()[..], &200i32.to_be_bytes(), &[0; 100]].concat();
    assert_eq!(read(&[log([batch(0..2)]), padding].concat(), 0).offsets(), [0, 1]);
}

#[test]
fn repeated_batch_is_delivered_once() {
    let read = read(&log([batch(10..14), batch(10..14), batch(14..17)]), 10);
    assert_eq!(read.offsets(), Vec::from_iter(10..17));
    read.assert_values_are_offsets();
}

#[test]
fn gap_of_any_size_between_batches_keeps_offsets_exact() {
    let starts = [0, (1 << 32) - 1, 1 << 33, 1 << 40, i64::MAX - 2];
    let read = read(&log(starts.map(|start| batch(start..start + 2))), 0);
    assert_eq!(read.offsets(), starts.map(|start| [start, start + 1]).concat());
    read.assert_values_are_offsets();
}

#[test]
fn null_stays_distinct_from_empty() {
    let log = log([BatchBuilder::new(0)
        .record(NewRecord::new().value("").header("null", None).header("", Some(b"")))
        .record(NewRecord::new().key(""))]);
    let read = read(&log, 0);
    let records = read.records();
    assert_eq!((records[0].key(), records[0].value()), (None, Some(&b""[..])));
    assert_eq!((records[1].key(), records[1].value()), (Some(&b""[..]), None));
    let headers: Vec<_> = records[0].headers().map(|h| (h.key(), h.value())).collect();
    assert_eq!(headers, [("null".into(), None), ("".into(), Some(&b""[..]))]);
}

#[test]
fn header_key_that_is_not_utf8_is_readable() {
    let log = log([BatchBuilder::new(0).record(NewRecord::new().header(b"a\xff", None))]);
    let read = read(&log, 0);
    let header = read.records()[0].headers().next().unwrap();
    assert_eq!((&*header.key(), header.key_bytes()), ("a\u{fffd}", &b"a\xff"[..]));
}

#[test]
fn timestamp_deltas_are_64_bits_and_may_be_negative() {
    let times = [1_700_000_000_000, 1_700_000_000_000 + (1 << 31), 0, i64::MAX];
    let mut batch = BatchBuilder::new(0);
    times.into_iter().for_each(|time| batch.push(NewRecord::new().timestamp(time)));
    let read = read(&log([batch.record(NewRecord::new())]), 0);
    let read: Vec<_> = read.records().iter().map(|record| record.timestamp()).collect();
    assert_eq!(read, [&times.map(Some)[..], &[None]].concat());
}

#[test]
fn append_time_records_take_the_batchs_maximum_timestamp() {
    let created = BatchBuilder::new(0).record(NewRecord::new().timestamp(5));
    let appended = BatchBuilder::new(1)
        .log_append_time(900)
        .record(NewRecord::new().timestamp(1))
        .record(NewRecord::new().timestamp(2000));
    let read = read(&log([created, appended]), 0);
    let stamps: Vec<_> =
        read.records().iter().map(|record| (record.timestamp(), record.timestamp_type())).collect();
    let appended = (Some(900), TimestampType::LogAppendTime);
    assert_eq!(stamps, [(Some(5), TimestampType::CreateTime), appended, appended]);
}
