use ottla_protocol::{
    ErrorCode,
    messages::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse},
};

use super::{Call, Handler, code};
use crate::state::State;

impl Handler for FindCoordinatorRequest {
    async fn handle(&self, call: &Call<'_>) -> FindCoordinatorResponse {
        let State { groups, nodes, .. } = &mut *call.shared.state();
        let mut find = |key: &String| {
            let found = call.check().and_then(|()| {
                let group = groups.entry(key, nodes);
                if group.denied {
                    return Err(ErrorCode::GROUP_AUTHORIZATION_FAILED);
                }
                // Only groups have coordinators here; transactions do not.
                let id = group.coordinator.filter(|_| self.key_type == 0);
                id.and_then(|id| nodes.get(id)).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
            });
            Coordinator {
                key: key.clone(),
                node_id: found.map_or(-1, |node| node.id),
                host: found.map(|node| node.host.clone()).unwrap_or_default(),
                port: found.map_or(-1, |node| node.port.into()),
                error_code: code(&found),
                ..Default::default()
            }
        };
        if call.version >= 4 {
            let coordinators = self.coordinator_keys.iter().map(find).collect();
            return FindCoordinatorResponse { coordinators, ..Default::default() };
        }
        let Coordinator { node_id, host, port, error_code, .. } = find(&self.key);
        FindCoordinatorResponse { error_code, node_id, host, port, ..Default::default() }
    }
}
