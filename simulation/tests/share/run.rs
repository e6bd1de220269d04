//! One run: a few seconds of faults, then calm, in which the group must finish every record.

use std::time::Duration;

use fastrand::Rng;
use ottla_simulation::share::{Event, History};
use ottla_testkit::{Cluster, protocol::messages::*};
use tokio::time::sleep;

use super::{
    Journal,
    faults::{World, repertoire},
    plan::{Plan, Renewal},
};
use crate::{
    clock::{Clock, paused},
    dice::{Dice, ms},
    traffic::{Traffic, leftovers, print_replies},
};

/// How long after the last fault a request that it has held up may still cost locks.
const AFTERMATH: Duration = ms(4000);

/// Enough for one worker to do all of a run's slow jobs in turn.
const RECOVERY: Duration = ms(120_000);

/// With `trace`, it prints all that happens.
pub(super) fn simulate(seed: u64, trace: bool) -> History {
    simulate_with(seed, trace, |_| {})
}

/// `prepare` is given the cluster before the first member starts.
pub(super) fn simulate_with(seed: u64, trace: bool, prepare: impl FnOnce(&Cluster)) -> History {
    paused(async {
        // Forking spreads neighbouring seeds apart.
        let mut rng = Rng::with_seed(seed).fork();
        let (plan, journal) = (Plan::new(&mut rng), Journal::new(Clock::new(trace)));
        journal.print(|| format!("seed {seed}: {plan:?}"));
        let cluster = plan.cluster(&mut rng);
        prepare(&cluster);
        let traffic = Traffic::watch(&cluster, &journal);
        if trace {
            print_replies::<ShareAcknowledgeRequest>(&cluster, &journal);
            print_replies::<ShareFetchRequest>(&cluster, &journal);
            print_replies::<ShareGroupHeartbeatRequest>(&cluster, &journal);
        }
        let mut world = World::new(cluster, journal.clone(), plan, rng);
        journal.write(Event::Note(traffic.during(play(&mut world)).await));
        History { events: journal.take_events(), logs: world.logs.read(plan.read_committed) }
    })
}

async fn play(world: &mut World) {
    if !world.plan.rough {
        world.journal.write(Event::LocksAreSafe);
    }
    let faults = repertoire(&world.plan, &mut world.rng);
    (0..world.rng.u32(..12)).for_each(|_| world.logs.produce(&mut world.rng));
    world.fleet.start(&mut world.rng);
    let pace = world.rng.pick(&[150, 500, 1200]);
    for _ in 0..world.rng.u32(8..24) {
        sleep(world.rng.time(pace)).await;
        world.outages.repair(world.journal.now());
        if world.rng.bool() {
            world.logs.produce(&mut world.rng);
        }
        let fault = world.rng.pick(&faults);
        world.inflict(fault).await;
    }
    if !recover(world).await {
        world.journal.write(Event::Overdue("finishing every record".to_owned()));
    }
    world.fleet.close().await;
    for (what, count) in leftovers(&world.cluster).await {
        world.journal.write(Event::Leftover { what: what.to_owned(), count });
    }
}

async fn recover(world: &mut World) -> bool {
    world.outages.repair(Duration::MAX);
    world.journal.calm_down();
    world.journal.write(Event::Note("calm".to_owned()));
    if world.plan.rough && world.plan.renewal == Renewal::Allowed {
        sleep(AFTERMATH).await;
        world.journal.write(Event::LocksAreSafe);
    }
    world.logs.finish(&mut world.rng);
    let deadline = world.journal.now() + RECOVERY;
    while !world.logs.are_drained() && world.journal.now() <= deadline {
        if !world.fleet.is_working() {
            world.fleet.start(&mut world.rng);
        }
        sleep(ms(100)).await;
    }
    world.logs.are_drained()
}
