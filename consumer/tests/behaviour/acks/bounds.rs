//! The bound on unfinished work, and records that never finish.

use ottla_consumer::{Error, GroupState};
use ottla_testkit::protocol::records::{BatchBuilder, NewRecord};
use tokio::time::{sleep, timeout};

use crate::support::{acks::*, *};

under_each_protocol! {
    at_the_bound_delivery_waits_and_membership_holds,
    stuck_record_is_reported_with_its_offset_and_age,
    rebalances_leak_no_capacity,
}

async fn at_the_bound_delivery_waits_and_membership_holds(protocol: Protocol) {
    let cluster = cluster(1, 1000);
    let config = config(&cluster, "a", protocol).max_unacked_records(100);
    let config = config.max_poll_interval(60 * SECOND).fault_report_interval(3600 * SECOND);
    let mut consumer = member(config).await;
    let mut acks = track_all(&mut consumer).await;
    assert_eq!(acks.len(), 50, "one partition gets half");

    let group = cluster.group(GROUP);
    let (members, fetched) = (group.members(), consumer.stats().bytes_received);
    (0..20).for_each(|_| append(&cluster, 1000));
    idle_tracked(&mut consumer, 200 * SECOND).await;
    assert_eq!(
        (&group.members()[0].id, group.generation()),
        (&members[0].id, members[0].generation)
    );
    assert_eq!(consumer.stats().group_state, GroupState::Stable);
    let fetched_meanwhile = consumer.stats().bytes_received - fetched;
    (0..20).for_each(|_| append(&cluster, 1000));
    idle_tracked(&mut consumer, 10 * SECOND).await;
    assert!(
        consumer.stats().bytes_received - fetched - fetched_meanwhile < 10_000,
        "fetching waits"
    );

    // An ack from elsewhere wakes the poll that waits.
    let ack = acks.remove(&(0, 20)).unwrap();
    tokio::spawn(async {
        sleep(SECOND).await;
        ack.done();
    });
    let more = timeout(SECOND + MILLISECOND, track(&mut consumer, 1)).await.unwrap();
    assert_eq!(offsets(&more), [50]);
}

#[tokio::test(start_paused = true)]
async fn stuck_partition_leaves_room_for_the_others() {
    let cluster = cluster(3, 2000);
    let config = config(&cluster, "a", Protocol::Eager).max_unacked_records(100);
    let mut consumer = member(config).await;
    let (mut stuck, mut finished) = (Vec::new(), 0);
    while finished < 2000 {
        for (record, ack) in limited(consumer.poll_tracked()).await.unwrap() {
            if record.partition() == 2 {
                ack.done();
                finished += 1;
            } else {
                stuck.push(ack);
            }
        }
        assert!(consumer.stats().unacked_records <= 100);
    }
    assert!(stuck.len() >= 50);
}

