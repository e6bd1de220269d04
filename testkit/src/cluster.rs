use std::{fmt, io, sync::Arc};

use ottla_protocol::{Request, TopicId, TopicPartition};
use tokio::task::AbortHandle;

use crate::{
    Broker, ClusterBuilder, Connecting, Connection, Group, Link, Partition, Received, Release,
    Rule, ShareGroup, TransactionalId, TransactionalProducer,
    network::{Route, Target, Transport},
    nodes::{Node, Status},
    settings::Settings,
    state::Shared,
    sync::wait_for,
    topics::is_valid_name,
};

/// A Kafka cluster inside the test's own process.
///
/// Clones share it, and it stops when the last one is dropped. Changes take effect before the call
/// returns. A call that makes no sense, such as one that names a topic that does not exist, panics:
/// that is a mistake in the test.
///
/// A hook that owns a clone keeps the cluster running. Give it a [`Partition`], [`Group`] or
/// [`Broker`] instead, which do not.
#[derive(Clone)]
pub struct Cluster(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    timer: AbortHandle,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.timer.abort();
        self.shared.hooks.clear();
        self.shared.control(|state| state.network.shut_down());
    }
}

impl Cluster {
    /// Starts one broker, reached through [`connector`](Self::connector).
    ///
    /// # Panics
    /// Outside a tokio runtime.
    #[track_caller]
    #[expect(clippy::new_without_default, reason = "it starts a task and needs a runtime")]
    pub fn new() -> Self {
        Self::builder().start()
    }

    /// For more brokers, TCP ports, racks, older releases and group timings.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    #[track_caller]
    pub(crate) fn start(settings: Settings, transport: Transport) -> io::Result<Self> {
        assert!(!settings.racks.is_empty(), "a cluster needs at least one broker");
        assert!(settings.replication_factor > 0, "a partition needs at least one replica");
        let shared = Shared::new(settings);
        let timer = tokio::spawn(shared.clone().run_timer()).abort_handle();
        let cluster = Self(Arc::new(Running { shared: shared.clone(), timer }));
        shared.control(|state| {
            state.network.transport = transport;
            if shared.settings.release >= Release::V4_2 {
                state.transactions.set_version(2);
            }
            for (id, rack) in (0..).zip(shared.settings.racks.clone()) {
                let (host, port) = state.network.bind(&shared, Target::Broker(id))?;
                let (status, sessions) = (Status::Running, Default::default());
                state.nodes.0.push(Node { id, host, port, rack, status, sessions });
            }
            state.network.any_broker_address = state.network.bind(&shared, Target::AnyBroker)?;
            io::Result::Ok(())
        })?;
        Ok(cluster)
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Every broker's present `host:port`, with commas between them.
    pub fn bootstrap_servers(&self) -> String {
        self.brokers().iter().map(Broker::address).collect::<Vec<_>>().join(",")
    }

    /// A `host:port` that leads to the first running broker wherever that is, as a load balancer or
    /// a DNS name would. Metadata never lists it.
    pub fn load_balancer(&self) -> String {
        let (host, port) = &self.shared().state().network.any_broker_address;
        format!("{host}:{port}")
    }

    /// A function from host and port to an in-memory connection, for the client under test.
    pub fn connector(
        &self,
    ) -> impl Fn(String, u16) -> Connecting + Clone + Send + Sync + 'static + use<> {
        self.all_links().connector()
    }

    /// One client's part of the network: the connections made by this link's connector.
    pub fn link(&self, label: impl AsRef<str>) -> Link {
        let route = Route { label: Some(label.as_ref().into()), broker: None };
        Link { shared: self.shared().clone(), route }
    }

    /// The whole network, TCP connections included.
    pub fn all_links(&self) -> Link {
        Link { shared: self.shared().clone(), route: Route::default() }
    }

    /// One broker. Ids count from 0.
    #[track_caller]
    pub fn broker(&self, id: i32) -> Broker {
        assert!(self.shared().state().nodes.get(id).is_some(), "there is no broker {id}");
        Broker { shared: self.shared().clone(), id }
    }

    /// All brokers, running or not, except those that were [removed](Broker::remove).
    pub fn brokers(&self) -> Vec<Broker> {
        let broker = |node: &Node| Broker { shared: self.shared().clone(), id: node.id };
        self.shared().state().nodes.members().map(broker).collect()
    }

