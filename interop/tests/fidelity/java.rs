use std::time::Duration;

use anyhow::{Context, Result};
use ottla_interop::{Acknowledged, Client, History, MemberConfig, Partition, Protocol};
use ottla_interop::{Codec, GroupMetadata, Kafka, Library, Record, cache, settled, within};
use ottla_interop::{Version, process::Process};
use ottla_protocol::{
    ApiKey,
    messages::{EndTxnRequest, ProduceRequest},
};
use ottla_testkit::{Batch, Cluster, Compression, Release, ShareDeliveryState};

const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

/// Gives each partition an aborted batch and a committed one, and waits for the group to commit it.
async fn round(cluster: &Cluster) -> Result<()> {
    let (group, producer) = (cluster.group("g"), cluster.transactional_producer());
    for (partition, codec) in cluster.partitions("t").iter().zip(CODECS) {
        producer.append(partition, ["aborted"]);
        producer.abort();
        let end = producer.append(partition, Batch::new(["a", "b"]).with_compression(codec)).end;
        producer.commit();
        let is_committed =
            || group.committed("t", partition.topic_partition().partition()) >= Some(end);
        within("the group commits", cluster.wait_until(is_committed)).await?;
    }
    Ok(())
}

async fn two_members_share_a_topic_through_faults(
    release: Release,
    protocol: Protocol,
) -> Result<()> {
    let cluster = Cluster::builder().brokers(3).release(release).listen()?;
    cluster.create_topic("t", 4);
    let config = MemberConfig::new(&cluster.bootstrap_servers(), "g", "t", protocol)
        .set("isolation.level", "read_committed")
        .verbose();
    let first = Client::Java.join(&config).await?;
    round(&cluster).await?;
    let second = Client::Java.join(&config).await?;
    settled(&[first.log(), second.log()], 4).await?;
    round(&cluster).await?;

    let group = cluster.group("g");
    cluster.partition("t", 0).move_leader(1);
    group.move_coordinator(2);
    round(&cluster).await?;
    cluster.broker(2).restart_at_new_address();
    round(&cluster).await?;
    first.stop().await?;
    round(&cluster).await?;
    second.stop().await?;
    assert_eq!(group.members(), []);

    let mut written = Acknowledged::new();
    for partition in cluster.partitions("t") {
        let offsets = partition.records().into_iter().map(|(offset, _)| offset).collect();
        written.insert(Partition::new("t", partition.topic_partition().partition()), offsets);
    }
    History::of([first.log(), second.log()]).check(&written)?;
    assert_eq!(first.log().consumed() + second.log().consumed(), 5 * 4 * 2);
    Ok(())
}

#[tokio::test]
async fn java_works_in_a_cooperative_group() -> Result<()> {
    two_members_share_a_topic_through_faults(Release::V4_4, Protocol::CooperativeSticky).await
}

#[tokio::test]
async fn java_works_in_a_kip_848_group() -> Result<()> {
    two_members_share_a_topic_through_faults(Release::V4_4, Protocol::ConsumerUniform).await
}

#[tokio::test]
async fn java_works_in_an_eager_group_on_the_oldest_release() -> Result<()> {
    two_members_share_a_topic_through_faults(Release::V2_1, Protocol::Range).await
}

