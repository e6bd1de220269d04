//! A group under traffic whose members, of any client, come and go.

mod local;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ottla_consumer::{
    Consumer, ConsumerConfig, CooperativeStickyAssignor, Error, GroupProtocol, RangeAssignor,
    RoundRobinAssignor,
};
use ottla_interop::*;

pub(crate) use self::local::{Local, Witness};
use crate::support::config;

/// With up to six members each has two or more, so a newcomer that has none is never settled.
pub(crate) const PARTITIONS: usize = 12;
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(200);

/// Settings for a member that hears of a rebalance quickly.
pub(crate) fn speaking(config: ConsumerConfig, protocol: Protocol) -> ConsumerConfig {
    match protocol {
        Protocol::Range => config.heartbeat_interval(HEARTBEAT).assignor(RangeAssignor),
        Protocol::RoundRobin => config.heartbeat_interval(HEARTBEAT).assignor(RoundRobinAssignor),
        Protocol::CooperativeSticky => {
            config.heartbeat_interval(HEARTBEAT).assignor(CooperativeStickyAssignor)
        }
        Protocol::ConsumerUniform | Protocol::ConsumerRange => config
            .group_protocol(GroupProtocol::Consumer)
            .group_remote_assignor(protocol.assignor()),
    }
}

/// ottla as a process of its own.
pub(crate) fn verifiable_consumer() -> Result<Client> {
    crate::support::example_path("verifiable_consumer").map(Client::Program)
}

/// All that a member has given up or lost since its log had `since` events.
pub(crate) fn revoked(log: &Log, since: usize) -> BTreeSet<Partition> {
    let partitions = |event: Event| match event.kind {
        EventKind::PartitionsRevoked { partitions } => partitions,
        _ => Vec::new(),
    };
    log.events().into_iter().skip(since).flat_map(partitions).collect()
}

enum Player {
    Local(Arc<Local>),
    Process(Arc<Member>),
}

impl Player {
    fn log(&self) -> &Log {
        match self {
            Self::Local(member) => &member.log,
            Self::Process(member) => member.log(),
        }
    }

    async fn stop(self) -> Result<()> {
        match self {
            Self::Local(member) => member.stop().await,
            Self::Process(member) => member.stop().await,
        }
    }
}

/// What each member owned at one moment, and how long its log was.
pub(crate) struct Shares(BTreeMap<String, (BTreeSet<Partition>, usize)>);

pub(crate) struct Team<'a> {
    pub(crate) topic: String,
    pub(crate) group: String,
    /// Whether every arrival and departure must move no more than it has to.
    pub(crate) sticky: bool,
    kafka: &'a Kafka,
    partitions: usize,
    traffic: Traffic,
    present: Vec<Player>,
    logs: Vec<Log>,
}

impl<'a> Team<'a> {
    pub(crate) async fn new(kafka: &'a Kafka, name: &str) -> Result<Self> {
        Self::on(kafka, kafka.topic(name, PARTITIONS as i32).await?).await
    }

    /// A group that reads an empty topic of [`PARTITIONS`] partitions.
    pub(crate) async fn on(kafka: &'a Kafka, topic: String) -> Result<Self> {
        Ok(Self {
            traffic: kafka.traffic(&topic, 2 * PARTITIONS as u32).await?,
            group: topic.clone(),
            topic,
            sticky: false,
            kafka,
            partitions: PARTITIONS,
            present: Vec::new(),
            logs: Vec::new(),
        })
    }

    pub(crate) fn config(&self, protocol: Protocol) -> ConsumerConfig {
        speaking(config(self.kafka, &self.group), protocol)
    }

    pub(crate) fn process_config(&self, protocol: Protocol) -> MemberConfig {
        MemberConfig::new(self.kafka.address(), &self.group, &self.topic, protocol)
            .session_timeout(Duration::from_secs(45))
    }

    /// Sets what the broker decides for a KIP-848 group. It comes before the first member.
    pub(crate) async fn time_sessions(&self, session: Duration) -> Result<()> {
        let settings = [
            ("consumer.session.timeout.ms", &*session.as_millis().to_string()),
            ("consumer.heartbeat.interval.ms", "500"),
        ];
        self.kafka.admin().alter_configs(Resource::Group(&self.group), &settings).await
    }

    pub(crate) async fn describe(&self) -> Result<Group> {
        self.kafka.admin().describe_group(&self.group).await
    }

    /// Starts an ottla member, and does not wait for it to join.
    pub(crate) async fn start(
        &mut self,
        config: ConsumerConfig,
        subscribe: impl FnOnce(&Consumer, &str, Witness) -> Result<(), Error>,
    ) -> Result<Arc<Local>> {
        let member = Local::start(config, |c, witness| subscribe(c, &self.topic, witness)).await?;
        self.logs.push(member.log.clone());
        self.present.push(Player::Local(member.clone()));
        Ok(member)
    }

    pub(crate) async fn start_plain(&mut self, config: ConsumerConfig) -> Result<Arc<Local>> {
        self.start(config, |consumer, topic, witness| {
            consumer.subscribe_with_listener([topic], witness)
        })
        .await
    }

    /// Adds an ottla member, and waits until the group is steady.
    pub(crate) async fn add(&mut self, config: ConsumerConfig) -> Result<Arc<Local>> {
        let before = self.shares();
        let member = self.start_plain(config).await?;
        self.changed(&before).await?;
        Ok(member)
    }

    /// Starts a member with a process of its own, and does not wait for it to join.
    pub(crate) async fn start_process(
        &mut self,
        client: &Client,
        config: &MemberConfig,
    ) -> Result<Arc<Member>> {
        let member = Arc::new(client.join(config).await?);
        self.logs.push(member.log().clone());
        self.present.push(Player::Process(member.clone()));
        Ok(member)
    }

