//! What a seed decides before its run starts: the cluster, and the members' settings.

use std::time::Duration;

use fastrand::Rng;
use ottla_consumer::{ConsumerConfig, GroupProtocol, IsolationLevel, OffsetReset};
use ottla_simulation::consumers::{Limits, Member, Reset};
use ottla_testkit::{Cluster, Release};

use super::member::{Commits, Habits};
use crate::dice::{Dice, ms};

pub(crate) const GROUP: &str = "billing";
pub(crate) const TOPICS: [&str; 2] = ["orders", "refunds"];
pub(crate) const SESSION: Duration = ms(1000);
pub(crate) const DRAIN: Duration = ms(300);
/// The shortest `offsets.retention.minutes` that Kafka allows.
pub(crate) const RETENTION: Duration = ms(60_000);
pub(crate) const RECOVERY: Duration = ms(20_000);
const HEARTBEAT: Duration = ms(300);
const RACKS: [&str; 3] = ["east", "west", "north"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Eager,
    Cooperative,
    NextGen,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) protocol: Protocol,
    /// Otherwise no fault keeps a commit from arriving or a member from hearing of its group, so
    /// that handovers must be clean, owners must not overlap, and no call may fail.
    pub(crate) rough: bool,
    pub(crate) release: Release,
    pub(crate) brokers: usize,
    racks: bool,
    pub(crate) topics: &'static [&'static str],
    pub(crate) read_committed: bool,
    pub(crate) reset: Reset,
    /// The topics that are there at first have commits of zero. Otherwise the group is new.
    pub(crate) has_commits: bool,
    /// Logs are long and records large, so that a slow reader stays behind.
    pub(crate) backlog: bool,
    /// At some point nothing is written for longer than offsets are kept.
    pub(crate) lull: bool,
    /// Commits say what is finished beyond them, and no member's drops that.
    pub(crate) ack_metadata: bool,
    pub(crate) round_trip: Duration,
    /// The bytes a second of each member's link.
    bandwidth: Option<u64>,
}

