use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition,
        OffsetDeleteResponseTopic,
    },
};

use super::{Call, Handler, code};
use crate::state::State;

impl Handler for OffsetDeleteRequest {
    async fn handle(&self, call: &Call<'_>) -> OffsetDeleteResponse {
        let topics = call.shared.update(|state| {
            call.check()?;
            let group = state.groups.at(call.broker, &self.group_id, &state.nodes)?;
            if !group.exists() || group.share(false).is_ok() {
                return Err(ErrorCode::GROUP_ID_NOT_FOUND);
            }
            let topics = self.topics.iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    let name = TopicPartition::new(topic.name.as_str(), asked.partition_index);
                    OffsetDeleteResponsePartition {
                        partition_index: asked.partition_index,
                        error_code: code(&delete(state, &self.group_id, &name)),
                        ..Default::default()
                    }
                });
                let (name, partitions) = (topic.name.clone(), partitions.collect());
                OffsetDeleteResponseTopic { name, partitions, ..Default::default() }
            });
            Ok(topics.collect())
        });
        let error_code = code(&topics);
        OffsetDeleteResponse {
            error_code,
            topics: topics.unwrap_or_default(),
            ..Default::default()
        }
    }
}

fn delete(state: &mut State, group: &str, name: &TopicPartition) -> Result<(), ErrorCode> {
    state.visible(name.topic(), name.partition())?;
    let group = state.groups.entry(group, &state.nodes);
    if group.subscribes_to(name.topic()) {
        return Err(ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC);
    }
    group.offsets.remove(name);
    Ok(())
}