    /// Adds a member with a process of its own, and waits until the group is steady.
    pub(crate) async fn add_process(
        &mut self,
        client: &Client,
        config: &MemberConfig,
    ) -> Result<Arc<Member>> {
        let before = self.shares();
        let member = self.start_process(client, config).await?;
        self.changed(&before).await?;
        Ok(member)
    }

    /// Adds a member of another client. Only Java's commits after each poll: the others can take
    /// a commit that races a rebalance for a loss of their partitions.
    pub(crate) async fn add_peer(
        &mut self,
        client: &Client,
        protocol: Protocol,
    ) -> Result<Arc<Member>> {
        let config = self.process_config(protocol);
        let config = if *client == Client::Java { config } else { config.auto_commit() };
        self.add_process(client, &config).await
    }

    fn take(&mut self, member: &Log) -> Result<Player> {
        let place = self.present.iter().position(|player| player.log().name() == member.name());
        Ok(self.present.remove(place.context("no such member is present")?))
    }

    /// Stops a member cleanly, and does not wait for the others.
    pub(crate) async fn stop(&mut self, member: &Log) -> Result<()> {
        self.take(member)?.stop().await
    }

    /// Stops a member cleanly, and waits until the group is steady.
    pub(crate) async fn remove(&mut self, member: &Log) -> Result<()> {
        let before = self.shares();
        self.stop(member).await?;
        self.changed(&before).await
    }

    /// Sends SIGKILL, and does not wait for the others.
    pub(crate) async fn kill(&mut self, member: &Member) -> Result<()> {
        self.take(member.log())?;
        member.kill().await
    }

    /// Waits for a process to end by itself, and returns its standard error.
    pub(crate) async fn fails(&mut self, member: &Member) -> Result<String> {
        self.take(member.log())?;
        ensure!(!member.wait().await?.success(), "{} ended well", member.log().name());
        Ok(member.process().stderr())
    }

    pub(crate) async fn grow(&mut self, partitions: usize) -> Result<()> {
        self.partitions = partitions;
        self.kafka.admin().add_partitions(&self.topic, partitions.try_into()?).await?;
        self.steady().await
    }

    pub(crate) fn present(&self) -> Vec<Log> {
        self.present.iter().map(|player| player.log().clone()).collect()
    }

    /// Waits until the partitions are shared evenly, and every member is reading.
    pub(crate) async fn steady(&self) -> Result<()> {
        let logs: Vec<_> = self.present.iter().map(Player::log).collect();
        settled(&logs, self.partitions).await?;
        self.flowing().await
    }

    /// Waits until every member has read about one more record for each partition that it owns.
    pub(crate) async fn flowing(&self) -> Result<()> {
        let reads = self.present.iter().map(Player::log).map(|log| log.consumes(log.owned().len()));
        futures_util::future::try_join_all(reads).await.map(drop)
    }

    pub(crate) fn shares(&self) -> Shares {
        let share = |log: &Log| (log.name().to_owned(), (log.owned(), log.event_count()));
        Shares(self.present.iter().map(Player::log).map(share).collect())
    }

    /// Fails if a member that was present `then` has given anything up since.
    pub(crate) fn undisturbed_since(&self, then: &Shares) -> Result<()> {
        for log in self.present.iter().map(Player::log) {
            let Some((_, events)) = then.0.get(log.name()) else { continue };
            let revoked = revoked(log, *events);
            ensure!(revoked.is_empty(), "{} gave up {revoked:?}", log.name());
        }
        Ok(())
    }

    async fn changed(&self, before: &Shares) -> Result<()> {
        self.steady().await?;
        for log in self.present.iter().map(Player::log).filter(|_| self.sticky) {
            let Some((had, events)) = before.0.get(log.name()) else { continue };
            let (has, revoked) = (log.owned(), revoked(log, *events));
            ensure!(
                revoked.is_empty() || (has.is_subset(had) && has.is_disjoint(&revoked)),
                "{} had {had:?}, gave up {revoked:?} and has {has:?}",
                log.name()
            );
        }
        Ok(())
    }

    /// Ends the traffic and, once they have read it all, the members. Returns everyone's logs.
    pub(crate) async fn disband(self) -> Result<(Vec<Log>, Acknowledged)> {
        // The producer may not have heard of partitions that were just added.
        eventually("traffic on every partition", || async {
            Ok(self.traffic.acknowledged().await?.len() == self.partitions)
        })
        .await?;
        let acknowledged = self.traffic.stop().await?;
        caught_up(&self.logs.iter().collect::<Vec<_>>(), &acknowledged).await?;
        for player in self.present {
            player.stop().await?;
        }
        Ok((self.logs, acknowledged))
    }

    /// Disbands, and judges all that happened.
    pub(crate) async fn finish(self) -> Result<History> {
        let (logs, acknowledged) = self.disband().await?;
        let history = History::of(&logs);
        history.check(&acknowledged)?;
        history.no_replay_after(is_ottla)?;
        Ok(history)
    }
}

pub(crate) fn is_ottla(member: &str) -> bool {
    member.starts_with("ottla") || member.starts_with("verifiable_consumer")
}

/// Fails unless ottla has both handed a partition to each of these clients and taken one from it.
pub(crate) fn traded_with(history: &History, clients: &[&str]) -> Result<()> {
    let handovers = history.handovers();
    for client in clients {
        let gave = handovers.iter().any(|h| is_ottla(&h.from) && h.to.starts_with(client));
        let took = handovers.iter().any(|h| is_ottla(&h.to) && h.from.starts_with(client));
        ensure!(gave && took, "ottla and {client} did not trade both ways: {handovers:#?}");
    }
    Ok(())
}
