//! The offsets of classic and KIP-848 groups.

use ottla_client::wire::by_topic;
use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{
        OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
        OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
        OffsetFetchRequest, OffsetFetchRequestGroup,
    },
};

use super::{Group, GroupOffset};
use crate::{
    CommitOffset, Error, TopicPartition,
    batch::Outcomes,
    call::{Failure, check},
    topics::described,
};

pub(super) async fn read(
    group: &Group<'_>,
) -> Result<Outcomes<TopicPartition, GroupOffset>, Failure> {
    let group_id = group.id.to_owned();
    let all =
        OffsetFetchRequestGroup { group_id: group_id.clone(), topics: None, ..Default::default() };
    let request =
        OffsetFetchRequest { group_id, topics: None, groups: vec![all], ..Default::default() };
    let mut reply = group.call.ask(&group.coordinator, &request).await?;
    let (code, topics) = match reply.groups.pop() {
        Some(found) => (found.error_code, found.topics),
        None => (reply.error_code, reply.topics),
    };
    group.check(ApiKey::OffsetFetch, code, None)?;
    let mut outcomes = Vec::new();
    for topic in topics {
        for found in topic.partitions {
            let name = TopicPartition::new(topic.name.as_str(), found.partition_index);
            let offset = GroupOffset {
                offset: found.committed_offset,
                leader_epoch: Some(found.committed_leader_epoch).filter(|epoch| *epoch >= 0),
                metadata: found.metadata.unwrap_or_default(),
                share_lag: None,
            };
            let error = || Error::partition(&name, found.error_code, None);
            let checked = check(ApiKey::OffsetFetch, found.error_code, error);
            outcomes.push((name, checked.map(|()| offset)));
        }
    }
    Ok(outcomes)
}

pub(super) async fn set(
    group: &Group<'_>,
    offsets: &[(&TopicPartition, &CommitOffset)],
) -> Result<Outcomes<TopicPartition, ()>, Failure> {
    let mut partitions = Vec::new();
    for &(name, offset) in offsets {
        let partition = OffsetCommitRequestPartition {
            partition_index: name.partition(),
            committed_offset: offset.offset(),
            committed_leader_epoch: offset.leader_epoch().unwrap_or(-1),
            committed_metadata: Some(offset.metadata().to_owned()),
            ..Default::default()
        };
        partitions.push((name, partition));
    }
    let topics = by_topic(partitions, |name, partitions| OffsetCommitRequestTopic {
        name: name.to_owned(),
        partitions,
        ..Default::default()
    });
    let request =
        OffsetCommitRequest { group_id: group.id.to_owned(), topics, ..Default::default() };
    let (api, mut outcomes) = (ApiKey::OffsetCommit, Vec::new());
    for topic in group.call.ask(&group.coordinator, &request).await?.topics {
        for found in topic.partitions {
            let name = TopicPartition::new(topic.name.as_str(), found.partition_index);
            let outcome = match found.error_code {
                // The request names no member, which only a group without any accepts.
                ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::REBALANCE_IN_PROGRESS => {
                    let error = Error::group(group.id, ErrorCode::NON_EMPTY_GROUP, None);
                    Err(Failure::Persistent(error))
                }
                code @ ErrorCode::GROUP_AUTHORIZATION_FAILED => group.check(api, code, None),
                code => check(api, code, || Error::partition(&name, code, None)),
            };
            outcomes.push((name, outcome));
        }
    }
    Ok(outcomes)
}

pub(super) async fn delete(
    group: &Group<'_>,
    topics: &[String],
) -> Result<Outcomes<String, ()>, Failure> {
    let mut request = OffsetDeleteRequest { group_id: group.id.to_owned(), ..Default::default() };
    let mut outcomes = Vec::new();
    let metadata = group.call.metadata(Some(topics)).await?;
    for (name, topic) in metadata.topics.into_iter().map(described) {
        match topic {
            Ok(topic) => {
                let partitions = topic.partitions.iter().map(|it| OffsetDeleteRequestPartition {
                    partition_index: it.partition,
                    ..Default::default()
                });
                let partitions = partitions.collect();
                request.topics.push(OffsetDeleteRequestTopic {
                    name,
                    partitions,
                    ..Default::default()
                });
            }
            Err(failure) => outcomes.push((name, Err(failure))),
        }
    }
    if request.topics.is_empty() {
        return Ok(outcomes);
    }
    let reply = group.call.ask(&group.coordinator, &request).await?;
    group.check(ApiKey::OffsetDelete, reply.error_code, None)?;
    for topic in reply.topics {
        let outcome = topic.partitions.iter().try_for_each(|found| {
            let error = || Error::topic(&topic.name, found.error_code, None);
            check(ApiKey::OffsetDelete, found.error_code, error)
        });
        outcomes.push((topic.name, outcome));
    }
    Ok(outcomes)
}
