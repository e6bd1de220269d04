use ottla_protocol::{
    ErrorCode,
    messages::{CreatableTopic, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse},
};

use super::{Call, Handler, code};
use crate::{state::State, topics::is_valid_name};

/// Kafka's controller refuses to make more partitions than this in one step.
pub(super) const MAX_PARTITIONS: i32 = 10_000;

impl Handler for CreateTopicsRequest {
    async fn handle(&self, call: &Call<'_>) -> CreateTopicsResponse {
        let answer = |topic: &CreatableTopic| {
            let created =
                call.shared.control(|state| create(state, call, topic, self.validate_only));
            CreatableTopicResult {
                name: topic.name.clone(),
                error_code: code(&created),
                error_message: None,
                ..created.unwrap_or_default()
            }
        };
        let topics = self.topics.iter().map(answer).collect();
        CreateTopicsResponse { topics, ..Default::default() }
    }
}

fn create(
    state: &mut State,
    call: &Call<'_>,
    asked: &CreatableTopic,
    validate_only: bool,
) -> Result<CreatableTopicResult, ErrorCode> {
    call.check()?;
    match state.visible_topic(&asked.name) {
        Ok(_) => return Err(ErrorCode::TOPIC_ALREADY_EXISTS),
        Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {}
        Err(denied) => return Err(denied),
    }
    if !is_valid_name(&asked.name) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    } else if !asked.assignments.is_empty() {
        return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    }
    let (has_defaults, brokers) = (call.version >= 4, state.nodes.members().count());
    let num_partitions = match asked.num_partitions {
        -1 if has_defaults => 1,
        count @ 1..=MAX_PARTITIONS => count,
        _ => return Err(ErrorCode::INVALID_PARTITIONS),
    };
    let copies = match asked.replication_factor {
        -1 if has_defaults => call.shared.settings.replication_factor.min(brokers),
        copies @ 1.. if copies as usize <= brokers => copies as usize,
        _ => return Err(ErrorCode::INVALID_REPLICATION_FACTOR),
    };
    let replication_factor = copies as i16;
    let mut result =
        CreatableTopicResult { num_partitions, replication_factor, ..Default::default() };
    if !validate_only {
        result.topic_id = state.topics.create(&asked.name);
        let topic = state.visible_topic(&asked.name)?;
        topic.replication_factor = Some(copies);
        let configs = asked.configs.iter().cloned();
        topic.configs = configs.filter_map(|it| Some((it.name, it.value?))).collect();
        state.add_partitions(&asked.name, num_partitions, &call.shared.settings);
    }
    Ok(result)
}
