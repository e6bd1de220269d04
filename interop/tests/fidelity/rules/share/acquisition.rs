use ottla_protocol::{
    ErrorCode,
    messages::*,
    records::{Decoder, LogReader},
};
use ottla_raw_client::{
    producer::Protocol,
    share::{Member, acquired, delivered},
};

use super::{ACCEPT, GAP, RELEASE, member, queue};
use crate::stage::Stage;

const WINDOW_OF_100: (&str, &str) = ("share.partition.max.record.locks", "100");

/// The offsets of the records in a response, acquired or not.
fn sent(response: &ShareFetchResponse) -> Vec<i64> {
    let bytes = response.responses[0].partitions[0].records.clone().unwrap_or_default();
    let (mut reader, mut decoder) = (LogReader::new(bytes, 0), Decoder::new());
    let mut offsets = Vec::new();
    while let Some(block) = reader.next_block(&mut decoder) {
        offsets.extend((&block.unwrap()).into_iter().map(|record| record.offset()));
    }
    offsets
}

async fn fetch_whole_batches(member: &mut Member, max_records: i32) -> Vec<(i64, i16)> {
    let request = member.fetch_request(max_records, &[]);
    acquired(
        &member.client.send_in(1, &ShareFetchRequest { share_acquire_mode: 0, ..request }).await,
    )
}

#[tokio::test]
async fn by_default_a_group_starts_at_the_end_that_its_first_fetch_finds() {
    let stage = Stage::new(1).await;
    let mut a = member(&stage, "a").await;
    a.join_and_own().await;
    stage.append(0, &[1, 1]).await;
    // The leader loads the partition's state during this fetch, so it gets time for that.
    let first = ShareFetchRequest { max_wait_ms: 2000, ..a.fetch_request(10, &[]) };
    assert_eq!(acquired(&a.client.send(&first).await), []);
    stage.append(0, &[1]).await;
    assert_eq!(a.fetch(10).await, [(2, 1)]);
}

#[tokio::test]
async fn an_exact_limit_splits_a_batch_and_sends_all_of_it_each_time() {
    let (stage, mut a) = queue(&[4, 4, 4], &[]).await;
    let mut b = member(&stage, "b").await;
    let request = a.fetch_request(3, &[]);
    let response = a.client.send(&request).await;
    assert_eq!((acquired(&response), sent(&response)), (delivered(0..=2, 1), vec![0, 1, 2, 3]));
    assert_eq!(response.acquisition_lock_timeout_ms, 30_000);

    let request = b.fetch_request(2, &[]);
    let response = b.client.send(&request).await;
    assert_eq!((acquired(&response), sent(&response)), (delivered(3..=4, 1), (0..8).collect()));
}

#[tokio::test]
async fn otherwise_the_limit_is_rounded_up_to_whole_batches() {
    let (_stage, mut a) = queue(&[4, 4, 4], &[]).await;
    assert_eq!(fetch_whole_batches(&mut a, 5).await, delivered(0..=7, 1));
    assert_eq!(a.ack(&[(0..=3, RELEASE)]).await, ErrorCode::NONE);
    assert_eq!(fetch_whole_batches(&mut a, 1).await, delivered(0..=3, 2));
}

#[tokio::test]
async fn a_limit_of_zero_acquires_nothing() {
    let (_stage, mut a) = queue(&[2], &[]).await;
    assert_eq!(a.fetch(0).await, []);
    assert_eq!(a.fetch(5).await, delivered(0..=1, 1));
}

#[tokio::test]
async fn released_records_come_before_new_ones_and_reach_a_fetch_by_the_end_of_its_wait() {
    let (stage, mut a) = queue(&[5], &[]).await;
    let mut b = member(&stage, "b").await;
    assert_eq!(a.fetch(3).await, delivered(0..=2, 1));
    assert_eq!(a.ack(&[(1..=1, RELEASE)]).await, ErrorCode::NONE);
    assert_eq!(b.fetch(5).await, [(1, 2), (3, 1), (4, 1)]);

    let waiting = ShareFetchRequest { max_wait_ms: 4000, ..b.fetch_request(5, &[]) };
    b.client.start(&waiting).await;
    assert_eq!(a.ack(&[(2..=2, RELEASE)]).await, ErrorCode::NONE);
    assert_eq!(acquired(&b.client.finish::<ShareFetchRequest>().await), [(2, 2)]);
}

