use anyhow::Result;
use ottla_interop::{Acknowledged, Client, History, MemberConfig, Partition, Protocol};
use ottla_interop::{settled, within};
use ottla_testkit::{Batch, Cluster, Compression, Release};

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
