//! The start offsets of share groups.

use ottla_client::wire::by_topic;
use ottla_protocol::{
    ApiKey,
    messages::{
        AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsRequestPartition,
        AlterShareGroupOffsetsRequestTopic, DeleteShareGroupOffsetsRequest,
        DeleteShareGroupOffsetsRequestTopic, DescribeShareGroupOffsetsRequest,
        DescribeShareGroupOffsetsRequestGroup,
    },
};

use super::{Group, GroupOffset};
use crate::{
    CommitOffset, Error, TopicPartition,
    batch::Outcomes,
    call::{Failure, check},
};

pub(super) async fn read(
    group: &Group<'_>,
) -> Result<Outcomes<TopicPartition, GroupOffset>, Failure> {
    let all = DescribeShareGroupOffsetsRequestGroup {
        group_id: group.id.to_owned(),
        topics: None,
        ..Default::default()
    };
    let request = DescribeShareGroupOffsetsRequest { groups: vec![all], ..Default::default() };
    let (api, mut outcomes) = (ApiKey::DescribeShareGroupOffsets, Vec::new());
    for reply in group.call.ask(&group.coordinator, &request).await?.groups {
        group.check(api, reply.error_code, reply.error_message)?;
        for topic in reply.topics {
            for found in topic.partitions {
                let name = TopicPartition::new(topic.topic_name.as_str(), found.partition_index);
                let offset = GroupOffset {
                    offset: found.start_offset,
                    // The reply has the epoch of the group's state, and not that of a record.
                    leader_epoch: None,
                    metadata: String::new(),
                    share_lag: Some(found.lag).filter(|lag| *lag >= 0),
                };
                let error = || Error::partition(&name, found.error_code, found.error_message);
                let checked = check(api, found.error_code, error);
                outcomes.push((name, checked.map(|()| offset)));
            }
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
        let partition = AlterShareGroupOffsetsRequestPartition {
            partition_index: name.partition(),
            start_offset: offset.offset(),
            ..Default::default()
        };
        partitions.push((name, partition));
    }
    let topics = by_topic(partitions, |name, partitions| AlterShareGroupOffsetsRequestTopic {
        topic_name: name.to_owned(),
        partitions,
        ..Default::default()
    });
    let group_id = group.id.to_owned();
    let request = AlterShareGroupOffsetsRequest { group_id, topics, ..Default::default() };
    let reply = group.call.ask(&group.coordinator, &request).await?;
    let (api, mut outcomes) = (ApiKey::AlterShareGroupOffsets, Vec::new());
    group.check(api, reply.error_code, reply.error_message)?;
    for topic in reply.responses {
        for found in topic.partitions {
            let name = TopicPartition::new(topic.topic_name.as_str(), found.partition_index);
            let error = || Error::partition(&name, found.error_code, found.error_message);
            let outcome = check(api, found.error_code, error);
            outcomes.push((name, outcome));
        }
    }
    Ok(outcomes)
}

pub(super) async fn delete(
    group: &Group<'_>,
    topics: &[String],
) -> Result<Outcomes<String, ()>, Failure> {
    let topic = |name: &String| DeleteShareGroupOffsetsRequestTopic {
        topic_name: name.clone(),
        ..Default::default()
    };
    let request = DeleteShareGroupOffsetsRequest {
        group_id: group.id.to_owned(),
        topics: topics.iter().map(topic).collect(),
        ..Default::default()
    };
    let reply = group.call.ask(&group.coordinator, &request).await?;
    let api = ApiKey::DeleteShareGroupOffsets;
    group.check(api, reply.error_code, reply.error_message)?;
    let outcomes = reply.responses.into_iter().map(|found| {
        // This request also answers `UNKNOWN_TOPIC_OR_PARTITION` for a topic that exists, if the
        // group has no offsets in it. Only the broker's words tell which.
        let (topic, code) = (found.topic_name.clone(), found.error_code);
        let error = || Error::Topic { topic, code, detail: found.error_message };
        (found.topic_name, check(api, code, error))
    });
    Ok(outcomes.collect())
}
