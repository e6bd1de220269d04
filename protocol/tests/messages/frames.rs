use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_protocol::{ApiKey, ErrorCode, Message, Response, TopicId, frame, messages::*};

use crate::java::fixtures;

#[test]
fn a_refused_api_versions_request_is_answered_in_version_0() {
    let wire = [0, 0, 0, 16, 0, 0, 0, 9, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 2];
    let response =
        frame::decode_response::<ApiVersionsRequest>(&wire[4..].to_vec().into(), 4).unwrap();
    assert_eq!(response.error_code, ErrorCode::UNSUPPORTED_VERSION);
    assert_eq!(response.negotiate(ApiKey::ApiVersions), Some(2));
    assert_eq!(response.negotiate(ApiKey::Fetch), None);

    let mut written = BytesMut::new();
    frame::encode_response::<ApiVersionsRequest>(&response, 99, 9, &mut written).unwrap();
    assert_eq!(written, wire[..]);
}

#[test]
fn a_tls_alert_is_not_taken_for_a_length() {
    let error = frame::length([0x15, 0x03, 0x03, 0x00], 100_000_000).unwrap_err();
    assert_eq!(
        error.to_string(),
        "malformed frame: the length 352518912 is above the limit of 100000000"
    );
    assert!(frame::length([0xff; 4], usize::MAX).is_err());
    assert_eq!(frame::length([0, 0, 0, 8], 8), Ok(8));
}

#[test]
fn a_value_that_cannot_be_written_leaves_the_buffer_alone() {
    let mut out = BytesMut::from("earlier");
    let request = HeartbeatRequest { member_id: "m".repeat(32_768), ..Default::default() };
    for version in [3, 4] {
        assert_eq!(
            frame::encode_request(&request, version, 1, None, &mut out).unwrap_err().to_string(),
            "cannot encode HeartbeatRequest.member_id: the length 32768 is above the limit of 32767"
        );
    }
    let by_id = MetadataRequestTopic { name: None, ..Default::default() };
    let request = MetadataRequest { topics: Some(vec![by_id]), ..Default::default() };
    assert!(request.encode(9, &mut out).unwrap_err().to_string().contains("name: null"));
    assert!(request.encode(14, &mut out).is_err());
    assert_eq!(out, "earlier");
    request.encode(12, &mut out).unwrap();
}

#[test]
fn the_longest_string_survives_both_encodings() {
    let request = HeartbeatRequest { group_id: "é".repeat(16_383) + "e", ..Default::default() };
    for version in [3, 4] {
        let mut out = BytesMut::new();
        request.encode(version, &mut out).unwrap();
        assert!(HeartbeatRequest::decode(&out.freeze(), version).unwrap() == request);
    }
}

#[test]
fn records_share_the_frame() {
    let fixture = &fixtures("FetchResponse")[0];
    let response = frame::decode_response::<FetchRequest>(&fixture.bytes, fixture.version).unwrap();
    let records = response.responses[0].partitions[0].records.as_ref().unwrap();
    assert!(fixture.bytes.as_ptr_range().contains(&records.as_ptr()));
}

#[test]
fn a_negative_throttle_time_is_none() {
    let response = |throttle_time_ms| FetchResponse { throttle_time_ms, ..Default::default() };
    assert_eq!(response(250).throttle_time(), Duration::from_millis(250));
    assert_eq!(response(-1).throttle_time(), Duration::ZERO);
}

#[test]
fn debug_hides_sasl_bytes() {
    let auth_bytes = Bytes::from("hunter2");
    let request = SaslAuthenticateRequest { auth_bytes: auth_bytes.clone(), ..Default::default() };
    let response = SaslAuthenticateResponse { auth_bytes, ..Default::default() };
    let shown = format!("{request:?} {response:#?}");
    assert_eq!((shown.matches("<redacted>").count(), shown.contains("hunter2")), (2, false));
}

#[test]
fn ids_and_codes_are_shown_as_kafka_shows_them() {
    assert_eq!(TopicId::from_bytes(1_u128.to_be_bytes()).to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
    assert_eq!(ErrorCode::new(113).to_string(), "STALE_MEMBER_EPOCH (113)");
    assert_eq!(ErrorCode::new(999).to_string(), "unknown error (999)");
}

#[test]
fn opt_in_versions_are_negotiated_only_when_asked_for() {
    let offering = |key: ApiKey, min_version, max_version| {
        let api =
            ApiVersion { api_key: key.code(), min_version, max_version, ..Default::default() };
        ApiVersionsResponse { api_keys: vec![api], ..Default::default() }
    };
    for key in [ApiKey::OffsetCommit, ApiKey::OffsetFetch] {
        let newer = offering(key, 0, 99);
        assert_eq!((newer.negotiate(key), *key.versions().end()), (Some(9), 9));
        assert_eq!(newer.negotiate_within(key, 6..=99), Some(10));
        assert_eq!(newer.negotiate_within(key, 11..=99), None);
    }
    for (key, newest) in [(ApiKey::Fetch, 6), (ApiKey::Metadata, 5)] {
        let older = offering(key, 4, newest);
        assert_eq!(older.negotiate(key), None);
        assert_eq!(older.negotiate_within(key, 4..=13), Some(newest));
        assert_eq!(older.negotiate_within(key, 0..=3), None);
    }
}

#[test]
fn chunks_are_the_same_frame_and_share_long_records() {
    let batches = [5000, 10, 1024].map(|len| Bytes::from(vec![7; len]));
    let data =
        |batch: &Bytes| PartitionProduceData { records: Some(batch.clone()), ..Default::default() };
    let partition_data = batches.iter().map(data).collect();
    let topic_data = vec![TopicProduceData { partition_data, ..Default::default() }];
    let request = ProduceRequest { topic_data, ..Default::default() };
    for version in ApiKey::Produce.all_versions() {
        let mut whole = BytesMut::new();
        frame::encode_request(&request, version, 1, Some("c"), &mut whole).unwrap();
        let chunks = frame::encode_request_chunks(&request, version, 1, Some("c")).unwrap();
        assert_eq!(chunks.concat(), whole);
        assert!(!chunks.iter().any(Bytes::is_empty));
        let is_shared = |batch: &Bytes| chunks.iter().any(|chunk| chunk.as_ptr() == batch.as_ptr());
        assert_eq!(batches.each_ref().map(is_shared), [true, false, true]);
    }
    assert!(frame::encode_request_chunks(&request, 2, 1, None).is_err());
}
