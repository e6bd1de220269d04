//! The testkit answers admin requests as Kafka does.

use anyhow::Result;
use ottla_admin::{
    Admin, AdminConfig, ConfigChange, ConfigResource, ErrorCode, NewTopic, Results, TopicPartition,
};
use ottla_interop::{eventually, unique};
use ottla_raw_client::{client::Client, share};
use ottla_testkit::Cluster;
use tokio::net::TcpStream;

use super::*;

/// What was asked, and the code of each item's result.
#[derive(Default)]
struct Transcript(Vec<(&'static str, Vec<Option<ErrorCode>>)>);

impl Transcript {
    fn note<K, T>(&mut self, what: &'static str, results: Results<K, T>) {
        let codes = results
            .into_iter()
            .map(|(_, it)| it.map_or_else(|it| it.code(), |_| Some(ErrorCode::NONE)));
        self.0.push((what, codes.collect()));
    }
}

async fn play(address: &str) -> Result<Transcript> {
    let (admin, mut seen) =
        (Admin::connect(AdminConfig::new(address)).await?, Transcript::default());
    let [topic, missing, group, share] = ["a", "b", "group", "share"].map(unique);
    let [first, beyond] = [0, 9].map(|number| TopicPartition::new(topic.as_str(), number));
    let new = NewTopic::new(&topic);

    seen.note("no partitions", admin.create_topics([new.clone().partitions(0)]).await);
    seen.note("too many replicas", admin.create_topics([new.clone().replication_factor(2)]).await);
    seen.note("a dot as a name", admin.create_topics([NewTopic::new(".")]).await);
    seen.note("create", admin.create_topics([new.clone()]).await);
    seen.note("create again", admin.create_topics([new]).await);
    eventually("the topic", || async { Ok(admin.end_offsets([&first]).await[&first].is_ok()) })
        .await?;
    seen.note("grow by nothing", admin.create_partitions([(&topic, 1), (&missing, 1)]).await);
    seen.note("settings", admin.describe_configs([ConfigResource::Topic(missing.clone())]).await);
    let unknown = ConfigChange::set(ConfigResource::Group(share.clone()), "no.such.setting", "1");
    seen.note("an unknown group setting", admin.alter_configs([unknown]).await);

    seen.note("describe no group", admin.describe_groups([&group]).await);
    seen.note("delete no group", admin.delete_groups([&group]).await);
    seen.note("commit", admin.set_group_offsets(&group, [(&first, 0), (&beyond, 0)]).await);
    seen.note("delete commits", admin.delete_group_offsets(&group, [&topic, &missing]).await);
    seen.note("delete them again", admin.delete_group_offsets(&group, [&topic]).await);
    seen.note("describe what is left", admin.describe_groups([&group]).await);

    let client = Client::new(TcpStream::connect(address).await?);
    let mut member = share::Member::new(client, &share, "member", &topic).await;
    member.join_and_own().await;
    seen.note("set while active", admin.set_group_offsets(&share, [(&first, 0)]).await);
    seen.note("forget while active", admin.delete_group_offsets(&share, [&topic]).await);
    seen.note("delete while active", admin.delete_groups([&share]).await);
    assert_eq!(member.error(member.bare(-1)).await, ErrorCode::NONE);
    seen.note("set", admin.set_group_offsets(&share, [(&first, 0), (&beyond, 0)]).await);
    seen.note("read", admin.group_offsets(&share).await?);
    seen.note("forget", admin.delete_group_offsets(&share, [&topic, &missing]).await);
    seen.note("forget again", admin.delete_group_offsets(&share, [&topic]).await);

    seen.note("delete the groups", admin.delete_groups([&group, &share]).await);
    seen.note("describe them", admin.describe_groups([&group, &share]).await);
    seen.note("delete the topic", admin.delete_topics([&topic, &missing]).await);
    Ok(seen)
}

#[tokio::test]
async fn the_testkit_gives_kafkas_codes() -> Result<()> {
    let cluster = Cluster::builder().listen()?;
    let (ours, kafkas) =
        (play(&cluster.bootstrap_servers()).await?, play(kafka().await?.address()).await?);
    let differences =
        Vec::from_iter(ours.0.iter().zip(&kafkas.0).filter(|(ours, kafkas)| ours != kafkas));
    assert!(differences.is_empty(), "the testkit's, then Kafka's: {differences:#?}");
    Ok(())
}
