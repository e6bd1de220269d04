use ottla_protocol::ErrorCode;
use ottla_raw_client::{
    classic,
    client::commit,
    consumer,
    share::{Beat, delivered},
};

use super::{ACCEPT, member, queue};
use crate::stage::Stage;

#[tokio::test]
async fn the_first_assignment_is_empty_and_later_ones_need_no_handover() {
    let stage = Stage::new(2).await;
    let (mut a, mut b) = (member(&stage, "a").await, member(&stage, "b").await);
    assert_eq!(a.beat(a.join.clone()).await, Some(vec![]));
    assert_eq!(a.news().await, [0, 1]);
    assert_eq!(a.beat(a.bare(a.epoch)).await, None);

    let taken = b.join_and_own().await;
    assert_eq!(taken.len(), 1);
    assert_eq!(a.news().await, [1 - taken[0]]);

    let left = b.client.send(&b.bare(-1)).await;
    assert_eq!((left.error_code, left.member_epoch), (ErrorCode::NONE, -1));
    assert_eq!(a.news().await, [0, 1]);
    assert_eq!(b.error(b.bare(b.epoch)).await, ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(b.error(b.bare(-1)).await, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[tokio::test]
async fn members_share_a_partition_when_there_are_too_few() {
    let (stage, mut a) = queue(&[], &[]).await;
    assert_eq!(member(&stage, "b").await.join_and_own().await, [0]);
    let epoch = a.epoch;
    assert_eq!(a.beat(a.bare(epoch)).await, None);
    assert!(a.epoch > epoch);
}

#[tokio::test]
async fn only_the_present_and_the_previous_epoch_pass() {
    let (_stage, mut a) = queue(&[], &[]).await;
    let epoch = a.epoch;
    assert_eq!(a.error(a.bare(epoch + 1)).await, ErrorCode::FENCED_MEMBER_EPOCH);
    a.beat(a.bare(epoch - 1)).await;
    assert_eq!(a.epoch, epoch);
    assert_eq!((a.beat(a.join.clone()).await, a.epoch), (Some(vec![0]), epoch));
}

#[tokio::test]
async fn leaving_releases_nothing() {
    let (stage, mut a) = queue(&[2], &[]).await;
    assert_eq!(a.fetch(2).await, delivered(0..=1, 1));
    a.beat(a.bare(-1)).await;
    assert_eq!(member(&stage, "b").await.glance().await, []);
    assert_eq!(a.ack(&[(0..=1, ACCEPT)]).await, ErrorCode::NONE);
}

#[tokio::test]
async fn bad_heartbeats_are_refused() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, "a").await;
    let good = || a.join.clone();
    for (request, code) in [
        (a.bare(1), ErrorCode::GROUP_ID_NOT_FOUND),
        (a.bare(0), ErrorCode::INVALID_REQUEST),
        (a.bare(-2), ErrorCode::INVALID_REQUEST),
        (Beat { subscribed_topic_names: Some(Vec::new()), ..good() }, ErrorCode::INVALID_REQUEST),
        (Beat { member_id: String::new(), ..good() }, ErrorCode::INVALID_REQUEST),
        (Beat { member_id: "m".repeat(40), ..good() }, ErrorCode::INVALID_REQUEST),
        (Beat { rack_id: Some(String::new()), ..good() }, ErrorCode::INVALID_REQUEST),
    ] {
        assert_eq!(a.error(request.clone()).await, code, "{request:?}");
    }
}

#[tokio::test]
async fn a_share_group_stays_one_even_when_it_is_empty() {
    let (stage, mut a) = queue(&[], &[]).await;
    a.beat(a.bare(-1)).await;
    let mut old = classic::Member::new(stage.client().await, &stage.group);
    assert_eq!(old.client.send(&old.join).await.error_code, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    let mut new = consumer::Member::new(stage.client().await, &stage.group, "c", &stage.topic);
    assert_eq!(new.error(new.join.clone()).await, ErrorCode::GROUP_ID_NOT_FOUND);
    let from_outside = commit(&stage.group, ("", -1), &stage.topic, 0);
    assert_eq!(a.client.commit(&from_outside).await, ErrorCode::GROUP_ID_NOT_FOUND);
}

#[tokio::test]
async fn an_id_that_has_commits_cannot_be_a_share_group() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, "a").await;
    let from_outside = commit(&stage.group, ("", -1), &stage.topic, 0);
    assert_eq!(a.client.commit(&from_outside).await, ErrorCode::NONE);
    assert_eq!(a.error(a.join.clone()).await, ErrorCode::GROUP_ID_NOT_FOUND);
}
