use ottla_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use super::{Call, Handler};

impl Handler for ListGroupsRequest {
    async fn handle(&self, call: &Call<'_>) -> ListGroupsResponse {
        if let Err(error_code) = call.check() {
            return ListGroupsResponse { error_code, ..Default::default() };
        }
        let passes = |filter: &[String], value: &str| {
            filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(value))
        };
        let mut groups: Vec<_> = call.shared.state().groups.listed_at(call.broker).collect();
        groups.retain(|group| {
            passes(&self.states_filter, &group.group_state)
                && passes(&self.types_filter, &group.group_type)
        });
        ListGroupsResponse { groups, ..Default::default() }
    }
}
