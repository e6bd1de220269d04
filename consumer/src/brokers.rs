//! Single attempts at asking brokers about offsets.
//!
//! Only spawned tasks may call these. A future of the application's can be suspended for long, and
//! must not hold a connection that commits need meanwhile.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError},
    time::Duration,
};

use ottla_protocol::{
    ApiKey, ErrorCode, Request, TopicPartition,
    messages::{
        ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic, OffsetFetchRequest,
        OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetForLeaderEpochRequest,
        OffsetForLeaderPartition, OffsetForLeaderTopic,
    },
};
use tokio::sync::Mutex;

use crate::{
    cluster::NodeId,
    coordinator::Coordinator,
    error::Error,
    net::Link,
    offset::{CommitOffset, TimedOffset},
    reaction::{Reaction, Setback},
    shared::Shared,
    state::EpochEnd,
    wire::{self, by_topic},
};

/// The timestamps that ask for the ends of a log.
pub(crate) const EARLIEST: i64 = -2;
pub(crate) const LATEST: i64 = -1;

/// A consumer's id in requests that brokers also send each other.
const NOT_A_REPLICA: i32 = -1;

/// A question about one partition, for its leader.
#[derive(Clone, Debug)]
pub(crate) struct Query<T> {
    pub(crate) name: TopicPartition,
    pub(crate) leader_epoch: Option<i32>,
    pub(crate) what: T,
}

/// What a reply says of each partition.
pub(crate) struct Answers<T> {
    api: ApiKey,
    found: BTreeMap<TopicPartition, (ErrorCode, T)>,
}

impl<T: Clone> Answers<T> {
    fn new(api: ApiKey) -> Self {
        Self { api, found: BTreeMap::new() }
    }

    fn insert(&mut self, topic: &str, partition: i32, code: ErrorCode, value: T) {
        self.found.insert(TopicPartition::new(topic, partition), (code, value));
    }

    /// A partition that the reply leaves out has no answer, which differs from having no offset.
    pub(crate) fn get(&self, name: &TopicPartition) -> Result<T, Setback> {
        let code = match self.found.get(name) {
            Some((code, value)) if code.is_ok() => return Ok(value.clone()),
            Some((code, _)) => *code,
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        Err(Setback::new(Reaction::to(self.api, code), Error::partition(name, code)))
    }
}

pub(crate) struct Brokers {
    pub(crate) shared: Arc<Shared>,
    /// Apart from the group task's connection, so that it works during a join.
    pub(crate) coordinator: Mutex<Coordinator>,
    /// Apart from the fetch connections, where a request may wait for data.
    leaders: std::sync::Mutex<BTreeMap<NodeId, Arc<Mutex<Link>>>>,
}

impl Brokers {
    pub(crate) fn new(shared: &Arc<Shared>) -> Arc<Self> {
        let coordinator = Mutex::new(Coordinator::new(shared, "offsets"));
        Arc::new(Self { shared: Arc::clone(shared), coordinator, leaders: Default::default() })
    }

    /// The request names no member, so no change of generation or epoch can make it stale.
    pub(crate) async fn committed<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<Answers<Option<CommitOffset>>, Setback> {
        let topics = Some(by_topic(
            names.into_iter().map(|name| (name, name.partition())),
            |name, partition_indexes| OffsetFetchRequestTopic {
                name: name.to_owned(),
                partition_indexes,
                ..Default::default()
            },
        ));
        let group_id = self.shared.settings.group();
        let group = OffsetFetchRequestGroup {
            group_id: group_id.clone(),
            topics: topics.clone(),
            ..Default::default()
        };
        let request = OffsetFetchRequest {
            group_id,
            topics,
            groups: vec![group],
            require_stable: true,
            ..Default::default()
        };

        let mut coordinator = self.coordinator.lock().await;
        let mut reply = coordinator.call(&request, Duration::ZERO).await?;
        let (code, topics) = match reply.groups.pop() {
            Some(group) => (group.error_code, group.topics),
            None => (reply.error_code, reply.topics),
        };
        if !code.is_ok() {
            return Err(coordinator.refusal(ApiKey::OffsetFetch, code, None));
        }
        let mut answers = Answers::new(ApiKey::OffsetFetch);
        for topic in topics {
            for found in topic.partitions {
                coordinator.react(ApiKey::OffsetFetch, found.error_code);
                let offset = (found.committed_offset >= 0).then(|| {
                    CommitOffset::new(found.committed_offset)
                        .with_leader_epoch(found.committed_leader_epoch)
                        .with_metadata(found.metadata.unwrap_or_default())
                });
                answers.insert(&topic.name, found.partition_index, found.error_code, offset);
            }
        }
        Ok(answers)
    }

