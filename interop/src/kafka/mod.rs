//! A cluster of real Apache Kafka brokers on loopback ports.

mod broker;
mod builder;
mod port;

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tokio::sync::OnceCell;

pub use self::broker::Broker;
pub use self::builder::{KafkaBuilder, Listener, Version};
pub use self::port::Port;
use crate::process::{Process, Scratch};
use crate::tool::Tool;
use crate::{Admin, Digest, Isolation, Library, ProducerBuilder, Traffic, cache, unique};

/// A running cluster, which ends when this is dropped.
#[derive(Debug)]
pub struct Kafka {
    address: String,
    java: Arc<Tool>,
    librdkafka: OnceCell<Arc<Tool>>,
    brokers: Vec<Broker>,
    /// ZooKeeper or the separate controller.
    _controller: Option<(Process, Port)>,
    _data: Option<Scratch>,
}

impl Kafka {
    /// A cluster of the caller's own: by default, one node of the newest version.
    pub fn builder() -> KafkaBuilder {
        KafkaBuilder::default()
    }

    /// The one default cluster of this process, started on first use. Its users take [`unique`] names and leave
    /// its broker alone. If `OTTLA_KAFKA` holds the address of a cluster that is already running, it is that one.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Result<Kafka>> = OnceCell::const_new();
        let start = async || match std::env::var("OTTLA_KAFKA") {
            Ok(address) => Self::attach(&address).await,
            Err(_) => Self::builder().start().await,
        };
        SHARED
            .get_or_init(start)
            .await
            .as_ref()
            .map_err(|error| anyhow!("cannot start Kafka: {error:#}"))
    }

    /// Uses a cluster that is already running on this machine. It has no [`Broker`]s to control.
    pub async fn attach(address: &str) -> Result<Self> {
        // Tests create and delete topics, which must never happen to a real cluster by mistake.
        for broker in address.split(',') {
            let socket = broker.parse::<std::net::SocketAddr>();
            ensure!(
                socket.is_ok_and(|socket| socket.ip().is_loopback()),
                "expected 127.0.0.1:PORT, found {broker:?}"
            );
            tokio::net::TcpStream::connect(broker)
                .await
                .map_err(|error| anyhow!("no broker at {broker}: {error}"))?;
        }
        let java = java_tool(address, false).await?;
        let address = address.to_owned();
        Ok(Self {
            address,
            java,
            librdkafka: OnceCell::new(),
            brokers: Vec::new(),
            _controller: None,
            _data: None,
        })
    }

    /// The plain-text addresses of all brokers, as `bootstrap.servers` takes them.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The same for an extra [`Listener`].
    ///
    /// # Panics
    /// If there is no such listener.
    pub fn address_of(&self, listener: &str) -> String {
        self.brokers.iter().map(|broker| broker.address_of(listener)).collect::<Vec<_>>().join(",")
    }

    /// The brokers, whose ids count from 1.
    pub fn brokers(&self) -> &[Broker] {
        &self.brokers
    }

    /// The broker with this id.
    ///
    /// # Panics
    /// If there is none.
    pub fn broker(&self, id: i32) -> &Broker {
        self.brokers
            .iter()
            .find(|broker| broker.id() == id)
            .unwrap_or_else(|| panic!("no broker {id}"))
    }

    /// Java's admin client.
    pub fn admin(&self) -> Admin {
        Admin::new(self.java.clone())
    }

    /// Creates a topic with a [`unique`] name and a replica on every broker, and returns the name.
    pub async fn topic(&self, prefix: &str, partitions: i32) -> Result<String> {
        self.topic_with(prefix, partitions, &[]).await
    }

    /// As [`topic`](Self::topic), with topic settings.
    pub async fn topic_with(
        &self,
        prefix: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Result<String> {
        let topic = unique(prefix);
        self.admin().create_topic(&topic, partitions, configs).await?;
        Ok(topic)
    }

    /// Begins the settings of a producer.
    pub fn producer(&self, library: Library) -> ProducerBuilder<'_> {
        ProducerBuilder::new(self, library)
    }

    /// Starts writing `per_second` records a second, to each partition of `topic` in turn.
    pub async fn traffic(&self, topic: &str, per_second: u32) -> Result<Traffic> {
        Traffic::start(self.java.clone(), topic, per_second).await
    }

    /// What Java's consumer reads from the start of `topic` to its present end.
    pub async fn digest(&self, topic: &str, isolation: Isolation) -> Result<Digest> {
        Digest::read(&self.java, topic, isolation).await
    }

    pub(crate) async fn tool(&self, library: Library) -> Result<Arc<Tool>> {
        let start = async || {
            Tool::spawn("producer.py", cache::python("producer.py").await?.arg(&self.address))
        };
        match library {
            Library::Java => Ok(self.java.clone()),
            Library::Librdkafka => self.librdkafka.get_or_try_init(start).await.cloned(),
        }
    }
}

async fn java_tool(address: &str, full_speed: bool) -> Result<Arc<Tool>> {
    Tool::spawn("Tool.java", jvm(Version::default(), full_speed).await?.args(["Tool", address]))
}

async fn jvm(version: Version, full_speed: bool) -> Result<std::process::Command> {
    let mut command = if full_speed {
        cache::java_at_full_speed(version).await?
    } else {
        cache::java(version).await?
    };
    command.arg(if full_speed { "-Xmx3g" } else { "-Xmx1g" });
    Ok(command)
}
