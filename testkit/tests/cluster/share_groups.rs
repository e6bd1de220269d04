use std::time::Duration;

use ottla_protocol::{ErrorCode, messages::*};
use ottla_raw_client::share::{Member, delivered};
use ottla_testkit::{Cluster, ShareDeliveryState, ShareGroup};
use tokio::time::sleep;

use crate::support::{cluster, connect};

const ACCEPT: i8 = AcknowledgementBatch::ACCEPT;

async fn member(cluster: &Cluster, broker: i32, id: &str) -> Member {
    Member::new(connect(cluster, broker).await, "g", id, "t").await
}

/// Two brokers, and a member that has acquired all of `count` records at the first.
async fn holding(count: i64) -> (Cluster, ShareGroup, Member) {
    let cluster = cluster(2);
    let group = cluster.share_group("g");
    group.set_config("share.auto.offset.reset", "earliest");
    cluster.partition("t", 0).append((0..count).map(|number| number.to_string()));
    let mut a = member(&cluster, 0, "a").await;
    assert_eq!(a.fetch(100).await, delivered(0..=count - 1, 1));
    (cluster, group, a)
}

fn states(group: &ShareGroup) -> Vec<ShareDeliveryState> {
    group.deliveries("t", 0).iter().map(|delivery| delivery.state).collect()
}

#[tokio::test(start_paused = true)]
async fn a_test_sees_what_became_of_each_delivery() {
    use AcknowledgementBatch as Type;
    use ShareDeliveryState::*;
    let (cluster, group, mut a) = holding(5).await;
    let acks = [(0..=0, ACCEPT), (1..=1, Type::REJECT), (2..=2, Type::RELEASE), (3..=3, Type::GAP)];
    assert_eq!(a.ack(&acks).await, ErrorCode::NONE);
    assert_eq!(states(&group), [Accepted, Rejected, Released, Gap, Acquired]);
    assert_eq!((group.start_offset("t", 0), cluster.broker(0).share_sessions()), (Some(2), 1));

    a.close(&[]).await;
    assert_eq!((states(&group)[4], cluster.broker(0).share_sessions()), (SessionClosed, 0));
}

#[tokio::test(start_paused = true)]
async fn locks_run_out_on_the_paused_clock_or_when_the_test_says() {
    use ShareDeliveryState::*;
    let (_cluster, group, mut a) = holding(1).await;
    sleep(Duration::from_millis(29_999)).await;
    assert_eq!(states(&group), [Acquired]);
    assert_eq!(a.fetch(1).await, [(0, 2)]);
    group.expire_locks();
    assert_eq!(states(&group), [Expired, Expired]);
    assert_eq!(a.ack(&[(0..=0, ACCEPT)]).await, ErrorCode::INVALID_RECORD_STATE);
}

#[tokio::test(start_paused = true)]
async fn an_election_drops_locks_and_spends_no_delivery() {
    let (cluster, group, mut a) = holding(2).await;
    assert_eq!(a.ack(&[(1..=1, ACCEPT)]).await, ErrorCode::NONE);
    cluster.partition("t", 0).move_leader(1);
    assert_eq!(states(&group), [ShareDeliveryState::LeaderChanged, ShareDeliveryState::Accepted]);
    assert_eq!(a.ack(&[(0..=0, ACCEPT)]).await, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);

    let request = a.fetch_request(1, &[]);
    let refused = a.client.send(&request).await.responses.remove(0).partitions.remove(0);
    assert_eq!(refused.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!((refused.current_leader.leader_id, refused.current_leader.leader_epoch), (1, 1));
    assert_eq!(member(&cluster, 1, "a").await.fetch(2).await, [(0, 1)]);
}

#[tokio::test(start_paused = true)]
async fn retention_moves_the_start_offset_past_locked_records() {
    let (cluster, group, _a) = holding(3).await;
    cluster.partition("t", 0).trim_to(2);
    assert_eq!(group.start_offset("t", 0), Some(2));
    assert_eq!(states(&group)[1..], [ShareDeliveryState::Expired, ShareDeliveryState::Acquired]);
}

#[tokio::test(start_paused = true)]
async fn a_member_without_heartbeats_is_removed() {
    let cluster = cluster(1);
    let mut a = member(&cluster, 0, "a").await;
    assert_eq!(a.join_and_own().await, [0]);
    sleep(Duration::from_secs(44)).await;
    assert_eq!(cluster.group("g").members().len(), 1);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(a.error(a.bare(a.epoch)).await, ErrorCode::UNKNOWN_MEMBER_ID);
}