impl Plan {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        use Release::{V2_1, V2_8, V3_9, V4_2, V4_4};
        use Reset::{Earliest, Latest, Unset};
        let protocol = rng.pick(&[Protocol::Eager, Protocol::Cooperative, Protocol::NextGen]);
        let release = match protocol {
            Protocol::NextGen => rng.pick(&[V4_2, V4_4]),
            _ => rng.pick(&[V2_1, V2_8, V3_9, V4_4, V4_4, V4_4]),
        };
        let rough = !rng.one_in(3);
        let reset = rng.pick(&[Earliest, Earliest, Earliest, Unset, Unset, Unset, Unset, Latest]);
        Self {
            protocol,
            rough,
            release,
            brokers: rng.pick(&[1, 2, 2, 3]),
            racks: rng.one_in(4),
            topics: rng.pick(&[&TOPICS[..1], &TOPICS[..]]),
            read_committed: !rng.one_in(6),
            reset,
            has_commits: reset != Earliest && rng.bool(),
            backlog: rng.one_in(8),
            lull: !rough && rng.one_in(30),
            ack_metadata: !rng.one_in(3),
            round_trip: ms(rng.pick(&[0, 0, 0, 2, 14, 50])),
            // On the slowest, a large response takes longer than a request may.
            bandwidth: rng
                .one_in(5)
                .then(|| rng.pick(&[if rough { 8000 } else { 50_000 }, 400_000])),
        }
    }

    pub(crate) fn cluster(&self, rng: &mut Rng) -> Cluster {
        let mut builder = Cluster::builder()
            .brokers(self.brokers)
            .release(self.release)
            .request_log_len(0)
            .offsets_retention(RETENTION)
            .fetch_session_slots(rng.pick(&[1, 100, 100, 100]))
            .initial_rebalance_delay(ms(rng.pick(&[0, 0, 100])))
            .consumer_heartbeat_interval(HEARTBEAT)
            .consumer_session_timeout(SESSION);
        if self.racks {
            builder = builder.racks(RACKS[..self.brokers].to_vec());
        }
        if rng.one_in(10) {
            builder = builder.charge_fetch_limits_in_advance();
        }
        builder.start()
    }

    /// `largest_batch` is in bytes, before compression.
    pub(crate) fn limits(&self, largest_batch: usize) -> Limits {
        // A few requests in a row, on a new connection and behind a large response.
        let transfer = self.bandwidth.map_or(0, |rate| 1000 * (4000 + largest_batch as u64) / rate);
        let travel = 8 * self.round_trip + ms(transfer);
        let overlap = match self.protocol {
            _ if !self.rough => Duration::ZERO,
            // The broker does not tell its session timeout, so members assume the default.
            Protocol::NextGen => ms(45_000),
            // The last good reply may itself be nearly a session late.
            Protocol::Eager | Protocol::Cooperative => 2 * SESSION,
        };
        // What is in flight, a commit or the news of a deletion, is as slow as the faults make it.
        let in_flight = ms(if self.rough { 6000 } else { 600 }) + travel;
        Limits {
            overlap,
            by_topic_id: self.protocol == Protocol::NextGen,
            recovery: RECOVERY,
            reset: self.reset,
            stale_commit: (self.release < Release::V4_2).then_some(in_flight),
            start_stored: (!self.rough).then_some(ms(250) + travel),
            commit_renewed: (!self.rough).then_some(RETENTION * 2 / 3),
            // Each broker may send a batch, and one is decompressed into a buffer that doubles. The
            // rest is for envelopes, and for the blocks that decoding tasks are making.
            prefetch_excess: (self.brokers + 2) * largest_batch.next_power_of_two() + 1500,
            starvation: ms(2500) + travel,
            fetch_in_flight: ms(450) + travel,
        }
    }

    /// `instance` makes the member static.
    pub(crate) fn config(
        &self,
        cluster: &Cluster,
        member: Member,
        instance: Option<usize>,
        habits: &Habits,
        rng: &mut Rng,
    ) -> ConsumerConfig {
        // A handover must outlast a leader that has crashed, unless it may fail anyway.
        let slack = if self.rough { 1 } else { 4 };
        let isolation = match self.read_committed {
            true => IsolationLevel::ReadCommitted,
            false => IsolationLevel::ReadUncommitted,
        };
        let link = cluster.link(member.to_string());
        link.set_round_trip(self.round_trip);
        link.set_bandwidth(self.bandwidth);
        let servers = format!("{},{}", cluster.bootstrap_servers(), cluster.load_balancer());
        let mut config = ConsumerConfig::new(servers)
            .connector(link.connector())
            .client_id(member.to_string())
            .group_id(GROUP)
            .random_seed(rng.u64(..1 << 31))
            .isolation_level(isolation)
            .enable_auto_commit(habits.commits == Commits::Auto)
            .auto_commit_interval(ms(rng.pick(&[70, 300, 900, 5000])))
            .commit_finished_offsets(self.ack_metadata || rng.bool())
            .max_poll_records(rng.pick(&[1, 3, 500]))
            .max_unacked_records(habits.unacked_records)
            .max_unacked_bytes(habits.unacked_bytes)
            .max_partition_fetch_bytes(rng.pick(&[1, 200, 1 << 20]))
            .fetch_max_bytes(rng.pick(&[1, 400, 1 << 20, 1 << 20]))
            .prefetch_max_bytes(habits.prefetch_bytes)
            .decode_tasks(rng.pick(&[0, 0, 1, 2]))
            .fetch_max_wait(ms(rng.pick(&[300, 700])))
            .max_poll_interval(ms(2000) * slack)
            .api_timeout(ms(1500) * slack)
            .close_timeout(ms(1500) * slack)
            .drain_timeout(DRAIN)
            .request_timeout(ms(700))
            .connection_setup_timeout(ms(600))
            .fault_report_interval(ms(1200))
            .metadata_max_age(ms(rng.pick(&[900, 3000, 3000, 8000])))
            .retry_backoff(ms(50))
            .retry_backoff_max(ms(400))
            .reconnect_backoff_max(ms(400));
        match self.reset {
            Reset::Earliest => config = config.auto_offset_reset(OffsetReset::Earliest),
            Reset::Latest => config = config.auto_offset_reset(OffsetReset::Latest),
            Reset::Unset => {}
        }
        if let Some(instance) = instance {
            config = config.group_instance_id(format!("host{instance}"));
        }
        if self.racks {
            config = config.client_rack(rng.pick(&RACKS));
        }
        let assignors = match self.protocol {
            Protocol::NextGen => return config.group_protocol(GroupProtocol::Consumer),
            Protocol::Eager => rng.pick(&["range,roundrobin", "roundrobin,range"]),
            // A member that lists both is eager, as in the middle of an upgrade.
            Protocol::Cooperative if rng.one_in(8) => "cooperative-sticky,range",
            Protocol::Cooperative => "cooperative-sticky",
        };
        config.set("partition.assignment.strategy", assignors).unwrap();
        config.session_timeout(SESSION).heartbeat_interval(HEARTBEAT)
    }
}