#[tokio::test]
async fn one_unfinished_record_holds_the_window_of_locks_shut() {
    let (_stage, mut a) = queue(&[100, 10, 40], &[WINDOW_OF_100]).await;
    assert_eq!(a.fetch(500).await, delivered(0..=99, 1));
    assert_eq!(a.ack(&[(0..=9, ACCEPT), (11..=99, ACCEPT)]).await, ErrorCode::NONE);
    assert_eq!(a.fetch(500).await, delivered(100..=109, 1));
    assert_eq!(a.glance().await, []);
    assert_eq!(a.ack(&[(10..=10, RELEASE)]).await, ErrorCode::NONE);
    assert_eq!(a.fetch(500).await, [(10, 2)]);
    assert_eq!(a.ack(&[(10..=10, ACCEPT)]).await, ErrorCode::NONE);
    assert_eq!(a.fetch(500).await, delivered(110..=149, 1));
}

#[tokio::test]
async fn the_window_of_locks_stretches_to_the_end_of_a_batch() {
    let (_stage, mut a) = queue(&[150, 10], &[WINDOW_OF_100]).await;
    assert_eq!(a.fetch(500).await, delivered(0..=99, 1));
    assert_eq!(a.fetch(500).await, delivered(100..=149, 1));
    assert_eq!(a.glance().await, []);
}

#[tokio::test]
async fn the_room_in_the_window_also_limits_a_fetch_of_records_that_are_in_flight() {
    let (_stage, mut a) = queue(&[90], &[WINDOW_OF_100]).await;
    assert_eq!(a.fetch(5).await, delivered(0..=4, 1));
    assert_eq!(a.fetch(500).await, delivered(5..=14, 1));
}

#[tokio::test]
async fn deliveries_shrink_towards_the_limit_and_then_end() {
    let (_stage, mut a) = queue(&[8], &[]).await;
    for (last, count) in [(7, 1), (7, 2), (7, 3), (3, 4), (0, 5)] {
        assert_eq!(a.fetch(100).await, delivered(0..=last, count));
        assert_eq!(a.ack(&[(0..=last, RELEASE)]).await, ErrorCode::NONE);
    }
    assert_eq!(a.fetch(100).await, [(1, 5)]);
}

/// What is acquired of two aborted records and two committed ones, each pair with its marker.
async fn acquired_of_transactions(isolation_level: &str) -> Vec<(i64, i16)> {
    let (stage, mut a) = queue(&[], &[("share.isolation.level", isolation_level)]).await;
    let mut producer = stage.transactional_producer(Protocol::V2).await;
    producer.write(0, 0, 2).await.unwrap();
    assert_eq!(producer.abort().await, ErrorCode::NONE);
    producer.write(0, 0, 2).await.unwrap();
    assert_eq!(producer.commit().await, ErrorCode::NONE);
    producer.committed_up_to(0, 6).await;
    let offsets = a.fetch(100).await;
    assert_eq!(a.ack(&[(2..=2, GAP), (3..=4, ACCEPT), (5..=5, GAP)]).await, ErrorCode::NONE);
    offsets
}

#[tokio::test]
async fn markers_and_aborted_records_are_acquired_like_any_other() {
    assert_eq!(acquired_of_transactions("read_uncommitted").await, delivered(0..=5, 1));
}

#[tokio::test]
async fn a_group_that_reads_committed_records_skips_aborted_ones_but_not_markers() {
    assert_eq!(acquired_of_transactions("read_committed").await, delivered(2..=5, 1));
}

#[tokio::test]
async fn an_open_transaction_holds_back_a_group_that_reads_committed_records() {
    let (stage, mut a) = queue(&[1], &[("share.isolation.level", "read_committed")]).await;
    stage.append_undecided(0).await;
    stage.append(0, &[1]).await;
    assert_eq!(a.fetch(100).await, [(0, 1)]);
    assert_eq!(a.glance().await, []);
}
