//! The shape of a cluster, and the broker settings that follow from it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tokio::sync::OnceCell;

use super::broker::{Broker, Endpoint, listening};
use super::{Kafka, Port, java_tool, jvm};
use crate::process::{Process, Scratch};
use crate::{Admin, Proxy};

const CONTROLLER_ID: i32 = 100;
pub(super) const PLAINTEXT: &str = "PLAINTEXT";

/// Settings that make tests quick. Old brokers ignore those that they do not know.
const QUICK: [(&str, &str); 27] = [
    ("auto.create.topics.enable", "false"),
    ("auto.leader.rebalance.enable", "false"),
    ("broker.heartbeat.interval.ms", "500"),
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("group.consumer.min.heartbeat.interval.ms", "200"),
    ("group.consumer.min.session.timeout.ms", "3000"),
    ("group.consumer.session.timeout.ms", "10000"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "1000"),
    ("group.share.assignment.interval.ms", "0"),
    ("group.share.heartbeat.interval.ms", "500"),
    ("group.share.min.heartbeat.interval.ms", "200"),
    ("group.share.min.record.lock.duration.ms", "1000"),
    ("group.share.min.session.timeout.ms", "3000"),
    ("log.cleaner.backoff.ms", "500"),
    ("log.cleaner.dedupe.buffer.size", "8388608"),
    ("log.index.size.max.bytes", "1048576"),
    // Tests write records with timestamps from long ago.
    ("log.retention.ms", "-1"),
    ("offsets.topic.num.partitions", "1"),
    ("replica.lag.time.max.ms", "10000"),
    ("share.coordinator.state.topic.min.isr", "1"),
    ("share.coordinator.state.topic.num.partitions", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("zookeeper.connection.timeout.ms", "60000"),
    ("zookeeper.session.timeout.ms", "18000"),
];

/// A release of Apache Kafka.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Version {
    /// With ZooKeeper
    #[value(name = "2.1.1")]
    V2_1,
    /// With ZooKeeper
    #[value(name = "2.8.2")]
    V2_8,
    /// With KRaft
    #[value(name = "3.9.1")]
    V3_9,
    /// With KRaft
    #[default]
    #[value(name = "4.4.0")]
    V4_4,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(clap::ValueEnum::to_possible_value(self).ok_or(fmt::Error)?.get_name())
    }
}

/// A listener that every broker opens beside the plain one, which the admin client and the producers use.
#[derive(Clone, Debug)]
pub struct Listener {
    name: String,
    protocol: String,
    host: String,
    advertised: Advertised,
}

#[derive(Clone, Copy, Debug)]
enum Advertised {
    Itself,
    Proxy,
    Port(u16),
}

impl Listener {
    /// `protocol` is `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
    pub fn new(name: &str, protocol: &str) -> Self {
        Self {
            name: name.into(),
            protocol: protocol.into(),
            host: "127.0.0.1".into(),
            advertised: Advertised::Itself,
        }
    }

    /// Advertises `localhost` in place of `127.0.0.1`.
    pub fn by_name(self) -> Self {
        Self { host: "localhost".into(), ..self }
    }

    /// Advertises another port, such as that of a [`Port`] where nothing listens.
    pub fn advertised_port(self, port: u16) -> Self {
        Self { advertised: Advertised::Port(port), ..self }
    }

    /// Sends all of this listener's traffic through a [`Proxy`] for each broker.
    pub fn proxied(self) -> Self {
        Self { advertised: Advertised::Proxy, ..self }
    }

    async fn open(&self) -> Result<Endpoint> {
        let port = Port::reserve()?;
        let (advertised, proxy) = match self.advertised {
            Advertised::Itself => (port.address().port(), None),
            Advertised::Port(port) => (port, None),
            Advertised::Proxy => {
                let proxy = Proxy::start(port.address()).await?;
                (proxy.address().port(), Some(proxy))
            }
        };
        let entrance = proxy.as_ref().map_or(port.address(), Proxy::address).port();
        Ok(Endpoint {
            name: self.name.clone(),
            address: format!("{}:{entrance}", self.host),
            advertised: format!("{}:{advertised}", self.host),
            port,
            proxy,
        })
    }
}

