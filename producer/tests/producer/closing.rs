//! `flush`, `close`, dropping, and the failures that nobody awaited.

use ottla_producer::{Error, ErrorCode, Producer};
use ottla_testkit::protocol::messages::ProduceRequest;
use tokio::time::{Instant, sleep};

use crate::support::*;

tests! {
    flush_reports_once_the_failures_that_nobody_awaited,
    flush_does_not_wait_for_later_records,
    close_delivers_what_waits_for_metadata_and_then_disconnects,
    close_gives_up_at_its_deadline_and_says_why,
    a_dropped_producer_still_delivers_and_then_disconnects,
}

async fn flush_reports_once_the_failures_that_nobody_awaited() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster)).await;
    cluster.on::<ProduceRequest>().fail(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    send(&producer, 0, 0..3).await.remove(1).await.unwrap_err();
    let error = producer.flush().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "2 of the records failed: topic \"orders\": TOPIC_AUTHORIZATION_FAILED (29)"
    );
    producer.close().await.unwrap();
}

async fn flush_does_not_wait_for_later_records() {
    let cluster = cluster(2);
    cluster.partition(TOPIC, 1).remove_leader();
    let producer = connect(config(&cluster)).await;
    send(&producer, 0, 0..1).await;
    let (flushed, _) = tokio::join!(biased; producer.flush(), send(&producer, 1, 0..1));
    assert!(flushed.is_ok());
    assert_eq!((numbers(&cluster, 0), producer.stats().pending_records), (up_to(1), 1));
}

async fn close_delivers_what_waits_for_metadata_and_then_disconnects() {
    let cluster = cluster(1);
    let producer = Producer::connect(config(&cluster).linger(ms(60_000))).await.unwrap();
    let (clone, start) = (producer.clone(), Instant::now());
    send(&producer, 0, 0..10).await;
    producer.close().await.unwrap();
    assert!(start.elapsed() < ms(100));
    assert_eq!(numbers(&cluster, 0), up_to(10));
    assert!(matches!(clone.try_send(numbered(0, 10)), Err(Error::Closed)));
    cluster.wait_until(|| cluster.connections().is_empty()).await;
}

async fn close_gives_up_at_its_deadline_and_says_why() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).close_timeout(ms(2000))).await;
    cluster.all_links().refuse();
    send(&producer, 0, 0..10).await;
    let (start, error) = (Instant::now(), producer.close().await.unwrap_err());
    assert_eq!(start.elapsed().as_secs(), 2);
    assert!(matches!(error, Error::Undelivered { records: 10, .. }) && !error.is_in_doubt());
    assert!(error.to_string().contains("cannot reach broker"), "{error}");
}

async fn a_dropped_producer_still_delivers_and_then_disconnects() {
    let cluster = cluster(1);
    let deliveries = send(&connect(config(&cluster)).await, 0, 0..3).await;
    assert_eq!(offsets(deliveries).await, up_to(3));
    sleep(ms(10)).await;
    assert!(cluster.connections().is_empty());
}

#[test]
fn a_delivery_ends_when_the_producers_runtime_does() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (producer, _cluster) = runtime().block_on(async {
        let cluster = cluster(1);
        let producer = connect(config(&cluster)).await;
        (producer.try_send(numbered(0, 0)).map(|delivery| (producer, delivery)), cluster)
    });
    let (producer, delivery) = producer.unwrap();
    assert!(matches!(runtime().block_on(delivery), Err(Error::Closed)));
    assert!(matches!(producer.try_send(numbered(0, 1)), Err(Error::Closed)));
}
