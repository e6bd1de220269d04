use ottla_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Call, Handler, code};

impl Handler for HeartbeatRequest {
    async fn handle(&self, call: &Call<'_>) -> HeartbeatResponse {
        let release = call.shared.settings.release;
        let outcome =
            call.in_group(&self.group_id, |group| group.classic()?.heartbeat(self, release));
        HeartbeatResponse { error_code: code(&outcome), ..Default::default() }
    }
}
