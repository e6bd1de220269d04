//! Faults that strike single requests and their replies.

use std::time::Duration;

use fastrand::Rng;
use ottla_testkit::{
    Cluster, Received,
    protocol::{
        ApiKey, ErrorCode,
        messages::{FetchRequest, FetchResponse},
    },
};

use super::Fault::{self, Corrupt, Reject, SlowFetch};
use crate::{
    dice::{Dice, ms},
    journal::Journal,
};

/// The requests to tamper with, and refusals that a healthy cluster may give them.
#[rustfmt::skip]
const REFUSALS: &[(ApiKey, &[ErrorCode])] = {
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

/// Does something to the next few requests of one kind, unless the run turns calm first.
/// Returns for how long it may keep a request from being handled.
pub(super) fn intercept(
    fault: Fault,
    cluster: &Cluster,
    journal: &Journal,
    rng: &mut Rng,
) -> Duration {
    let (mut key, codes) = rng.pick(REFUSALS);
    if matches!(fault, SlowFetch | Corrupt) {
        key = ApiKey::Fetch;
    }
    let (times, time, code) = (rng.pick(&[1, 1, 2, 5]), rng.time(1500), rng.pick(codes));
    let (how, bytes) = (rng.u32(..7), rng.pick(&[0, 3, 9, 60]));
    let clock = journal.clone();
    let wanted = move |request: &Received| request.api_key == key && !clock.is_calm();
    let rule = cluster.on_any().when(wanted.clone()).times(times);
    journal.print(|| format!("  {times} of {key:?}: way {how}, {time:?} or {code}"));
    match (fault, how) {
        (Corrupt, _) => _ = cluster.on::<FetchRequest>().when(wanted).rewrite(corrupt),
        (SlowFetch, _) => _ = rule.delay_reply(time.min(ms(400))),
        (Reject, _) => _ = rule.fail(code),
        (_, 0) => _ = rule.disconnect(),
        (_, 1) => _ = rule.never_answer(),
        (_, 2) => _ = rule.cut_reply(bytes),
        (_, 3 | 4) => _ = rule.delay_reply(time),
        (_, slow) => {
            _ = if slow == 5 { rule.delay(time) } else { rule.throttle(time) };
            return time;
        }
    }
    Duration::ZERO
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
