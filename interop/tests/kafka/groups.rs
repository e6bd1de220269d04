//! Groups of ottla members.

use std::time::Duration;

use anyhow::Result;
use ottla_consumer::Consumer;
use ottla_interop::*;

use crate::support::*;
use crate::team::Team;

async fn three_members_share_a_topic(protocol: Protocol) -> Result<()> {
    let kafka = Kafka::shared().await?;
    let mut team = Team::new(kafka, "shared").await?;
    let (topic, group) = (team.topic.clone(), team.group.clone());
    // The first to join is the leader.
    let leader = team.add(team.config(protocol)).await?;
    for _ in 0..2 {
        team.add(team.config(protocol)).await?;
    }
    let described = team.describe().await?;
    assert_eq!((&*described.assignor, described.members.len()), (protocol.assignor(), 3));
    for log in team.present() {
        let member = described.members.iter().find(|member| member.client_id == log.name());
        assert_eq!(member.map(|member| &member.partitions), Some(&log.owned()));
    }

    team.remove(&leader.log).await?;
    let history = team.finish().await?;
    assert!(history.handovers().iter().any(|handover| handover.from != handover.to));
    assert_eq!(
        kafka.admin().committed_offsets(&group, &topic).await?,
        kafka.admin().end_offsets(&topic).await?
    );
    Ok(())
}

#[tokio::test]
async fn three_members_share_a_topic_under_range() -> Result<()> {
    three_members_share_a_topic(Protocol::Range).await
}

#[tokio::test]
async fn three_members_share_a_topic_under_roundrobin() -> Result<()> {
    three_members_share_a_topic(Protocol::RoundRobin).await
}

#[tokio::test]
async fn three_members_share_a_topic_under_cooperative_sticky() -> Result<()> {
    three_members_share_a_topic(Protocol::CooperativeSticky).await
}

#[tokio::test(flavor = "current_thread")]
async fn a_blocking_handler_with_a_full_prefetch_keeps_its_membership() -> Result<()> {
    const SESSION: Duration = Duration::from_secs(6);
    const HANDLER: Duration = Duration::from_millis(100);
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "blocking", 1, 100_000).await?, unique("blocking"));
    let config = config(kafka, &group)
        .session_timeout(SESSION)
        .heartbeat_interval(Duration::from_millis(500));
    let mut consumer = Consumer::connect(config.max_poll_records(1)).await?;
    let log = Log::new("blocking");
    consumer.subscribe_with_listener([&topic], Reporter(log.clone()))?;
    drop(poll(&mut consumer).await?);
    let (membership, events) = (consumer.group_metadata().expect("it has joined"), log.events());

    // For two sessions, a record is always ready, so only `poll` itself can let the heartbeats run.
    let polls = (2 * SESSION.as_millis() / HANDLER.as_millis()) as i64;
    for offset in 1..=polls {
        let records = poll(&mut consumer).await?;
        assert_eq!(records.iter().map(|record| record.offset()).collect::<Vec<_>>(), [offset]);
        std::thread::sleep(HANDLER);
    }

    consumer.commit().await?;
    assert_eq!(log.events(), events);
    let members = kafka.admin().describe_group(&group).await?.members;
    assert_eq!(
        members.iter().map(|member| &*member.member_id).collect::<Vec<_>>(),
        [membership.member_id()]
    );
    assert_eq!(kafka.admin().committed_offsets(&group, &topic).await?, [(0, polls + 1)].into());
    Ok(())
}
