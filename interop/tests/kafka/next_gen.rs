//! Groups under the consumer protocol of KIP-848, and the way there and back.

use anyhow::Result;
use ottla_consumer::{Error, ErrorCode, RebalanceProtocol};
use ottla_interop::*;

use crate::team::*;

async fn three_clients_join_leave_and_die(protocol: Protocol) -> Result<()> {
    let mut team = Team::new(Kafka::shared().await?, "next-gen").await?;
    team.sticky = protocol == Protocol::ConsumerUniform;
    let first = team.add(team.config(protocol)).await?;
    let java = team.add_peer(&Client::Java, protocol).await?;
    team.remove(&first.log).await?;
    let second = team.add(team.config(protocol)).await?;
    let librdkafka = team.add_peer(&Client::Librdkafka, protocol).await?;
    let doomed = team.add_process(&verifiable_consumer()?, &team.process_config(protocol)).await?;

    let described = team.describe().await?;
    assert_eq!((&*described.kind, &*described.assignor), ("Consumer", protocol.assignor()));
    for log in team.present() {
        let member = described.members.iter().find(|member| member.client_id == log.name());
        assert_eq!(member.map(|member| &member.partitions), Some(&log.owned()));
    }
    assert_eq!(second.handle.rebalance_protocol(), RebalanceProtocol::Cooperative);

    team.kill(&doomed).await?;
    team.kill(&java).await?;
    team.steady().await?;
    team.remove(&second.log).await?;
    let third = team.add(team.config(protocol)).await?;
    team.remove(librdkafka.log()).await?;
    assert_eq!([first.lost(), second.lost(), third.lost()].concat(), []);
    traded_with(&team.finish().await?, &["java", "librdkafka"])
}

#[tokio::test]
async fn three_clients_join_leave_and_die_under_uniform() -> Result<()> {
    three_clients_join_leave_and_die(Protocol::ConsumerUniform).await
}

#[tokio::test]
async fn three_clients_join_leave_and_die_under_range() -> Result<()> {
    three_clients_join_leave_and_die(Protocol::ConsumerRange).await
}

/// Each member's replacement starts before it stops, as in a rolling deployment.
async fn migrates_and_returns(classic: Protocol, peer: Client) -> Result<()> {
    let mut team = Team::new(Kafka::shared().await?, "migration").await?;
    let mut ottla = [team.add(team.config(classic)).await?, team.add(team.config(classic)).await?];
    let mut other = team.add_peer(&peer, classic).await?;
    assert_eq!(team.describe().await?.kind, "Classic");

    for (protocol, kind) in [(Protocol::ConsumerUniform, "Consumer"), (classic, "Classic")] {
        for member in &mut ottla {
            let old = std::mem::replace(member, team.add(team.config(protocol)).await?);
            assert_eq!(team.describe().await?.kind, "Consumer");
            team.remove(&old.log).await?;
            assert_eq!(old.lost(), []);
        }
        let old = std::mem::replace(&mut other, team.add_peer(&peer, protocol).await?);
        team.remove(old.log()).await?;
        assert_eq!(team.describe().await?.kind, kind);
    }
    assert_eq!(team.describe().await?.assignor, classic.assignor());
    assert_eq!(ottla.map(|member| member.lost()).concat(), []);
    team.finish().await.map(drop)
}

#[tokio::test]
async fn an_eager_group_migrates_and_returns_a_member_at_a_time() -> Result<()> {
    migrates_and_returns(Protocol::Range, Client::Librdkafka).await
}

#[tokio::test]
async fn a_cooperative_group_migrates_and_returns_a_member_at_a_time() -> Result<()> {
    migrates_and_returns(Protocol::CooperativeSticky, Client::Java).await
}

#[tokio::test]
async fn a_duplicate_instance_id_fences_the_newcomer() -> Result<()> {
    let mut team = Team::new(Kafka::shared().await?, "duplicate").await?;
    let config = team.config(Protocol::ConsumerUniform).group_instance_id("twin");
    team.add(config.clone()).await?;
    let before = team.shares();

    let newcomer = team.start_plain(config).await?;
    let error = newcomer.error().await?;
    assert!(
        matches!(&error, Error::Fenced { instance_id, .. } if instance_id == "twin"),
        "{error}"
    );
    team.stop(&newcomer.log).await?;
    team.steady().await?;
    team.undisturbed_since(&before)?;
    team.finish().await.map(drop)
}

/// The group's session is far shorter than the one that members assume, so only the broker can
/// tell this one of its loss.
#[tokio::test]
async fn a_frozen_member_wakes_up_fenced_and_joins_again() -> Result<()> {
    let (kafka, protocol) = (Kafka::shared().await?, Protocol::ConsumerUniform);
    let mut team = Team::new(kafka, "fenced").await?;
    let survivor = team.add(team.config(protocol)).await?;
    let frozen = team.add_process(&verifiable_consumer()?, &team.process_config(protocol)).await?;
    let (owned, since) = (frozen.log().owned(), frozen.log().event_count());

    frozen.freeze()?;
    settled(&[&survivor.log], PARTITIONS).await?;
    survivor.log.consumes(2 * PARTITIONS).await?;
    assert_eq!(team.describe().await?.members.len(), 1);
    frozen.thaw()?;
    team.steady().await?;
    assert_eq!(revoked(frozen.log(), since), owned);
    assert_eq!(survivor.lost(), []);

    let (topic, group) = (team.topic.clone(), team.group.clone());
    team.finish().await?;
    // A commit from before the freeze would take its partition back.
    let mut stored = std::collections::BTreeMap::new();
    for commit in kafka.admin().commit_history(&group, &topic).await? {
        assert!(
            stored.insert(commit.partition, commit.offset) <= Some(commit.offset),
            "{commit:?}"
        );
    }
    assert_eq!(stored, kafka.admin().end_offsets(&topic).await?);
    Ok(())
}

#[tokio::test]
async fn an_unknown_remote_assignor_is_refused_with_those_that_exist() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic("assignorless", 1).await?;
    let config = speaking(crate::support::config(kafka, &topic), Protocol::ConsumerUniform);
    let mut consumer =
        crate::support::subscribed(config.group_remote_assignor("fairest"), &topic).await?;

    let error = within("the refusal", consumer.poll()).await?.unwrap_err();
    assert!(
        matches!(error, Error::Rejected { code: ErrorCode::UNSUPPORTED_ASSIGNOR, .. }),
        "{error}"
    );
    for word in ["`group.remote.assignor`", "fairest", "uniform"] {
        assert!(error.to_string().contains(word), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn the_other_clients_pass_the_checker_among_themselves() -> Result<()> {
    crate::harness::other_clients_pass_the_checker(Protocol::ConsumerUniform, "Consumer").await
}
