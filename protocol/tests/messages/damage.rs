use bytes::{BufMut, Bytes, BytesMut};
use ottla_protocol::{Message, Request, frame, messages::*};

use crate::{for_each_api, java::fixtures};

/// Says for each fixture of an API whether `damage` left it readable.
fn read_damaged<R: Request>(damage: impl Fn(&Bytes) -> Vec<Bytes>) -> Vec<bool> {
    let mut readable = Vec::new();
    for fixture in fixtures(&format!("{}Request", R::KEY)) {
        readable.extend(damage(&fixture.bytes).iter().map(|bytes| {
            let header = frame::decode_request_header(bytes);
            header.and_then(|(header, body)| R::decode(&body, header.api_version)).is_ok()
        }));
    }
    for fixture in fixtures(&format!("{}Response", R::KEY)) {
        let read = |bytes| frame::decode_response::<R>(bytes, fixture.version).is_ok();
        readable.extend(damage(&fixture.bytes).iter().map(read));
    }
    readable
}

#[test]
fn a_frame_cut_at_any_byte_is_an_error() {
    fn check<R: Request>() {
        let cuts = |bytes: &Bytes| (0..bytes.len()).map(|end| bytes.slice(..end)).collect();
        assert!(!read_damaged::<R>(cuts).contains(&true), "{}", R::KEY);
    }
    for_each_api!(check);
}

#[test]
fn a_wrong_byte_anywhere_gives_a_message_or_an_error() {
    fn check<R: Request>() {
        let readable = read_damaged::<R>(|bytes| {
            let set = |at, byte| [&bytes[..at], &[byte], &bytes[at + 1..]].concat().into();
            (0..bytes.len())
                .flat_map(|at| [0, 0x7f, 0x80, 0xff].map(|byte| set(at, byte)))
                .collect()
        });
        assert!(readable.contains(&true) && readable.contains(&false), "{}", R::KEY);
    }
    for_each_api!(check);
}

fn error<M: Message>(bytes: &[u8], version: i16) -> String {
    M::decode(&Bytes::copy_from_slice(bytes), version).unwrap_err().to_string()
}

#[test]
fn errors_name_the_field_and_the_cause() {
    assert_eq!(
        error::<SaslHandshakeResponse>(&[0, 0, 0x7f, 0xff, 0xff, 0xff], 1),
        "malformed SaslHandshakeResponse.mechanisms: the input ends too early"
    );
    let mechanism = |bytes| error::<SaslHandshakeRequest>(bytes, 1);
    assert!(mechanism(&[0xff, 0xfe]).ends_with("mechanism: the length -2 is negative"));
    assert!(mechanism(&[0xff, 0xff]).ends_with("null is not allowed in this version"));
    assert!(mechanism(&[0, 1, 0xff]).ends_with("a string is not UTF-8"));
    assert!(error::<HeartbeatRequest>(&[0xff; 6], 4).ends_with("does not fit in 32 bits"));
    assert_eq!(
        error::<FetchResponse>(&[], 3),
        "malformed FetchResponse: version 3 is not supported"
    );
}

#[test]
fn a_list_that_would_take_many_times_its_size_is_refused() {
    // A key type, then 2^21 empty strings of a byte each, which take 24 in memory.
    let mut bytes = BytesMut::from(&[0, 0x81, 0x80, 0x80, 0x01][..]);
    bytes.put_bytes(1, 1 << 21);
    bytes.put_u8(0);
    let error = error::<FindCoordinatorRequest>(&bytes, 4);
    assert!(error.contains("coordinator_keys: 2097152 elements would take far more"), "{error}");
}

#[test]
fn the_densest_real_response_fits_the_memory_limit() {
    let partitions = vec![MetadataResponsePartition::default()];
    let topic = MetadataResponseTopic { name: Some("t".into()), partitions, ..Default::default() };
    let response = MetadataResponse { topics: vec![topic; 100_000], ..Default::default() };
    let mut bytes = BytesMut::new();
    response.encode(9, &mut bytes).unwrap();
    assert!(MetadataResponse::decode(&bytes.freeze(), 9).unwrap() == response);
}
