use ottla_protocol::messages::{
    DescribedShareGroup, DescribedShareGroupMember, ShareGroupDescribeRequest,
    ShareGroupDescribeResponse,
};

use super::{Call, Handler, code, consumer_group_describe::assignment};
use crate::state::State;

impl Handler for ShareGroupDescribeRequest {
    async fn handle(&self, call: &Call<'_>) -> ShareGroupDescribeResponse {
        let State { groups, nodes, topics, .. } = &mut *call.shared.state();
        let describe = |id: &String| {
            let found = call.check().and_then(|()| {
                let group = groups.at(call.broker, id, nodes)?;
                let (group_state, group) = (group.state_name(), group.share(false)?);
                let members = group.describe().into_iter().map(|it| DescribedShareGroupMember {
                    member_id: it.id,
                    member_epoch: it.generation,
                    client_id: it.client_id,
                    subscribed_topic_names: it.topics,
                    assignment: assignment(&it.assignment, topics),
                    ..Default::default()
                });
                Ok(DescribedShareGroup {
                    group_state,
                    group_epoch: group.epoch(),
                    assignment_epoch: group.epoch(),
                    assignor_name: "simple".to_owned(),
                    members: members.collect(),
                    ..Default::default()
                })
            });
            let (error_code, group_id) = (code(&found), id.clone());
            DescribedShareGroup { error_code, group_id, ..found.unwrap_or_default() }
        };
        let groups = self.group_ids.iter().map(describe).collect();
        ShareGroupDescribeResponse { groups, ..Default::default() }
    }
}
