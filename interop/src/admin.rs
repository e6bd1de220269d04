//! Topics, groups and leaders, through Java's admin client.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

use crate::tool::{Tool, settings};
use crate::{Partition, eventually};

/// Changes and describes a cluster. A call that changes topics returns once the change shows.
#[derive(Clone, Debug)]
pub struct Admin {
    tool: Arc<Tool>,
}

/// A partition as the cluster sees it.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct PartitionState {
    /// Its leader, if it has one.
    pub leader: Option<i32>,
    /// Its replicas, the preferred leader first.
    pub replicas: Vec<i32>,
    /// Those that are in sync.
    pub isr: Vec<i32>,
}

/// A group as its coordinator sees it.
#[derive(Clone, Debug, Deserialize)]
pub struct Group {
    /// `Stable`, `Empty`, `PreparingRebalance`, `Reconciling` and so on.
    pub state: String,
    /// `Classic` or `Consumer`.
    pub kind: String,
    /// The assignor in use.
    pub assignor: String,
    /// The coordinator's node id.
    pub coordinator: i32,
    /// Its members.
    pub members: Vec<GroupMember>,
}

/// A member as its coordinator sees it.
#[derive(Clone, Debug, Deserialize)]
pub struct GroupMember {
    /// The id that the coordinator knows it by.
    pub member_id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// What it is assigned.
    pub partitions: BTreeSet<Partition>,
}

/// A group's commit for one partition.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Committed {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch that came with it.
    pub leader_epoch: Option<i32>,
    /// The text that came with it.
    pub metadata: String,
}

/// A commit in the coordinator's own log.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct StoredCommit {
    /// When the coordinator accepted it, in milliseconds since 1970.
    pub timestamp: u64,
    /// The partition's number.
    pub partition: i32,
    /// The next offset to read.
    pub offset: i64,
}

/// Something that has settings.
#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    /// A topic.
    Topic(&'a str),
    /// A KIP-848 group.
    Group(&'a str),
    /// One broker.
    Broker(i32),
    /// Every broker.
    Cluster,
}

/// Who may become leader.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Election {
    /// The first replica, if it is in sync.
    Preferred,
    /// Any live replica of a partition without a leader, even if records are lost.
    Unclean,
}

impl Admin {
    pub(crate) fn new(tool: Arc<Tool>) -> Self {
        Self { tool }
    }

    /// The ids of the live brokers.
    pub async fn brokers(&self) -> Result<BTreeSet<i32>> {
        self.tool.call("brokers", json!({})).await
    }

    /// Creates a topic with up to three replicas.
    pub async fn create_topic(
        &self,
        topic: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Result<()> {
        let args =
            json!({ "topic": topic, "partitions": partitions, "configs": settings(configs) });
        self.tool.call::<()>("create_topic", args).await?;
        self.led(topic, usize::try_from(partitions)?).await
    }

    /// Creates a topic with these replicas for each partition, the leader first.
    pub async fn create_topic_on(
        &self,
        topic: &str,
        replicas: &[&[i32]],
        configs: &[(&str, &str)],
    ) -> Result<()> {
        let args = json!({ "topic": topic, "replicas": replicas, "configs": settings(configs) });
        self.tool.call::<()>("create_topic", args).await?;
        self.led(topic, replicas.len()).await
    }

    /// Only a leader that is ready answers a request for offsets.
    async fn led(&self, topic: &str, partitions: usize) -> Result<()> {
        eventually("leaders", || async { Ok(self.end_offsets(topic).await?.len() == partitions) })
            .await
    }

    /// The names of all topics but Kafka's own.
    pub async fn topics(&self) -> Result<BTreeSet<String>> {
        self.tool.call("topics", json!({})).await
    }

    /// Deletes a topic.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        self.tool.call::<()>("delete_topic", json!({ "topic": topic })).await?;
        eventually("the topic to go", || async { Ok(!self.topics().await?.contains(topic)) }).await
    }

