//! What a leader does with batches outside transactions.

use bytes::Bytes;
use ottla_protocol::{ErrorCode, TopicId, messages::*, records::Compression};
use ottla_raw_client::producer::{Producer, batch};

use crate::stage::{Setup, Stage};

const OUT_OF_ORDER: Result<i64, ErrorCode> = Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);

#[tokio::test]
async fn the_last_five_batches_are_recognised_by_their_sequences() {
    let stage = Stage::new(2).await;
    let mut producer = stage.idempotent_producer().await;
    for sequence in [0, 2, 4, 6, 8, 10] {
        assert_eq!(producer.write(0, sequence, 2).await, Ok(sequence.into()));
    }
    assert_eq!(producer.write(0, 10, 2).await, Ok(10));
    assert_eq!(producer.write(0, 2, 2).await, Ok(2));
    assert_eq!(producer.write(0, 0, 2).await, OUT_OF_ORDER, "too old");
    assert_eq!(producer.write(0, 8, 4).await, OUT_OF_ORDER, "regrouped");
    assert_eq!(producer.write(0, 13, 1).await, OUT_OF_ORDER, "a gap");
    assert_eq!(producer.write(0, 12, 1).await, Ok(12));
    assert_eq!(producer.write(1, 0, 1).await, Ok(0));
    assert_eq!(producer.committed_up_to(0, 13).await, Vec::from_iter(0..13));
}

#[tokio::test]
async fn an_unknown_producer_starts_anywhere_and_sequences_wrap() {
    let stage = Stage::new(1).await;
    let mut producer = stage.idempotent_producer().await;
    assert_eq!(producer.write(0, i32::MAX - 1, 3).await, Ok(0));
    assert_eq!(producer.write(0, i32::MAX - 1, 3).await, Ok(0));
    assert_eq!(producer.write(0, 0, 1).await, OUT_OF_ORDER);
    assert_eq!(producer.write(0, 1, 1).await, Ok(3));
}

#[tokio::test]
async fn kafka_2_1_lets_an_unknown_producer_start_only_at_zero() {
    let stage = Stage::on(Setup::Kafka2_1, 1).await;
    let mut producer = stage.idempotent_producer().await;
    assert_eq!(producer.write(0, 1, 1).await, Err(ErrorCode::UNKNOWN_PRODUCER_ID));
    assert_eq!(producer.write(0, 0, 1).await, Ok(0));
}

#[tokio::test]
async fn a_new_epoch_starts_at_zero_and_shuts_out_the_old() {
    let stage = Stage::new(1).await;
    let mut producer = stage.idempotent_producer().await;
    let old = producer.request(0, producer.batch(0, 1));
    assert_eq!(producer.send(&old).await, Ok(0));
    producer.epoch += 1;
    assert_eq!(producer.write(0, 1, 1).await, OUT_OF_ORDER);
    assert_eq!(producer.write(0, 0, 1).await, Ok(1));
    assert_eq!(producer.send(&old).await, Err(ErrorCode::INVALID_PRODUCER_EPOCH));

    let id = producer.id;
    assert_eq!(producer.init().await, ErrorCode::NONE);
    assert!(producer.id != id && producer.epoch == 0, "without transactions the id is new");
}

#[tokio::test]
async fn a_bad_batch_is_refused_with_its_cause_and_uses_no_offset() {
    let stage = Stage::new(1).await;
    let mut producer = stage.idempotent_producer().await;
    let good = producer.batch(0, 1);
    let mut damaged = good.to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    let huge = vec![0; 1_048_588];
    for (bytes, code) in [
        (damaged.into(), ErrorCode::CORRUPT_MESSAGE),
        (Bytes::new(), ErrorCode::INVALID_RECORD),
        ([good.clone(), producer.batch(1, 1)].concat().into(), ErrorCode::INVALID_RECORD),
        (producer.batch(-1, 1), ErrorCode::INVALID_RECORD),
        (batch(&[&huge], Compression::None, None), ErrorCode::MESSAGE_TOO_LARGE),
    ] {
        assert_eq!(producer.send(&producer.request(0, bytes)).await, Err(code));
    }

    let mut request = producer.request(1, good.clone());
    assert_eq!(producer.send(&request).await, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    request.topic_data[0].topic_id = TopicId::from([7; 16]);
    assert_eq!(producer.send(&request).await, Err(ErrorCode::UNKNOWN_TOPIC_ID));
    let request = ProduceRequest { acks: 2, ..producer.request(0, good) };
    assert_eq!(producer.send(&request).await, Err(ErrorCode::INVALID_REQUIRED_ACKS));

    let request = producer.request(0, batch(&[&huge], Compression::Zstd, None));
    assert_eq!(producer.send_in(6, &request).await, Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE));
    assert_eq!(producer.send_in(7, &request).await, Ok(0), "the limit is on compressed bytes");
}

#[tokio::test]
async fn acks_0_gets_no_response_and_an_error_closes_the_connection() {
    let stage = Stage::new(1).await;
    let mut producer = stage.idempotent_producer().await;
    let unanswered = |producer: &Producer, partition| ProduceRequest {
        acks: 0,
        ..producer.request(partition, batch(&[b"a"], Compression::None, None))
    };
    producer.client.start(&unanswered(&producer, 0)).await;
    assert_eq!(producer.committed_up_to(0, 1).await, [0]);
    producer.client.start(&unanswered(&producer, 1)).await;
    let error = producer.client.try_finish::<ProduceRequest>().await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof);
}
