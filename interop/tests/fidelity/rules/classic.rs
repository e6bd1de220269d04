use std::time::Duration;

use ottla_protocol::{ErrorCode, group::Subscription, messages::*};
use ottla_raw_client::{
    classic::{Member, protocols},
    client::*,
};
use tokio::time::Instant;

use crate::stage::Stage;

async fn member(stage: &Stage, instance_id: Option<&str>) -> Member {
    let mut member = Member::new(stage.client().await, &stage.group);
    member.join.group_instance_id = instance_id.map(str::to_owned);
    member
}

/// Leaves both stable in generation 2, with `leader` given "L" and `follower` "F".
async fn pair(leader: &mut Member, follower: &mut Member) {
    leader.join().await;
    leader.sync(&[]).await;
    follower.start_join().await;
    leader.notice_rebalance().await;
    assert_eq!(leader.join().await.members.len(), 2);
    let joined = follower.finish_join().await;
    assert_eq!(
        (joined.generation_id, &joined.leader, joined.members.len()),
        (2, &leader.join.member_id, 0)
    );
    follower.client.start(&follower.sync_request(&[])).await;
    let id = leader.join.member_id.clone();
    assert_eq!(leader.sync(&[(&id, "L".into()), (&joined.member_id, "F".into())]).await, "L");
    assert_eq!(follower.client.finish::<SyncGroupRequest>().await.assignment, "F");
}

#[tokio::test]
async fn only_the_leader_or_a_change_makes_a_rejoin_rebalance() {
    let stage = Stage::new(1).await;
    let (mut a, mut b) = (member(&stage, None).await, member(&stage, None).await);
    pair(&mut a, &mut b).await;
    assert_eq!(b.join().await.generation_id, 2);
    assert_eq!(b.sync(&[]).await, "F");
    assert_eq!(a.heartbeat().await, ErrorCode::NONE);

    a.start_join().await;
    b.notice_rebalance().await;
    assert_eq!(b.join().await.generation_id, 3);
    a.finish_join().await;
    a.sync(&[]).await;
    assert_eq!(b.sync(&[]).await, "");

    b.join.protocols = protocols(&["range", "other"]);
    b.start_join().await;
    a.notice_rebalance().await;
}

#[tokio::test]
async fn commits_pass_while_joining_but_not_while_syncing() {
    let stage = Stage::new(1).await;
    let (mut a, mut b) = (member(&stage, None).await, member(&stage, None).await);
    a.join().await;
    a.sync(&[]).await;
    let outsider = commit(&stage.group, ("", -1), &stage.topic, 0);
    assert_eq!(b.client.commit(&outsider).await, ErrorCode::UNKNOWN_MEMBER_ID);
    b.start_join().await;
    a.notice_rebalance().await;
    assert_eq!(a.commit(&stage.topic, 1).await, ErrorCode::NONE);
    a.join().await;
    assert_eq!(a.commit(&stage.topic, 1).await, ErrorCode::ILLEGAL_GENERATION);
    assert_eq!(a.commit(&stage.topic, 2).await, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(a.heartbeat().await, ErrorCode::NONE);
    a.sync(&[]).await;
    assert_eq!(a.commit(&stage.topic, 2).await, ErrorCode::NONE);
}

#[tokio::test]
async fn joins_are_checked_and_the_assignor_is_voted_for() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, None).await;
    a.join.protocols = protocols(&["mine", "range"]);
    assert_eq!(a.join().await.protocol_name.as_deref(), Some("mine"));
    assert_eq!(
        a.client.send(&a.sync_request(&[])).await.error_code,
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL
    );

    let mut b = member(&stage, None).await;
    let good = || b.join.clone();
    for (request, code) in [
        (JoinGroupRequest { group_id: String::new(), ..good() }, ErrorCode::INVALID_GROUP_ID),
        (
            JoinGroupRequest { session_timeout_ms: 2_000_000, ..good() },
            ErrorCode::INVALID_SESSION_TIMEOUT,
        ),
        (
            JoinGroupRequest { protocols: protocols(&["x"]), ..good() },
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
        ),
        (
            JoinGroupRequest { protocol_type: "x".into(), ..good() },
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
        ),
        (JoinGroupRequest { member_id: "x".into(), ..good() }, ErrorCode::UNKNOWN_MEMBER_ID),
    ] {
        assert_eq!(b.client.send(&request).await.error_code, code);
    }

    // Version 3 joins in one step.
    b.client.start_in(3, &b.join).await;
    a.notice_rebalance().await;
    assert_eq!(a.join().await.protocol_name.as_deref(), Some("range"));
    assert!(b.finish_join().await.member_id.starts_with("test-"));
}

#[tokio::test]
async fn a_sync_must_name_its_protocol_from_version_5() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, None).await;
    a.join().await;
    let unnamed = SyncGroupRequest { protocol_name: None, ..a.sync_request(&[]) };
    for (version, code) in [(5, ErrorCode::INCONSISTENT_GROUP_PROTOCOL), (4, ErrorCode::NONE)] {
        assert_eq!(a.client.send_in(version, &unnamed).await.error_code, code);
    }
}