    /// Asks for the first offset at or after each timestamp. The ends of a log always exist.
    pub(crate) async fn list_offsets(
        &self,
        node: NodeId,
        queries: &[Query<i64>],
    ) -> Result<Answers<Option<TimedOffset>>, Setback> {
        let partitions = queries.iter().map(|query| {
            let partition = ListOffsetsPartition {
                partition_index: query.name.partition(),
                current_leader_epoch: query.leader_epoch.unwrap_or(-1),
                timestamp: query.what,
                ..Default::default()
            };
            (&query.name, partition)
        });
        let request = ListOffsetsRequest {
            replica_id: NOT_A_REPLICA,
            isolation_level: wire::isolation(self.shared.settings.isolation_level),
            topics: by_topic(partitions, |name, partitions| ListOffsetsTopic {
                name: name.to_owned(),
                partitions,
                ..Default::default()
            }),
            ..Default::default()
        };
        let mut answers = Answers::new(ApiKey::ListOffsets);
        for topic in self.ask(node, &request).await?.topics {
            for found in topic.partitions {
                let offset = TimedOffset { offset: found.offset, timestamp: found.timestamp };
                let (code, offset) = match found.error_code {
                    ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT => (ErrorCode::NONE, None),
                    code => (code, (found.offset >= 0).then_some(offset)),
                };
                answers.insert(&topic.name, found.partition_index, code, offset);
            }
        }
        for query in queries.iter().filter(|query| query.what < 0) {
            if let Some((code @ ErrorCode::NONE, None)) = answers.found.get_mut(&query.name) {
                *code = ErrorCode::OFFSET_NOT_AVAILABLE;
            }
        }
        Ok(answers)
    }

    /// Asks where each leader epoch ends.
    pub(crate) async fn epoch_ends(
        &self,
        node: NodeId,
        queries: &[Query<i32>],
    ) -> Result<Answers<EpochEnd>, Setback> {
        let partitions = queries.iter().map(|query| {
            let partition = OffsetForLeaderPartition {
                partition: query.name.partition(),
                current_leader_epoch: query.leader_epoch.unwrap_or(-1),
                leader_epoch: query.what,
                ..Default::default()
            };
            (&query.name, partition)
        });
        let request = OffsetForLeaderEpochRequest {
            replica_id: NOT_A_REPLICA,
            topics: by_topic(partitions, |name, partitions| OffsetForLeaderTopic {
                topic: name.to_owned(),
                partitions,
                ..Default::default()
            }),
            ..Default::default()
        };
        let mut answers = Answers::new(ApiKey::OffsetForLeaderEpoch);
        let topics = match self.ask(node, &request).await {
            Err(Setback::Lasting(Error::UnsupportedBroker { .. })) => {
                let unsupported = (ErrorCode::NONE, EpochEnd::Unsupported);
                answers.found.extend(queries.iter().map(|query| (query.name.clone(), unsupported)));
                Vec::new()
            }
            reply => reply?.topics,
        };
        for topic in topics {
            for found in topic.partitions {
                let end = match (found.leader_epoch, found.end_offset) {
                    (epoch @ 0.., offset @ 0..) => EpochEnd::At { epoch, offset },
                    _ => EpochEnd::Unknown,
                };
                answers.insert(&topic.topic, found.partition, found.error_code, end);
            }
        }
        Ok(answers)
    }

    async fn ask<R: Request>(&self, node: NodeId, request: &R) -> Result<R::Response, Setback> {
        let link = Arc::clone(
            (self.leaders.lock().unwrap_or_else(PoisonError::into_inner).entry(node))
                .or_insert_with(|| {
                    Arc::new(Mutex::new(Link::new(&self.shared.dialer, "offset look-ups")))
                }),
        );
        let mut link = link.lock().await;
        let address = self.shared.lock().cluster.dial(node)?;
        Ok(link.call(&address, request).await?)
    }
}
