//! Groups whose coordinator moves, restarts, dies or cannot be reached.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use ottla_consumer::Error;
use ottla_interop::*;

use super::{OFFSETS, PROXIED, on_three_brokers};
use crate::team::*;

on_three_brokers! {
    a_member_cut_off_from_its_coordinator_stops_reading,
    groups_keep_their_partitions_through_a_rolling_restart,
}

async fn a_member_cut_off_from_its_coordinator_stops_reading(kafka: &Kafka) -> Result<()> {
    let (admin, topic) = (kafka.admin(), unique("zombie"));
    admin.create_topic_on(&topic, &[&[1][..]; PARTITIONS], &[]).await?;
    let mut team = Team::on(kafka, topic).await?;
    let config = team.config(Protocol::CooperativeSticky);
    let other = team.add(config.clone()).await?;
    admin.in_sync(OFFSETS).await?;
    admin.move_leader(OFFSETS, 0, 2).await?;
    let config = config.bootstrap_servers(kafka.address_of(PROXIED));
    let zombie = team.add(config.session_timeout(Duration::from_secs(8))).await?;
    let owned = zombie.handle.assignment();

    let proxy = kafka.broker(2).proxy(PROXIED);
    zombie.log.record(EventKind::Frozen);
    proxy.set(ProxyMode::Silent);
    zombie.log.consumes(owned.len()).await.context("its partitions' leader still serves it")?;
    zombie.log.until("the loss", |log| log.owned().is_empty()).await?;
    assert_eq!(zombie.lost(), [owned]);
    let consumed = zombie.log.consumed();
    settled(&[&other.log], PARTITIONS).await?;
    other.log.consumes(2 * PARTITIONS).await?;
    assert_eq!(zombie.log.consumed(), consumed);

    proxy.set(ProxyMode::Forward);
    team.steady().await?;
    for error in zombie.take_errors() {
        assert!(matches!(error, Error::Connection { .. }), "{error}");
    }
    team.finish().await.map(drop)
}

async fn gather(kafka: &Kafka, protocol: Protocol) -> Result<Team<'_>> {
    let mut team = Team::new(kafka, "rolling").await?;
    let config = team.config(protocol).auto_commit_interval(Duration::from_millis(500));
    team.add(config.clone()).await?;
    team.add(config.group_instance_id("static")).await?;
    if matches!(protocol, Protocol::ConsumerUniform | Protocol::ConsumerRange) {
        team.add_peer(&Client::Librdkafka, protocol).await?;
        team.add_process(&Client::Java, &team.process_config(protocol).auto_commit()).await?;
    }
    Ok(team)
}

/// The coordinator is the broker that goes each time: once by SIGKILL, and twice by SIGTERM.
async fn groups_keep_their_partitions_through_a_rolling_restart(kafka: &Kafka) -> Result<()> {
    let admin = kafka.admin();
    let protocols = [
        Protocol::Range,
        Protocol::CooperativeSticky,
        Protocol::ConsumerUniform,
        Protocol::ConsumerRange,
    ];
    let teams = try_join_all(protocols.map(|protocol| gather(kafka, protocol))).await?;
    let before: Vec<_> = teams.iter().map(Team::shares).collect();
    let all_flow = || try_join_all(teams.iter().map(Team::flowing));

    for broker in kafka.brokers() {
        admin.in_sync(OFFSETS).await?;
        admin.move_leader(OFFSETS, 0, broker.id()).await?;
        if broker.id() == 2 { broker.kill().await } else { broker.stop().await }?;
        eventually("another coordinator", || async {
            Ok(teams[0].describe().await?.coordinator != broker.id())
        })
        .await?;
        tokio::try_join!(all_flow(), broker.start())?;
        try_join_all(teams.iter().map(|team| admin.in_sync(&team.topic))).await?;
    }
    all_flow().await?;

    let judged = teams.into_iter().zip(before).zip(protocols);
    let judge = async |mut team: Team<'_>, before, protocol| {
        team.undisturbed_since(&before)?;
        // The last coordinator has all that it needs for a clean handover.
        team.add(team.config(protocol)).await?;
        team.finish().await.with_context(|| format!("under {protocol:?}"))
    };
    try_join_all(judged.map(|((team, before), protocol)| judge(team, before, protocol))).await?;
    Ok(())
}
