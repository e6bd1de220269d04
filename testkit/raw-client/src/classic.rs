//! A member of a classic group.

use bytes::Bytes;
use ottla_protocol::{ErrorCode, group::Subscription, messages::*};

use crate::client::{Client, commit};

pub struct Member {
    pub client: Client,
    pub join: JoinGroupRequest,
    pub generation: i32,
}

pub fn protocols(names: &[&str]) -> Vec<JoinGroupRequestProtocol> {
    let metadata =
        Subscription { topics: vec!["t".into()], ..Default::default() }.encode().unwrap();
    let offer = |name: &&str| JoinGroupRequestProtocol {
        name: (*name).into(),
        metadata: metadata.clone(),
        ..Default::default()
    };
    names.iter().map(offer).collect()
}

impl Member {
    pub fn new(client: Client, group: &str) -> Self {
        let join = JoinGroupRequest {
            group_id: group.into(),
            session_timeout_ms: 50_000,
            rebalance_timeout_ms: 50_000,
            protocol_type: "consumer".into(),
            protocols: protocols(&["range"]),
            ..Default::default()
        };
        Self { client, join, generation: -1 }
    }

    pub async fn start_join(&mut self) {
        if self.join.member_id.is_empty() && self.join.group_instance_id.is_none() {
            let first = self.client.send(&self.join).await;
            assert_eq!(first.error_code, ErrorCode::MEMBER_ID_REQUIRED);
            self.join.member_id = first.member_id;
        }
        self.client.start(&self.join).await;
    }

    pub async fn finish_join(&mut self) -> JoinGroupResponse {
        let response = self.client.finish::<JoinGroupRequest>().await;
        assert_eq!(response.error_code, ErrorCode::NONE);
        (self.join.member_id, self.generation) =
            (response.member_id.clone(), response.generation_id);
        response
    }

    pub async fn join(&mut self) -> JoinGroupResponse {
        self.start_join().await;
        self.finish_join().await
    }

    pub fn sync_request(&self, shares: &[(&str, Bytes)]) -> SyncGroupRequest {
        let share = |(id, assignment): &(&str, Bytes)| SyncGroupRequestAssignment {
            member_id: (*id).into(),
            assignment: assignment.clone(),
            ..Default::default()
        };
        SyncGroupRequest {
            group_id: self.join.group_id.clone(),
            generation_id: self.generation,
            member_id: self.join.member_id.clone(),
            group_instance_id: self.join.group_instance_id.clone(),
            protocol_type: Some("consumer".into()),
            protocol_name: Some("range".into()),
            assignments: shares.iter().map(share).collect(),
            ..Default::default()
        }
    }

    pub async fn sync(&mut self, shares: &[(&str, Bytes)]) -> Bytes {
        let response = self.client.send(&self.sync_request(shares)).await;
        assert_eq!(response.error_code, ErrorCode::NONE);
        response.assignment
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        let SyncGroupRequest { group_id, generation_id, member_id, group_instance_id, .. } =
            self.sync_request(&[]);
        HeartbeatRequest {
            group_id,
            generation_id,
            member_id,
            group_instance_id,
            ..Default::default()
        }
    }

    pub async fn heartbeat(&mut self) -> ErrorCode {
        self.client.send(&self.heartbeat_request()).await.error_code
    }

    pub async fn notice_rebalance(&mut self) {
        let response =
            self.client.until(&self.heartbeat_request(), |it| !it.error_code.is_ok()).await;
        assert_eq!(response.error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    }

    pub async fn commit(&mut self, topic: &str, generation: i32) -> ErrorCode {
        let request = commit(&self.join.group_id, (&self.join.member_id, generation), topic, 0);
        self.client.commit(&request).await
    }

    pub async fn describe(&mut self) -> DescribedGroup {
        let groups = vec![self.join.group_id.clone()];
        let request = DescribeGroupsRequest { groups, ..Default::default() };
        let group = self.client.send(&request).await.groups.remove(0);
        assert_eq!(group.error_code, ErrorCode::NONE);
        group
    }

    pub async fn leave(&mut self) -> ErrorCode {
        let members =
            vec![MemberIdentity { member_id: self.join.member_id.clone(), ..Default::default() }];
        let request = LeaveGroupRequest {
            group_id: self.join.group_id.clone(),
            members,
            ..Default::default()
        };
        let response = self.client.send(&request).await;
        assert_eq!(response.error_code, ErrorCode::NONE);
        response.members[0].error_code
    }
}
