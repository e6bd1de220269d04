use ottla_protocol::messages::{DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse};

use super::{Call, Handler, code};

impl Handler for DeleteTopicsRequest {
    async fn handle(&self, call: &Call<'_>) -> DeleteTopicsResponse {
        let delete = |name: &String| {
            let deleted = call.shared.control(|state| {
                call.check()?;
                state.visible_topic(name)?;
                state.delete_topic(name);
                Ok(())
            });
            let (name, error_code) = (Some(name.clone()), code(&deleted));
            DeletableTopicResult { name, error_code, ..Default::default() }
        };
        let responses = self.topic_names.iter().map(delete).collect();
        DeleteTopicsResponse { responses, ..Default::default() }
    }
}
