//! The one table that says what each error code means to a consumer.

use ottla_protocol::{ApiKey, ErrorCode};

use crate::error::Error;

/// What to do about an error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reaction {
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
    pub(crate) fn to(api: ApiKey, code: ErrorCode) -> Self {
        use {ApiKey as A, ErrorCode as E};
        match (api, code) {
            (_, E::TOPIC_AUTHORIZATION_FAILED | E::GROUP_AUTHORIZATION_FAILED) => Self::Report,

            (
                A::Fetch,
                E::UNKNOWN_TOPIC_OR_PARTITION
                | E::LEADER_NOT_AVAILABLE
                | E::NOT_LEADER_OR_FOLLOWER
                | E::REPLICA_NOT_AVAILABLE
                | E::KAFKA_STORAGE_ERROR
                | E::FENCED_LEADER_EPOCH
                | E::OFFSET_NOT_AVAILABLE
                | E::UNKNOWN_TOPIC_ID
                | E::INCONSISTENT_TOPIC_ID,
            ) => Self::Refresh,
            (
                A::Fetch,
                E::UNKNOWN_LEADER_EPOCH
                | E::UNKNOWN_SERVER_ERROR
                | E::REQUEST_TIMED_OUT
                | E::OFFSET_OUT_OF_RANGE,
            ) => Self::Retry,
            (A::Fetch, _) => Self::Report,
            (A::ListOffsets | A::OffsetForLeaderEpoch, _) => Self::Refresh,

            (_, E::COORDINATOR_LOAD_IN_PROGRESS) => Self::Retry,
            (
                _,
                E::COORDINATOR_NOT_AVAILABLE
                | E::NOT_COORDINATOR
                | E::REQUEST_TIMED_OUT
                | E::NETWORK_EXCEPTION,
            ) => Self::FindCoordinator,
            (A::FindCoordinator, _) => Self::Report,
            (
                A::OffsetFetch,
                E::UNSTABLE_OFFSET_COMMIT | E::STALE_MEMBER_EPOCH | E::UNKNOWN_TOPIC_OR_PARTITION,
            ) => Self::Retry,
            (A::OffsetFetch, _) => Self::Report,

            (_, E::FENCED_INSTANCE_ID) => Self::Fatal,
            (_, E::UNKNOWN_MEMBER_ID | E::FENCED_MEMBER_EPOCH) => Self::Lost,
            (A::ConsumerGroupHeartbeat, E::UNKNOWN_SERVER_ERROR) => Self::Report,
            (A::ConsumerGroupHeartbeat, _) => Self::Fatal,
            (_, E::ILLEGAL_GENERATION) | (A::OffsetCommit, E::GROUP_ID_NOT_FOUND) => Self::Lost,
            (_, E::REBALANCE_IN_PROGRESS | E::STALE_MEMBER_EPOCH) => Self::Rejoin,
            (A::OffsetCommit, E::UNKNOWN_TOPIC_OR_PARTITION) => Self::Refresh,
            (
                A::JoinGroup,
                E::INCONSISTENT_GROUP_PROTOCOL
                | E::INVALID_GROUP_ID
                | E::INVALID_SESSION_TIMEOUT
                | E::UNSUPPORTED_VERSION
                | E::GROUP_MAX_SIZE_REACHED,
            ) => Self::Fatal,
            _ => Self::Report,
        }
    }
}

/// A failed attempt at something that will be tried again.
#[derive(Clone, Debug)]
pub(crate) enum Setback {
    /// It usually heals, so the application hears of it only if it lasts.
    Passing(Error),
    /// It will not heal unless somebody acts.
    Lasting(Error),
}

impl Setback {
    pub(crate) fn new(reaction: Reaction, error: Error) -> Self {
        match reaction {
            Reaction::Report | Reaction::Fatal => Self::Lasting(error),
            _ => Self::Passing(error),
        }
    }

    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Passing(error) | Self::Lasting(error) => error,
        }
    }
}

/// Classifies a failure of the transport.
impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error {
            Error::Connection { .. } => Self::Passing(error),
            _ => Self::Lasting(error),
        }
    }
}
