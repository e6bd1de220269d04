//! Faults that could go round for ever, which must neither spin nor stay unreported.

use std::time::Duration;

use ottla_consumer::{
    BoxError, Consumer, ConsumerHandle, Error, ErrorCode, Partitions, Processor, RebalanceListener,
};
use ottla_testkit::{Cluster, protocol::messages::*};
use tokio::time::{Instant, timeout};

use crate::support::*;

under_each_protocol!(processor_outlasts_a_transaction_that_holds_its_offsets);

/// The error that comes after about a minute, and not before.
async fn report(consumer: &mut Consumer) -> Error {
    let start = Instant::now();
    let error = timeout(Duration::from_secs(70), consumer.poll()).await.unwrap().unwrap_err();
    assert!(start.elapsed() > Duration::from_secs(55) && !error.is_fatal(), "{error}");
    error
}

#[tokio::test(start_paused = true)]
async fn lookup_that_keeps_failing_is_reported_although_fetches_from_that_broker_work() {
    limited(async {
        let cluster = Cluster::new();
        cluster.create_topic(TOPIC, 2);
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        idle(&mut consumer, 1).await;
        cluster.on::<ListOffsetsRequest>().always().disconnect();
        consumer.seek_to_beginning([partition(1)]).unwrap();
        assert!(matches!(report(&mut consumer).await, Error::Connection { .. }));

        tokio::time::sleep(Duration::from_secs(70)).await;
        consumer.seek(&partition(1), 0).unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
        idle(&mut consumer, 70).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn leader_that_refuses_its_own_first_offset_is_reported() {
    limited(async {
        let cluster = cluster(1, 1);
        let refusals = cluster.on::<FetchRequest>().always().fail(ErrorCode::OFFSET_OUT_OF_RANGE);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        let error = report(&mut consumer).await;
        assert_eq!(error.to_string(), "partition orders-0: OFFSET_OUT_OF_RANGE (1)");
        assert!(refusals.count() < 70 && consumer.stats().offset_resets == 0);
        refusals.remove();
        assert_eq!(read(&mut consumer, 1).await, each(1, 0..1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn leader_without_the_clients_listener_is_reported_as_such() {
    limited(async {
        let cluster = cluster(1, 1);
        cluster.on::<MetadataRequest>().always().rewrite(|_, reply| {
            for it in reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
                (it.error_code, it.leader_id) = (ErrorCode::LISTENER_NOT_FOUND, -1);
            }
        });
        let error = report(&mut reader(config_with(&cluster, &[]), 1).await).await;
        assert_eq!(error.to_string(), "partition orders-0: LISTENER_NOT_FOUND (72)");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn back_off_of_zero_does_not_spin() {
    limited(async {
        let cluster = cluster(1, 1);
        let refusals =
            cluster.on::<FetchRequest>().times(100).fail(ErrorCode::UNKNOWN_LEADER_EPOCH);
        let mut consumer = reader(config_with(&cluster, &[("retry.backoff.ms", "0")]), 1).await;
        idle(&mut consumer, 10).await;
        assert!(refusals.count() < 30);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn every_error_on_a_fetched_partition_is_paced_reported_and_survived() {
    limited(async {
        for code in (-1..=135).chain([999]).map(ErrorCode::new).filter(|code| !code.is_ok()) {
            let cluster = cluster(1, 3);
            let refusals = cluster.on::<FetchRequest>().always().fail(code);
            let config = config_with(&cluster, &[("fault.report.interval.ms", "3000")]);
            let mut consumer = reader(config, 1).await;
            let error = timeout(Duration::from_secs(6), consumer.poll()).await;
            let error = error.unwrap_or_else(|_| panic!("{code} is not reported")).unwrap_err();
            assert!(error.to_string().contains(&code.to_string()), "{code}: {error}");
            assert!(!error.is_fatal() && refusals.count() < 15, "{code}");
            refusals.remove();
            assert_eq!(read(&mut consumer, 3).await, each(1, 0..3), "{code}");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn consumer_with_nothing_to_do_seldom_wakes() {
    limited(async {
        let wakes = || tokio::runtime::Handle::current().metrics().worker_park_count(0);
        for (state, most) in [("paused", 200), ("unassigned", 200), ("deleted", 600), ("down", 900)]
        {
            let cluster = cluster(2, 0);
            let config = config_with(&cluster, &[("fault.report.interval.ms", "600000")]);
            let mut consumer = member(config).await;
            idle(&mut consumer, 1).await;
            match state {
                "paused" => consumer.pause(consumer.assignment()).unwrap(),
                "unassigned" => consumer.subscribe_pattern("nothing.*").unwrap(),
                "deleted" => cluster.delete_topic(TOPIC),
                _ => cluster.all_links().refuse(),
            }
            let _ = timeout(Duration::from_secs(10), consumer.poll()).await;
            let before = wakes();
            idle(&mut consumer, 60).await;
            assert!((1..most).contains(&(wakes() - before)), "{state}: {}", wakes() - before);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn position_behind_an_open_transaction_does_not_spin_or_hold_up_others() {
    limited(async {
        let cluster = Cluster::new();
        cluster.create_topic(TOPIC, 2);
        let producer = cluster.transactional_producer();
        for value in ["one", "two"] {
            producer.append(&cluster.partition(TOPIC, 0), [value]);
        }
        // Without any latency a spin would stop the paused clock.
        let fetches = cluster.on::<FetchRequest>().always().delay(Duration::from_millis(1));
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        consumer.seek(&partition(0), 1).unwrap();
        idle(&mut consumer, 10).await;
        assert!((50..150).contains(&fetches.count()), "{} fetches", fetches.count());

        cluster.partition(TOPIC, 1).append(["other"]);
        timeout(Duration::from_millis(110), consumer.recv()).await.unwrap().unwrap();
        producer.commit();
        assert_eq!(read(&mut consumer, 1).await, each(1, 1..2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn quota_that_lets_no_fetch_through_is_reported_each_minute() {
    limited(async {
        for throttle in [3, 190, 1000].map(Duration::from_secs) {
            let cluster = cluster(1, 1);
            let quota = cluster.on::<FetchRequest>().always().throttle(throttle);
            let mut consumer = reader(config_with(&cluster, &[]), 1).await;
            for _ in 0..4 {
                let error = report(&mut consumer).await;
                assert!(error.to_string().contains("quota"), "{error}");
            }
            quota.remove();
            let records = loop {
                if let Ok(records) = consumer.poll().await {
                    break records;
                }
            };
            assert_eq!(records.len(), 1);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn fault_is_reported_however_long_its_retries_take() {
    limited(async {
        for slow in [
            &[("fetch.max.wait.ms", "200000")][..],
            &[("retry.backoff.ms", "200000"), ("retry.backoff.max.ms", "200000")],
            &[("reconnect.backoff.ms", "200000"), ("reconnect.backoff.max.ms", "200000")],
        ] {
            let cluster = cluster(1, 1);
            cluster.on::<FetchRequest>().always().never_answer();
            let mut consumer = reader(config_with(&cluster, slow), 1).await;
            let error = timeout(Duration::from_secs(500), consumer.poll()).await;
            assert!(matches!(error, Ok(Err(Error::Connection { .. }))), "{slow:?}: {error:?}");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn rebalance_that_never_ends_is_reported_each_minute() {
    for fault in 0..5 {
        limited(async {
            let cluster = cluster(1, 1);
            let (join, sync) = (cluster.on::<JoinGroupRequest>(), cluster.on::<SyncGroupRequest>());
            match fault {
                0 => drop(join.always().never_answer()),
                1 => drop(sync.always().never_answer()),
                2 => drop(join.always().fail(ErrorCode::UNKNOWN_MEMBER_ID)),
                3 => drop(sync.always().fail(ErrorCode::REBALANCE_IN_PROGRESS)),
                _ => drop(sync.always().fail(ErrorCode::UNKNOWN_MEMBER_ID)),
            }
            let mut consumer = member(config_with(&cluster, &[])).await;
            idle(&mut consumer, 270).await;
            for _ in 0..3 {
                let error = report(&mut consumer).await;
                assert!(error.to_string().contains("has been rebalancing for"), "{fault}: {error}");
            }
            cluster.clear_hooks();
            while consumer.poll().await.is_err() {}
            idle(&mut consumer, 400).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn listener_that_asks_for_positions_gets_over_a_refused_lookup() {
    struct Curious;
    impl RebalanceListener for Curious {
        async fn on_partitions_assigned(
            &mut self,
            consumer: &ConsumerHandle,
            _: &Partitions,
        ) -> Result<(), BoxError> {
            Ok(consumer.position(&partition(0)).await.map(drop)?)
        }
    }
    limited(async {
        let cluster = cluster(1, 1);
        cluster.on::<OffsetFetchRequest>().fail(ErrorCode::GROUP_AUTHORIZATION_FAILED);
        let mut consumer = Consumer::connect(config_with(&cluster, &[])).await.unwrap();
        consumer.subscribe_with_listener([TOPIC], Curious).unwrap();
        let mut errors = 0;
        while consumer.poll().await.is_err() {
            errors += 1;
            assert!(errors <= 2, "the look-up's error, and the callback's");
        }
        assert_eq!(errors, 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn follower_that_is_named_for_ever_and_never_serves_is_reported() {
    limited(async {
        for (fault, cause) in [(0, "OFFSET_OUT_OF_RANGE"), (1, "REPLICA_NOT"), (2, "cannot reach")]
        {
            let cluster = Cluster::builder().racks(["a", "b", "c"]).start();
            cluster.create_topic(TOPIC, 1);
            append(&cluster, 1);
            let to_follower = cluster.on::<FetchRequest>().broker(2).always();
            match fault {
                0 => drop(to_follower.fail(ErrorCode::OFFSET_OUT_OF_RANGE)),
                1 => drop(cluster.on::<MetadataRequest>().always().rewrite(|_, reply| {
                    reply.brokers.retain(|broker| broker.node_id != 2);
                })),
                _ => drop(to_follower.disconnect()),
            }
            // The leader's answer takes longer than the first pauses after a failure.
            cluster.on::<FetchRequest>().broker(0).always().delay(Duration::from_secs(2));
            let mut consumer = reader(config_with(&cluster, &[]).client_rack("c"), 1).await;
            let error = report(&mut consumer).await;
            assert!(error.to_string().contains(cause), "{error}");
            cluster.clear_hooks();
            assert_eq!(read(&mut consumer, 1).await, each(1, 0..1));
        }
    })
    .await;
}

async fn processor_outlasts_a_transaction_that_holds_its_offsets(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let (group, transaction) = (cluster.group(GROUP), cluster.transactional_producer());
    transaction.send_offset(&group, &cluster.partition(TOPIC, 0), 7);
    let consumer = member(config(&cluster, "a", protocol)).await;
    let handle = consumer.handle();
    let shutdown = async {
        tokio::time::sleep(Duration::from_secs(150)).await;
        assert!(handle.stats().errors > 0 && handle.stats().records == 0);
        transaction.commit();
        tokio::time::sleep(Duration::from_secs(10)).await;
    };
    Processor::new(|_, _| async { Ok(()) }).run(consumer, shutdown).await.unwrap();
    assert_eq!((handle.stats().records, group.committed(TOPIC, 0)), (3, Some(10)));
}
