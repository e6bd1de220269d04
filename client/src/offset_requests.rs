//! Single attempts at asking brokers about offsets.

use std::{collections::BTreeMap, marker::PhantomData, time::Duration};

use ottla_protocol::{
    ApiKey, ErrorCode, TopicId, TopicPartition,
    messages::{
        ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic,
        OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic,
        OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
    },
};

use crate::{
    CommitOffset, Error, Failure, TimedOffset,
    broker_links::BrokerLinks,
    coordinator::Coordinator,
    metadata::{MetadataStore, NodeId},
    reaction::Reaction,
    wire::by_topic,
};

/// The timestamps that ask for the ends of a log.
pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

/// The version of OffsetFetch that names topics by id.
const BY_ID: i16 = 10;

/// A client's id in requests that brokers also send each other.
const NOT_A_REPLICA: i32 = -1;

/// A question about one partition, for its leader.
#[derive(Clone, Debug)]
pub struct Query<T> {
    pub name: TopicPartition,
    pub leader_epoch: Option<i32>,
    pub what: T,
}

/// What a leader says about an epoch.
#[derive(Clone, Copy, Debug)]
pub enum EpochEnd {
    /// The latest epoch that it has up to the one asked about, and where that ends.
    At { epoch: i32, offset: i64 },
    /// Its log has never reached that epoch.
    Unknown,
    /// It is too old to be asked.
    Unsupported,
}

/// What a reply says of each partition. `E` is the client's error type.
pub struct Answers<T, E> {
    api: ApiKey,
    found: BTreeMap<TopicPartition, (ErrorCode, T)>,
    error: PhantomData<fn() -> E>,
}

impl<T: Clone, E: From<Error>> Answers<T, E> {
    fn new(api: ApiKey) -> Self {
        Self { api, found: BTreeMap::new(), error: PhantomData }
    }

    fn insert(&mut self, topic: &str, partition: i32, code: ErrorCode, value: T) {
        self.found.insert(TopicPartition::new(topic, partition), (code, value));
    }

    /// A partition that the reply leaves out has no answer, which differs from having no offset.
    pub fn get(&self, name: &TopicPartition) -> Result<T, Failure<E>> {
        let code = match self.found.get(name) {
            Some((code, value)) if code.is_ok() => return Ok(value.clone()),
            Some((code, _)) => *code,
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        Err(Failure::new(Reaction::to(self.api, code), Error::partition(name, code).into()))
    }
}

impl<S: MetadataStore> Coordinator<S> {
    /// Asks for the group's committed offsets.
    ///
    /// The request names no member, so no change of generation or epoch can make it stale.
    pub async fn committed<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<Answers<Option<CommitOffset>, S::Error>, Failure<S::Error>> {
        self.committed_by_id(names.into_iter().map(|name| (name, TopicId::default()))).await
    }

    /// As [`committed`](Self::committed), with each topic's id, or zero if that is unknown.
    ///
    /// If all are known and the broker takes ids, an offset that was committed to an earlier topic
    /// of the same name is not returned. An id that the broker does not know is a retriable failure
    /// of its partitions, and requests a refresh.
    pub async fn committed_by_id<'a>(
        &mut self,
        partitions: impl IntoIterator<Item = (&'a TopicPartition, TopicId)>,
    ) -> Result<Answers<Option<CommitOffset>, S::Error>, Failure<S::Error>> {
        let mut asked = BTreeMap::<_, Vec<_>>::new();
        for (name, id) in partitions {
            asked.entry((name.topic(), id)).or_default().push(name.partition());
        }
        let names: BTreeMap<_, _> = asked.keys().map(|&(name, id)| (id, name)).collect();
        let newest = if names.keys().any(|id| id.is_zero()) { BY_ID - 1 } else { BY_ID };
        let ours = *ApiKey::OffsetFetch.versions().start()..=newest;
        let version = self.inspect(|open| open.version_within::<OffsetFetchRequest>(ours)).await?;

        let topics = asked.into_iter().map(|((name, topic_id), partition_indexes)| {
            let name = name.to_owned();
            OffsetFetchRequestTopic { name, topic_id, partition_indexes, ..Default::default() }
        });
        let topics = Some(Vec::from_iter(topics));
        let group_id = self.key().name().to_owned();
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

        let mut reply = self.call_in(&request, version, Duration::ZERO).await?;
        let (code, topics) = match reply.groups.pop() {
            Some(group) => (group.error_code, group.topics),
            None => (reply.error_code, reply.topics),
        };
        if !code.is_ok() {
            return Err(self.refusal(ApiKey::OffsetFetch, code, None));
        }
        let mut answers = Answers::new(ApiKey::OffsetFetch);
        for topic in topics {
            let name = match names.get(&topic.topic_id) {
                Some(name) if version >= BY_ID => name,
                _ => topic.name.as_str(),
            };
            for found in topic.partitions {
                self.react(ApiKey::OffsetFetch, found.error_code);
                let offset = (found.committed_offset >= 0).then(|| {
                    CommitOffset::new(found.committed_offset)
                        .with_leader_epoch(found.committed_leader_epoch)
                        .with_metadata(found.metadata.unwrap_or_default())
                });
                answers.insert(name, found.partition_index, found.error_code, offset);
            }
        }
        Ok(answers)
    }
}

/// Asks one leader for the first offset at or after each timestamp.
pub fn list_offsets_request(isolation_level: i8, queries: &[Query<i64>]) -> ListOffsetsRequest {
    let partitions = queries.iter().map(|query| {
        let partition = ListOffsetsPartition {
            partition_index: query.name.partition(),
            current_leader_epoch: query.leader_epoch.unwrap_or(-1),
            timestamp: query.what,
            ..Default::default()
        };
        (&query.name, partition)
    });
    ListOffsetsRequest {
        replica_id: NOT_A_REPLICA,
        isolation_level,
        topics: by_topic(partitions, |name, partitions| ListOffsetsTopic {
            name: name.to_owned(),
            partitions,
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Reads the reply to a [`list_offsets_request`].
pub fn listed_offsets<E: From<Error>>(
    queries: &[Query<i64>],
    reply: ListOffsetsResponse,
) -> Answers<Option<TimedOffset>, E> {
    let mut answers = Answers::new(ApiKey::ListOffsets);
    for topic in reply.topics {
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
    answers
}

impl<S: MetadataStore> BrokerLinks<S> {
    /// Asks for the first offset at or after each timestamp. The ends of a log always exist.
    pub async fn list_offsets(
        &self,
        node: NodeId,
        isolation_level: i8,
        queries: &[Query<i64>],
    ) -> Result<Answers<Option<TimedOffset>, S::Error>, Failure<S::Error>> {
        let reply = self.call(node, &list_offsets_request(isolation_level, queries)).await?;
        Ok(listed_offsets(queries, reply))
    }

    /// Asks where each leader epoch ends.
    pub async fn epoch_ends(
        &self,
        node: NodeId,
        queries: &[Query<i32>],
    ) -> Result<Answers<EpochEnd, S::Error>, Failure<S::Error>> {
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
        let topics = match self.call(node, &request).await {
            Err(Error::UnsupportedBroker { .. }) => {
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
}
