//! The one table that says what each error code means, for each API.

use ottla_protocol::{ApiKey, ErrorCode as E};

use self::Reaction::{Fatal, FindCoordinator, Lost, Refresh, Rejoin, Report, Retry};

/// What to do about an error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    /// Back off and ask again.
    Retry,
    /// Refresh metadata, then ask again.
    Refresh,
    /// Look the coordinator up, then ask again.
    FindCoordinator,
    /// The generation is moving. The member keeps its partitions.
    Rejoin,
    /// The member is out of the group, and its partitions are lost.
    Lost,
    /// Tell the application, and keep trying.
    Report,
    /// Tell the application, and stop.
    Fatal,
}

impl Reaction {
    /// # Panics
    /// If `api` has no row. A code means different things to different APIs, so there is no default:
    /// whoever first sends a request adds its row.
    pub fn to(api: ApiKey, code: E) -> Self {
        let row =
            row(api).unwrap_or_else(|| panic!("the table of error codes has no row for {api}"));
        match code {
            E::TOPIC_AUTHORIZATION_FAILED | E::GROUP_AUTHORIZATION_FAILED => Report,
            _ => row(code),
        }
    }
}

fn row(api: ApiKey) -> Option<fn(E) -> Reaction> {
    Some(match api {
        ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate => |_| Report,
        ApiKey::Metadata | ApiKey::ListOffsets | ApiKey::OffsetForLeaderEpoch => |_| Refresh,
        ApiKey::Fetch => fetch,
        ApiKey::FindCoordinator | ApiKey::DescribeGroups => coordinator,
        ApiKey::OffsetFetch => offset_fetch,
        ApiKey::OffsetCommit => offset_commit,
        ApiKey::JoinGroup => join_group,
        ApiKey::SyncGroup | ApiKey::Heartbeat | ApiKey::LeaveGroup => member,
        ApiKey::ConsumerGroupHeartbeat => consumer_group_heartbeat,
        ApiKey::ShareGroupHeartbeat => share_group_heartbeat,
        ApiKey::ShareFetch => share_fetch,
        ApiKey::ShareAcknowledge => share_acknowledge,
        ApiKey::InitProducerId
        | ApiKey::AddPartitionsToTxn
        | ApiKey::AddOffsetsToTxn
        | ApiKey::EndTxn => transaction,
        ApiKey::TxnOffsetCommit => txn_offset_commit,
        ApiKey::ListGroups
        | ApiKey::DeleteGroups
        | ApiKey::OffsetDelete
        | ApiKey::ConsumerGroupDescribe
        | ApiKey::ShareGroupDescribe
        | ApiKey::DescribeShareGroupOffsets
        | ApiKey::AlterShareGroupOffsets
        | ApiKey::DeleteShareGroupOffsets => coordinator,
        ApiKey::CreateTopics
        | ApiKey::CreatePartitions
        | ApiKey::DeleteTopics
        | ApiKey::DescribeConfigs
        | ApiKey::IncrementalAlterConfigs => controller,
        // The producer has Produce's row, which must also say whether a batch may be written.
        _ => return None,
    })
}

fn fetch(code: E) -> Reaction {
    match code {
        E::UNKNOWN_TOPIC_OR_PARTITION
        | E::LEADER_NOT_AVAILABLE
        | E::NOT_LEADER_OR_FOLLOWER
        | E::REPLICA_NOT_AVAILABLE
        | E::KAFKA_STORAGE_ERROR
        | E::FENCED_LEADER_EPOCH
        | E::OFFSET_NOT_AVAILABLE
        | E::UNKNOWN_TOPIC_ID
        | E::INCONSISTENT_TOPIC_ID => Refresh,
        E::UNKNOWN_LEADER_EPOCH
        | E::UNKNOWN_SERVER_ERROR
        | E::REQUEST_TIMED_OUT
        | E::OFFSET_OUT_OF_RANGE => Retry,
        _ => Report,
    }
}

/// What any request to a coordinator can meet.
fn coordinator(code: E) -> Reaction {
    match code {
        E::COORDINATOR_LOAD_IN_PROGRESS => Retry,
        E::COORDINATOR_NOT_AVAILABLE
        | E::NOT_COORDINATOR
        | E::REQUEST_TIMED_OUT
        | E::NETWORK_EXCEPTION => FindCoordinator,
        _ => Report,
    }
}

/// `REQUEST_TIMED_OUT` is reported, since the controller may still make the change.
fn controller(code: E) -> Reaction {
    match code {
        E::NOT_CONTROLLER => Refresh,
        E::THROTTLING_QUOTA_EXCEEDED => Retry,
        _ => Report,
    }
}

/// What any request in the name of a group's member can meet.
fn member(code: E) -> Reaction {
    match code {
        E::FENCED_INSTANCE_ID => Fatal,
        E::UNKNOWN_MEMBER_ID | E::FENCED_MEMBER_EPOCH | E::ILLEGAL_GENERATION => Lost,
        E::REBALANCE_IN_PROGRESS | E::STALE_MEMBER_EPOCH => Rejoin,
        _ => coordinator(code),
    }
}

