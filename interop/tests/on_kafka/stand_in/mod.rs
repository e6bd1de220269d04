//! The testkit's types, backed by one real broker that all tests share.
//!
//! Each has the methods that need no hook. Any other call or field resolves through `Deref` to the
//! testkit's own type, so that every test compiles, and ends that test when it is reached.

mod group;
mod names;
mod relay;

use std::collections::BTreeMap;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use ottla_interop::{Admin, Kafka, Library, Producer, Record};
use ottla_protocol::messages::{MetadataRequest, MetadataRequestTopic};
use ottla_protocol::{ApiKey, Request, TopicId, TopicPartition};
use testkit::{Batch, Connecting};
use tokio::{runtime::Runtime, sync::watch, time::sleep};

pub(crate) use self::group::{Commit, Group};
use self::{group::Seen, names::Names};
use crate::every_test::needs_the_testkit;
use crate::support::{GROUP, TOPIC};

macro_rules! otherwise_the_testkit {
    ($($name:ident),*) => {$(
        impl std::ops::Deref for $name {
            type Target = testkit::$name;

            fn deref(&self) -> &Self::Target {
                $crate::every_test::needs_the_testkit()
            }
        }
    )*};
}
use otherwise_the_testkit;

otherwise_the_testkit!(Cluster, Link, Partition);

/// Waits for the harness without yielding, so that no time passes on the test's paused clock.
fn now<T: Send>(call: impl Future<Output = T> + Send) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(call)).join().unwrap())
}

const LARGEST_BATCH: usize = 8 << 20;

struct Broker {
    kafka: Kafka,
    admin: Admin,
    /// One test at a time, since a flush would cut another's batch short.
    producer: Mutex<Producer>,
}

static BROKER: LazyLock<Broker> = LazyLock::new(|| {
    let start = async {
        // The paused clock can fall behind the real one, and heartbeats with it.
        let kafka = Kafka::builder().property("group.consumer.session.timeout.ms", 60_000);
        let kafka = kafka.property("message.max.bytes", LARGEST_BATCH).start().await?;
        // Only the flush at the end of a call sends a batch.
        let producer = kafka.producer(Library::Java).set("linger.ms", 5000);
        let producer = producer.set("batch.size", 256 << 10).set("max.request.size", LARGEST_BATCH);
        let producer = Mutex::new(producer.open().await?);
        // The first look-up creates the offsets topic, which the coordinator then has to load.
        let admin = kafka.admin();
        admin.committed("nobody", "nothing").await?;
        anyhow::Ok(Broker { kafka, admin, producer })
    };
    now(start).unwrap()
});

/// What one test has done on the broker.
#[derive(Default)]
struct World {
    names: Names,
    /// The end of each log, by topic.
    ends: Mutex<BTreeMap<String, Vec<i64>>>,
    /// Also of topics that were deleted since.
    topic_names: Mutex<BTreeMap<TopicId, String>>,
    logs_changed: watch::Sender<()>,
    requests: Mutex<BTreeMap<ApiKey, usize>>,
    /// Those that the broker accepted, by group.
    commits: Mutex<BTreeMap<String, Vec<Commit>>>,
    /// Tests look at a group far more often than a request can have changed it.
    seen: Mutex<Seen>,
}

pub(crate) struct ClusterBuilder;

impl ClusterBuilder {
    /// One broker stands for any number, since only a hook can tell them apart.
    pub(crate) fn brokers(self, _: usize) -> Self {
        self
    }

    pub(crate) fn release(self, _: testkit::Release) -> Self {
        needs_the_testkit()
    }

    pub(crate) fn max_version(self, _: ApiKey, _: i16) -> Self {
        needs_the_testkit()
    }

    pub(crate) fn offsets_retention(self, _: Duration) -> Self {
        needs_the_testkit()
    }

    pub(crate) fn racks<const N: usize>(self, _: [&str; N]) -> Self {
        needs_the_testkit()
    }

    pub(crate) fn replication_factor(self, _: usize) -> Self {
        needs_the_testkit()
    }

    pub(crate) fn session_timeouts(self, _: RangeInclusive<Duration>) -> Self {
        needs_the_testkit()
    }

    pub(crate) fn charge_fetch_limits_in_advance(self) -> Self {
        needs_the_testkit()
    }

    pub(crate) fn fetch_session_slots(self, _: usize) -> Self {
        needs_the_testkit()
    }

    pub(crate) fn start(self) -> Cluster {
        Cluster::new()
    }
}

#[derive(Clone)]
pub(crate) struct Cluster(Arc<World>);

impl Cluster {
    pub(crate) fn new() -> Self {
        let world = World::default();
        // A consumer may use these before the test does.
        for name in [GROUP, TOPIC, "refunds", "orders-eu"] {
            world.names.alias(name);
        }
        Self(Arc::new(world))
    }

    pub(crate) fn builder() -> ClusterBuilder {
        ClusterBuilder
    }

