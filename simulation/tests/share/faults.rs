//! Everything that is done to a run's members, brokers and network.

use std::time::Duration;

use fastrand::Rng;
use ottla_testkit::{
    Cluster,
    protocol::{ApiKey, ErrorCode},
};

use super::{
    Journal,
    fleet::{Fleet, Life},
    logs::Logs,
    plan::{GROUP, LOCK_DURATION, Plan, TOPIC},
};
use crate::{
    dice::{Dice, ms},
    outages::{LinkFault, Outages, Refusals, RequestFault},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Start,
    Close,
    Restart,
    Evict,
    AddPartition,
    MoveCoordinator,
    /// One reply is late, or one request finds its share session gone. Locks outlast either.
    Hiccup,
    // The rest take locks away, and are for rough runs only.
    Kill,
    Abandon,
    ExpireLocks,
    MoveLeader,
    RemoveLeader,
    StopBroker,
    Readdress,
    Deny,
    Suspend,
    /// A request takes effect, and its connection is cut before the reply.
    LoseReply,
    Reject,
    Tamper,
    Cut,
    Refuse,
    Silence,
}

use Fault::*;

const GENTLE: &[Fault] = &[Close, Restart, Restart, Evict, AddPartition, MoveCoordinator, Hiccup];

#[rustfmt::skip]
const ROUGH: &[Fault] = &[
    Kill, Abandon, ExpireLocks, MoveLeader, MoveLeader, RemoveLeader, StopBroker, Readdress, Deny,
    Suspend, LoseReply, Reject, Reject, Tamper, Tamper, Cut, Refuse, Silence,
];

#[rustfmt::skip]
const REFUSALS: Refusals = {
    use ErrorCode as E;
    const LEADER: &[E] = &[
        E::SHARE_SESSION_NOT_FOUND, E::INVALID_SHARE_SESSION_EPOCH, E::SHARE_SESSION_LIMIT_REACHED,
        E::NOT_LEADER_OR_FOLLOWER, E::UNKNOWN_TOPIC_OR_PARTITION, E::KAFKA_STORAGE_ERROR,
        E::COORDINATOR_NOT_AVAILABLE, E::INVALID_RECORD_STATE,
    ];
    const COORDINATOR: &[E] = &[
        E::NOT_COORDINATOR, E::COORDINATOR_LOAD_IN_PROGRESS, E::COORDINATOR_NOT_AVAILABLE,
        E::FENCED_MEMBER_EPOCH,
    ];
    &[
        (ApiKey::ShareFetch, LEADER),
        (ApiKey::ShareFetch, LEADER),
        (ApiKey::ShareAcknowledge, LEADER),
        (ApiKey::ShareAcknowledge, LEADER),
        (ApiKey::ShareGroupHeartbeat, COORDINATOR),
        (ApiKey::FindCoordinator, &[E::COORDINATOR_NOT_AVAILABLE]),
        (ApiKey::Metadata, &[E::LEADER_NOT_AVAILABLE]),
    ]
};

/// The faults of one run. Leaving most out lets the rest come often enough to meet each other.
pub(super) fn repertoire(plan: &Plan, rng: &mut Rng) -> Vec<Fault> {
    let all = GENTLE.iter().chain(if plan.rough { ROUGH } else { &[] });
    let share = rng.pick(&[1, 2, 3, 6]);
    all.copied().filter(|_| rng.one_in(share)).chain([Start]).collect()
}

pub(super) struct World {
    pub(super) cluster: Cluster,
    pub(super) journal: Journal,
    pub(super) plan: Plan,
    pub(super) fleet: Fleet,
    pub(super) logs: Logs,
    pub(super) outages: Outages,
    pub(super) rng: Rng,
    /// Hiccups are kept apart, since several in a row would outlast a lock.
    next_hiccup: Duration,
}

impl World {
    pub(super) fn new(cluster: Cluster, journal: Journal, plan: Plan, rng: Rng) -> Self {
        let (fleet, logs) = (Fleet::new(&cluster, &journal, plan), Logs::new(&cluster, &journal));
        let outages = Outages::new(&cluster, &journal);
        Self { cluster, journal, plan, fleet, logs, outages, rng, next_hiccup: Duration::ZERO }
    }

    pub(super) async fn inflict(&mut self, fault: Fault) {
        let clock = self.journal.clone();
        let Self { cluster, fleet, outages, rng, .. } = self;
        let (broker, group) = (cluster.broker(rng.i32(0..self.plan.brokers)), cluster.group(GROUP));
        let partitions = cluster.partitions(TOPIC);
        let (partition, life) = (rng.pick(&partitions), fleet.pick(rng));
        let link = life.as_ref().map_or_else(|| cluster.all_links(), |life| life.link.clone());
        let brokers = [group.coordinator().unwrap_or(broker.id()), broker.id()];
        clock.print(|| format!("{fault:?}, with {link:?}, {broker:?} and {partition:?} at hand"));
        match fault {
            Start => fleet.start(rng),
            Close => life.into_iter().for_each(Life::close),
            Restart => {
                life.into_iter().for_each(Life::close);
                fleet.start(rng);
            }
            Kill => life.into_iter().for_each(|life| life.kill()),
            Abandon => life.into_iter().for_each(|life| life.abandon()),
            Evict if !group.members().is_empty() => _ = group.evict(&rng.pick(&group.members()).id),
            AddPartition if partitions.len() < 4 => cluster.add_partitions(TOPIC, 1),
            MoveLeader if broker.is_running() => partition.move_leader(broker.id()),
            MoveCoordinator if broker.is_running() => group.move_coordinator(broker.id()),
            Hiccup if clock.now() >= self.next_hiccup => self.hiccup(),
            Evict | AddPartition | MoveLeader | MoveCoordinator | Hiccup => {}
            ExpireLocks => cluster.share_group(GROUP).expire_locks(),
            RemoveLeader => outages.remove_leader(partition, broker, rng),
            StopBroker => outages.stop_broker(broker, rng),
            Readdress => broker.restart_at_new_address(),
            Deny => outages.deny_topic(TOPIC.to_owned(), rng),
            Suspend => tokio::time::advance(rng.time(3500)).await,
            LoseReply => {
                let (key, _) = rng.pick(REFUSALS);
                cluster.on_any().when(move |it| it.api_key == key && !clock.is_calm()).lose_reply();
            }
            Reject => outages.intercept(RequestFault::Reject, REFUSALS, rng),
            Tamper => outages.intercept(RequestFault::Tamper, REFUSALS, rng),
            Cut => outages.break_link(LinkFault::Cut, link, brokers, rng),
            Refuse => outages.break_link(LinkFault::Refuse, link, brokers, rng),
            Silence => outages.break_link(LinkFault::Silence, link, brokers, rng),
        }
    }

    fn hiccup(&mut self) {
        let (clock, rng) = (self.journal.clone(), &mut self.rng);
        let key = rng.pick(&[ApiKey::ShareFetch, ApiKey::ShareAcknowledge]);
        let until = clock.now() + LOCK_DURATION / 3;
        self.next_hiccup = clock.now() + LOCK_DURATION;
        let rule = self.cluster.on_any().when(move |it| it.api_key == key && clock.now() < until);
        match rng.bool() {
            true => rule.delay_reply(ms(400)),
            false => rule.fail(ErrorCode::SHARE_SESSION_NOT_FOUND),
        };
    }
}
