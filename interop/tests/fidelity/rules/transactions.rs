//! Transactions under both versions of their protocol.

use ottla_protocol::{ErrorCode as E, messages::*};
use ottla_raw_client::producer::{Producer, Protocol};

use crate::stage::{Setup, Stage};

const NOTHING: [i64; 0] = [];

async fn transaction_version(stage: &Stage) -> Option<i16> {
    let request = ApiVersionsRequest {
        client_software_name: "test".into(),
        client_software_version: "1".into(),
        ..Default::default()
    };
    stage.client().await.send(&request).await.finalized_level("transaction.version")
}

async fn version_1(stage: Stage) {
    let mut producer = stage.transactional_producer(Protocol::V1).await;
    assert_eq!([producer.commit().await, producer.abort().await], [E::INVALID_TXN_STATE; 2]);
    assert_eq!(
        producer.add_partitions(&[0, 9]).await,
        [E::OPERATION_NOT_ATTEMPTED, E::UNKNOWN_TOPIC_OR_PARTITION]
    );
    assert_eq!(producer.add_partitions(&[0, 1]).await, [E::NONE; 2]);
    assert_eq!(producer.write(0, 0, 2).await, Ok(0));
    assert_eq!(producer.committed_up_to(0, 0).await, NOTHING);
    let commit = producer.end_request(true);
    assert_eq!(producer.end(&commit).await, E::NONE);
    assert_eq!(producer.end(&commit).await, E::NONE, "it can be repeated");
    assert_eq!(producer.abort().await, E::INVALID_TXN_STATE, "but not reversed");
    assert_eq!(producer.committed_up_to(0, 3).await, [0, 1]);
    assert_eq!(
        producer.committed_up_to(1, 1).await,
        NOTHING,
        "a marker, although nothing was written"
    );

    assert_eq!(producer.add_partitions(&[0]).await, [E::NONE]);
    assert_eq!(producer.write(0, 3, 1).await, Err(E::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(producer.write(0, 2, 1).await, Ok(3), "sequences go on");
    assert_eq!(producer.abort().await, E::NONE);
    assert_eq!(producer.add_partitions(&[0]).await, [E::NONE]);
    assert_eq!(producer.write(0, 3, 1).await, Ok(5));
    assert_eq!(producer.end(&commit).await, E::NONE, "a late one ends the next transaction");
    assert_eq!(producer.committed_up_to(0, 7).await, [0, 1, 5]);
}

#[tokio::test]
async fn version_1_keeps_its_epoch_and_sequences() {
    version_1(Stage::new(2).await).await;
}

#[tokio::test]
async fn version_1_is_all_that_kafka_3_9_has() {
    let stage = Stage::on(Setup::Kafka3_9, 2).await;
    assert_eq!(transaction_version(&stage).await, None);
    version_1(stage).await;
}

#[tokio::test]
async fn version_1_is_the_same_on_kafka_2_1() {
    version_1(Stage::on(Setup::Kafka2_1, 2).await).await;
}

#[tokio::test]
async fn version_2_has_an_epoch_for_each_transaction() {
    let stage = Stage::new(2).await;
    assert_eq!(transaction_version(&stage).await, Some(2));
    let mut producer = stage.transactional_producer(Protocol::V2).await;
    assert_eq!(producer.commit().await, E::INVALID_TXN_STATE);
    assert_eq!((producer.abort().await, producer.epoch), (E::NONE, 1));

    assert_eq!(producer.write(1, 5, 1).await, Err(E::OUT_OF_ORDER_SEQUENCE_NUMBER));
    let (write, commit) = (producer.request(0, producer.batch(0, 2)), producer.end_request(true));
    assert_eq!(producer.send(&write).await, Ok(0));
    assert_eq!((producer.end(&commit).await, producer.epoch), (E::NONE, 2));
    assert_eq!((producer.end(&commit).await, producer.epoch), (E::NONE, 2));
    let reversed = EndTxnRequest { committed: false, ..commit.clone() };
    assert_eq!(producer.end(&reversed).await, E::INVALID_TXN_STATE);
    assert_eq!(producer.commit().await, E::INVALID_TXN_STATE);
    assert_eq!(producer.send(&write).await, Err(E::INVALID_PRODUCER_EPOCH));

    assert_eq!(producer.write(0, 2, 1).await, Err(E::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(producer.write(0, 0, 1).await, Ok(3));
    assert_eq!(producer.end(&commit).await, E::PRODUCER_FENCED, "a late one ends nothing");
    assert_eq!(producer.abort().await, E::NONE);
    assert_eq!(producer.committed_up_to(0, 5).await, [0, 1]);
}

#[tokio::test]
async fn an_abort_right_after_a_commit_waits_for_its_markers_and_is_not_fenced() {
    let stage = Stage::new(1).await;
    let mut producer = stage.transactional_producer(Protocol::V2).await;
    for round in 0..30 {
        assert_eq!(producer.write(0, 0, 1).await, Ok(2 * round));
        assert_eq!([producer.commit().await, producer.abort().await], [E::NONE; 2]);
    }
}

#[tokio::test]
async fn a_write_outside_its_transaction_is_refused() {
    let stage = Stage::new(2).await;
    let mut producer = stage.transactional_producer(Protocol::V1).await;
    let mut request = producer.request(0, producer.batch(0, 1));
    assert_eq!(producer.send(&request).await, Err(E::TRANSACTION_ABORTABLE));
    assert_eq!(producer.add_partitions(&[1]).await, [E::NONE]);
    assert_eq!(producer.send(&request).await, Err(E::TRANSACTION_ABORTABLE));
    assert_eq!(producer.send_in(10, &request).await, Err(E::INVALID_TXN_STATE));
    request.transactional_id = None;
    assert_eq!(producer.send(&request).await, Err(E::TRANSACTIONAL_ID_AUTHORIZATION_FAILED));

    assert_eq!(producer.write(1, 0, 1).await, Ok(0));
    producer.transactional_id = None;
    assert_eq!(producer.write(1, 1, 1).await, Err(E::INVALID_TXN_STATE));
}

#[tokio::test]
async fn kafka_2_1_takes_a_write_outside_its_transaction_and_leaves_it_hanging() {
    let stage = Stage::on(Setup::Kafka2_1, 2).await;
    let mut producer = stage.transactional_producer(Protocol::V1).await;
    assert_eq!(producer.add_partitions(&[1]).await, [E::NONE]);
    assert_eq!(producer.write(0, 0, 1).await, Ok(0));
    assert_eq!(producer.commit().await, E::NONE);
    assert_eq!(producer.committed_up_to(1, 1).await, NOTHING);
    assert_eq!(producer.committed_up_to(0, 0).await, NOTHING);
}

/// A producer with one record in an open transaction, on partition 0.
async fn writing(stage: &Stage, protocol: Protocol, timeout_ms: i32) -> Producer {
    let mut producer = stage.transactional_producer(protocol).await;
    producer.timeout_ms = timeout_ms;
    assert_eq!(producer.init().await, E::NONE);
    if protocol == Protocol::V1 {
        assert_eq!(producer.add_partitions(&[0]).await, [E::NONE]);
    }
    assert_eq!(producer.write(0, 0, 1).await, Ok(0));
    producer
}

async fn fencing(stage: &Stage, protocol: Protocol, fenced: E) -> Producer {
    let mut old = writing(stage, protocol, 600_000).await;
    let mut new = stage.transactional_producer(protocol).await;
    assert_eq!((new.id, new.epoch), (old.id, old.epoch + 2));
    assert_eq!(new.committed_up_to(0, 2).await, NOTHING);
    assert_eq!(old.write(0, 1, 1).await, Err(E::INVALID_PRODUCER_EPOCH));
    assert_eq!(old.add_partitions(&[0]).await, [fenced]);
    assert_eq!(old.add_offsets(&stage.group).await, fenced);
    assert_eq!([old.commit().await, old.abort().await], [fenced; 2]);
    old
}

#[tokio::test]
async fn a_new_producer_aborts_and_fences_the_old_under_version_2() {
    let stage = Stage::new(2).await;
    let mut old = fencing(&stage, Protocol::V2, E::PRODUCER_FENCED).await;
    assert_eq!(old.write(1, 0, 1).await, Err(E::INVALID_PRODUCER_EPOCH));
    assert_eq!(old.init().await, E::PRODUCER_FENCED);
    assert_eq!(
        old.client.send_in(3, &old.init_request()).await.error_code,
        E::INVALID_PRODUCER_EPOCH
    );
}

#[tokio::test]
async fn a_new_producer_aborts_and_fences_the_old_under_version_1() {
    let stage = Stage::on(Setup::Kafka3_9, 2).await;
    let mut old = fencing(&stage, Protocol::V1, E::PRODUCER_FENCED).await;
    assert_eq!(old.write(1, 0, 1).await, Err(E::INVALID_PRODUCER_EPOCH));
    assert_eq!(old.init().await, E::PRODUCER_FENCED);
}

#[tokio::test]
async fn kafka_2_1_fences_with_the_older_code() {
    fencing(&Stage::on(Setup::Kafka2_1, 1).await, Protocol::V1, E::INVALID_PRODUCER_EPOCH).await;
}

#[tokio::test]
async fn a_timeout_fences_under_version_1() {
    let stage = Stage::on(Setup::Kafka3_9, 1).await;
    let mut producer = writing(&stage, Protocol::V1, 5000).await;
    assert_eq!(producer.committed_up_to(0, 2).await, NOTHING);
    assert_eq!(producer.write(0, 1, 1).await, Err(E::INVALID_PRODUCER_EPOCH));
    assert_eq!([producer.abort().await, producer.init().await], [E::PRODUCER_FENCED; 2]);
}

#[tokio::test]
async fn an_abort_recovers_from_a_timeout_under_version_2() {
    let stage = Stage::new(1).await;
    let mut producer = writing(&stage, Protocol::V2, 5000).await;
    assert_eq!(producer.committed_up_to(0, 2).await, NOTHING);
    assert_eq!(producer.write(0, 1, 1).await, Err(E::INVALID_PRODUCER_EPOCH));
    assert_eq!([producer.commit().await, producer.abort().await], [E::INVALID_TXN_STATE, E::NONE]);
    assert_eq!(producer.write(0, 0, 1).await, Ok(2));
}

#[tokio::test]
async fn a_version_1_producer_can_recover_from_a_timeout_on_a_version_2_cluster() {
    let stage = Stage::new(1).await;
    let mut producer = writing(&stage, Protocol::V1, 5000).await;
    assert_eq!(producer.committed_up_to(0, 2).await, NOTHING);
    assert_eq!([producer.abort().await, producer.init().await], [E::PRODUCER_FENCED, E::NONE]);
}

#[tokio::test]
async fn a_request_for_a_new_epoch_can_be_repeated_and_is_checked() {
    let stage = Stage::new(1).await;
    let mut producer = stage.transactional_producer(Protocol::V1).await;
    for _ in 0..2 {
        producer.epoch = 0;
        assert_eq!((producer.init().await, producer.epoch), (E::NONE, 1));
    }
    producer.timeout_ms = 15 * 60 * 1000 + 1;
    assert_eq!(producer.init().await, E::INVALID_TRANSACTION_TIMEOUT);
    (producer.timeout_ms, producer.id) = (1000, producer.id + 1_000_000);
    assert_eq!(producer.init().await, E::PRODUCER_FENCED);
    assert_eq!(producer.commit().await, E::INVALID_PRODUCER_ID_MAPPING);
    producer.epoch = -1;
    assert_eq!(producer.init().await, E::INVALID_REQUEST);
    assert_eq!(
        producer.client.send(&InitProducerIdRequest::default()).await.error_code,
        E::INVALID_REQUEST
    );
}
