//! Any response frame, of any API and version, decodes or is refused. One that decodes is stable
//! under encoding.

#![no_main]

use bytes::{Bytes, BytesMut};
use ottla_protocol::messages::*;
use ottla_protocol::{Message, Request, Response, frame};

const APIS: &[fn(u8, &Bytes)] = &[
    check::<AddOffsetsToTxnRequest>,
    check::<AddPartitionsToTxnRequest>,
    check::<AlterShareGroupOffsetsRequest>,
    check::<ApiVersionsRequest>,
    check::<ConsumerGroupDescribeRequest>,
    check::<ConsumerGroupHeartbeatRequest>,
    check::<CreatePartitionsRequest>,
    check::<CreateTopicsRequest>,
    check::<DeleteGroupsRequest>,
    check::<DeleteShareGroupOffsetsRequest>,
    check::<DeleteTopicsRequest>,
    check::<DescribeConfigsRequest>,
    check::<DescribeGroupsRequest>,
    check::<DescribeShareGroupOffsetsRequest>,
    check::<EndTxnRequest>,
    check::<FetchRequest>,
    check::<FindCoordinatorRequest>,
    check::<HeartbeatRequest>,
    check::<IncrementalAlterConfigsRequest>,
    check::<InitProducerIdRequest>,
    check::<JoinGroupRequest>,
    check::<LeaveGroupRequest>,
    check::<ListGroupsRequest>,
    check::<ListOffsetsRequest>,
    check::<MetadataRequest>,
    check::<OffsetCommitRequest>,
    check::<OffsetDeleteRequest>,
    check::<OffsetFetchRequest>,
    check::<OffsetForLeaderEpochRequest>,
    check::<ProduceRequest>,
    check::<SaslAuthenticateRequest>,
    check::<SaslHandshakeRequest>,
    check::<ShareAcknowledgeRequest>,
    check::<ShareFetchRequest>,
    check::<ShareGroupDescribeRequest>,
    check::<ShareGroupHeartbeatRequest>,
    check::<SyncGroupRequest>,
    check::<TxnOffsetCommitRequest>,
];
const _: () = assert!(APIS.len() == ottla_protocol::ApiKey::ALL.len(), "an API is not fuzzed");

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [api, version, frame @ ..] = data {
        APIS[usize::from(*api) % APIS.len()](*version, &Bytes::copy_from_slice(frame));
    }
});

fn check<R: Request>(version: u8, frame: &Bytes) {
    let version = R::KEY.all_versions().cycle().nth(usize::from(version % 16)).unwrap();
    let response = match frame::decode_response::<R>(frame, version) {
        Ok(response) => response,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    assert!(frame::correlation_id(frame).is_ok());
    response.throttle_time();

    let mut body = BytesMut::new();
    if response.encode(version, &mut body).is_ok() {
        assert_eq!(R::Response::decode(&body.freeze(), version).unwrap(), response);
    }
}
