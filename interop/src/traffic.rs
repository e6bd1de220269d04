//! A steady stream of records, and the list of those that the cluster promised to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use crate::tool::Tool;
use crate::{Partition, unique};

/// The offsets that a group must consume.
pub type Acknowledged = BTreeMap<Partition, BTreeSet<i64>>;

/// A Java producer that writes in the background, through faults, until it is stopped or dropped.
///
/// Keys cycle through 100 values for each partition. A value is the time of sending, in microseconds since 1970, as text.
#[derive(Debug)]
pub struct Traffic {
    tool: Arc<Tool>,
    name: String,
    topic: String,
}

impl Traffic {
    pub(crate) async fn start(tool: Arc<Tool>, topic: &str, per_second: u32) -> Result<Self> {
        let traffic = Self { tool, name: unique("traffic"), topic: topic.to_owned() };
        let args = json!({ "traffic": traffic.name, "topic": topic, "per_second": per_second });
        traffic.tool.call::<()>("start_traffic", args).await?;
        Ok(traffic)
    }

    /// What has been acknowledged so far.
    pub async fn acknowledged(&self) -> Result<Acknowledged> {
        self.offsets("acknowledged").await
    }

    /// Stops, waits for the answers to what was sent, and returns all that was acknowledged.
    pub async fn stop(self) -> Result<Acknowledged> {
        self.offsets("stop_traffic").await
    }

    async fn offsets(&self, op: &str) -> Result<Acknowledged> {
        let offsets: BTreeMap<i32, BTreeSet<i64>> =
            self.tool.call(op, json!({ "traffic": self.name })).await?;
        Ok(offsets
            .into_iter()
            .map(|(partition, offsets)| (Partition::new(&self.topic, partition), offsets))
            .collect())
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.tool.tell("stop_traffic", json!({ "traffic": self.name }));
    }
}
