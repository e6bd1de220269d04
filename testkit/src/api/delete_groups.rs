use ottla_protocol::messages::{DeletableGroupResult, DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Call, Handler, code};

impl Handler for DeleteGroupsRequest {
    async fn handle(&self, call: &Call<'_>) -> DeleteGroupsResponse {
        let delete = |id: &String| {
            let deleted = call.check().and_then(|()| {
                call.shared.update(|state| {
                    state.groups.at(call.broker, id, &state.nodes)?.delete()?;
                    state.shares.forget(id, |_| true);
                    Ok(())
                })
            });
            let error_code = code(&deleted);
            DeletableGroupResult { group_id: id.clone(), error_code, ..Default::default() }
        };
        let results = self.groups_names.iter().map(delete).collect();
        DeleteGroupsResponse { results, ..Default::default() }
    }
}
