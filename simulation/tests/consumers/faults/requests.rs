//! Faults that strike single requests and their replies.

use ottla_testkit::{
    Cluster,
    protocol::{
        ApiKey, ErrorCode,
        messages::{FetchRequest, FetchResponse},
    },
};

use crate::{clock::Clock, outages::Refusals};

#[rustfmt::skip]
pub(super) const REFUSALS: Refusals = {
    use ErrorCode as E;
    const MOVED: E = E::NOT_COORDINATOR;
    const LOADING: E = E::COORDINATOR_LOAD_IN_PROGRESS;
    const CLASSIC: &[E] = &[
        MOVED, LOADING, E::COORDINATOR_NOT_AVAILABLE, E::REBALANCE_IN_PROGRESS,
        E::UNKNOWN_MEMBER_ID, E::ILLEGAL_GENERATION,
    ];
    const LEADER: &[E] = &[
        E::NOT_LEADER_OR_FOLLOWER, E::FENCED_LEADER_EPOCH, E::UNKNOWN_LEADER_EPOCH,
        E::KAFKA_STORAGE_ERROR, E::UNKNOWN_TOPIC_OR_PARTITION,
    ];
    &[
        (ApiKey::ConsumerGroupHeartbeat, &[MOVED, LOADING, E::FENCED_MEMBER_EPOCH, E::UNKNOWN_MEMBER_ID]),
        (ApiKey::DescribeGroups, &[MOVED, LOADING]),
        (ApiKey::Fetch, LEADER),
        (ApiKey::FindCoordinator, &[E::COORDINATOR_NOT_AVAILABLE]),
        (ApiKey::Heartbeat, CLASSIC),
        (ApiKey::JoinGroup, &[MOVED, LOADING, E::REBALANCE_IN_PROGRESS, E::UNKNOWN_MEMBER_ID]),
        (ApiKey::LeaveGroup, &[MOVED, LOADING]),
        (ApiKey::ListOffsets, LEADER),
        (ApiKey::Metadata, &[E::LEADER_NOT_AVAILABLE]),
        (ApiKey::OffsetCommit, CLASSIC),
        (ApiKey::OffsetCommit, &[E::REQUEST_TIMED_OUT, E::UNKNOWN_TOPIC_OR_PARTITION]),
        (ApiKey::OffsetFetch, &[MOVED, LOADING, E::UNSTABLE_OFFSET_COMMIT]),
        (ApiKey::OffsetForLeaderEpoch, LEADER),
        (ApiKey::SyncGroup, CLASSIC),
    ]
};

/// For faults that strike only fetches, and refuse none.
pub(super) const FETCHES: Refusals = &[(ApiKey::Fetch, &[ErrorCode::NONE])];

pub(super) fn corrupt_next_fetch(cluster: &Cluster, clock: &Clock) {
    let clock = clock.clone();
    cluster.on::<FetchRequest>().when(move |_| !clock.is_calm()).rewrite(corrupt);
}

/// Flips a byte that the checksum of each partition's first batch covers.
fn corrupt(_: &FetchRequest, reply: &mut FetchResponse) {
    let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
    for records in partitions.filter_map(|data| data.records.as_mut()).filter(|r| r.len() > 30) {
        let mut bytes = records.to_vec();
        bytes[30] = !bytes[30];
        *records = bytes.into();
    }
}