/// Settings of a cluster to start.
#[derive(Clone, Debug)]
#[must_use]
pub struct KafkaBuilder {
    version: Version,
    brokers: i32,
    listeners: Vec<Listener>,
    properties: BTreeMap<String, String>,
    jvm_options: Vec<String>,
    full_speed: bool,
}

impl Default for KafkaBuilder {
    fn default() -> Self {
        Self {
            version: Version::default(),
            brokers: 1,
            listeners: vec![Listener::new(PLAINTEXT, PLAINTEXT)],
            properties: BTreeMap::new(),
            jvm_options: Vec::new(),
            full_speed: false,
        }
    }
}

impl KafkaBuilder {
    /// The release to run.
    pub fn version(self, version: Version) -> Self {
        Self { version, ..self }
    }

    /// The number of brokers. Broker `n` is in rack `rack-n`. More than one get a separate controller, so that any
    /// of them can be stopped.
    pub fn brokers(self, brokers: i32) -> Self {
        Self { brokers, ..self }
    }

    /// A line of `server.properties` for every node, which wins over the launcher's own.
    pub fn property(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.properties.insert(key.into(), value.to_string());
        self
    }

    /// An option for the JVM of every node, such as a system property.
    pub fn jvm_option(mut self, option: impl Into<String>) -> Self {
        self.jvm_options.push(option.into());
        self
    }

    /// Adds a listener.
    pub fn listener(mut self, listener: Listener) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Sets the JVMs for throughput instead of a quick start.
    pub fn full_speed(self) -> Self {
        Self { full_speed: true, ..self }
    }

    /// Starts the cluster, downloading Kafka if need be, and waits until every broker serves.
    pub async fn start(self) -> Result<Kafka> {
        ensure!(
            (1..=9).contains(&self.brokers),
            "a cluster has 1 to 9 brokers, not {}",
            self.brokers
        );
        let data = Scratch::new()?;
        let control = Port::reserve()?;
        let cluster_id: String =
            std::iter::repeat_with(fastrand::alphanumeric).take(21).chain(['A']).collect();

        let mut nodes = Vec::new();
        for id in 1..=self.brokers {
            let mut endpoints = Vec::new();
            for listener in &self.listeners {
                endpoints.push(listener.open().await?);
            }
            let properties = self.broker_properties(id, &endpoints, &control);
            nodes.push((id, endpoints, self.node(id, properties, data.path(), &cluster_id).await?));
        }
        let address = nodes
            .iter()
            .map(|(_, endpoints, _)| &*endpoints[0].address)
            .collect::<Vec<_>>()
            .join(",");

        let controller = if self.uses_zookeeper() {
            Some(self.zookeeper(&control, data.path()).await?)
        } else if self.brokers > 1 {
            let mut properties = self.common_properties(CONTROLLER_ID, &control);
            properties.insert("process.roles".into(), "controller".into());
            properties.insert("listeners".into(), format!("CONTROLLER://{}", control.address()));
            let mut command =
                self.node(CONTROLLER_ID, properties, data.path(), &cluster_id).await?;
            Some(Process::spawn("the controller", &mut command, drop)?)
        } else {
            None
        };
        let java = java_tool(&address, self.full_speed).await?;
        let brokers = nodes
            .into_iter()
            .map(|(id, endpoints, command)| {
                Broker::spawn(id, endpoints, command, Admin::new(java.clone()))
            })
            .collect::<Result<Vec<_>>>()?;
        if let Some(controller) = &controller {
            listening(controller, control.address()).await?;
        }
        for broker in &brokers {
            broker.ready().await?;
        }
        let controller = controller.map(|process| (process, control));
        Ok(Kafka {
            address,
            java,
            librdkafka: OnceCell::new(),
            brokers,
            _controller: controller,
            _data: Some(data),
        })
    }

    fn uses_zookeeper(&self) -> bool {
        self.version < Version::V3_9
    }

