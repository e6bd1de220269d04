//! One run: a few seconds of faults, then calm, in which every host must write again.

use std::time::Duration;

use fastrand::Rng;
use ottla_simulation::producers::{Event, History, Stored};
use ottla_testkit::{Cluster, Partition, Release, protocol::messages::*};
use tokio::time::sleep;

use super::{
    Journal, copier,
    faults::{World, repertoire},
    fleet::{Fleet, HOSTS},
    plan::{Kind, OUTPUT, Plan},
};
use crate::{
    clock::{Clock, paused},
    dice::{Dice, ms},
    outages::Outages,
    records::id_of,
    traffic::{Traffic, leftovers, print_replies},
};

const RECOVERY: Duration = ms(20_000);

/// With `trace`, it prints all that happens.
pub(super) fn simulate(seed: u64, trace: bool) -> History {
    paused(async {
        // Forking spreads neighbouring seeds apart.
        let mut rng = Rng::with_seed(seed).fork();
        let (plan, journal) = (Plan::new(&mut rng), Journal::new(Clock::new(trace)));
        journal.print(|| format!("seed {seed}: {plan:?}"));
        let cluster = plan.cluster(&mut rng);
        let traffic = Traffic::watch(&cluster, &journal);
        if trace {
            print_all_replies(&cluster, &journal);
        }
        let (fleet, outages) =
            (Fleet::new(&cluster, &journal, plan), Outages::new(&cluster, &journal));
        let mut world = World { cluster, journal: journal.clone(), plan, fleet, outages, rng };
        journal.write(Event::Note(traffic.during(play(&mut world)).await));
        let logs = world.cluster.partitions(OUTPUT).iter().map(read).collect();
        let inputs = matches!(plan.kind, Kind::Pipeline(_)).then(|| copier::inputs(&world.cluster));
        let takes_late_batches = plan.rough && plan.release < Release::V3_9;
        History { events: journal.take_events(), logs, inputs, takes_late_batches }
    })
}

fn print_all_replies(cluster: &Cluster, clock: &Clock) {
    print_replies::<AddPartitionsToTxnRequest>(cluster, clock);
    print_replies::<EndTxnRequest>(cluster, clock);
    print_replies::<InitProducerIdRequest>(cluster, clock);
    print_replies::<MetadataRequest>(cluster, clock);
    print_replies::<OffsetFetchRequest>(cluster, clock);
    print_replies::<ProduceRequest>(cluster, clock);
    print_replies::<TxnOffsetCommitRequest>(cluster, clock);
}

fn read(partition: &Partition) -> Vec<Stored> {
    let visible = partition.records();
    let is_visible = |offset| visible.binary_search_by_key(&offset, |(at, _)| *at).is_ok();
    let all = partition.all_records().into_iter();
    all.map(|(offset, it)| Stored { offset, id: id_of(it.value()), visible: is_visible(offset) })
        .collect()
}

async fn play(world: &mut World) {
    let faults = repertoire(&world.plan, &mut world.rng);
    world.fleet.start(0, &mut world.rng);
    let pace = world.rng.pick(&[60, 300, 300, 600]);
    for _ in 0..world.rng.u32(10..35) {
        sleep(world.rng.time(pace)).await;
        world.outages.repair(world.journal.now());
        copier::add_input(&world.cluster, &world.journal, &mut world.rng);
        let fault = world.rng.pick(&faults);
        world.inflict(fault).await;
    }
    if !recover(world).await {
        world.journal.write(Event::Overdue("writing after the faults".to_owned()));
    }
    world.fleet.close().await;

    // What a producer that has crashed leaves open ends by its deadlines.
    sleep(ms(60_000)).await;
    for (what, count) in leftovers(&world.cluster).await {
        world.journal.write(Event::Leftover { what: what.to_owned(), count });
    }
}

async fn recover(world: &mut World) -> bool {
    world.outages.repair(Duration::MAX);
    world.journal.calm_down();
    world.journal.write(Event::Note("calm".to_owned()));
    // A pipeline has a backlog, and may wait for a transaction that a crash has left open.
    let backlog = match world.plan.kind {
        Kind::Pipeline(_) => world.plan.transaction_timeout() + ms(60_000),
        _ => Duration::ZERO,
    };
    let deadline = world.journal.now() + backlog + RECOVERY;
    while world.journal.now() <= deadline {
        let waiting: Vec<_> = (0..HOSTS).filter(|host| !world.fleet.has_recovered(*host)).collect();
        if waiting.is_empty() {
            return true;
        }
        for host in waiting {
            if world.fleet.on(host).next().is_none() {
                world.fleet.start(host, &mut world.rng);
            }
        }
        sleep(ms(100)).await;
    }
    false
}
