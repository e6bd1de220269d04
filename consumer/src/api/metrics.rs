//! Publishes [`Stats`] through the `metrics` facade.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use metrics::{Label, counter, gauge};
use ottla_protocol::TopicPartition;
use tokio::time::sleep;

use crate::{BrokerState, GroupState, PartitionStats, Stats, state::Shared};

const INTERVAL: Duration = Duration::from_secs(5);
const UNKNOWN: f64 = f64::NAN;

const GROUP_STATES: [(GroupState, &str); 6] = [
    (GroupState::Unsubscribed, "unsubscribed"),
    (GroupState::AwaitingPoll, "awaiting_poll"),
    (GroupState::Rebalancing, "rebalancing"),
    (GroupState::Stable, "stable"),
    (GroupState::Leaving, "leaving"),
    (GroupState::Stopped, "stopped"),
];

struct Publisher {
    shared: Arc<Shared>,
    labels: Vec<Label>,
    /// The facade cannot remove a gauge, so those of a partition that has gone are set to zero.
    published: BTreeSet<TopicPartition>,
}

pub(crate) async fn run(shared: Arc<Shared>) -> Infallible {
    let client_id = shared.settings.client_id.clone();
    let labels =
        vec![Label::new("client_id", client_id), Label::new("group", shared.settings.group())];
    let mut publisher = Publisher { shared, labels, published: BTreeSet::new() };
    loop {
        publisher.publish();
        sleep(INTERVAL).await;
    }
}

impl Publisher {
    fn publish(&mut self) {
        let stats = self.shared.stats();
        self.publish_totals(&stats);
        self.publish_health(&stats);
        for (name, partition) in &stats.partitions {
            self.publish_partition(name, Some(partition));
        }
        for name in self.published.iter().filter(|name| !stats.partitions.contains_key(name)) {
            self.publish_partition(name, None);
        }
        self.published = stats.partitions.into_keys().collect();
    }

    fn publish_totals(&self, stats: &Stats) {
        let rebalance_millis = stats.rebalance_time.as_millis().try_into().unwrap_or(u64::MAX);
        for (name, value) in [
            ("ottla_records_total", stats.records),
            ("ottla_commits_total", stats.commits),
            ("ottla_received_bytes_total", stats.bytes_received),
            ("ottla_sent_bytes_total", stats.bytes_sent),
            ("ottla_faults_total", stats.faults),
            ("ottla_errors_total", stats.errors),
            ("ottla_offset_resets_total", stats.offset_resets),
            ("ottla_rebalances_total", stats.rebalances),
            ("ottla_rebalance_milliseconds_total", rebalance_millis),
        ] {
            counter!(name, self.labels.iter()).absolute(value);
        }
        for (name, value) in [
            ("ottla_assigned_partitions", stats.partitions.len() as f64),
            ("ottla_prefetched_bytes", stats.prefetched_bytes as f64),
            ("ottla_unacked_records", stats.unacked_records as f64),
            ("ottla_unacked_bytes", stats.unacked_bytes as f64),
            (
                "ottla_last_rebalance_seconds",
                stats.last_rebalance_time.unwrap_or_default().as_secs_f64(),
            ),
        ] {
            gauge!(name, self.labels.iter()).set(value);
        }
        for (state, name) in GROUP_STATES {
            let labels = [&self.labels[..], &[Label::new("state", name)]].concat();
            gauge!("ottla_group_state", labels).set(u8::from(state == stats.group_state));
        }
    }

    fn publish_health(&self, stats: &Stats) {
        let health = self.shared.health();
        for (name, value) in [
            ("ottla_live", u8::from(health.is_live()).into()),
            ("ottla_ready", u8::from(health.is_ready()).into()),
            ("ottla_active_faults", stats.active_faults.len() as f64),
            ("ottla_since_poll_seconds", seconds(stats.since_poll)),
            ("ottla_since_fetch_seconds", seconds(stats.since_fetch)),
            ("ottla_since_heartbeat_seconds", seconds(stats.since_heartbeat)),
        ] {
            gauge!(name, self.labels.iter()).set(value);
        }
        for (node, broker) in &stats.brokers {
            let labels = [&self.labels[..], &[Label::new("broker", node.to_string())]].concat();
            for (name, value) in [
                ("ottla_broker_down", u8::from(broker.state == BrokerState::Down).into()),
                ("ottla_broker_round_trip_seconds", seconds(broker.round_trip)),
                ("ottla_broker_throttle_seconds", broker.throttle_time.as_secs_f64()),
            ] {
                gauge!(name, labels.iter()).set(value);
            }
        }
    }

    fn publish_partition(&self, name: &TopicPartition, stats: Option<&PartitionStats>) {
        let own = [
            Label::new("topic", name.topic().to_owned()),
            Label::new("partition", name.partition().to_string()),
        ];
        let labels = [&self.labels[..], &own].concat();
        let offset =
            |pick: fn(&PartitionStats) -> Option<i64>| stats.and_then(pick).map(|n| n as f64);
        for (name, value) in [
            ("ottla_partition_lag", stats.and_then(PartitionStats::lag).map(|lag| lag as f64)),
            (
                "ottla_partition_commit_lag",
                stats.and_then(PartitionStats::commit_lag).map(|lag| lag as f64),
            ),
            ("ottla_partition_position", offset(|stats| stats.position)),
            ("ottla_partition_committed", offset(|stats| stats.committed)),
            ("ottla_partition_end_offset", offset(|stats| stats.end_offset)),
            (
                "ottla_partition_blocked_seconds",
                stats.map(|stats| stats.blocked_for.unwrap_or_default().as_secs_f64()),
            ),
        ] {
            gauge!(name, labels.iter()).set(value.unwrap_or(if stats.is_some() {
                UNKNOWN
            } else {
                0.0
            }));
        }
    }
}

fn seconds(time: Option<Duration>) -> f64 {
    time.map_or(UNKNOWN, |time| time.as_secs_f64())
}

/// The task ends with the consumer, whose last figures must not stay up as if it still ran.
impl Drop for Publisher {
    fn drop(&mut self) {
        self.publish();
    }
}
