//! Lag and resets, beside `kafka-consumer-groups` and `kafka-share-groups`.

use anyhow::Result;
use ottla_admin::{Admin, AdminConfig, ConfigChange, ConfigResource, ErrorCode};
use ottla_consumer::{GroupProtocol, TopicPartition};
use ottla_interop::{Library, Record, eventually, unique};
use ottla_protocol::messages::AcknowledgementBatch;
use ottla_raw_client::{client::Client, share};
use serde_json::json;
use tokio::net::TcpStream;

use super::*;
use crate::support::{config, subscribed};

/// Two partitions of 20 and 10 records, each stamped with its offset in seconds after 2020 began.
/// The first has lost its first three.
async fn topic(kafka: &Kafka) -> Result<String> {
    let topic = kafka.topic_with("lag", 2, &[("retention.ms", "-1")]).await?;
    let record = |partition, n: i64| {
        Record::new(format!("order {n}"))
            .partition(partition)
            .timestamp(1_577_836_800_000 + n * 1000)
    };
    let records = (0..20).map(|n| record(0, n)).chain((0..10).map(|n| record(1, n)));
    kafka.producer(Library::Java).open().await?.send(&topic, records).await?;
    kafka.admin().delete_records(&topic, 0, 3).await?;
    Ok(topic)
}

/// Checks that our fields and the tool's columns are equal, and returns them.
fn agreed(
    ours: &[Value],
    theirs: &[BTreeMap<String, String>],
    columns: &[(&str, &str)],
) -> Vec<Vec<String>> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let field = |row: &Value, path: &str| {
        row.pointer(path).filter(|it| !it.is_null()).map_or("-".to_owned(), text)
    };
    let ours =
        ours.iter().map(|row| Vec::from_iter(columns.iter().map(|(path, _)| field(row, path))));
    // Java writes a host with a slash before it.
    let cells = |row: &BTreeMap<_, String>| {
        Vec::from_iter(columns.iter().map(|(_, it)| row[*it].trim_start_matches('/').to_owned()))
    };
    let ours = Vec::from_iter(ours);
    assert_eq!(ours, Vec::from_iter(theirs.iter().map(cells)));
    ours
}

async fn refused_while_active(kafka: &Kafka, group: &str, topic: &str) -> Result<()> {
    let refusal =
        output(ottla(kafka, &format!("reset {group} {topic} --to end --execute"))?).await?;
    assert!(!refusal.status.success() && String::from_utf8(refusal.stderr)?.contains("is active"));
    // The command asks first. The broker must refuse too, for a member that joins in between.
    let admin = Admin::connect(AdminConfig::new(kafka.address())).await?;
    let mut set = admin.set_group_offsets(group, [(TopicPartition::new(topic, 0), 3)]).await;
    let code = set.pop_first().and_then(|(_, outcome)| outcome.err()?.code());
    assert_eq!(code, Some(ErrorCode::NON_EMPTY_GROUP));
    Ok(())
}

/// Each of `resets` is our position, the tool's flags for it, and the offsets that both must plan.
/// The last is executed.
async fn resets_agree(
    (kafka, class): (&Kafka, &str),
    (group, topic): (&str, &str),
    resets: &[(&str, &str, [&str; 2])],
) -> Result<()> {
    for (index, (to, flags, [first, second])) in resets.iter().enumerate() {
        let flags = format!("--group {group} --topic {topic} --reset-offsets --dry-run {flags}");
        let theirs = tool(kafka, class, &flags).await?;
        let execute = if index + 1 == resets.len() { "--execute" } else { "" };
        let ours = json(kafka, &format!("reset {group} {topic} --to {to} {execute}")).await?;
        assert_eq!(agreed(&ours, &theirs, &[("/after", "NEW-OFFSET")]), [[*first], [*second]]);
    }
    Ok(())
}

async fn offsets_and_group_are_deleted(kafka: &Kafka, group: &str, topic: &str) -> Result<()> {
    let admin = Admin::connect(AdminConfig::new(kafka.address())).await?;
    admin.delete_group_offsets(group, [topic]).await.remove(topic).context("no result")??;
    assert!(admin.group_offsets(group).await?.is_empty());
    json(kafka, &format!("groups delete {group} --execute")).await?;
    assert!(!admin.list_groups().await?.contains_key(group));
    assert_eq!(output(ottla(kafka, &format!("lag {group}"))?).await?.status.code(), Some(1));
    Ok(())
}

async fn listed_as(kafka: &Kafka, group: &str, protocol: &str) -> Result<()> {
    let expected = json!({ "group": group, "protocol": protocol, "state": "Stable" });
    assert!(json(kafka, "groups").await?.contains(&expected));
    Ok(())
}

const AT_12_5_SECONDS: (&str, &str, [&str; 2]) =
    ("2020-01-01T00:00:12.5", "--to-datetime 2020-01-01T00:00:12.500", ["13", "10"]);

