//! The scenarios of [`crate::system`] that hurt brokers.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use ottla_interop::*;

use super::{OFFSETS, on_three_brokers};
use crate::system::{BOTH, Bounce, Fleet, with};
use crate::team::Shares;

on_three_brokers! {
    a_rolling_restart_causes_no_rebalance,
    the_failure_of_a_broker_causes_no_rebalance,
    restarted_static_members_are_known_to_the_next_coordinator,
}

/// Groups that are steady, and that must stay as they are.
struct Fleets<'a> {
    kafka: &'a Kafka,
    fleets: Vec<(Fleet<'a>, Shares)>,
}

impl<'a> Fleets<'a> {
    async fn of(
        kafka: &'a Kafka,
        fleets: impl IntoIterator<Item: Future<Output = Result<Fleet<'a>>>>,
    ) -> Result<Self> {
        let noted = |fleet: Fleet<'a>| {
            let shares = fleet.team.shares();
            (fleet, shares)
        };
        Ok(Self { kafka, fleets: try_join_all(fleets).await?.into_iter().map(noted).collect() })
    }

    async fn coordinator(&self) -> Result<&'a Broker> {
        Ok(self.kafka.broker(self.fleets[0].0.team.describe().await?.coordinator))
    }

    /// Every partition is read while the broker is away, and then it returns.
    async fn do_without(&self, broker: &Broker) -> Result<()> {
        try_join_all(self.fleets.iter().map(|(fleet, _)| fleet.reads_on())).await?;
        broker.start().await?;
        let topics = self.fleets.iter().map(|(fleet, _)| &*fleet.team.topic);
        for topic in topics.chain([OFFSETS]) {
            self.kafka.admin().in_sync(topic).await?;
        }
        Ok(())
    }

    async fn were_undisturbed(self) -> Result<()> {
        let judge = async |(fleet, before): (Fleet<'_>, Shares)| {
            let protocol = fleet.protocol;
            let verdict = async {
                fleet.reads_on().await?;
                fleet.team.undisturbed_since(&before)?;
                fleet.each_record_was_read_once().await
            };
            verdict.await.with_context(|| format!("under {protocol:?}"))
        };
        try_join_all(self.fleets.into_iter().map(judge)).await.map(drop)
    }
}

async fn a_rolling_restart_causes_no_rebalance(kafka: &Kafka) -> Result<()> {
    let start = async |protocol| Fleet::new(kafka, protocol).await?.started().await;
    let fleets = Fleets::of(kafka, BOTH.map(start)).await?;
    for broker in kafka.brokers() {
        broker.stop().await?;
        fleets.do_without(broker).await?;
    }
    fleets.were_undisturbed().await
}

/// The broker is the coordinator, and fails once by SIGKILL and once by SIGTERM.
async fn the_failure_of_a_broker_causes_no_rebalance(kafka: &Kafka) -> Result<()> {
    let start = async |(protocol, auto_commit)| {
        Fleet::new(kafka, protocol).await?.auto_commit(auto_commit).started().await
    };
    let fleets = Fleets::of(kafka, with(BOTH, [false, true]).map(start)).await?;
    for clean in [false, true] {
        let broker = fleets.coordinator().await?;
        if clean { broker.stop().await } else { broker.kill().await }?;
        fleets.do_without(broker).await?;
    }
    fleets.were_undisturbed().await
}

/// A restart gives a static member a new member id. A coordinator that loads the old one fences it.
async fn restarted_static_members_are_known_to_the_next_coordinator(kafka: &Kafka) -> Result<()> {
    let start = async |(protocol, bounce)| {
        let mut fleet = Fleet::new(kafka, protocol).await?.static_members(true).started().await?;
        fleet.restart(0..3, bounce).await?;
        Ok(fleet)
    };
    let fleets = Fleets::of(kafka, with(BOTH, Bounce::ALL).map(start)).await?;
    let broker = fleets.coordinator().await?;
    broker.stop().await?;
    fleets.do_without(broker).await?;
    fleets.were_undisturbed().await
}
