//! The bound on memory.

use ottla_producer::{Error, Message, Producer};
use tokio::time::{Instant, timeout};

use crate::support::*;

tests! {
    a_dead_partition_fills_its_share_and_the_others_go_on,
    a_cancelled_send_has_taken_nothing,
    a_long_linger_gives_way_when_memory_is_short,
    a_missing_topic_does_not_hold_up_a_loop_for_long,
}

const BUFFER: usize = 256 << 10;

/// Offers records to partition 0 until there is no room, and returns how many were taken.
fn fill(producer: &Producer) -> i64 {
    let full =
        |number: &i64| matches!(producer.try_send(numbered(0, *number)), Err(Error::BufferFull));
    (0..1_000_000).find(full).unwrap()
}

async fn a_dead_partition_fills_its_share_and_the_others_go_on() {
    let cluster = cluster(2);
    cluster.partition(TOPIC, 0).remove_leader();
    let producer = connect(config(&cluster).buffer_memory(BUFFER).max_block(ms(1000))).await;
    let taken = fill(&producer);
    assert!((BUFFER / 4..=BUFFER / 2).contains(&producer.stats().buffered_bytes));

    let error = producer.send(numbered(0, -1)).await.unwrap_err();
    assert!(
        matches!(error, Error::Timeout { .. }) && error.to_string().contains("orders-0"),
        "{error}"
    );
    offsets(send(&producer, 1, 0..50_000).await).await;
    let stats = producer.stats();
    assert!(stats.longest_wait >= Some(ms(1000)) && stats.active_faults.len() == 1, "{stats:?}");

    cluster.partition(TOPIC, 0).move_leader(cluster.partition(TOPIC, 0).replicas()[0]);
    producer.close().await.unwrap();
    assert_eq!((numbers(&cluster, 0), producer.stats().buffered_bytes), (up_to(taken), 0));
}

async fn a_cancelled_send_has_taken_nothing() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).buffer_memory(BUFFER)).await;
    cluster.all_links().refuse();
    let taken = fill(&producer);
    timeout(ms(1000), producer.send(numbered(0, -1))).await.unwrap_err();
    cluster.all_links().restore();
    write(&producer, numbered(0, taken)).await.unwrap();
    assert_eq!(numbers(&cluster, 0), up_to(taken + 1));
}

async fn a_long_linger_gives_way_when_memory_is_short() {
    let cluster = cluster(100);
    let producer = connect(config(&cluster).buffer_memory(16 << 10).linger(ms(60_000))).await;
    let start = Instant::now();
    for number in 0..1000 {
        producer.send(numbered(number % 100, 0)).await.unwrap();
        assert!(producer.stats().buffered_bytes <= 16 << 10);
    }
    producer.close().await.unwrap();
    assert!(start.elapsed() < ms(1000));
}

async fn a_missing_topic_does_not_hold_up_a_loop_for_long() {
    let cluster = cluster(1);
    let config = config(&cluster).buffer_memory(BUFFER).allow_auto_create_topics(false);
    let (producer, start) = (connect(config).await, Instant::now());
    for number in 0..2000 {
        let outcome = producer.send(Message::to("ordres")).await;
        assert!(matches!(outcome, Ok(_) | Err(Error::UnknownTopic { .. })));
        producer.send(numbered(0, number)).await.unwrap();
    }
    assert!(start.elapsed() < ms(4000), "{:?}", start.elapsed());
    assert!(matches!(producer.close().await, Err(Error::Undelivered { .. })));
    assert_eq!(numbers(&cluster, 0), up_to(2000));
}
