//! Brokers and members are restarted, killed and frozen at the same time, while partitions move.
//!
//! Every fault happens at least once. `OTTLA_CHAOS_SECONDS` keeps them coming for that long, and
//! `OTTLA_CHAOS_SEED` repeats their order. It reads `/proc`, and so needs Linux.

mod evidence;
mod holdings;
mod relay;
mod transcript;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use ottla_consumer::Error;
use ottla_interop::*;
use tokio::time::sleep;

use self::{evidence::Evidence, holdings::Holdings, relay::Relay};
use super::{OFFSETS, on_three_brokers};
use crate::team::*;

on_three_brokers!(nothing_is_lost_or_leaked);

const PROTOCOLS: [Protocol; 3] =
    [Protocol::Range, Protocol::CooperativeSticky, Protocol::ConsumerUniform];
const INTERNAL: [&str; 3] = [OFFSETS, "__transaction_state", "__share_group_state"];
const SESSION: Duration = Duration::from_secs(10);
/// Long enough for the controller to fence a broker.
const BROKER_FREEZE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Of a member, or of every broker in turn.
    Restart,
    Kill,
    Freeze,
}

/// Every fault once in some order, and then in further orders for as long as `more` says.
fn faults(mut rng: Rng, more: impl Fn() -> bool) -> impl Iterator<Item = Fault> {
    const ALL: [Fault; 3] = [Fault::Restart, Fault::Kill, Fault::Freeze];
    let rounds = std::iter::repeat_with(move || {
        let mut faults = ALL;
        rng.shuffle(&mut faults);
        faults
    });
    let wanted = move |(count, _): &(usize, Fault)| *count < ALL.len() || more();
    rounds.flatten().enumerate().take_while(wanted).map(|(_, fault)| fault)
}

struct Cluster<'a> {
    kafka: &'a Kafka,
    /// Their partitions are moved.
    topics: Vec<String>,
    /// Other topics, whose replicas must be in sync before the next fault.
    bystanders: Vec<String>,
    evidence: &'a Evidence,
}

impl Cluster<'_> {
    async fn hurt(&self, mut rng: Rng, end: Instant) -> Result<()> {
        let admin = self.kafka.admin();
        for fault in faults(rng.fork(), || Instant::now() < end) {
            let mut brokers = [1, 2, 3];
            for topic in &self.topics {
                rng.shuffle(&mut brokers);
                let (partition, replicas) =
                    (rng.i32(0..PARTITIONS as i32), &brokers[..rng.usize(2..=3)]);
                self.evidence.note(format_args!("Move {topic}-{partition} to {replicas:?}"));
                // A broker that has just returned may not know the topic yet.
                eventually("a reassignment", || async {
                    admin.reassign(topic, partition, replicas).await.map(|()| true)
                })
                .await?;
            }
            if rng.bool() {
                let coordinator = admin.partition(OFFSETS, 0).await?.leader;
                brokers.sort_by_key(|&id| Some(id) != coordinator);
            }
            let count = if matches!(fault, Fault::Restart) { brokers.len() } else { 1 };
            for &id in &brokers[..count] {
                self.strike(self.kafka.broker(id), fault).await?;
            }
        }
        Ok(())
    }

    /// Returns when every replica is in sync again, so that no acknowledged record is ever at risk.
    async fn strike(&self, broker: &Broker, fault: Fault) -> Result<()> {
        self.evidence.note(format_args!("{fault:?} broker {}", broker.id()));
        match fault {
            Fault::Restart => broker.stop().await?,
            Fault::Kill => broker.kill().await?,
            Fault::Freeze => broker.freeze()?,
        }
        if matches!(fault, Fault::Freeze) {
            sleep(BROKER_FREEZE).await;
            broker.thaw()?;
        } else {
            self.evidence.keep_log(broker)?;
            broker.start().await?;
        }
        for topic in self.topics.iter().chain(&self.bystanders) {
            self.kafka.admin().in_sync(topic).await?;
        }
        Ok(())
    }
}

/// A group of three. Two stay to the end, so that what they hold can be watched.
struct Troupe<'a> {
    team: Team<'a>,
    protocol: Protocol,
    config: MemberConfig,
    inside: Arc<Local>,
    resident: Arc<Member>,
    victim: Arc<Member>,
    evidence: &'a Evidence,
}

impl<'a> Troupe<'a> {
    async fn gather(kafka: &'a Kafka, protocol: Protocol, evidence: &'a Evidence) -> Result<Self> {
        let mut team = Team::new(kafka, &format!("chaos-{}", protocol.assignor())).await?;
        team.time_sessions(SESSION).await?;
        let config = team.process_config(protocol).session_timeout(SESSION);
        let inside = team.add(team.config(protocol)).await?;
        evidence.watch_log(&team.group, &inside.log);
        let resident = Self::recruit(&mut team, &config, evidence).await?;
        let victim = Self::recruit(&mut team, &config, evidence).await?;
        Ok(Self { team, protocol, config, inside, resident, victim, evidence })
    }

    async fn recruit(
        team: &mut Team<'_>,
        config: &MemberConfig,
        evidence: &Evidence,
    ) -> Result<Arc<Member>> {
        let member = team.start_process(&verifiable_consumer()?, config).await?;
        evidence.watch(&team.group, &member)?;
        team.steady().await?;
        Ok(member)
    }

