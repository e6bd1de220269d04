//! Finding out what kind of group an id names. Each kind has its own request, to which a group of
//! another kind does not exist.

use ottla_client::address::BrokerAddress;
use ottla_protocol::{
    ApiKey, ErrorCode, Request,
    group::{Assignment, PROTOCOL_TYPE},
    messages::{
        ConsumerGroupDescribeRequest, DescribeGroupsRequest, DescribedAssignment,
        ShareGroupDescribeRequest,
    },
};

use super::{GroupDescription, GroupType, MemberDescription, list_at};
use crate::{
    Error, TopicPartition,
    call::{Call, Failure, check},
};

type Found = Result<Option<GroupDescription>, Failure>;

/// `None` if there is no such group.
pub(crate) async fn describe(call: &Call<'_>, coordinator: &BrokerAddress, group: &str) -> Found {
    let lookup = Lookup { call, coordinator, group };
    let mut found = lookup.consumer().await?;
    if found.is_none() {
        found = lookup.classic().await?;
    }
    if found.is_none() {
        found = lookup.share().await?;
    }
    if found.is_none() {
        found = lookup.other().await?;
    }
    if let Some(GroupDescription { members, assignor, .. }) = &mut found {
        assignor.take_if(|name| name.is_empty());
        members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        members.iter_mut().for_each(|member| member.assignment.sort());
    }
    Ok(found)
}

struct Lookup<'a> {
    call: &'a Call<'a>,
    coordinator: &'a BrokerAddress,
    group: &'a str,
}

impl Lookup<'_> {
    async fn classic(&self) -> Found {
        let request = DescribeGroupsRequest { groups: self.ids(), ..Default::default() };
        let mut reply = self.call.ask(self.coordinator, &request).await?;
        let Some(group) = reply.groups.pop() else { return Ok(None) };
        if !self.exists(ApiKey::DescribeGroups, group.error_code, None)?
            || group.group_state == "Dead"
        {
            return Ok(None);
        }
        let members = group.members.into_iter().map(|member| {
            // The bytes are the members' own business: Connect workers, for one, write others.
            let assignment = (group.protocol_type == PROTOCOL_TYPE)
                .then(|| Assignment::decode(&member.member_assignment).ok());
            MemberDescription {
                member_id: member.member_id,
                instance_id: member.group_instance_id,
                client_id: member.client_id,
                host: host(&member.client_host),
                assignment: assignment.flatten().unwrap_or_default().partitions,
            }
        });
        Ok(Some(GroupDescription {
            group_type: GroupType::Classic,
            members: members.collect(),
            state: group.group_state,
            assignor: Some(group.protocol_data),
        }))
    }

    async fn consumer(&self) -> Found {
        let request = ConsumerGroupDescribeRequest { group_ids: self.ids(), ..Default::default() };
        let reply = self.ask_if_supported(&request).await?;
        let Some(group) = reply.and_then(|mut reply| reply.groups.pop()) else { return Ok(None) };
        if !self.exists(ApiKey::ConsumerGroupDescribe, group.error_code, group.error_message)? {
            return Ok(None);
        }
        let members = group.members.into_iter().map(|member| MemberDescription {
            member_id: member.member_id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            host: host(&member.client_host),
            assignment: partitions(member.assignment),
        });
        Ok(Some(GroupDescription {
            group_type: GroupType::Consumer,
            members: members.collect(),
            state: group.group_state,
            assignor: Some(group.assignor_name),
        }))
    }

    async fn share(&self) -> Found {
        let request = ShareGroupDescribeRequest { group_ids: self.ids(), ..Default::default() };
        let reply = self.ask_if_supported(&request).await?;
        let Some(group) = reply.and_then(|mut reply| reply.groups.pop()) else { return Ok(None) };
        if !self.exists(ApiKey::ShareGroupDescribe, group.error_code, group.error_message)? {
            return Ok(None);
        }
        let members = group.members.into_iter().map(|member| MemberDescription {
            member_id: member.member_id,
            instance_id: None,
            client_id: member.client_id,
            host: host(&member.client_host),
            assignment: partitions(member.assignment),
        });
        Ok(Some(GroupDescription {
            group_type: GroupType::Share,
            members: members.collect(),
            state: group.group_state,
            assignor: Some(group.assignor_name),
        }))
    }

    /// A group whose request this client lacks is still in the coordinator's list.
    async fn other(&self) -> Found {
        let listed = list_at(self.call, self.coordinator).await?.remove(self.group);
        let Some(listed) = listed else { return Ok(None) };
        if !matches!(listed.group_type, GroupType::Streams | GroupType::Unknown) {
            // It has appeared, or changed its protocol, between the requests.
            let code = ErrorCode::REBALANCE_IN_PROGRESS;
            return Err(Failure::Retriable(Error::group(self.group, code, None)));
        }
        Ok(Some(GroupDescription {
            group_type: listed.group_type,
            state: listed.state.unwrap_or_default(),
            assignor: None,
            members: Vec::new(),
        }))
    }

    /// A broker that lacks the request has no groups of that kind.
    async fn ask_if_supported<R: Request>(
        &self,
        request: &R,
    ) -> Result<Option<R::Response>, Failure> {
        match self.call.ask(self.coordinator, request).await {
            Err(Failure::Persistent(Error::UnsupportedBroker { .. })) => Ok(None),
            reply => reply.map(Some),
        }
    }

    fn exists(
        &self,
        api: ApiKey,
        code: ErrorCode,
        detail: Option<String>,
    ) -> Result<bool, Failure> {
        match code {
            // The second comes from a broker on which this kind of group is turned off.
            ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION => Ok(false),
            _ => check(api, code, || Error::group(self.group, code, detail)).map(|()| true),
        }
    }

    fn ids(&self) -> Vec<String> {
        vec![self.group.to_owned()]
    }
}

fn partitions(assignment: DescribedAssignment) -> Vec<TopicPartition> {
    let topics = assignment.topic_partitions.into_iter().flat_map(|topic| {
        let first = TopicPartition::new(topic.topic_name, 0);
        topic.partitions.into_iter().map(move |index| first.with_partition(index))
    });
    topics.collect()
}

/// Java writes an address with a slash before it.
fn host(address: &str) -> String {
    address.trim_start_matches('/').to_owned()
}
