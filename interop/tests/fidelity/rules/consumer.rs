use ottla_protocol::ErrorCode;
use ottla_raw_client::{
    classic,
    client::{commit, offset_fetch},
    consumer::{Beat, Member, begin_handover},
};

use crate::stage::Stage;

async fn member(stage: &Stage, id: &str) -> Member {
    Member::new(stage.client().await, &stage.group, id, &stage.topic)
}

#[tokio::test]
async fn a_partition_is_given_only_after_it_was_given_up() {
    let stage = Stage::new(2).await;
    let (mut a, mut b) = (member(&stage, "a").await, member(&stage, "b").await);
    let kept = begin_handover(&mut a, &mut b).await;
    let old = a.epoch;
    assert_eq!(a.send(a.bare(old)).await, None);
    assert_eq!(b.send(b.bare(b.epoch)).await, None);
    assert_eq!(a.commit(&stage.topic, 1 - kept, old).await, ErrorCode::NONE);

    assert_eq!(a.acknowledge().await, None);
    assert_eq!(a.epoch, old + 1);
    assert_eq!(b.news().await, [1 - kept]);

    let left = b.client.send(&b.bare(-1)).await;
    assert_eq!(
        (left.error_code, left.member_epoch, left.heartbeat_interval_ms),
        (ErrorCode::NONE, -1, 0)
    );
    assert_eq!(a.news().await, [0, 1]);
    assert_eq!(b.error(b.bare(b.epoch)).await, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[tokio::test]
async fn an_old_epoch_passes_only_for_what_the_member_still_has() {
    let stage = Stage::new(2).await;
    let (mut a, mut b) = (member(&stage, "a").await, member(&stage, "b").await);
    let kept = begin_handover(&mut a, &mut b).await;
    let old = a.epoch;
    a.acknowledge().await;

    assert_eq!(a.commit(&stage.topic, kept, old).await, ErrorCode::NONE);
    assert_eq!(a.commit(&stage.topic, 1 - kept, old).await, ErrorCode::STALE_MEMBER_EPOCH);
    assert_eq!(a.commit(&stage.topic, kept, old + 2).await, ErrorCode::STALE_MEMBER_EPOCH);
    let too_old =
        a.client.send_in(8, &commit(&stage.group, ("a", a.epoch), &stage.topic, kept)).await;
    assert_eq!(too_old.topics[0].partitions[0].error_code, ErrorCode::UNSUPPORTED_VERSION);
    for (member, epoch, code) in [
        (Some("a"), old, ErrorCode::STALE_MEMBER_EPOCH),
        (Some("a"), old + 1, ErrorCode::NONE),
        (Some(""), -1, ErrorCode::UNKNOWN_MEMBER_ID),
        (None, -1, ErrorCode::NONE),
    ] {
        let mut request = offset_fetch(&stage.group, &stage.topic);
        (request.groups[0].member_id, request.groups[0].member_epoch) =
            (member.map(Into::into), epoch);
        assert_eq!(a.client.send(&request).await.groups[0].error_code, code);
    }

    assert_eq!(a.error(a.bare(old)).await, ErrorCode::FENCED_MEMBER_EPOCH);
    assert_eq!(a.error(a.bare(old + 2)).await, ErrorCode::FENCED_MEMBER_EPOCH);
    // As if the answer to the acknowledgement had been lost: everything is sent again.
    let full =
        Beat { member_epoch: old, topic_partitions: Some(a.assigned.clone()), ..a.join.clone() };
    assert_eq!((a.send(full).await, a.epoch), (Some(vec![kept]), old + 1));
}

#[tokio::test]
async fn a_member_that_joins_again_under_its_id_keeps_its_partitions() {
    let stage = Stage::new(2).await;
    let mut a = member(&stage, "a").await;
    a.join_and_own().await;
    let epoch = a.epoch;
    assert_eq!((a.send(a.join.clone()).await, a.epoch), (Some(vec![0, 1]), epoch));
}

#[tokio::test]
async fn a_member_that_does_not_give_up_in_time_is_removed() {
    let stage = Stage::new(2).await;
    let (mut a, mut b) = (member(&stage, "a").await, member(&stage, "b").await);
    a.join.rebalance_timeout_ms = 500;
    begin_handover(&mut a, &mut b).await;
    let response = a.client.until(&a.bare(a.epoch), |it| !it.error_code.is_ok()).await;
    assert_eq!(response.error_code, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[tokio::test]
async fn range_gives_each_member_a_run() {
    let stage = Stage::new(2).await;
    let (mut a, mut b) = (member(&stage, "z").await, member(&stage, "b").await);
    a.join.server_assignor = Some("range".into());
    assert_eq!(begin_handover(&mut a, &mut b).await, 1);
}

#[tokio::test]
async fn a_static_member_must_leave_before_its_successor_can_join() {
    let stage = Stage::new(2).await;
    let (mut old, mut new) = (member(&stage, "old").await, member(&stage, "new").await);
    (old.join.instance_id, new.join.instance_id) = (Some("i".into()), Some("i".into()));
    old.join_and_own().await;
    assert_eq!(new.error(new.join.clone()).await, ErrorCode::UNRELEASED_INSTANCE_ID);
    assert_eq!(old.error(old.join.clone()).await, ErrorCode::UNRELEASED_INSTANCE_ID);
    assert_eq!(old.client.send(&old.bare(-2)).await.member_epoch, -2);
    assert_eq!(old.error(old.bare(old.epoch)).await, ErrorCode::FENCED_MEMBER_EPOCH);
    assert_eq!((new.send(new.join.clone()).await, new.epoch), (Some(vec![0, 1]), old.epoch));
    assert_eq!(old.error(old.bare(old.epoch)).await, ErrorCode::FENCED_INSTANCE_ID);
}

#[tokio::test]
async fn a_regular_expression_matches_whole_names_after_the_join() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, "a").await;
    a.join.subscribed_topic_names = None;
    a.join.subscribed_topic_regex = Some(format!("({})+", stage.topic));
    assert_eq!(a.send(a.join.clone()).await, Some(vec![]));
    assert_eq!(a.news().await, [0]);
    let cleared = Beat { subscribed_topic_regex: Some(String::new()), ..a.bare(a.epoch) };
    assert_eq!(a.send(cleared).await, Some(vec![]));
}

#[tokio::test]
async fn a_static_successor_keeps_the_regular_expression_unless_it_sends_an_empty_one() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, "a").await;
    (a.join.instance_id, a.join.subscribed_topic_names) = (Some("i".into()), Some(Vec::new()));
    a.join.subscribed_topic_regex = Some(stage.topic.clone());
    assert_eq!(a.join_and_own().await, [0]);
    for (id, regex, expected) in [("b", None, vec![0]), ("c", Some(String::new()), vec![])] {
        assert_eq!(a.error(a.bare(-2)).await, ErrorCode::NONE);
        (a.join.member_id, a.join.subscribed_topic_regex) = (id.into(), regex);
        assert_eq!(a.send(a.join.clone()).await, Some(expected));
    }
}