    async fn hurt(&mut self, mut rng: Rng, over: &Cell<bool>) -> Result<()> {
        for fault in faults(rng.fork(), || !over.get()) {
            // Otherwise a fault would always come just after a rebalance.
            sleep(Duration::from_millis(rng.u64(..3000))).await;
            let (name, group) = (self.victim.log().name(), &self.team.group);
            let what = format!("{fault:?} {name} of {group}");
            self.evidence.note(&what);
            self.strike(fault).await.context(what)?;
        }
        Ok(())
    }

    async fn strike(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::Restart => self.team.stop(self.victim.log()).await?,
            Fault::Kill => self.team.kill(&self.victim).await?,
            Fault::Freeze => {
                self.victim.freeze()?;
                settled(&[&self.inside.log, self.resident.log()], PARTITIONS).await?;
                self.victim.thaw()?;
                return self.team.steady().await;
            }
        }
        self.victim = Self::recruit(&mut self.team, &self.config, self.evidence).await?;
        Ok(())
    }

    async fn disband(self) -> Result<Outcome> {
        for error in self.inside.take_errors() {
            ensure!(matches!(error, Error::Connection { .. } | Error::Commit { .. }), "{error}");
        }
        let (topic, group) = (self.team.topic.clone(), self.team.group.clone());
        let (logs, acknowledged) = self.team.disband().await?;
        Ok(Outcome { topic, group, protocol: self.protocol, logs, acknowledged })
    }
}

struct Outcome {
    topic: String,
    group: String,
    protocol: Protocol,
    logs: Vec<Log>,
    acknowledged: Acknowledged,
}

impl Outcome {
    async fn judge(&self, kafka: &Kafka, calm: u64, evidence: &Evidence) -> Result<()> {
        let Self { topic, group, protocol, logs, acknowledged } = self;
        let written = kafka.digest(topic, Isolation::ReadCommitted).await?.offsets(topic);
        let commits = kafka.admin().commit_history(group, topic).await?;
        let history = transcript::history(logs, *protocol, &written, &commits, calm);
        if let Err(violation) = ottla_simulation::consumers::check(&history) {
            evidence.keep_history(group, logs, &history)?;
            return Err(anyhow!("{violation}"));
        }
        // A clean handover may replay here, because its commit may have met a dead coordinator.
        let reported = History::of(logs);
        reported.check(acknowledged)?;

        let handovers = reported.handovers();
        println!(
            "{protocol:?}: {} members, {} records, {} commits, {} handovers, {} records replayed",
            logs.len(),
            written.values().map(|offsets| offsets.len()).sum::<usize>(),
            commits.len(),
            handovers.len(),
            handovers.iter().map(|handover| handover.replayed).sum::<i64>(),
        );
        Ok(())
    }
}

fn variable(name: &str) -> Result<Option<u64>> {
    std::env::var(name).ok().map(|text| text.parse().context(name.to_owned())).transpose()
}

async fn run(kafka: &Kafka, mut rng: Rng, length: Duration, evidence: &Evidence) -> Result<()> {
    let gather = |protocol| Troupe::gather(kafka, protocol, evidence);
    let (mut troupes, relay) =
        tokio::try_join!(try_join_all(PROTOCOLS.map(gather)), Relay::start(kafka, evidence))?;
    let topics = troupes.iter().map(|troupe| troupe.team.topic.clone()).collect();
    let bystanders = relay.topics.iter().cloned().chain(INTERNAL.map(String::from)).collect();
    let residents = troupes.iter().map(|troupe| (troupe.protocol, troupe.resident.clone()));
    let mut holdings = Holdings::of(residents.collect(), Arc::clone(&relay.resident));

    let (cluster, over) = (Cluster { kafka, topics, bystanders, evidence }, Cell::new(false));
    let brokers = cluster.hurt(rng.fork(), Instant::now() + length);
    let brokers = async { brokers.await.map(|()| over.set(true)) };
    let members = try_join_all(troupes.iter_mut().map(|troupe| troupe.hurt(rng.fork(), &over)));
    let relaying = relay.run(rng.fork(), &over);
    let hurt = tokio::select! {
        hurt = async { tokio::try_join!(brokers, members, relaying) } => hurt.map(drop),
        failure = holdings.watch() => failure,
    };
    println!("{holdings}");
    hurt?;

    evidence.note("Calm");
    let calm = transcript::now();
    try_join_all(troupes.iter().map(|troupe| troupe.team.steady())).await?;
    // Judging takes a while, which must not count against a group that is still finishing.
    for outcome in try_join_all(troupes.into_iter().map(Troupe::disband)).await? {
        outcome.judge(kafka, calm, evidence).await.context(outcome.group.clone())?;
    }
    relay.judge().await?;
    holdings.ensure_flat()
}

async fn nothing_is_lost_or_leaked(kafka: &Kafka) -> Result<()> {
    let seed = variable("OTTLA_CHAOS_SEED")?.unwrap_or_else(|| fastrand::u64(..));
    let length = Duration::from_secs(variable("OTTLA_CHAOS_SECONDS")?.unwrap_or(0));
    println!("OTTLA_CHAOS_SEED={seed}");
    let evidence = Evidence::new()?;
    let Err(error) = run(kafka, Rng::with_seed(seed), length, &evidence).await else {
        return evidence.discard();
    };
    let kept = match evidence.keep(kafka) {
        Ok(folder) => format!("the evidence is in {}", folder.display()),
        Err(error) => format!("the evidence is lost: {error}"),
    };
    Err(error.context(format!("with OTTLA_CHAOS_SEED={seed}; {kept}")))
}
