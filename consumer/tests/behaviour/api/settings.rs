//! Settings, seen from what a running consumer does with them.

use std::time::Duration;

use ottla_consumer::{Consumer, Error};
use tokio::time::timeout;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn auto_commit_turned_off_by_its_old_name_commits_nothing_on_close() {
    limited(async {
        let cluster = cluster(1, 10);
        let mut consumer = member(config_with(&cluster, &[("auto.commit.enable", "false")])).await;
        read(&mut consumer, 10).await;
        idle(&mut consumer, 20).await;
        consumer.close().await.unwrap();
        assert_eq!(cluster.group(GROUP).commits(), []);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn duration_at_either_extreme_is_refused_by_name_or_works() {
    let longest = i32::MAX.to_string();
    for key in [
        "ack.drain.timeout.ms",
        "auto.commit.interval.ms",
        "close.timeout.ms",
        "connections.max.idle.ms",
        "default.api.timeout.ms",
        "fault.report.interval.ms",
        "fetch.max.wait.ms",
        "heartbeat.interval.ms",
        "max.poll.interval.ms",
        "metadata.max.age.ms",
        "metadata.recovery.rebootstrap.trigger.ms",
        "reconnect.backoff.max.ms",
        "reconnect.backoff.ms",
        "request.timeout.ms",
        "retry.backoff.max.ms",
        "retry.backoff.ms",
        "session.timeout.ms",
        "socket.connection.setup.timeout.ms",
    ] {
        for value in ["0", &longest] {
            let cluster = cluster(1, 10);
            // A fetch that may not wait would otherwise keep the paused clock from moving.
            cluster.on_any().always().delay(Duration::from_millis(1));
            let mut config = config_with(&cluster, &[]);
            let run = async {
                config.set(key, value)?;
                let mut consumer = Consumer::connect(config).await?;
                consumer.subscribe([TOPIC])?;
                assert_eq!(consumer.poll().await?.len(), 10, "{key}={value}");
                consumer.commit().await?;
                assert_eq!(cluster.group(GROUP).committed(TOPIC, 0), Some(10), "{key}={value}");
                match consumer.close().await {
                    Err(Error::Timeout { limit: Duration::ZERO, .. }) => Ok(()),
                    outcome => outcome,
                }
            };
            let outcome = timeout(Duration::from_secs(60), run).await;
            if let Err(error) = outcome.unwrap_or_else(|_| panic!("{key}={value} hangs")) {
                assert!(error.to_string().contains(key), "{key}={value}: {error}");
            }
        }
    }
}
