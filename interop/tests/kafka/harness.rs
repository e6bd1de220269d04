//! The launcher and the other clients do what the rest of the suite relies on.

use anyhow::Result;
use ottla_interop::*;

#[tokio::test]
async fn both_producers_write_the_same_records_and_transactions() -> Result<()> {
    let kafka = Kafka::shared().await?;
    for library in [Library::Java, Library::Librdkafka] {
        let (topic, group) = (kafka.topic("written", 2).await?, unique("written"));
        let producer = kafka.producer(library).codec(Codec::Zstd).transactional().open().await?;
        producer.begin().await?;
        let record = Record::new([0, 255])
            .partition(1)
            .header("a", None)
            .header("a", Some(b""))
            .timestamp(1234);
        assert_eq!(producer.send(&topic, [record]).await?, [0]);
        let outsider = GroupMetadata {
            group_id: group.clone(),
            generation: -1,
            member_id: String::new(),
            instance_id: None,
        };
        producer.send_offsets(&outsider, &topic, &[(1, 1)]).await?;
        producer.commit().await?;
        producer.begin().await?;
        producer.send_bulk(&topic, Bulk::new(100).varied()).await?;
        producer.abort().await?;

        let mut expected = Digest::default();
        expected.push(&Fields {
            partition: 1,
            timestamp: 1234,
            leader_epoch: Some(0),
            value: Some(&[0, 255]),
            headers: vec![(b"a", None), (b"a", Some(b""))],
            ..Fields::default()
        });
        kafka.digest(&topic, Isolation::ReadCommitted).await?.ensure_same_as(&expected)?;
        assert_eq!(kafka.digest(&topic, Isolation::ReadUncommitted).await?.len(), 101);
        assert_eq!(kafka.admin().committed_offsets(&group, &topic).await?, [(1, 1)].into());
    }
    Ok(())
}

#[tokio::test]
async fn the_admin_changes_topics_and_commits() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (admin, topic, group) =
        (kafka.admin(), kafka.topic("changed", 1).await?, unique("changed"));
    admin.add_partitions(&topic, 2).await?;
    admin.alter_configs(Resource::Topic(&topic), &[("retention.bytes", "1000000")]).await?;
    kafka.producer(Library::Java).open().await?.send_bulk(&topic, Bulk::new(10)).await?;
    admin.delete_records(&topic, 1, 3).await?;
    assert_eq!(admin.beginning_offsets(&topic).await?, [(0, 0), (1, 3)].into());
    assert_eq!(admin.end_offsets(&topic).await?, [(0, 5), (1, 5)].into());
    admin.commit(&group, &topic, 0, 4, "né").await?;
    let commit = Committed { offset: 4, leader_epoch: None, metadata: "né".into() };
    assert_eq!(admin.committed(&group, &topic).await?, [(0, commit)].into());
    admin.delete_topic(&topic).await?;
    assert!(admin.describe_topic(&topic).await.unwrap_err().to_string().contains("UnknownTopic"));
    Ok(())
}

#[tokio::test]
async fn the_other_clients_pass_the_checker_among_themselves() -> Result<()> {
    other_clients_pass_the_checker(Protocol::CooperativeSticky, "Classic").await
}

pub(crate) async fn other_clients_pass_the_checker(protocol: Protocol, kind: &str) -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (kafka.topic("peers", 6).await?, unique("peers"));
    let traffic = kafka.traffic(&topic, 100).await?;
    let config = MemberConfig::new(kafka.address(), &group, &topic, protocol).verbose();
    let java = Client::Java.join(&config).await?;
    let librdkafka = Client::Librdkafka.join(&config).await?;
    let go = Client::FranzGo.join(&config).await?;
    let logs = [java.log(), librdkafka.log(), go.log()];
    settled(&logs, 6).await?;
    for log in logs {
        log.consumes(5).await?;
    }
    let described = kafka.admin().describe_group(&group).await?;
    assert_eq!(
        (&*described.kind, &*described.assignor, described.members.len()),
        (kind, protocol.assignor(), 3)
    );

    go.stop().await?;
    librdkafka.stop().await?;
    settled(&[java.log()], 6).await?;
    let acknowledged = traffic.stop().await?;
    caught_up(&logs, &acknowledged).await?;
    java.stop().await?;
    Ok(History::of(logs).check(&acknowledged)?)
}
