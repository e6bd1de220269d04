//! Liveness, readiness and the figures behind them.

use ottla_consumer::{BrokerState, Consumer, Error, ErrorCode, Problem};
use ottla_testkit::protocol::messages::FetchRequest;
use tokio::time::{sleep, timeout};

use crate::support::{acks::*, recorder::secs, *};

under_each_protocol! {
    ready_from_its_first_assignment_until_it_is_closed,
    outage_makes_it_unready_and_leaves_it_live,
}

/// Polls as a service does, which logs errors and goes on. It finishes nothing.
async fn serve(consumer: &mut Consumer, seconds: u64) {
    let polling = async {
        loop {
            let _ = consumer.poll().await;
        }
    };
    let _ = timeout(secs(seconds), polling).await;
}

fn probes(consumer: &Consumer) -> (bool, bool) {
    (consumer.health().is_live(), consumer.health().is_ready())
}

async fn ready_from_its_first_assignment_until_it_is_closed(protocol: Protocol) {
    let cluster = cluster(1, 1);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    assert_eq!(
        (probes(&consumer), &*consumer.health().to_string()),
        ((true, false), "no assignment yet")
    );
    serve(&mut consumer, 10).await;
    assert_eq!((probes(&consumer), &*consumer.health().to_string()), ((true, true), "ok"));

    let handle = consumer.handle();
    consumer.close().await.unwrap();
    assert!(matches!(handle.health().problems(), [Problem::Stopped(Error::Closed)]));
    assert!(!handle.health().is_live());
}

async fn outage_makes_it_unready_and_leaves_it_live(protocol: Protocol) {
    let cluster = cluster(1, 1);
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    serve(&mut consumer, 10).await;
    cluster.all_links().refuse();
    serve(&mut consumer, 20).await;
    let stats = consumer.stats();
    assert_eq!(probes(&consumer), (true, true), "a short outage is not worth acting on");
    assert!(stats.active_faults.iter().any(|it| it.is_retriable && it.age >= secs(19)));
    assert!(stats.since_fetch >= Some(secs(20)) && stats.since_heartbeat >= Some(secs(20)));
    assert!(stats.brokers.values().any(|broker| broker.state == BrokerState::Down), "{stats:?}");

    serve(&mut consumer, 60).await;
    assert_eq!(probes(&consumer), (true, false));
    assert!(consumer.health().to_string().contains("cannot reach broker"));
    cluster.all_links().restore();
    serve(&mut consumer, 15).await;
    assert_eq!(consumer.health().to_string(), "ok");
}

#[tokio::test(start_paused = true)]
async fn denied_topic_makes_it_unready_at_once() {
    let cluster = cluster(1, 1);
    cluster.on::<FetchRequest>().always().fail(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let mut consumer = reader(config_with(&cluster, &[]), 1).await;
    serve(&mut consumer, 1).await;
    assert_eq!(probes(&consumer), (true, false));
    assert!(consumer.health().to_string().contains("TOPIC_AUTHORIZATION_FAILED"));
    assert_eq!((consumer.stats().lag(), consumer.stats().total_lag()), (None, 0));
}

#[tokio::test(start_paused = true)]
async fn waiting_in_poll_is_live_and_not_polling_is_not() {
    let cluster = cluster(1, 0);
    let mut consumer = reader(config_with(&cluster, &[]).max_poll_interval(secs(20)), 1).await;
    let handle = consumer.handle();
    let probe = async {
        sleep(secs(32)).await;
        (handle.health().is_live(), handle.stats().since_poll)
    };
    let ((), while_waiting) = tokio::join!(idle(&mut consumer, 33), probe);
    assert_eq!(while_waiting, (true, Some(secs(0))));
    sleep(secs(20)).await;
    assert!(matches!(handle.health().problems(), [Problem::NotPolled(time)] if *time == secs(20)));
    assert!(!handle.health().is_live());
}

#[tokio::test(start_paused = true)]
async fn one_stalled_record_is_live_while_others_finish_and_not_once_all_hang() {
    let cluster = cluster(1, 10);
    let config =
        config_with(&cluster, &[]).max_poll_interval(secs(20)).fault_report_interval(secs(5));
    let mut consumer = reader(config, 1).await;
    let mut acks = limited(track(&mut consumer, 10)).await;
    for offset in 1..4 {
        serve(&mut consumer, 10).await;
        acks.remove(&(0, offset)).unwrap().done();
        assert_eq!(probes(&consumer), (true, false));
    }
    let stats = consumer.stats();
    assert_eq!((stats.lag(), stats.commit_lag()), (Some(0), Some(10)));
    serve(&mut consumer, 21).await;
    assert!(matches!(consumer.health().problems(), [Problem::NoProgress(_), Problem::Fault(_)]));
    assert!(!consumer.health().is_live());

    finish_except(&mut acks, &[]);
    serve(&mut consumer, 2).await;
    assert_eq!(probes(&consumer), (true, true));
}

#[tokio::test(start_paused = true)]
async fn brokers_show_their_round_trip_and_throttling() {
    let cluster = cluster(1, 0);
    cluster.partition(TOPIC, 0).move_leader(1);
    cluster.all_links().set_round_trip(40 * MILLISECOND);
    let mut consumer = reader(config_with(&cluster, &[]), 1).await;
    idle(&mut consumer, 5).await;
    let brokers = consumer.stats().brokers;
    assert_eq!((brokers[&0].state, brokers[&1].state), (BrokerState::Unused, BrokerState::Up));
    assert!((40..45).contains(&brokers[&1].round_trip.unwrap().as_millis()), "{brokers:?}");

    cluster.on::<FetchRequest>().always().throttle(secs(2));
    idle(&mut consumer, 5).await;
    assert_eq!(consumer.stats().brokers[&1].throttle_time, secs(2));
}
