use std::time::Duration;

use ottla_protocol::{ErrorCode, TopicId, messages::*};
use ottla_raw_client::share::{Member, acquired, delivered};
use tokio::time::Instant;

use super::{ACCEPT, member, queue};

/// Acknowledges offset 0, and has the session forget the partition.
async fn accept_and_forget(member: &mut Member) {
    let forgotten =
        TopicPartitions { topic_id: member.topic_id, partitions: vec![0], ..Default::default() };
    let request = ShareFetchRequest {
        max_wait_ms: 0,
        forgotten_topics_data: vec![forgotten],
        ..member.fetch_request(10, &[(0..=0, ACCEPT)])
    };
    assert_eq!(acquired(&member.client.send(&request).await), []);
}

#[tokio::test]
async fn both_requests_count_on_one_epoch() {
    let (_stage, mut a) = queue(&[4], &[]).await;
    let (fetch, ack) = (a.fetch_request(1, &[(0..=0, ACCEPT)]), a.ack_request(&[]));
    let fetch_at = |share_session_epoch| ShareFetchRequest { share_session_epoch, ..fetch.clone() };
    let ack_at =
        |share_session_epoch| ShareAcknowledgeRequest { share_session_epoch, ..ack.clone() };
    let (missing, wrong) =
        (ErrorCode::SHARE_SESSION_NOT_FOUND, ErrorCode::INVALID_SHARE_SESSION_EPOCH);
    for (epoch, of_fetch, of_ack) in
        [(0, ErrorCode::INVALID_REQUEST, wrong), (1, missing, missing), (-1, missing, missing)]
    {
        assert_eq!(a.client.send(&fetch_at(epoch)).await.error_code, of_fetch, "{epoch}");
        assert_eq!(a.client.send(&ack_at(epoch)).await.error_code, of_ack, "{epoch}");
    }

    a.session_epoch = 0;
    assert_eq!(a.fetch(1).await, [(0, 1)]);
    assert_eq!(a.client.send(&fetch_at(2)).await.error_code, wrong);
    assert_eq!(a.client.send(&ack_at(1)).await.error_code, ErrorCode::NONE);
    assert_eq!(a.client.send(&ack_at(1)).await.error_code, wrong);
    assert_eq!(acquired(&a.client.send(&fetch_at(2)).await), [(1, 1)]);
}

#[tokio::test]
async fn closing_a_session_releases_what_its_last_request_leaves() {
    let (stage, mut a) = queue(&[3], &[]).await;
    assert_eq!(a.fetch(3).await, delivered(0..=2, 1));
    a.close(&[(1..=1, ACCEPT)]).await;
    assert_eq!(member(&stage, "b").await.fetch_released().await, [(0, 2), (2, 2)]);
}

#[tokio::test]
async fn a_session_ends_with_the_connection_that_opened_it() {
    let (stage, mut a) = queue(&[2], &[]).await;
    assert_eq!(a.fetch(2).await, delivered(0..=1, 1));
    let began = Instant::now();
    a.client = stage.client().await;
    assert_eq!(member(&stage, "b").await.fetch_released().await, delivered(0..=1, 2));
    assert!(began.elapsed() < Duration::from_secs(25), "the locks only ran out");
    let request = a.ack_request(&[(0..=1, ACCEPT)]);
    assert_eq!(a.client.send(&request).await.error_code, ErrorCode::SHARE_SESSION_NOT_FOUND);
}

#[tokio::test]
async fn a_session_that_is_opened_again_first_keeps_its_locks() {
    let (stage, mut a) = queue(&[2], &[]).await;
    assert_eq!(a.fetch(2).await, delivered(0..=1, 1));
    let mut again = member(&stage, "a").await;
    assert_eq!(again.glance().await, []);
    drop(a);
    assert_eq!(again.glance().await, []);
    assert_eq!(again.ack(&[(0..=1, ACCEPT)]).await, ErrorCode::NONE);
}

#[tokio::test]
async fn a_forgotten_partition_takes_acks_and_comes_back_when_it_is_listed_for_one() {
    let (_stage, mut a) = queue(&[4], &[]).await;
    assert_eq!(a.fetch(3).await, delivered(0..=2, 1));
    accept_and_forget(&mut a).await;
    assert_eq!(a.ack(&[(1..=1, ACCEPT)]).await, ErrorCode::NONE);

    // With no partition to wait for, a fetch ends at once.
    let (began, unlisted) = (Instant::now(), a.fetch_request(10, &[]));
    let unlisted = ShareFetchRequest { topics: Vec::new(), ..unlisted };
    assert_eq!(acquired(&a.client.send(&unlisted).await), []);
    assert!(began.elapsed() < Duration::from_secs(20));

    let listed = a.fetch_request(10, &[(2..=2, ACCEPT)]);
    assert_eq!(acquired(&a.client.send(&listed).await), [(3, 1)]);
}

#[tokio::test]
async fn closing_does_not_release_the_records_of_a_forgotten_partition() {
    let (stage, mut a) = queue(&[2], &[]).await;
    assert_eq!(a.fetch(2).await, delivered(0..=1, 1));
    accept_and_forget(&mut a).await;
    a.close(&[]).await;
    assert_eq!(member(&stage, "b").await.glance().await, []);
}

#[tokio::test]
async fn an_ack_beside_a_waiting_fetch_fails_it_and_strands_its_records() {
    let (stage, mut a) = queue(&[1], &[]).await;
    assert_eq!(a.fetch(1).await, [(0, 1)]);
    let (fetch, ack) = (a.fetch_request(1, &[]), a.ack_request(&[(0..=0, ACCEPT)]));
    a.client.start(&fetch).await;
    stage.client().await.until(&ack, |it| it.error_code.is_ok()).await;
    stage.append(0, &[1]).await;
    let failed = a.client.finish::<ShareFetchRequest>().await;
    assert_eq!(failed.error_code, ErrorCode::INVALID_SHARE_SESSION_EPOCH);
    assert_eq!(member(&stage, "b").await.glance().await, []);
}

#[tokio::test]
async fn unknown_partitions_fail_alone_and_name_broker_zero_as_their_leader() {
    let (_stage, mut a) = queue(&[1], &[]).await;
    let mut request = a.fetch_request(1, &[]);
    let stranger = TopicId::from_bytes([7; 16]);
    request.topics.push(ShareFetchTopic { topic_id: stranger, ..request.topics[0].clone() });
    let beyond = ShareFetchPartition { partition_index: 9, ..Default::default() };
    request.topics[0].partitions.push(beyond);
    let response = a.client.send(&request).await;
    for (topic_id, index, code, ranges) in [
        (a.topic_id, 0, ErrorCode::NONE, 1),
        (a.topic_id, 9, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, 0),
        (stranger, 0, ErrorCode::UNKNOWN_TOPIC_ID, 0),
    ] {
        let topics = response.responses.iter().filter(|topic| topic.topic_id == topic_id);
        let found = topics.flat_map(|it| &it.partitions).find(|it| it.partition_index == index);
        let found = found.unwrap();
        assert_eq!((found.error_code, found.acquired_records.len()), (code, ranges));
        assert_eq!((found.current_leader.leader_id, found.current_leader.leader_epoch), (0, 0));
    }
}
