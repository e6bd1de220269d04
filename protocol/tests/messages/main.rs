//! Messages, frames and group payloads.

mod damage;
mod frames;
mod group;
mod java;

/// Calls a generic function once for each request type.
macro_rules! for_each_api {
    ($check:ident) => {{
        use ottla_protocol::messages::*;
        $check::<FetchRequest>();
        $check::<ListOffsetsRequest>();
        $check::<MetadataRequest>();
        $check::<OffsetCommitRequest>();
        $check::<OffsetFetchRequest>();
        $check::<FindCoordinatorRequest>();
        $check::<JoinGroupRequest>();
        $check::<HeartbeatRequest>();
        $check::<LeaveGroupRequest>();
        $check::<SyncGroupRequest>();
        $check::<DescribeGroupsRequest>();
        $check::<SaslHandshakeRequest>();
        $check::<ApiVersionsRequest>();
        $check::<OffsetForLeaderEpochRequest>();
        $check::<SaslAuthenticateRequest>();
        $check::<ConsumerGroupHeartbeatRequest>();
        $check::<ProduceRequest>();
        $check::<InitProducerIdRequest>();
        $check::<AddPartitionsToTxnRequest>();
        $check::<AddOffsetsToTxnRequest>();
        $check::<EndTxnRequest>();
        $check::<TxnOffsetCommitRequest>();
        $check::<ShareGroupHeartbeatRequest>();
        $check::<ShareFetchRequest>();
        $check::<ShareAcknowledgeRequest>();
        $check::<ListGroupsRequest>();
        $check::<CreateTopicsRequest>();
        $check::<DeleteTopicsRequest>();
        $check::<DescribeConfigsRequest>();
        $check::<CreatePartitionsRequest>();
        $check::<DeleteGroupsRequest>();
        $check::<IncrementalAlterConfigsRequest>();
        $check::<OffsetDeleteRequest>();
        $check::<ConsumerGroupDescribeRequest>();
        $check::<ShareGroupDescribeRequest>();
        $check::<DescribeShareGroupOffsetsRequest>();
        $check::<AlterShareGroupOffsetsRequest>();
        $check::<DeleteShareGroupOffsetsRequest>();
    }};
}
pub(crate) use for_each_api;
