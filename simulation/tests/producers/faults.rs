//! Everything that is done to a run's producers, brokers and network.

use fastrand::Rng;
use ottla_testkit::{
    Cluster,
    protocol::{
        ApiKey, ErrorCode,
        messages::{ProduceRequest, ProduceResponse},
    },
};

use super::{
    Journal,
    fleet::{Fleet, HOSTS},
    plan::{Kind, OUTPUT, Plan, transactional_id},
};
use crate::{
    dice::Dice,
    outages::{LinkFault, Outages, Refusals, RequestFault},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Start,
    Close,
    Crash,
    /// A producer is started with the transactional id of one that goes on running.
    Zombie,
    AddPartition,
    MoveLeader,
    MoveCoordinator,
    /// A request takes effect, and its connection is cut before the reply.
    LoseReply,
    /// A batch is written, and its producer is told that it may not be.
    FailAfterAppend,
    Reject,
    Cut,
    // The rest are for rough runs only.
    Suspend,
    Deny,
    RemoveLeader,
    StopBroker,
    Readdress,
    Refuse,
    Silence,
    Tamper,
    TimeOutTransaction,
}

use Fault::*;

#[rustfmt::skip]
const GENTLE: &[Fault] = &[
    Start, Close, Crash, Zombie, AddPartition, MoveLeader, MoveLeader, MoveCoordinator, LoseReply,
    LoseReply, FailAfterAppend, Reject, Cut,
];

#[rustfmt::skip]
const ROUGH: &[Fault] = &[
    Suspend, Deny, RemoveLeader, StopBroker, Readdress, Refuse, Silence, Silence, Tamper, Tamper,
    Tamper, TimeOutTransaction,
];

/// Those that any producer sends come first, and those of pipelines last.
#[rustfmt::skip]
const REFUSALS: Refusals = {
    use ErrorCode as E;
    const LEADER: &[E] = &[
        E::NOT_LEADER_OR_FOLLOWER, E::NOT_ENOUGH_REPLICAS, E::KAFKA_STORAGE_ERROR,
        E::UNKNOWN_TOPIC_OR_PARTITION,
    ];
    const COORDINATOR: &[E] =
        &[E::NOT_COORDINATOR, E::COORDINATOR_LOAD_IN_PROGRESS, E::COORDINATOR_NOT_AVAILABLE];
    const BUSY: &[E] = &[E::NOT_COORDINATOR, E::COORDINATOR_LOAD_IN_PROGRESS, E::CONCURRENT_TRANSACTIONS];
    &[
        (ApiKey::Produce, LEADER),
        (ApiKey::Produce, LEADER),
        (ApiKey::Produce, LEADER),
        (ApiKey::Metadata, &[E::LEADER_NOT_AVAILABLE]),
        (ApiKey::InitProducerId, &[E::COORDINATOR_LOAD_IN_PROGRESS]),
        (ApiKey::FindCoordinator, &[E::COORDINATOR_NOT_AVAILABLE]),
        (ApiKey::AddPartitionsToTxn, BUSY),
        (ApiKey::EndTxn, BUSY),
        (ApiKey::EndTxn, COORDINATOR),
        (ApiKey::AddOffsetsToTxn, BUSY),
        (ApiKey::TxnOffsetCommit, COORDINATOR),
        (ApiKey::TxnOffsetCommit, COORDINATOR),
        (ApiKey::OffsetFetch, COORDINATOR),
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
    pub(super) outages: Outages,
    pub(super) rng: Rng,
}

impl World {
    fn refusals(&self) -> Refusals {
        match self.plan.kind {
            Kind::Idempotent => &REFUSALS[..5],
            Kind::Transactional => &REFUSALS[..9],
            Kind::Pipeline(_) => REFUSALS,
        }
    }

    pub(super) async fn inflict(&mut self, fault: Fault) {
        let (refusals, clock) = (self.refusals(), self.journal.clone());
        let Self { cluster, fleet, outages, rng, .. } = self;
        let (broker, host) = (cluster.broker(rng.i32(0..self.plan.brokers)), rng.u32(..HOSTS));
        let partitions = cluster.partitions(OUTPUT);
        let partition = rng.pick(&partitions);
        let transactions = cluster.transactional_id(&transactional_id(host));
        let link = fleet
            .on(host)
            .next_back()
            .map_or_else(|| cluster.all_links(), |life| life.link.clone());
        let brokers = [transactions.coordinator().unwrap_or(broker.id()), broker.id()];
        clock
            .print(|| format!("{fault:?}, with host {host}, {broker:?} and {partition:?} at hand"));
        match fault {
            Start if fleet.on(host).next().is_none() => fleet.start(host, rng),
            Zombie if fleet.on(host).count() < 2 => fleet.start(host, rng),
            Close => fleet.on(host).for_each(|life| life.close()),
            Crash => fleet.on(host).take(1).for_each(|life| life.crash()),
            AddPartition if partitions.len() < 5 => cluster.add_partitions(OUTPUT, 1),
            MoveLeader if broker.is_running() => partition.move_leader(broker.id()),
            MoveCoordinator if broker.is_running() => transactions.move_coordinator(broker.id()),
            Start | Zombie | AddPartition | MoveLeader | MoveCoordinator => {}
            LoseReply => {
                let (key, _) = rng.pick(refusals);
                cluster.on_any().when(move |it| it.api_key == key && !clock.is_calm()).lose_reply();
            }
            FailAfterAppend => {
                let code = rng.pick(&[
                    ErrorCode::REQUEST_TIMED_OUT,
                    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
                    ErrorCode::NOT_LEADER_OR_FOLLOWER,
                ]);
                let rule = cluster.on::<ProduceRequest>().when(move |_| !clock.is_calm());
                rule.rewrite(move |_, reply| fail_written(reply, code));
            }
            Reject => outages.intercept(RequestFault::Reject, refusals, rng),
            Tamper => outages.intercept(RequestFault::Tamper, refusals, rng),
            Cut => outages.break_link(LinkFault::Cut, link, brokers, rng),
            Refuse => outages.break_link(LinkFault::Refuse, link, brokers, rng),
            Silence => outages.break_link(LinkFault::Silence, link, brokers, rng),
            Suspend => tokio::time::advance(rng.time(2500)).await,
            Deny => outages.deny_topic(OUTPUT.to_owned(), rng),
            RemoveLeader => outages.remove_leader(partition, broker, rng),
            StopBroker => outages.stop_broker(broker, rng),
            Readdress => broker.restart_at_new_address(),
            TimeOutTransaction => _ = transactions.time_out(),
        }
    }
}

fn fail_written(reply: &mut ProduceResponse, code: ErrorCode) {
    let outcomes = reply.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
    for outcome in outcomes.filter(|outcome| outcome.error_code.is_ok()) {
        (outcome.error_code, outcome.base_offset) = (code, -1);
    }
}
