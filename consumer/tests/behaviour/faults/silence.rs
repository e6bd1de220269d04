//! A network that drops everything is reported one interval after it began to.

use ottla_consumer::{Consumer, Error};
use ottla_testkit::Cluster;
use tokio::time::Instant;

use crate::support::{recorder::secs, *};

under_each_protocol!(member_reports_it_after_a_minute);

/// Lets `consumer` idle, silences its link, and returns after how many seconds it says so.
async fn seconds_to_report(cluster: &Cluster, mut consumer: Consumer, idling: u64) -> u64 {
    read(&mut consumer, 3).await;
    consumer.commit().await.unwrap();
    idle(&mut consumer, idling).await;
    cluster.link("a").silence();
    let start = Instant::now();
    let error = consumer.poll().await.unwrap_err();
    assert!(matches!(error, Error::Connection { .. }), "{error}");
    start.elapsed().as_secs()
}

async fn member_reports_it_after_a_minute(protocol: Protocol) {
    for idling in [1, 2, 9, 23] {
        let cluster = cluster(3, 1);
        let consumer = member(config(&cluster, "a", protocol)).await;
        let seconds = seconds_to_report(&cluster, consumer, idling).await;
        assert!((55..=66).contains(&seconds), "{seconds} s, after idling for {idling}");
    }
}

#[tokio::test(start_paused = true)]
async fn reader_reports_it_after_the_interval_that_is_set() {
    for interval in [45, 60, 100, 200] {
        let cluster = cluster(3, 1);
        let config = config_with(&cluster, &[]).fault_report_interval(secs(interval));
        let seconds = limited(seconds_to_report(&cluster, reader(config, 3).await, 2)).await;
        assert!((interval - 5..=interval + 6).contains(&seconds), "{seconds} s, not {interval}");
    }
}

#[tokio::test(start_paused = true)]
async fn silence_that_ends_within_the_minute_is_not_reported() {
    let cluster = cluster(3, 1);
    let mut consumer = reader(config_with(&cluster, &[]), 3).await;
    limited(read(&mut consumer, 3)).await;
    for _ in 0..3 {
        cluster.link("a").silence();
        idle(&mut consumer, 50).await;
        cluster.link("a").restore();
        idle(&mut consumer, 30).await;
    }
}
