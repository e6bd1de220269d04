//! How a cluster behaves, and the release that it passes for.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use ottla_protocol::ApiKey;

/// The Kafka release that a cluster passes for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Release {
    /// No flexible versions, static members, follower fetching or topic ids. Heartbeats and
    /// commits between join and sync get `REBALANCE_IN_PROGRESS`. A producer that a partition does
    /// not know must start at sequence 0.
    V2_1,
    /// Topic ids in metadata, but not in fetches. A write to a partition that was not added to its
    /// transaction is accepted, and hangs.
    V2_8,
    /// Topic ids in fetches, but not in commits. No KIP-848 groups, and only version 1 of
    /// transactions.
    V3_9,
    /// Topic ids in commits, and version 2 of transactions. A KIP-848 commit needs
    /// the member's exact epoch.
    V4_2,
    /// A KIP-848 commit may carry an older epoch, for partitions held since then.
    #[default]
    V4_4,
}

impl Release {
    fn max_version(self, key: ApiKey) -> Option<i16> {
        let (v2_1, v2_8, v3_9) = match key {
            ApiKey::Produce => (7, 9, 11),
            ApiKey::Fetch => (10, 12, 17),
            ApiKey::ListOffsets => (4, 6, 9),
            ApiKey::Metadata => (7, 11, 12),
            ApiKey::OffsetCommit => (6, 8, 9),
            ApiKey::OffsetFetch => (5, 7, 9),
            ApiKey::FindCoordinator => (2, 3, 6),
            ApiKey::JoinGroup => (3, 7, 9),
            ApiKey::Heartbeat => (2, 4, 4),
            ApiKey::LeaveGroup | ApiKey::SyncGroup | ApiKey::DescribeGroups => (2, 5, 5),
            ApiKey::SaslHandshake => (1, 1, 1),
            ApiKey::ApiVersions => (2, 3, 4),
            ApiKey::OffsetForLeaderEpoch => (2, 4, 4),
            ApiKey::InitProducerId => (1, 4, 5),
            ApiKey::AddPartitionsToTxn => (1, 3, 5),
            ApiKey::AddOffsetsToTxn | ApiKey::EndTxn => (1, 3, 4),
            ApiKey::TxnOffsetCommit => (2, 3, 4),
            ApiKey::SaslAuthenticate => (0, 2, 2),
            ApiKey::ConsumerGroupHeartbeat | ApiKey::ConsumerGroupDescribe => (-1, -1, 0),
            ApiKey::ListGroups => (2, 4, 5),
            ApiKey::CreateTopics => (3, 7, 7),
            ApiKey::DeleteTopics => (3, 6, 6),
            ApiKey::DescribeConfigs => (2, 4, 4),
            ApiKey::CreatePartitions => (1, 3, 3),
            ApiKey::DeleteGroups => (1, 2, 2),
            ApiKey::IncrementalAlterConfigs => (-1, 1, 1),
            ApiKey::OffsetDelete => (-1, 0, 0),
            _ => (-1, -1, -1),
        };
        let max = match self {
            Self::V2_1 => v2_1,
            Self::V2_8 => v2_8,
            Self::V3_9 => v3_9,
            Self::V4_2 if key == ApiKey::TxnOffsetCommit => 5,
            Self::V4_2 | Self::V4_4 => i16::MAX,
        };
        (max >= 0).then_some(max)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) cluster_id: String,
    pub(crate) racks: Vec<Option<String>>,
    pub(crate) replication_factor: usize,
    pub(crate) release: Release,
    pub(crate) max_versions: BTreeMap<ApiKey, i16>,
    pub(crate) fetch_session_slots: usize,
    pub(crate) charges_fetch_limits_in_advance: bool,
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) session_timeouts: RangeInclusive<Duration>,
    pub(crate) consumer_heartbeat_interval: Duration,
    pub(crate) consumer_session_timeout: Duration,
    pub(crate) offsets_retention: Option<Duration>,
    pub(crate) max_batch_bytes: usize,
    pub(crate) transaction_marker_delay: Duration,
    pub(crate) request_log_len: usize,
}

impl Settings {
    /// What the brokers advertise. A cap below our oldest version leaves a range that no client of
    /// ours can use, as an older broker's would be.
    pub(crate) fn versions(&self, key: ApiKey) -> Option<RangeInclusive<i16>> {
        let (min, max) = key.all_versions().into_inner();
        let cap = self.max_versions.get(&key).copied().unwrap_or(max);
        let max = max.min(cap).min(self.release.max_version(key)?);
        (max >= 0).then_some(min.min(max)..=max)
    }
}