#[tokio::test]
async fn a_leaving_leader_is_replaced() {
    let stage = Stage::new(1).await;
    let (mut a, mut b) = (member(&stage, None).await, member(&stage, None).await);
    assert_eq!(a.leave().await, ErrorCode::UNKNOWN_MEMBER_ID);
    pair(&mut a, &mut b).await;
    assert_eq!(a.leave().await, ErrorCode::NONE);
    assert_eq!(a.leave().await, ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(a.heartbeat().await, ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(b.heartbeat().await, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(b.join().await.leader, b.join.member_id);
    b.leave().await;
    // Becoming empty is a generation too.
    assert_eq!(member(&stage, None).await.join().await.generation_id, 5);
}

#[tokio::test]
async fn a_silent_member_is_removed_after_its_session() {
    let stage = Stage::new(1).await;
    let (mut a, mut b) = (member(&stage, None).await, member(&stage, None).await);
    b.join.session_timeout_ms = 3000;
    let start = Instant::now();
    pair(&mut a, &mut b).await;
    a.notice_rebalance().await;
    assert!(start.elapsed() >= Duration::from_secs(3));
    assert_eq!(b.heartbeat().await, ErrorCode::UNKNOWN_MEMBER_ID);
}

/// How many members are left after a rebalance that one of two does not join.
async fn members_after_missing(instance_id: Option<&str>) -> usize {
    let stage = Stage::new(1).await;
    let (mut a, mut b) = (member(&stage, None).await, member(&stage, instance_id).await);
    (a.join.rebalance_timeout_ms, b.join.rebalance_timeout_ms) = (3000, 3000);
    pair(&mut a, &mut b).await;
    let start = Instant::now();
    let members = a.join().await.members.len();
    assert!(start.elapsed() >= Duration::from_millis(2990));
    members
}

#[tokio::test]
async fn a_member_that_misses_a_rebalance_is_removed() {
    assert_eq!(members_after_missing(None).await, 1);
}

#[tokio::test]
async fn a_static_member_that_misses_a_rebalance_stays() {
    assert_eq!(members_after_missing(Some("b")).await, 2);
}

#[tokio::test]
async fn a_leader_that_never_syncs_is_removed() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, None).await;
    a.join.rebalance_timeout_ms = 1000;
    a.join().await;
    let response = a.client.until(&a.heartbeat_request(), |it| !it.error_code.is_ok()).await;
    assert_eq!(response.error_code, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[tokio::test]
async fn a_restarted_static_member_fences_the_old_one_without_a_rebalance() {
    let stage = Stage::new(1).await;
    let (mut a, mut b) = (member(&stage, Some("a")).await, member(&stage, Some("b")).await);
    pair(&mut a, &mut b).await;

    let mut second = member(&stage, Some("a")).await;
    let joined = second.join().await;
    assert_eq!((joined.generation_id, joined.skip_assignment, joined.members.len()), (2, true, 2));
    assert_eq!(joined.leader, joined.member_id);
    assert_eq!(second.sync(&[]).await, "L");
    assert_eq!(a.heartbeat().await, ErrorCode::FENCED_INSTANCE_ID);

    let mut third = member(&stage, Some("a")).await;
    third.client.start_in(8, &third.join).await;
    let joined = third.finish_join().await;
    assert_eq!((joined.leader, joined.members.len()), (second.join.member_id, 0));
    assert_eq!(b.heartbeat().await, ErrorCode::NONE);
}

#[tokio::test]
async fn a_static_member_that_restarts_with_other_topics_keeps_its_assignment() {
    let stage = Stage::new(1).await;
    let (mut a, mut b) = (member(&stage, None).await, member(&stage, Some("b")).await);
    pair(&mut a, &mut b).await;
    let mut second = member(&stage, Some("b")).await;
    let topics = vec!["t".into(), "u".into()];
    let subscription = Subscription { topics, ..Default::default() }.encode().unwrap();
    second.join.protocols[0].metadata = subscription.clone();
    assert_eq!(second.join().await.generation_id, 2);

    let group = a.describe().await;
    assert_eq!((&*group.group_state, &*group.protocol_data), ("Stable", "range"));
    let member = group.members.into_iter().find(|it| it.group_instance_id.is_some()).unwrap();
    assert_eq!(
        (member.member_id, member.member_metadata, member.member_assignment),
        (second.join.member_id, subscription, "F".into())
    );
}

#[tokio::test]
async fn a_group_that_is_not_stable_is_described_without_its_payloads() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, None).await;
    assert_eq!(a.describe().await.group_state, "Dead");
    a.join().await;
    let group = a.describe().await;
    assert_eq!((&*group.group_state, &*group.protocol_data), ("CompletingRebalance", ""));
    assert_eq!(group.members[0].member_metadata, "");
    a.leave().await;
    assert_eq!(a.describe().await.group_state, "Empty");
}