#[tokio::test(start_paused = true)]
async fn bound_counts_the_buffers_that_unfinished_records_pin() {
    const LIMIT: usize = 1 << 20;
    const BATCH: usize = 100 << 10;
    let cluster = cluster(1, 0);
    for _ in 0..50 {
        cluster.partition(TOPIC, 0).append(vec![vec![b'x'; BATCH / 10]; 10]);
    }
    let config = config(&cluster, "a", Protocol::Eager).max_unacked_bytes(LIMIT);
    let mut consumer = member(config).await;

    // One record of each batch stays unfinished, and keeps all of it in memory.
    let mut held = Acks::new();
    let firsts: Vec<_> = (0..500).step_by(10).collect();
    while let Ok(acks) = timeout(5 * SECOND, track(&mut consumer, 1)).await {
        held.extend(acks);
        finish_except(&mut held, &firsts);
    }
    assert!((4..=LIMIT / BATCH).contains(&held.len()), "{}", held.len());
    assert!((held.len() * BATCH..=LIMIT).contains(&consumer.stats().unacked_bytes));
    finish_except(&mut held, &[]);
    assert_eq!(consumer.stats().unacked_bytes, 0);
    assert!(!limited(track(&mut consumer, 1)).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn batch_larger_than_the_bound_still_gets_through() {
    let cluster = cluster(1, 100);
    append(&cluster, 100);
    let config = config(&cluster, "a", Protocol::Eager).max_unacked_bytes(1).max_unacked_records(1);
    let mut consumer = member(config).await;
    for offset in 0..200 {
        let mut acks = limited(track(&mut consumer, 1)).await;
        assert_eq!(offsets(&acks), [offset]);
        finish_except(&mut acks, &[]);
    }
}

#[tokio::test(start_paused = true)]
async fn million_records_behind_a_stuck_one_stay_within_the_bound() {
    const LIMIT: usize = 2 << 20;
    let cluster = cluster(1, 0);
    let mut batch = BatchBuilder::new(0);
    (0..2000).for_each(|_| batch.push(NewRecord::new()));
    let batch = batch.build().unwrap();
    (0..500).for_each(|_| _ = cluster.partition(TOPIC, 0).append_raw(&batch));
    let config = config(&cluster, "a", Protocol::Eager).max_unacked_bytes(LIMIT);
    let mut consumer = member(config).await;

    let (mut stuck, mut count) = (None, 0);
    while count < 1_000_000 {
        for (_, ack) in limited(consumer.poll_tracked()).await.unwrap() {
            if count == 0 {
                stuck = Some(ack)
            } else {
                ack.done()
            }
            count += 1;
        }
        let stats = consumer.stats();
        assert!(stats.unacked_records == 1 && stats.unacked_bytes <= LIMIT, "{stats:?}");
        assert!(stats.prefetched_bytes <= 4 << 20, "{stats:?}");
    }
    consumer.close().await.unwrap();
    drop(stuck);
    assert_eq!(committed(&cluster), Some(0));
    assert_eq!(replayed(&cluster).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn bookkeeping_behind_a_stuck_record_counts_towards_the_bound() {
    const LIMIT: usize = 32 << 10;
    let cluster = cluster(1, 1);
    let config = config(&cluster, "a", Protocol::Eager).max_unacked_bytes(LIMIT);
    let mut consumer = member(config).await;
    let mut stuck = limited(track(&mut consumer, 1)).await;
    (0..600).for_each(|_| append(&cluster, 100));
    while let Ok(records) = timeout(5 * SECOND, consumer.poll_tracked()).await {
        records.unwrap().for_each(|(_, ack)| ack.done());
    }
    let stats = consumer.stats();
    assert!((1000..60_000).contains(&stats.records) && stats.unacked_bytes <= LIMIT, "{stats:?}");

    finish_except(&mut stuck, &[]);
    while consumer.stats().records <= 60_000 {
        limited(consumer.poll_tracked()).await.unwrap().for_each(|(_, ack)| ack.done());
    }
}

async fn stuck_record_is_reported_with_its_offset_and_age(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    let mut acks = track(&mut consumer, 10).await;
    finish_except(&mut acks, &[7]);
    for minutes in 1..=2 {
        let error = consumer.poll_tracked().await.unwrap_err();
        let Error::Stalled { partition: name, offset: 7, age, .. } = error else {
            panic!("{error}")
        };
        assert_eq!((name, age.as_secs() / 60), (partition(0), minutes));
        let stats = &consumer.stats().partitions[&partition(0)];
        assert_eq!((stats.commit_point, stats.committed), (Some(7), Some(7)));
        assert_eq!((stats.unacked_records, stats.blocked_for), (1, Some(age)));
    }
    finish_except(&mut acks, &[]);
    idle_tracked(&mut consumer, 180 * SECOND).await;
    assert_eq!(committed(&cluster), Some(10));
}

async fn rebalances_leak_no_capacity(protocol: Protocol) {
    let cluster = cluster(1, 100);
    let config = config(&cluster, "a", protocol).max_unacked_records(40);
    let mut consumer = member(config.drain_timeout(50 * MILLISECOND)).await;
    let (group, mut never_finished) = (cluster.group(GROUP), Vec::new());
    for round in 0..200 {
        let acks = track(&mut consumer, 20).await;
        assert!(offsets(&acks).into_iter().eq(0..20), "round {round}");
        never_finished.push(acks);
        if round % 2 == 0 {
            group.evict(&group.members()[0].id);
        } else {
            consumer.unsubscribe().await.unwrap();
            let stats = consumer.stats();
            assert_eq!(
                (stats.unacked_records, stats.unacked_bytes, stats.prefetched_bytes),
                (0, 0, 0)
            );
            consumer.subscribe([TOPIC]).unwrap();
        }
    }
}
