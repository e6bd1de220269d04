//! One run: a few seconds of faults, then calm, then everybody goes home.

use std::time::Duration;

use fastrand::Rng;
use ottla_simulation::consumers::{Event, History};
use tokio::time::sleep;

use super::{
    faults::{World, repertoire},
    group::Life,
    journal::Journal,
    plan::{GROUP, Plan, RECOVERY},
    wiretap::Wiretap,
};
use crate::{
    clock::{Clock, paused},
    dice::{Dice, ms},
    traffic::{Traffic, leftovers},
};

/// With `trace`, it prints all that happens.
pub(crate) fn simulate(seed: u64, trace: bool) -> History {
    paused(async {
        // Forking spreads neighbouring seeds apart.
        let mut rng = Rng::with_seed(seed).fork();
        let (plan, journal) = (Plan::new(&mut rng), Journal::new(Clock::new(trace)));
        journal.print(|| format!("seed {seed}: {plan:?}"));
        let cluster = plan.cluster(&mut rng);
        let traffic = Traffic::watch(&cluster, &journal);
        Wiretap::install(&cluster, &journal, &plan);
        let mut world = World::new(cluster, journal.clone(), plan, rng);
        journal.write(Event::Note(traffic.during(play(&mut world)).await));
        let limits = plan.limits(world.logs.largest_batch);
        let (auto_committers, logs) = (world.group.auto_committers(), world.logs.into_truth());
        History { events: journal.take_events(), logs, auto_committers, limits }
    })
}

async fn play(world: &mut World) {
    misbehave(world).await;
    recover(world).await;
    if world.rng.one_in(8) && world.logs.are_committed() {
        rebalance_in_quiet(world).await;
    }
    // What a group that has stalled still holds is no leak.
    for (what, member, count) in world.group.counters().filter(|_| world.logs.are_committed()) {
        world.journal.write(Event::Leftover { what: format!("{what} of member {member}"), count });
    }
    world.group.close().await;
    for (what, count) in leftovers(&world.cluster).await {
        world.journal.write(Event::Leftover { what: what.to_owned(), count });
    }
}

async fn misbehave(world: &mut World) {
    let faults = repertoire(&world.plan, &mut world.rng);
    (0..world.rng.u32(1..4)).for_each(|_| world.group.join(&mut world.rng));
    let pace = world.rng.pick(&[60, 300, 300, 600]);
    let steps = world.rng.u32(10..45);
    for step in 0..steps {
        if world.plan.lull && step == steps / 2 {
            world.lull().await;
        }
        let time = world.rng.time(pace);
        world.wait(time).await;
        world.outages.repair(world.journal.now());
        if world.rng.one_in(6) {
            world.logs.create_topics(&mut world.rng);
        }
        if !world.rng.one_in(3) {
            world.logs.produce(&mut world.rng);
        }
        if !world.rng.one_in(3) {
            let fault = world.rng.pick(&faults);
            world.inflict(fault).await;
        }
    }
}

/// Waits until the last records are finished and committed, or it is too late for that.
async fn recover(world: &mut World) {
    world.outages.repair(Duration::MAX);
    world.logs.create_topics(&mut world.rng);
    world.journal.calm_down();
    world.journal.write(Event::Calm);
    let deadline = world.journal.now() + RECOVERY;
    world.group.living().for_each(Life::calm_down);
    // A commit that its sender has given up on may still arrive, and undo a later one.
    sleep(world.outages.longest_delay() + world.plan.round_trip).await;
    world.logs.conclude(&mut world.rng);
    while world.journal.now() <= deadline {
        if world.group.living().next().is_none() {
            world.group.join(&mut world.rng);
        }
        world.wait(ms(100)).await;
        if world.logs.are_committed()
            && world.group.is_settled()
            && world.group.counters().all(|(.., count)| count == 0)
        {
            return;
        }
    }
}

/// After a rebalance, owners must learn where their logs end though nothing is written to them.
async fn rebalance_in_quiet(world: &mut World) {
    world.cluster.group(GROUP).rebalance();
    for _ in 0..10 {
        sleep(ms(1000)).await;
        if world.group.living().next().is_none() {
            world.group.join(&mut world.rng);
        }
        if world.group.known_ends() >= world.logs.partitions().count() {
            return;
        }
    }
    world.journal.write(Event::Overdue("the end offset of a quiet partition".to_owned()));
}
