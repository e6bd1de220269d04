use std::time::Duration;

use ottla_protocol::{ErrorCode, TopicId, messages::*};
use ottla_raw_client::client::*;
use tokio::time::Instant;

use crate::stage::Stage;

/// Any recent time will do.
fn times(count: usize) -> Vec<i64> {
    vec![std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64; count]
}

#[tokio::test]
async fn a_fetch_starts_at_the_batch_that_covers_its_offset() {
    let stage = Stage::new(1).await;
    stage.append(0, &times(2)).await;
    stage.append(0, &times(2)).await;
    let mut client = stage.client().await;
    let data = client.fetch(&fetch(&stage.topic, &[(0, 3)])).await;
    assert_eq!(offsets(&data), [2, 3]);
    assert_eq!((data.log_start_offset, data.last_stable_offset, data.high_watermark), (0, 4, 4));
    assert_eq!(data.aborted_transactions, None);
    assert_eq!(client.fetch(&fetch(&stage.topic, &[(0, 4)])).await.records, Some("".into()));
}

#[tokio::test]
async fn a_fetch_names_what_is_wrong_with_each_partition() {
    let stage = Stage::new(1).await;
    let mut client = stage.client().await;
    let beyond = client.fetch(&fetch(&stage.topic, &[(0, 1)])).await;
    assert_eq!((beyond.error_code, beyond.high_watermark), (ErrorCode::OFFSET_OUT_OF_RANGE, -1));
    let unknown = client.fetch(&fetch(&stage.topic, &[(1, 0)])).await;
    assert_eq!(unknown.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);

    let mut request = fetch(&stage.topic, &[(0, 0)]);
    request.topics[0].partitions[0].current_leader_epoch = 1;
    assert_eq!(client.fetch(&request).await.error_code, ErrorCode::UNKNOWN_LEADER_EPOCH);
    request.topics[0].topic_id = TopicId::from([7; 16]);
    assert_eq!(partitions(client.send(&request).await)[0].error_code, ErrorCode::UNKNOWN_TOPIC_ID);
}

#[tokio::test]
async fn only_the_first_batch_may_pass_a_limit_and_the_last_is_cut() {
    let stage = Stage::new(2).await;
    for partition in [0, 0, 1] {
        stage.append(partition, &times(1)).await;
    }
    let mut client = stage.client().await;
    let batch = bytes(&client.fetch(&fetch(&stage.topic, &[(1, 0)])).await).len();
    let mut sizes = async |max_bytes: usize, from| {
        let request = FetchRequest {
            max_bytes: max_bytes as i32,
            ..fetch(&stage.topic, &[(0, from), (1, 0)])
        };
        let data = partitions(client.send_in(12, &request).await);
        data.iter().map(|data| bytes(data).len()).collect::<Vec<_>>()
    };
    assert_eq!(sizes(1, 0).await, [batch, 0]);
    assert_eq!(sizes(1, 2).await, [0, batch]);
    assert_eq!(sizes(batch + 5, 0).await, [batch + 5, 0]);
    assert_eq!(sizes(3 * batch - 1, 0).await, [2 * batch, 0]);
    assert_eq!(sizes(3 * batch, 0).await, [2 * batch, batch]);
}

#[tokio::test]
async fn a_fetch_waits_for_records_or_its_time() {
    let stage = Stage::new(1).await;
    let mut client = stage.client().await;
    // The unknown partition does not cut the wait short.
    let request = FetchRequest { max_wait_ms: 300, ..fetch(&stage.topic, &[(0, 0), (9, 0)]) };
    let start = Instant::now();
    assert!(bytes(&client.fetch(&request).await).is_empty());
    assert!(start.elapsed() >= Duration::from_millis(290));

    client.start_in(12, &FetchRequest { max_wait_ms: 600_000, ..request }).await;
    tokio::task::yield_now().await;
    stage.append(0, &times(1)).await;
    assert_eq!(offsets(&partitions(client.finish::<FetchRequest>().await)[0]), [0]);
}

#[tokio::test]
async fn a_fetch_past_the_first_undecided_batch_is_empty_and_does_not_wait() {
    let stage = Stage::new(1).await;
    stage.append_undecided(0).await;
    stage.append(0, &times(2)).await;
    let mut client = stage.client().await;
    let mut waits = Vec::new();
    for offset in 0..=4 {
        let request = FetchRequest {
            isolation_level: 1,
            max_wait_ms: 4000,
            ..fetch(&stage.topic, &[(0, offset)])
        };
        let start = Instant::now();
        let data = client.fetch(&request).await;
        assert_eq!((data.error_code, bytes(&data).len()), (ErrorCode::NONE, 0));
        assert_eq!((data.last_stable_offset, data.high_watermark), (0, 4));
        waits.push(start.elapsed() > Duration::from_secs(3));
    }
    assert_eq!(waits, [true, true, false, false, false]);
}

#[tokio::test]
async fn a_session_remembers_partitions_and_reports_only_news() {
    let stage = Stage::new(2).await;
    let mut client = stage.client().await;
    let opening = FetchRequest { session_epoch: 0, ..fetch(&stage.topic, &[(0, 0), (1, 0)]) };
    let opened = client.send_in(12, &opening).await;
    let session_id = opened.session_id;
    assert_eq!((session_id != 0, partitions(opened).len()), (true, 2));
    let next = |session_epoch| FetchRequest { session_id, session_epoch, ..Default::default() };
    assert_eq!(client.send_in(12, &next(1)).await.responses, []);

    // A partition that is left out is still read at its old offset, and takes its turn.
    stage.append(0, &times(1)).await;
    stage.append(1, &times(1)).await;
    for (epoch, expected) in [(2, 0), (3, 1), (4, 0)] {
        let data =
            partitions(client.send_in(12, &FetchRequest { max_bytes: 1, ..next(epoch) }).await);
        let served = data.iter().find(|data| offsets(data) == [0]).unwrap();
        assert_eq!(served.partition_index, expected);
    }

    let stale = client.send_in(12, &next(4)).await;
    assert_eq!((stale.error_code, stale.session_id), (ErrorCode::INVALID_FETCH_SESSION_EPOCH, 0));
    assert_eq!(client.send(&next(5)).await.error_code, ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);

    let forget = |partition, epoch| {
        let forgotten = ForgottenTopic {
            topic: stage.topic.clone(),
            partitions: vec![partition],
            ..Default::default()
        };
        FetchRequest { forgotten_topics_data: vec![forgotten], ..next(epoch) }
    };
    let left = partitions(client.send_in(12, &forget(0, 5)).await);
    assert_eq!((left.len(), left[0].partition_index), (1, 1));
    let closed = client.send_in(12, &forget(1, 6)).await;
    assert_eq!((closed.error_code, closed.session_id), (ErrorCode::NONE, 0));
    assert_eq!(
        client.send_in(12, &next(7)).await.error_code,
        ErrorCode::FETCH_SESSION_ID_NOT_FOUND
    );
}
