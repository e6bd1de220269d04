use ottla_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse, DescribedGroup};

use super::{Call, Handler, code};

impl Handler for DescribeGroupsRequest {
    async fn handle(&self, call: &Call<'_>) -> DescribeGroupsResponse {
        let describe = |id: &String| {
            let found = call.in_group(id, |group| Ok(group.described_as_classic()));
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
