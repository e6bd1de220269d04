//! v0 and v1 message sets that no broker would write. `fixtures` has those that one did.

use std::io::Write;

use bytes::BufMut;
use ottla_protocol::records::{BatchErrorKind, Decoder};

use crate::support::*;

const GZIP: u8 = 1;

fn message(magic: u8, offset: i64, attributes: u8, value: Option<&[u8]>) -> Vec<u8> {
    let mut body = vec![magic, attributes];
    if magic == 1 {
        body.put_i64(1000);
    }
    body.put_i32(-1);
    body.put_i32(value.map_or(-1, |value| value.len() as i32));
    body.put_slice(value.unwrap_or_default());

    let mut message = offset.to_be_bytes().to_vec();
    message.put_u32(body.len() as u32 + 4);
    message.put_u32(crc_fast::crc32_iso_hdlc(&body));
    [message, body].concat()
}

fn messages(magic: u8, offsets: &[i64]) -> Vec<u8> {
    offsets.iter().flat_map(|offset| message(magic, *offset, 0, Some(b"value"))).collect()
}

fn wrapper(magic: u8, offset: i64, inner: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(inner).unwrap();
    message(magic, offset, GZIP, Some(&encoder.finish().unwrap()))
}

#[test]
fn inner_offsets_are_absolute_in_v0_and_relative_in_v1() {
    assert_eq!(read(&wrapper(0, 20, &messages(0, &[0, 2, 3])), 0).offsets(), [0, 2, 3]);
    assert_eq!(read(&wrapper(1, 20, &messages(1, &[0, 2, 3])), 0).offsets(), [17, 19, 20]);
}

#[test]
fn v1_wrapper_at_offset_zero_leaves_inner_offsets_alone() {
    let read = read(&wrapper(1, 0, &messages(1, &[0, 1, 2])), 0);
    assert_eq!((read.offsets(), read.next_offset()), (vec![0, 1, 2], Some(3)));
}

#[test]
fn legacy_message_has_no_headers_even_between_v2_batches() {
    let log = [log([batch(0..1)]), messages(1, &[1, 2]), log([batch(3..4)])].concat();
    let read = read(&log, 0);
    assert_eq!(read.offsets(), [0, 1, 2, 3]);
    assert!(read.records().iter().all(|record| record.headers().len() == 0));
    assert_eq!(read.blocks[1].copy_record(0).unwrap().get(0).unwrap().value(), Some(&b"value"[..]));
}

#[test]
fn malformed_wrapper_is_refused_whole() {
    let two = messages(1, &[0, 1]);
    for (bad, reason) in [
        (wrapper(1, 9, &wrapper(1, 1, &two)), "itself compressed"),
        (wrapper(1, 9, &messages(0, &[0])), "another format version"),
        (wrapper(1, 9, &log([batch(0..1)])), "another format version"),
        (wrapper(1, 9, &messages(1, &[1, 1])), "out of order"),
        (wrapper(1, 9, &messages(1, &[10])), "above its own"),
        (wrapper(0, 9, &messages(0, &[10])), "above its own"),
        (wrapper(1, 9, &two[..two.len() - 1]), "cut off"),
        (wrapper(1, 9, &[]), "wraps no message"),
        (message(1, 9, GZIP, None), "value is null"),
        (message(1, 9, 4, Some(b"zstd came with v2")), "codec 4"),
    ] {
        let read = read(&[messages(1, &[4]), bad].concat(), 4);
        assert_eq!(read.delivered(), [4]);
        assert!(read.error().to_string().contains(reason), "{}", read.error());
        assert_eq!((read.error().offset(), read.error().resume_offset()), (5, Some(10)));
    }
}

#[test]
fn resume_offset_does_not_skip_into_a_following_wrapper() {
    let mut bad = messages(1, &[4]);
    bad[12] ^= 1;
    let read = read(&[bad, wrapper(1, 7, &messages(1, &[0, 1, 2]))].concat(), 4);
    assert_eq!(read.error().kind(), BatchErrorKind::Checksum);
    assert_eq!(read.error().resume_offset(), Some(5));
}

#[test]
fn value_length_that_disagrees_with_the_message_is_refused() {
    for len in [-2, -1, 4, 6, i32::MAX] {
        let mut bad = messages(0, &[0]);
        bad[22..26].copy_from_slice(&len.to_be_bytes());
        let read = drain(reader(&bad, 0), &mut Decoder::new().check_crcs(false));
        assert_eq!(read.error().kind(), BatchErrorKind::Malformed);
    }
}
