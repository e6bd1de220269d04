//! What a seed decides before its run starts: the cluster, and each member's settings and habits.

use std::time::Duration;

use fastrand::Rng;
use ottla_consumer::{ConsumerConfig, GroupProtocol, IsolationLevel, OffsetReset};
use ottla_simulation::{Limits, Member};
use ottla_testkit::{Cluster, Release};

pub(crate) const GROUP: &str = "billing";
pub(crate) const TOPICS: [&str; 2] = ["orders", "refunds"];
pub(crate) const SESSION: Duration = ms(1000);
pub(crate) const DRAIN: Duration = ms(300);
const HEARTBEAT: Duration = ms(300);
const RACKS: [&str; 3] = ["east", "west", "north"];

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Random choices.
pub(crate) trait Dice {
    fn one_in(&mut self, times: u32) -> bool;
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;
    /// A time up to `most` milliseconds, with short ones likelier.
    fn time(&mut self, most: u64) -> Duration;
}

impl Dice for Rng {
    fn one_in(&mut self, times: u32) -> bool {
        self.u32(..times) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.u32(..choices.len() as u32) as usize].clone()
    }

    fn time(&mut self, most: u64) -> Duration {
        let most = self.pick(&[most / 20, most / 3, most, most]);
        ms(self.u64(..=most))
    }
}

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
    /// Leaves `auto.offset.reset` unset, and starts from commits of zero.
    pub(crate) default_reset: bool,
    /// Commits say what is finished beyond them, and no member's drops that.
    ack_metadata: bool,
    /// How long a request and its reply take at least.
    pub(crate) latency: Duration,
}

impl Plan {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        use Release::{V2_1, V2_8, V3_9, V4_2, V4_4};
        let protocol = rng.pick(&[Protocol::Eager, Protocol::Cooperative, Protocol::NextGen]);
        let release = match protocol {
            Protocol::NextGen => rng.pick(&[V4_2, V4_4]),
            _ => rng.pick(&[V2_1, V2_8, V3_9, V4_4, V4_4, V4_4]),
        };
        Self {
            protocol,
            rough: !rng.one_in(4),
            release,
            brokers: rng.pick(&[1, 2, 2, 3]),
            racks: rng.one_in(4),
            topics: rng.pick(&[&TOPICS[..1], &TOPICS[..]]),
            read_committed: !rng.one_in(6),
            default_reset: rng.one_in(3),
            ack_metadata: !rng.one_in(3),
            latency: ms(rng.pick(&[0, 0, 1, 7])),
        }
    }

    pub(crate) fn cluster(&self, rng: &mut Rng) -> Cluster {
        let builder = Cluster::builder()
            .brokers(self.brokers)
            .release(self.release)
            .request_log_len(0)
            .fetch_session_slots(rng.pick(&[1, 100, 100, 100]))
            .initial_rebalance_delay(ms(rng.pick(&[0, 0, 100])))
            .consumer_heartbeat_interval(HEARTBEAT)
            .consumer_session_timeout(SESSION);
        if self.racks { builder.racks(RACKS[..self.brokers].to_vec()) } else { builder }.start()
    }

    pub(crate) fn limits(&self) -> Limits {
        let overlap = match self.protocol {
            _ if !self.rough => Duration::ZERO,
            // The broker does not tell its session timeout, so members assume the default.
            Protocol::NextGen => ms(45_000),
            // The last good reply may itself be nearly a session late.
            Protocol::Eager | Protocol::Cooperative => 2 * SESSION,
        };
        Limits { overlap, recovery: ms(20_000) }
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
        let servers = format!("{},{}", cluster.bootstrap_servers(), cluster.load_balancer());
        let mut config = ConsumerConfig::new(servers)
            .connector(cluster.link(member.to_string()).connector())
            .client_id(member.to_string())
            .group_id(GROUP)
            .random_seed(rng.u64(..1 << 31))
            .isolation_level(isolation)
            .enable_auto_commit(habits.commits == Commits::Auto)
            .auto_commit_interval(ms(rng.pick(&[70, 300, 900])))
            .commit_finished_offsets(self.ack_metadata || rng.bool())
            .max_poll_records(rng.pick(&[1, 3, 500]))
            .max_unacked_records(rng.pick(&[1, 4, 12, 10_000]))
            .max_unacked_bytes(rng.pick(&[1, 2000, 1 << 20, 1 << 20]))
            .max_partition_fetch_bytes(rng.pick(&[1, 200, 1 << 20]))
            .fetch_max_bytes(rng.pick(&[1, 400, 1 << 20, 1 << 20]))
            .prefetch_max_bytes(rng.pick(&[1, 600, 4000, 1 << 20]))
            .decode_tasks(rng.pick(&[0, 0, 1, 2]))
            .fetch_max_wait(ms(rng.pick(&[300, 700])))
            .max_poll_interval(ms(2000) * slack)
            .api_timeout(ms(1500) * slack)
            .close_timeout(ms(1500) * slack)
            .drain_timeout(DRAIN)
            .request_timeout(ms(700))
            .connection_setup_timeout(ms(600))
            .fault_report_interval(ms(1200))
            .metadata_max_age(ms(rng.pick(&[900, 3000])))
            .retry_backoff(ms(50))
            .retry_backoff_max(ms(400))
            .reconnect_backoff_max(ms(400));
        if !self.default_reset {
            config = config.auto_offset_reset(OffsetReset::Earliest);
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

/// A way to take records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intake {
    Poll,
    Recv,
    Tracked,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Commits {
    Auto,
    /// `commit` and `commit_nowait`.
    Manual,
    /// `commit_offsets` after each poll, beside those.
    Offsets,
}

/// How one application behaves. Its vices end when the run turns calm.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Habits {
    pub(crate) intakes: &'static [Intake],
    pub(crate) only_acks: bool,
    pub(crate) commits: Commits,
    /// Whether the next owner can be told of records that were finished out of order.
    pub(crate) hands_over_gaps: bool,
    pub(crate) cancels: bool,
    pub(crate) drops_acks: bool,
    pub(crate) callbacks_fail: bool,
    /// The longest times that a record and a callback take, in milliseconds.
    pub(crate) work: u64,
    pub(crate) callback: u64,
}

impl Habits {
    pub(crate) fn new(plan: &Plan, rng: &mut Rng) -> Self {
        use Intake::{Poll, Recv, Stream, Tracked};
        let intakes = rng.pick::<&[Intake]>(&[
            &[Poll],
            &[Recv],
            &[Tracked],
            &[Stream],
            &[Tracked, Stream],
            &[Poll, Recv, Tracked, Stream],
        ]);
        let commits = match rng.one_in(3) {
            false => Commits::Auto,
            true if intakes == [Poll] && !plan.ack_metadata => Commits::Offsets,
            true => Commits::Manual,
        };
        let only_acks = intakes.iter().all(|intake| matches!(intake, Tracked | Stream));
        Self {
            intakes,
            only_acks,
            commits,
            hands_over_gaps: only_acks && plan.ack_metadata && plan.release >= Release::V2_8,
            cancels: rng.bool(),
            drops_acks: rng.one_in(4),
            callbacks_fail: rng.one_in(4),
            work: rng.pick(&[0, 40, 250, 1500]),
            callback: rng.pick(&[0, 0, 150, if plan.rough { 3000 } else { 300 }]),
        }
    }
}
