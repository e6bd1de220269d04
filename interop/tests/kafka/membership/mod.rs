//! What an application can do with its place in a group, under each protocol that offers it.

mod callbacks;
mod subscriptions;

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use ottla_consumer::{Error, RebalanceProtocol};
use ottla_interop::*;

use crate::team::*;

/// Runs a test under the eager, cooperative and KIP-848 protocols at once.
pub(crate) async fn under_each_protocol(test: impl AsyncFn(Protocol) -> Result<()>) -> Result<()> {
    let protocols = [Protocol::Range, Protocol::CooperativeSticky, Protocol::ConsumerUniform];
    let run = async |protocol| test(protocol).await.with_context(|| format!("under {protocol:?}"));
    try_join_all(protocols.map(&run)).await.map(drop)
}

#[tokio::test]
async fn static_members_restart_without_a_rebalance_and_still_notice_new_partitions() -> Result<()>
{
    under_each_protocol(async |protocol| {
        let mut team = Team::new(Kafka::shared().await?, "static").await?;
        let config = team.config(protocol).metadata_max_age(Duration::from_millis(500));
        let named = |name| config.clone().group_instance_id(name);
        let (leader, follower) = (team.add(named("one")).await?, team.add(named("two")).await?);

        for (old, name) in [(follower, "two"), (leader, "one")] {
            let (before, owned) = (team.shares(), old.log.owned());
            team.stop(&old.log).await?;
            let new = team.add(named(name)).await?;
            assert_eq!(new.log.owned(), owned, "{protocol:?}");
            team.undisturbed_since(&before)?;
            if protocol != Protocol::ConsumerUniform {
                let generation = new.handle.group_metadata().context("no member")?.generation();
                let expected = if protocol == Protocol::Range { 2 } else { 3 };
                assert_eq!(generation, expected, "{protocol:?}");
            }
        }

        team.grow(PARTITIONS + 4).await?;
        team.finish().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn static_members_that_restart_with_one_more_topic_share_it() -> Result<()> {
    under_each_protocol(async |protocol| {
        let kafka = Kafka::shared().await?;
        let (old, new) = (kafka.topic("old", 2).await?, kafka.topic("new", 2).await?);
        let start = async |name: &str, topics: &[&String]| {
            let config = speaking(crate::support::config(kafka, &old), protocol);
            Local::start(config.group_instance_id(name), |consumer, witness| {
                consumer.subscribe_with_listener(topics, witness)
            })
            .await
        };
        let mut members = [start("0", &[&old]).await?, start("1", &[&old]).await?];
        settled(&[&members[0].log, &members[1].log], 2).await?;
        for place in 0..2 {
            members[place].stop().await?;
            members[place] = start(&place.to_string(), &[&old, &new]).await?;
            let owned = || members.iter().map(|member| member.log.owned().len()).sum::<usize>();
            eventually("an owner for every partition", || async { Ok(owned() == 4) }).await?;
        }
        settled(&[&members[0].log, &members[1].log], 4).await?;
        try_join_all(members.iter().map(|member| member.stop())).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_duplicate_instance_id_fences_the_older_classic_member() -> Result<()> {
    let mut team = Team::new(Kafka::shared().await?, "fenced").await?;
    let config = team.config(Protocol::CooperativeSticky).group_instance_id("twin");
    let older = team.add(config.clone()).await?;
    let owned = older.handle.assignment();

    older.log.record(EventKind::Frozen);
    team.start_plain(config).await?;
    let error = older.error().await?;
    assert!(
        matches!(&error, Error::Fenced { instance_id, .. } if instance_id == "twin"),
        "{error}"
    );
    assert_eq!(older.lost(), [owned]);
    team.stop(&older.log).await?;
    team.steady().await?;
    team.finish().await.map(drop)
}

#[tokio::test]
async fn a_member_that_stops_polling_is_replaced_told_and_taken_back() -> Result<()> {
    const LIMIT: Duration = Duration::from_secs(5);
    under_each_protocol(async |protocol| {
        let kafka = Kafka::shared().await?;
        let mut team = Team::new(kafka, "stuck").await?;
        let quiet = kafka.topic("quiet", 1).await?;
        let config = speaking(crate::support::config(kafka, &quiet), protocol);
        let waiting = Local::start(config.max_poll_interval(LIMIT), |consumer, witness| {
            consumer.subscribe_with_listener([&quiet], witness)
        })
        .await?;
        settled(&[&waiting.log], 1).await?;
        let other = team.add(team.config(protocol)).await?;
        let stuck = team.add(team.config(protocol).max_poll_interval(LIMIT)).await?;
        let owned = stuck.handle.assignment();

        let stall = stuck.stall().await;
        settled(&[&other.log], PARTITIONS).await?;
        other.log.consumes(PARTITIONS).await?;
        drop(stall);
        let error = stuck.error().await?;
        assert!(matches!(error, Error::PollIntervalExceeded { limit: LIMIT, .. }), "{error}");
        team.steady().await?;
        assert_eq!(stuck.lost(), [owned], "{protocol:?}");

        // It has been inside one `poll` for longer than the limit, which counts as polling.
        assert_eq!(revoked(&waiting.log, 0), [].into(), "{protocol:?}");
        waiting.stop().await?;
        team.finish().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_running_group_rolls_from_eager_to_cooperative() -> Result<()> {
    let mut team = Team::new(Kafka::shared().await?, "upgrade").await?;
    let mut config = team.config(Protocol::Range);
    let mut members = [team.add(config.clone()).await?, team.add(config.clone()).await?];

    for (strategies, protocol) in [
        ("cooperative-sticky,range", RebalanceProtocol::Eager),
        ("cooperative-sticky", RebalanceProtocol::Cooperative),
    ] {
        config.set("partition.assignment.strategy", strategies)?;
        for member in &mut members {
            let old = std::mem::replace(member, team.add(config.clone()).await?);
            team.remove(&old.log).await?;
            assert_eq!(member.handle.rebalance_protocol(), protocol);
        }
        assert_eq!(team.describe().await?.assignor, "cooperative-sticky");
    }

    team.sticky = true;
    team.add(config).await?;
    team.finish().await.map(drop)
}

#[tokio::test]
async fn processes_are_restarted_killed_and_frozen() -> Result<()> {
    under_each_protocol(async |protocol| {
        let mut team = Team::new(Kafka::shared().await?, "bounced").await?;
        let ottla = verifiable_consumer()?;
        let config = team.process_config(protocol).session_timeout(Duration::from_secs(10));
        let stopped = team.add_process(&ottla, &config).await?;
        let killed = team.add_process(&ottla, &config.clone().auto_commit()).await?;
        let frozen = team.add_process(&ottla, &config).await?;
        team.remove(stopped.log()).await?;
        let survivor = team.add_process(&ottla, &config).await?;

        team.kill(&killed).await?;
        frozen.freeze()?;
        settled(&[survivor.log()], PARTITIONS).await?;
        survivor.log().consumes(PARTITIONS).await?;
        frozen.thaw()?;
        team.steady().await?;

        let handovers = team.finish().await?.handovers();
        for ending in [Ending::Released, Ending::Killed, Ending::Frozen] {
            assert!(handovers.iter().any(|handover| handover.ending == ending), "{ending:?}");
        }
        Ok(())
    })
    .await
}
