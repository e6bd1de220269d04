//! Brokers and members are restarted, killed and frozen at the same time, while partitions move.
//!
//! Every fault happens at least once. `OTTLA_CHAOS_SECONDS` keeps them coming for that long, and
//! `OTTLA_CHAOS_SEED` repeats their order. It reads `/proc`, and so needs Linux.

#[path = "../../../../consumer/tests/simulation/checker.rs"]
mod checker;
#[path = "../../../../consumer/tests/simulation/history.rs"]
#[expect(dead_code, reason = "these members never seek, pause or fail a callback")]
mod history;
mod transcript;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use ottla_consumer::Error;
use ottla_interop::*;

use crate::cluster::OFFSETS;
use crate::team::*;

const SESSION: Duration = Duration::from_secs(10);
/// Long enough for the controller to fence a broker.
const BROKER_FREEZE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Restart,
    Kill,
    Freeze,
}

/// Every fault in some order, again and again until `end`.
fn faults(mut rng: Rng, end: Instant) -> impl Iterator<Item = Fault> {
    let rounds = (0..).take_while(move |round| *round == 0 || Instant::now() < end);
    rounds.flat_map(move |_| {
        let mut faults = [Fault::Restart, Fault::Kill, Fault::Freeze];
        rng.shuffle(&mut faults);
        faults
    })
}

async fn hurt_brokers(kafka: &Kafka, topics: &[String], mut rng: Rng, end: Instant) -> Result<()> {
    let admin = kafka.admin();
    for fault in faults(rng.fork(), end) {
        let mut replicas = [1, 2, 3];
        for topic in topics {
            rng.shuffle(&mut replicas);
            admin.reassign(topic, rng.i32(0..PARTITIONS as i32), &replicas[..2]).await?;
        }
        let coordinator = admin.partition(OFFSETS, 0).await?.leader.filter(|_| rng.bool());
        let broker = kafka.broker(coordinator.unwrap_or(replicas[0]));
        println!("{fault:?} broker {}", broker.id());
        match fault {
            Fault::Restart => broker.restart().await?,
            Fault::Kill => {
                broker.kill().await?;
                broker.start().await?;
            }
            Fault::Freeze => {
                broker.freeze()?;
                tokio::time::sleep(BROKER_FREEZE).await;
                broker.thaw()?;
            }
        }
        for topic in topics.iter().map(String::as_str).chain([OFFSETS]) {
            admin.in_sync(topic).await?;
        }
    }
    Ok(())
}

/// A group of three. Two stay to the end, so that what they hold can be watched.
struct Troupe<'a> {
    team: Team<'a>,
    config: MemberConfig,
    inside: Arc<Local>,
    resident: Arc<Member>,
    victim: Arc<Member>,
}

impl<'a> Troupe<'a> {
    async fn gather(kafka: &'a Kafka, protocol: Protocol) -> Result<Self> {
        let mut team = Team::new(kafka, "chaos").await?;
        let session = [("consumer.session.timeout.ms", &*SESSION.as_millis().to_string())];
        kafka.admin().alter_configs(Resource::Group(&team.group), &session).await?;
        let config = team.process_config(protocol).session_timeout(SESSION);
        let inside = team.add(team.config(protocol)).await?;
        let resident = team.add_process(&verifiable_consumer()?, &config).await?;
        let victim = team.add_process(&verifiable_consumer()?, &config).await?;
        Ok(Self { team, config, inside, resident, victim })
    }

    async fn hurt(&mut self, rng: Rng, end: Instant) -> Result<()> {
        for fault in faults(rng, end) {
            println!("{fault:?} {} of {}", self.victim.log().name(), self.team.group);
            match fault {
                Fault::Restart => self.team.stop(self.victim.log()).await?,
                Fault::Kill => self.team.kill(&self.victim).await?,
                Fault::Freeze => {
                    self.victim.freeze()?;
                    settled(&[&self.inside.log, self.resident.log()], PARTITIONS).await?;
                    self.victim.thaw()?;
                    self.team.steady().await?;
                    continue;
                }
            }
            self.victim = self.team.add_process(&verifiable_consumer()?, &self.config).await?;
        }
        Ok(())
    }

