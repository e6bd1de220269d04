//! Positions that move back, those that must not, and what becomes of work in hand.

use ottla_consumer::{Consumer, ConsumerHandle};
use ottla_testkit::{Cluster, protocol::messages::MetadataRequest};
use tokio::time::{Instant, sleep};

use crate::support::{acks::*, processor::*, *};

/// A member finishes all that it is given except offset 3, and closes.
async fn finish_all_but_3(cluster: &Cluster) {
    let mut consumer = member(config_with(cluster, &[])).await;
    let mut acks = track_all(&mut consumer).await;
    finish_except(&mut acks, &[3]);
    consumer.close().await.unwrap();
}

async fn given(consumer: &mut Consumer) -> Vec<i64> {
    offsets(&track_all(consumer).await)
}

#[tokio::test(start_paused = true)]
async fn position_past_the_end_of_the_log_moves_back_by_the_policy() {
    limited(async {
        let cluster = cluster(1, 5);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        consumer.seek(&partition(0), 100).unwrap();
        assert_eq!(read(&mut consumer, 5).await, each(1, 0..5));
        assert_eq!(consumer.stats().offset_resets, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn truncation_does_not_make_the_records_of_the_last_poll_done() {
    limited(async {
        let cluster = cluster(1, 5);
        append(&cluster, 5);
        let mut consumer = member(config_with(&cluster, &[])).await;
        assert_eq!(consumer.poll().await.unwrap().len(), 10);
        cluster.partition(TOPIC, 0).truncate(5);
        step_until(|| consumer.stats().partitions[&partition(0)].position == Some(5)).await;
        consumer.close().await.unwrap();
        assert_eq!(committed(&cluster), Some(0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn clean_elections_after_inheriting_finished_offsets_repeat_nothing() {
    limited(async {
        let cluster = cluster(1, 10);
        finish_all_but_3(&cluster).await;
        let mut consumer = member(config_with(&cluster, &[])).await;
        finish_except(&mut track_all(&mut consumer).await, &[]);
        for (leader, next) in [(1, 10), (2, 11), (0, 12)] {
            cluster.partition(TOPIC, 0).move_leader(leader);
            append(&cluster, 1);
            let mut acks = track_all(&mut consumer).await;
            assert_eq!(offsets(&acks), [next]);
            finish_except(&mut acks, &[]);
        }
        assert_eq!(consumer.stats().offset_resets, 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn offsets_finished_by_two_owners_under_two_leaders_are_all_skipped() {
    limited(async {
        let cluster = cluster(1, 10);
        finish_all_but_3(&cluster).await;
        cluster.partition(TOPIC, 0).move_leader(1);
        append(&cluster, 10);
        finish_all_but_3(&cluster).await;
        assert_eq!(replayed(&cluster).await, [3]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn finished_offsets_wait_for_a_leader_to_check_them() {
    limited(async {
        let cluster = cluster(1, 10);
        finish_all_but_3(&cluster).await;
        let log = cluster.partition(TOPIC, 0);
        log.remove_leader();
        let mut consumer = member(config_with(&cluster, &[])).await;
        idle_tracked(&mut consumer, 10 * SECOND).await;
        log.move_leader(1);
        assert_eq!(given(&mut consumer).await, [3]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn finished_offsets_are_not_trusted_where_no_leader_epoch_can_check_them() {
    limited(async {
        let cluster = cluster(1, 5);
        append(&cluster, 5);
        finish_all_but_3(&cluster).await;
        cluster.partition(TOPIC, 0).truncate(5);
        append(&cluster, 5);
        cluster.on::<MetadataRequest>().always().rewrite(|_, reply| {
            let partitions = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions.for_each(|partition| partition.leader_epoch = -1);
        });
        let mut consumer = member(config_with(&cluster, &[])).await;
        assert_eq!(given(&mut consumer).await, Vec::from_iter(3..10));
    })
    .await;
}

/// The only record fails once, and `rewind` voids it while it waits a minute for its retry.
async fn void_retry_does_not_hold_up_its_key(rewind: impl FnOnce(&Cluster, &ConsumerHandle)) {
    let (cluster, journal) = (keyed(["a"]), Journal::default());
    let seen = journal.clone();
    let processor = journal.processor(move |_, _| {
        let is_first = seen.visits().len() == 1;
        async move { if is_first { Err("the database is down".into()) } else { Ok(()) } }
    });
    let processor = processor.retries(1).retry_backoff(60 * SECOND, 60 * SECOND);
    let running = Running::start(processor, member(config_with(&cluster, &[])).await);
    journal.ended(1).await;
    sleep(SECOND).await;

    let start = Instant::now();
    rewind(&cluster, &running.handle);
    journal.ended(2).await;
    assert!(start.elapsed() < 5 * SECOND, "{:?}", start.elapsed());
    running.stop().await;
    assert_eq!((journal.offsets(), committed(&cluster)), (vec![0, 0], Some(1)));
}

#[tokio::test(start_paused = true)]
async fn seek_ends_a_processors_wait_to_retry() {
    let seek = |_: &Cluster, consumer: &ConsumerHandle| consumer.seek(&partition(0), 0).unwrap();
    limited(void_retry_does_not_hold_up_its_key(seek)).await;
}

#[tokio::test(start_paused = true)]
async fn truncation_ends_a_processors_wait_to_retry() {
    limited(void_retry_does_not_hold_up_its_key(|cluster, _| {
        let log = cluster.partition(TOPIC, 0);
        log.truncate(0);
        log.append([("a", "")]);
    }))
    .await;
}
