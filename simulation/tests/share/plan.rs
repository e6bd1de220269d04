//! What a seed decides before its run starts: the cluster, the group, and the members' settings.

use std::time::Duration;

use fastrand::Rng;
use ottla_consumer::ShareConsumerConfig;
use ottla_simulation::share::Member;
use ottla_testkit::{Cluster, protocol::ApiKey};

use crate::dice::{Dice, ms};

pub(super) const GROUP: &str = "workers";
pub(super) const TOPIC: &str = "jobs";
pub(super) const LOCK_DURATION: Duration = ms(2400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Renewal {
    Allowed,
    ForbiddenByTheGroup,
    /// The brokers have only version 1 of the requests, which also acquires whole batches.
    UnknownToBrokers,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    /// Otherwise no fault takes a lock away, so that every job must run once.
    pub(super) rough: bool,
    pub(super) renewal: Renewal,
    pub(super) brokers: i32,
    pub(super) read_committed: bool,
    /// Whether the window of locks is so small that one slow job shuts it.
    pub(super) has_small_window: bool,
    round_trip: Duration,
}

impl Plan {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let rough = !rng.one_in(3);
        Self {
            rough,
            renewal: match rough && rng.one_in(5) {
                true => rng.pick(&[Renewal::ForbiddenByTheGroup, Renewal::UnknownToBrokers]),
                false => Renewal::Allowed,
            },
            brokers: rng.pick(&[1, 2, 2, 3]),
            read_committed: rng.bool(),
            has_small_window: rng.one_in(4),
            round_trip: ms(rng.pick(&[0, 2, 14, 40])),
        }
    }

    pub(super) fn cluster(&self, rng: &mut Rng) -> Cluster {
        let mut builder = Cluster::builder().brokers(self.brokers as usize).request_log_len(0);
        if self.renewal == Renewal::UnknownToBrokers {
            builder =
                builder.max_version(ApiKey::ShareFetch, 1).max_version(ApiKey::ShareAcknowledge, 1);
        }
        let cluster = builder.start();
        cluster.all_links().set_round_trip(self.round_trip);
        cluster.create_topic(TOPIC, rng.i32(1..=3));

        let group = cluster.share_group(GROUP);
        let isolation = if self.read_committed { "read_committed" } else { "read_uncommitted" };
        group.set_config("share.auto.offset.reset", "earliest");
        group.set_config("share.isolation.level", isolation);
        group.set_config("share.record.lock.duration.ms", LOCK_DURATION.as_millis());
        group.set_config("share.session.timeout.ms", 3000);
        // Clean restarts must make do with Kafka's highest limit. Faults may spend any number.
        group.set_config("share.delivery.count.limit", if self.rough { 1000 } else { 10 });
        if self.has_small_window {
            group.set_config("share.partition.max.record.locks", 6);
        }
        if self.renewal == Renewal::ForbiddenByTheGroup {
            group.set_config("share.renew.acknowledge.enable", false);
        }
        cluster
    }

    pub(super) fn config(
        &self,
        cluster: &Cluster,
        member: Member,
        rng: &mut Rng,
    ) -> ShareConsumerConfig {
        let drain = ms(if self.rough { rng.pick(&[0, 300, 10_000]) } else { 60_000 });
        let servers = format!("{},{}", cluster.bootstrap_servers(), cluster.load_balancer());
        ShareConsumerConfig::new(servers)
            .connector(cluster.link(member.to_string()).connector())
            .client_id(member.to_string())
            .group_id(GROUP)
            .random_seed(rng.u64(..1 << 31))
            .max_poll_records(rng.pick(&[1, 3, 500]))
            .max_unacked_records(rng.pick(&[2, 10_000, 10_000]))
            .max_poll_interval(ms(rng.pick(&[2000, 300_000])))
            .fetch_max_bytes(rng.pick(&[1, 400, 1 << 20]))
            .fetch_max_wait(ms(rng.pick(&[300, 700])))
            .drain_timeout(drain)
            .close_timeout(drain * 3 / 2 + ms(3000))
            .api_timeout(ms(3000))
            .request_timeout(ms(700))
            .connection_setup_timeout(ms(600))
            .fault_report_interval(ms(if self.rough { 1200 } else { 4000 }))
            .metadata_max_age(ms(rng.pick(&[900, 8000])))
            .retry_backoff(ms(50))
            .retry_backoff_max(ms(400))
            .reconnect_backoff_max(ms(400))
    }
}