#[tokio::test]
async fn bad_heartbeats_are_refused() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, "a").await;
    let good = || a.join.clone();
    for (request, code) in [
        (a.bare(1), ErrorCode::GROUP_ID_NOT_FOUND),
        (a.bare(-1), ErrorCode::GROUP_ID_NOT_FOUND),
        (a.bare(-2), ErrorCode::INVALID_REQUEST),
        (Beat { member_id: String::new(), ..good() }, ErrorCode::INVALID_REQUEST),
        (Beat { rack_id: Some(String::new()), ..good() }, ErrorCode::INVALID_REQUEST),
        (Beat { rebalance_timeout_ms: -1, ..good() }, ErrorCode::INVALID_REQUEST),
        (Beat { topic_partitions: None, ..good() }, ErrorCode::INVALID_REQUEST),
        (Beat { subscribed_topic_names: None, ..good() }, ErrorCode::INVALID_REQUEST),
        (Beat { server_assignor: Some("x".into()), ..good() }, ErrorCode::UNSUPPORTED_ASSIGNOR),
        (
            Beat { subscribed_topic_regex: Some("a)(b".into()), ..good() },
            ErrorCode::INVALID_REGULAR_EXPRESSION,
        ),
    ] {
        assert_eq!(a.error(request.clone()).await, code, "{request:?}");
    }
}

#[tokio::test]
async fn a_group_changes_protocol_only_while_it_is_empty() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, "a").await;
    let mut old = classic::Member::new(stage.client().await, &stage.group);
    a.join_and_own().await;
    assert_eq!(old.client.send(&old.join).await.error_code, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    assert_eq!(old.describe().await.group_state, "Dead");
    a.send(a.bare(-1)).await;
    old.join().await;
    assert_eq!(a.error(a.join.clone()).await, ErrorCode::GROUP_ID_NOT_FOUND);
}
