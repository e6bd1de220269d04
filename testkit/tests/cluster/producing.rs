//! Producers under the faults that only the testkit can play.

use std::time::Duration;

use ottla_protocol::{ErrorCode, messages::*, records::Compression};
use ottla_raw_client::{
    client::*,
    producer::{Producer, Protocol, batch},
};
use ottla_testkit::{Cluster, Release};
use tokio::time::Instant;

use crate::support::{cluster, connect};

async fn producer(cluster: &Cluster, transactional_id: Option<&str>) -> Producer {
    let mut producer = Producer::new(connect(cluster, 0).await, "t", Protocol::V2).await;
    producer.transactional_id = transactional_id.map(str::to_owned);
    transactional_id.inspect(|id| cluster.transactional_id(id).move_coordinator(0));
    assert_eq!(producer.init().await, ErrorCode::NONE);
    producer
}

#[tokio::test(start_paused = true)]
async fn produced_records_wake_a_fetch_and_are_seen_by_the_test() {
    let cluster = cluster(1);
    let (mut producer, mut reader) = (producer(&cluster, None).await, connect(&cluster, 0).await);
    reader.start_in(12, &FetchRequest { max_wait_ms: 9000, ..fetch("t", &[(0, 0)]) }).await;
    cluster.wait_until(|| cluster.request_count::<FetchRequest>() == 1).await;
    let (start, sent) = (Instant::now(), batch(&[b"a", b"b"], Compression::Lz4, None));
    assert_eq!(producer.send(&producer.request(0, sent.clone())).await, Ok(0));
    let fetched = bytes(&partitions(reader.finish::<FetchRequest>().await)[0]);
    assert_eq!((&fetched[16..], start.elapsed()), (&sent[16..], Duration::ZERO));
    assert_eq!(cluster.partition("t", 0).records()[1].1.value(), Some(&b"b"[..]));
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_reply_was_lost_is_recognised_by_the_next_leader() {
    let cluster = cluster(2);
    let (mut producer, partition) = (producer(&cluster, None).await, cluster.partition("t", 0));
    let request = producer.request(0, producer.batch(0, 2));
    cluster.on::<ProduceRequest>().lose_reply();
    producer.client.start(&request).await;
    assert!(producer.client.try_finish::<ProduceRequest>().await.is_err());
    partition.move_leader(1);

    let refusal = connect(&cluster, 0).await.send(&request).await;
    let outcome = &refusal.responses[0].partition_responses[0];
    assert_eq!(outcome.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!((outcome.current_leader.leader_id, refusal.node_endpoints[0].node_id), (1, 1));
    producer.client = connect(&cluster, 1).await;
    assert_eq!((producer.send(&request).await, partition.end_offset()), (Ok(0), 2));
    partition.forget_producers();
    assert_eq!(producer.send(&request).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn sequences_are_lost_with_their_batches() {
    let cluster = Cluster::builder().release(Release::V2_1).start();
    cluster.create_topic("t", 1);
    let (mut producer, partition) = (producer(&cluster, None).await, cluster.partition("t", 0));
    assert_eq!([producer.write(0, 0, 1).await, producer.write(0, 1, 1).await], [Ok(0), Ok(1)]);
    partition.truncate(1);
    assert_eq!(producer.write(0, 2, 1).await, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    partition.trim_to(1);
    assert_eq!(producer.write(0, 1, 1).await, Err(ErrorCode::UNKNOWN_PRODUCER_ID));
}

#[tokio::test(start_paused = true)]
async fn delayed_markers_keep_a_transaction_undecided() {
    let cluster = Cluster::builder().transaction_marker_delay(Duration::from_secs(1)).start();
    cluster.create_topic("t", 1);
    let (mut producer, partition) =
        (producer(&cluster, Some("x")).await, cluster.partition("t", 0));
    assert_eq!(producer.write(0, 0, 1).await, Ok(0));
    assert_eq!(producer.send_offset("g", ("", -1), 7).await, ErrorCode::NONE);
    assert_eq!(producer.commit().await, ErrorCode::NONE);
    let start = Instant::now();
    assert_eq!((partition.records().len(), cluster.group("g").committed("t", 0)), (0, None));
    let early = producer.client.send_in(12, &producer.request(0, producer.batch(0, 1))).await;
    let code = early.responses[0].partition_responses[0].error_code;
    assert_eq!(code, ErrorCode::CONCURRENT_TRANSACTIONS);

    let request = FetchRequest { max_wait_ms: 9000, isolation_level: 1, ..fetch("t", &[(0, 0)]) };
    assert_eq!(offsets(&producer.client.fetch(&request).await), [0]);
    assert_eq!((start.elapsed().as_secs(), cluster.group("g").committed("t", 0)), (1, Some(7)));
}

#[tokio::test(start_paused = true)]
async fn the_test_moves_denies_and_times_out_a_transaction() {
    let cluster = cluster(2);
    let (mut producer, id) = (producer(&cluster, Some("x")).await, cluster.transactional_id("x"));
    assert_eq!(producer.write(0, 0, 1).await, Ok(0));
    id.move_coordinator(1);
    assert_eq!(producer.commit().await, ErrorCode::NOT_COORDINATOR);
    cluster.broker(1).stop();
    assert_eq!((id.coordinator(), id.has_open_transaction()), (Some(0), true));

    id.deny();
    let denied = ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    assert_eq!((producer.write(0, 1, 1).await, producer.commit().await), (Err(denied), denied));
    id.allow();
    cluster.set_transaction_version(1);
    assert!(id.time_out() && !id.time_out());
    assert_eq!((id.producer(), id.has_open_transaction()), (Some((producer.id, 1)), false));
    assert_eq!(producer.init().await, ErrorCode::PRODUCER_FENCED);
    assert_eq!(producer.committed_up_to(0, 2).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_producer_gets_a_new_id_after_its_last_epoch() {
    let cluster = Cluster::builder().request_log_len(0).start();
    cluster.create_topic("t", 1);
    let mut producer = producer(&cluster, Some("x")).await;
    while producer.epoch < i16::MAX - 1 {
        assert_eq!(producer.abort().await, ErrorCode::NONE);
    }
    let commit = producer.end_request(true);
    assert_eq!(producer.write(0, 0, 1).await, Ok(0));
    for _ in 0..2 {
        assert_eq!(producer.end(&commit).await, ErrorCode::NONE);
        assert_eq!((producer.id, producer.epoch), (commit.producer_id + 1, 0));
    }
    assert_eq!(producer.committed_up_to(0, 2).await, [0]);
}
