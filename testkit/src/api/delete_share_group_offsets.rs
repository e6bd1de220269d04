use ottla_protocol::{
    ErrorCode, TopicId,
    messages::{
        DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse,
        DeleteShareGroupOffsetsResponseTopic,
    },
};

use super::{Call, Handler, code};
use crate::state::State;

impl Handler for DeleteShareGroupOffsetsRequest {
    async fn handle(&self, call: &Call<'_>) -> DeleteShareGroupOffsetsResponse {
        let responses = call.in_empty_share_group(&self.group_id, false, |state| {
            let topics = self.topics.iter().map(|topic| {
                let deleted = delete(state, &self.group_id, &topic.topic_name);
                DeleteShareGroupOffsetsResponseTopic {
                    topic_name: topic.topic_name.clone(),
                    topic_id: deleted.unwrap_or_default(),
                    error_code: code(&deleted),
                    ..Default::default()
                }
            });
            topics.collect()
        });
        DeleteShareGroupOffsetsResponse {
            error_code: code(&responses),
            responses: responses.unwrap_or_default(),
            ..Default::default()
        }
    }
}

fn delete(state: &mut State, group: &str, topic: &str) -> Result<TopicId, ErrorCode> {
    let id = state.visible_topic(topic)?.id;
    if !state.shares.started(group).any(|(topic, _)| topic == id) {
        return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    }
    state.shares.forget(group, |topic| topic == id);
    Ok(id)
}
