use ottla_protocol::{
    ErrorCode,
    messages::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse},
};

use super::{Call, Handler, code};
use crate::state::State;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

impl Handler for FindCoordinatorRequest {
    async fn handle(&self, call: &Call<'_>) -> FindCoordinatorResponse {
        let State { groups, transactions, nodes, .. } = &mut *call.shared.state();
        let mut find = |key: &String| {
            let found = call.check().and_then(|()| {
                let id = match self.key_type {
                    GROUP => match groups.entry(key, nodes) {
                        group if group.denied => return Err(ErrorCode::GROUP_AUTHORIZATION_FAILED),
                        group => group.coordinator,
                    },
                    TRANSACTION => {
                        transactions.check_allowed(key)?;
                        transactions.placement(key, nodes).coordinator
                    }
                    _ => None,
                };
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
