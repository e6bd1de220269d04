//! One run: a few seconds of faults, then calm, then everybody goes home.

use std::time::Duration;

use fastrand::Rng;
use ottla_simulation::{Event, History};
use tokio::{
    runtime,
    time::{sleep, timeout},
};

use crate::{
    faults::{World, repertoire},
    journal::Journal,
    member::Order,
    plan::{Dice, Plan, ms},
    wiretap::Wiretap,
};

pub(crate) fn paused<T>(work: impl Future<Output = T>) -> T {
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(work)
}

/// With `trace`, it prints all that happens.
pub(crate) fn simulate(seed: u64, trace: bool) -> History {
    paused(async {
        // Forking spreads neighbouring seeds apart.
        let mut rng = Rng::with_seed(seed).fork();
        let (plan, journal) = (Plan::new(&mut rng), Journal::new(trace));
        journal.print(|| format!("seed {seed}: {plan:?}"));
        let cluster = plan.cluster(&mut rng);
        let wiretap = Wiretap::install(&cluster, &journal, plan.latency);
        let mut world = World::new(cluster, journal.clone(), plan, rng);
        tokio::select! {
            biased;
            () = wiretap.storm() => panic!("requests come in a tight loop at {:?}", journal.now()),
            ended = timeout(ms(120_000), play(&mut world)) => ended.expect("a member never closed"),
        }
        journal.write(Event::Note(wiretap.digest()));
        let logs = world.logs.into_truth();
        History { events: journal.take_events(), logs, limits: plan.limits() }
    })
}

async fn play(world: &mut World) {
    misbehave(world).await;
    recover(world).await;
    // What a group that has stalled still holds is no leak.
    for (what, member, count) in world.group.counters().filter(|_| world.logs.are_committed()) {
        world.journal.write(Event::Leftover { what: format!("{what} of member {member}"), count });
    }
    world.group.close().await;

    // A broker may still hold a request of a member that has gone.
    sleep(ms(10_000)).await;
    let tasks = runtime::Handle::current().metrics().num_alive_tasks();
    let connections = world.cluster.connections().len();
    // One task is the cluster's timer.
    for (what, count) in [("connections", connections), ("tasks", tasks - 1)] {
        world.journal.write(Event::Leftover { what: what.to_owned(), count });
    }
}

async fn misbehave(world: &mut World) {
    let faults = repertoire(&world.plan, &mut world.rng);
    (0..world.rng.u32(1..4)).for_each(|_| world.group.join(&mut world.rng));
    let pace = world.rng.pick(&[60, 300, 300, 600]);
    for _ in 0..world.rng.u32(10..45) {
        sleep(world.rng.time(pace)).await;
        world.repair(world.journal.now());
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
    world.repair(Duration::MAX);
    world.journal.write(Event::Calm);
    let deadline = world.journal.now() + world.plan.limits().recovery;
    for life in world.group.living() {
        life.order(Order::Subscribe(world.plan.topics));
        life.order(Order::Resume);
    }
    // A commit that its sender has given up on may still arrive, and undo a later one.
    sleep(world.longest_delay + 2 * world.plan.latency).await;
    let last_records = world.logs.conclude(&mut world.rng);
    while world.journal.now() <= deadline {
        if world.group.living().next().is_none() {
            world.group.join(&mut world.rng);
        }
        sleep(ms(100)).await;
        if last_records.iter().all(|id| world.journal.is_finished(*id))
            && world.logs.are_committed()
            && world.group.counters().all(|(.., count)| count == 0)
        {
            return;
        }
    }
}