    /// Creates a topic. Partition `p` is led by broker `p` modulo their number, if that is running.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: i32) -> TopicId {
        assert!(is_valid_name(name), "{name:?} is not a name that Kafka allows for a topic");
        assert!(self.topic_id(name).is_none(), "topic {name:?} exists already");
        assert!(partitions > 0, "topic {name:?} needs at least one partition");
        self.shared().control(|state| {
            let id = state.topics.create(name);
            state.add_partitions(name, partitions, &self.shared().settings);
            id
        })
    }

    /// Adds `count` more partitions to a topic.
    #[track_caller]
    pub fn add_partitions(&self, topic: &str, count: i32) {
        self.require(topic);
        self.shared().control(|state| state.add_partitions(topic, count, &self.shared().settings));
    }

    /// Deletes a topic, and the offsets that groups have committed for it.
    #[track_caller]
    pub fn delete_topic(&self, name: &str) {
        self.require(name);
        self.shared().control(|state| state.delete_topic(name));
    }

    /// Deletes a topic and creates it again, empty and with a new id.
    #[track_caller]
    pub fn recreate_topic(&self, name: &str, partitions: i32) -> TopicId {
        self.delete_topic(name);
        self.create_topic(name, partitions)
    }

    /// The id of a topic, if it exists.
    pub fn topic_id(&self, name: &str) -> Option<TopicId> {
        self.shared().state().topics.get(name).map(|topic| topic.id)
    }

    #[track_caller]
    fn require(&self, topic: &str) {
        assert!(self.topic_id(topic).is_some(), "there is no topic {topic:?}");
    }

    /// Answers `TOPIC_AUTHORIZATION_FAILED` for a topic, whether or not it exists.
    pub fn deny_topic(&self, name: &str) {
        self.shared().control(|state| {
            state.denied_topics.insert(name.to_owned());
            state.metadata_version += 1;
        });
    }

    /// Undoes [`deny_topic`](Self::deny_topic).
    pub fn allow_topic(&self, name: &str) {
        self.shared().control(|state| {
            state.denied_topics.remove(name);
            state.metadata_version += 1;
        });
    }

    /// One partition: its records, its log and its leader.
    #[track_caller]
    pub fn partition(&self, topic: &str, partition: i32) -> Partition {
        let id = TopicPartition::new(topic, partition);
        let partition = Partition { shared: self.shared().clone(), id };
        partition.require();
        partition
    }

    /// All partitions of a topic, in order.
    #[track_caller]
    pub fn partitions(&self, topic: &str) -> Vec<Partition> {
        self.require(topic);
        let count = self.shared().state().topics.get(topic).map_or(0, |t| t.partitions.len());
        (0..).take(count).map(|partition| self.partition(topic, partition)).collect()
    }

    /// A producer with an id of its own, for records and offsets in transactions.
    pub fn transactional_producer(&self) -> TransactionalProducer {
        TransactionalProducer::new(self.shared().clone())
    }

    /// A client's `transactional.id`: its transaction and its coordinator. It need not be in use yet.
    pub fn transactional_id(&self, id: &str) -> TransactionalId {
        TransactionalId { shared: self.shared().clone(), id: id.to_owned() }
    }

    /// Changes the feature `transaction.version`, which clients read from ApiVersions. It starts
    /// at 2 (KIP-890).
    ///
    /// # Panics
    /// If the level is not 0, 1 or 2, or the release is older than Kafka 4, which has no such feature.
    #[track_caller]
    pub fn set_transaction_version(&self, level: i16) {
        assert!(self.shared().settings.release >= Release::V4_2, "only Kafka 4 has this feature");
        assert!((0..=2).contains(&level), "there is no transaction version {level}");
        self.shared().control(|state| state.transactions.set_version(level));
    }

    /// One consumer group: its members, its commits and its coordinator. It need not exist yet.
    pub fn group(&self, id: &str) -> Group {
        Group { shared: self.shared().clone(), id: id.to_owned() }
    }

    /// One share group: its settings, and what became of its records. It need not exist yet.
    pub fn share_group(&self, id: &str) -> ShareGroup {
        ShareGroup { shared: self.shared().clone(), id: id.to_owned() }
    }

    /// Starts a hook for requests of one type.
    pub fn on<R: Request>(&self) -> Rule<R> {
        Rule::new(self.shared().clone()).when(|received| received.api_key == R::KEY)
    }

    /// Starts a hook for requests of every type.
    pub fn on_any(&self) -> Rule<Received> {
        Rule::new(self.shared().clone())
    }

    /// Removes all hooks. What is being held stays so until its [`Hold`](crate::Hold) is released.
    pub fn clear_hooks(&self) {
        self.shared().hooks.clear();
    }

    /// How many requests of one type have arrived.
    pub fn request_count<R: Request>(&self) -> usize {
        self.shared().state().traffic.counts.get(&R::KEY).copied().unwrap_or(0)
    }

    /// How many requests have arrived in all.
    pub fn total_requests(&self) -> usize {
        self.shared().state().traffic.counts.values().sum()
    }

    /// The requests of one type in the [log](Self::request_log), oldest first.
    pub fn requests<R: Request>(&self) -> Vec<R> {
        self.shared().state().traffic.log.iter().filter_map(Received::body).cloned().collect()
    }

    /// The [latest](ClusterBuilder::request_log_len) requests, oldest first.
    pub fn request_log(&self) -> Vec<Received> {
        self.shared().state().traffic.log.iter().cloned().collect()
    }

    /// The open connections, oldest first.
    pub fn connections(&self) -> Vec<Connection> {
        self.all_links().connections()
    }

    /// How many connections have ever been accepted.
    pub fn total_connections(&self) -> u64 {
        self.shared().state().network.accepted
    }

    /// Waits until `condition` holds. It is checked again whenever the cluster changes, so it
    /// should look at nothing else. Cancel-safe.
    ///
    /// ```no_run
    /// # async fn test(cluster: ottla_testkit::Cluster) {
    /// let group = cluster.group("billing");
    /// cluster.wait_until(|| group.committed("orders", 0) == Some(100)).await;
    /// # }
    /// ```
    pub async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        wait_for(&self.shared().changed, || condition().then_some(())).await;
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.bootstrap_servers()).finish()
    }
}
