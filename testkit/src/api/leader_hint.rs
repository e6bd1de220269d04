//! Tells a client that asked the wrong broker who leads now (KIP-951).

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode,
    messages::{LeaderIdAndEpoch, NodeEndpoint},
};

use crate::{state::State, topics::Replicated};

/// The hint that goes with an error. The default stands for none.
pub(super) fn of(partition: Option<&Replicated>, error: ErrorCode) -> LeaderIdAndEpoch {
    match (partition, error) {
        (
            Some(&Replicated { leader: Some(leader_id), epoch: leader_epoch, .. }),
            ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH,
        ) => LeaderIdAndEpoch { leader_id, leader_epoch, ..Default::default() },
        _ => LeaderIdAndEpoch::default(),
    }
}

/// The addresses of the leaders that `hints` name.
pub(super) fn endpoints<'a>(
    state: &State,
    hints: impl Iterator<Item = &'a LeaderIdAndEpoch>,
) -> Vec<NodeEndpoint> {
    let leaders: BTreeSet<_> = hints.map(|hint| hint.leader_id).collect();
    let nodes = leaders.into_iter().filter_map(|leader| state.nodes.get(leader));
    nodes
        .map(|node| NodeEndpoint {
            node_id: node.id,
            host: node.host.clone(),
            port: node.port.into(),
            rack: node.rack.clone(),
            ..Default::default()
        })
        .collect()
}
