use ottla_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse, DescribedGroup};

use super::{Call, Handler, code};

impl Handler for DescribeGroupsRequest {
    async fn handle(&self, call: &Call<'_>) -> DescribeGroupsResponse {
        let describe = |id: &String| {
            let found = call.in_group(id, |group| {
                let dead = |_| DescribedGroup { group_state: "Dead".into(), ..Default::default() };
                Ok(group.classic().map_or_else(dead, |group| group.described()))
            });
            DescribedGroup {
                error_code: code(&found),
                group_id: id.clone(),
                ..found.unwrap_or_default()
            }
        };
        let groups = self.groups.iter().map(describe).collect();
        DescribeGroupsResponse { groups, ..Default::default() }
    }
}
