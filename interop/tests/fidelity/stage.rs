//! Real Kafka as the place where [`rules`](crate::rules) are played.

use ottla_interop::{Kafka, KafkaBuilder, Library, Record, Version, unique};
use ottla_protocol::messages::{FetchResponse, FindCoordinatorRequest, OffsetFetchRequest};
use tokio::{net::TcpStream, sync::OnceCell};

use crate::client::{Client, fetch};

pub(crate) struct Stage {
    kafka: &'static Kafka,
    pub(crate) topic: String,
    pub(crate) group: String,
}

fn builder() -> KafkaBuilder {
    Kafka::builder().property("transaction.abort.timed.out.transaction.cleanup.interval.ms", 200)
}

impl Stage {
    pub(crate) async fn new(partitions: i32) -> Self {
        static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
        let builder = builder().property("group.consumer.migration.policy", "disabled");
        Self::on(KAFKA.get_or_init(async || builder.start().await.unwrap()).await, partitions).await
    }

    /// Kafka 3.9, which has only version 1 of transactions.
    pub(crate) async fn on_3_9(partitions: i32) -> Self {
        static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
        let builder = builder().version(Version::V3_9);
        Self::on(KAFKA.get_or_init(async || builder.start().await.unwrap()).await, partitions).await
    }

    /// Kafka 2.1.
    pub(crate) async fn on_2_1(partitions: i32) -> Self {
        static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
        let builder = builder().version(Version::V2_1);
        Self::on(KAFKA.get_or_init(async || builder.start().await.unwrap()).await, partitions).await
    }

    /// One partition, on a broker that keeps offsets for a minute.
    pub(crate) async fn with_short_retention() -> Self {
        static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
        let builder = Kafka::builder()
            .property("offsets.retention.minutes", 1)
            .property("offsets.retention.check.interval.ms", 1000);
        Self::on(KAFKA.get_or_init(async || builder.start().await.unwrap()).await, 1).await
    }

    async fn on(kafka: &'static Kafka, partitions: i32) -> Self {
        let topic = kafka.topic("rule", partitions).await.unwrap();
        let stage = Self { kafka, topic, group: unique("rule") };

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
        Client::new(TcpStream::connect(self.kafka.address()).await.unwrap())
    }

    /// Appends one batch.
    pub(crate) async fn append(&self, partition: i32, timestamps: &[i64]) {
        let producer = self.kafka.producer(Library::Java).set("linger.ms", 1000);
        let record = |&time| Record::new("value").partition(partition).timestamp(time);
        let records = timestamps.iter().map(record);
        producer.open().await.unwrap().send(&self.topic, records).await.unwrap();
    }

    /// Appends two records in a transaction, which stays open while the result lives.
    pub(crate) async fn append_undecided(&self, partition: i32) -> impl Sized {
        let producer = self.kafka.producer(Library::Java).transactional().open().await.unwrap();
        producer.begin().await.unwrap();
        let records = ["one", "two"].map(|value| Record::new(value).partition(partition));
        producer.send(&self.topic, records).await.unwrap();
        producer
    }
}
