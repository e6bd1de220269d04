//! A group of programs on the testkit, and the troubles that each recipe must come through.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    pin::Pin,
    rc::Rc,
    time::Duration,
};

use ottla_consumer::{BoxError, ConsumerConfig, ErrorCode, OffsetReset};
use ottla_testkit::{Cluster, Group, protocol::messages::OffsetCommitRequest};
use tokio::{
    sync::watch,
    task::{JoinHandle, LocalSet, spawn_local},
    time::{sleep, timeout},
};

pub(crate) const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const PARTITIONS: i32 = 6;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Eager,
    Cooperative,
    NextGen,
}

/// A record's partition and offset.
pub(crate) type Place = (i32, i64);

/// What a recipe's stand-ins reach. A test is one thread, so each has its own.
pub(crate) struct World {
    pub(crate) cluster: Cluster,
    /// How often each record's work was done.
    done: RefCell<BTreeMap<Place, usize>>,
    /// The members that cannot reach the application's store.
    cut_off: RefCell<BTreeSet<&'static str>>,
}

thread_local!(static WORLD: Rc<World> = Rc::new(World {
    cluster: Cluster::builder().brokers(3).consumer_heartbeat_interval(secs(3)).start(),
    done: RefCell::default(),
    cut_off: RefCell::default(),
}));

tokio::task_local!(pub(crate) static MEMBER: &'static str);

pub(crate) fn world() -> Rc<World> {
    WORLD.with(Rc::clone)
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Runs a test on a paused clock.
pub(crate) fn play(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        world().cluster.create_topic(TOPIC, PARTITIONS);
        timeout(secs(3600), test).await.expect("the test hung");
    });
}

impl World {
    pub(crate) fn group(&self) -> Group {
        self.cluster.group(GROUP)
    }

    /// Writes one record to each partition.
    pub(crate) fn append(&self) {
        self.cluster.partitions(TOPIC).iter().for_each(|log| _ = log.append(["order"]));
    }

    pub(crate) fn finish(&self, place: Place) {
        *self.done.borrow_mut().entry(place).or_default() += 1;
    }

    pub(crate) fn set_store_down(&self, member: &'static str, is_down: bool) {
        let mut cut_off = self.cut_off.borrow_mut();
        if is_down {
            cut_off.insert(member)
        } else {
            cut_off.remove(member)
        };
    }

    /// Fails if the store is down for the member that calls.
    pub(crate) fn reach_store(&self) -> Result<(), BoxError> {
        if self.cut_off.borrow().contains(MEMBER.get()) {
            return Err("the store is down".into());
        }
        Ok(())
    }

    /// How often each record of the topic was done.
    pub(crate) fn counts(&self) -> BTreeMap<Place, usize> {
        let end = |number| self.cluster.partition(TOPIC, number).end_offset();
        let places =
            (0..PARTITIONS).flat_map(|number| (0..end(number)).map(move |at| (number, at)));
        places.map(|place| (place, self.done.borrow().get(&place).copied().unwrap_or(0))).collect()
    }

    pub(crate) fn undone(&self) -> Vec<Place> {
        self.counts().into_iter().filter(|(_, count)| *count == 0).map(|(it, _)| it).collect()
    }

    pub(crate) fn is_committed(&self, (number, offset): Place) -> bool {
        self.group().committed(TOPIC, number) > Some(offset)
    }
}

pub(crate) type Shutdown = Pin<Box<dyn Future<Output = ()>>>;

/// A program under a supervisor, which starts it again a second after it fails.
pub(crate) struct Service {
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Service {
    pub(crate) fn start(
        name: &'static str,
        protocol: Protocol,
        program: impl AsyncFn(ConsumerConfig, Shutdown) -> Result<(), BoxError> + 'static,
    ) -> Self {
        let (stop, stopped) = watch::channel(false);
        let supervisor = async move {
            while !*stopped.borrow() {
                let mut stopped = stopped.clone();
                let shutdown = Box::pin(async move { drop(stopped.wait_for(|it| *it).await) });
                if let Err(error) = program(config(name, protocol), shutdown).await {
                    println!("{name} failed: {error}");
                    sleep(secs(1)).await;
                }
            }
        };
        Self { stop, task: spawn_local(MEMBER.scope(name, supervisor)) }
    }

    /// Asks it to shut down, and kills it if it does not.
    pub(crate) async fn stop(mut self) {
        self.stop.send_replace(true);
        match timeout(secs(10), &mut self.task).await {
            Ok(ended) => ended.unwrap(),
            Err(_) => self.kill().await,
        }
    }

    async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled(), "it had panicked");
    }
}

fn config(name: &str, protocol: Protocol) -> ConsumerConfig {
    let cluster = &world().cluster;
    let mut config = ConsumerConfig::new(cluster.bootstrap_servers())
        .connector(cluster.link(name).connector())
        .client_id(name)
        .group_id(GROUP)
        .auto_offset_reset(OffsetReset::Earliest)
        .fetch_max_wait(secs(5));
    match protocol {
        Protocol::Eager => config.set("partition.assignment.strategy", "range"),
        Protocol::Cooperative => config.set("partition.assignment.strategy", "cooperative-sticky"),
        Protocol::NextGen => config.set("group.protocol", "consumer"),
    }
    .unwrap();
    config
}

/// Lets time pass under traffic. No commit may pass unfinished work meanwhile.
pub(crate) async fn traffic(seconds: u64) {
    let world = world();
    for _ in 0..seconds / 2 {
        world.append();
        sleep(secs(2)).await;
        let passed = world.undone().into_iter().find(|place| world.is_committed(*place));
        assert_eq!(passed, None, "a commit has passed an unfinished record");
    }
}

/// Takes members that run `program` through joins, exits, crashes and outages, and checks that
/// every record is done in the end.
pub(crate) async fn ordeal(
    protocol: Protocol,
    program: impl AsyncFn(ConsumerConfig, Shutdown) -> Result<(), BoxError> + Copy + 'static,
) {
    let world = world();
    let (cluster, start) = (&world.cluster, |name| Service::start(name, protocol, program));

    let a = start("a");
    traffic(10).await;
    // A member joins while the first one's store is down, and another once it is back.
    world.set_store_down("a", true);
    traffic(4).await;
    let b = start("b");
    traffic(46).await;
    world.set_store_down("a", false);
    let c = start("c");
    traffic(14).await;

    // A broker restarts, the coordinator moves, and commits fail.
    cluster.broker(0).stop();
    traffic(6).await;
    cluster.broker(0).start();
    world.group().move_coordinator(0);
    let refusals = cluster.on::<OffsetCommitRequest>().always();
    let refusals = refusals.fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    traffic(10).await;
    refusals.remove();

    // One member loses the network and its store for longer than its session.
    world.set_store_down("b", true);
    traffic(4).await;
    cluster.link("b").silence();
    traffic(70).await;
    world.set_store_down("b", false);
    cluster.link("b").restore();
    traffic(50).await;

    // One crashes, and one shuts down while its store is down.
    c.kill().await;
    traffic(56).await;
    world.set_store_down("a", true);
    traffic(4).await;
    a.stop().await;
    traffic(60).await;

    sleep(secs(30)).await;
    assert_eq!(world.undone(), []);
    b.stop().await;
}

/// Whether the group has committed every record.
pub(crate) fn is_all_committed() -> bool {
    let world = world();
    world.counts().into_keys().all(|place| world.is_committed(place))
}