async fn consumer_group(protocol: GroupProtocol, name: &str) -> Result<()> {
    let (kafka, class) = (kafka().await?, "ConsumerGroupCommand");
    let (topic, group) = (topic(kafka).await?, unique(name));
    let config = config(kafka, &group).group_protocol(protocol).enable_auto_commit(false);
    let mut member = subscribed(config, &topic).await?;
    drop(within("records", member.poll()).await??);
    // The first commit is below the start of its log.
    let commits = [(0, 1), (1, 6)].map(|(n, at)| (TopicPartition::new(topic.as_str(), n), at));
    member.commit_offsets(commits).await?;

    let lag_agrees = async || {
        let theirs = tool(kafka, class, &format!("--describe --group {group}")).await?;
        let ours = json(kafka, &format!("lag {group}")).await?;
        let owner = [("/owners/0/member_id", "CONSUMER-ID"), ("/owners/0/host", "HOST")];
        agreed(&ours, &theirs, &owner);
        let columns =
            [("/committed", "CURRENT-OFFSET"), ("/end", "LOG-END-OFFSET"), ("/lag", "LAG")];
        anyhow::Ok(agreed(&ours, &theirs, &columns))
    };
    assert_eq!(lag_agrees().await?, [["1", "20", "19"], ["6", "10", "4"]]);
    listed_as(kafka, &group, name).await?;
    refused_while_active(kafka, &group, &topic).await?;

    member.close().await?;
    let resets = [("-2", "--shift-by -2", ["3", "4"]), AT_12_5_SECONDS];
    resets_agree((kafka, class), (&group, &topic), &resets).await?;
    assert_eq!(lag_agrees().await?, [["13", "20", "7"], ["10", "10", "0"]]);
    offsets_and_group_are_deleted(kafka, &group, &topic).await
}

#[tokio::test]
async fn a_classic_groups_lag_and_resets_agree_with_kafkas_tool() -> Result<()> {
    consumer_group(GroupProtocol::Classic, "classic").await
}

#[tokio::test]
async fn a_kip_848_groups_lag_and_resets_agree_with_kafkas_tool() -> Result<()> {
    consumer_group(GroupProtocol::Consumer, "consumer").await
}

#[tokio::test]
async fn a_share_groups_lag_and_resets_agree_with_kafkas_tool() -> Result<()> {
    let (kafka, class) = (kafka().await?, "ShareGroupCommand");
    let (topic, group) = (topic(kafka).await?, unique("share"));
    let admin = Admin::connect(AdminConfig::new(kafka.address())).await?;
    let (resource, setting) = (ConfigResource::Group(group.clone()), "share.auto.offset.reset");
    let change = ConfigChange::set(resource.clone(), setting, "earliest");
    admin.alter_configs([change]).await.remove(&resource).context("no result")??;
    eventually("the setting", || async {
        let entries = admin.describe_configs([resource.clone()]).await.remove(&resource);
        let entry = entries.context("no result")??.remove(setting).context("no entry")?;
        Ok(!entry.is_inherited && entry.value.as_deref() == Some("earliest"))
    })
    .await?;
    // The raw client does not wait for a coordinator to come up, and this does.
    drop(admin.describe_groups([&group]).await);

    // It leaves offset 6 unfinished, so the lag is less than the distance from there to the end.
    let client = Client::new(TcpStream::connect(kafka.address()).await?);
    let mut member = share::Member::new(client, &group, "member", &topic).await;
    member.join_and_own().await;
    while member.fetch(10).await.is_empty() {}
    let accept = AcknowledgementBatch::ACCEPT;
    member.close(&[(3..=5, accept), (7..=12, accept)]).await;
    listed_as(kafka, &group, "share").await?;
    refused_while_active(kafka, &group, &topic).await?;
    assert_eq!(json(kafka, &format!("lag {group}")).await?[0]["owners"][0]["member_id"], "member");
    assert_eq!(member.error(member.bare(-1)).await, ErrorCode::NONE);
    // While this connection is open, the leader keeps the group's state from before a reset.
    drop(member);

    let lag_agrees = async || {
        let theirs = tool(kafka, class, &format!("--describe --group {group}")).await?;
        let ours = json(kafka, &format!("lag {group}")).await?;
        anyhow::Ok(agreed(&ours, &theirs, &[("/committed", "START-OFFSET"), ("/lag", "LAG")]))
    };
    assert_eq!(lag_agrees().await?, [["6", "8"], ["-", "-"]]);
    let resets = [("beginning", "--to-earliest", ["3", "0"]), AT_12_5_SECONDS];
    resets_agree((kafka, class), (&group, &topic), &resets).await?;
    assert_eq!(lag_agrees().await?, [["13", "7"], ["10", "0"]]);
    let next = json(kafka, &format!("consume {topic} --share -g {group} -n 1")).await?;
    assert_eq!(next[0]["value"], "order 13");
    offsets_and_group_are_deleted(kafka, &group, &topic).await
}
