//! Fetching: sessions, prefetch, pausing, and staying quiet.

use std::time::Duration;

use ottla_consumer::{Consumer, ErrorCode, GroupState};
use ottla_testkit::{Cluster, protocol::messages::FetchRequest};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// One broker, so that all partitions share a fetch.
fn one_broker(partitions: i32) -> Cluster {
    let cluster = Cluster::new();
    cluster.create_topic(TOPIC, partitions);
    cluster
}

fn append_megabytes(cluster: &Cluster, number: i32, megabytes: usize) {
    for _ in 0..megabytes * 4 {
        cluster.partition(TOPIC, number).append([vec![0_u8; 250_000]]);
    }
}

#[tokio::test(start_paused = true)]
async fn poll_returns_at_most_max_poll_records() {
    limited(async {
        let cluster = cluster(2, 10);
        let mut consumer = reader(config_with(&cluster, &[("max.poll.records", "7")]), 2).await;
        assert_eq!(consumer.poll().await.unwrap().len(), 7);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn slow_broker_does_not_hold_up_the_others() {
    limited(async {
        let cluster = cluster(2, 5);
        cluster.partition(TOPIC, 0).move_leader(0);
        cluster.partition(TOPIC, 1).move_leader(1);
        let held = cluster.on::<FetchRequest>().broker(1).hold();
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        assert_eq!(read(&mut consumer, 5).await, each(1, 0..5));
        held.release();
        assert_eq!(read(&mut consumer, 5).await[&1], [0, 1, 2, 3, 4]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn prefetch_runs_ahead_of_the_application_up_to_its_bound() {
    limited(async {
        let cluster = one_broker(2);
        (0..2).for_each(|number| append_megabytes(&cluster, number, 8));
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        sleep(Duration::from_secs(30)).await;
        let buffered = consumer.stats().prefetched_bytes;
        assert!((2 << 20..=4 << 20).contains(&buffered), "{buffered}");
        assert_eq!(cluster.group(GROUP).committed(TOPIC, 0), Some(0), "prefetch moves no commit");

        // Records that the application keeps do not count.
        let mut kept = Vec::new();
        while kept.len() < 64 {
            kept.push(consumer.recv().await.unwrap());
        }
        assert_eq!(consumer.stats().prefetched_bytes, 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn batch_larger_than_the_prefetch_bound_is_admitted() {
    limited(async {
        let cluster = one_broker(1);
        (0..2).for_each(|_| _ = cluster.partition(TOPIC, 0).append([vec![0_u8; 6 << 20]]));
        assert_eq!(read(&mut reader(config_with(&cluster, &[]), 1).await, 2).await, each(1, 0..2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn paused_partition_gives_its_prefetch_up_for_others_and_loses_nothing() {
    limited(async {
        let cluster = one_broker(2);
        cluster.partition(TOPIC, 0).append([vec![0_u8; 6 << 20]]);
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        sleep(Duration::from_secs(1)).await;
        consumer.pause([partition(0)]).unwrap();
        append_megabytes(&cluster, 1, 2);
        assert_eq!(read(&mut consumer, 8).await, Seen::from([(1, (0..8).collect())]));
        consumer.resume(consumer.paused()).unwrap();
        assert_eq!(read(&mut consumer, 1).await, each(1, 0..1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn short_pause_keeps_the_prefetch() {
    limited(async {
        let cluster = cluster(1, 10);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        consumer.recv().await.unwrap();
        consumer.pause(consumer.assignment()).unwrap();
        idle(&mut consumer, 5).await;
        cluster.all_links().refuse();
        consumer.resume(consumer.assignment()).unwrap();
        assert_eq!(read(&mut consumer, 9).await, each(1, 1..10));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn pausing_changes_when_records_come_and_never_which() {
    limited(async {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let cluster = cluster(3, 0);
            (0..10).for_each(|_| append(&cluster, 10));
            let settings = [("max.poll.records", "7"), ("max.partition.fetch.bytes", "400")];
            let mut consumer = reader(config_with(&cluster, &settings), 3).await;
            let (mut next, mut paused) = ([0; 3], [false; 3]);
            for _ in 0..60 {
                let number = rng.usize(..3);
                let name = partition(number as i32);
                match rng.u8(..6) {
                    0 => paused[number] = consumer.pause([name]).is_ok(),
                    1 => paused[number] = consumer.resume([name]).is_err(),
                    2 => {
                        next[number] = rng.i64(0..100);
                        consumer.seek(&name, next[number]).unwrap();
                    }
                    _ => match timeout(Duration::from_secs(2), consumer.poll()).await {
                        Ok(records) => {
                            for record in &records.unwrap() {
                                let number = record.partition() as usize;
                                assert_eq!(
                                    (record.offset(), paused[number]),
                                    (next[number], false),
                                    "seed {seed}"
                                );
                                next[number] += 1;
                            }
                        }
                        Err(_) => {
                            assert!((0..3).all(|n| paused[n] || next[n] == 100), "seed {seed}")
                        }
                    },
                }
            }
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn resumed_partition_is_not_held_up_by_an_idle_one() {
    limited(async {
        let cluster = one_broker(2);
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        consumer.pause([partition(0)]).unwrap();
        cluster.partition(TOPIC, 0).append(["waiting"]);
        sleep(Duration::from_millis(20)).await;
        let resumed = Instant::now();
        consumer.resume([partition(0)]).unwrap();
        consumer.recv().await.unwrap();
        assert!(resumed.elapsed() < Duration::from_millis(100), "{:?}", resumed.elapsed());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_session_lists_only_changes_and_forgets_partitions_that_leave() {
    limited(async {
        let cluster = one_broker(3);
        append(&cluster, 1);
        let mut consumer = reader(config_with(&cluster, &[]), 3).await;
        read(&mut consumer, 3).await;
        consumer.assign([partition(0), partition(1)]).unwrap();
        idle(&mut consumer, 3).await;
        let before = consumer.stats().bytes_received;
        append_megabytes(&cluster, 2, 1);
        idle(&mut consumer, 3).await;
        assert!(consumer.stats().bytes_received - before < 1000);

        let requests = cluster.requests::<FetchRequest>();
        assert_eq!(requests.iter().filter(|request| request.session_epoch == 0).count(), 1);
        let forgotten =
            requests.iter().flat_map(|r| &r.forgotten_topics_data).flat_map(|t| &t.partitions);
        assert_eq!(forgotten.collect::<Vec<_>>(), [&2]);
        assert!(requests.last().unwrap().topics.is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn session_is_rebuilt_after_every_kind_of_loss() {
    limited(async {
        let cluster = one_broker(2);
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        for round in 0..5 {
            idle(&mut consumer, 1).await;
            match round {
                0 => cluster.broker(0).evict_fetch_sessions(),
                1 => {
                    drop(cluster.on::<FetchRequest>().fail(ErrorCode::INVALID_FETCH_SESSION_EPOCH))
                }
                2 => {
                    drop(cluster.on::<FetchRequest>().fail(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR))
                }
                3 => drop(cluster.on::<FetchRequest>().lose_reply()),
                _ => drop(cluster.on::<FetchRequest>().cut_reply(9)),
            }
            idle(&mut consumer, 2).await;
            append(&cluster, 1);
            assert_eq!(read(&mut consumer, 2).await, each(2, round..round + 1));
            assert_eq!(cluster.broker(0).fetch_sessions(), 1);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn partitions_take_turns_without_a_session() {
    limited(async {
        let cluster = Cluster::builder().fetch_session_slots(0).start();
        cluster.create_topic(TOPIC, 3);
        (0..50).for_each(|_| append(&cluster, 1));
        let mut consumer = reader(config_with(&cluster, &[("fetch.max.bytes", "1")]), 3).await;
        let mut first = Vec::new();
        while first.len() < 6 {
            first.push(consumer.recv().await.unwrap().partition());
        }
        assert_eq!(first, [0, 1, 2, 0, 1, 2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn partition_that_was_not_asked_for_is_ignored() {
    limited(async {
        let cluster = one_broker(2);
        append(&cluster, 3);
        cluster.on::<FetchRequest>().rewrite(|_, reply| {
            let partitions = &mut reply.responses[0].partitions;
            let mut extra = partitions[0].clone();
            partitions.push(extra.clone());
            extra.partition_index = 1;
            partitions.push(extra);
        });
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        assert_eq!(read(&mut consumer, 3).await, each(1, 0..3));
        idle(&mut consumer, 5).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn throttled_consumer_waits_its_time() {
    limited(async {
        let cluster = one_broker(1);
        append(&cluster, 1);
        let mut throttled = cluster.on::<FetchRequest>().throttle(Duration::from_secs(40));
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        let since = throttled.received().await.at;
        assert_eq!(read(&mut consumer, 1).await, each(1, 0..1));
        assert!(since.elapsed() >= Duration::from_secs(40));
        assert_eq!((consumer.stats().errors, consumer.stats().faults), (0, 1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn nothing_to_do_costs_next_to_no_requests() {
    limited(async {
        async fn requests_a_minute(cluster: &Cluster, consumer: &mut Consumer) -> u64 {
            let count = || cluster.total_requests() as u64 + cluster.total_connections();
            let mut before = 0;
            for seconds in [20, 60] {
                before = count();
                let _ = timeout(Duration::from_secs(seconds), async {
                    loop {
                        let _ = consumer.poll().await;
                    }
                })
                .await;
            }
            count() - before
        }
        let cluster = cluster(2, 0);
        let mut consumer = member(config_with(&cluster, &[])).await;
        idle(&mut consumer, 1).await;
        consumer.pause(consumer.assignment()).unwrap();
        assert!(requests_a_minute(&cluster, &mut consumer).await <= 71, "all paused, and watched");
        consumer.subscribe_pattern("nothing.*").unwrap();
        assert!(requests_a_minute(&cluster, &mut consumer).await <= 21, "no match");
        consumer.subscribe([TOPIC]).unwrap();
        idle(&mut consumer, 1).await;
        cluster.delete_topic(TOPIC);
        assert!(requests_a_minute(&cluster, &mut consumer).await <= 250, "topic deleted");
        cluster.create_topic(TOPIC, 2);
        append(&cluster, 1);
        assert_eq!(
            timeout(Duration::from_secs(3), read(&mut consumer, 2)).await.unwrap(),
            each(2, 0..1)
        );

        cluster.all_links().refuse();
        requests_a_minute(&cluster, &mut consumer).await;
        assert!(consumer.stats().faults < 600, "{} attempts", consumer.stats().faults);
        cluster.all_links().restore();
        timeout(Duration::from_secs(10), async { while consumer.poll().await.is_err() {} })
            .await
            .unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn cancelled_polls_take_no_record() {
    limited(async {
        let cluster = cluster(3, 0);
        (0..20).for_each(|_| append(&cluster, 10));
        cluster.on::<FetchRequest>().always().delay_reply(Duration::from_millis(7));
        let settings = [("max.poll.records", "9"), ("max.partition.fetch.bytes", "300")];
        let mut consumer = member(config_with(&cluster, &settings)).await;
        let mut seen = Seen::new();
        while seen != each(3, 0..200) {
            // Each attempt is polled once, and always after the time for a yield has come.
            if let Ok(records) = timeout(Duration::ZERO, consumer.poll()).await {
                records
                    .unwrap()
                    .iter()
                    .for_each(|r| seen.entry(r.partition()).or_default().push(r.offset()));
            }
            sleep(Duration::from_millis(11)).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn handle_wakes_a_waiting_poll() {
    limited(async {
        let cluster = cluster(1, 3);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        read(&mut consumer, 3).await;
        let handle = consumer.handle();
        tokio::spawn(async move {
            sleep(Duration::from_secs(5)).await;
            handle.seek(&partition(0), 1).unwrap();
        });
        assert_eq!(
            timeout(Duration::from_secs(6), read(&mut consumer, 2)).await.unwrap(),
            each(1, 1..3)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn stats_are_read_while_poll_runs() {
    limited(async {
        let cluster = cluster(2, 10);
        let mut consumer = member(config_with(&cluster, &[("max.poll.records", "4")])).await;
        assert_eq!(consumer.stats().group_state, GroupState::AwaitingPoll);
        let first = consumer.poll().await.unwrap().iter().next().unwrap().topic_partition().clone();
        sleep(Duration::from_secs(1)).await;
        let stats = consumer.stats();
        let of_first = &stats.partitions[&first];
        assert_eq!(
            (of_first.position, of_first.commit_point, of_first.lag()),
            (Some(4), Some(0), Some(6))
        );
        assert_eq!(
            (stats.group_state, stats.rebalances, stats.records),
            (GroupState::Stable, 1, 4)
        );
        assert_eq!(stats.total_lag(), 16);
        assert!(stats.prefetched_bytes > 0 && stats.bytes_received > 0 && stats.bytes_sent > 0);

        read(&mut consumer, 16).await;
        let handle = consumer.handle();
        let watcher = tokio::spawn(async move {
            sleep(Duration::from_secs(6)).await;
            handle.stats()
        });
        idle(&mut consumer, 7).await;
        let stats = watcher.await.unwrap();
        assert!(
            stats.partitions.values().all(|partition| partition.committed == Some(10)),
            "{stats:?}"
        );
        assert_eq!((stats.total_lag(), stats.errors, stats.prefetched_bytes), (0, 0, 0));
    })
    .await;
}
