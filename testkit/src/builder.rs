use std::{collections::BTreeMap, io, ops::RangeInclusive, time::Duration};

use ottla_protocol::ApiKey;

use crate::{
    Cluster,
    network::Transport,
    settings::{Release, Settings},
};

/// Sets a [`Cluster`] up. Made by [`Cluster::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterBuilder(Settings);

impl Default for ClusterBuilder {
    fn default() -> Self {
        Self(Settings {
            cluster_id: "b3R0bGEtdGVzdGtpdC0wMQ".to_owned(),
            racks: vec![None],
            replication_factor: 3,
            release: Release::default(),
            max_versions: BTreeMap::new(),
            fetch_session_slots: 1000,
            charges_fetch_limits_in_advance: false,
            initial_rebalance_delay: Duration::ZERO,
            session_timeouts: Duration::from_millis(1)..=Duration::from_secs(30 * 60),
            consumer_heartbeat_interval: Duration::from_millis(500),
            consumer_session_timeout: Duration::from_secs(45),
            offsets_retention: None,
            max_batch_bytes: 1_048_588,
            transaction_marker_delay: Duration::ZERO,
            request_log_len: 10_000,
        })
    }
}

impl ClusterBuilder {
    /// The id that metadata gives for the cluster. All clusters have the same one by default.
    pub fn cluster_id(mut self, id: impl Into<String>) -> Self {
        self.0.cluster_id = id.into();
        self
    }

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

    /// Advertises the versions that Azure Event Hubs has offered, of which the oldest are Fetch 6,
    /// Metadata 5 and Produce 7. So there are no fetch sessions, leader epochs or topic ids. In all
    /// else the cluster behaves as Kafka 3.9.
    pub fn event_hubs_versions(self) -> Self {
        self.release(Release::V3_9)
            .max_version(ApiKey::Produce, 7)
            .max_version(ApiKey::Fetch, 6)
            .max_version(ApiKey::Metadata, 5)
            .max_version(ApiKey::OffsetCommit, 8)
            .max_version(ApiKey::OffsetFetch, 8)
            .max_version(ApiKey::ApiVersions, 3)
    }

    /// Shares out a fetch's byte limit as Redpanda does: each partition whose high watermark is past
    /// the fetch offset uses up its whole partition limit, whatever it returns. A partition that
    /// waits behind an open transaction can then leave nothing for those after it.
    pub fn charge_fetch_limits_in_advance(mut self) -> Self {
        self.0.charges_fetch_limits_in_advance = true;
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

    /// Lets committed offsets expire. By default they never do; Kafka keeps them for 7 days.
    ///
    /// An offset stays while a member subscribes to its topic, or an open transaction is about to
    /// replace it. Otherwise the time counts from its last commit, except in a classic group that
    /// has had members and is now empty, where it counts from when the last one left. So a KIP-848
    /// group loses an old offset together with its last member. An offset goes as soon as it is due,
    /// where Kafka looks every 10 minutes.
    #[doc(alias = "offsets.retention.minutes")]
    pub fn offsets_retention(mut self, retention: Duration) -> Self {
        self.0.offsets_retention = Some(retention);
        self
    }

    /// The largest batch that a client may produce. 1,048,588 bytes by default, as in Kafka.
    #[doc(alias = "message.max.bytes", alias = "max.message.bytes")]
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.0.max_batch_bytes = bytes;
        self
    }

    /// How long after a client ends a transaction its markers are written. Until then its records
    /// and offsets stay undecided, and its producer gets `CONCURRENT_TRANSACTIONS`. Zero by default;
    /// Kafka takes some milliseconds.
    pub fn transaction_marker_delay(mut self, delay: Duration) -> Self {
        self.0.transaction_marker_delay = delay;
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
