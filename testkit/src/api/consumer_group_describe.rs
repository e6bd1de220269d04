use ottla_protocol::{
    TopicPartition,
    messages::{
        ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribedAssignment,
        DescribedConsumerGroup, DescribedConsumerGroupMember, DescribedTopicPartitions,
    },
};

use super::{Call, Handler, code};
use crate::{state::State, topics::Topics};

impl Handler for ConsumerGroupDescribeRequest {
    async fn handle(&self, call: &Call<'_>) -> ConsumerGroupDescribeResponse {
        let State { groups, nodes, topics, .. } = &mut *call.shared.state();
        let describe = |id: &String| {
            let found = call.check().and_then(|()| {
                let group = groups.at(call.broker, id, nodes)?;
                let (group_state, group) = (group.state_name(), group.consumer(false)?);
                let members = group.describe().into_iter().map(|it| DescribedConsumerGroupMember {
                    member_id: it.id,
                    instance_id: it.instance_id,
                    member_epoch: it.generation,
                    client_id: it.client_id,
                    subscribed_topic_names: it.topics,
                    assignment: assignment(&it.assignment, topics),
                    ..Default::default()
                });
                Ok(DescribedConsumerGroup {
                    group_state,
                    group_epoch: group.epoch(),
                    assignment_epoch: group.epoch(),
                    assignor_name: group.assignor().name().to_owned(),
                    members: members.collect(),
                    ..Default::default()
                })
            });
            let (error_code, group_id) = (code(&found), id.clone());
            DescribedConsumerGroup { error_code, group_id, ..found.unwrap_or_default() }
        };
        let groups = self.group_ids.iter().map(describe).collect();
        ConsumerGroupDescribeResponse { groups, ..Default::default() }
    }
}

/// `partitions` are in order.
pub(super) fn assignment(partitions: &[TopicPartition], topics: &Topics) -> DescribedAssignment {
    let topic = |run: &[TopicPartition]| DescribedTopicPartitions {
        topic_id: topics.get(run[0].topic()).map(|topic| topic.id).unwrap_or_default(),
        topic_name: run[0].topic().to_owned(),
        partitions: run.iter().map(TopicPartition::partition).collect(),
        ..Default::default()
    };
    let topic_partitions = partitions.chunk_by(|a, b| a.topic() == b.topic()).map(topic).collect();
    DescribedAssignment { topic_partitions, ..Default::default() }
}