    async fn judge(self, kafka: &Kafka, calm: u64) -> Result<()> {
        let (topic, group) = (self.team.topic.clone(), self.team.group.clone());
        for error in self.inside.take_errors() {
            ensure!(matches!(error, Error::Connection { .. } | Error::Commit { .. }), "{error}");
        }
        let (logs, acknowledged) = self.team.disband().await?;
        // A replay is not judged here: the commit of a handover may have met a dead coordinator.
        History::of(&logs).check(&acknowledged)?;

        let written = kafka.digest(&topic, Isolation::ReadCommitted).await?.offsets(&topic);
        let committed = kafka.admin().committed_offsets(&group, &topic).await?;
        let history = transcript::history(&logs, &written, &committed, calm);
        checker::check(&history).map_err(|violation| anyhow!("{group}: {violation}"))
    }
}

/// What the members that stay hold: the most of any process, and the tasks of those inside this one.
#[derive(Debug)]
struct Holdings {
    kibibytes: usize,
    descriptors: usize,
    tasks: usize,
}

impl Holdings {
    fn of(processes: &[u32]) -> Result<Self> {
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        let mut most = Self { kibibytes: 0, descriptors: 0, tasks };
        for id in processes {
            let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
            let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
            let kibibytes = line.context("no RssAnon")?.trim_end_matches("kB").trim().parse()?;
            most.kibibytes = most.kibibytes.max(kibibytes);
            let descriptors = std::fs::read_dir(format!("/proc/{id}/fd"))?.count();
            most.descriptors = most.descriptors.max(descriptors);
        }
        Ok(most)
    }

    /// Connections are opened on demand, so a member may end with a few more than it began with.
    fn is_close_to(&self, start: &Self) -> bool {
        self.kibibytes <= start.kibibytes + 8 * 1024
            && self.descriptors <= start.descriptors + 5
            && self.tasks <= start.tasks + 3 * 5
    }
}

fn variable(name: &str) -> Result<Option<u64>> {
    std::env::var(name).ok().map(|text| text.parse().context(name.to_owned())).transpose()
}

pub(crate) async fn nothing_is_lost_or_leaked(kafka: &Kafka) -> Result<()> {
    let seed = variable("OTTLA_CHAOS_SEED")?.unwrap_or_else(|| fastrand::u64(..));
    println!("OTTLA_CHAOS_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let protocols = [Protocol::Range, Protocol::CooperativeSticky, Protocol::ConsumerUniform];
    let mut troupes = try_join_all(protocols.map(|each| Troupe::gather(kafka, each))).await?;
    let topics: Vec<_> = troupes.iter().map(|troupe| troupe.team.topic.clone()).collect();
    let residents: Vec<_> = troupes.iter().map(|troupe| troupe.resident.process().id()).collect();
    let start = Holdings::of(&residents)?;

    let end = Instant::now() + Duration::from_secs(variable("OTTLA_CHAOS_SECONDS")?.unwrap_or(0));
    let brokers = hurt_brokers(kafka, &topics, rng.fork(), end);
    let members = try_join_all(troupes.iter_mut().map(|troupe| troupe.hurt(rng.fork(), end)));
    tokio::try_join!(brokers, members)?;

    let calm = transcript::now();
    try_join_all(troupes.iter().map(|troupe| troupe.team.steady())).await?;
    let held = Holdings::of(&residents)?;
    println!("{start:?} became {held:?}");
    ensure!(held.is_close_to(&start), "{start:?} became {held:?}");
    try_join_all(troupes.into_iter().map(|troupe| troupe.judge(kafka, calm))).await.map(drop)
}
