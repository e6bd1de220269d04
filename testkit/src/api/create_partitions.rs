use ottla_protocol::{
    ErrorCode,
    messages::{
        CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic,
        CreatePartitionsTopicResult,
    },
};

use super::{Call, Handler, code, create_topics::MAX_PARTITIONS};

impl Handler for CreatePartitionsRequest {
    async fn handle(&self, call: &Call<'_>) -> CreatePartitionsResponse {
        let grow = |asked: &CreatePartitionsTopic| {
            let grown = call.shared.control(|state| {
                call.check()?;
                let count = state.visible_topic(&asked.name)?.partitions.len() as i32;
                let more = asked.count.saturating_sub(count);
                if !(1..=MAX_PARTITIONS).contains(&more) {
                    return Err(ErrorCode::INVALID_PARTITIONS);
                } else if asked.assignments.is_some() {
                    return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT);
                } else if !self.validate_only {
                    state.add_partitions(&asked.name, more, &call.shared.settings);
                }
                Ok(())
            });
            let (name, error_code) = (asked.name.clone(), code(&grown));
            CreatePartitionsTopicResult { name, error_code, ..Default::default() }
        };
        let results = self.topics.iter().map(grow).collect();
        CreatePartitionsResponse { results, ..Default::default() }
    }
}
