use std::{collections::BTreeMap, io, ops::RangeInclusive, time::Duration};

use ottla_protocol::ApiKey;

use crate::{Cluster, network::Transport};

/// The Kafka release that a cluster passes for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Release {
    /// No flexible versions, static members, follower fetching or topic ids. Heartbeats and
    /// commits between join and sync get `REBALANCE_IN_PROGRESS`.
    V2_1,
    /// Topic ids in metadata, but not in fetches.
    V2_8,
    /// Everything but KIP-848 groups.
    V3_9,
    /// A KIP-848 commit needs the member's exact epoch.
    V4_2,
    /// A KIP-848 commit may carry an older epoch, for partitions held since then.
    #[default]
    V4_4,
}

impl Release {
    fn max_version(self, key: ApiKey) -> Option<i16> {
        let (v2_1, v2_8, v3_9) = match key {
            ApiKey::Fetch => (10, 12, 17),
            ApiKey::ListOffsets => (4, 6, 9),
            ApiKey::Metadata => (7, 11, 12),
            ApiKey::OffsetCommit => (6, 8, 9),
            ApiKey::OffsetFetch => (5, 7, 9),
            ApiKey::FindCoordinator => (2, 3, 6),
            ApiKey::JoinGroup => (3, 7, 9),
            ApiKey::Heartbeat => (2, 4, 4),
            ApiKey::LeaveGroup | ApiKey::SyncGroup => (2, 5, 5),
            ApiKey::SaslHandshake => (1, 1, 1),
            ApiKey::ApiVersions => (2, 3, 4),
            ApiKey::OffsetForLeaderEpoch => (2, 4, 4),
            ApiKey::SaslAuthenticate => (0, 2, 2),
            ApiKey::ConsumerGroupHeartbeat => (-1, -1, 0),
            _ => (-1, -1, -1),
        };
        let max = match self {
            Self::V2_1 => v2_1,
            Self::V2_8 => v2_8,
            Self::V3_9 => v3_9,
            Self::V4_2 | Self::V4_4 => i16::MAX,
        };
        (max >= 0).then_some(max)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) racks: Vec<Option<String>>,
    pub(crate) replication_factor: usize,
    pub(crate) release: Release,
    max_versions: BTreeMap<ApiKey, i16>,
    pub(crate) fetch_session_slots: usize,
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) session_timeouts: RangeInclusive<Duration>,
    pub(crate) consumer_heartbeat_interval: Duration,
    pub(crate) consumer_session_timeout: Duration,
    pub(crate) request_log_len: usize,
}

impl Settings {
    /// What the brokers advertise. A cap below our oldest version leaves a range that no client of
    /// ours can use, as an older broker's would be.
    pub(crate) fn versions(&self, key: ApiKey) -> Option<RangeInclusive<i16>> {
        let (min, max) = key.versions().into_inner();
        let cap = self.max_versions.get(&key).copied().unwrap_or(max);
        let max = max.min(cap).min(self.release.max_version(key)?);
        (max >= 0).then_some(min.min(max)..=max)
    }
}

/// Sets a [`Cluster`] up. Made by [`Cluster::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterBuilder(Settings);

impl Default for ClusterBuilder {
    fn default() -> Self {
        Self(Settings {
            racks: vec![None],
            replication_factor: 3,
            release: Release::default(),
            max_versions: BTreeMap::new(),
            fetch_session_slots: 1000,
            initial_rebalance_delay: Duration::ZERO,
            session_timeouts: Duration::from_millis(1)..=Duration::from_secs(30 * 60),
            consumer_heartbeat_interval: Duration::from_millis(500),
            consumer_session_timeout: Duration::from_secs(45),
            request_log_len: 10_000,
        })
    }
}

impl ClusterBuilder {
    /// How many brokers there are, with ids from 0. One by default.
    pub fn brokers(mut self, count: usize) -> Self {
        self.0.racks.resize(count, None);
        self
    }

    /// One broker for each rack given. Leaders then send a client that names its rack to a replica
    /// there, as Kafka's `RackAwareReplicaSelector` does.
    pub fn racks(mut self, racks: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.racks = racks.into_iter().map(|rack| Some(rack.into())).collect();
        self
    }

    /// How many brokers hold each partition: 3 by default, or all if there are fewer.
    pub fn replication_factor(mut self, replicas: usize) -> Self {
        self.0.replication_factor = replicas;
        self
    }

    /// Advertises that release's API versions and behaves as it does. The newest by default.
    pub fn release(mut self, release: Release) -> Self {
        self.0.release = release;
        self
    }

    /// Advertises nothing above `version` for one API. A negative version hides the API.
    pub fn max_version(mut self, key: ApiKey, version: i16) -> Self {
        self.0.max_versions.insert(key, version);
        self
    }

    /// How many fetch sessions a broker keeps, 1,000 by default. Further clients get none.
    #[doc(alias = "max.incremental.fetch.session.cache.slots")]
    pub fn fetch_session_slots(mut self, slots: usize) -> Self {
        self.0.fetch_session_slots = slots;
        self
    }

    /// How long an empty classic group waits for more members. Zero by default; Kafka's is 3 s.
    #[doc(alias = "group.initial.rebalance.delay.ms")]
    pub fn initial_rebalance_delay(mut self, delay: Duration) -> Self {
        self.0.initial_rebalance_delay = delay;
        self
    }

    /// The session timeouts that classic members may ask for. From 1 ms to 30 min by default;
    /// Kafka's start at 6 s.
    #[doc(alias = "group.min.session.timeout.ms", alias = "group.max.session.timeout.ms")]
    pub fn session_timeouts(mut self, allowed: RangeInclusive<Duration>) -> Self {
        self.0.session_timeouts = allowed;
        self
    }

    /// How often KIP-848 members are told to send heartbeats. 500 ms by default; Kafka's is 5 s.
    #[doc(alias = "group.consumer.heartbeat.interval.ms")]
    pub fn consumer_heartbeat_interval(mut self, interval: Duration) -> Self {
        self.0.consumer_heartbeat_interval = interval;
        self
    }

    /// How long a KIP-848 member may go without a heartbeat. 45 s by default.
    #[doc(alias = "group.consumer.session.timeout.ms")]
    pub fn consumer_session_timeout(mut self, timeout: Duration) -> Self {
        self.0.consumer_session_timeout = timeout;
        self
    }

    /// How many of the latest requests [`Cluster::request_log`] keeps. 10,000 by default.
    pub fn request_log_len(mut self, requests: usize) -> Self {
        self.0.request_log_len = requests;
        self
    }

    /// Starts a cluster that is reached only through [`Cluster::connector`]. It opens no socket, so
    /// it works on tokio's paused clock.
    ///
    /// # Panics
    /// Outside a tokio runtime, or with no broker or no replica.
    #[track_caller]
    pub fn start(self) -> Cluster {
        Cluster::start(self.0, Transport::Memory).expect("only sockets can fail to open")
    }

    /// Starts a cluster whose brokers also listen on free TCP ports of 127.0.0.1.
    ///
    /// # Panics
    /// As [`start`](Self::start) does.
    #[track_caller]
    pub fn listen(self) -> io::Result<Cluster> {
        Cluster::start(self.0, Transport::Tcp)
    }
}