/// Java's producer writes through lost replies and moving leaders, and then runs transactions.
async fn a_producer_writes_through_faults(release: Release) -> Result<()> {
    let cluster = Cluster::builder()
        .brokers(3)
        .release(release)
        .transaction_marker_delay(Duration::from_millis(20))
        .listen()?;
    cluster.create_topic("t", 1);
    let (kafka, partition) =
        (Kafka::attach(&cluster.bootstrap_servers()).await?, cluster.partition("t", 0));
    let value = |n: i32| Record::new(n.to_string()).key("key").header("name", None);

    for (round, codec) in
        (0..).zip([Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd])
    {
        let builder = kafka.producer(Library::Java).codec(codec).set("batch.size", 200);
        let lost = cluster.on::<ProduceRequest>().lose_reply();
        let (moved, leader) = (partition.clone(), (round + 1) % 3);
        cluster.on::<ProduceRequest>().rewrite(move |_, _| moved.move_leader(leader));
        let numbers = round * 100..(round + 1) * 100;
        let offsets = builder.open().await?.send("t", numbers.clone().map(value)).await?;
        assert_eq!((offsets, lost.count()), (numbers.map(i64::from).collect(), 1));
    }

    let open = async || kafka.producer(Library::Java).set("transactional.id", "x").open().await;
    let (producer, id) = (open().await?, cluster.transactional_id("x"));
    let outsider = GroupMetadata {
        group_id: "g".into(),
        generation: -1,
        member_id: String::new(),
        instance_id: None,
    };
    for (number, commits) in [(500, true), (-1, false), (501, true)] {
        producer.begin().await?;
        producer.send("t", [value(number)]).await?;
        producer.send_offsets(&outsider, "t", &[(0, number.abs().into())]).await?;
        id.move_coordinator(id.coordinator().map_or(0, |broker| (broker + 1) % 3));
        cluster.on::<EndTxnRequest>().lose_reply();
        if commits { producer.commit().await? } else { producer.abort().await? }
    }
    producer.begin().await?;
    producer.send("t", [value(-2)]).await?;
    let _successor = open().await?;
    let error = producer.commit().await.unwrap_err();
    assert!(format!("{error:#}").contains("Fenced"), "{error:#}");

    let values = partition.records().into_iter().map(|(_, it)| it.value().map(<[u8]>::to_vec));
    assert!(values.eq((0..502).map(|n| Some(n.to_string().into_bytes()))));
    let committed = cluster.group("g").commits().into_iter().map(|commit| commit.offset);
    assert_eq!(Vec::from_iter(committed), [500, 501]);
    let mut ends = cluster.request_log().into_iter().filter(|it| it.api_key == ApiKey::EndTxn);
    assert_eq!(ends.any(|end| end.version == 5), release == Release::V4_4);
    Ok(())
}

#[tokio::test]
async fn java_produces_under_version_2_of_transactions() -> Result<()> {
    a_producer_writes_through_faults(Release::V4_4).await
}

#[tokio::test]
async fn java_produces_under_version_1_of_transactions() -> Result<()> {
    a_producer_writes_through_faults(Release::V3_9).await
}

#[tokio::test]
async fn java_produces_on_the_oldest_release() -> Result<()> {
    a_producer_writes_through_faults(Release::V2_1).await
}

#[tokio::test]
async fn java_works_in_a_share_group() -> Result<()> {
    let cluster = Cluster::builder().brokers(2).listen()?;
    cluster.create_topic("t", 1);
    let (group, partition) = (cluster.share_group("g"), cluster.partition("t", 0));
    group.set_config("share.auto.offset.reset", "earliest");
    let mut command = cache::java(Version::default()).await?;
    command.arg("org.apache.kafka.tools.VerifiableShareConsumer");
    command.args(["--bootstrap-server", &cluster.bootstrap_servers()]);
    command.args(["--topic", "t", "--group-id", "g", "--acknowledgement-mode", "sync"]);
    let java = Process::spawn("Java's share consumer", &mut command, drop)?;

    let producer = cluster.transactional_producer();
    for leader in [0, 1] {
        partition.move_leader(leader);
        producer.append(&partition, ["a", "b"]);
        producer.commit();
        let is_done = || group.start_offset("t", 0) == Some(partition.end_offset());
        let done = within("all is acknowledged", cluster.wait_until(is_done)).await;
        done.with_context(|| java.last_words())?;
    }
    let states: Vec<_> = group.deliveries("t", 0).iter().map(|delivery| delivery.state).collect();
    let transaction =
        [ShareDeliveryState::Accepted, ShareDeliveryState::Accepted, ShareDeliveryState::Gap];
    assert_eq!(states, transaction.repeat(2));
    Ok(())
}
