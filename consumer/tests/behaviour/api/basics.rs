//! The main job: read in a group, commit, close and resume.

use std::time::Duration;

use ottla_consumer::{Consumer, GroupState};
use tokio::time::{sleep, timeout};

use crate::support::*;

under_each_protocol! {
    restart_resumes_without_gap_or_replay,
    second_member_takes_over_without_replay,
    only_the_unfinished_record_is_replayed,
    member_is_not_stable_before_poll_applies_its_assignment,
}

async fn restart_resumes_without_gap_or_replay(protocol: Protocol) {
    let cluster = cluster(4, 700);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    assert_eq!(read(&mut consumer, 2800).await, each(4, 0..700));
    consumer.commit().await.unwrap();
    consumer.close().await.unwrap();
    assert!(cluster.group(GROUP).members().is_empty());

    append(&cluster, 5);
    let mut consumer = member(config(&cluster, "b", protocol)).await;
    assert_eq!(read(&mut consumer, 20).await, each(4, 700..705));
}

async fn second_member_takes_over_without_replay(protocol: Protocol) {
    let cluster = cluster(4, 10);
    let mut a = member(config(&cluster, "a", protocol)).await;
    read(&mut a, 40).await;
    let mut b = member(config(&cluster, "b", protocol)).await;
    let both = async {
        tokio::select! { first = a.poll() => first, first = b.poll() => first }
    };
    timeout(Duration::from_secs(20), both).await.expect_err("everything has been read");

    append(&cluster, 3);
    let (mut seen, seen_by_b) = tokio::join!(read(&mut a, 6), read(&mut b, 6));
    seen.extend(seen_by_b);
    assert_eq!(seen, each(4, 10..13));
}

async fn only_the_unfinished_record_is_replayed(protocol: Protocol) {
    let cluster = cluster(1, 100);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    let mut stuck = None;
    for (record, ack) in consumer.poll_tracked().await.unwrap() {
        if record.offset() == 7 { stuck = Some(ack) } else { ack.done() }
    }
    consumer.close().await.unwrap();
    assert!(stuck.unwrap().is_revoked());
    assert_eq!(cluster.group(GROUP).committed(TOPIC, 0), Some(7));

    append(&cluster, 1);
    let mut consumer = member(config(&cluster, "b", protocol)).await;
    assert_eq!(read(&mut consumer, 2).await[&0], [7, 100]);
}

async fn member_is_not_stable_before_poll_applies_its_assignment(protocol: Protocol) {
    let cluster = cluster(2, 1);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    tokio::select! {
        biased;
        _ = consumer.poll() => panic!("the member has not joined yet"),
        () = async {} => {}
    }
    sleep(Duration::from_secs(5)).await;
    assert_eq!(cluster.group(GROUP).members()[0].assignment.len(), 2);
    assert_eq!(consumer.stats().group_state, GroupState::Rebalancing);

    read(&mut consumer, 2).await;
    assert_eq!(consumer.stats().group_state, GroupState::Stable);
}

#[tokio::test(start_paused = true)]
async fn assigned_partition_starts_at_the_given_offset() {
    let cluster = cluster(2, 10);
    let mut consumer = Consumer::connect(config(&cluster, "a", Protocol::Eager)).await.unwrap();
    consumer.assign([(partition(1), 8)]).unwrap();
    assert_eq!(limited(read(&mut consumer, 2)).await, Seen::from([(1, vec![8, 9])]));
}
