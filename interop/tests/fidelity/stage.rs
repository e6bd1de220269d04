//! The broker on which a rule is played, with a topic and a group of the rule's own.

use std::time::Duration;

use ottla_interop::{Kafka, Resource, Version, unique};
use ottla_protocol::{
    ErrorCode,
    messages::{FetchResponse, FindCoordinatorRequest, OffsetFetchRequest},
    records::{BatchBuilder, NewRecord},
};
use ottla_raw_client::{
    client::{Client, fetch},
    producer::{Producer, Protocol},
};
use ottla_testkit::{Cluster, Release};
use tokio::{net::TcpStream, sync::OnceCell};

#[derive(Clone, Copy)]
pub(crate) enum Setup {
    Newest,
    /// It has only version 1 of transactions.
    Kafka3_9,
    Kafka2_1,
    /// The newest, keeping offsets for a minute.
    ShortRetention,
}

impl Setup {
    /// All rules with one setup share a broker.
    async fn kafka(self) -> &'static Kafka {
        static BROKERS: [OnceCell<Kafka>; 4] = [const { OnceCell::const_new() }; 4];
        let builder = Kafka::builder()
            // A rule's members send heartbeats only when it needs them to, and the broker may be slow.
            .property("group.consumer.session.timeout.ms", 60_000)
            .property("transaction.abort.timed.out.transaction.cleanup.interval.ms", 200);
        let builder = match self {
            Self::Newest => builder.property("group.consumer.migration.policy", "disabled"),
            Self::Kafka3_9 => builder.version(Version::V3_9),
            Self::Kafka2_1 => builder.version(Version::V2_1),
            Self::ShortRetention => builder
                .property("offsets.retention.minutes", 1)
                .property("offsets.retention.check.interval.ms", 1000),
        };
        BROKERS[self as usize].get_or_init(async || builder.start().await.unwrap()).await
    }

    fn testkit(self) -> Cluster {
        let builder = Cluster::builder();
        let builder = match self {
            Self::Newest => builder,
            Self::Kafka3_9 => builder.release(Release::V3_9),
            Self::Kafka2_1 => builder.release(Release::V2_1),
            Self::ShortRetention => builder.offsets_retention(Duration::from_secs(60)),
        };
        builder.start()
    }
}

enum Broker {
    Kafka(&'static Kafka),
    Testkit(Cluster),
}

pub(crate) struct Stage {
    broker: Broker,
    pub(crate) topic: String,
    pub(crate) group: String,
}

impl Stage {
    pub(crate) async fn new(partitions: i32) -> Self {
        Self::on(Setup::Newest, partitions).await
    }

    pub(crate) async fn on(setup: Setup, partitions: i32) -> Self {
        let (broker, topic) = if cfg!(feature = "kafka") {
            let kafka = setup.kafka().await;
            (Broker::Kafka(kafka), kafka.topic("rule", partitions).await.unwrap())
        } else {
            tokio::time::pause();
            let (cluster, topic) = (setup.testkit(), unique("rule"));
            cluster.create_topic(&topic, partitions);
            (Broker::Testkit(cluster), topic)
        };
        let stage = Self { broker, topic, group: unique("rule") };

        // The first look-up creates the offsets topic, which the coordinator then has to load.
        let mut client = stage.client().await;
        let find = FindCoordinatorRequest { key: stage.group.clone(), ..Default::default() };
        client.until_in(2, &find, |found| found.error_code.is_ok()).await;
        let ask = OffsetFetchRequest { group_id: stage.group.clone(), ..Default::default() };
        client.until_in(5, &ask, |offsets| offsets.error_code.is_ok()).await;
        for partition in 0..partitions {
            let request = fetch(&stage.topic, &[(partition, 0)]);
            let is_led = |it: &FetchResponse| it.responses[0].partitions[0].error_code.is_ok();
            client.until_in(10, &request, is_led).await;
        }
        stage
    }

    pub(crate) async fn client(&self) -> Client {
        match &self.broker {
            Broker::Kafka(kafka) => Client::new(TcpStream::connect(kafka.address()).await.unwrap()),
            Broker::Testkit(cluster) => {
                let address = cluster.bootstrap_servers();
                let (host, port) = address.split_once(':').unwrap();
                Client::new(cluster.connector()(host.into(), port.parse().unwrap()).await.unwrap())
            }
        }
    }

    /// Changes settings of the stage's share group.
    pub(crate) async fn configure_group(&self, configs: &[(&str, &str)]) {
        match &self.broker {
            Broker::Kafka(kafka) => {
                kafka.admin().alter_configs(Resource::Group(&self.group), configs).await.unwrap();
            }
            Broker::Testkit(cluster) => {
                let group = cluster.share_group(&self.group);
                configs.iter().for_each(|(name, value)| group.set_config(name, value));
            }
        }
    }

    pub(crate) async fn idempotent_producer(&self) -> Producer {
        let mut producer = Producer::new(self.client().await, &self.topic, Protocol::V2).await;
        assert_eq!(producer.init().await, ErrorCode::NONE);
        producer
    }

    /// All of a stage's producers have one transactional id, so each fences those before it.
    pub(crate) async fn transactional_producer(&self, protocol: Protocol) -> Producer {
        let mut producer = Producer::new(self.client().await, &self.topic, protocol).await;
        producer.take_over(&self.group).await;
        producer
    }

    /// Appends one batch.
    pub(crate) async fn append(&self, partition: i32, timestamps: &[i64]) {
        let records =
            timestamps.iter().map(|&time| NewRecord::new().value("value").timestamp(time));
        let batch = records.fold(BatchBuilder::new(0), BatchBuilder::record).build().unwrap();
        let mut producer = Producer::new(self.client().await, &self.topic, Protocol::V2).await;
        producer.send(&producer.request(partition, batch)).await.unwrap();
    }

    /// Appends two records in a transaction, and leaves it open.
    pub(crate) async fn append_undecided(&self, partition: i32) {
        self.transactional_producer(Protocol::V2).await.write(partition, 0, 2).await.unwrap();
    }
}
