//! Records written by other clients.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tool::Tool;
use crate::{Kafka, unique};

/// Whose producer writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// Apache Kafka's own.
    Java,
    /// librdkafka, through its Python binding.
    Librdkafka,
}

/// A value of `compression.type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    /// All five.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Kafka's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

/// A record to write. The default has no key and no value, and goes to partition 0.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Record {
    partition: i32,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
    timestamp: Option<i64>,
}

impl Record {
    /// A record with a value.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    /// Sets the partition. With -1 the producer's partitioner chooses.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    /// Sets the key.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: Option<&[u8]>) -> Self {
        self.headers.push((name.to_owned(), value.map(<[u8]>::to_vec)));
        self
    }

    /// Sets the time of creation, in milliseconds since 1970.
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }
}

/// Records that the producer makes up itself, with 12-byte keys and JSON-like values.
#[derive(Clone, Copy, Debug, Serialize)]
#[must_use]
pub struct Bulk {
    count: u64,
    value_size: usize,
    keys: u64,
    run: u64,
    varied: bool,
}

impl Bulk {
    /// `count` records with distinct keys and values of 100 bytes, to each partition in turn.
    pub fn new(count: u64) -> Self {
        Self { count, value_size: 100, keys: 100_000_000, run: 1, varied: false }
    }

    /// Sets the size of a value.
    pub fn value_size(self, value_size: usize) -> Self {
        Self { value_size, ..self }
    }

    /// Cycles through this many keys.
    pub fn keys(self, keys: u64) -> Self {
        Self { keys, ..self }
    }

    /// Writes this many records to a partition before going on to the next.
    pub fn run(self, run: u64) -> Self {
        Self { run, ..self }
    }

    /// Mixes in null, empty and shorter keys and values, headers, and timestamps out of order.
    pub fn varied(self) -> Self {
        Self { varied: true, ..self }
    }
}

/// The identity of a group member, by which the coordinator fences a transaction's offsets.
#[derive(Clone, Debug, Serialize)]
pub struct GroupMetadata {
    /// The group.
    pub group_id: String,
    /// The generation, or the member epoch.
    pub generation: i32,
    /// The member.
    pub member_id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
}

/// Settings of a producer to open.
#[derive(Debug)]
#[must_use]
pub struct ProducerBuilder<'a> {
    kafka: &'a Kafka,
    library: Library,
    config: BTreeMap<String, String>,
}

impl<'a> ProducerBuilder<'a> {
    pub(crate) fn new(kafka: &'a Kafka, library: Library) -> Self {
        Self { kafka, library, config: BTreeMap::new() }
    }

    /// Sets any setting, by the library's own name.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.config.insert(key.to_owned(), value.to_string());
        self
    }

    /// Compresses batches.
    pub fn codec(self, codec: Codec) -> Self {
        self.set("compression.type", codec.name())
    }

    /// Makes it transactional.
    pub fn transactional(self) -> Self {
        self.set("transactional.id", unique("transactions")).set("transaction.timeout.ms", 600_000)
    }

    /// Opens the producer.
    pub async fn open(self) -> Result<Producer> {
        let producer =
            Producer { tool: self.kafka.tool(self.library).await?, name: unique("producer") };
        producer.call::<()>("open", json!({ "config": self.config })).await?;
        Ok(producer)
    }
}

/// An idempotent producer. Each call returns when the cluster has acknowledged everything in it.
#[derive(Debug)]
pub struct Producer {
    tool: Arc<Tool>,
    name: String,
}

impl Producer {
    async fn call<T: DeserializeOwned>(&self, op: &str, mut args: Value) -> Result<T> {
        args["producer"] = json!(self.name);
        self.tool.call(op, args).await
    }

    /// Writes records, and returns their offsets.
    pub async fn send(
        &self,
        topic: &str,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<Vec<i64>> {
        let records: Vec<_> = records.into_iter().collect();
        self.call("send", json!({ "topic": topic, "records": records })).await
    }

    /// Writes generated records.
    pub async fn send_bulk(&self, topic: &str, bulk: Bulk) -> Result<()> {
        self.call("send_bulk", json!({ "topic": topic, "bulk": bulk })).await
    }

    /// Begins a transaction, which stays open until [`commit`](Self::commit) or [`abort`](Self::abort).
    pub async fn begin(&self) -> Result<()> {
        self.call("begin", json!({})).await
    }

    /// Adds a group's offsets, by partition of `topic`, to the transaction.
    pub async fn send_offsets(
        &self,
        group: &GroupMetadata,
        topic: &str,
        offsets: &[(i32, i64)],
    ) -> Result<()> {
        self.call("send_offsets", json!({ "group": group, "topic": topic, "offsets": offsets }))
            .await
    }

    /// Commits the transaction. Its markers reach the log a moment later.
    pub async fn commit(&self) -> Result<()> {
        self.call("commit_transaction", json!({})).await
    }

    /// Aborts the transaction. Its markers reach the log a moment later.
    pub async fn abort(&self) -> Result<()> {
        self.call("abort_transaction", json!({})).await
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.tool.tell("close", json!({ "producer": self.name }));
    }
}
