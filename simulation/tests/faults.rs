//! Everything that is done to a run's members, logs, brokers and network.

use std::time::Duration;

use fastrand::Rng;
use ottla_testkit::{
    Cluster, Received, Release,
    protocol::{
        ApiKey, ErrorCode,
        messages::{FetchRequest, FetchResponse},
    },
};
use tokio::time::sleep;

use crate::{
    group::Group,
    journal::Journal,
    logs::Logs,
    member::{Exit, Order},
    plan::{Dice, GROUP, Plan, SESSION, ms},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Join,
    Leave,
    Crash,
    Rejoin,
    Resubscribe,
    ReplaceListener,
    Seek,
    Pause,
    CommitFromAfar,
    Rebalance,
    AddPartition,
    Compact,
    Hollow,
    Trim,
    MoveLeader,
    EvictFetchSessions,
    SlowFetch,
    // The rest are for rough runs only.
    Truncate,
    Freeze,
    /// The whole process stands still, and its timers all fire late.
    Suspend,
    Evict,
    /// A member hears nothing from its coordinator for sessions on end, but can still fetch.
    Estrange,
    UnsettleCommit,
    Deny,
    MoveCoordinator,
    RemoveLeader,
    StopBroker,
    Readdress,
    Cut,
    Refuse,
    Silence,
    Tamper,
    Reject,
    Corrupt,
}

use Fault::*;

#[rustfmt::skip]
const GENTLE: &[Fault] = &[
    Join, Join, Leave, Leave, Crash, Rejoin, Resubscribe, ReplaceListener, Seek, Pause,
    CommitFromAfar, Rebalance, AddPartition, Compact, Hollow, Trim, MoveLeader, EvictFetchSessions,
    SlowFetch,
];

#[rustfmt::skip]
const ROUGH: &[Fault] = &[
    Truncate, Truncate, Freeze, Suspend, Evict, Deny, MoveCoordinator, RemoveLeader, StopBroker,
    Readdress, Cut, Refuse, Silence, Silence, Tamper, Tamper, Tamper, Reject, Reject, Corrupt,
    Estrange, UnsettleCommit,
];

/// The requests to tamper with, and refusals that a healthy cluster may give them.
#[rustfmt::skip]
const REFUSALS: &[(ApiKey, &[ErrorCode])] = {
    use ErrorCode as E;
    const MOVED: E = E::NOT_COORDINATOR;
    const LOADING: E = E::COORDINATOR_LOAD_IN_PROGRESS;
    const CLASSIC: &[E] = &[
        MOVED, LOADING, E::COORDINATOR_NOT_AVAILABLE, E::REBALANCE_IN_PROGRESS,
        E::UNKNOWN_MEMBER_ID, E::ILLEGAL_GENERATION,
    ];
    const LEADER: &[E] = &[
        E::NOT_LEADER_OR_FOLLOWER, E::FENCED_LEADER_EPOCH, E::UNKNOWN_LEADER_EPOCH,
        E::KAFKA_STORAGE_ERROR, E::UNKNOWN_TOPIC_OR_PARTITION,
    ];
    &[
        (ApiKey::ConsumerGroupHeartbeat, &[MOVED, LOADING, E::FENCED_MEMBER_EPOCH, E::UNKNOWN_MEMBER_ID]),
        (ApiKey::DescribeGroups, &[MOVED, LOADING]),
        (ApiKey::Fetch, LEADER),
        (ApiKey::FindCoordinator, &[E::COORDINATOR_NOT_AVAILABLE]),
        (ApiKey::Heartbeat, CLASSIC),
        (ApiKey::JoinGroup, &[MOVED, LOADING, E::REBALANCE_IN_PROGRESS, E::UNKNOWN_MEMBER_ID]),
        (ApiKey::LeaveGroup, &[MOVED, LOADING]),
        (ApiKey::ListOffsets, LEADER),
        (ApiKey::Metadata, &[E::LEADER_NOT_AVAILABLE]),
        (ApiKey::OffsetCommit, CLASSIC),
        (ApiKey::OffsetCommit, &[E::REQUEST_TIMED_OUT, E::UNKNOWN_TOPIC_OR_PARTITION]),
        (ApiKey::OffsetFetch, &[MOVED, LOADING, E::UNSTABLE_OFFSET_COMMIT]),
        (ApiKey::OffsetForLeaderEpoch, LEADER),
        (ApiKey::SyncGroup, CLASSIC),
    ]
};

