//! The scenarios of Kafka's system tests for consumers (`consumer_test.py`), played by the
//! `verifiable_consumer` example. The three that hurt brokers are in `cluster::system`.
//!
//! Each member owns partitions here, so that none can pass by standing idle.

mod fleet;

use anyhow::{Result, ensure};
use ottla_interop::*;

pub(crate) use self::fleet::{BOTH, Bounce, Fleet, in_each, with};
use crate::team::{PARTITIONS, revoked};

#[tokio::test]
async fn members_are_restarted_without_a_replay() -> Result<()> {
    let kafka = Kafka::shared().await?;
    in_each(with(BOTH, Bounce::ALL), async |(protocol, bounce)| {
        let mut fleet = Fleet::new(kafka, protocol).await?.started().await?;
        for _ in 0..2 {
            fleet.restart(0..3, bounce).await?;
        }
        fleet.each_record_was_read_once().await
    })
    .await
}

#[tokio::test]
async fn the_others_take_over_when_an_owner_is_stopped() -> Result<()> {
    let kafka = Kafka::shared().await?;
    in_each(with(BOTH, [false, true]), async |(protocol, auto_commit)| {
        let fleet = Fleet::new(kafka, protocol).await?.auto_commit(auto_commit);
        let mut fleet = fleet.started().await?;
        fleet.stop(0).await?;
        fleet.team.steady().await?;
        fleet.each_record_was_read_once().await
    })
    .await
}

#[tokio::test]
async fn members_are_added_and_removed_one_by_one() -> Result<()> {
    let kafka = Kafka::shared().await?;
    in_each(BOTH, async |protocol| {
        let mut fleet = Fleet::new(kafka, protocol).await?;
        for place in 0..3 {
            fleet.start(place).await?;
            fleet.team.steady().await?;
        }
        for place in 0..2 {
            fleet.stop(place).await?;
            fleet.team.steady().await?;
        }
        fleet.each_record_was_read_once().await
    })
    .await
}

#[tokio::test]
async fn every_assignor_gives_a_valid_assignment() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let remote = [Protocol::ConsumerUniform, Protocol::ConsumerRange];
    in_each(Protocol::CLASSIC.into_iter().chain(remote), async |protocol| {
        let mut fleet = Fleet::new(kafka, protocol).await?;
        for place in 0..3 {
            fleet.start(place).await?;
            fleet.team.steady().await?;
            let (group, logs) = (fleet.team.describe().await?, fleet.team.present());
            assert_eq!((&*group.assignor, group.members.len()), (protocol.assignor(), logs.len()));
            for log in &logs {
                let member = group.members.iter().find(|member| member.client_id == log.name());
                assert_eq!(member.map(|member| &member.partitions), Some(&log.owned()));
                assert_eq!(log.owned().len(), PARTITIONS / logs.len());
            }
        }
        fleet.each_record_was_read_once().await
    })
    .await
}

#[tokio::test]
async fn static_members_are_restarted_without_a_revoke_for_the_survivor() -> Result<()> {
    let kafka = Kafka::shared().await?;
    // Dynamic members of an eager group show that a revoke would be seen.
    let groups =
        [(Protocol::Range, true), (Protocol::ConsumerUniform, true), (Protocol::Range, false)];
    in_each(with(groups, Bounce::ALL), async |((protocol, is_static), bounce)| {
        let fleet = Fleet::new(kafka, protocol).await?.static_members(is_static);
        let mut fleet = fleet.started().await?;
        let survivor = fleet.member(0).log().clone();
        let since = survivor.event_count();
        for _ in 0..2 {
            fleet.restart(1..3, bounce).await?;
        }
        let revoked = revoked(&survivor, since);
        ensure!(revoked.is_empty() == is_static, "the survivor gave up {revoked:?}");
        fleet.each_record_was_read_once().await
    })
    .await
}

#[tokio::test]
async fn a_duplicate_instance_id_is_fenced() -> Result<()> {
    let kafka = Kafka::shared().await?;
    in_each(with(BOTH, [true, false]), async |(protocol, stable)| {
        let fleet = Fleet::new(kafka, protocol).await?.static_members(true);
        if stable { twins_join_a_stable_group(fleet).await } else { twins_race(fleet).await }
    })
    .await
}

/// A classic coordinator fences the member that it has, and a KIP-848 one the newcomer.
async fn twins_join_a_stable_group(fleet: Fleet<'_>) -> Result<()> {
    let mut fleet = fleet.started().await?;
    let replaces = Protocol::CLASSIC.contains(&fleet.protocol);
    let before = fleet.team.shares();
    for place in 0..2 {
        let older = fleet.member(place).clone();
        if replaces {
            // Its twin is given its partitions before it can hear of that.
            older.log().record(EventKind::Frozen);
        }
        let newer = fleet.start(place).await?;
        fleet.is_fenced(if replaces { &older } else { &newer }).await?;
        fleet.team.steady().await?;
        fleet.team.undisturbed_since(&before)?;
        if !replaces {
            fleet.team.stop(older.log()).await?;
            fleet.start(place).await?;
            fleet.team.steady().await?;
        }
    }
    fleet.team.undisturbed_since(&before)?;
    let (logs, acknowledged) = fleet.team.disband().await?;
    Ok(History::of(&logs).check(&acknowledged)?)
}

async fn twins_race(mut fleet: Fleet<'_>) -> Result<()> {
    let mut pairs = Vec::new();
    for place in 0..2 {
        pairs.push([fleet.start(place).await?, fleet.start(place).await?]);
    }
    fleet.start(2).await?;
    for pair in &pairs {
        let ended = || pair.iter().find(|twin| twin.process().ensure_alive().is_err());
        eventually("a twin to end", || async { Ok(ended().is_some()) }).await?;
        fleet.is_fenced(ended().expect("one has")).await?;
    }
    fleet.team.steady().await?;
    assert_eq!(fleet.team.describe().await?.members.len(), 3);

    // Classic twins may own the same partitions for a moment, so owners are not judged.
    let (logs, acknowledged) = fleet.team.disband().await?;
    let history = History::of(&logs);
    history.nothing_skipped(&acknowledged)?;
    Ok(history.no_commit_past_position(&acknowledged)?)
}
