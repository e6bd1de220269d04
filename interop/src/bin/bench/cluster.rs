//! The benchmark's broker and its topics.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ottla_interop::process::Scratch;
use ottla_interop::{Bulk, Kafka, Library, Listener, Port, Proxy, cache};
use serde::{Deserialize, Serialize};

use crate::shape::Shape;

/// How to reach the broker. `--serve` writes it to a file, and `--reuse` reads it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) address: String,
    pub(crate) tls_address: String,
    pub(crate) certificate: PathBuf,
    /// A listener that advertises `proxy_port`, where the process that measures runs a [`Proxy`].
    proxied_address: SocketAddr,
    proxy_port: u16,
}

pub(crate) struct Cluster {
    pub(crate) kafka: Kafka,
    pub(crate) access: Access,
    /// The keys, and the proxy's port.
    _owned: Option<(Scratch, Port)>,
}

impl Cluster {
    pub(crate) async fn start() -> Result<Self> {
        const PASSWORD: &str = "benchmark";
        let keys = Scratch::new()?;
        let (store, certificate) = (keys.path().join("broker.p12"), keys.path().join("broker.pem"));
        let keytool = |action| {
            let mut command = Command::new("keytool");
            command.args([action, "-storepass", PASSWORD, "-keystore"]).arg(&store);
            command
        };
        cache::run(keytool("-genkeypair").args([
            "-keyalg",
            "EC",
            "-dname",
            "CN=127.0.0.1",
            "-ext",
            "san=ip:127.0.0.1",
        ]))?;
        cache::run(keytool("-exportcert").args(["-rfc", "-file"]).arg(&certificate))?;

        let port = Port::reserve()?;
        let proxy_port = port.address().port();
        let kafka = Kafka::builder()
            .full_speed()
            .listener(Listener::new("SSL", "SSL"))
            .listener(Listener::new("PROXIED", "PLAINTEXT").advertised_port(proxy_port))
            .property("ssl.keystore.type", "PKCS12")
            .property("ssl.keystore.location", store.display())
            .property("ssl.keystore.password", PASSWORD)
            .property("socket.send.buffer.bytes", -1)
            .property("log.cleaner.backoff.ms", 3_600_000)
            .start()
            .await?;
        let access = Access {
            address: kafka.address().to_owned(),
            tls_address: kafka.address_of("SSL"),
            certificate,
            proxied_address: kafka.address_of("PROXIED").parse()?,
            proxy_port,
        };
        Ok(Self { kafka, access, _owned: Some((keys, port)) })
    }

    pub(crate) async fn reuse(file: &Path) -> Result<Self> {
        let text =
            std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let access: Access =
            serde_json::from_slice(&text).context("expected a file that --serve wrote")?;
        Ok(Self { kafka: Kafka::attach(&access.address).await?, access, _owned: None })
    }

    /// Clients that start from this proxy's address send everything through it.
    pub(crate) async fn proxy(&self) -> Result<Proxy> {
        Proxy::start_at(self.access.proxy_port, self.access.proxied_address).await
    }

    /// Returns the name of a topic with `records` records of this shape, which it fills unless that has been done.
    pub(crate) async fn fill(&self, shape: &Shape, records: u64) -> Result<String> {
        let Shape { value_size, codec, partitions, batch_size, keys, .. } = *shape;
        let topic =
            format!("bench-{value_size}-{}-{partitions}-{batch_size}-{records}", codec.name());
        let admin = self.kafka.admin();
        if admin.topics().await?.contains(&topic) {
            if admin.end_offsets(&topic).await?.values().sum::<i64>() == i64::try_from(records)? {
                return Ok(topic);
            }
            admin.delete_topic(&topic).await?;
        }
        eprintln!("filling {topic}");
        // The controller refuses to make 10,000 partitions in one step.
        admin
            .create_topic(&topic, partitions.min(5000), &[("max.message.bytes", "100000000")])
            .await?;
        if partitions > 5000 {
            admin.add_partitions(&topic, partitions).await?;
        }
        let producer =
            self.kafka.producer(Library::Java).codec(codec).set("batch.size", batch_size);
        let producer =
            producer.set("linger.ms", 60_000).set("buffer.memory", 256 << 20).open().await?;
        // A partition at a time makes full batches with little memory, but batches of one go faster side by side.
        let run = if batch_size == 0 { 1 } else { records.div_ceil(u64::try_from(partitions)?) };
        producer
            .send_bulk(&topic, Bulk::new(records).value_size(value_size).keys(keys).run(run))
            .await?;
        Ok(topic)
    }
}