fn offset_fetch(code: E) -> Reaction {
    match code {
        E::UNSTABLE_OFFSET_COMMIT | E::STALE_MEMBER_EPOCH | E::UNKNOWN_TOPIC_OR_PARTITION => Retry,
        E::UNKNOWN_TOPIC_ID => Refresh,
        _ => coordinator(code),
    }
}

fn offset_commit(code: E) -> Reaction {
    match code {
        E::GROUP_ID_NOT_FOUND => Lost,
        E::UNKNOWN_TOPIC_OR_PARTITION | E::UNKNOWN_TOPIC_ID => Refresh,
        _ => member(code),
    }
}

fn join_group(code: E) -> Reaction {
    match code {
        E::INCONSISTENT_GROUP_PROTOCOL
        | E::INVALID_GROUP_ID
        | E::INVALID_SESSION_TIMEOUT
        | E::UNSUPPORTED_VERSION
        | E::GROUP_MAX_SIZE_REACHED => Fatal,
        _ => member(code),
    }
}

/// KIP-848 makes every code fatal that it gives no other meaning.
fn consumer_group_heartbeat(code: E) -> Reaction {
    match (code, coordinator(code)) {
        (E::UNKNOWN_MEMBER_ID | E::FENCED_MEMBER_EPOCH, _) => Lost,
        (E::UNKNOWN_SERVER_ERROR, _) => Report,
        (_, Report) => Fatal,
        (_, reaction) => reaction,
    }
}

/// `GROUP_ID_NOT_FOUND` is the answer to a join when the group is of another kind, and to a later
/// heartbeat when the group was deleted. Only the caller knows which it sent.
fn share_group_heartbeat(code: E) -> Reaction {
    match code {
        E::GROUP_ID_NOT_FOUND | E::GROUP_MAX_SIZE_REACHED => Report,
        _ => consumer_group_heartbeat(code),
    }
}

/// After an error of the share session, asking again means opening a new session.
fn share_fetch(code: E) -> Reaction {
    match code {
        E::SHARE_SESSION_NOT_FOUND
        | E::INVALID_SHARE_SESSION_EPOCH
        | E::SHARE_SESSION_LIMIT_REACHED => Retry,
        // The leader passes on what the share coordinator, which stores its state, told it.
        E::COORDINATOR_NOT_AVAILABLE | E::COORDINATOR_LOAD_IN_PROGRESS | E::NOT_COORDINATOR => {
            Retry
        }
        E::FENCED_STATE_EPOCH => Refresh,
        _ => fetch(code),
    }
}

/// Also for the acknowledgements that a ShareFetch carries. Only `Retry` allows sending them again:
/// locks do not move to a new leader, so after `Refresh` they have failed, as after `Report`.
fn share_acknowledge(code: E) -> Reaction {
    match code {
        E::UNKNOWN_TOPIC_OR_PARTITION
        | E::NOT_LEADER_OR_FOLLOWER
        | E::FENCED_LEADER_EPOCH
        | E::FENCED_STATE_EPOCH
        | E::UNKNOWN_TOPIC_ID => Refresh,
        E::REQUEST_TIMED_OUT
        | E::KAFKA_STORAGE_ERROR
        | E::COORDINATOR_NOT_AVAILABLE
        | E::COORDINATOR_LOAD_IN_PROGRESS
        | E::NOT_COORDINATOR => Retry,
        _ => Report,
    }
}

/// What any request to a transaction's coordinator can meet. `Report` means that the transaction
/// cannot commit.
fn transaction(code: E) -> Reaction {
    match code {
        E::PRODUCER_FENCED
        | E::INVALID_PRODUCER_EPOCH
        | E::INVALID_PRODUCER_ID_MAPPING
        | E::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => Fatal,
        E::CONCURRENT_TRANSACTIONS | E::UNKNOWN_SERVER_ERROR | E::OPERATION_NOT_ATTEMPTED => Retry,
        E::UNKNOWN_TOPIC_OR_PARTITION => Refresh,
        _ => coordinator(code),
    }
}

/// A group's coordinator cannot tell a fenced producer from one whose transaction has timed out.
/// The abort that follows does. Offsets go by name, so those of a missing topic are not sent again:
/// they would be stored for a new topic of that name.
fn txn_offset_commit(code: E) -> Reaction {
    match code {
        E::PRODUCER_FENCED | E::INVALID_PRODUCER_EPOCH | E::UNKNOWN_TOPIC_OR_PARTITION => Report,
        _ => transaction(code),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_code_means_different_things_to_different_apis() {
        let reactions = [ApiKey::Fetch, ApiKey::OffsetFetch, ApiKey::ConsumerGroupHeartbeat]
            .map(|api| Reaction::to(api, E::UNKNOWN_TOPIC_OR_PARTITION));
        assert_eq!(reactions, [Refresh, Retry, Fatal]);
    }

    #[test]
    fn a_lack_of_access_is_reported_whatever_the_api() {
        for &api in ApiKey::ALL.iter().filter(|&&api| row(api).is_some()) {
            assert_eq!(Reaction::to(api, E::TOPIC_AUTHORIZATION_FAILED), Report, "{api}");
        }
    }
}
