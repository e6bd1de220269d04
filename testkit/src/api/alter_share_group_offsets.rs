use ottla_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsRequestTopic,
    AlterShareGroupOffsetsResponse, AlterShareGroupOffsetsResponsePartition,
    AlterShareGroupOffsetsResponseTopic,
};

use super::{Call, Handler, code};
use crate::state::State;

impl Handler for AlterShareGroupOffsetsRequest {
    async fn handle(&self, call: &Call<'_>) -> AlterShareGroupOffsetsResponse {
        let responses = call.in_empty_share_group(&self.group_id, true, |state| {
            self.topics.iter().map(|topic| alter(state, &self.group_id, topic)).collect()
        });
        AlterShareGroupOffsetsResponse {
            error_code: code(&responses),
            responses: responses.unwrap_or_default(),
            ..Default::default()
        }
    }
}

fn alter(
    state: &mut State,
    group: &str,
    topic: &AlterShareGroupOffsetsRequestTopic,
) -> AlterShareGroupOffsetsResponseTopic {
    let topic_name = topic.topic_name.clone();
    let topic_id = state.topics.get(&topic_name).map(|topic| topic.id).unwrap_or_default();
    let partitions = topic.partitions.iter().map(|asked| {
        let partition_index = asked.partition_index;
        let error_code = code(&state.visible(&topic_name, partition_index));
        if error_code.is_ok()
            && let Some(led) = state.topics.partition(&topic_name, partition_index)
        {
            state.shares.restart(group, (topic_id, partition_index), &led.log, asked.start_offset);
        }
        AlterShareGroupOffsetsResponsePartition {
            partition_index,
            error_code,
            ..Default::default()
        }
    });
    let partitions = partitions.collect();
    AlterShareGroupOffsetsResponseTopic { topic_name, topic_id, partitions, ..Default::default() }
}
