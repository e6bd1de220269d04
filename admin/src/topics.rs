//! Listing, describing, creating, growing and deleting topics.

use std::collections::BTreeMap;

use ottla_client::wire::check_topic;
use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{
        CreatableTopic, CreatableTopicConfig, CreatePartitionsRequest, CreatePartitionsTopic,
        CreateTopicsRequest, DeleteTopicsRequest, MetadataResponseTopic,
    },
};

use crate::{
    Admin, Error, Results,
    batch::{Batch, names},
    call::{Failure, check},
};

/// What a request says for the broker's `num.partitions` or `default.replication.factor`.
const BROKERS_DEFAULT: i16 = -1;

/// A topic to create.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: i32,
    replication_factor: i16,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with the broker's defaults. Before Kafka 2.4, both numbers must be given.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: BROKERS_DEFAULT.into(),
            replication_factor: BROKERS_DEFAULT,
            configs: BTreeMap::new(),
        }
    }

    /// Sets the number of partitions.
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions, ..self }
    }

    /// Sets the number of replicas of each partition.
    pub fn replication_factor(self, replication_factor: i16) -> Self {
        Self { replication_factor, ..self }
    }

    /// Gives one of the topic's settings, such as `cleanup.policy`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(name.into(), value.into());
        self
    }

    fn to_wire(&self) -> CreatableTopic {
        let configs = self.configs.iter().map(|(name, value)| CreatableTopicConfig {
            name: name.clone(),
            value: Some(value.clone()),
            ..Default::default()
        });
        CreatableTopic {
            name: self.name.clone(),
            num_partitions: self.partitions,
            replication_factor: self.replication_factor,
            configs: configs.collect(),
            ..Default::default()
        }
    }
}

/// A topic, as one broker knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
    pub is_internal: bool,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionDescription>,
}

/// Where a partition lives. Brokers are given by their ids.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDescription {
    /// Its number.
    pub partition: i32,
    /// Its leader; `None` while it is offline.
    pub leader: Option<i32>,
    /// All its replicas, with the preferred leader first.
    pub replicas: Vec<i32>,
    /// The replicas that are in sync.
    pub isr: Vec<i32>,
}

pub(crate) fn described(
    topic: MetadataResponseTopic,
) -> (String, Result<TopicDescription, Failure>) {
    let partitions = topic.partitions.into_iter().map(|found| PartitionDescription {
        partition: found.partition_index,
        leader: (found.leader_id >= 0).then_some(found.leader_id),
        replicas: found.replica_nodes,
        isr: found.isr_nodes,
    });
    let mut partitions = Vec::from_iter(partitions);
    partitions.sort_by_key(|found| found.partition);
    let name = topic.name.unwrap_or_default();
    let (name, checked) = outcome(ApiKey::Metadata, name, topic.error_code, None);
    (name, checked.map(|()| TopicDescription { is_internal: topic.is_internal, partitions }))
}

fn outcome(
    api: ApiKey,
    topic: String,
    code: ErrorCode,
    detail: Option<String>,
) -> (String, Result<(), Failure>) {
    let checked = check(api, code, || Error::topic(&topic, code, detail));
    (topic, checked)
}

impl Admin {
    /// Every topic that this client may describe, Kafka's own included.
    pub async fn list_topics(&self) -> Result<Results<String, TopicDescription>, Error> {
        let mut call = self.call("list_topics");
        let reply = loop {
            let attempt = call.metadata(None).await;
            if let Some(reply) = call.conclude(attempt).await {
                break reply?;
            }
        };
        let topics = reply.topics.into_iter().map(described);
        Ok(topics.map(|(name, found)| (name, found.map_err(Failure::into_error))).collect())
    }

    /// The partitions of these topics, with their leaders and replicas.
    ///
    /// A broker hears of a change a moment after the controller has made it, so a topic that was
    /// only just created can still be [unknown](Error::UnknownTopic).
    pub async fn describe_topics(
        &self,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, TopicDescription> {
        let mut batch = Batch::new(names(topics)).refusing(|name| check_topic(name));
        let mut call = self.call("describe_topics");
        while let Some(pending) = batch.next_round(&mut call).await {
            let reply = call.metadata(Some(&pending)).await;
            let found = reply.map(|reply| reply.topics.into_iter().map(described).collect());
            batch.settle_all(&pending, found);
        }
        batch.finish()
    }

    /// Creates topics. One that exists fails with `TOPIC_ALREADY_EXISTS`.
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Results<String, ()> {
        let topics: BTreeMap<_, _> = topics.into_iter().map(|it| (it.name.clone(), it)).collect();
        let mut batch = Batch::new(topics.keys().cloned()).refusing(|name| check_topic(name));
        let mut call = self.call("create_topics");
        while let Some(pending) = batch.next_round(&mut call).await {
            let request = CreateTopicsRequest {
                topics: pending.iter().map(|name| topics[name].to_wire()).collect(),
                timeout_ms: call.controller_timeout_ms(),
                ..Default::default()
            };
            let outcomes = call.ask_controller(&request).await.map(|reply| {
                let (api, results) = (ApiKey::CreateTopics, reply.topics.into_iter());
                results.map(|it| outcome(api, it.name, it.error_code, it.error_message)).collect()
            });
            batch.settle_all(&pending, outcomes);
        }
        batch.finish()
    }

    /// Grows each topic to the given number of partitions **in all**. That changes the partition
    /// that a key goes to, and cannot be undone.
    #[doc(alias = "add_partitions")]
    pub async fn create_partitions(
        &self,
        totals: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
    ) -> Results<String, ()> {
        let totals: BTreeMap<_, _> =
            totals.into_iter().map(|(name, total)| (name.as_ref().to_owned(), total)).collect();
        let mut batch = Batch::new(totals.keys().cloned()).refusing(|name| check_topic(name));
        let mut call = self.call("create_partitions");
        while let Some(pending) = batch.next_round(&mut call).await {
            let topic = |name: &String| CreatePartitionsTopic {
                name: name.clone(),
                count: totals[name],
                assignments: None,
                ..Default::default()
            };
            let request = CreatePartitionsRequest {
                topics: pending.iter().map(topic).collect(),
                timeout_ms: call.controller_timeout_ms(),
                ..Default::default()
            };
            let outcomes = call.ask_controller(&request).await.map(|reply| {
                let (api, results) = (ApiKey::CreatePartitions, reply.results.into_iter());
                results.map(|it| outcome(api, it.name, it.error_code, it.error_message)).collect()
            });
            batch.settle_all(&pending, outcomes);
        }
        batch.finish()
    }

    /// Deletes topics, with their records.
    pub async fn delete_topics(
        &self,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, ()> {
        let mut batch = Batch::new(names(topics)).refusing(|name| check_topic(name));
        let mut call = self.call("delete_topics");
        while let Some(pending) = batch.next_round(&mut call).await {
            let request = DeleteTopicsRequest {
                topic_names: pending.clone(),
                timeout_ms: call.controller_timeout_ms(),
                ..Default::default()
            };
            let outcomes = call.ask_controller(&request).await.map(|reply| {
                let results = reply.responses.into_iter().map(|it| {
                    let name = it.name.unwrap_or_default();
                    outcome(ApiKey::DeleteTopics, name, it.error_code, it.error_message)
                });
                results.collect()
            });
            batch.settle_all(&pending, outcomes);
        }
        batch.finish()
    }
}