/// The faults of one run. Leaving most out lets the rest come often enough to meet each other.
pub(crate) fn repertoire(plan: &Plan, rng: &mut Rng) -> Vec<Fault> {
    let all = GENTLE.iter().chain(if plan.rough { ROUGH } else { &[] });
    let share = rng.pick(&[1, 2, 3, 6]);
    // Before leader epochs could be trusted, no client could tell that a log was truncated.
    let possible = |fault: &Fault| *fault != Truncate || plan.release > Release::V2_1;
    all.copied().filter(possible).filter(|_| rng.one_in(share)).chain([Join]).collect()
}

type Repair = Box<dyn FnOnce()>;

pub(crate) struct World {
    pub(crate) cluster: Cluster,
    pub(crate) journal: Journal,
    pub(crate) plan: Plan,
    pub(crate) logs: Logs,
    pub(crate) group: Group,
    pub(crate) rng: Rng,
    repairs: Vec<(Duration, Repair)>,
    /// The longest that a request may be kept from being handled.
    pub(crate) longest_delay: Duration,
}

impl World {
    pub(crate) fn new(cluster: Cluster, journal: Journal, plan: Plan, mut rng: Rng) -> Self {
        let logs = Logs::new(&cluster, &journal, plan, &mut rng);
        let group = Group::new(&cluster, &journal, plan, &mut rng);
        let (repairs, longest_delay) = Default::default();
        Self { cluster, journal, plan, logs, group, rng, repairs, longest_delay }
    }

    /// Ends the faults that were to last no longer than `until`.
    pub(crate) fn repair(&mut self, until: Duration) {
        self.repairs.extract_if(.., |(at, _)| *at <= until).for_each(|(_, repair)| repair());
    }

    fn later(&mut self, repair: impl FnOnce() + 'static) {
        let time = self.rng.time(4000);
        self.journal.print(|| format!("  for {time:?}"));
        self.repairs.push((self.journal.now() + time, Box::new(repair)));
    }

    pub(crate) async fn inflict(&mut self, fault: Fault) {
        let (rng, coordinator) = (&mut self.rng, self.cluster.group(GROUP));
        let broker = self.cluster.broker(rng.i32(0..self.plan.brokers as i32));
        let partition = self.logs.pick(rng);
        self.journal.print(|| format!("{fault:?}, with {broker:?} and {partition:?} at hand"));
        match fault {
            Join => self.group.join(rng),
            Leave | Crash | Rejoin | Resubscribe | ReplaceListener | Freeze => self.order(fault),
            Seek | Pause | CommitFromAfar | Rebalance => _ = self.steer(fault),
            Cut | Refuse | Silence => self.break_link(fault, broker.id()),
            Tamper | Reject | SlowFetch | Corrupt => self.intercept(fault),
            AddPartition if self.logs.partitions().count() < 6 => self.logs.add_partition(rng),
            Compact => self.logs.compact(rng),
            Hollow => self.logs.hollow(rng),
            Trim => self.logs.trim(rng),
            Truncate => {
                self.logs.truncate(rng);
                (0..rng.u32(..6)).for_each(|_| self.logs.produce(rng));
            }
            MoveLeader if broker.is_running() => partition.move_leader(broker.id()),
            MoveCoordinator if broker.is_running() => coordinator.move_coordinator(broker.id()),
            AddPartition | MoveLeader | MoveCoordinator => {}
            EvictFetchSessions => broker.evict_fetch_sessions(),
            Suspend => tokio::time::advance(rng.time(2500)).await,
            Evict => {
                let members = coordinator.members();
                if !members.is_empty() {
                    coordinator.evict(&rng.pick(&members).id);
                }
            }
            Estrange => self.estrange().await,
            UnsettleCommit => {
                let settle = self.logs.unsettle_commit(&partition);
                self.later(settle);
            }
            Deny if rng.bool() => {
                coordinator.deny();
                self.later(move || coordinator.allow());
            }
            Deny => {
                let cluster = self.cluster.clone();
                cluster.deny_topic(partition.topic_partition().topic());
                self.later(move || cluster.allow_topic(partition.topic_partition().topic()));
            }
            RemoveLeader => {
                partition.remove_leader();
                self.later(move || {
                    broker.start();
                    partition.move_leader(broker.id());
                });
            }
            StopBroker => {
                broker.stop();
                self.later(move || broker.start());
            }
            Readdress => broker.restart_at_new_address(),
        }
    }

    fn order(&mut self, fault: Fault) {
        let (rng, topics) = (&mut self.rng, self.plan.topics);
        let Some(life) = self.group.pick(rng) else { return };
        life.order(match fault {
            Crash => return life.crash(),
            Leave => Order::Exit(rng.pick(&[
                Exit::CommitAndClose,
                Exit::Close,
                Exit::Close,
                Exit::CloseWithoutCommit,
            ])),
            Rejoin => Order::Rejoin,
            Resubscribe if rng.one_in(5) => Order::SubscribePattern,
            Resubscribe => {
                Order::Subscribe(rng.pick(&[topics, &topics[..1], &topics[topics.len() - 1..]]))
            }
            Freeze => Order::Freeze(rng.time(3000)),
            _ => Order::ReplaceListener,
        });
    }

