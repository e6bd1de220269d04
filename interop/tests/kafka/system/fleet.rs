//! Three places in a group, each for a `verifiable_consumer` process.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use ottla_interop::*;

use crate::team::*;

/// The example's default under each group protocol.
pub(crate) const BOTH: [Protocol; 2] = [Protocol::Range, Protocol::ConsumerUniform];

/// Every pair of one and the other.
pub(crate) fn with<A: Copy, B: Copy>(
    ones: impl IntoIterator<Item = A>,
    others: [B; 2],
) -> impl Iterator<Item = (A, B)> {
    ones.into_iter().flat_map(move |one| others.map(|other| (one, other)))
}

/// Runs all cases side by side. A failure names its case.
pub(crate) async fn in_each<C: Copy + Debug, T>(
    cases: impl IntoIterator<Item = C>,
    test: impl AsyncFn(C) -> Result<T>,
) -> Result<()> {
    let run = async |case| test(case).await.with_context(|| format!("with {case:?}"));
    try_join_all(cases.into_iter().map(run)).await.map(drop)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bounce {
    Together,
    InTurn,
}

impl Bounce {
    pub(crate) const ALL: [Self; 2] = [Self::Together, Self::InTurn];
}

pub(crate) struct Fleet<'a> {
    pub(crate) team: Team<'a>,
    pub(crate) protocol: Protocol,
    kafka: &'a Kafka,
    auto_commit: bool,
    is_static: bool,
    /// The last to start in each place.
    members: BTreeMap<usize, Arc<Member>>,
}

impl<'a> Fleet<'a> {
    pub(crate) async fn new(kafka: &'a Kafka, protocol: Protocol) -> Result<Self> {
        let team = Team::new(kafka, "system").await?;
        team.time_sessions(Duration::from_secs(45)).await?;
        let (auto_commit, is_static, members) = Default::default();
        Ok(Self { team, protocol, kafka, auto_commit, is_static, members })
    }

    pub(crate) fn auto_commit(self, auto_commit: bool) -> Self {
        Self { auto_commit, ..self }
    }

    /// Gives each place an instance id.
    pub(crate) fn static_members(self, is_static: bool) -> Self {
        Self { is_static, ..self }
    }

    /// Fills every place at once, and waits until the group is steady.
    pub(crate) async fn started(mut self) -> Result<Self> {
        for place in 0..3 {
            self.start(place).await?;
        }
        self.team.steady().await?;
        Ok(self)
    }

    pub(crate) fn member(&self, place: usize) -> &Arc<Member> {
        &self.members[&place]
    }

    pub(crate) async fn start(&mut self, place: usize) -> Result<Arc<Member>> {
        let mut config = self.team.process_config(self.protocol);
        if self.auto_commit {
            config = config.auto_commit();
        }
        if self.is_static {
            config = config.instance_id(&format!("place-{place}"));
        }
        let member = self.team.start_process(&verifiable_consumer()?, &config).await?;
        self.members.insert(place, member.clone());
        Ok(member)
    }

    pub(crate) async fn stop(&mut self, place: usize) -> Result<()> {
        self.team.stop(self.members[&place].log()).await
    }

    pub(crate) async fn restart(&mut self, places: Range<usize>, bounce: Bounce) -> Result<()> {
        let places = Vec::from_iter(places);
        for places in places.chunks(if bounce == Bounce::InTurn { 1 } else { places.len() }) {
            for &place in places {
                self.stop(place).await?;
            }
            for &place in places {
                self.start(place).await?;
            }
            self.team.steady().await?;
        }
        Ok(())
    }

    /// Waits for a member to end, and to say why.
    pub(crate) async fn is_fenced(&mut self, member: &Member) -> Result<()> {
        let words = self.team.fails(member).await?;
        let error = words.lines().find(|line| line.starts_with("Error:")).unwrap_or_default();
        ensure!(error.contains("`group.instance.id`") && error.contains("place-"), "{words}");
        Ok(())
    }

    /// Waits until every partition is read beyond its present end.
    pub(crate) async fn reads_on(&self) -> Result<()> {
        let ends = self.kafka.admin().end_offsets(&self.team.topic).await?;
        let next = |(number, end)| (Partition::new(&self.team.topic, number), [end].into());
        let logs = self.team.present();
        caught_up(&Vec::from_iter(&logs), &ends.into_iter().map(next).collect()).await
    }

    /// Disbands. Beyond what [`History::check`] asks, the count of records read, the commits and the
    /// ends of the logs must agree.
    pub(crate) async fn each_record_was_read_once(self) -> Result<()> {
        let (topic, group) = (self.team.topic.clone(), self.team.group.clone());
        let (logs, acknowledged) = self.team.disband().await?;
        let history = History::of(&logs);
        history.check(&acknowledged)?;
        history.no_replay_after(is_ottla)?;

        let ends = self.kafka.admin().end_offsets(&topic).await?;
        let (read, written) = (logs.iter().map(Log::consumed).sum::<usize>(), ends.values().sum());
        ensure!(i64::try_from(read) == Ok(written), "{read} records were read of {written}");
        let committed = self.kafka.admin().committed_offsets(&group, &topic).await?;
        ensure!(committed == ends, "{committed:?} is committed of {ends:?}");
        Ok(())
    }
}
