//! Records, batches and requests, when nothing fails.

use ottla_producer::{Acks, ClientConfig, Compression, Error, Message, Payload, Producer};
use ottla_testkit::{Cluster, Record, Release, protocol::messages::ProduceRequest};
use tokio::time::{Instant, sleep};

use crate::support::*;

tests! {
    a_record_arrives_whole_on_every_release,
    every_codec_is_used_and_read,
    records_share_a_batch_for_the_linger_and_a_full_batch_does_not_wait,
    five_requests_share_a_round_trip,
    tasks_that_share_a_producer_each_keep_their_order,
    a_message_that_cannot_be_sent_is_refused_at_once,
    weaker_acks_write_in_order_without_a_producer_id,
    a_throttled_producer_waits,
}

async fn a_record_arrives_whole_on_every_release() {
    for release in [Release::V2_1, Release::V2_8, Release::V3_9, Release::V4_4] {
        let cluster = Cluster::builder().release(release).start();
        cluster.create_topic(TOPIC, 1);
        let shared = ClientConfig::new(cluster.bootstrap_servers()).connector(cluster.connector());
        let producer = Producer::connect(shared).await.unwrap();
        let full = Message::to(TOPIC).key("k").value(vec![0, 255]).timestamp(5);
        let full = full.header("a", "1").header("a", Payload::NULL).header("b", "");
        let first = producer.try_send(&full).unwrap();
        let tombstone = write(&producer, Message::to(TOPIC).key("k").timestamp(3)).await.unwrap();

        assert_eq!(
            (first.await.unwrap().offset(), tombstone.offset(), tombstone.timestamp()),
            (Some(0), Some(1), 3)
        );
        let expected = Record::new().with_key("k").with_value([0, 255]).with_timestamp(5);
        let expected = expected.with_header("a", "1").with_null_header("a").with_header("b", "");
        let tombstone = Record::new().with_key("k").with_timestamp(3);
        assert_eq!(cluster.partition(TOPIC, 0).records(), [(0, expected), (1, tombstone)]);
    }
}

async fn every_codec_is_used_and_read() {
    for &codec in Compression::ALL {
        let cluster = cluster(1);
        let producer = connect(config(&cluster).compression(codec)).await;
        for number in 0..100 {
            producer.send(Message::to(TOPIC).value(format!("{number:1000}"))).await.unwrap();
        }
        producer.close().await.unwrap();
        assert_eq!(numbers(&cluster, 0), up_to(100));
        assert_eq!(producer.stats().bytes_sent < 50_000, codec != Compression::None, "{codec}");
    }
}

async fn records_share_a_batch_for_the_linger_and_a_full_batch_does_not_wait() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).linger(ms(1000)).batch_size(1000)).await;
    let start = Instant::now();
    offsets(send(&producer, 0, 0..20).await).await;
    assert!((1000..1010).contains(&start.elapsed().as_millis()));
    assert_eq!(producer.stats().batches, 1);

    let (start, mut deliveries) = (Instant::now(), send(&producer, 0, 20..200).await);
    deliveries.remove(0).await.unwrap();
    producer.flush().await.unwrap();
    assert!(start.elapsed() < ms(10));
    assert_eq!(numbers(&cluster, 0), up_to(200));
}

async fn five_requests_share_a_round_trip() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).batch_size(0)).await;
    offsets(send(&producer, 0, 0..1).await).await;
    cluster.all_links().set_round_trip(ms(100));
    let start = Instant::now();
    assert_eq!(offsets(send(&producer, 0, 1..21).await).await, up_to(21)[1..]);
    assert_eq!((start.elapsed().as_millis() / 100, producer.stats().batches), (4, 21));
}

async fn tasks_that_share_a_producer_each_keep_their_order() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).buffer_memory(8192)).await;
    let tasks = [0, 1, 2].map(|task| {
        let producer = producer.clone();
        tokio::spawn(async move { send(&producer, 0, task * 5000..(task + 1) * 5000).await })
    });
    for task in tasks {
        assert!(offsets(task.await.unwrap()).await.is_sorted());
    }
    let mut written = numbers(&cluster, 0);
    written.sort_by_key(|number| number / 5000);
    assert_eq!(written, up_to(15_000));
}

async fn a_message_that_cannot_be_sent_is_refused_at_once() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).max_request_size(1000)).await;
    for (message, words) in [
        (Message::to(TOPIC).value(vec![0; 1000]), "above `max.request.size`, which is 1000"),
        (Message::to("no spaces"), "is not a topic name"),
        (Message::to(TOPIC).partition(-1), "partition -1 is negative"),
        (Message::to(TOPIC).timestamp(-1), "timestamp -1 is negative"),
    ] {
        let error: Error = producer.send(message).await.unwrap_err();
        assert!(error.to_string().contains(words) && !error.is_fatal(), "{error}");
    }
    assert_eq!(offsets(send(&producer, 0, 0..1).await).await, [0]);
    producer.close().await.unwrap();
}

async fn weaker_acks_write_in_order_without_a_producer_id() {
    for (acks, last_offset) in [(Acks::Leader, 49), (Acks::None, -1)] {
        let cluster = cluster(1);
        let producer = connect(config(&cluster).acks(acks).batch_size(100)).await;
        assert_eq!(offsets(send(&producer, 0, 0..50).await).await[49], last_offset);
        producer.close().await.unwrap();
        cluster.wait_until(|| numbers(&cluster, 0) == up_to(50)).await;
        assert_eq!(
            cluster.request_count::<ottla_testkit::protocol::messages::InitProducerIdRequest>(),
            0
        );
    }
}

async fn a_throttled_producer_waits() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster)).await;
    cluster.on::<ProduceRequest>().throttle(ms(3000));
    offsets(send(&producer, 0, 0..1).await).await;
    let mut later = send(&producer, 0, 1..2).await;
    sleep(ms(2900)).await;
    later.extend(send(&producer, 0, 2..3).await);
    assert_eq!(producer.stats().requests, 1);
    assert_eq!((offsets(later).await, producer.stats().requests), (vec![1, 2], 2));
}