    /// Uses a member's handle, whatever its poll loop is doing.
    fn steer(&mut self, fault: Fault) -> Option<()> {
        let rng = &mut self.rng;
        let life = self.group.pick(rng)?;
        let (persona, handle, name) = (&life.persona, life.handle()?, life.pick_partition(rng)?);
        match fault {
            Seek => {
                let end = self.cluster.partition(name.topic(), name.partition()).end_offset();
                let near = handle.stats().partitions.get(&name)?.position.unwrap_or(0);
                persona.seek(handle, &name, (near + rng.i64(-8..4)).clamp(0, end));
            }
            Pause => persona.set_paused(handle, &name, !handle.paused().contains(&name)),
            CommitFromAfar => persona.report(handle.commit_nowait()),
            // It is refused while the member is between two subscriptions.
            _ if rng.bool() => handle.request_rebalance().ok()?,
            _ => self.cluster.group(GROUP).rebalance(),
        }
        Some(())
    }

    fn break_link(&mut self, fault: Fault, broker: i32) {
        let whole = match self.group.pick(&mut self.rng) {
            Some(life) => self.cluster.link(life.persona.member.to_string()),
            None => self.cluster.all_links(),
        };
        let coordinator = self.cluster.group(GROUP).coordinator().unwrap_or(broker);
        let link = self.rng.pick(&[
            whole.to_broker(coordinator),
            whole.to_broker(broker),
            self.cluster.all_links().to_broker(broker),
            whole,
        ]);
        self.journal.print(|| format!("  on {link:?}"));
        match fault {
            Cut => return link.cut(),
            Refuse => link.refuse(),
            _ => link.silence(),
        }
        self.later(move || link.restore());
    }

    async fn estrange(&mut self) {
        // It takes long, so most runs do without.
        let (rare, keys) = (self.rng.one_in(3), [ApiKey::Heartbeat, ApiKey::JoinGroup]);
        let Some(life) = self.group.pick(&mut self.rng).filter(|_| rare) else { return };
        let rule = self.cluster.on_any().link(life.persona.member.to_string()).always();
        let deafness = rule.when(move |request| keys.contains(&request.api_key)).never_answer();
        self.group.join(&mut self.rng);
        sleep(4 * SESSION).await;
        (0..5).for_each(|_| self.logs.produce(&mut self.rng));
        sleep(ms(100)).await;
        deafness.remove();
    }

    /// Does something to the next few requests of one kind, unless the run turns calm first.
    fn intercept(&mut self, fault: Fault) {
        let (rng, journal) = (&mut self.rng, self.journal.clone());
        let (mut key, codes) = rng.pick(REFUSALS);
        if matches!(fault, SlowFetch | Corrupt) {
            key = ApiKey::Fetch;
        }
        let (times, time, code) = (rng.pick(&[1, 1, 2, 5]), rng.time(1500), rng.pick(codes));
        let (how, bytes) = (rng.u32(..7), rng.pick(&[0, 3, 9, 60]));
        let wanted = move |request: &Received| request.api_key == key && !journal.is_calm();
        let rule = self.cluster.on_any().when(wanted.clone()).times(times);
        self.journal.print(|| format!("  {times} of {key:?}: way {how}, {time:?} or {code}"));
        match (fault, how) {
            (Corrupt, _) => _ = self.cluster.on::<FetchRequest>().when(wanted).rewrite(corrupt),
            (SlowFetch, _) => _ = rule.delay_reply(time.min(ms(400))),
            (Reject, _) => _ = rule.fail(code),
            (_, 0) => _ = rule.disconnect(),
            (_, 1) => _ = rule.never_answer(),
            (_, 2) => _ = rule.cut_reply(bytes),
            (_, 3 | 4) => _ = rule.delay_reply(time),
            (_, slow) => {
                self.longest_delay = self.longest_delay.max(time);
                _ = if slow == 5 { rule.delay(time) } else { rule.throttle(time) };
            }
        }
    }
}

/// Flips a byte that the checksum of each partition's first batch covers.
fn corrupt(_: &FetchRequest, reply: &mut FetchResponse) {
    let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
    for records in partitions.filter_map(|data| data.records.as_mut()).filter(|r| r.len() > 30) {
        let mut bytes = records.to_vec();
        bytes[30] = !bytes[30];
        *records = bytes.into();
    }
}
