use ottla_protocol::messages::{
    LeaveGroupRequest, LeaveGroupResponse, MemberIdentity, MemberResponse,
};

use super::{Call, Handler, code};

impl Handler for LeaveGroupRequest {
    async fn handle(&self, call: &Call<'_>) -> LeaveGroupResponse {
        let outcome = call.in_group(&self.group_id, |group| {
            if call.version < 3 {
                return group.classic()?.leave(&self.member_id, None).map(|()| Vec::new());
            }
            let leave = |member: &MemberIdentity| {
                let instance_id = member.group_instance_id.as_deref();
                let left = group.classic().and_then(|it| it.leave(&member.member_id, instance_id));
                MemberResponse {
                    member_id: member.member_id.clone(),
                    group_instance_id: member.group_instance_id.clone(),
                    error_code: code(&left),
                    ..Default::default()
                }
            };
            Ok(self.members.iter().map(leave).collect())
        });
        let error_code = code(&outcome);
        LeaveGroupResponse {
            error_code,
            members: outcome.unwrap_or_default(),
            ..Default::default()
        }
    }
}
