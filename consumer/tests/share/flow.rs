//! How much is acquired, and when.

use ottla_testkit::{ShareDeliveryState::*, protocol::messages::ShareFetchRequest};
use tokio::time::{Instant, sleep};

use super::*;

tests! {
    a_slow_loop_acquires_one_record_at_a_time_from_each_broker_in_turn,
    a_quick_loop_gets_full_fetches_that_carry_its_acks,
    nothing_is_acquired_while_no_poll_waits,
    cancelled_polls_lose_no_record,
    unacked_records_are_bounded,
    idle_brokers_do_not_slow_a_busy_one,
    idle_brokers_do_not_keep_the_pace_down_after_a_trickle,
    awaiting_each_ack_starves_no_partition,
    a_new_subscription_stops_delivery_and_keeps_earlier_acks,
}

async fn a_slow_loop_acquires_one_record_at_a_time_from_each_broker_in_turn() {
    let cluster = queue(3, 100);
    let mut consumer = member(config(&cluster, "a")).await;
    let mut by_partition = [0; 3];
    for _ in 0..30 {
        for (record, ack) in consumer.poll().await.unwrap() {
            sleep(SECOND).await;
            assert_eq!(count(&cluster, Acquired), 1);
            by_partition[record.partition() as usize] += 1;
            ack.accept();
        }
    }
    consumer.close().await.unwrap();
    assert_eq!((fates(&cluster).len(), count(&cluster, Accepted)), (30, 30));
    assert!(by_partition.iter().all(|count| *count >= 9), "{by_partition:?}");
}

async fn a_quick_loop_gets_full_fetches_that_carry_its_acks() {
    let cluster = queue(1, 10_000);
    let mut consumer = member(config(&cluster, "a")).await;
    let mut seen = 0;
    while seen < 10_000 {
        for (record, ack) in consumer.poll().await.unwrap() {
            assert_eq!(record.value(), Some(seen.to_string().as_bytes()));
            ack.accept();
            seen += 1;
        }
    }
    consumer.close().await.unwrap();
    assert_eq!(count(&cluster, Accepted), 10_000);
    assert!(cluster.total_requests() < 60, "{}", cluster.total_requests());
}

async fn nothing_is_acquired_while_no_poll_waits() {
    let cluster = queue(3, 0);
    let mut consumer = member(config(&cluster, "a")).await;
    idle(&mut consumer, 5 * SECOND).await;
    sleep(SECOND).await;
    let fetches = cluster.request_count::<ShareFetchRequest>();
    append(&cluster, 10);
    sleep(LOCK).await;
    assert_eq!((fates(&cluster), cluster.request_count::<ShareFetchRequest>()), (vec![], fetches));
}

async fn cancelled_polls_lose_no_record() {
    let cluster = queue(3, 200);
    cluster.link("a").set_round_trip(SECOND / 50);
    let mut consumer = member(config(&cluster, "a")).await;
    let mut seen = 0;
    while seen < 600 {
        match timeout(Duration::ZERO, consumer.poll()).await {
            Ok(records) => {
                for (_, ack) in records.unwrap() {
                    ack.accept();
                    seen += 1;
                }
            }
            Err(_) => sleep(SECOND / 200).await,
        }
    }
    consumer.close().await.unwrap();
    assert_eq!((fates(&cluster).len(), count(&cluster, Accepted)), (600, 600));
}

async fn unacked_records_are_bounded() {
    let cluster = queue(3, 100);
    let mut consumer = member(config(&cluster, "a").max_unacked_records(5)).await;
    let [first, _rest @ ..] = take::<5>(&mut consumer).await;
    idle(&mut consumer, 5 * SECOND).await;
    let (records, _) = tokio::join!(consumer.poll_at_most(50), async { drop(first.accept()) });
    assert_eq!(records.unwrap().len(), 1);
}

async fn idle_brokers_do_not_slow_a_busy_one() {
    let cluster = queue(3, 0);
    cluster.partition(TOPIC, 1).append(vec!["job"; 2000]);
    let mut consumer = member(config(&cluster, "a")).await;
    for records in [1, 2, 3, 8] {
        let start = Instant::now();
        for _ in 0..100 {
            let polled = consumer.poll_at_most(records).await.unwrap();
            polled.for_each(|(_, ack)| drop(ack.accept()));
        }
        assert!(start.elapsed() < SECOND, "{records} at a time took {:?}", start.elapsed());
    }
}

async fn idle_brokers_do_not_keep_the_pace_down_after_a_trickle() {
    let cluster = queue(3, 0);
    cluster.link("a").set_round_trip(SECOND / 50);
    let mut consumer = member(config(&cluster, "a")).await;
    let mut work = async |records: usize| {
        cluster.partition(TOPIC, 1).append(vec!["job"; records]);
        let (start, mut seen) = (Instant::now(), 0);
        while seen < records {
            seen += consumer.poll().await.unwrap().map(|(_, ack)| drop(ack.accept())).count();
        }
        start.elapsed()
    };
    for _ in 0..20 {
        work(2).await;
    }
    let took = work(2000).await;
    assert!(took < 2 * SECOND, "{took:?}");
}

async fn awaiting_each_ack_starves_no_partition() {
    let cluster = from_the_start(Cluster::new());
    cluster.create_topic(TOPIC, 4);
    append(&cluster, 200);
    let mut consumer = member(config(&cluster, "a")).await;
    let mut by_partition = [0; 4];
    for _ in 0..200 {
        let [ack] = take(&mut consumer).await;
        by_partition[ack.topic_partition().partition() as usize] += 1;
        ack.accept().await.unwrap();
    }
    assert!(by_partition.iter().all(|count| *count >= 25), "{by_partition:?}");
}

async fn a_new_subscription_stops_delivery_and_keeps_earlier_acks() {
    let cluster = queue(1, 10);
    cluster.create_topic("refunds", 1);
    cluster.partition("refunds", 0).append(["refund"]);
    let mut consumer = member(config(&cluster, "a")).await;
    let [order] = take(&mut consumer).await;
    consumer.subscribe(["refunds"]).unwrap();
    let [refund] = take(&mut consumer).await;
    assert_eq!(refund.topic_partition().topic(), "refunds");
    order.accept();
    idle(&mut consumer, 2 * LOCK).await;
    assert_eq!(fates(&cluster), [(0, Accepted)]);
    assert_eq!(consumer.assignment().to_string(), "{refunds[0]}");

    consumer.subscribe([""; 0]).unwrap();
    assert!(matches!(next_error(&mut consumer).await, Error::Usage { .. }));
    cluster.wait_until(|| cluster.group(GROUP).members().is_empty()).await;
    refund.accept().await.unwrap();
}