    pub(crate) fn bootstrap_servers(&self) -> String {
        BROKER.kafka.address().to_owned()
    }

    pub(crate) fn connector(
        &self,
    ) -> impl Fn(String, u16) -> Connecting + Clone + Send + Sync + use<> {
        let world = self.0.clone();
        move |_, _| Box::pin(std::future::ready(io::Result::Ok(relay::connect(world.clone()))))
    }

    pub(crate) fn link(&self, _: impl AsRef<str>) -> Link {
        Link(self.clone())
    }

    pub(crate) fn create_topic(&self, name: &str, partitions: i32) -> TopicId {
        let alias = self.0.names.alias(name);
        now(BROKER.admin.create_topic(&alias, partitions, &[])).unwrap();
        self.0.ends.lock().unwrap().insert(name.into(), vec![0; partitions as usize]);
        let topic = MetadataRequestTopic { name: Some(alias), ..Default::default() };
        let request = MetadataRequest {
            topics: Some(vec![topic]),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        let id = relay::ask(&request).topics[0].topic_id;
        self.0.topic_names.lock().unwrap().insert(id, name.into());
        id
    }

    pub(crate) fn delete_topic(&self, name: &str) {
        now(BROKER.admin.delete_topic(&self.0.names.alias(name))).unwrap();
        self.0.ends.lock().unwrap().remove(name);
        self.0.forget_groups();
        self.0.logs_changed.send_replace(());
    }

    pub(crate) fn recreate_topic(&self, name: &str, partitions: i32) -> TopicId {
        self.delete_topic(name);
        self.create_topic(name, partitions)
    }

    pub(crate) fn add_partitions(&self, topic: &str, count: i32) {
        let total = self.partitions(topic).len() + count as usize;
        now(BROKER.admin.add_partitions(&self.0.names.alias(topic), total as i32)).unwrap();
        self.0.ends.lock().unwrap().get_mut(topic).unwrap().resize(total, 0);
    }

    pub(crate) fn partition(&self, topic: &str, partition: i32) -> Partition {
        Partition { world: self.0.clone(), id: TopicPartition::new(topic, partition) }
    }

    pub(crate) fn partitions(&self, topic: &str) -> Vec<Partition> {
        let count = self.0.ends.lock().unwrap().get(topic).map_or(0, Vec::len);
        (0..count as i32).map(|number| self.partition(topic, number)).collect()
    }

    pub(crate) fn group(&self, id: &str) -> Group {
        Group::new(self.0.clone(), id)
    }

    pub(crate) fn request_count<R: Request>(&self) -> usize {
        self.0.requests.lock().unwrap().get(&R::KEY).copied().unwrap_or(0)
    }

    pub(crate) async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            sleep(Duration::from_millis(20)).await;
        }
    }
}

pub(crate) struct Link(Cluster);

impl Link {
    pub(crate) fn connector(
        &self,
    ) -> impl Fn(String, u16) -> Connecting + Clone + Send + Sync + use<> {
        self.0.connector()
    }
}

#[derive(Clone)]
pub(crate) struct Partition {
    world: Arc<World>,
    id: TopicPartition,
}

impl Partition {
    pub(crate) fn topic_partition(&self) -> &TopicPartition {
        &self.id
    }

    pub(crate) fn end_offset(&self) -> i64 {
        self.world.ends.lock().unwrap()[self.id.topic()][self.id.partition() as usize]
    }

    pub(crate) fn append(&self, records: impl Into<Batch>) -> Range<i64> {
        let (topic, number) = (self.id.topic(), self.id.partition());
        let records = unpack(records.into()).map(|record| record.partition(number));
        let (alias, records) = (self.world.names.alias(topic), Vec::from_iter(records));
        let offsets = now(BROKER.producer.lock().unwrap().send(&alias, records));
        let offsets = offsets.unwrap();
        let written = offsets[0]..offsets[offsets.len() - 1] + 1;
        self.world.ends.lock().unwrap().get_mut(topic).unwrap()[number as usize] = written.end;
        self.world.logs_changed.send_replace(());
        written
    }

    pub(crate) fn trim_to(&self, offset: i64) {
        let topic = self.world.names.alias(self.id.topic());
        now(BROKER.admin.delete_records(&topic, self.id.partition(), offset)).unwrap();
        self.world.logs_changed.send_replace(());
    }
}

/// A batch shows its records only once a log has them.
fn unpack(batch: Batch) -> impl Iterator<Item = Record> {
    let cluster = testkit::Cluster::new();
    cluster.create_topic(TOPIC, 1);
    let log = cluster.partition(TOPIC, 0);
    log.append(batch);
    log.records().into_iter().map(|(_, given)| {
        let mut record = given.value().map(Record::new).unwrap_or_default();
        record = given.key().into_iter().fold(record, Record::key);
        record = given.timestamp().into_iter().fold(record, Record::timestamp);
        given.headers().fold(record, |record, (key, value)| record.header(key, value))
    })
}