    /// Raises a topic's number of partitions to `total`.
    pub async fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        self.tool.call::<()>("add_partitions", json!({ "topic": topic, "total": total })).await?;
        self.led(topic, usize::try_from(total)?).await
    }

    /// Moves the start of a log up to `before`.
    pub async fn delete_records(&self, topic: &str, partition: i32, before: i64) -> Result<()> {
        self.tool
            .call(
                "delete_records",
                json!({ "topic": topic, "partition": partition, "before": before }),
            )
            .await
    }

    /// Sets some settings and leaves the rest. Needs Kafka 2.3.
    pub async fn alter_configs(
        &self,
        resource: Resource<'_>,
        configs: &[(&str, &str)],
    ) -> Result<()> {
        let (kind, name) = match resource {
            Resource::Topic(topic) => ("TOPIC", topic.to_owned()),
            Resource::Group(group) => ("GROUP", group.to_owned()),
            Resource::Broker(id) => ("BROKER", id.to_string()),
            Resource::Cluster => ("BROKER", String::new()),
        };
        self.tool
            .call(
                "alter_configs",
                json!({ "kind": kind, "name": name, "configs": settings(configs) }),
            )
            .await
    }

    /// Moves a partition to these replicas. The leader stays if it is among them.
    pub async fn reassign(&self, topic: &str, partition: i32, replicas: &[i32]) -> Result<()> {
        let args = json!({ "topic": topic, "partition": partition, "replicas": replicas });
        self.tool.call::<()>("reassign", args).await?;
        eventually("the reassignment", || async {
            let state = self.partition(topic, partition).await?;
            Ok(state.replicas == replicas
                && state.leader.is_some_and(|leader| replicas.contains(&leader)))
        })
        .await
    }

    /// Holds an election, unless none is needed.
    pub async fn elect_leader(
        &self,
        topic: &str,
        partition: i32,
        election: Election,
    ) -> Result<()> {
        self.tool
            .call(
                "elect_leader",
                json!({ "topic": topic, "partition": partition, "election": election }),
            )
            .await
    }

    /// Makes one of a partition's replicas its leader. On `__consumer_offsets` 0, this moves every group's coordinator.
    pub async fn move_leader(&self, topic: &str, partition: i32, leader: i32) -> Result<()> {
        let mut replicas = self.partition(topic, partition).await?.replicas;
        replicas.sort_by_key(|&replica| replica != leader);
        anyhow::ensure!(
            replicas.first() == Some(&leader),
            "{topic}-{partition} has no replica on broker {leader}"
        );
        self.reassign(topic, partition, &replicas).await?;
        eventually("the leader to move", || async {
            self.elect_leader(topic, partition, Election::Preferred).await?;
            Ok(self.partition(topic, partition).await?.leader == Some(leader))
        })
        .await
    }

    /// A topic's partitions, in order.
    pub async fn describe_topic(&self, topic: &str) -> Result<Vec<PartitionState>> {
        self.tool.call("describe_topic", json!({ "topic": topic })).await
    }

    /// One partition.
    pub async fn partition(&self, topic: &str, partition: i32) -> Result<PartitionState> {
        let state = self.describe_topic(topic).await?.into_iter().nth(usize::try_from(partition)?);
        state.with_context(|| format!("no partition {topic}-{partition}"))
    }

    /// Waits until every replica of a topic is in sync.
    pub async fn in_sync(&self, topic: &str) -> Result<()> {
        eventually("replicas to catch up", || async {
            Ok(self
                .describe_topic(topic)
                .await?
                .iter()
                .all(|state| state.isr.len() == state.replicas.len()))
        })
        .await
    }

    /// The first offset of each partition.
    pub async fn beginning_offsets(&self, topic: &str) -> Result<BTreeMap<i32, i64>> {
        self.tool.call("offsets", json!({ "topic": topic, "end": false })).await
    }

    /// The high watermark of each partition.
    pub async fn end_offsets(&self, topic: &str) -> Result<BTreeMap<i32, i64>> {
        self.tool.call("offsets", json!({ "topic": topic, "end": true })).await
    }

    /// Describes a group.
    pub async fn describe_group(&self, group: &str) -> Result<Group> {
        self.tool.call("describe_group", json!({ "group": group })).await
    }

    /// A group's commits on a topic, by partition.
    pub async fn committed(&self, group: &str, topic: &str) -> Result<BTreeMap<i32, Committed>> {
        self.tool.call("committed", json!({ "group": group, "topic": topic })).await
    }

    /// As [`committed`](Self::committed), with the offsets alone.
    pub async fn committed_offsets(&self, group: &str, topic: &str) -> Result<BTreeMap<i32, i64>> {
        let commits = self.committed(group, topic).await?;
        Ok(commits.into_iter().map(|(partition, commit)| (partition, commit.offset)).collect())
    }

    /// Every commit of a group on a topic that compaction has left in `__consumer_offsets`, oldest first.
    pub async fn commit_history(&self, group: &str, topic: &str) -> Result<Vec<StoredCommit>> {
        self.tool.call("commit_history", json!({ "group": group, "topic": topic })).await
    }

    /// Limits a client. `quota` is `consumer_byte_rate` or `producer_byte_rate`.
    pub async fn set_quota(
        &self,
        client_id: &str,
        quota: &str,
        bytes_per_second: u64,
    ) -> Result<()> {
        let args = json!({ "client_id": client_id, "quota": quota, "rate": bytes_per_second });
        self.tool.call("set_quota", args).await
    }

    /// Sets one commit of a group that has no members.
    pub async fn commit(
        &self,
        group: &str,
        topic: &str,
        partition: i32,
        offset: i64,
        metadata: &str,
    ) -> Result<()> {
        let args = json!({ "group": group, "topic": topic, "partition": partition, "offset": offset, "metadata": metadata });
        self.tool.call("commit", args).await
    }
}
