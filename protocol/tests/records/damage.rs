//! Batches that cannot be decoded.

use ottla_protocol::records::{BatchBuilder, BatchErrorKind, Batches, Decoder, NewRecord};

use crate::support::*;

fn flip_last_byte(mut batch: Vec<u8>) -> Vec<u8> {
    *batch.last_mut().unwrap() ^= 1;
    batch
}

#[test]
fn records_before_a_bad_crc_come_first_and_the_error_says_where_to_seek() {
    for &codec in CODECS {
        let [before, bad, after] = [0..3, 3..6, 8..9].map(|o| log([batch(o).compression(codec)]));
        let log = [before, flip_last_byte(bad), after].concat();
        let read = read(&log, 0);
        assert_eq!((read.delivered(), read.next_offset()), (vec![0, 1, 2], Some(3)));
        let error = read.error();
        assert_eq!(error.kind(), BatchErrorKind::Checksum);
        assert_eq!((error.offset(), error.resume_offset()), (3, Some(8)));
        assert!(
            error.to_string().starts_with("the record batch at offset 3 cannot be read: its CRC")
        );
    }
}

#[test]
fn batch_that_fails_decompression_is_reported_and_leaves_the_decoder_usable() {
    let mut decoder = Decoder::new();
    for &codec in CODECS.iter().skip(1) {
        let [before, bad, after] =
            [0..3, 3..60, 60..61].map(|o| log([batch(o).compression(codec)]));
        for cut in HEADER_LEN..bad.len() {
            let log = [&before[..], &reseal(bad[..cut].to_vec()), &after].concat();
            let read = drain(reader(&log, 0), &mut decoder);
            assert_eq!(read.delivered(), [0, 1, 2]);
            read.assert_values_are_offsets();
            assert_eq!((read.error().offset(), read.error().resume_offset()), (3, Some(60)));
        }
        let read = read(&reseal(bad[..bad.len() - 1].to_vec()), 0);
        assert_eq!(read.error().kind(), BatchErrorKind::Decompression);
        assert!(read.error().to_string().contains(&format!("its {codec} data is invalid")));
    }
}

#[test]
fn no_flipped_bit_alters_a_record_or_makes_the_resume_offset_skip_a_good_one() {
    let mut decoder = Decoder::new();
    let [before, batch, after] = [0..3, 3..6, 6..9].map(|offsets| log([batch(offsets)]));
    // With no batch after it, a base offset that is too high looks like a gap from compaction.
    for (after, first_bit) in [(&after[..], 0), (&[], 8 * 8)] {
        for bit in first_bit..batch.len() * 8 {
            let mut bad = batch.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            let read = drain(reader(&[&before, &bad, after].concat(), 0), &mut decoder);
            read.assert_values_are_offsets();
            let end = read.next_offset().unwrap();
            assert_eq!(read.delivered(), Vec::from_iter(0..end), "bit {bit}");
            if let Some(error) = read.error {
                assert_eq!(end, 3, "bit {bit}");
                assert!(error.offset() == 3 || bit < 8 * 8, "bit {bit}");
                assert!(error.resume_offset().is_none_or(|resume| resume <= 6), "bit {bit}");
                if !(8..12).contains(&(bit / 8)) && !after.is_empty() {
                    assert_eq!(error.resume_offset(), Some(6), "bit {bit}");
                }
            }
        }
    }
}

#[test]
fn damaged_base_offset_hides_neither_its_own_batch_nor_the_next() {
    for (damaged, reason) in [(1..4, "the batch before it"), (900..903, "the batch after it")] {
        let read = read(&log([batch(10..13), batch(damaged), batch(16..19)]), 10);
        assert_eq!(read.delivered(), [10, 11, 12]);
        assert_eq!((read.error().offset(), read.error().resume_offset()), (13, Some(16)));
        assert!(read.error().to_string().contains(reason));
    }
}

#[test]
fn last_batch_gives_a_resume_offset_only_if_its_header_is_borne_out() {
    let resume = |log: Vec<u8>| read(&log, 0).error().resume_offset();
    assert_eq!(resume(flip_last_byte(log([batch(0..3)]))), Some(3));
    assert_eq!(resume(flip_last_byte(log([batch(0..3).last_offset(900)]))), None);
    assert_eq!(resume(with_payload(batch(0..3).last_offset(900), b"junk")), Some(901));
}

#[test]
fn seek_to_the_resume_offset_gets_past_a_batch_with_a_damaged_last_offset() {
    let mut log = log([batch(0..3), batch(3..5)]);
    log[24] = 0x7f;
    assert_eq!(read(&log, 0).error().resume_offset(), Some(3));
    // The broker believes the header, and sends the same bytes again.
    assert_eq!(read(&log, 3).offsets(), [3, 4]);
}

#[test]
fn next_fetch_starts_where_a_read_without_an_error_ends() {
    let mut decoder = Decoder::new();
    let good = log([0..3, 3..6, 6..9].map(batch));
    for (bit, position) in (0..good.len() * 8).flat_map(|bit| [0, 3, 4, 6].map(|at| (bit, at))) {
        let mut log = good.clone();
        log[bit / 8] ^= 1 << (bit % 8);
        let reader = reader(&log, position);
        let (end, read) = (reader.end_offset(), drain(reader, &mut decoder));
        if read.error.is_none() {
            assert_eq!(end, read.next_offset(), "bit {bit}, from {position}");
        }
    }
}

