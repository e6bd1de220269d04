use std::collections::BTreeMap;

use ottla_protocol::messages::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup,
    DescribeShareGroupOffsetsResponse, DescribeShareGroupOffsetsResponseGroup,
    DescribeShareGroupOffsetsResponsePartition, DescribeShareGroupOffsetsResponseTopic,
};

use super::{Call, Handler, code};
use crate::state::State;

impl Handler for DescribeShareGroupOffsetsRequest {
    async fn handle(&self, call: &Call<'_>) -> DescribeShareGroupOffsetsResponse {
        let state = &mut *call.shared.state();
        let describe = |asked: &DescribeShareGroupOffsetsRequestGroup| {
            let topics = call.check().and_then(|()| {
                state.groups.at(call.broker, &asked.group_id, &state.nodes)?;
                let topics = wanted(state, asked).into_iter();
                Ok(topics.map(|(name, all)| topic(state, &asked.group_id, name, &all)).collect())
            });
            DescribeShareGroupOffsetsResponseGroup {
                group_id: asked.group_id.clone(),
                error_code: code(&topics),
                topics: topics.unwrap_or_default(),
                ..Default::default()
            }
        };
        let groups = self.groups.iter().map(describe).collect();
        DescribeShareGroupOffsetsResponse { groups, ..Default::default() }
    }
}

fn wanted(
    state: &State,
    asked: &DescribeShareGroupOffsetsRequestGroup,
) -> BTreeMap<String, Vec<i32>> {
    if let Some(topics) = &asked.topics {
        return topics.iter().map(|it| (it.topic_name.clone(), it.partitions.clone())).collect();
    }
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (id, index) in state.shares.started(&asked.group_id) {
        if let Some(name) = state.topics.name(id).filter(|it| !state.denied_topics.contains(*it)) {
            all.entry(name.to_owned()).or_default().push(index);
        }
    }
    all
}

fn topic(
    state: &State,
    group: &str,
    topic_name: String,
    partitions: &[i32],
) -> DescribeShareGroupOffsetsResponseTopic {
    let topic_id = state.topics.get(&topic_name).map(|topic| topic.id).unwrap_or_default();
    let partition = |&partition_index: &i32| {
        let led = state.visible(&topic_name, partition_index);
        let found = led.ok().zip(state.shares.partition(group, (topic_id, partition_index)));
        DescribeShareGroupOffsetsResponsePartition {
            partition_index,
            start_offset: found.map_or(-1, |(_, share)| share.start()),
            leader_epoch: found.map_or(-1, |(led, _)| led.epoch),
            lag: found.map_or(-1, |(led, share)| share.lag(led.log.end())),
            error_code: code(&led),
            ..Default::default()
        }
    };
    let partitions = partitions.iter().map(partition).collect();
    DescribeShareGroupOffsetsResponseTopic {
        topic_name,
        topic_id,
        partitions,
        ..Default::default()
    }
}