    fn common_properties(&self, id: i32, control: &Port) -> BTreeMap<String, String> {
        let mut properties: BTreeMap<_, _> =
            QUICK.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let mut set = |key: &str, value: String| properties.insert(key.into(), value);
        for topics in
            ["default", "offsets.topic", "share.coordinator.state.topic", "transaction.state.log"]
        {
            set(&format!("{topics}.replication.factor"), self.brokers.min(3).to_string());
        }
        let protocols: String =
            self.listeners.iter().map(|l| format!(",{}:{}", l.name, l.protocol)).collect();
        set("listener.security.protocol.map", format!("CONTROLLER:PLAINTEXT{protocols}"));
        if self.uses_zookeeper() {
            set("broker.id", id.to_string());
            set("zookeeper.connect", control.address().to_string());
        } else {
            let voter = if self.brokers > 1 { CONTROLLER_ID } else { id };
            set("node.id", id.to_string());
            set("controller.quorum.voters", format!("{voter}@{}", control.address()));
            set("controller.listener.names", "CONTROLLER".into());
            // A lone broker has nobody to hand over to, so being fenced on a busy machine could only do harm.
            set(
                "broker.session.timeout.ms",
                if self.brokers > 1 { "6000" } else { "60000" }.into(),
            );
        }
        properties
    }

    fn broker_properties(
        &self,
        id: i32,
        endpoints: &[Endpoint],
        control: &Port,
    ) -> BTreeMap<String, String> {
        let mut properties = self.common_properties(id, control);
        let mut set = |key: &str, value: String| properties.insert(key.into(), value);
        let mut listeners: Vec<_> =
            endpoints.iter().map(|e| format!("{}://{}", e.name, e.port.address())).collect();
        let advertised: Vec<_> =
            endpoints.iter().map(|e| format!("{}://{}", e.name, e.advertised)).collect();
        if !self.uses_zookeeper() {
            set(
                "process.roles",
                if self.brokers > 1 { "broker" } else { "broker,controller" }.into(),
            );
            if self.brokers == 1 {
                listeners.push(format!("CONTROLLER://{}", control.address()));
            }
        }
        set("listeners", listeners.join(","));
        set("advertised.listeners", advertised.join(","));
        set("inter.broker.listener.name", PLAINTEXT.into());
        set("broker.rack", format!("rack-{id}"));
        properties
    }

    /// Writes a node's settings, and returns the command that starts it.
    async fn node(
        &self,
        id: i32,
        mut properties: BTreeMap<String, String>,
        data: &Path,
        cluster_id: &str,
    ) -> Result<Command> {
        properties.insert("log.dirs".into(), data.join(format!("node-{id}")).display().to_string());
        properties.extend(self.properties.clone());
        let escape = |value: &str| value.replace('\\', "\\\\").replace('\n', "\\n");
        let file = data.join(format!("node-{id}.properties"));
        let lines: String =
            properties.iter().map(|(key, value)| format!("{key}={}\n", escape(value))).collect();
        std::fs::write(&file, lines)?;

        let mut command = jvm(self.version, self.full_speed).await?;
        command.args(&self.jvm_options);
        for coordinator in ["kafka.coordinator.group", "org.apache.kafka.coordinator.group"] {
            command.arg(format!("-Dorg.slf4j.simpleLogger.log.{coordinator}=info"));
        }
        if self.uses_zookeeper() {
            command.arg("kafka.Kafka").arg(file);
        } else {
            command.arg("KraftNode").arg(file).arg(cluster_id);
        }
        Ok(command)
    }

    async fn zookeeper(&self, port: &Port, data: &Path) -> Result<Process> {
        let file = data.join("zookeeper.properties");
        let settings = format!(
            "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={}\nadmin.enableServer=false\nforceSync=no\n",
            data.join("zookeeper").display(),
            port.address().port()
        );
        std::fs::write(&file, settings)?;
        let mut command = jvm(self.version, false).await?;
        Process::spawn(
            "ZooKeeper",
            command.arg("org.apache.zookeeper.server.ZooKeeperServerMain").arg(file),
            drop,
        )
    }
}