#[test]
fn damage_that_would_hide_a_batch_is_reported() {
    let mut shortened = log([batch(0..5)]);
    shortened[26] = 0;
    let mut control = log([batch(0..5)]);
    control[22] |= 0x20;
    for log in [shortened, control] {
        assert_eq!(read(&log, 2).error().kind(), BatchErrorKind::Checksum);
        assert_eq!(read(&log, 2).error().offset(), 2);
    }
}

#[test]
fn crc_checks_can_be_turned_off() {
    let mut log = log([batch(0..3)]);
    log[17] ^= 1;
    assert_eq!(drain(reader(&log, 0), &mut Decoder::new().check_crcs(false)).offsets(), [0, 1, 2]);
}

#[test]
fn malformed_header_differs_from_a_fragment() {
    let cases: [(usize, &[u8], &str); 6] = [
        (8, &(-5i32).to_be_bytes(), "length of -5 bytes"),
        (8, &48i32.to_be_bytes(), "length of 48 bytes"),
        (16, &[3], "(magic byte) is 3"),
        (0, &(-1i64).to_be_bytes(), "range of offsets"),
        (0, &(i64::MAX - 1).to_be_bytes(), "range of offsets"),
        (23, &(-1i32).to_be_bytes(), "range of offsets"),
    ];
    for (at, bytes, message) in cases {
        let mut bad = log([batch(3..6)]);
        bad[at..at + bytes.len()].copy_from_slice(bytes);
        assert_eq!((reader(&bad, 3).end_offset(), reader(&bad, 3).is_finished()), (None, false));
        assert!(read(&bad, 3).error().to_string().contains(message), "{message}");

        let log = [log([batch(0..3)]), bad].concat();
        assert_eq!(reader(&log, 0).end_offset(), Some(3));
        let read = read(&log, 0);
        assert_eq!((read.delivered(), read.error().offset()), (vec![0, 1, 2], 3));
        let batches: Vec<_> = Batches::new(&log).map(Result::err).collect();
        assert_eq!(batches, [None, read.error]);
    }
}

#[test]
fn unknown_codec_is_named() {
    let mut log = log([batch(0..1)]);
    log[22] = 5;
    let read = read(&reseal(log), 0);
    assert_eq!(read.error().kind(), BatchErrorKind::UnknownFormat);
    assert!(read.error().to_string().contains("codec 5"));
}

#[test]
fn false_record_count_is_refused() {
    for count in [-1, 1, 2, 4, i32::MAX] {
        let mut log = log([batch(0..3).last_offset(9)]);
        log[57..61].copy_from_slice(&count.to_be_bytes());
        let read = read(&reseal(log), 0);
        assert_eq!((read.blocks.len(), read.error().kind()), (0, BatchErrorKind::Malformed));
    }
}

#[test]
fn malformed_record_fails_its_whole_batch() {
    // Length, attributes, timestamp, offset, key, value and header count, in zigzag.
    let first = [12, 0, 0, 2, 1, 1, 0];
    let read_with = |second: &[u8]| {
        read(&with_payload(batch(0..2).last_offset(3), &[&first, second].concat()), 0)
    };
    assert_eq!(read_with(&[12, 0, 0, 4, 1, 1, 0]).offsets(), [1, 2]);
    assert_eq!(read_with(&[16, 0, 0, 0x84, 0x80, 0, 1, 1, 0]).offsets(), [1, 2], "padded varint");

    let cases: [(&str, &[u8]); 14] = [
        ("longer than the batch", &[14, 0, 0, 4, 1, 1, 0]),
        ("shorter than its fields", &[10, 0, 0, 4, 1, 1, 0]),
        ("longer than its fields", &[14, 0, 0, 4, 1, 1, 0, 0]),
        ("no length", &[0, 0, 0, 4, 1, 1, 0]),
        ("negative length", &[13, 0, 0, 4, 1, 1, 0]),
        ("repeated offset", &[12, 0, 0, 2, 1, 1, 0]),
        ("negative offset", &[12, 0, 0, 5, 1, 1, 0]),
        ("offset past the batch", &[12, 0, 0, 8, 1, 1, 0]),
        ("key of length -2", &[12, 0, 0, 4, 3, 1, 0]),
        ("value past the record", &[12, 0, 0, 4, 1, 4, 0]),
        ("negative header count", &[12, 0, 0, 4, 1, 1, 1]),
        ("huge header count", &[20, 0, 0, 4, 1, 1, 0xfe, 0xff, 0xff, 0xff, 0x0f]),
        ("null header key", &[16, 0, 0, 4, 1, 1, 2, 1, 1]),
        ("endless varint", &[0x80; 12]),
    ];
    for (name, second) in cases {
        let read = read_with(second);
        assert!(read.blocks.is_empty(), "{name}");
        assert!(read.error().to_string().contains("record 2 of 2 has"), "{name}");
    }
}

#[test]
fn limit_bounds_the_index_as_well() {
    let mut tiny = BatchBuilder::new(0);
    (0..1000).for_each(|_| tiny.push(NewRecord::new()));
    for &codec in CODECS {
        let log = log([tiny.clone().compression(codec)]);
        let with =
            |limit| drain(reader(&log, 0), &mut Decoder::new().max_decompressed_bytes(limit));
        assert_eq!(with(32_000).offsets().len(), 1000);
        let read = with(31_999);
        assert_eq!(read.error().kind(), BatchErrorKind::TooLarge);
        assert!(read.error().to_string().contains("1000 records would pass the limit of 31999"));
    }
}
