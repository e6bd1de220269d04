use std::time::Duration;

use ottla_protocol::{ErrorCode, messages::*};
use ottla_raw_client::share::{acquired, delivered};

use super::{ACCEPT, GAP, REJECT, RELEASE, RENEW, member, queue};

#[tokio::test]
async fn only_a_released_record_comes_again() {
    let (_stage, mut a) = queue(&[4], &[]).await;
    assert_eq!(a.fetch(4).await, delivered(0..=3, 1));
    let mut request = a.ack_request(&[(0..=3, ACCEPT)]);
    request.topics[0].partitions[0].acknowledgement_batches[0].acknowledge_types =
        vec![ACCEPT, REJECT, RELEASE, GAP];
    assert_eq!(a.send_acks(&request).await, ErrorCode::NONE);
    assert_eq!(a.fetch(4).await, [(2, 2)]);
}

#[tokio::test]
async fn a_partitions_acks_fail_together() {
    let (stage, mut a) = queue(&[4], &[]).await;
    assert_eq!(a.fetch(3).await, delivered(0..=2, 1));
    let mut b = member(&stage, "b").await;
    assert_eq!(b.fetch(1).await, [(3, 1)]);
    assert_eq!(a.ack(&[(2..=2, ACCEPT)]).await, ErrorCode::NONE);
    for not_held in [2, 3] {
        let acks = [(0..=0, RELEASE), (not_held..=not_held, ACCEPT)];
        assert_eq!(a.ack(&acks).await, ErrorCode::INVALID_RECORD_STATE);
    }
    assert_eq!(a.ack(&[(0..=1, ACCEPT)]).await, ErrorCode::NONE);
}

#[tokio::test]
async fn acks_below_the_start_offset_succeed_and_change_nothing() {
    let (_stage, mut a) = queue(&[2], &[]).await;
    assert_eq!(a.fetch(2).await, delivered(0..=1, 1));
    assert_eq!(a.ack(&[(0..=1, ACCEPT)]).await, ErrorCode::NONE);
    assert_eq!(a.ack(&[(0..=1, RELEASE)]).await, ErrorCode::NONE);
    assert_eq!(a.glance().await, []);
}

#[tokio::test]
async fn malformed_acks_are_refused() {
    let (_stage, mut a) = queue(&[4], &[]).await;
    assert_eq!(a.fetch(3).await, delivered(0..=2, 1));
    for acks in [
        &[(2..=2, ACCEPT), (0..=0, ACCEPT)][..],
        &[(0..=2, ACCEPT), (1..=1, ACCEPT)],
        &[(0..=0, 5)],
        &[(0..=4, ACCEPT)],
    ] {
        assert_eq!(a.ack(acks).await, ErrorCode::INVALID_REQUEST, "{acks:?}");
    }
    // The rest of the batch is in flight, though nobody has acquired it.
    assert_eq!(a.ack(&[(0..=3, ACCEPT)]).await, ErrorCode::INVALID_RECORD_STATE);
    let mut too_few = a.ack_request(&[(0..=2, ACCEPT)]);
    too_few.topics[0].partitions[0].acknowledgement_batches[0].acknowledge_types.push(ACCEPT);
    assert_eq!(a.send_acks(&too_few).await, ErrorCode::INVALID_REQUEST);
    let unmarked =
        ShareAcknowledgeRequest { is_renew_ack: false, ..a.ack_request(&[(0..=0, RENEW)]) };
    assert_eq!(a.send_acks(&unmarked).await, ErrorCode::INVALID_REQUEST);
}

#[tokio::test]
async fn a_failed_ack_does_not_fail_the_fetch_that_carries_it() {
    let (_stage, mut a) = queue(&[3], &[]).await;
    assert_eq!(a.fetch(2).await, delivered(0..=1, 1));
    assert_eq!(a.ack(&[(1..=1, ACCEPT)]).await, ErrorCode::NONE);
    let request = a.fetch_request(1, &[(1..=1, ACCEPT)]);
    let answer = a.client.send(&request).await.responses.remove(0).partitions.remove(0);
    assert_eq!(answer.acknowledge_error_code, ErrorCode::INVALID_RECORD_STATE);
    assert_eq!((answer.error_code, answer.acquired_records[0].first_offset), (ErrorCode::NONE, 2));
}

#[tokio::test]
async fn a_lock_that_runs_out_spends_a_delivery() {
    let configs = [("share.record.lock.duration.ms", "4000"), ("share.delivery.count.limit", "2")];
    let (stage, mut a) = queue(&[1], &configs).await;
    let mut b = member(&stage, "b").await;
    assert_eq!(a.fetch(1).await, [(0, 1)]);
    assert_eq!(b.fetch(1).await, [(0, 2)]);
    assert_eq!(a.ack(&[(0..=0, ACCEPT)]).await, ErrorCode::INVALID_RECORD_STATE);

    let past_the_lock = ShareFetchRequest { max_wait_ms: 5000, ..a.fetch_request(1, &[]) };
    assert_eq!(acquired(&a.client.send(&past_the_lock).await), []);
    // The record was archived, so the start offset has passed it and a late ack seems to succeed.
    assert_eq!(b.ack(&[(0..=0, ACCEPT)]).await, ErrorCode::NONE);
}

#[tokio::test]
async fn a_renewal_starts_the_lock_over_and_mixes_with_other_acks() {
    let (stage, mut a) = queue(&[3], &[("share.record.lock.duration.ms", "8000")]).await;
    let mut b = member(&stage, "b").await;
    assert_eq!(a.fetch(3).await, delivered(0..=2, 1));
    tokio::time::sleep(Duration::from_secs(4)).await;
    let request = a.ack_request(&[(0..=0, RENEW), (1..=1, ACCEPT)]);
    let response = a.client.send(&request).await;
    assert_eq!(response.responses[0].partitions[0].error_code, ErrorCode::NONE);
    assert_eq!(response.acquisition_lock_timeout_ms, 8000);
    assert_eq!(b.fetch(3).await, [(2, 2)]);
    assert_eq!(b.fetch(3).await, [(0, 2)]);
}

#[tokio::test]
async fn a_fetch_that_renews_may_ask_for_nothing() {
    let (_stage, mut a) = queue(&[2], &[]).await;
    assert_eq!(a.fetch(1).await, [(0, 1)]);
    let greedy = ShareFetchRequest { is_renew_ack: true, ..a.fetch_request(1, &[(0..=0, RENEW)]) };
    assert_eq!(a.client.send(&greedy).await.error_code, ErrorCode::INVALID_REQUEST);
    // The refusal did not count, so this has the same epoch.
    let modest =
        ShareFetchRequest { max_wait_ms: 0, min_bytes: 0, max_bytes: 0, max_records: 0, ..greedy };
    assert_eq!(acquired(&a.client.send(&modest).await), []);
}

#[tokio::test]
async fn a_group_can_forbid_renewal() {
    let (_stage, mut a) = queue(&[2], &[("share.renew.acknowledge.enable", "false")]).await;
    assert_eq!(a.fetch(2).await, delivered(0..=1, 1));
    assert_eq!(a.ack(&[(0..=0, RELEASE), (1..=1, RENEW)]).await, ErrorCode::INVALID_RECORD_STATE);
    assert_eq!(a.ack(&[(0..=1, ACCEPT)]).await, ErrorCode::NONE);
}
